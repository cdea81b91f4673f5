//! Whether a 429 without `Retry-After` is retried.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-429",
    title: "A rate-limited event is retried",
    probe: "A 429 without Retry-After, then 200.",
    rule: &[(Outcome::Pass, "the event is retried"), (Outcome::Fail, "the event is not retried")],
    basis: "Standard Webhooks, \"Delivery success and failure\"; RFC 6585 section 4 defines the status",
    advice: "429 means \"later\", not \"never\": retry it like a 5xx, although it is a 4xx.",
    evaluate,
};

pub fn build_429_scenario() -> Scenario {
    Scenario::with_fault(ScriptedResponse::Status(429))
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    Ok(match context.get_first_retry_outcome(&build_429_scenario())? {
        RetryOutcome::Retried(interval) => Verdict::pass(format!("retried a 429 after {}", DisplayDuration(interval))),
        RetryOutcome::Stopped(evidence) => Verdict::fail("a 429 is not retried").with_evidence(evidence),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn late_retry_passes() {
        assert_verdict(&CHECK, &build_run([build_delivery("429,200", &[30.0])]), Outcome::Pass, "after 30 s");
    }

    #[test]
    fn final_status_without_retry_fails() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("429,200", &[]).with_dead_status()]),
            Outcome::Fail,
            "status is final",
        );
    }

    #[test]
    fn no_retry_without_evidence_is_inconclusive() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("429,200", &[])]),
            Outcome::Inconclusive,
            "no further attempt in 16 m",
        );
    }
}
