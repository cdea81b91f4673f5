//! Whether the producer delays its retry by the `Retry-After` of a 429.

use std::time::Duration;

use super::retries_on_429::build_429_scenario;
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::{Delivery, History};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::time::{DisplayDuration, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "honours-retry-after",
    title: "A retry is delayed as Retry-After requests",
    probe: "Three events each get a 429 without Retry-After, and their longest retry interval is the baseline. Then \
            a 429 requests three times that, at least 3 s. An unclear result is measured again with nine 429s without \
            the header and five with it.",
    rule: &[
        (Outcome::Pass, "the retry is delayed as requested, less 0.25 s"),
        (
            Outcome::Warn,
            "every retry is later than the baseline but one is earlier than requested, or there is no retry",
        ),
        (Outcome::Fail, "a retry is no later than the baseline (plus 0.1 s and the polling interval)"),
        (Outcome::NotApplicable, "the producer retries no 429"),
    ],
    basis: "RFC 9110 section 10.2.3; CloudEvents webhook specification, section 2.2; Standard Webhooks, \"Delivery \
            success and failure\"",
    advice: "Schedule the next attempt no sooner than Retry-After says, up to a generous cap.",
    evaluate,
};

/// How many events get a 429 without `Retry-After`, and how many get one with it.
#[derive(Clone, Copy)]
pub struct SampleSize {
    control_count: usize,
    header_count: usize,
}

pub const FIRST_SAMPLE: SampleSize = SampleSize { control_count: 3, header_count: 1 };
/// If the header is ignored, all five delays exceed all nine controls in 1 run of 2,002 (the Mann-Whitney test).
pub const SECOND_SAMPLE: SampleSize = SampleSize { control_count: 9, header_count: 5 };
/// Scheduling noise on one retry interval.
const SCHEDULING_NOISE: Duration = Duration::from_millis(100);
const MIN_REQUESTED_DELAY: Duration = Duration::from_secs(3);
pub const DELAY_TOLERANCE: Duration = Duration::from_millis(250);

/// The delays measured with and without a `Retry-After` in seconds.
pub struct RetryAfterMeasurement {
    pub requested_seconds: u32,
    /// The longest retry interval after a 429 without the header, or `None` if no such 429 is retried.
    pub baseline_interval: Option<Duration>,
    /// Whether the baseline intervals vary so much that one could reach the requested delay by chance.
    has_wide_jitter: bool,
    /// The shortest retry interval after a 429 with the header, or the evidence that there was no retry.
    pub observed_delay: Result<Duration, TerminationEvidence>,
}

impl RetryAfterMeasurement {
    pub fn get_requested_delay(&self) -> Duration {
        Duration::from_secs(self.requested_seconds.into())
    }

    pub fn is_honoured(&self) -> bool {
        self.observed_delay
            .as_ref()
            .is_ok_and(|observed_delay| *observed_delay + DELAY_TOLERANCE >= self.get_requested_delay())
    }
}

/// Returns the longest retry interval that is still consistent with `baseline_interval`.
pub fn get_baseline_limit(history: &History, baseline_interval: Duration) -> Duration {
    baseline_interval.mul_f64(1.25) + DELAY_TOLERANCE + history.estimate_polling_interval()
}

