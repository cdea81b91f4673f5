//! Observations that belong to no delivery.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use crate::scenario::CertificateDefect;
use crate::time::RunInstant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObservationRecord {
    pub at: RunInstant,
    pub kind: ObservationKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ObservationKind {
    /// The number of connections to the receiver that neither side had closed.
    OpenConnections(usize),
    /// A connection was offered this defective certificate, and ended without a request.
    CertificateRefused(CertificateDefect),
    ConnectedToSecondOrigin,
    /// A process was still running at the end of the grace period after SIGTERM, and was killed.
    GracePeriodExpired,
}

impl History {
    /// Iterates over the observations from `since` on, in order.
    pub fn iter_observations(&self, since: RunInstant) -> impl Iterator<Item = &ObservationRecord> {
        self.observations.iter().filter(move |observation| observation.at >= since)
    }
}
