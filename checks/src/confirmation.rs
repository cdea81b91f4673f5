//! Confirmation in isolation: a FAIL or warn whose timing other probes could explain is decided by probes that run alone.

use crate::context::{CheckContext, EvaluationTrace};
use crate::history::History;
use crate::manual::exclude_unsupported_probes;
use crate::verdict::{EvaluationResult, Inconclusive};

pub fn evaluate_with_confirmation(
    evaluate: fn(&CheckContext<'_>) -> EvaluationResult,
    history: &History,
) -> (EvaluationResult, EvaluationTrace) {
    let evaluate_isolating = |scenarios| {
        let context = CheckContext::new(history, scenarios);
        let (result, trace) = exclude_unsupported_probes(history, evaluate(&context), context.into_trace());
        let is_finding = result.as_ref().is_ok_and(|verdict| verdict.outcome.is_finding());
        (is_finding && !trace.contended_scenarios.is_empty(), result, trace)
    };
    let (is_unconfirmed, result, trace) = evaluate_isolating(Vec::new());
    if !is_unconfirmed {
        return (result, trace);
    }
    match evaluate_isolating(trace.contended_scenarios) {
        (true, Ok(verdict), trace) => {
            let reason =
                format!("{}, but only while other events were retried or hookproof was stalled", verdict.summary);
            (Err(Inconclusive::new(reason, "Run this check alone with `--checks` and `--concurrency 1`.")), trace)
        }
        (_, result, trace) => (result, trace),
    }
}
