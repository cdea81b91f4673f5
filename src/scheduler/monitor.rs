//! Ends what will not progress: deliveries that are lost, probes that no check needs, and a run whose producer is down.

use std::time::Duration;

use hookproof_checks::history::{AbortReason, Delivery, DeliveryId, History, InvalidationReason};

use super::multiplexing::Multiplexing;
use super::requirements::PendingRequirements;
use super::run_state::RunState;
use crate::session::{Command, TRIGGER_FAILURE_GRACE};

/// This many lost canaries in a row mean that the producer is down.
const MAX_LOST_CANARY_COUNT: usize = 3;
/// A producer that retries in a tight loop would disturb the other probes.
const MAX_UNAWAITED_ATTEMPT_COUNT: usize = 50;
/// How long after later events an event may still arrive, beyond three latency thresholds.
const REORDERING_MARGIN: Duration = Duration::from_secs(5);

/// An event is lost if its trigger failed, or if later events arrived long ago.
pub fn cancel_lost_deliveries(state: RunState<'_>) -> impl Iterator<Item = Command> {
    state.iter_unattempted().filter_map(move |(id, delivery, trigger)| {
        let later_attempts = state.history.deliveries[id.0..].iter().filter_map(|later| later.attempts.first());
        let overtaken_at = later_attempts.map(|first| first.arrived_at.max(delivery.triggered_at)).min();
        let reason = match (&trigger.error, trigger.ended_at, overtaken_at) {
            (Some(error), Some(ended_at), _) if state.get_time_since(ended_at) > TRIGGER_FAILURE_GRACE => {
                InvalidationReason::StepFailed(error.trim_end().to_owned())
            }
            // It is triggered again once the producer knows its subscription.
            (None, ..) if trigger.is_misrouted && !state.store.is_known_to_producer(trigger.subscription) => {
                let is_overdue =
                    state.get_time_since(delivery.triggered_at) > state.history.config.idle_timeout.duration;
                is_overdue
                    .then(|| InvalidationReason::Lost("it arrived only at subscriptions other than its own".into()))?
            }
            (None, _, Some(at)) if state.get_time_since(at) > state.get_latency_threshold() * 3 + REORDERING_MARGIN => {
                InvalidationReason::Lost("its trigger succeeded, and later events arrived".into())
            }
            _ => return None,
        };
        Some(Command::Cancel(id, Some(reason)))
    })
}

/// Cancels the probes that no check awaits, and that would go on loading the producer.
pub(super) fn cancel_finished_probes(
    state: RunState<'_>,
    requirements: &PendingRequirements,
) -> impl Iterator<Item = Command> {
    let (history, multiplexing) = (state.history, Multiplexing::from(state.history));
    let is_finished = move |(id, probe): &(DeliveryId, &Delivery)| {
        // Its stream would keep every connection fault from being injected.
        if multiplexing.is_stream_held(probe) {
            return !requirements.awaited.contains_key(id);
        }
        let is_failing = probe.cancelled_at.is_none() && !probe.is_acknowledged() && !probe.scenario.is_healthy();
        let Some(last) = probe.attempts.last().filter(|_| is_failing && !probe.is_in_workflow()) else { return false };
        let is_costly = (last.end.is_none() && last.response.never_ends())
            || probe.attempts.len() > MAX_UNAWAITED_ATTEMPT_COUNT
            || probe.get_duration() > history.get_max_retry_duration();
        // A check that waits for a partial request has not reached its other probes yet.
        let is_unobserved = !requirements.observed.contains(id) && history.partial_requests.is_empty();
        !requirements.awaited.contains_key(id) && (is_costly || is_unobserved)
    };
    history.iter_deliveries().filter(is_finished).map(|(id, _)| Command::Cancel(id, None))
}

/// The producer is down if its canaries are lost, or if an event has waited for the idle timeout without any activity.
pub fn find_abort_reason(state: RunState<'_>) -> Option<AbortReason> {
    let is_lost = |canary: &&Delivery| canary.cancelled_at.is_some() && canary.attempts.is_empty();
    let timeout = state.history.config.idle_timeout.duration.max(state.get_latency_threshold());
    let is_down = state.iter_canaries().rev().take_while(is_lost).count() >= MAX_LOST_CANARY_COUNT
        || state.get_unresponsive_since().is_some_and(|since| state.get_time_since(since) > timeout);
    is_down.then(|| find_step_failure(state.history).unwrap_or(AbortReason::ProducerUnresponsive))
}

/// The abort reason if the most recent event that has an outcome could not be triggered.
pub(super) fn find_step_failure(history: &History) -> Option<AbortReason> {
    let has_outcome = |delivery: &&Delivery| !delivery.attempts.is_empty() || delivery.was_lost();
    let latest = history.iter_probes().filter(has_outcome).last()?;
    latest.get_step_error().map(|error| AbortReason::StepFailed(error.to_owned()))
}
