//! Whether a 410 ends the delivery.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-retry-on-permanent",
    title: "A 410 Gone is not retried",
    probe: "A 410, then 200.",
    rule: &[
        (Outcome::Pass, "the event is not retried, though other failures are"),
        (Outcome::Fail, "the event is retried"),
        (Outcome::NotApplicable, "the producer retries nothing"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"; CloudEvents webhook specification, section 2.2",
    advice: "Treat 410 as final: stop this delivery, and consider disabling the endpoint.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (outcome, retries_any_failure) = (
        context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::Status(410))),
        context.query_without_evidence(CheckContext::retries_any_failure),
    );
    if matches!(retries_any_failure, Ok(false)) && !matches!(outcome, Ok(RetryOutcome::Retried(_))) {
        return Ok(Verdict::not_applicable("the producer retries nothing, so a 410 is not treated differently"));
    }
    match outcome? {
        RetryOutcome::Retried(interval) => {
            Ok(Verdict::fail(format!("a 410 was retried after {}", DisplayDuration(interval))))
        }
        RetryOutcome::Stopped(evidence) => {
            retries_any_failure.map(|_| Verdict::pass("a 410 is not retried").with_evidence(evidence))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn passes_when_only_the_410_is_not_retried() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("410,200", &[]).with_dead_status(), build_delivery("503,200", &[1.0])]),
            Outcome::Pass,
            "a 410 is not retried",
        );
    }

    #[test]
    fn guarantee_needs_no_canary_after_a_410() {
        let history =
            build_run([build_delivery("410,200", &[]), build_delivery("500,200", &[1.0])]).with_max_retry_interval(5.0);
        assert_verdict(&CHECK, &history, Outcome::Pass, "guaranteed retry interval");
    }

    #[test]
    fn fails_when_it_is_retried() {
        assert_verdict(&CHECK, &build_run([build_delivery("410,200", &[30.0])]), Outcome::Fail, "after 30 s");
    }

    #[test]
    fn does_not_apply_without_retries() {
        let history = build_run([
            build_delivery("410,200", &[]).with_dead_status(),
            build_delivery("500,200", &[]).with_dead_status(),
        ]);
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "retries nothing");
    }

    #[test]
    fn no_retry_without_evidence_is_inconclusive() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("410,200", &[]), build_delivery("500,200", &[1.0])]),
            Outcome::Inconclusive,
            "longest_gap",
        );
    }
}
