//! The page of `hookproof compare`.

use maud::{Html, html};

use super::{blocks, conform, schedule};
use crate::report::baseline::Baseline;
use crate::report::document::Block;
use crate::report::{CompareReport, SanitizedText};

pub fn render_content(compare: &CompareReport) -> Html {
    let render_results = |id: &str| {
        html! {
            h3.name { (SanitizedText::from(id)) }
            @for (label, run, result) in compare.iter_check_results(id) { (conform::render_check(&label, result, &run.history)) }
        }
    };
    let (differing_ids, matching_ids): (Vec<_>, Vec<_>) =
        compare.list_check_ids().into_iter().partition(|id| compare.has_difference(id));
    let histories: Vec<_> = compare.iter_labelled_runs().map(|(label, run)| (label, &run.history)).collect();
    let note_blocks: Vec<_> = compare
        .iter_baselines()
        .flat_map(Baseline::build_blocks)
        .chain(Block::build_notes_section(compare.build_notes()))
        .collect();
    html! {
        (blocks::render_block(&Block::Table(compare.build_matrix())))
        @if !differing_ids.is_empty() { h2 { "Differences" } @for id in differing_ids { (render_results(id)) } }
        (schedule::render_chart(&histories))
        (blocks::render_blocks(&note_blocks))
        @if !matching_ids.is_empty() { h2 { "The other checks" } @for id in matching_ids { (render_results(id)) } }
    }
}
