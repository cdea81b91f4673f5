//! Derives `[promises]` that a second run of the same producer will keep.

use std::time::Duration;

use super::{EvaluatedRun, RequestTimeout, RetrySchedule, RetryStep};
use crate::history::{Guarantees, History};
use crate::http_checks::{schedule_as_promised, stalled_body_times_out};
use crate::retry_sequence::FIRST_SAMPLE_SIZE;
use crate::time::HumanDuration;
use crate::verdict::Outcome;

/// The variation that scheduling adds to one measurement.
const TIMING_NOISE: Duration = Duration::from_millis(100);
/// The fraction by which a step may be changed to make it a round number.
const ROUNDING_TOLERANCE: f64 = 0.02;
/// `jitter` is a multiple of 0.05.
const JITTER_INCREMENTS: f64 = 20.0;
/// Applied to the upper limits, on top of the jitter.
const LIMIT_MARGIN: f64 = 1.1;
const MAX_STEP_COUNT: usize = 100;

pub(super) fn derive_guarantees(
    run: &EvaluatedRun<'_>,
    schedule: Option<&RetrySchedule>,
    timeout: Option<RequestTimeout>,
) -> Guarantees {
    let history = run.context.history;
    let timeout = match timeout {
        Some(RequestTimeout::Closed(duration)) => Some(round_up(duration.saturating_sub(TIMING_NOISE))),
        _ => None,
    };
    let mut guarantees =
        schedule.and_then(|schedule| derive_retry_guarantees(history, schedule, timeout)).unwrap_or_default();
    // `timeout` promises a limit on the whole response, and not only on its first byte.
    let has_body_finding = run.get_decided_outcome(&stalled_body_times_out::CHECK).is_some_and(Outcome::is_finding);
    guarantees.timeout = timeout.filter(|_| !has_body_finding).map(HumanDuration);

    // The run may hold a counterexample that the 500s do not show, such as resets that were not counted as attempts.
    let mut promised_run = history.clone();
    promised_run.config.guarantees = guarantees.clone();
    if schedule_as_promised::CHECK.get_verdict(&promised_run).outcome.is_finding() {
        return Guarantees { timeout: guarantees.timeout, ..Guarantees::default() };
    }
    guarantees
}

/// Returns `None` unless the retries ended and their jitter can be bounded.
fn derive_retry_guarantees(
    history: &History,
    schedule: &RetrySchedule,
    timeout: Option<Duration>,
) -> Option<Guarantees> {
    let (end, steps) = (schedule.end?, &schedule.steps);
    if steps.len() + 1 != end.attempt_count.max {
        return None;
    }
    let jitter = estimate_jitter(steps, history.get_warp_error())?;
    let add_margin = |duration: Duration| duration.mul_f64((1.0 + jitter) * LIMIT_MARGIN);
    // Another status, such as 429, may have a longer first interval than a 500.
    let first_retries = history.iter_first_retries().filter(|retry| retry.delivery.invalidation.is_none());
    let first_intervals = first_retries.map(|retry| history.get_unstalled_duration(retry.range));
    let max_interval = steps.iter().map(|step| step.interval.max).chain(first_intervals).max()?;
    // Each attempt before the last may take the whole timeout.
    let attempt_time = timeout.unwrap_or_default().saturating_mul(u32::try_from(steps.len()).ok()?);
    let has_fixed_count = end.attempt_count.min == end.attempt_count.max && steps.len() <= MAX_STEP_COUNT;
    Some(Guarantees {
        max_retry_interval: Some(HumanDuration(round_up(add_margin(max_interval)))),
        max_retry_duration: Some(HumanDuration(round_up(add_margin(schedule.max_duration) + attempt_time))),
        schedule: has_fixed_count.then(|| steps.iter().map(|step| estimate_step(step, jitter)).collect()),
        jitter: jitter.try_into().ok().filter(|_| has_fixed_count),
        ..Guarantees::default()
    })
}

/// Returns a fraction that bounds each interval's deviation from [`estimate_step`]. Returns `None` if there are too few
/// samples, or if the intervals vary so much that a few samples say little about their limits.
fn estimate_jitter(steps: &[RetryStep], warp_error: f64) -> Option<f64> {
    let is_well_sampled = |step: &RetryStep| step.sample_count >= FIRST_SAMPLE_SIZE;
    let well_sampled_count = steps.iter().filter(|step| is_well_sampled(step)).count();
    if well_sampled_count == 0 {
        return None;
    }
    // Five samples usually span over half of their distribution. The jitter of a step with fewer is inferred from the
    // other steps, so none of their spread is dismissed as noise, and its samples may lie at either extreme.
    let (noise, margin_factor) = match well_sampled_count {
        count if count < steps.len() => (Duration::ZERO, 3.0),
        ..3 => (TIMING_NOISE, 3.0),
        _ => (TIMING_NOISE, 2.0),
    };
    let get_relative_spread = |RetryStep { interval, .. }: &RetryStep| {
        let spread = (interval.max - interval.min).saturating_sub(noise);
        spread.div_duration_f64((interval.max + interval.min).max(TIMING_NOISE))
    };
    let jitter = steps.iter().map(get_relative_spread).fold(0.0, f64::max) * margin_factor + warp_error;
    let jitter =
        if jitter <= ROUNDING_TOLERANCE { 0.0 } else { (jitter * JITTER_INCREMENTS).ceil() / JITTER_INCREMENTS };
    (jitter <= 1.0).then_some(jitter)
}

/// Returns the roundest duration near the centre of the step's intervals.
fn estimate_step(RetryStep { interval, .. }: &RetryStep, jitter: f64) -> HumanDuration {
    const UNITS_IN_SECONDS: [f64; 7] = [3_600.0, 600.0, 60.0, 10.0, 1.0, 0.1, 0.01];
    // Noise only lengthens an interval.
    let centre = if jitter == 0.0 { interval.min } else { (interval.min + interval.max) / 2 }.as_secs_f64();
    let tolerance = (centre * ROUNDING_TOLERANCE.max(jitter / 10.0)).max(TIMING_NOISE.as_secs_f64() / 3.0);
    let mut candidates = UNITS_IN_SECONDS.iter().map(|unit| (centre / unit).round() * unit);
    let seconds = candidates.find(|candidate| (candidate - centre).abs() <= tolerance).unwrap_or(centre);
    HumanDuration(Duration::from_millis((seconds * 1e3).round() as u64))
}

/// Rounds up to a whole second, or from ten minutes on to a whole minute.
fn round_up(duration: Duration) -> Duration {
    let seconds = (duration.as_secs_f64().ceil() as u64).max(1);
    Duration::from_secs(if duration < Duration::from_mins(10) { seconds } else { seconds.next_multiple_of(60) })
}
