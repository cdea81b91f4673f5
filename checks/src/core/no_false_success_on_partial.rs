//! Whether a truncated 200 response counts as a failed attempt.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::DeliveryStatus;
use crate::scenario::{Scenario, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-false-success-on-partial",
    title: "A truncated response does not count as success",
    probe: "A complete 200 head and part of the body, a delay so that the head is read, then a close.",
    rule: &[
        (Outcome::Pass, "the event is retried"),
        (Outcome::Warn, "the event is not retried, but the producer's status or exit code reports a failure"),
        (
            Outcome::Fail,
            "the producer reports it as delivered or, with no status, does not retry it though it retries \
                 other failures",
        ),
    ],
    basis: "good practice; RFC 9112 section 8 has a client record such a response as incomplete",
    advice: "Read the response to its end (up to a cap) before classifying the attempt, and treat an error \
                 there as a failure.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let evidence = match context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::Truncate))? {
        RetryOutcome::Retried(interval) => {
            return Ok(Verdict::pass(format!("retried a truncated 200 after {}", DisplayDuration(interval))));
        }
        RetryOutcome::Stopped(evidence) => evidence,
    };
    let verdict = match is_recorded_as_delivered(context, &evidence)? {
        Some(true) => Verdict::fail("a truncated 200 is recorded as delivered"),
        Some(false) => Verdict::warn("a truncated 200 is recorded as failed, but is not retried")
            .with_advice("Retry a truncated response like any other transport error."),
        None if context.retries_any_failure()? => {
            Verdict::fail("a truncated 200 is not retried, though other failures are")
        }
        None => {
            return Err(Inconclusive::new(
                "the producer retries nothing, so its handling of the truncated 200 can't be observed",
                "Add a `[status]` step that reads the producer's delivery status.",
            ));
        }
    };
    Ok(verdict.with_evidence(evidence))
}

/// Returns `None` if the producer reports no status. An exit code that is the same after a failure counts as none.
fn is_recorded_as_delivered(
    context: &CheckContext<'_>,
    evidence: &TerminationEvidence,
) -> Result<Option<bool>, Inconclusive> {
    let get_exit_code = |scenario: &Scenario| -> Result<Option<i32>, Inconclusive> {
        let delivery = context.query_without_evidence(|context| context.get_delivery(scenario))?;
        let observed_duration = context.history.get_observed_duration(delivery, delivery.triggered_at);
        match delivery.exit {
            None if observed_duration < context.history.config.idle_timeout.duration => {
                Err(context.wait_for(delivery, "the command to exit"))
            }
            exit => Ok(exit.and_then(|exit| exit.code)),
        }
    };
    Ok(match *evidence {
        TerminationEvidence::Status { state, .. } => Some(state == DeliveryStatus::Delivered),
        TerminationEvidence::Exit { code } if get_exit_code(&Scenario::healthy())? != Some(code) => Some(false),
        TerminationEvidence::Exit { .. } if context.retries_any_failure()? => None,
        TerminationEvidence::Exit { code } => (get_exit_code(&Scenario::one_500())? != Some(code)).then_some(true),
        TerminationEvidence::Guarantee { .. }
        | TerminationEvidence::IdleTimeout { .. }
        | TerminationEvidence::Lease { .. }
        | TerminationEvidence::Warp { .. } => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Delivery;
    use crate::testing::*;

    fn build_unretried_delivery() -> Delivery {
        build_delivery("truncate,200", &[])
    }

    #[test]
    fn passes_when_it_is_retried() {
        assert_verdict(&CHECK, &build_run([build_delivery("truncate,200", &[1.0])]), Outcome::Pass, "after 1 s");
    }

    #[test]
    fn failed_status_warns() {
        assert_verdict(
            &CHECK,
            &build_run([build_unretried_delivery().with_dead_status()]),
            Outcome::Warn,
            "recorded as failed",
        );
        let history =
            build_run([build_delivery("200", &[]).with_exit_code(0), build_unretried_delivery().with_exit_code(18)])
                .with_command_producer();
        assert_verdict(&CHECK, &history, Outcome::Warn, "code 18");
    }

    #[test]
    fn delivered_status_fails() {
        assert_verdict(
            &CHECK,
            &build_run([build_unretried_delivery().with_status(DeliveryStatus::Delivered)]),
            Outcome::Fail,
            "recorded as delivered",
        );
        let history = build_run([
            build_delivery("200", &[]).with_exit_code(0),
            build_unretried_delivery().with_exit_code(0),
            build_delivery("500,200", &[]).with_exit_code(1),
        ]);
        assert_verdict(&CHECK, &history.with_command_producer(), Outcome::Fail, "recorded as delivered");
    }

    #[test]
    fn missing_status_fails_only_if_other_failures_are_retried() {
        let build_history = |intervals: &[f64]| {
            build_run([build_unretried_delivery(), build_delivery("500,200", intervals), build_canary(50.0)])
                .with_max_retry_interval(5.0)
        };
        assert_verdict(&CHECK, &build_history(&[1.0]), Outcome::Fail, "though other failures are");
        assert_verdict(&CHECK, &build_history(&[]), Outcome::Inconclusive, "[status]");
    }

    #[test]
    fn constant_exit_code_is_inconclusive() {
        let history = build_run(
            [build_delivery("200", &[]), build_unretried_delivery(), build_delivery("500,200", &[])]
                .map(|delivery| delivery.with_exit_code(0)),
        );
        assert_verdict(&CHECK, &history.with_command_producer(), Outcome::Inconclusive, "retries nothing");
    }
}
