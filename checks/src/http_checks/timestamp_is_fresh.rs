//! Whether each retry is signed when it is sent.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, History, MAX_STORED_REQUESTS};
use crate::request::Request;
use crate::retry_sequence::{SequenceOutcome, wait_for_intervals, wait_for_outcome};
use crate::scenario::Scenario;
use crate::signing::clock::{get_clock_offset_millis, require_warped_signing_clock};
use crate::signing::freshness::{BodyTime, Freshness, classify_body_time, measure_freshness};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "timestamp-is-fresh",
    title: "Each retry is signed with the time at which it is sent",
    probe: "Every attempt gets 500. The signed timestamps of up to twelve attempts are compared with their arrivals.",
    rule: &[
        (Outcome::Pass, "the timestamps advance with the arrivals"),
        (
            Outcome::Warn,
            "the timestamps advance with the arrivals, but are over 5 min from the clock that the producer \
                 shares with hookproof",
        ),
        (
            Outcome::Fail,
            "a retry carries a timestamp from before its retry interval, more than 2.5 s old, or one from the future",
        ),
        (Outcome::Inconclusive, "the retries came too soon to tell, or a timestamp can't be read"),
        (Outcome::NotApplicable, "no time of the attempt is signed, or the producer never retries"),
    ],
    basis: "Standard Webhooks, \"Webhook metadata\"",
    advice: "Take the timestamp and sign just before each attempt, or receivers will reject late retries as replays.",
    evaluate,
};

/// The usual tolerance of receivers, and less than any time zone's offset.
const MAX_CLOCK_OFFSET: Duration = Duration::from_mins(5);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.query_without_evidence(CheckContext::get_healthy_request)?;
    if healthy.signature_status.get_signed_time().is_none() {
        return match (
            classify_body_time(context, healthy, MAX_STORED_REQUESTS - 1)?,
            healthy.signature_status.get_inconclusive_reason(),
        ) {
            (BodyTime::AttemptTime(location), _) => {
                Ok(Verdict::pass(format!("the signed time in {location} advances with the retries")))
            }
            (_, None) => Ok(Verdict::not_applicable("no timestamp is signed")),
            (_, Some((reason, hint))) => {
                Err(Inconclusive::new(format!("can't tell whether a timestamp is signed: {reason}"), hint))
            }
        };
    }
    let (history, delivery) = (context.history, context.get_delivery(&Scenario::endless_500())?);
    let freshness =
        measure_freshness(history, delivery, |request| request.signature_status.get_signed_time()?.unix_millis);
    match freshness {
        Freshness::Missing { attempt_index: 0 } => {
            return Err(Inconclusive::new(
                "the signed timestamp can't be read",
                "Send it as Unix time or in RFC 3339.",
            ));
        }
        Freshness::Stale { attempt_index, age, equals_first } => {
            require_warped_signing_clock(history, healthy)?;
            let subject = if equals_first { "the first attempt's timestamp, " } else { "a timestamp " };
            return Ok(Verdict::fail(format!(
                "attempt {} is signed with {subject}{} old",
                attempt_index + 1,
                DisplayDuration(age)
            )));
        }
        Freshness::Future { attempt_index, lead } => {
            let attempt_number = attempt_index + 1;
            return Ok(Verdict::fail(format!(
                "attempt {attempt_number} is signed with a time {} in the future",
                DisplayDuration(lead)
            )));
        }
        Freshness::Advancing | Freshness::Unchanged | Freshness::Missing { .. } => {}
    }
    if delivery.attempts.len() == 1
        && let SequenceOutcome::Stopped(evidence) = wait_for_outcome(context, delivery)?
    {
        return Ok(Verdict::not_applicable("the producer never retries a 500").with_evidence(evidence));
    }
    wait_for_intervals(context, &[delivery], MAX_STORED_REQUESTS - 1)?;
    match freshness {
        Freshness::Advancing => Ok(evaluate_clock_offset(history, delivery)),
        Freshness::Missing { attempt_index } => Err(Inconclusive::new(
            format!("attempt {} has no signed timestamp", attempt_index + 1),
            "Correct what `retries-are-intact` reports first.",
        )),
        _ => Err(Inconclusive::new(
            "the timestamp never changed, but the retries came too soon to show that it is stale",
            "Configure the producer to retry for at least 3 s.",
        )),
    }
}

