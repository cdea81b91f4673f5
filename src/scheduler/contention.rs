//! Detects probes that delay one another. Those are cancelled, and run again one at a time.

use std::time::Duration;

use hookproof_checks::history::{Coupling, Delivery, DeliveryId, FirstRetry, History, InvalidationReason};
use hookproof_checks::time::RunInstant;

use super::requirements::PendingRequirements;
use super::run_state::RunState;
use crate::session::Command;

/// By chance, this many intervals rise as a queue's do in under 1 run of 300.
const MIN_RISING_INTERVAL_COUNT: usize = 8;
/// Of all pairs of intervals in a queue, at most one in this many has the later one shorter.
const PAIRS_PER_INVERSION: usize = 8;
/// Load can delay a single retry.
const MIN_LATE_RETRY_COUNT: usize = 2;

pub(super) fn detect_contention(state: RunState<'_>, requirements: &PendingRequirements) -> Vec<Command> {
    // Workflows block events on purpose.
    if !state.history.workflows.is_empty() {
        return Vec::new();
    }
    let mut commands = detect_head_of_line_blocking(state, requirements);
    commands.extend(detect_shared_retry_queue(state.history));
    commands.extend(is_blocked_by_hang(state).then_some(Command::RecordCoupling(Coupling::BlockedByHangs)));
    commands
}

/// Only a canary that arrives while the hang is still open shows that hangs block nothing.
fn is_blocked_by_hang(state: RunState<'_>) -> bool {
    let Some(hang) = state.find_initial_hang() else { return false };
    let mut canaries = state.iter_canaries().filter(|canary| canary.cancelled_at.is_none());
    let Some(canary) = canaries.find(|canary| canary.triggered_at > hang.triggered_at) else { return false };
    let hang_end = hang.attempts.first().and_then(|first| first.end).map(|end| end.at);
    let is_blocked = match canary.attempts.first() {
        _ if hang_end.is_some_and(|hang_end| hang_end <= canary.triggered_at) => false,
        Some(first) => hang_end.is_some_and(|hang_end| hang_end <= first.arrived_at),
        None => state.get_time_since(canary.triggered_at) > state.get_latency_threshold(),
    };
    is_blocked && state.history.coupling < Coupling::BlockedByHangs && !state.history.config.is_command_producer
}

/// A late first attempt shows that events share a queue.
fn detect_head_of_line_blocking(state: RunState<'_>, requirements: &PendingRequirements) -> Vec<Command> {
    let history = state.history;
    // Delay that overlaps a held request is expected while the first hang is tested, and once hangs are known to block.
    let expects_delay = history.coupling == Coupling::BlockedByHangs || state.iter_fault_probes().count() < 2;
    let ignored_until = if expects_delay { state.get_last_hold() } else { RunInstant::START };
    let late = state.iter_unattempted().find(|(_, delivery, trigger)| {
        let is_expected = trigger.has_started && trigger.error.is_none() && !trigger.is_misrouted;
        is_expected && state.get_time_since(delivery.triggered_at.max(ignored_until)) > state.get_latency_threshold()
    });
    let Some((late_id, late, _)) = late.filter(|_| !history.coupling.is_serial()) else { return Vec::new() };

    let was_concurrent = |(id, probe): &(DeliveryId, &Delivery)| {
        let was_attempted = probe.attempts.last().is_some_and(|last| last.get_last_activity() >= late.triggered_at);
        // An idle probe's retry may itself be blocked.
        let was_running = was_attempted || requirements.awaited.contains_key(id) || !probe.has_ended();
        was_running && !probe.scenario.is_healthy() && probe.cancelled_at.is_none()
    };
    let concurrent: Vec<_> = history.iter_deliveries().filter(was_concurrent).map(|(id, _)| id).collect();
    let mut commands = Vec::new();
    if concurrent.iter().any(|id| *id != late_id) {
        commands.push(Command::RecordCoupling(Coupling::BlockedByFailures));
    }
    if concurrent.len() > 1 && !history.is_serial() {
        commands.extend(concurrent.into_iter().map(invalidate_probe));
    }
    commands
}

/// A canary passes a queue that holds only retries, so the retry intervals must show it.
pub(super) fn detect_shared_retry_queue(history: &History) -> Vec<Command> {
    if history.is_serial() || !has_shared_retry_queue(history) {
        return Vec::new();
    }
    let may_have_waited =
        |probe: &Delivery| probe.invalidation.is_none() && !probe.scenario.script.get_response(0).is_success();
    let probes = history.iter_deliveries().filter(|(_, probe)| may_have_waited(probe));
    probes.map(|(id, _)| invalidate_probe(id)).chain([Command::RecordCoupling(Coupling::SharedRetryQueue)]).collect()
}

