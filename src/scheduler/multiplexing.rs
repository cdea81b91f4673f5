//! Decides which probes would disturb others through a shared HTTP/2 connection.

use hookproof_checks::history::{AttemptEndReason, Delivery, History};
use hookproof_checks::scenario::{Scenario, ScriptedResponse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Multiplexing {
    /// No connection carries two requests at once.
    Absent,
    Present,
    /// The producer may also close the whole connection when one of its requests times out.
    ClosedOnTimeout,
}

impl From<&History> for Multiplexing {
    fn from(history: &History) -> Self {
        // Each run of a command has its own connections.
        if history.config.is_command_producer || !history.uses_http2() {
            Self::Absent
        } else if may_close_on_timeout(history) {
            Self::ClosedOnTimeout
        } else {
            Self::Present
        }
    }
}

impl Multiplexing {
    pub(super) fn must_run_alone(self, scenario: &Scenario) -> bool {
        scenario.script.iter_responses().any(|response| match self {
            Self::Absent => false,
            Self::Present => response.affects_other_streams(),
            Self::ClosedOnTimeout => response.affects_other_streams() || response.never_ends(),
        })
    }

    /// Whether `probe` keeps a stream open on a shared connection. A producer may retry and leave that stream behind.
    pub(super) fn is_stream_held(self, probe: &Delivery) -> bool {
        self != Self::Absent
            && probe.cancelled_at.is_none()
            && !probe.is_in_workflow()
            && probe.attempts.iter().any(|attempt| attempt.end.is_none() && attempt.response.never_ends())
    }
}

/// Whether a request has timed out, and the next one has not shown that the connection survived.
fn may_close_on_timeout(history: &History) -> bool {
    let first_attempts = history.deliveries.iter().filter_map(|delivery| delivery.attempts.first());
    let mut hang_ends =
        first_attempts.filter(|first| first.response == ScriptedResponse::Hang).filter_map(|hang| hang.end);
    let Some(timeout) = hang_ends.find(|end| end.reason == AttemptEndReason::SenderClosed) else { return false };
    let attempts = history.deliveries.iter().flat_map(|delivery| &delivery.attempts);
    let next = attempts.filter(|attempt| attempt.arrived_at >= timeout.at).min_by_key(|attempt| attempt.arrived_at);
    !next.and_then(|attempt| attempt.request.as_ref()).is_some_and(|request| request.is_connection_reused)
}
