//! The definition of a check, and its evaluation against a history.

use crate::confirmation::evaluate_with_confirmation;
use crate::context::{CheckContext, Requirement};
use crate::history::History;
use crate::manual::select_evaluation;
use crate::panic_guard::catch_panic;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

/// One tested property of a producer. Its texts appear in reports, in `hookproof checks` and in `docs/checks.md`.
#[derive(Debug)]
pub struct Check {
    pub id: &'static str,
    /// A one-line description of the correct behaviour.
    pub title: &'static str,
    /// The faults and events that test it.
    pub probe: &'static str,
    /// The condition for each outcome.
    pub rule: &'static [(Outcome, &'static str)],
    /// A specification's section, or "good practice".
    pub basis: &'static str,
    /// What to change after a FAIL or a warn.
    pub advice: &'static str,
    /// Queries a [`CheckContext`]. One function yields both the requirements and the verdict, so they cannot diverge.
    pub(crate) evaluate: fn(&CheckContext<'_>) -> EvaluationResult,
}

impl Check {
    /// Returns the work that the runner must still do before this check can decide.
    pub fn get_requirements(&self, history: &History) -> Vec<Requirement> {
        self.get_progress(history).1
    }

    /// Returns the current outcome and the unmet requirements.
    pub fn get_progress(&self, history: &History) -> (Outcome, Vec<Requirement>) {
        let Ok((result, trace)) = catch_panic(|| evaluate_with_confirmation(select_evaluation(self, history), history))
        else {
            return (Outcome::Inconclusive, Vec::new());
        };
        let is_pending = result.as_ref().is_err_and(|inconclusive| inconclusive.is_pending);
        let mut requirements = trace.requirements;
        // A workflow ends once its check has a verdict, and a hint is then in the report.
        requirements.retain(|requirement| {
            is_pending
                || !matches!(
                    requirement,
                    Requirement::Workflow { .. }
                        | Requirement::IdleWorkflow(_)
                        | Requirement::Action { .. }
                        | Requirement::Hint { .. }
                )
        });
        (result.map_or(Outcome::Inconclusive, |verdict| verdict.outcome), requirements)
    }

    /// Returns the verdict for `history`. A panic in the check gives an inconclusive verdict.
    pub fn get_verdict(&self, history: &History) -> Verdict {
        catch_panic(|| self.build_verdict(history)).unwrap_or_else(Verdict::from)
    }

    fn build_verdict(&self, history: &History) -> Verdict {
        let (result, trace) = evaluate_with_confirmation(select_evaluation(self, history), history);
        let mut verdict = Verdict { deliveries: trace.evidence, ..result.unwrap_or_else(Verdict::from) };
        let descriptions = verdict.deliveries.iter().filter_map(|&id| history.get_delivery(id));
        let descriptions: Vec<_> = descriptions.take(MAX_DISPLAYED_DELIVERIES).map(ToString::to_string).collect();
        let evidence_lines = descriptions.chunk_by(PartialEq::eq).map(|group| match group {
            [description] => description.clone(),
            _ => format!("{} ({} identical events)", group[0], group.len()),
        });
        verdict.evidence.splice(0..0, evidence_lines);
        if verdict.outcome.is_finding() {
            verdict.advice.get_or_insert_with(|| self.advice.to_owned());
        }
        verdict
    }
}

const MAX_DISPLAYED_DELIVERIES: usize = 10;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::Scenario;
    use crate::testing::{assert_verdict, build_run};

    #[test]
    fn panicking_check_is_inconclusive_and_requests_nothing() {
        let check = Check {
            evaluate: |context| {
                let _ = context.get_delivery(&Scenario::one_500());
                panic!("index 7 is out of range")
            },
            ..crate::core::retries_on_429::CHECK
        };
        assert_eq!(check.get_progress(&build_run([])), (Outcome::Inconclusive, Vec::new()));
        assert_verdict(&check, &build_run([]), Outcome::Inconclusive, "index 7 is out of range");
    }
}
