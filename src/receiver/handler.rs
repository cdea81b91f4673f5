//! The callback interface through which the receiver reports requests and gets responses.

use hookproof_checks::history::AttemptEnd;
use hookproof_checks::request::RawRequest;
use hookproof_checks::scenario::{CertificateDefect, ScriptedResponse};
use hookproof_checks::time::RunInstant;
use tokio_util::sync::CancellationToken;

use super::{PartialRequestEvent, RequestError};

/// Chooses the response to each request.
pub trait RequestHandler: Send + Sync + 'static {
    type Token: Send + 'static;

    /// Returns the requests per minute to grant to a CloudEvents handshake. Zero rejects the handshake, and `None`
    /// allows any rate.
    fn get_allowed_rate(&self, _handshake: &RawRequest) -> Option<u32> {
        None
    }

    /// Returns the response to a complete request. Must not block.
    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<Self::Token>;

    /// Returns the `Location` for a redirect of the request with this token.
    fn get_redirect_url(&self, _token: &Self::Token) -> Option<String> {
        None
    }

    /// Returns a token whose cancellation the response to this request must wait for.
    fn get_response_gate(&self, _token: &Self::Token) -> Option<CancellationToken> {
        None
    }

    /// Called exactly once for each [`ResponsePlan`] that has a token, even if the receiver is stopped first.
    fn handle_response_end(&self, token: Self::Token, end: AttemptEnd);

    fn handle_connection_event(&self, at: RunInstant, event: ConnectionEvent);
}

pub struct ReceivedRequest {
    /// When the first byte of this request was read.
    pub at: RunInstant,
    pub request: RawRequest,
    /// Whether its connection had carried a request before.
    pub is_connection_reused: bool,
    /// The sender's port, by which its process can be found.
    pub peer_port: u16,
}

pub struct ResponsePlan<T> {
    pub response: ScriptedResponse,
    /// If false, an HTTP/1 response has `Connection: close` and its connection is then closed.
    pub keep_alive: bool,
    pub token: Option<T>,
    /// Cancels a hang, a stall or a slow response, and closes its connection or resets its stream.
    pub cancellation: Option<CancellationToken>,
}

/// An event other than a complete request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionEvent {
    Connected,
    /// Emitted in place of `Connected`.
    ConnectedToSecondOrigin,
    /// A connection was offered a certificate with this defect, and its sender ended it without a request.
    CertificateRefused(CertificateDefect),
    Rejected(RequestError),
    PartialRequest(PartialRequestEvent),
}
