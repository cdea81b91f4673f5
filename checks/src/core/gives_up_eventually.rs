//! Whether the retries of an event that always fails come to an end.

use crate::check::Check;
use crate::context::CheckContext;
use crate::retry_sequence::{SequenceOutcome, wait_for_outcome};
use crate::scenario::Scenario;
use crate::setting::Setting;
use crate::termination::TerminationEvidence;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "gives-up-eventually",
    title: "Retries to an endpoint that always fails stop",
    probe: "Every attempt gets 500. An overrun during other probes is confirmed with an event that runs in isolation.",
    rule: &[
        (Outcome::Pass, "the retries stop"),
        (Outcome::Fail, "the retries continue past `gives_up_within`"),
        (Outcome::NotApplicable, "the producer never retries"),
    ],
    basis: "Standard Webhooks, \"Deliverability and reliability\"",
    advice: "Count attempts on the stored delivery, and move it to a dead-letter state at the limit.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, delivery) = (context.history, context.get_delivery(&Scenario::endless_500())?);
    let (attempt_count, duration) = (delivery.count_attempts(), DisplayDuration(delivery.get_duration()));
    match (wait_for_outcome(context, delivery)?, history.config.guarantees.max_retry_duration) {
        (SequenceOutcome::Stopped(evidence), _) if attempt_count == 1 => {
            Ok(Verdict::not_applicable("the producer never retries a 500").with_evidence(evidence))
        }
        // A retry interval longer than `idle_period` cannot be ruled out.
        (SequenceOutcome::Stopped(evidence @ TerminationEvidence::Warp { idle_period }), _) => Ok(Verdict::pass(
            format!("{attempt_count} attempts in {duration}, then none for {}", DisplayDuration(idle_period)),
        )
        .with_evidence(evidence)),
        (SequenceOutcome::Stopped(evidence), _) => {
            Ok(Verdict::pass(format!("stopped after {attempt_count} attempts in {duration}")).with_evidence(evidence))
        }
        (_, Some(guaranteed)) => {
            context.mark_if_contended(delivery, delivery.get_attempt_range(), guaranteed.0);
            Ok(Verdict::fail(format!(
                "retries were still going after {attempt_count} attempts in {duration}; `gives_up_within` requires \
                 them to stop within {}",
                DisplayDuration(guaranteed.0)
            )))
        }
        (_, None) => Err(Inconclusive::new(
            format!("retries were still going after {attempt_count} attempts in {duration}"),
            "Add the `gives_up_within` from the producer's documentation under `[promises]`, or raise `--patience`.",
        )
        .with_setting(Setting::GivesUpWithin)
        .with_warp_hint(history)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Delivery;
    use crate::testing::*;

    #[test]
    fn pass_reports_attempt_count_and_duration() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("500", &[1.0, 2.0, 4.0, 8.0]).with_dead_status()]),
            Outcome::Pass,
            "5 attempts in 15 s",
        );
    }

    #[test]
    fn continued_retries_fail_only_with_a_guarantee() {
        let mut history = build_run([build_delivery("500", &[10.0; 13])]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "gives_up_within");
        history.config.guarantees.max_retry_duration = Some(to_human_duration(60.0));
        assert_verdict(&CHECK, &history, Outcome::Fail, "within 60 s");
    }

    #[test]
    fn overrun_under_contention_is_confirmed_in_isolation() {
        let build_history = |intervals: Option<&[f64]>| {
            let isolated = intervals.map(|intervals| {
                build_scenario_delivery(Scenario::endless_500().into_isolated(), intervals)
                    .delayed_by(200.0)
                    .with_dead_status()
            });
            let mut history = build_run(
                [build_delivery("500", &[30.0; 4]), build_delivery("500", &[30.0; 4])].into_iter().chain(isolated),
            );
            history.config.guarantees.max_retry_duration = Some(to_human_duration(60.0));
            history
        };
        assert_verdict(&CHECK, &build_history(None), Outcome::Inconclusive, "before this probe ran");
        assert_verdict(&CHECK, &build_history(Some(&[15.0; 4])), Outcome::Pass, "5 attempts in 60 s");
        assert_verdict(&CHECK, &build_history(Some(&[30.0; 4])), Outcome::Fail, "within 60 s");
    }

    #[test]
    fn long_interval_is_not_termination() {
        assert_verdict(&CHECK, &build_run([build_delivery("500", &[5.0])]), Outcome::Inconclusive, "longest_gap");
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("500", &[5.0])]).with_idle_timeout(200.0),
            Outcome::Inconclusive,
            "too few retries",
        );
    }

    #[test]
    fn explicit_idle_timeout_must_exceed_the_extrapolated_interval() {
        let history = build_run([build_delivery("500", &[1.0, 2.0, 4.0, 8.0])]);
        assert_verdict(&CHECK, &history.clone().with_idle_timeout(30.0), Outcome::Inconclusive, "about 16 s");
        assert_verdict(&CHECK, &history.with_idle_timeout(60.0), Outcome::Pass, "explicit `--patience`");
    }

    #[test]
    fn idle_period_after_cancellation_is_inconclusive() {
        let cancelled = Delivery { cancelled_at: Some(at(8.5)), ..build_delivery("500", &[1.0, 2.0, 4.0]) };
        assert_verdict(
            &CHECK,
            &build_run([cancelled]).with_max_retry_interval(8.0),
            Outcome::Inconclusive,
            "the probe ended",
        );
    }

    #[test]
    fn does_not_apply_without_retries() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("500", &[]).with_dead_status()]),
            Outcome::NotApplicable,
            "never retries",
        );
    }
}
