//! The page of `hookproof conform`.

use hookproof_checks::history::History;
use hookproof_checks::registry;
use maud::{Html, html};

use super::{blocks, schedule, sequence, timeline};
use crate::report::baseline::Baseline;
use crate::report::document::{Block, Finding};
use crate::report::{CheckResult, ConformReport};

pub fn render_content(run: &ConformReport) -> Html {
    let note_blocks: Vec<_> = run
        .baseline
        .iter()
        .flat_map(Baseline::build_blocks)
        .chain(Block::build_notes_section(run.build_notes()))
        .chain(run.build_settings_section())
        .collect();
    html! {
        @if let Some(note) = &run.metadata.note { p.footnote { (blocks::render_text(&note.as_str().into())) } }
        section aria-label="Verdicts" { @for result in run.iter_by_severity() { (render_check(&result.id, result, &run.history)) } }
        (schedule::render_chart(&[(run.metadata.target.clone(), &run.history)]))
        (blocks::render_blocks(&note_blocks))
    }
}

/// Renders `result` under the heading `name`, with its evidence and timeline collapsed.
pub fn render_check(name: &str, result: &CheckResult, history: &History) -> Html {
    let mut finding = Finding { name: name.into(), ..result.build_finding() };
    if let Ok(check) = registry::find_check(&result.id) {
        finding.annotations.insert(0, ("Probe", check.probe.into()));
    }
    let deliveries = &result.verdict.deliveries;
    let charts =
        html! { (sequence::render_sequence(history, deliveries)) (timeline::render_timeline(history, deliveries)) };
    blocks::render_finding(&finding, charts)
}
