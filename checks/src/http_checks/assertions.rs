//! Assertions, shared by several checks, on what followed a response.

use crate::context::{CheckContext, RetryOutcome};
use crate::history::{Delivery, DeliveryStatus, History, ProtocolViolation, RejectedRequest};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::verdict::{EvaluationResult, Inconclusive, Verdict};

/// Passes if `response`, a complete 2xx, ends the delivery as a success. `name` describes it in the summary.
pub fn expect_acknowledgement(context: &CheckContext<'_>, response: ScriptedResponse, name: &str) -> EvaluationResult {
    let scenario = Scenario::with_fault(response);
    let delivery = context.get_delivery(&scenario)?;
    match context.get_retry_outcome(delivery, 0)? {
        RetryOutcome::Stopped(evidence) if is_recorded_as_failed(context, &evidence)? => {
            Ok(Verdict::fail(format!("{name} is recorded as failed")).with_evidence(evidence))
        }
        RetryOutcome::Stopped(_) => Ok(Verdict::pass(format!("{name} is accepted"))),
        // Delivery is at least once, so a second event must confirm a duplicate.
        RetryOutcome::Retried(_) => {
            let outcomes: Vec<_> = context
                .get_timed_deliveries(&scenario, 2)?
                .into_iter()
                .map(|event| context.get_retry_outcome(event, 0))
                .collect();
            let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
            if outcomes.iter().all(|outcome| matches!(outcome, RetryOutcome::Retried(_))) {
                Ok(Verdict::fail(format!("after {name} the event is sent again")))
            } else {
                Err(Inconclusive::new(
                    format!("after {name} one event was sent again, and another was not"),
                    "Run this check alone with `--checks`, and look for a race in the producer if duplicates still arrive.",
                ))
            }
        }
    }
}

/// A non-zero exit code reports a failure only if it differs from that of a healthy delivery.
fn is_recorded_as_failed(context: &CheckContext<'_>, evidence: &TerminationEvidence) -> Result<bool, Inconclusive> {
    let get_healthy_delivery = || context.query_without_evidence(|context| context.get_delivery(&Scenario::healthy()));
    Ok(match *evidence {
        TerminationEvidence::Status { state, .. } => state == DeliveryStatus::Dead,
        TerminationEvidence::Exit { code: 0 } => false,
        TerminationEvidence::Exit { code } => match context.get_retry_outcome(get_healthy_delivery()?, 0)? {
            RetryOutcome::Stopped(TerminationEvidence::Exit { code: healthy_code }) => healthy_code != code,
            _ => false,
        },
        TerminationEvidence::Guarantee { .. }
        | TerminationEvidence::IdleTimeout { .. }
        | TerminationEvidence::Lease { .. }
        | TerminationEvidence::Warp { .. } => false,
    })
}

/// Passes if `response` is retried. The caller must have established that its plain status is.
pub fn expect_retry(context: &CheckContext<'_>, response: ScriptedResponse, name: &str) -> EvaluationResult {
    Ok(match context.get_first_retry_outcome(&Scenario::with_fault(response))? {
        RetryOutcome::Retried(_) => Verdict::pass(format!("{name} is retried")),
        RetryOutcome::Stopped(evidence) => Verdict::fail(format!("{name} is not retried")).with_evidence(evidence),
    })
}

/// Iterates over the rejected requests that are attributed to the producer and have this `violation`.
pub fn iter_violations(history: &History, violation: ProtocolViolation) -> impl Iterator<Item = &RejectedRequest> {
    history
        .rejected_requests
        .iter()
        .filter(move |rejected| rejected.attribution.is_some_and(|attribution| attribution.violation == violation))
}

/// Waits until `delivery` is retried or has terminated. Neither outcome is a finding.
pub fn wait_for_retry_outcome<'h>(context: &CheckContext<'h>, delivery: &'h Delivery) -> Result<(), Inconclusive> {
    match context.get_retry_outcome(delivery, 0) {
        Err(pending) if pending.is_pending => Err(pending),
        _ => Ok(()),
    }
}
