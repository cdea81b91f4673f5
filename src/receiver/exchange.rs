//! The operations from which every fault is built, which each protocol implements.

use std::time::Duration;

use hookproof_checks::history::AttemptEnd;
use hookproof_checks::time::RunInstant;

use super::response::Response;

/// The time of the last write, or the attempt's end if the write failed or timed out.
pub type SendResult = Result<RunInstant, AttemptEnd>;

/// The response side of one request: an HTTP/1 connection or an HTTP/2 stream.
pub trait Exchange: Send {
    /// An EOF within this time of a request is a half-close, not a sender timeout. `None` without half-close.
    const HALF_CLOSE_WINDOW: Option<Duration>;

    /// Sends the head, and as much of the body as `response` holds.
    fn send_response(&mut self, response: &Response) -> impl Future<Output = SendResult> + Send;

    /// Continues the body of an incomplete response. `is_last` completes it.
    fn send_data(
        &mut self,
        data: &'static [u8],
        is_last: bool,
        timeout: Duration,
    ) -> impl Future<Output = SendResult> + Send;

    /// Sends the status 200, and not the end of the head. Only a reset of the connection may follow.
    fn send_status(&mut self) -> impl Future<Output = SendResult> + Send;

    /// Returns when the sender abandons the request, and never after a half-close. Safe to cancel.
    fn wait_for_sender_close(&mut self) -> impl Future<Output = ()> + Send;

    fn is_half_closed(&self) -> bool;

    /// Has the connection closed after the response, if the protocol can announce that without failing a request.
    fn disable_keep_alive(&mut self);

    /// Waits briefly until ending the connection would affect no other request. Returns false if it still would.
    fn wait_for_exclusive_use(&mut self) -> impl Future<Output = bool> + Send;
}

/// What the protocol must do after the last write of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The response is complete.
    Complete,
    /// The response is incomplete, and either side has given up on it.
    Cancel,
    RefuseStream,
    ResetStream,
    Disconnect(Disconnect),
}

/// An end of the whole connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    Close,
    Reset,
    /// A close after a GOAWAY that declares the request unprocessed.
    GoAway,
}
