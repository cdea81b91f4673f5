//! What an armed proxy reports, and how its observer responds.

use std::sync::Arc;

use super::marker::Marker;
use super::{ClientId, ConnectionId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub client: ClientId,
    pub connection: ConnectionId,
    /// Normalised and truncated, without literals or bound values.
    pub text: String,
    /// A hash of the normalised text. That of a COMMIT also covers the transaction's last statement with an effect.
    pub fingerprint: u32,
    /// If true, this observer gets only the response.
    pub was_sent_before_arming: bool,
    /// Unique in the proxy, and the same for a request and its response.
    pub sequence_number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementResult {
    /// Whether it returned or changed a row, sent a notification, or committed a transaction that did.
    pub has_effect: bool,
    /// A hash of which values in the response are null, zero or neither. It distinguishes an idle poll from one that
    /// found work. A COMMIT has that of the transaction's last statement with an effect.
    pub shape: u32,
    /// Whether the marker occurs in the request or the response, or, for a COMMIT, anywhere in the transaction.
    pub has_marker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Forward,
    /// Resets the client's connection and closes the upstream one.
    Reset,
}

/// Suspends one direction of a connection until it is released. A dropped sender means [`Release::Forward`].
pub type Hold = tokio::sync::oneshot::Receiver<Release>;

/// Its methods must not block. They are called with no lock held, so they may call the proxy.
pub trait StatementObserver: Send + Sync {
    /// Called before the message that makes the server run `statement` is forwarded.
    fn handle_request(&self, statement: &Statement) -> Option<Hold>;

    /// Called when the server has run `statement`, before the client gets the end of its response.
    /// Not called if the connection ends first, or if the server skips the statement after an error in a pipeline.
    fn handle_response(&self, statement: &Statement, result: &StatementResult) -> Option<Hold>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ArmingId(pub u64);

/// The arguments of one call of `Proxy::set_observer`.
pub(super) struct Arming {
    pub id: ArmingId,
    pub observer: Arc<dyn StatementObserver>,
    pub marker: Option<Marker>,
}
