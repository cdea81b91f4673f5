//! Compares the outcomes of a run with those of a baseline file.

use hookproof_checks::{Outcome, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CheckResult;
use super::document::{Block, Cell, Column, Note, Severity, Table};
use super::gate::{Exit, evaluate_outcome};

/// A check in a baseline file. Only `id` and `outcome` are required.
#[derive(Clone, Debug, Deserialize)]
pub struct ExpectedOutcome {
    pub id: String,
    pub outcome: Outcome,
    #[serde(default)]
    pub summary: Option<String>,
    #[serde(default)]
    pub evidence: Vec<String>,
    #[serde(default)]
    pub waiver: Option<String>,
}

/// The differences between a run and its baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// The path that was passed to `--baseline`.
    pub file: String,
    pub changes: Vec<OutcomeChange>,
    /// The checks of this run that the baseline lacks. They are gated as if there were no baseline.
    pub not_in_baseline: Vec<String>,
    /// The checks of the baseline that this run lacks. They are ignored.
    pub not_in_run: Vec<String>,
    /// Whether this run was written over the baseline.
    #[serde(default)]
    #[serde(rename = "refreshed")]
    pub is_refreshed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeChange {
    pub id: String,
    #[serde(rename = "was")]
    pub expected: Outcome,
    #[serde(rename = "now")]
    pub actual: Outcome,
    /// Whether it makes the exit code non-zero.
    #[serde(rename = "counts")]
    pub affects_exit_code: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "waived")]
    pub is_waived: bool,
    /// The check's summary and evidence in the baseline, if the check is now inconclusive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baseline_evidence: Vec<String>,
}

impl OutcomeChange {
    /// The baseline's evidence and then that of `verdict`, each line labelled with its origin.
    pub(super) fn compare_evidence(&self, verdict: &Verdict) -> Vec<String> {
        let expected = self.baseline_evidence.iter().map(|line| format!("baseline: {line}"));
        let actual = [&verdict.summary].into_iter().chain(&verdict.evidence).map(|line| format!("this run: {line}"));
        expected.chain(actual).collect()
    }
}

impl Baseline {
    pub fn new(file: String, expected: &[ExpectedOutcome], checks: &[CheckResult], is_strict: bool) -> Self {
        let (mut changes, mut not_in_baseline) = (Vec::new(), Vec::new());
        for CheckResult { id, verdict, waiver, .. } in checks {
            let actual = verdict.outcome;
            // A result that was accepted only under a waiver is gated again once that waiver is removed.
            let is_accepted = |entry: &&ExpectedOutcome| {
                entry.waiver.is_none() || waiver.is_some() || !entry.outcome.needs_attention()
            };
            match expected.iter().find(|entry| entry.id == *id).filter(is_accepted) {
                None => not_in_baseline.push(id.clone()),
                Some(entry) if entry.outcome == actual => {}
                Some(entry) => {
                    let is_waived = waiver.is_some();
                    let affects_exit_code =
                        !is_waived && evaluate_outcome(Some(entry.outcome), actual, is_strict) != Exit::Success;
                    let evidence =
                        entry.summary.iter().chain(&entry.evidence).filter(|_| actual == Outcome::Inconclusive);
                    let baseline_evidence = evidence.cloned().collect();
                    changes.push(OutcomeChange {
                        id: id.clone(),
                        expected: entry.outcome,
                        actual,
                        affects_exit_code,
                        is_waived,
                        baseline_evidence,
                    });
                }
            }
        }
        let not_in_run = expected.iter().filter(|entry| checks.iter().all(|check| check.id != entry.id));
        let not_in_run = not_in_run.map(|entry| entry.id.clone()).collect();
        Self { file, changes, not_in_baseline, not_in_run, is_refreshed: false }
    }

    pub fn find_change(&self, id: &str) -> Option<&OutcomeChange> {
        self.changes.iter().find(|change| change.id == id)
    }

    /// The baseline's outcome for a check of this run whose outcome is `actual`, unless the baseline lacks the check.
    pub fn get_expected(&self, id: &str, actual: Outcome) -> Option<Outcome> {
        let is_in_baseline = self.not_in_baseline.iter().all(|new_id| new_id != id);
        is_in_baseline.then(|| self.find_change(id).map_or(actual, |change| change.expected))
    }

    /// Whether a check that the baseline had decided is now inconclusive.
    pub fn has_lost_verdict(&self) -> bool {
        self.changes.iter().any(|change| change.actual == Outcome::Inconclusive && !change.is_waived)
    }

    /// Advice for a change that affects the exit code.
    pub fn get_advice(&self) -> String {
        let file = &self.file;
        if self.is_refreshed {
            format!("`{file}` now holds this run, so the next one is compared with it.")
        } else if self.has_lost_verdict() {
            format!(
                "A check that became inconclusive is no longer tested: find the cause first. \
                 To accept it, run `conform` again with `--baseline-out {file}` and without `--baseline`."
            )
        } else {
            format!("If that is as intended, refresh the baseline: run `conform` again with `--baseline-out {file}`.")
        }
    }

    fn count_failing_changes(&self) -> usize {
        self.changes.iter().filter(|change| change.affects_exit_code).count()
    }

    /// Appends the result of the baseline comparison to `summary`.
    pub(super) fn annotate_summary(&self, summary: Cell) -> Cell {
        let (suffix, severity) = match (self.count_failing_changes(), self.changes.len()) {
            (0, 0) if self.not_in_baseline.is_empty() => ("as in the baseline".into(), Severity::Success),
            (0, 0) => (format!("{} not in the baseline", self.not_in_baseline.len()), Severity::Inconclusive),
            (0, _) => ("no change that counts against the baseline".into(), Severity::Inconclusive),
            (count, _) => (format!("{count} changed since the baseline"), Severity::Error),
        };
        Cell { text: format!("{}; {suffix}", summary.text).into(), severity }
    }

    pub(super) fn build_blocks(&self) -> Vec<Block> {
        let mut blocks = vec![Block::Heading(format!("Since the baseline `{}`", self.file).into())];
        let mut notes = Vec::new();
        if self.changes.is_empty() {
            notes.push(Note::new("No outcome changed."));
        } else {
            blocks.push(Block::Table(self.build_table()));
        }
        for (ids, label) in [
            (&self.not_in_baseline, "Not in the baseline, and so gated as if there were none"),
            (&self.not_in_run, "Not in this run, and so ignored"),
        ] {
            if !ids.is_empty() {
                notes.push(Note::new(format!("{label}: {}.", ids.join(", "))));
            }
        }
        if self.count_failing_changes() > 0 || self.is_refreshed {
            notes.push(Note::new(self.get_advice()));
        }
        blocks.extend((!notes.is_empty()).then_some(Block::Notes(notes)));
        blocks
    }

    fn build_table(&self) -> Table {
        let build_row = |OutcomeChange { id, expected, actual, affects_exit_code, is_waived, .. }: &OutcomeChange| {
            let effect = match (affects_exit_code, is_waived) {
                (true, _) => "fails the run",
                (false, true) => "none, as the check is waived",
                (false, false) => "counts only with `--strict`",
            };
            vec![Cell::plain(id.as_str()), (*expected).into(), (*actual).into(), Cell::plain(effect)]
        };
        Table {
            columns: vec![Column::Label("Check"), Column::Label("Was"), Column::Label("Now"), Column::Prose("Effect")],
            rows: self.changes.iter().map(build_row).collect(),
        }
    }
}
