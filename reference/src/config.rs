//! The signing and retry settings of a policy.

use std::time::Duration;

use reqwest::header::HeaderName;

use crate::envelope::Envelope;
use crate::jitter::Jitter;
use crate::signature::SignatureScheme;

#[derive(Clone, Debug)]
pub struct DeliveryConfig {
    pub signature: SignatureScheme,
    pub envelope: Envelope,
    pub id_header: Option<HeaderName>,
    pub schedule: Vec<Duration>,
    pub jitter: Jitter,
    pub timeout: Duration,
    /// Added to `timeout` to get the lease. It covers the claim, the handshake, rate limiting and recording the result.
    pub lease_margin: Duration,
    pub honour_retry_after: bool,
    pub max_retry_after: Duration,
    pub handshake: bool,
    /// Whether the handshake must name the engine's origin. Otherwise only an explicit denial stops deliveries.
    pub require_consent: bool,
    /// Whether an endpoint must pass the challenge of Standard Webhooks.
    pub challenge: bool,
}

impl DeliveryConfig {
    pub fn get_lease(&self) -> Duration {
        self.timeout + self.lease_margin
    }
}
