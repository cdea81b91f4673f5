//! Whether each common 5xx status is retried.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-5xx",
    title: "A server error is retried",
    probe: "Four events get a 500, a 502, a 503 and a 504. Each then gets 200.",
    rule: &[(Outcome::Pass, "all are retried"), (Outcome::Fail, "one is not retried")],
    basis: "Standard Webhooks, \"Delivery success and failure\" and \"Deliverability and reliability\"",
    advice: "Treat every 5xx response as a failed attempt, and schedule another.",
    evaluate,
};

/// One 503, then 200.
pub fn build_503_scenario() -> Scenario {
    Scenario::with_fault(ScriptedResponse::Status(503))
}

/// A proxy in front of the receiver returns 502 or 504 during a deployment.
pub const STATUSES: [u16; 4] = [500, 502, 503, 504];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let results = STATUSES.map(|status| {
        (status, context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::Status(status))))
    });
    let (mut retried, mut dropped, mut undecided) = (Vec::new(), Vec::new(), Vec::new());
    for (status, result) in results {
        match result {
            Ok(RetryOutcome::Retried(interval)) => {
                retried.push(format!("a {status} after {}", DisplayDuration(interval)))
            }
            Ok(RetryOutcome::Stopped(evidence)) => dropped.push((format!("a {status}"), evidence)),
            Err(inconclusive) => undecided.push(inconclusive),
        }
    }
    match (dropped.first(), undecided.into_iter().min_by_key(|inconclusive| !inconclusive.is_pending)) {
        (None, Some(inconclusive)) => Err(inconclusive),
        (None, None) => Ok(Verdict::pass(format!("retried {}", retried.join(", ")))),
        (Some((_, evidence)), _) => {
            let statuses: Vec<_> = dropped.iter().map(|(status, _)| status.as_str()).collect();
            let summary = match statuses[..] {
                [status] => format!("{status} is not retried"),
                _ => format!("neither {} is retried", statuses.join(" nor ")),
            };
            Ok(Verdict::fail(summary).with_evidence(evidence))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, History, InvalidationReason};
    use crate::testing::*;

    fn build_history(dropped_statuses: &[u16]) -> History {
        build_run(STATUSES.map(|status| match dropped_statuses.contains(&status) {
            true => build_delivery(&format!("{status},200"), &[]).with_dead_status(),
            false => build_delivery(&format!("{status},200"), &[60.0]),
        }))
    }

    #[test]
    fn passes_when_every_status_is_retried() {
        assert_verdict(&CHECK, &build_history(&[]), Outcome::Pass, "a 504 after 60 s");
    }

    #[test]
    fn fails_and_names_each_dropped_status() {
        assert_verdict(&CHECK, &build_history(&[503]), Outcome::Fail, "a 503 is not retried");
        assert_verdict(&CHECK, &build_history(&[502, 504]), Outcome::Fail, "neither a 502 nor a 504 is retried");
    }

    #[test]
    fn no_retry_without_evidence_is_inconclusive() {
        let history = build_run(STATUSES.map(|status| build_delivery(&format!("{status},200"), &[])));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn retry_that_arrived_after_contention_cancelled_the_probe_passes() {
        let mut history = build_history(&[]);
        history.deliveries[0] = Delivery {
            invalidation: Some(InvalidationReason::Contention),
            cancelled_at: Some(at(2.0)),
            drained_at: Some(at(9.0)),
            ..build_delivery("500,200", &[])
        };
        assert_verdict(&CHECK, &history, Outcome::Pass, "a 500 after 8 s");
    }
}
