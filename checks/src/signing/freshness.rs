//! Whether a signed time advances with the retries. Times are relative to the first attempt's, so clocks may differ.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::request::Request;
use crate::retry_sequence::{wait_for_intervals, wait_for_outcome};
use crate::scenario::Scenario;
use crate::time::TimeRange;
use crate::verdict::Inconclusive;

/// Most timestamps are in whole seconds, and a busy producer takes time to connect.
pub const MAX_TIMESTAMP_AGE: Duration = Duration::from_millis(2500);
/// The time from signing to arrival that is allowed for, before an unchanged body time counts as constant.
const SEND_LATENCY: Duration = Duration::from_millis(200);

pub enum Freshness {
    /// Every retry has a current timestamp, and at least one differs from the first attempt's.
    Advancing,
    /// No retry changed the timestamp, and none came late enough for it to be stale. There may be no retry.
    Unchanged,
    Stale {
        attempt_index: usize,
        age: Duration,
        equals_first: bool,
    },
    Future {
        attempt_index: usize,
        lead: Duration,
    },
    Missing {
        attempt_index: usize,
    },
}

/// The classification of the times in a signed body.
pub enum BodyTime<'h> {
    Absent,
    /// The field at this location advances with the retries.
    AttemptTime(&'h str),
    EventTime,
    /// The producer never retries, so no time can differ from the event's.
    NoRetry,
}

pub fn measure_freshness(
    history: &History,
    delivery: &Delivery,
    get_unix_millis: impl Fn(&Request) -> Option<i64>,
) -> Freshness {
    let Some(first_time) = delivery.get_first_request().and_then(&get_unix_millis) else {
        return Freshness::Missing { attempt_index: 0 };
    };
    let (mut missing_index, mut has_advanced) = (None, false);
    for (attempt_index, retry) in delivery.attempts.iter().enumerate().skip(1) {
        let Some(request) = retry.request.as_deref() else { break };
        let Some(time) = get_unix_millis(request) else {
            missing_index.get_or_insert(attempt_index);
            continue;
        };
        let advance = Duration::from_millis(time.saturating_sub(first_time).try_into().unwrap_or(0));
        let age = history
            .get_unstalled_duration(TimeRange { from: delivery.get_attempt_range().from, to: retry.arrived_at })
            .saturating_sub(advance);
        let interval = delivery.get_interval_after(attempt_index - 1).unwrap_or_default();
        if age > MAX_TIMESTAMP_AGE.max(interval / 2) + interval.mul_f64(history.get_warp_error()) {
            return Freshness::Stale { attempt_index, age, equals_first: time == first_time };
        }
        // The first attempt may have been signed as early as its trigger.
        let lead = advance.saturating_sub(retry.arrived_at - delivery.triggered_at);
        if lead > MAX_TIMESTAMP_AGE {
            return Freshness::Future { attempt_index, lead };
        }
        has_advanced |= time > first_time;
    }
    match missing_index {
        Some(attempt_index) => Freshness::Missing { attempt_index },
        None if has_advanced => Freshness::Advancing,
        None => Freshness::Unchanged,
    }
}

/// Classifies the times in the signed body of `healthy`, using up to `retry_count` retries of an event that always gets
/// 500.
pub fn classify_body_time<'h>(
    context: &CheckContext<'h>,
    healthy: &'h Request,
    retry_count: usize,
) -> Result<BodyTime<'h>, Inconclusive> {
    if healthy.signed_body_times.is_empty() {
        return Ok(BodyTime::Absent);
    }
    let delivery = context.get_delivery(&Scenario::endless_500())?;
    let (mut advancing_location, mut is_undecided) = (None, false);
    for field in &healthy.signed_body_times {
        let get_unix_millis =
            |request: &Request| request.signed_body_times.iter().find(|time| time.header == field.header)?.unix_millis;
        match measure_freshness(context.history, delivery, get_unix_millis) {
            Freshness::Advancing => advancing_location = advancing_location.or(Some(field.header.as_str())),
            Freshness::Unchanged => {
                let first_time = delivery.get_first_request().and_then(get_unix_millis).unwrap_or_default();
                is_undecided |= !exceeds_clock_resolution(context.history, delivery, first_time);
            }
            Freshness::Stale { .. } | Freshness::Future { .. } | Freshness::Missing { .. } => {}
        }
    }
    if let Some(location) = advancing_location {
        wait_for_intervals(context, &[delivery], retry_count)?;
        return Ok(BodyTime::AttemptTime(location));
    }
    if !is_undecided {
        return Ok(BodyTime::EventTime);
    }
    wait_for_outcome(context, delivery)?;
    if delivery.attempts.len() == 1 {
        return Ok(BodyTime::NoRetry);
    }
    Err(Inconclusive::new(
        "the signed body has a time, but the retries came too soon to show whether it is the attempt's or \
                 the event's",
        "Configure the producer to retry for at least 3 s.",
    ))
}

/// Returns whether the stored attempts span enough time for a clock as coarse as `unix_millis` to have advanced.
fn exceeds_clock_resolution(history: &History, delivery: &Delivery, unix_millis: i64) -> bool {
    let resolution = if unix_millis % 1000 == 0 { Duration::from_secs(1) } else { Duration::ZERO };
    let last_stored = delivery.attempts.iter().skip(1).rfind(|attempt| attempt.request.is_some());
    last_stored.is_some_and(|last| {
        history.get_unstalled_duration(TimeRange { from: delivery.get_attempt_range().from, to: last.arrived_at })
            > resolution + SEND_LATENCY
    })
}
