//! A fault in the producer's process or database connection, and the point in an event's life at which it is injected.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::HumanDuration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub kind: FaultKind,
    pub point: FaultPoint,
    /// It repeats a fault that gave a finding. A warped clock then takes smaller steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_confirmation: bool,
}

/// Each but `Outage` is injected into the process that reached the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// SIGKILL, then a restart.
    Crash,
    /// The statement's connection is reset or, at a point of the receiver, every connection of the process.
    Disconnect,
    /// Every connection is reset, and new ones are refused for this long.
    Outage(HumanDuration),
    /// The message is forwarded this much later.
    Delay(HumanDuration),
    /// SIGSTOP, until the fault is ended.
    Suspend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FaultPoint {
    /// How many attempts of the event have arrived at this point.
    pub attempt_count: usize,
    pub position: FaultPosition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FaultPosition {
    /// The first statement with `fingerprint` that is sent after `previous` has run is not forwarded.
    BeforeStatement { fingerprint: Fingerprint, previous: Option<StatementOccurrence> },
    /// `statement` has run after `previous`, and its response is withheld.
    AfterStatement { statement: StatementOccurrence, previous: Option<StatementOccurrence> },
    /// The attempt has arrived, and the receiver has not responded.
    BeforeResponse,
    /// This long after the receiver's response.
    AfterResponse(HumanDuration),
}

/// A hash of a statement without its literals. That of a commit also covers the statement that it commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Fingerprint(pub u32);

/// Equal for the same step in the lives of two events, and different for a poll that finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StatementKey {
    pub fingerprint: Fingerprint,
    /// A hash of which values of the result are null or zero.
    pub result_shape: u32,
    /// The statement or its result contains the event's marker.
    pub has_marker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StatementOccurrence {
    pub key: StatementKey,
    /// How many statements with `key` have run since the latest attempt arrived, including this one.
    pub count: usize,
}
