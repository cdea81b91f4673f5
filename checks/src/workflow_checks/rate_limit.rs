//! Evaluates a limit in requests per minute.
//!
//! A full token bucket sends the whole limit at once, and fixed windows send twice the limit around a window boundary.
//! So only more than twice the limit within a minute is a violation, while a constant rate is measurable in seconds.

use std::time::Duration;

use super::burst::Burst;
use crate::context::CheckContext;
use crate::scenario::{Script, ScriptedResponse};
use crate::time::{DisplayDuration, RunInstant, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Verdict};

const MINUTE: Duration = Duration::from_secs(60);
/// Less than a minute, to allow for the delay between the rate limiter and the receiver.
const MEASUREMENT_WINDOW: Duration = Duration::from_secs(55);
const MAX_EVENT_COUNT: usize = 1_500;

/// Tests `limit` on `subscription`. `source` names the origin of the limit in messages: "guaranteed" or "granted".
pub fn evaluate_rate_limit(
    context: &CheckContext<'_>,
    subscription: &str,
    limit: u32,
    source: &str,
) -> EvaluationResult {
    let limit_description = format!("the {source} {limit} a minute");
    let (min_interval, violation_count) = (MINUTE / limit.max(1), (limit as usize).saturating_mul(2).saturating_add(1));
    let send_burst =
        |label, count| Burst::send_events(context, label, subscription, Script::repeat(ScriptedResponse::OK), count);

    let sample = send_burst("burst", (limit as usize / 20).clamp(10, 100).min(violation_count))?;
    let mut arrivals = sample.get_arrival_times();
    if arrivals.len() < violation_count {
        if let Some(loss) = sample.find_lost_event(context, true)? {
            return Ok(loss);
        }
        if let Some(interval) = find_throttled_interval(context, &sample, min_interval) {
            let evidence =
                format!("all {} arrived, the later ones {} apart", sample.events.len(), DisplayDuration(interval));
            return Ok(Verdict::pass(format!("a burst is throttled to {limit_description}")).with_evidence(evidence));
        }
    }
    if violation_count > MAX_EVENT_COUNT {
        return Err(Inconclusive::new(
            format!(
                "a short burst was not throttled, and it would take {violation_count} events to exceed \
                 {limit_description}"
            ),
            format!("Test the producer with a limit under {} a minute.", MAX_EVENT_COUNT / 2),
        ));
    }
    let large_burst =
        if sample.events.len() < violation_count { send_burst("flood", violation_count)? } else { sample };
    arrivals.extend(large_burst.get_arrival_times());
    arrivals.sort();
    arrivals.dedup();
    let min_duration = arrivals.windows(violation_count).map(|window| window[violation_count - 1] - window[0]).min();
    if let Some(duration) = min_duration.filter(|duration| *duration < MEASUREMENT_WINDOW) {
        return Ok(Verdict::fail(format!(
            "{violation_count} requests arrived within {}, over twice {limit_description}",
            DisplayDuration(duration)
        )));
    }
    if let Some(loss) = large_burst.find_lost_event(context, true)? {
        return Ok(loss);
    }
    if large_burst.get_arrival_times().len() < violation_count
        || large_burst.trigger_range.length() > MEASUREMENT_WINDOW / 2
    {
        return Err(Inconclusive::new(
            format!("too few requests could be triggered to exceed {limit_description}"),
            "Test the producer with a lower limit, and with one event in each request.",
        ));
    }
    // A bucket is empty and a window is full by the second half, so both must then keep to the limit.
    let flood_arrivals = large_burst.get_arrival_times();
    let second_half = &flood_arrivals[flood_arrivals.len() / 2..];
    let mean_interval = get_mean_interval(second_half);
    if mean_interval < min_interval.mul_f64(0.8) {
        return Err(Inconclusive::new(
            format!(
                "requests kept arriving {} apart: faster than {limit_description}, but not twice as fast",
                DisplayDuration(mean_interval)
            ),
            "Test the producer with a limit under half of that rate, which shows whether the limit has any effect.",
        ));
    }
    let evidence = format!(
        "all {violation_count} events arrived, over {}",
        DisplayDuration(large_burst.get_last_activity() - large_burst.trigger_range.from)
    );
    Ok(Verdict::pass(format!(
        "a burst stays within what a token bucket or a fixed window allows for {limit_description}"
    ))
    .with_evidence(evidence))
}

/// Returns the mean interval in the second half of `burst`, if its events were queued and it is at least 90% of
/// `min_interval`.
fn find_throttled_interval(
    context: &CheckContext<'_>,
    burst: &Burst<'_, '_>,
    min_interval: Duration,
) -> Option<Duration> {
    let arrivals = burst.get_arrival_times();
    let second_half = &arrivals[arrivals.len() / 2..];
    let interval_count =
        u32::try_from(second_half.len()).ok()?.checked_sub(1).filter(|interval_count| *interval_count >= 4)?;
    let range = TimeRange { from: second_half[0], to: *second_half.last()? };
    let were_queued = burst.trigger_range.to < range.from;
    (were_queued && context.history.get_unstalled_duration(range) / interval_count >= min_interval.mul_f64(0.9))
        .then(|| range.length() / interval_count)
}

fn get_mean_interval(arrivals: &[RunInstant]) -> Duration {
    match arrivals {
        [first, .., last] => (*last - *first).div_f64((arrivals.len() - 1) as f64),
        _ => Duration::MAX,
    }
}
