//! Whether the retries match the documented `schedule`.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::retry_sequence::{SequenceOutcome, format_intervals, wait_for_outcome};
use crate::scenario::{Scenario, ScenarioKind, Script, ScriptedResponse};
use crate::time::{DisplayDuration, HumanDuration, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "schedule-as-promised",
    title: "The retries match the documented schedule",
    probe: "Every attempt gets 500, and the retries are compared with `schedule` and `jitter`. A deviation is \
            confirmed with a second event, which runs alone if the first may have waited behind others. If probes run \
            concurrently, every attempt of another event is reset (over HTTP/2, its stream is).",
    rule: &[
        (
            Outcome::Pass,
            "the attempt count matches, and each retry interval is within the jitter and a margin for load and polling",
        ),
        (Outcome::Fail, "the attempt count or an interval differs, or resets are retried past the count"),
        (Outcome::NotApplicable, "no `schedule` is set under `[promises]`"),
    ],
    basis: "the producer's own documentation",
    advice: "Store the count of attempts with the delivery and take each retry interval from the schedule, or \
                 correct `schedule`.",
    evaluate,
};

/// A due time may be stored in whole seconds.
const ROUNDING_TOLERANCE: Duration = Duration::from_secs(1);
/// A retry that arrives sooner than this may be the HTTP library's.
const MAX_LIBRARY_RETRY_INTERVAL: Duration = Duration::from_millis(100);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let Some(schedule) = &context.history.config.guarantees.schedule else {
        return Ok(Verdict::not_applicable("no `schedule` is set under `[promises]`"));
    };
    // A second unbounded failure would queue behind the first, or could get a shared endpoint disabled.
    let can_run_concurrently = context.history.config.has_per_probe_urls && !context.history.is_serial();
    let resets = can_run_concurrently.then(|| find_overrun_on_resets(context, schedule)).transpose();
    let event = context.get_timed_deliveries(&Scenario::endless_500(), 1)?[0];
    let first = evaluate_sequence(context, event, schedule)?;
    if first.outcome == Outcome::Pass {
        return Ok(resets?.flatten().unwrap_or(first));
    }
    let is_contended = find_first_deviation(context.history, event, schedule).is_some_and(|index| {
        let (range, limit) =
            (get_retry_wait_range(event, index), get_max_allowed_interval(context.history, schedule[index]));
        context.history.get_unstalled_duration(range) > limit && context.mark_if_contended(event, range, limit)
    });
    if is_contended || event.scenario.kind == ScenarioKind::Isolated {
        return Ok(first);
    }
    // Load can delay one retry, and at-least-once delivery can add one.
    let second = context.get_timed_deliveries(&Scenario::endless_500(), 2)?[1];
    match evaluate_sequence(context, second, schedule)?.outcome {
        Outcome::Fail => Ok(first),
        _ => Err(Inconclusive::new(
            format!("one event matched the schedule, but for another {}", first.summary),
            "Run this check alone with `--checks`, on an idle machine.",
        )),
    }
}

/// An attempt with no response often takes a separate code path, which may not increment the attempt count.
fn find_overrun_on_resets(
    context: &CheckContext<'_>,
    schedule: &[HumanDuration],
) -> Result<Option<Verdict>, Inconclusive> {
    // The reset of an HTTP/2 connection would have to run alone, for the whole schedule.
    let fault = if context.history.uses_http2() { ScriptedResponse::ResetStream } else { ScriptedResponse::Reset };
    let delivery = context.get_delivery(&Scenario::plain(Script::repeat(fault)))?;
    // An HTTP library's retries are immediate, and at-least-once delivery can add one attempt.
    let min_interval = schedule.iter().map(|step| step.0 / 2).min().unwrap_or_default().max(MAX_LIBRARY_RETRY_INTERVAL);
    let (retry_count, expected_count) = (
        delivery.get_retry_intervals().iter().filter(|interval| **interval >= min_interval).count(),
        schedule.len() + 1,
    );
    if retry_count > expected_count {
        return Ok(Some(Verdict::fail(format!(
            "on resets the producer went past the {expected_count} attempts that `schedule` allows"
        ))));
    }
    match wait_for_outcome(context, delivery)? {
        SequenceOutcome::Stopped(_) => Ok(None),
        SequenceOutcome::Accepted | SequenceOutcome::Overran => Err(Inconclusive::new(
            format!(
                "the producer matches the schedule on 500s, but was still going after {} resets",
                delivery.count_attempts()
            ),
            "Check whether an attempt with no response is counted, or raise `--patience`.",
        )
        .with_warp_hint(context.history)),
    }
}

