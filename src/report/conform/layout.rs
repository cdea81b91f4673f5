//! The document of a `conform` run: the table of verdicts, the findings and the summary.

use hookproof_checks::time::DisplayDuration;
use hookproof_checks::{Outcome, Verdict};

use super::{CheckResult, ConformReport};
use crate::report::baseline::Baseline;
use crate::report::document::{Block, Cell, Column, Document, Finding, Severity, Table};
use crate::report::formatting::{format_count, truncate_list};

const MAX_DISPLAYED_EVIDENCE_LINES: usize = 30;
const FINDING_OUTCOMES: [Outcome; 3] = [Outcome::Fail, Outcome::Warn, Outcome::Inconclusive];

impl ConformReport {
    pub(in crate::report) fn build_document(&self) -> Document {
        let mut blocks = vec![Block::Table(self.build_table())];
        blocks.extend(self.baseline.iter().flat_map(Baseline::build_blocks));
        blocks.extend(self.build_section("Findings", &FINDING_OUTCOMES));
        blocks.extend(Block::build_notes_section(self.build_notes()));
        blocks.extend(self.build_settings_section());
        blocks.push(Block::Appendix(self.build_section("Evidence for the passes", &[Outcome::Pass])));
        Document {
            title: format!("Webhook conformance: {}", self.metadata.target).into(),
            command: self.metadata.command.as_str().into(),
            started_at: humantime::format_rfc3339_seconds(self.metadata.started_at).to_string().into(),
            blocks,
            summary: self.build_summary(),
        }
    }

    pub(in crate::report) fn iter_by_severity(&self) -> impl Iterator<Item = &CheckResult> {
        FINDING_OUTCOMES
            .into_iter()
            .chain([Outcome::Pass, Outcome::NotApplicable])
            .flat_map(|outcome| self.filter_by_outcome(outcome))
    }

    fn filter_by_outcome(&self, outcome: Outcome) -> impl Iterator<Item = &CheckResult> {
        self.checks.iter().filter(move |check| check.verdict.outcome == outcome)
    }

    fn build_table(&self) -> Table {
        let build_row = |check: &CheckResult| {
            vec![
                Cell::plain(check.id.as_str()),
                check.build_verdict_cell(),
                Cell::plain(check.verdict.summary.as_str()),
            ]
        };
        Table {
            columns: vec![Column::Label("Check"), Column::Label("Verdict"), Column::Prose("Summary")],
            rows: self.checks.iter().map(build_row).collect(),
        }
    }

    fn build_section(&self, heading: &str, outcomes: &[Outcome]) -> Vec<Block> {
        let checks = outcomes.iter().flat_map(|&outcome| self.filter_by_outcome(outcome));
        Block::build_findings_section(heading, checks.map(CheckResult::build_finding))
    }

    pub(in crate::report) fn build_summary(&self) -> Cell {
        let is_waived = |check: &&CheckResult| check.get_applied_waiver().is_some();
        let counts = Outcome::ALL.into_iter().map(|outcome| {
            let label = match outcome {
                Outcome::Pass => "passed",
                Outcome::Fail => "failed",
                Outcome::Warn => "warned",
                Outcome::Inconclusive => "inconclusive",
                Outcome::NotApplicable => "not applicable",
            };
            (self.filter_by_outcome(outcome).filter(|check| !is_waived(check)).count(), label)
        });
        let counts = counts.chain([(self.checks.iter().filter(is_waived).count(), "waived")]);
        let mut counts =
            Vec::from_iter(counts.filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}")));
        if !self.skipped_check_ids.is_empty() {
            counts.push(format!("and {} more skipped", self.skipped_check_ids.len()));
        }
        let worst_outcome = self
            .iter_by_severity()
            .filter(|check| !is_waived(check))
            .map(|check| check.verdict.outcome)
            .find(|&outcome| outcome != Outcome::NotApplicable);
        let (checks, duration) =
            (format_count(self.checks.len(), "check"), DisplayDuration(self.history.observed_until.elapsed()));
        let abort_suffix = if self.history.abort_reason.is_some() { " (cut short)" } else { "" };
        let warp_suffix =
            self.history.warp.as_ref().map(|warp| format!(" of warped time, {} real", DisplayDuration(warp.real_time)));
        let warp_suffix = warp_suffix.unwrap_or_default();
        let text = format!("{checks} in {duration}{warp_suffix}{abort_suffix}: {}", counts.join(", "));
        let summary = Cell { text: text.into(), severity: worst_outcome.map_or(Severity::Plain, Severity::from) };
        self.baseline.iter().fold(summary, |summary, baseline| baseline.annotate_summary(summary))
    }
}

impl CheckResult {
    pub(in crate::report) fn build_verdict_cell(&self) -> Cell {
        match self.get_applied_waiver() {
            Some(_) => Cell { text: format!("{} (waived)", self.verdict.outcome).into(), severity: Severity::Muted },
            None => self.verdict.outcome.into(),
        }
    }

    pub(in crate::report) fn build_finding(&self) -> Finding {
        let Verdict { outcome, summary, evidence, advice, .. } = &self.verdict;
        let mut annotations = Vec::from_iter(self.waiver.as_deref().map(|reason| ("Waiver", reason.into())));
        annotations.push(("Basis", self.basis.as_str().into()));
        annotations.extend(advice.as_deref().map(|advice| Finding::label_advice(*outcome, advice)));
        Finding {
            verdict: self.build_verdict_cell(),
            name: self.id.as_str().into(),
            summary: summary.as_str().into(),
            evidence: truncate_list(MAX_DISPLAYED_EVIDENCE_LINES, evidence.iter().map(String::as_str)),
            annotations,
        }
    }
}
