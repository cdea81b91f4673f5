//! Renders a report as one self-contained HTML page without scripts. Each report kind adds charts to its document.

mod blocks;
mod chart;
mod claims;
mod compare;
mod conform;
mod page;
mod requests;
mod schedule;
mod sequence;
mod soak;
#[cfg(test)]
mod tests;
mod timeline;

use maud::html;

use super::Report;
use super::gate::Decision;

pub(super) fn render_report(report: &Report) -> String {
    let document = report.build_document();
    // The pages that are drawn from the document's blocks have this section already.
    let exit_section = blocks::render_blocks(&Decision::from_report(report).build_section());
    let content = match report {
        Report::Conform(run) => html! { (exit_section) (conform::render_content(run)) },
        Report::Compare(runs) => html! { (exit_section) (compare::render_content(runs)) },
        Report::Claims(report) => claims::render_content(report, &document),
        Report::Soak(run) => soak::render_content(run, &document),
    };
    page::render_page(&document, content)
}
