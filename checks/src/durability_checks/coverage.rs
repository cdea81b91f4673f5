//! Counts the fault points that were tested, and decides whether they are enough for a pass.

use crate::context::CheckContext;
use crate::verdict::{EvaluationResult, Inconclusive, Verdict};

#[derive(Default)]
pub struct Coverage {
    pub tested_count: usize,
    /// Describes each point that no event reached, or at which the fault could not be injected.
    pub unreached: Vec<String>,
    /// The summary of a finding that further events did not repeat.
    pub unconfirmed: Option<String>,
}

impl Coverage {
    /// Returns a pass with `summary` if no finding is open and at least three quarters of the points were tested.
    pub fn build_pass(self, context: &CheckContext<'_>, summary: &str) -> EvaluationResult {
        if let Some(finding) = self.unconfirmed {
            return Err(Inconclusive::new(
                format!("{finding}, but further events did not repeat that"),
                "Run this check again, alone with `--checks`. The cause may be a race, or an earlier fault.",
            ));
        }
        let unreached_count = self.unreached.len();
        let counts = format!("{} fault points tested, {unreached_count} not reached", self.tested_count);
        if self.tested_count < (unreached_count * 3).max(1) {
            return Err(Inconclusive::new(
                format!("only {counts}: {}", self.unreached.join("; ")),
                "Run the producer in the foreground as a `[[process]]`, with no other traffic on its database.",
            ));
        }
        let verdict = Verdict::pass(match context.history.database {
            Some(_) => format!("{summary}: {counts}"),
            None => format!("{summary}: {counts}; only the receiver's points, as the target has no `[database]`"),
        });
        Ok(self.unreached.iter().fold(verdict, |verdict, point| verdict.with_evidence(format!("not reached: {point}"))))
    }
}
