//! The settings of one running engine.

use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::Certificate;

use crate::address_guard::AddressGuard;

/// Deployment settings, which are independent of the [`Policy`](crate::Policy).
#[derive(Clone, Debug)]
pub struct Settings {
    /// The maximum number of requests per minute for each subscription.
    pub rate_limit: Option<NonZeroU32>,
    /// The root certificates to trust instead of the system's.
    pub root_certificates: Option<RootCertificates>,
    /// `None` allows every address.
    pub address_guard: Option<AddressGuard>,
    /// Whether to speak only HTTP/2, also without TLS. Otherwise ALPN selects the protocol.
    pub http2_prior_knowledge: bool,
    /// How long requests in flight may run after shutdown. An aborted attempt is repeated when its lease expires.
    pub drain_timeout: Duration,
    /// No other process uses the database, so every lease that it holds at startup is a dead worker's.
    pub is_single_replica: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rate_limit: None,
            root_certificates: None,
            address_guard: None,
            http2_prior_knowledge: false,
            drain_timeout: Duration::from_secs(1),
            is_single_replica: false,
        }
    }
}

/// One or more CA certificates.
#[derive(Clone, Debug)]
pub struct RootCertificates(pub(crate) Vec<Certificate>);

impl RootCertificates {
    /// Returns `None` if `pem` is malformed or contains no certificate.
    pub fn from_pem(pem: &str) -> Option<Self> {
        Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|certificates| !certificates.is_empty()).map(Self)
    }
}
