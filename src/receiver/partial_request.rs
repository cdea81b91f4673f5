//! Reports a partly received request to the handler, because it may be a retry that a check is waiting for.

use std::future::pending;
use std::time::Duration;

use hookproof_checks::time::RunInstant;
use tokio::task::coop::unconstrained;

use super::{ConnectionEvent, RequestHandler};
use crate::clock::Clock;

/// Well below the margin of any idle period, and longer than a normal request takes, so that those emit no event.
const REPORT_DELAY: Duration = Duration::from_millis(100);

/// The start or end of a partial request, identified by the time at which the wait for it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialRequestEvent {
    Started(RunInstant),
    /// Emitted after the request is handled or rejected.
    Ended(RunInstant),
}

impl PartialRequestEvent {
    /// Updates `pending`, the start times of the requests that are still incomplete.
    pub fn apply_to(self, pending: &mut Vec<RunInstant>) {
        match self {
            Self::Started(started_at) => pending.push(started_at),
            Self::Ended(started_at) => {
                _ = pending
                    .iter()
                    .position(|candidate| *candidate == started_at)
                    .map(|index| pending.swap_remove(index));
            }
        }
    }
}

/// Tracks one request. Emits `Ended` on drop if it emitted `Started`.
pub struct PartialRequestGuard<'a, H: RequestHandler> {
    handler: &'a H,
    clock: &'a Clock,
    reported_start: Option<RunInstant>,
}

impl<'a, H: RequestHandler> PartialRequestGuard<'a, H> {
    pub fn new(handler: &'a H, clock: &'a Clock) -> Self {
        Self { handler, clock, reported_start: None }
    }

    /// Awaits `future`, and returns `None` if `timeout` elapses first. Emits `Started` after `REPORT_DELAY`.
    pub async fn run_with_timeout<T>(
        &mut self,
        timeout: Option<Duration>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let timer = async {
            let started_at = self.clock.now();
            self.clock.sleep_until(started_at + REPORT_DELAY).await;
            if self.reported_start.is_none() {
                self.reported_start = Some(started_at);
                self.emit_event(PartialRequestEvent::Started(started_at));
            }
            match timeout {
                Some(timeout) => self.clock.sleep_until(started_at + timeout).await,
                None => pending().await,
            }
        };
        // Unconstrained, because a sender that writes continuously would exhaust the task's cooperative budget.
        tokio::select! {
            biased;
            output = future => Some(output),
            () = unconstrained(timer) => None,
        }
    }

    fn emit_event(&self, update: PartialRequestEvent) {
        self.handler.handle_connection_event(self.clock.now(), ConnectionEvent::PartialRequest(update));
    }
}

impl<H: RequestHandler> Drop for PartialRequestGuard<'_, H> {
    fn drop(&mut self) {
        if let Some(started_at) = self.reported_start {
            self.emit_event(PartialRequestEvent::Ended(started_at));
        }
    }
}
