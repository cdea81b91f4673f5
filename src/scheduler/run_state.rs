//! Queries over a live run. They pace probes, and decide no verdict.

use std::time::Duration;

use hookproof_checks::history::{Attempt, Delivery, DeliveryId, History};
use hookproof_checks::scenario::{ScenarioKind, ScriptedResponse};
use hookproof_checks::time::{RunInstant, TimeRange};

use crate::session::{DeliveryStore, TriggerState};

#[derive(Clone, Copy)]
pub struct RunState<'a> {
    pub history: &'a History,
    pub store: &'a DeliveryStore,
}

impl<'a> RunState<'a> {
    pub fn new(store: &'a DeliveryStore) -> Self {
        Self { history: store.history(), store }
    }

    pub fn now(self) -> RunInstant {
        self.history.observed_until
    }

    /// The time from `start` until now, less the time that hookproof was stalled.
    pub fn get_time_since(self, start: RunInstant) -> Duration {
        self.history.get_unstalled_duration(TimeRange { from: start, to: self.now() })
    }

    /// The deliveries that get a fault, except those that never arrived.
    pub fn iter_fault_probes(self) -> impl DoubleEndedIterator<Item = &'a Delivery> {
        self.history.deliveries.iter().filter(|delivery| {
            !matches!(delivery.scenario.kind, ScenarioKind::Control | ScenarioKind::Workflow)
                && !delivery.scenario.is_healthy()
                && !delivery.was_lost()
        })
    }

    pub fn iter_canaries(self) -> impl DoubleEndedIterator<Item = &'a Delivery> {
        self.history.deliveries.iter().filter(|delivery| delivery.scenario.kind == ScenarioKind::Canary)
    }

    /// The deliveries outside workflows whose first attempt has not arrived.
    pub fn iter_unattempted(self) -> impl Iterator<Item = (DeliveryId, &'a Delivery, &'a TriggerState)> {
        let unattempted = self.history.iter_deliveries().filter(|(_, delivery)| {
            delivery.attempts.is_empty() && delivery.cancelled_at.is_none() && !delivery.is_in_workflow()
        });
        unattempted.filter_map(move |(id, delivery)| Some((id, delivery, self.store.get_trigger(id)?)))
    }

    /// Since when the oldest unattempted delivery has waited without any activity of the producer.
    pub fn get_unresponsive_since(self) -> Option<RunInstant> {
        let oldest = self.iter_unattempted().map(|(_, delivery, _)| delivery.triggered_at).min()?;
        let deliveries = || self.history.deliveries.iter();
        let attempts = deliveries().filter_map(|delivery| delivery.attempts.last()).map(Attempt::get_last_activity);
        let activity = attempts.chain(deliveries().filter_map(|delivery| delivery.drained_at));
        Some(activity.fold(oldest.max(self.get_last_hold()), RunInstant::max))
    }

    /// An event that takes longer than this to arrive was blocked.
    pub fn get_latency_threshold(self) -> Duration {
        // Commands compete for the CPU as they start.
        let margin = Duration::from_secs(if self.history.config.is_command_producer { 4 } else { 1 });
        self.history.get_baseline_latency() * 2 + margin
    }

    pub fn has_canary_arrived_since(self, since: RunInstant) -> bool {
        self.iter_canaries().any(|canary| canary.triggered_at >= since && !canary.attempts.is_empty())
    }

    /// The probes that may be occupying the producer: unattempted, held open, or likely to be retried.
    pub fn list_active_probes(self) -> Vec<&'a Delivery> {
        let is_active = |probe: &&Delivery| match probe.attempts.last().map(|last| (last.response, last.end)) {
            _ if probe.cancelled_at.is_some() => false,
            None | Some((_, None)) => true,
            Some(_) if probe.has_ended() => false,
            Some((response, Some(end))) => {
                self.now()
                    < end.at + response.get_retry_after().unwrap_or_default() + self.estimate_next_interval(probe)
            }
        };
        self.iter_fault_probes().filter(is_active).collect()
    }

    fn estimate_next_interval(self, probe: &Delivery) -> Duration {
        let attempt_index = probe.attempts.len().saturating_sub(1);
        let comparable = self.iter_fault_probes().filter(|other| {
            other.invalidation.is_none() && other.scenario.script.get_response(0).get_retry_after().is_none()
        });
        let from_others = comparable.filter_map(|other| other.get_interval_after(attempt_index)).max();
        let from_growth = || Some(probe.get_interval_after(attempt_index.checked_sub(1)?)? * 3);
        let from_fastest = || Some(self.history.get_min_first_retry_interval()? * 2);
        let estimate = from_others.map(|interval| interval.mul_f64(1.5)).or_else(from_growth).or_else(from_fastest);
        estimate.unwrap_or_default() + self.get_latency_threshold()
    }

    /// Whether cancelled probes may still be waiting in a queue that holds only retries.
    pub fn is_draining(self) -> bool {
        let undrained = self.iter_fault_probes().filter(|probe| probe.drained_at.is_none() && !probe.has_ended());
        let Some(cancelled_at) = undrained.filter_map(|probe| probe.cancelled_at).max() else { return false };
        // A dropped probe never drains, so the queue is empty once it has been idle for longer than any interval.
        let cancelled = self.iter_fault_probes().filter(|probe| probe.cancelled_at.is_some());
        let retry_ranges = cancelled.filter_map(|probe| probe.get_retry_range(self.now()));
        let idle_since = retry_ranges.map(|range| range.to).fold(cancelled_at, RunInstant::max);
        let max_interval = self.iter_fault_probes().flat_map(Delivery::get_retry_intervals).max().unwrap_or_default();
        self.now() - idle_since < max_interval.mul_f64(1.5) + self.get_latency_threshold()
    }

    /// The latest instant at which hookproof was holding a request open.
    pub fn get_last_hold(self) -> RunInstant {
        let first_attempts = self.iter_fault_probes().filter_map(|probe| probe.attempts.first());
        let held = first_attempts.filter(|attempt| attempt.response.holds_connection());
        held.map(|attempt| attempt.end.map_or(self.now(), |end| end.at)).max().unwrap_or_default()
    }

    /// The first probe, if it hangs. The canary that follows it shows whether a hang blocks other events.
    pub fn find_initial_hang(self) -> Option<&'a Delivery> {
        let is_hang = |probe: &&Delivery| probe.scenario.script.get_response(0) == ScriptedResponse::Hang;
        self.iter_fault_probes().next().filter(|probe| is_hang(probe) && probe.cancelled_at.is_none())
    }
}
