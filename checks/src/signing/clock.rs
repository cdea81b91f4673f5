//! Whether a difference between a signed time and hookproof's clock can be attributed to the producer.

use std::time::Duration;

use super::ObservedRequest;
use super::freshness::MAX_TIMESTAMP_AGE;
use crate::history::History;
use crate::request::{Request, TimeViolation};
use crate::time::TimeRange;
use crate::verdict::Inconclusive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeViolationCause {
    Producer,
    /// The producer is remote, and either machine's clock may be wrong.
    ClockSkew,
}

/// Returns the signed time minus the arrival time.
pub fn get_clock_offset_millis(request: &Request) -> Option<i64> {
    Some(request.signature_status.get_signed_time()?.unix_millis?.saturating_sub(request.received_at_unix_millis?))
}

pub fn attribute_violation(
    history: &History,
    healthy: &Request,
    observed: ObservedRequest<'_>,
    violation: &TimeViolation,
) -> Result<TimeViolationCause, Inconclusive> {
    require_warped_signing_clock(history, healthy)?;
    let excess = Duration::from_secs(violation.excess_seconds);
    let range = TimeRange { from: observed.delivery.triggered_at, to: observed.attempt.arrived_at };
    let Some(excess) = excess.checked_sub(range.length() - history.get_unstalled_duration(range)) else {
        return Err(Inconclusive::new(
            format!("{}, but hookproof was suspended and may have read the request late", violation.description),
            "Run this check again without suspending hookproof.",
        ));
    };
    // The healthy request's offset bounds the difference between the two clocks.
    let max_skew = get_clock_offset_millis(healthy).map(|offset| Duration::from_millis(offset.unsigned_abs()));
    let is_beyond_skew = history.config.starts_producer || max_skew.is_some_and(|max_skew| excess > max_skew);
    Ok(if is_beyond_skew { TimeViolationCause::Producer } else { TimeViolationCause::ClockSkew })
}

/// Fails if, under `--warp`, an event was signed with a time from before its trigger. Such a producer reads a clock
/// that the warp does not move, such as that of an external database, so its timestamps only appear to be old.
pub fn require_warped_signing_clock(history: &History, healthy: &Request) -> Result<(), Inconclusive> {
    let Some(healthy_offset) = get_clock_offset_millis(healthy).filter(|_| history.warp.is_some()) else {
        return Ok(());
    };
    let mut lags = history.iter_probes().filter_map(|delivery| {
        let age_millis = healthy_offset.saturating_sub(get_clock_offset_millis(delivery.get_first_request()?)?);
        Duration::from_millis(age_millis.try_into().ok()?).checked_sub(delivery.get_delivery_latency()?)
    });
    if lags.any(|lag| lag > MAX_TIMESTAMP_AGE) {
        return Err(Inconclusive::new(
            "new events are signed with a time from before their trigger, so `--warp` may not move the signing \
                 clock",
            "Run this check without `--warp`.",
        ));
    }
    Ok(())
}