fn invalidate_probe(probe: DeliveryId) -> Command {
    Command::Cancel(probe, Some(InvalidationReason::Contention))
}

fn has_shared_retry_queue(history: &History) -> bool {
    let mut retries: Vec<_> =
        history.iter_first_retries().filter(|retry| retry.delivery.invalidation.is_none()).collect();
    retries.sort_by_key(|retry| retry.range.from);
    let intervals: Vec<_> = retries.iter().map(|retry| history.get_unstalled_duration(retry.range)).collect();
    are_intervals_rising(history, &intervals)
        || count_contended_late_retries(history, &retries, &intervals) >= MIN_LATE_RETRY_COUNT
}

fn are_intervals_rising(history: &History, intervals: &[Duration]) -> bool {
    let &[first, .., last] = intervals else { return false };
    let pairs = intervals
        .iter()
        .enumerate()
        .flat_map(|(index, later)| intervals[..index].iter().map(move |earlier| (earlier, later)));
    intervals.len() >= MIN_RISING_INTERVAL_COUNT
        && last > history.add_margin(first * 2)
        && pairs.clone().filter(|(earlier, later)| earlier > later).count() * PAIRS_PER_INVERSION <= pairs.count()
}

/// A guarantee that is simply wrong is also exceeded at the head of the queue, where there is nothing to wait for.
fn count_contended_late_retries(history: &History, retries: &[FirstRetry<'_>], intervals: &[Duration]) -> usize {
    let guarantees = &history.config.guarantees;
    let scheduled =
        guarantees.schedule.as_ref().and_then(|steps| steps.first()).map(|step| guarantees.add_max_jitter(*step));
    let Some(guaranteed) = scheduled.or(guarantees.max_retry_interval.map(|interval| interval.0)) else { return 0 };
    let limit = history.add_margin(guaranteed).mul_f64(1.0 + history.get_warp_error());
    let measured = || retries.iter().zip(intervals.iter().copied());
    let is_contended = |(late, late_interval): &(&FirstRetry<'_>, Duration)| {
        let is_timely = |(other, interval): (&FirstRetry<'_>, Duration)| {
            other.response == late.response && interval <= limit.min(*late_interval / 2)
        };
        *late_interval > limit
            && measured().any(is_timely)
            && history.get_uncontended_duration(late.delivery, late.range) <= limit
    };
    measured().filter(is_contended).count()
}

#[cfg(test)]
mod tests {
    use hookproof_checks::history::Attempt;
    use hookproof_checks::scenario::Scenario;
    use hookproof_checks::time::HumanDuration;

    use super::*;

    /// Probes that fail 10 ms apart, and are retried after `intervals`.
    fn has_queue(intervals: &[f64], max_retry_interval: Option<u64>) -> bool {
        let at = |seconds| RunInstant::from_elapsed(Duration::from_secs_f64(seconds));
        let mut history = History { observed_until: at(100.0), ..History::default() };
        history.config.guarantees.max_retry_interval = max_retry_interval.map(Duration::from_secs).map(HumanDuration);
        for (interval, index) in intervals.iter().zip(0..) {
            let failed_at = 0.01 * f64::from(index);
            let mut probe = Delivery::new(Scenario::one_500(), String::new(), at(failed_at));
            for seconds in [failed_at, failed_at + interval] {
                let response = probe.scenario.script.get_response(probe.attempts.len());
                probe.record_attempt(Attempt { arrived_at: at(seconds), response, end: None, request: None });
            }
            history.deliveries.push(probe);
        }
        has_shared_retry_queue(&history)
    }

    #[test]
    fn intervals_that_rise_with_the_order_of_failure_are_a_queue() {
        assert!(has_queue(&[0.5, 1.1, 1.5, 2.4, 2.0, 3.1, 3.4, 4.0], None));
    }

    #[test]
    fn queue_detection_ignores_jitter_and_rising_latency() {
        assert!(!has_queue(&[0.5, 4.1, 1.5, 2.4, 0.2, 3.1, 1.4, 4.0], None));
        assert!(!has_queue(&[1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7], None));
        assert!(!has_queue(&[0.5, 2.0, 4.0], None));
    }

    #[test]
    fn guarantee_that_only_later_retries_exceed_shows_a_pool() {
        assert!(has_queue(&[1.0, 1.0, 9.0, 9.0], Some(4)));
        assert!(!has_queue(&[1.0, 1.0, 1.0, 9.0], Some(4)));
        assert!(!has_queue(&[9.0; 4], Some(4)));
    }
}
