//! Merges the verdicts of several probes into one.

use crate::verdict::{EvaluationResult, Outcome, Verdict};

/// The precedence is FAIL, inconclusive, warn, pass. A pass has `pass_summary`, and lists the not-applicable parts as
/// evidence.
pub fn merge_verdicts(
    parts: impl IntoIterator<Item = EvaluationResult>,
    pass_summary: impl Into<String>,
) -> EvaluationResult {
    let parts: Vec<_> = parts.into_iter().collect();
    let filter_by_outcome = |outcome: Outcome| parts.iter().flatten().filter(move |part| part.outcome == outcome);
    let merge_outcome = |outcome: Outcome| {
        let first = filter_by_outcome(outcome).next()?.clone();
        let summaries: Vec<_> = filter_by_outcome(outcome).map(|part| part.summary.as_str()).collect();
        let mut evidence: Vec<_> = filter_by_outcome(outcome).flat_map(|part| part.evidence.clone()).collect();
        evidence.dedup();
        Some(Verdict { summary: summaries.join("; "), evidence, ..first })
    };
    let inconclusive =
        parts.iter().filter_map(|part| part.as_ref().err()).min_by_key(|inconclusive| !inconclusive.is_pending);
    match (merge_outcome(Outcome::Fail), inconclusive) {
        (Some(failure), _) => Ok(failure),
        (None, Some(inconclusive)) => Err(inconclusive.clone()),
        (None, None) => Ok(merge_outcome(Outcome::Warn).unwrap_or_else(|| {
            let notes = filter_by_outcome(Outcome::NotApplicable).map(|part| &part.summary);
            notes.fold(Verdict::pass(pass_summary), Verdict::with_evidence)
        })),
    }
}
