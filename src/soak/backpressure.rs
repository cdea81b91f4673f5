//! Decides whether another event may be triggered. This bounds hookproof's memory, whatever the producer does.

use std::time::Duration;

use hookproof_checks::time::{DisplayDuration, RunInstant};

use super::event_store::{EventStore, MAX_TRIGGER_COUNT};

/// With this many unattempted events, triggering pauses so that the producer can catch up.
const MAX_BACKLOG: usize = 20_000;
/// A backlog without an attempt for this long may consist of lost events, and is not waited for.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(1);
/// Lost events and those that await a retry count too. Each takes about 2 kB.
const MAX_PENDING_COUNT: usize = 100_000;

#[derive(Debug, PartialEq)]
pub enum BackpressureDecision {
    Proceed,
    Wait,
    Abort(String),
}

pub fn decide_backpressure(events: &EventStore, now: RunInstant, timeout: Duration) -> BackpressureDecision {
    let is_full = events.pending.len() >= MAX_PENDING_COUNT;
    if let Some(message) = &events.abort_message {
        BackpressureDecision::Abort(message.clone())
    } else if events.records.len() >= MAX_TRIGGER_COUNT {
        BackpressureDecision::Abort(format!("the limit of {MAX_TRIGGER_COUNT} triggers was reached"))
    } else if is_full && now - events.last_attempt_at.max(events.last_accepted_at) >= timeout {
        BackpressureDecision::Abort(format!(
            "{MAX_PENDING_COUNT} events were outstanding, and none came for {}",
            DisplayDuration(timeout)
        ))
    } else if is_full || (events.unattempted_count >= MAX_BACKLOG && now - events.last_attempt_at <= BACKLOG_TIMEOUT) {
        BackpressureDecision::Wait
    } else {
        BackpressureDecision::Proceed
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use hookproof_checks::scenario::ScriptedResponse;

    use super::BackpressureDecision::{Abort, Proceed, Wait};
    use super::*;
    use crate::soak::event_store::EventId;

    fn build_store(event_count: usize) -> EventStore {
        let mut events = EventStore::default();
        (0..event_count).for_each(|_| _ = events.add_event(RunInstant::START));
        events
    }

    fn decide_at(seconds: u64, events: &EventStore) -> BackpressureDecision {
        decide_backpressure(events, RunInstant::from_elapsed(Duration::from_secs(seconds)), Duration::from_secs(60))
    }

    #[test]
    fn active_backlog_pauses_triggers_and_pending_retries_do_not() {
        let mut events = build_store(MAX_BACKLOG);
        assert_eq!([decide_at(0, &events), decide_at(2, &events)], [Wait, Proceed]);
        events.record_attempt(EventId(0), RunInstant::START, ScriptedResponse::Status(500));
        assert_eq!(decide_at(0, &events), Proceed);
    }

    #[test]
    fn producer_without_attempts_aborts_at_the_pending_limit() {
        let events = build_store(MAX_PENDING_COUNT);
        assert_eq!(decide_at(59, &events), Wait);
        assert_matches!(decide_at(60, &events), Abort(_));
    }
}
