//! Counts the attempts of each recent event.

use std::time::Duration;

use hashlink::LruCache;
use hookproof_checks::time::RunInstant;

use crate::event_key::EventKey;

/// Above this count, the least recently used event is evicted.
pub const MAX_TRACKED_EVENTS: usize = 100_000;

pub struct AttemptTracker {
    events: LruCache<EventKey, EventState>,
    event_count: usize,
}

struct EventState {
    latest_attempt: AttemptId,
    /// When `latest_attempt` ended, or when it arrived if `is_in_flight`.
    updated_at: RunInstant,
    is_in_flight: bool,
}

/// One attempt of one event, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId {
    pub event_number: usize,
    pub attempt_number: usize,
}

/// The time since an event's previous attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryInterval {
    SinceEnd(Duration),
    /// The previous attempt is still in flight.
    SinceStart(Duration),
}

impl AttemptTracker {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { events: LruCache::new(capacity), event_count: 0 }
    }

    pub fn record_start(&mut self, key: EventKey, at: RunInstant) -> (AttemptId, Option<RetryInterval>) {
        if let Some(event) = self.events.get_mut(&key) {
            let retry_interval = if event.is_in_flight {
                RetryInterval::SinceStart(at - event.updated_at)
            } else {
                RetryInterval::SinceEnd(at - event.updated_at)
            };
            *event = EventState {
                latest_attempt: AttemptId {
                    attempt_number: event.latest_attempt.attempt_number + 1,
                    ..event.latest_attempt
                },
                updated_at: at,
                is_in_flight: true,
            };
            return (event.latest_attempt, Some(retry_interval));
        }
        self.event_count += 1;
        let latest_attempt = AttemptId { event_number: self.event_count, attempt_number: 1 };
        self.events.insert(key, EventState { latest_attempt, updated_at: at, is_in_flight: true });
        (latest_attempt, None)
    }

    pub fn record_end(&mut self, key: EventKey, attempt_id: AttemptId, at: RunInstant) {
        if let Some(event) = self.events.peek_mut(&key).filter(|event| event.latest_attempt == attempt_id) {
            (event.updated_at, event.is_in_flight) = (at, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use hookproof_checks::request::RawRequest;

    use super::*;

    fn build_key(body: &str) -> EventKey {
        EventKey::from_request(&RawRequest { body: body.into(), ..RawRequest::default() }, None)
    }

    #[test]
    fn retry_interval_starts_at_the_end_of_a_finished_attempt() {
        let (mut tracker, key, seconds) = (AttemptTracker::with_capacity(2), build_key("a"), Duration::from_secs);
        let at = |time| RunInstant::from_elapsed(seconds(time));
        let (first, retry_interval) = tracker.record_start(key, at(1));
        assert_eq!(retry_interval, None);
        let (second, retry_interval) = tracker.record_start(key, at(3));
        assert_eq!(retry_interval, Some(RetryInterval::SinceStart(seconds(2))));
        tracker.record_end(key, second, at(5));
        tracker.record_end(key, first, at(6));
        assert_eq!(tracker.record_start(key, at(9)).1, Some(RetryInterval::SinceEnd(seconds(4))));
    }

    #[test]
    fn least_recently_used_event_is_evicted() {
        let mut tracker = AttemptTracker::with_capacity(2);
        let attempt_ids =
            ["a", "b", "a", "c", "a", "b"].map(|body| tracker.record_start(build_key(body), RunInstant::START).0);
        assert_eq!(
            attempt_ids.map(|attempt_id| (attempt_id.event_number, attempt_id.attempt_number)),
            [(1, 1), (2, 1), (1, 2), (3, 1), (1, 3), (4, 1)]
        );
    }
}
