//! The outcome of an attempt, and whether it is retryable.

use std::fmt;
use std::time::Duration;

use reqwest::StatusCode;

#[derive(Clone, Copy, Debug)]
pub struct AttemptOutcome {
    /// Set if a complete response head was received.
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
    /// Set if the exchange failed, before or after the response head.
    pub error: Option<TransportError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    #[error("could not connect")]
    ConnectFailed,
    /// A local failure: no request was sent.
    #[error("no file descriptor was free")]
    NoDescriptor,
    #[error("timed out")]
    TimedOut,
    #[error("connection reset")]
    Reset,
    #[error("response truncated or malformed")]
    InvalidResponse,
    /// `GOAWAY` or `RST_STREAM`.
    #[error("HTTP/2 stream refused or reset")]
    StreamAborted,
    #[error("private address blocked")]
    AddressBlocked,
    #[error("the endpoint did not consent in the handshake")]
    NoConsent,
    #[error("the endpoint failed the challenge")]
    ChallengeFailed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Success,
    Retry,
    Final,
}

impl From<TransportError> for AttemptOutcome {
    fn from(error: TransportError) -> Self {
        Self { status: None, retry_after: None, error: Some(error) }
    }
}

impl AttemptOutcome {
    pub fn get_disposition(&self) -> Disposition {
        match (self.status.map(|status| status.as_u16()), self.error) {
            (Some(200..=299), None) => Disposition::Success,
            (_, Some(TransportError::AddressBlocked)) => Disposition::Final,
            (Some(408 | 429), _) => Disposition::Retry,
            // A retry would get the same response. A redirect means that the subscription's URL is out of date.
            (Some(300..=499), _) => Disposition::Final,
            // This includes a truncated 2xx: the receiver may have crashed before it committed.
            _ => Disposition::Retry,
        }
    }
}

impl fmt::Display for AttemptOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.map(|status| format!("HTTP {}", status.as_u16()));
        let parts: Vec<_> = status.into_iter().chain(self.error.map(|error| error.to_string())).collect();
        f.write_str(&parts.join(", then "))
    }
}
