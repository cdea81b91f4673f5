//! The findings and notes for one server's strategies.

use std::time::Duration;

use hookproof_checks::Outcome;
use hookproof_claims::StrategyResult;

use super::{describe_load_point, format_strategy_names, remove_duplicates};
use crate::report::document::{Block, Finding, Note};
use crate::report::formatting::{format_count, truncate_list};

const MAX_DISPLAYED_EVIDENCE_LINES: usize = 60;

/// Violations, then warnings, then execution errors.
pub fn build_findings(results: &[&StrategyResult]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for result in results {
        blocks.extend(build_strategy_finding(result, Outcome::Fail, "violation", &result.violations));
    }
    for result in results {
        blocks.extend(build_strategy_finding(result, Outcome::Warn, "warning", &result.warnings));
    }
    for error in remove_duplicates(results.iter().filter_map(|result| result.error.as_ref())) {
        let failed = results.iter().copied().filter(|result| result.error.as_ref() == Some(error));
        let name = remove_duplicates(failed.map(|result| result.strategy.as_str())).join(", ");
        blocks.extend(build_finding_blocks(Outcome::Inconclusive, &name, "Not run to the end:", &[error.to_string()]));
    }
    blocks
}

fn build_strategy_finding(result: &StrategyResult, outcome: Outcome, noun: &str, messages: &[String]) -> Vec<Block> {
    let summary = format!("{} with {}:", format_count(messages.len(), noun), describe_load_point(result.load_point()));
    if messages.is_empty() {
        Vec::new()
    } else {
        build_finding_blocks(outcome, &result.strategy, &summary, messages).into()
    }
}

fn build_finding_blocks(outcome: Outcome, name: &str, summary: &str, messages: &[String]) -> [Block; 2] {
    let (evidence, annotations) = (Vec::new(), Vec::new());
    let head = Finding { verdict: outcome.into(), name: name.into(), summary: summary.into(), evidence, annotations };
    [Block::Finding(head), Block::Notes(messages.iter().map(|message| build_evidence_note(message)).collect())]
}

/// The lines after the first are shown as they are, since an interleaving is laid out in columns.
fn build_evidence_note(message: &str) -> Note {
    let mut lines = message.lines();
    let text = lines.next().unwrap_or_default().into();
    Note { text, quoted_lines: truncate_list(MAX_DISPLAYED_EVIDENCE_LINES, lines.collect::<Vec<_>>().into_iter()) }
}

/// The load, each strategy's note and isolation level, the skipped audits, and the audits passed before an error.
pub fn build_notes(results: &[&StrategyResult]) -> Vec<Note> {
    let mut notes = Vec::new();
    let join_distinct = |get_value: fn(&StrategyResult) -> usize| {
        let numbers = remove_duplicates(results.iter().map(|result| get_value(result).to_string()));
        numbers.join(", ")
    };
    let backlog = match results.iter().any(|result| result.backlog_size > 0) {
        true => format!(" Backlog: {}.", join_distinct(|result| result.backlog_size)),
        false => String::new(),
    };
    notes.push(format!(
        "Workers: {}. Batch: {}.{backlog}",
        join_distinct(|result| result.worker_count),
        join_distinct(|result| result.batch_size)
    ));
    for result in results {
        let level = result.isolation.map(|level| format!("Runs under {}.", level.name()));
        let lease = result.lease_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let lease = lease.map(|lease| format!("Measured lease: {}.", humantime::format_duration(lease)));
        let parts: Vec<_> = result.note.iter().chain(&level).chain(&lease).map(|part| part.trim()).collect();
        notes.extend((!parts.is_empty()).then(|| format!("`{}`: {}", result.strategy, parts.join(" "))));
    }
    notes.extend(describe_skipped_audits(results));
    for result in results.iter().filter(|result| result.is_correct.is_none() && !result.audits_passed.is_empty()) {
        notes.push(format!(
            "Before it was stopped, `{}` passed: {}.",
            result.strategy,
            result.audits_passed.join("; ")
        ));
    }
    remove_duplicates(notes).into_iter().map(Note::new).collect()
}

/// One line for the audits that the same strategies skipped for the same reason.
fn describe_skipped_audits(results: &[&StrategyResult]) -> Vec<String> {
    let split_entry = |entry: &String| {
        let names =
            format_strategy_names(results.iter().copied().filter(|result| result.audits_skipped.contains(entry)));
        let (title, reason) = entry.split_once(": ").unwrap_or((entry, ""));
        ((names, reason.to_owned()), title.to_owned())
    };
    let entries = remove_duplicates(results.iter().flat_map(|result| &result.audits_skipped).map(split_entry));
    let describe_group = |group @ (names, reason): &(String, String)| {
        let titles: Vec<_> =
            entries.iter().filter(|(other, _)| other == group).map(|(_, title)| title.as_str()).collect();
        format!("Skipped for {names}: {} ({reason}).", titles.join("; "))
    };
    remove_duplicates(entries.iter().map(|(group, _)| group)).into_iter().map(describe_group).collect()
}