/// A constant offset, such as a time zone's, shows only against a clock that the producer shares.
fn evaluate_clock_offset(history: &History, delivery: &Delivery) -> Verdict {
    let get_offset = |request: &Request| Some(Duration::from_millis(get_clock_offset_millis(request)?.unsigned_abs()));
    match delivery.iter_requests().filter_map(get_offset).min() {
        Some(offset) if history.config.starts_producer && offset > MAX_CLOCK_OFFSET => Verdict::warn(format!(
            "the signed timestamp advances, but is always {} from the clock",
            DisplayDuration(offset)
        ))
        .with_advice("Sign the current time in UTC, not a local time."),
        _ => Verdict::pass("the signed timestamp advances with the retries"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::WarpStatus;
    use crate::request::fixtures::*;
    use crate::testing::*;
    use crate::time::TimeRange;

    fn build_signed_request(seconds: u32) -> Request {
        let time = (1_800_000_000 + seconds).to_string();
        analyze(&build_post(&[("x-timestamp", &time), ("x-signature", &sign_as_hex(&format!("{time}.{{}}")))], "{}"))
    }

    fn build_history(intervals: &[f64], timestamps: &[u32]) -> History {
        let failing = build_delivery("500", intervals)
            .with_requests(timestamps.iter().copied().map(build_signed_request))
            .with_dead_status();
        build_run([build_delivery("200", &[]).with_requests([build_signed_request(0)]), failing])
    }

    #[test]
    fn passes_within_rounding() {
        assert_verdict(&CHECK, &build_history(&[1.9, 4.0], &[0, 1, 5]), Outcome::Pass, "advances with");
    }

    #[test]
    fn constant_or_stale_timestamp_fails() {
        assert_verdict(
            &CHECK,
            &build_history(&[1.0, 4.0], &[0, 0, 0]),
            Outcome::Fail,
            "first attempt's timestamp, 5 s old",
        );
        assert_verdict(&CHECK, &build_history(&[1.0, 4.0], &[0, 0, 1]), Outcome::Fail, "a timestamp 4 s old");
    }

    #[test]
    fn fails_on_a_time_in_the_future() {
        assert_verdict(
            &CHECK,
            &build_history(&[1.0, 4.0], &[0, 5, 21]),
            Outcome::Fail,
            "attempt 2 is signed with a time 4 s in",
        );
    }

    #[test]
    fn a_retry_without_a_timestamp_prevents_a_pass() {
        let mut history = build_history(&[1.9, 4.0], &[0, 1, 5]);
        history.deliveries[1].attempts[2].request = Some(analyze(&build_post(&[], "{}")).into());
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "attempt 3 has no signed timestamp");
    }

    /// Sets each request's arrival time, by a clock that reads `NOW + offset_seconds` at the first attempt.
    fn set_receiver_clock(mut history: History, offset_seconds: i64) -> History {
        for attempt in history.deliveries.iter_mut().flat_map(|delivery| &mut delivery.attempts) {
            let elapsed_millis = i64::try_from((attempt.arrived_at - at(1.0)).as_millis()).unwrap();
            attempt.request.as_mut().unwrap().received_at_unix_millis =
                Some((1_800_000_000 + offset_seconds) * 1000 + elapsed_millis);
        }
        history
    }

    #[test]
    fn a_constant_offset_warns_only_on_a_shared_clock() {
        let mut history = set_receiver_clock(build_history(&[1.0, 4.0], &[0, 1, 5]), 5 * 3600);
        assert_verdict(&CHECK, &history, Outcome::Pass, "advances with");
        history.config.starts_producer = true;
        assert_verdict(&CHECK, &history, Outcome::Warn, "from the clock");
    }

    #[test]
    fn a_signing_clock_that_the_warp_does_not_move_is_inconclusive() {
        for (canary_timestamp, outcome, expected_text) in
            [(2, Outcome::Inconclusive, "without `--warp`"), (900, Outcome::Fail, "attempt 2")]
        {
            let mut history = History { warp: Some(WarpStatus::default()), ..build_history(&[600.0], &[0, 1]) };
            history.deliveries.push(build_canary(901.0).with_requests([build_signed_request(canary_timestamp)]));
            assert_verdict(&CHECK, &set_receiver_clock(history, 0), outcome, expected_text);
        }
    }

    #[test]
    fn short_intervals_or_a_stall_do_not_fail() {
        assert_verdict(&CHECK, &build_history(&[0.1, 0.2], &[0, 0, 0]), Outcome::Inconclusive, "too soon");
        let stalled =
            History { stalls: vec![TimeRange { from: at(2.0), to: at(7.0) }].into(), ..build_history(&[6.0], &[0, 1]) };
        assert_verdict(&CHECK, &stalled, Outcome::Pass, "");
    }

    #[test]
    fn requires_a_signed_timestamp_and_a_retry() {
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&[], "{}")),
            Outcome::NotApplicable,
            "no timestamp",
        );
        assert_verdict(&CHECK, &build_history(&[], &[0]), Outcome::NotApplicable, "never retries");
    }
}