fn evaluate_sequence(context: &CheckContext<'_>, delivery: &Delivery, schedule: &[HumanDuration]) -> EvaluationResult {
    let (history, intervals) = (context.history, delivery.get_retry_intervals());
    let (attempt_count, expected_count) = (delivery.count_attempts(), schedule.len() + 1);
    let verdict = if let Some(index) = find_first_deviation(history, delivery, schedule) {
        let (interval, step) = (DisplayDuration(intervals[index]), DisplayDuration(schedule[index].0));
        Verdict::fail(format!("retry {} came after {interval}, where {step} is expected", index + 1))
    } else if attempt_count > expected_count {
        Verdict::fail(format!("the producer went past the {expected_count} attempts that `schedule` allows"))
    } else {
        match wait_for_outcome(context, delivery)? {
            SequenceOutcome::Stopped(evidence) if attempt_count < expected_count => {
                Verdict::fail(format!("attempt {} of the expected {expected_count} did not arrive", attempt_count + 1))
                    .with_evidence(evidence)
            }
            SequenceOutcome::Stopped(evidence) => {
                Verdict::pass(format!("{attempt_count} attempts, as scheduled: {}", format_intervals(&intervals)))
                    .with_evidence(evidence)
            }
            SequenceOutcome::Accepted | SequenceOutcome::Overran => {
                let total_duration = schedule.iter().map(|step| history.config.guarantees.add_max_jitter(*step)).sum();
                return Err(Inconclusive::from_long_wait(
                    format!("the producer matched the schedule for the {attempt_count} attempts that were observed"),
                    "Observe them all",
                    history.add_margin(total_duration),
                )
                .with_warp_hint(history));
            }
        }
    };
    // A rejected request is missing from the attempt count, and merges two retry intervals into one.
    match history.rejected_requests.iter().find(|rejected| rejected.at >= delivery.triggered_at) {
        Some(rejected) if verdict.outcome == Outcome::Fail => Err(Inconclusive::new(
            format!("{}, but a request that may have been a retry was rejected: {}", verdict.summary, rejected.reason),
            "Fix the rejected request, or stop other clients from connecting to the receiver's port.",
        )),
        _ => Ok(verdict.with_retry_intervals(&intervals)),
    }
}

/// Returns the zero-based index of the first retry that arrived too early or too late.
fn find_first_deviation(history: &History, delivery: &Delivery, schedule: &[HumanDuration]) -> Option<usize> {
    let jitter = history.config.guarantees.jitter.map_or(0.0, f64::from);
    schedule.iter().take(delivery.get_retry_intervals().len()).enumerate().position(|(index, step)| {
        let (wait_range, min_interval) = (get_retry_wait_range(delivery, index), step.0.mul_f64(0.95 * (1.0 - jitter)));
        // The producer may count an interval from the start or from the end of the previous attempt.
        let is_early = wait_range.to - delivery.attempts[index].arrived_at + ROUNDING_TOLERANCE.min(min_interval / 2)
            < min_interval;
        is_early || history.get_unstalled_duration(wait_range) > get_max_allowed_interval(history, *step)
    })
}

fn get_retry_wait_range(delivery: &Delivery, index: usize) -> TimeRange {
    TimeRange { from: delivery.attempts[index].get_last_activity(), to: delivery.attempts[index + 1].arrived_at }
}