/// Runs the controls, and then the events that get the header.
pub fn measure_retry_after(
    context: &CheckContext<'_>,
    sample: SampleSize,
) -> Result<RetryAfterMeasurement, Inconclusive> {
    let get_outcomes = |scenario: &Scenario, count: usize| -> Result<Vec<RetryOutcome>, Inconclusive> {
        let outcomes: Vec<_> = context
            .get_timed_deliveries(scenario, count)?
            .into_iter()
            .map(|delivery| context.get_retry_outcome(delivery, 0))
            .collect();
        outcomes.into_iter().collect()
    };
    let get_interval =
        |outcome: &RetryOutcome| if let RetryOutcome::Retried(interval) = outcome { Some(*interval) } else { None };
    let controls: Vec<_> =
        get_outcomes(&build_429_scenario(), sample.control_count)?.iter().filter_map(get_interval).collect();
    let baseline_interval = controls.iter().max().copied();
    let has_wide_jitter = controls.iter().any(|interval| Some(*interval * 2 + DELAY_TOLERANCE) < baseline_interval);

    // Reuse the delay of an existing probe, so that slower controls do not change the scenario later.
    let existing_seconds =
        context.history.deliveries.iter().find_map(|delivery| match delivery.scenario.script.get_response(0) {
            ScriptedResponse::RetryAfter(429, seconds) => Some(seconds),
            _ => None,
        });
    let min_delay = (baseline_interval.unwrap_or_default() * 3 + context.history.estimate_polling_interval() * 2)
        .saturating_sub(DELAY_TOLERANCE)
        .max(MIN_REQUESTED_DELAY);
    let requested = existing_seconds.unwrap_or(min_delay.as_secs_f64().ceil() as u32);
    let scenario = Scenario::with_fault(ScriptedResponse::RetryAfter(429, requested));
    let mut outcomes = get_outcomes(&scenario, sample.header_count)?;
    let deliveries = context.get_timed_deliveries(&scenario, sample.header_count)?;
    // Under wide jitter, the second sample confirms the first.
    let is_final = !has_wide_jitter || sample.header_count > 1;
    if is_final && deliveries.iter().all(|delivery| may_have_been_queued(context.history, delivery, requested)) {
        outcomes.extend(get_outcomes(&scenario.into_isolated(), 1)?);
    }
    let observed_delay = match (outcomes.iter().filter_map(get_interval).min(), outcomes.into_iter().next()) {
        (None, Some(RetryOutcome::Stopped(evidence))) => Err(evidence),
        (shortest, _) => Ok(shortest.unwrap_or_default()),
    };
    Ok(RetryAfterMeasurement { requested_seconds: requested, baseline_interval, has_wide_jitter, observed_delay })
}

/// Whether the retry came well after the requested delay, and other retries may account for that wait.
fn may_have_been_queued(history: &History, delivery: &Delivery, requested_seconds: u32) -> bool {
    let [failed, retry, ..] = &delivery.attempts[..] else { return false };
    let (range, requested) = (
        TimeRange { from: failed.get_last_activity(), to: retry.arrived_at },
        Duration::from_secs(requested_seconds.into()),
    );
    let max_punctual_delay =
        requested.mul_f64(1.0 + history.get_warp_error()) + DELAY_TOLERANCE + history.estimate_polling_interval();
    range.length() > max_punctual_delay
        && history.get_uncontended_duration(delivery, range) + DELAY_TOLERANCE < requested
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let measurement = measure_retry_after(context, FIRST_SAMPLE)?;
    let (has_wide_jitter, was_retried) =
        (measurement.has_wide_jitter, measurement.observed_delay.is_ok() && measurement.baseline_interval.is_some());
    let first = evaluate_measurement(context, measurement)?;
    // Under jitter, a producer that ignores the header may be later than three controls by chance.
    let may_be_chance = first.outcome == Outcome::Warn || (first.outcome == Outcome::Pass && has_wide_jitter);
    if was_retried && may_be_chance {
        evaluate_measurement(context, measure_retry_after(context, SECOND_SAMPLE)?)
    } else {
        Ok(first)
    }
}

