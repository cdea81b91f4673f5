//! Retry sequences caused by repeated 500 responses, shared by the checks of backoff and of the retry limit.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::scenario::Scenario;
use crate::termination::{self, TerminationEvidence};
use crate::time::DisplayDuration;
use crate::verdict::{Inconclusive, Verdict};

/// How many sequences are compared at first.
pub const FIRST_SAMPLE_SIZE: usize = 5;
/// The minimum number of retry intervals that shows a trend.
pub const MIN_INTERVAL_COUNT: usize = 3;

/// How a retry sequence ended.
pub enum SequenceOutcome {
    Stopped(TerminationEvidence),
    /// The script acknowledged it, after enough retries.
    Accepted,
    /// Attempts were still arriving after [`History::get_max_retry_duration`].
    Overran,
}

/// Waits for the retry sequence of `delivery` to end.
pub fn wait_for_outcome(context: &CheckContext<'_>, delivery: &Delivery) -> Result<SequenceOutcome, Inconclusive> {
    if delivery.is_acknowledged() {
        Ok(SequenceOutcome::Accepted)
    } else if delivery.get_duration() > context.history.get_max_retry_duration()
        || is_too_dense_to_warp(context.history, delivery)
    {
        Ok(SequenceOutcome::Overran)
    } else {
        termination::confirm_termination(context, delivery).map(SequenceOutcome::Stopped)
    }
}

/// Each attempt takes real time, so days of retries a few seconds apart are observed only to test `gives_up_within`.
fn is_too_dense_to_warp(history: &History, delivery: &Delivery) -> bool {
    history.warp.is_some()
        && history.config.guarantees.max_retry_duration.is_none()
        && delivery.omitted_attempt_count > 0
}

/// The sample sizes at which a test is made, until one decides. Sequences that run one at a time cost more.
pub fn get_sample_sizes(context: &CheckContext<'_>) -> &'static [usize] {
    if context.is_serial() { &[FIRST_SAMPLE_SIZE, 10] } else { &[FIRST_SAMPLE_SIZE, 15, 30] }
}

/// Returns `count` sequences with undisturbed timing. The first never succeeds. Nor do the others, unless they would
/// queue or could get a shared endpoint disabled: then they get 200 after three retries.
pub fn sample_sequences<'h>(context: &CheckContext<'h>, count: usize) -> Result<Vec<&'h Delivery>, Inconclusive> {
    let history = context.history;
    let endless_count = if history.config.has_per_probe_urls && !context.is_serial() { count } else { 1 };
    let short = Scenario::with_failures(MIN_INTERVAL_COUNT);
    let (endless, short) = (
        context.get_timed_deliveries(&Scenario::endless_500(), endless_count),
        context.get_timed_deliveries(&short, count - endless_count),
    );
    Ok([endless?, short?].concat())
}

/// Waits until each of `sequences` has `interval_count` retry intervals or has ended. Returns the reason if one ended
/// without termination evidence.
pub fn wait_for_intervals(
    context: &CheckContext<'_>,
    sequences: &[&Delivery],
    interval_count: usize,
) -> Result<Option<Inconclusive>, Inconclusive> {
    let unfinished = sequences.iter().filter(|delivery| delivery.attempts.len() <= interval_count);
    let undecided: Vec<_> = unfinished.filter_map(|delivery| wait_for_outcome(context, delivery).err()).collect();
    match undecided.iter().find(|inconclusive| inconclusive.is_pending) {
        Some(pending) => Err(pending.clone()),
        None => Ok(undecided.into_iter().next()),
    }
}

/// Returns the retry intervals of the schedule's first cycle. Some producers restart their schedule, as at each flush.
pub fn get_first_cycle(delivery: &Delivery) -> Vec<Duration> {
    let mut intervals = delivery.get_retry_intervals();
    let restarts_at = |index: usize| {
        let (earlier, later) = intervals.split_at(index);
        let peak = earlier.iter().max().copied().unwrap_or_default();
        later.len() >= 2 && later.iter().take(2).all(|interval| *interval < peak / 4)
    };
    if let Some(index) = (MIN_INTERVAL_COUNT..intervals.len().min(MAX_CYCLE_LENGTH)).find(|&index| restarts_at(index)) {
        intervals.truncate(index);
    }
    intervals
}

const MAX_CYCLE_LENGTH: usize = 100;

/// Returns, for each attempt index, the retry intervals that followed it in `cycles`, in seconds and in ascending
/// order.
pub fn group_by_attempt(cycles: &[Vec<Duration>]) -> Vec<Vec<f64>> {
    let build_column = |attempt_index: usize| {
        let mut intervals: Vec<_> =
            cycles.iter().filter_map(|intervals| intervals.get(attempt_index)).map(Duration::as_secs_f64).collect();
        intervals.sort_by(f64::total_cmp);
        intervals
    };
    (0..cycles.iter().map(Vec::len).max().unwrap_or(0)).map(build_column).collect()
}

/// Warns that the intervals are too even. A shared queue makes them so, but does not delay the event at its head.
pub fn warn_of_even_intervals(context: &CheckContext<'_>, cycles: &[Vec<Duration>], warning: String) -> Verdict {
    const LOAD_MARGIN: Duration = Duration::from_millis(500);
    let history = context.history;
    let were_most_delayed = history.get_min_first_retry_interval().is_some_and(|fastest| {
        let limit = fastest * 2 + history.estimate_polling_interval() + LOAD_MARGIN;
        cycles.iter().filter(|intervals| intervals.first() > Some(&limit)).count() * 2 > cycles.len()
    });
    if were_most_delayed && !context.is_serial() {
        context.mark_contended(Scenario::endless_500());
        context.mark_contended(Scenario::with_failures(MIN_INTERVAL_COUNT));
    }
    Verdict::warn(warning)
}

/// Formats the first `intervals` for a summary.
pub fn format_intervals(intervals: &[Duration]) -> String {
    const MAX_DISPLAYED_INTERVALS: usize = 8;
    let formatted: Vec<_> =
        intervals.iter().take(MAX_DISPLAYED_INTERVALS).map(|interval| DisplayDuration(*interval).to_string()).collect();
    formatted.join(", ") + if intervals.len() > MAX_DISPLAYED_INTERVALS { ", …" } else { "" }
}