fn get_max_allowed_interval(history: &History, step: HumanDuration) -> Duration {
    history.add_margin(history.config.guarantees.add_max_jitter(step)).mul_f64(1.0 + history.get_warp_error())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{RejectedRequest, WarpStatus};
    use crate::testing::*;

    fn build_history(sequences: &[&[f64]]) -> History {
        build_history_with_resets(sequences, &[2.0, 10.0, 40.0])
    }

    fn build_history_with_resets(sequences: &[&[f64]], resets: &[f64]) -> History {
        let failing = sequences.iter().map(|intervals| build_delivery("500", intervals).with_dead_status());
        let mut history = build_run(failing.chain([build_delivery("reset", resets).with_dead_status()]));
        history.config.guarantees.schedule = Some([2.0, 10.0, 40.0].map(to_human_duration).into());
        history.config.guarantees.jitter = Some(0.2.try_into().unwrap());
        history
    }

    #[test]
    fn passes_within_the_jitter() {
        assert_verdict(&CHECK, &build_history(&[&[1.6, 12.0, 33.0]]), Outcome::Pass, "4 attempts, as scheduled");
    }

    #[test]
    fn different_intervals_or_attempt_count_fail() {
        for (intervals, expected_text) in [
            (&[2.0, 10.0, 10.0][..], "retry 3 came after 10 s, where 40 s"),
            (&[0.0, 0.0, 0.0], "retry 1 came after"),
            (&[2.0, 10.0], "attempt 4 of the expected 4"),
            (&[2.0, 10.0, 40.0, 40.0], "past the 4 attempts"),
        ] {
            assert_verdict(&CHECK, &build_history(&[intervals, intervals]), Outcome::Fail, expected_text);
        }
    }

    #[test]
    fn resets_count_as_attempts_except_library_retries() {
        let build_reset_history = |intervals| build_history_with_resets(&[&[2.0, 10.0, 40.0]], intervals);
        assert_verdict(
            &CHECK,
            &build_reset_history(&[2.0; 5]),
            Outcome::Fail,
            "on resets the producer went past the 4 attempts",
        );
        assert_verdict(
            &CHECK,
            &build_reset_history(&[0.0, 2.0, 0.0, 10.0, 0.0, 40.0, 0.0]),
            Outcome::Pass,
            "as scheduled",
        );
        assert_verdict(&CHECK, &build_reset_history(&[]), Outcome::Pass, "as scheduled");
    }

    #[test]
    fn rejected_retry_is_inconclusive() {
        let rejected = vec![RejectedRequest { at: at(13.0), reason: "a limit".into(), attribution: None }];
        let history = History { rejected_requests: rejected, ..build_history(&[&[2.0, 50.0], &[2.0, 50.0]]) };
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "was rejected: a limit");
    }

    #[test]
    fn deviation_of_one_event_in_two_is_inconclusive() {
        let history = build_history(&[&[2.0, 3.0, 40.0], &[2.0, 10.0, 40.0]]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "one event matched");
    }

    #[test]
    fn late_retry_under_contention_is_confirmed_in_isolation() {
        let late: &[f64] = &[2.0, 20.0, 40.0];
        let build_isolated_history = |intervals, delay_seconds| {
            let mut history = build_history(&[late, late]);
            history.deliveries.push(
                build_scenario_delivery(Scenario::endless_500().into_isolated(), intervals)
                    .delayed_by(delay_seconds)
                    .with_dead_status(),
            );
            history
        };
        assert_verdict(&CHECK, &build_history(&[late, late]), Outcome::Inconclusive, "before this probe ran");
        assert_verdict(&CHECK, &build_isolated_history(late, 100.0), Outcome::Fail, "retry 2 came after 20 s");
        assert_verdict(
            &CHECK,
            &build_isolated_history(late, 10.0),
            Outcome::Inconclusive,
            "only while other events were retried",
        );
        assert_verdict(&CHECK, &build_isolated_history(&[2.0, 10.0, 40.0], 100.0), Outcome::Pass, "as scheduled");
    }

    #[test]
    fn tolerance_includes_the_warp_error() {
        let history = History {
            warp: Some(WarpStatus { error: 0.1, ..WarpStatus::default() }),
            ..build_history(&[&[2.0, 10.0, 65.0]])
        };
        assert_verdict(&CHECK, &history, Outcome::Pass, "");
    }

    #[test]
    fn does_not_apply_without_a_schedule() {
        assert_verdict(&CHECK, &build_run([]), Outcome::NotApplicable, "no `schedule`");
    }
}