fn evaluate_measurement(context: &CheckContext<'_>, measurement: RetryAfterMeasurement) -> EvaluationResult {
    let (requested, is_honoured) = (measurement.get_requested_delay(), measurement.is_honoured());
    let observed_delay = match (measurement.observed_delay, measurement.baseline_interval) {
        (Ok(observed_delay), _) => observed_delay,
        (Err(evidence), None) => {
            return Ok(Verdict::not_applicable("the producer retries no 429").with_evidence(evidence));
        }
        (Err(evidence), Some(_)) => {
            return Ok(Verdict::warn(format!(
                "asked to wait {}, the producer did not retry",
                DisplayDuration(requested)
            ))
            .with_evidence(evidence)
            .with_advice(
                "Raise the longest Retry-After that the producer accepts, or retry after that maximum instead of \
                 dropping the event.",
            ));
        }
    };
    let summary = format!(
        "asked to wait {}, the producer waited {}",
        DisplayDuration(requested),
        DisplayDuration(observed_delay)
    );
    let Some(baseline_interval) = measurement.baseline_interval else {
        return Ok(if is_honoured {
            Verdict::pass(summary)
        } else {
            Verdict::warn(summary).with_evidence("a 429 without the header is not retried")
        });
    };
    let summary = format!("{summary}; without the header, {}", DisplayDuration(baseline_interval));
    let baseline_limit = baseline_interval.mul_f64(1.0 + context.history.get_warp_error())
        + SCHEDULING_NOISE
        + context.history.estimate_polling_interval();
    if is_honoured && observed_delay <= baseline_limit {
        Err(Inconclusive::new(
            format!("the baseline retry intervals vary too much to decide: {summary}"),
            "Run this check again, alone.",
        ))
    } else if is_honoured {
        Ok(Verdict::pass(summary))
    } else if observed_delay <= baseline_limit {
        Ok(Verdict::fail(summary))
    } else {
        Ok(Verdict::warn(summary).with_advice(
            "The producer seems to cap Retry-After or to jitter it downwards. Raise the cap, and add jitter \
                 only on top.",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Requirement;
    use crate::history::{Delivery, History};
    use crate::testing::*;
    use crate::time::TimeRange;

    fn build_history(baseline_interval: &[f64], requested: impl IntoIterator<Item = Delivery>) -> History {
        build_run(baseline_interval.iter().map(|interval| build_delivery("429,200", &[*interval])).chain(requested))
    }

    #[test]
    fn requests_three_times_the_baseline_and_at_least_3_s() {
        for (baseline_interval, script) in
            [([0.01; 3], "429+3s,200"), ([1.01; 3], "429+3s,200"), ([5.0, 30.0, 1.0], "429+90s,200")]
        {
            let scenario = Scenario::plain(script.parse().unwrap());
            assert!(
                CHECK
                    .get_requirements(&build_history(&baseline_interval, []))
                    .contains(&Requirement::Trigger { scenario, total: 1 }),
                "{script}"
            );
        }
    }

    #[test]
    fn requested_delay_passes() {
        assert_verdict(
            &CHECK,
            &build_history(&[1.0; 3], [build_delivery("429+3s,200", &[2.8])]),
            Outcome::Pass,
            "waited 2.80 s",
        );
    }

    #[test]
    fn baseline_interval_fails() {
        assert_verdict(
            &CHECK,
            &build_history(&[30.0; 3], [build_delivery("429+90s,200", &[30.1])]),
            Outcome::Fail,
            "without the header, 30 s",
        );
    }

    #[test]
    fn capped_delay_is_confirmed_before_it_warns() {
        let build_capped_delivery = || build_delivery("429+3s,200", &[2.0]);
        assert_verdict(
            &CHECK,
            &build_history(&[1.0; 3], [build_capped_delivery()]),
            Outcome::Inconclusive,
            "before this probe ran",
        );
        assert_verdict(
            &CHECK,
            &build_history(&[1.0; 9], (0..5).map(|_| build_capped_delivery())),
            Outcome::Warn,
            "cap",
        );
    }

    #[test]
    fn missing_retry_warns() {
        assert_verdict(
            &CHECK,
            &build_history(&[1.0; 3], [build_delivery("429+3s,200", &[]).with_dead_status()]),
            Outcome::Warn,
            "did not retry",
        );
    }

    #[test]
    fn idle_period_starts_after_the_requested_delay() {
        let history = build_history(&[1.0; 3], [build_delivery("429+3s,200", &[]), build_canary(5.0)])
            .with_max_retry_interval(1.0)
            .observed_to(6.0);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "while waiting for a retry");
    }

    #[test]
    fn delay_overlapping_a_stall_is_measured_again() {
        let history = build_history(&[1.0; 3], [build_delivery("429+3s,200", &[3.5])]);
        let history = History { stalls: vec![TimeRange { from: at(2.5), to: at(4.5) }].into(), ..history };
        assert!(CHECK.get_requirements(&history).contains(&Requirement::Trigger {
            scenario: Scenario::with_fault(ScriptedResponse::RetryAfter(429, 3)),
            total: 2
        }));
    }

    #[test]
    fn does_not_apply_when_no_429_is_retried() {
        let history = build_run(
            ["429,200", "429,200", "429,200", "429+3s,200"]
                .map(|script| build_delivery(script, &[]).with_dead_status()),
        );
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "retries no 429");
    }

    #[test]
    fn wait_clamped_to_twice_the_schedule_with_jitter_warns() {
        let controls = [1.2, 0.8, 1.1, 0.9, 1.0, 1.2, 0.85, 1.15, 1.0];
        let clamped = [1.6, 2.4, 1.7, 2.0, 1.65].map(|interval| build_delivery("429+4s,200", &[interval]));
        assert_verdict(&CHECK, &build_history(&controls, clamped), Outcome::Warn, "cap");
    }

    #[test]
    fn long_wait_under_full_jitter_is_confirmed_before_it_passes() {
        let controls = [0.2, 1.0, 0.6, 4.0, 2.5, 3.0, 0.4, 1.8, 3.6];
        let ignored = [3.4, 0.5, 2.2, 1.0, 3.9].map(|interval| build_delivery("429+3s,200", &[interval]));
        assert_verdict(&CHECK, &build_history(&controls, ignored), Outcome::Fail, "waited 0.50 s");
    }
}
