//! The document of a comparison: the outcome matrix, each run's verdict for each difference, and the retry schedules.

use std::time::Duration;

use hookproof_checks::Outcome;
use hookproof_checks::time::DisplayDuration;

use super::{CompareReport, FailedTarget};
use crate::report::baseline::Baseline;
use crate::report::document::{Block, Cell, Column, Document, Finding, Note, Severity, Table};
use crate::report::formatting::{format_count, truncate_list};
use crate::report::{CheckResult, ConformReport};

const MAX_DISPLAYED_INTERVALS: usize = 20;
const MAX_DISPLAYED_ERROR_LINES: usize = 20;

impl CompareReport {
    pub(in crate::report) fn build_document(&self) -> Document {
        let mut blocks = vec![Block::Table(self.build_matrix())];
        blocks.extend(self.iter_baselines().flat_map(Baseline::build_blocks));
        for id in &self.differences {
            blocks.push(Block::Heading(format!("Difference: {id}").into()));
            blocks.extend(
                self.iter_check_results(id).map(|(label, _, check)| Block::Finding(build_named_finding(check, label))),
            );
        }
        blocks.extend(self.build_schedule_section());
        blocks.extend(self.build_shared_findings());
        blocks.extend(Block::build_notes_section(self.build_notes()));
        let started_at = self.runs.iter().map(|run| run.metadata.started_at).max();
        Document {
            title: format!("Webhook comparison: {}", self.build_labels().join(", ")).into(),
            command: self.command.as_str().into(),
            started_at: started_at
                .map(|at| humantime::format_rfc3339_seconds(at).to_string())
                .unwrap_or_default()
                .into(),
            blocks,
            summary: self.build_summary(),
        }
    }

    fn build_columns(&self, first_heading: &'static str) -> Vec<Column> {
        [Column::Label(first_heading)]
            .into_iter()
            .chain(self.build_labels().into_iter().map(|name| Column::Named(name.into())))
            .collect()
    }

    pub(in crate::report) fn build_matrix(&self) -> Table {
        let build_row = |id: &str| {
            let mut cells = vec![Cell::plain(id)];
            cells.extend(self.runs.iter().map(|run| {
                run.find_check(id).map_or_else(|| build_placeholder_cell("not run"), CheckResult::build_verdict_cell)
            }));
            cells.push(Cell::plain(if self.has_difference(id) { "yes" } else { "" }));
            cells
        };
        let mut columns = self.build_columns("Check");
        columns.push(Column::Label("Differs"));
        Table { columns, rows: self.list_check_ids().into_iter().map(build_row).collect() }
    }

    fn build_schedule_section(&self) -> Vec<Block> {
        let schedules: Vec<_> = self.runs.iter().map(ConformReport::get_retry_intervals).collect();
        let Some(max_retry_count) = schedules.iter().map(|intervals| intervals.len()).max().filter(|&count| count > 0)
        else {
            return Vec::new();
        };
        let build_duration_cell = |seconds: Option<f64>| {
            let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            duration.map_or_else(
                || build_placeholder_cell("not seen"),
                |duration| Cell::plain(DisplayDuration(duration).to_string()),
            )
        };
        let build_row = |name: String, build_cell: &dyn Fn(&[f64]) -> Cell| {
            [Cell::plain(name)].into_iter().chain(schedules.iter().map(|intervals| build_cell(intervals))).collect()
        };
        let build_retry_row = |index: usize| {
            build_row(format!("retry {}", index + 1), &|intervals| build_duration_cell(intervals.get(index).copied()))
        };
        let mut rows: Vec<_> = (0..max_retry_count.min(MAX_DISPLAYED_INTERVALS)).map(build_retry_row).collect();
        if max_retry_count > MAX_DISPLAYED_INTERVALS {
            let build_remainder_cell = |intervals: &[f64]| {
                Cell::plain(format!("{} more", intervals.len().saturating_sub(MAX_DISPLAYED_INTERVALS)))
            };
            rows.push(build_row("later retries".into(), &build_remainder_cell));
        }
        rows.push(build_row("all of these".into(), &|intervals| {
            build_duration_cell(intervals.iter().copied().reduce(|a, b| a + b))
        }));
        let table = Table { columns: self.build_columns("Wait before"), rows };
        vec![Block::Heading("Retry schedules, as seen in one sequence of 500s".into()), Block::Table(table)]
    }

    /// The findings of checks that have the same outcome, other than a pass, in every run.
    fn build_shared_findings(&self) -> Vec<Block> {
        let findings = self.list_check_ids().into_iter().filter(|id| !self.has_difference(id)).flat_map(|id| {
            let results = self.iter_check_results(id).filter(|(.., check)| check.verdict.outcome.needs_attention());
            results.map(move |(label, _, check)| build_named_finding(check, format!("{id}: {label}")))
        });
        Block::build_findings_section("Other findings", findings)
    }

    pub(in crate::report) fn build_notes(&self) -> Vec<Note> {
        let build_run_notes = |(label, run): (String, &ConformReport)| {
            let notes = [Note::new(format!("{}.", run.build_summary().text))].into_iter().chain(run.build_notes());
            notes.map(move |note| Note { text: format!("{label}: {}", note.text).into(), ..note })
        };
        let failure_notes = self.failed_targets.iter().map(|FailedTarget { target, cause, .. }| Note {
            text: format!("{target} could not be run:").into(),
            quoted_lines: truncate_list(MAX_DISPLAYED_ERROR_LINES, cause.lines().collect::<Vec<_>>().into_iter()),
        });
        failure_notes.chain(self.iter_labelled_runs().flat_map(build_run_notes)).collect()
    }

    fn build_summary(&self) -> Cell {
        let differs_only_by_inconclusive = |id: &&String| {
            let decided: Vec<_> =
                self.iter_outcomes(id).flatten().filter(|&outcome| outcome != Outcome::Inconclusive).collect();
            decided.windows(2).all(|pair| pair[0] == pair[1])
        };
        let shared_count =
            self.list_check_ids().into_iter().filter(|id| self.iter_outcomes(id).flatten().count() > 1).count();
        let mut text = format!(
            "{} in {}",
            format_count(self.differences.len(), "difference"),
            format_count(shared_count, "shared check")
        );
        match self.differences.iter().filter(differs_only_by_inconclusive).count() {
            0 => {}
            inconclusive_count => {
                text += &format!(", {inconclusive_count} of them only because a run was inconclusive")
            }
        }
        if !self.failed_targets.is_empty() {
            text += &format!("; {} could not be run", format_count(self.failed_targets.len(), "target"));
        }
        let summary = Cell::plain(text);
        self.iter_baselines().fold(summary, |summary, baseline| baseline.annotate_summary(summary))
    }
}

fn build_named_finding(check: &CheckResult, name: String) -> Finding {
    Finding { name: name.into(), ..check.build_finding() }
}

fn build_placeholder_cell(text: &str) -> Cell {
    Cell { text: text.into(), severity: Severity::Muted }
}
