//! Detects retries that other deliveries may have delayed.
//!
//! Many producers make the first attempt immediately and queue only retries. A canary bypasses that queue, so it cannot
//! show that the queue has a backlog.

use std::time::Duration;

use super::{Attempt, Delivery, History, IntervalSet};
use crate::scenario::ScriptedResponse;
use crate::time::{RunInstant, TimeRange};

impl Delivery {
    /// Returns the range from the first failure to the last time at which a retry was known to be pending, using only
    /// what was observed by `until`.
    pub fn get_retry_range(&self, until: RunInstant) -> Option<TimeRange> {
        let last_scripted_index =
            self.scenario.script.iter_responses().position(ScriptedResponse::is_success).unwrap_or(usize::MAX);
        let observed_count = self.attempts.partition_point(|attempt| attempt.arrived_at <= until);
        let last = &self.attempts[observed_count.checked_sub(1)?.min(last_scripted_index)];
        let pending_until = last.get_last_activity() + last.response.get_retry_after().unwrap_or_default();
        let drained_at = self.drained_at.filter(|drained_at| *drained_at <= until && !last.response.is_success());
        Some(TimeRange {
            from: self.attempts[0].get_last_activity(),
            to: pending_until.max(drained_at.unwrap_or_default()),
        })
    }
}

impl History {
    /// Returns the ranges in which other deliveries were being retried, and may have delayed a retry of `delivery`.
    pub fn get_contended_ranges(&self, delivery: &Delivery) -> IntervalSet {
        let until = delivery.cancelled_at.unwrap_or(self.observed_until);
        let others = self.deliveries.iter().filter(|other| !std::ptr::eq(*other, delivery));
        Vec::from_iter(others.filter_map(|other| other.get_retry_range(until))).into()
    }

    /// Returns the length of `range`, less stalls and the time in which deliveries other than `delivery` were being
    /// retried.
    pub fn get_uncontended_duration(&self, delivery: &Delivery, range: TimeRange) -> Duration {
        self.get_unstalled_duration(range).saturating_sub(self.get_contended_ranges(delivery).get_overlap(range))
    }

    /// Iterates over the first retries that follow a plain error status, as a `Retry-After` overrides the schedule.
    pub fn iter_first_retries(&self) -> impl Iterator<Item = FirstRetry<'_>> {
        self.iter_probes().filter_map(|delivery| match &delivery.attempts[..] {
            [failed @ Attempt { response: ScriptedResponse::Status(400..), .. }, retry, ..] => {
                let range = TimeRange { from: failed.get_last_activity(), to: retry.arrived_at };
                Some(FirstRetry { delivery, response: failed.response, range })
            }
            _ => None,
        })
    }

    /// Returns the shortest first retry interval. If retries share a queue, it is that of the retry at its head.
    pub fn get_min_first_retry_interval(&self) -> Option<Duration> {
        self.iter_first_retries().map(|retry| retry.range.length()).min()
    }
}

pub struct FirstRetry<'h> {
    pub delivery: &'h Delivery,
    /// The response to the first attempt.
    pub response: ScriptedResponse,
    /// From the end of the first attempt to the arrival of the retry.
    pub range: TimeRange,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn min_first_retry_interval_ignores_retry_after_variants() {
        let history = build_run([build_delivery("500,200", &[1.0]), build_delivery("429+past-date,200", &[0.015])]);
        assert_eq!(history.get_min_first_retry_interval(), Some(secs(1.0)));
    }

    #[test]
    fn contention_lasts_until_acknowledgement_or_drain() {
        let get_contention_ends = |other: Delivery| {
            let history = build_run([build_delivery("429,200", &[]), other]);
            history.get_contended_ranges(&history.deliveries[0]).iter().map(|range| range.to).collect::<Vec<_>>()
        };
        assert_eq!(get_contention_ends(build_delivery("500,200", &[2.0, 50.0])), [at(3.0)]);
        assert_eq!(get_contention_ends(build_delivery("429+9s,200", &[])), [at(10.0)]);
        assert_eq!(
            get_contention_ends(Delivery { drained_at: Some(at(20.0)), ..build_delivery("500", &[2.0]) }),
            [at(20.0)]
        );
        assert_eq!(get_contention_ends(build_delivery("200", &[5.0])), []);
    }
}
