//! Renders the blocks of a `Document` as HTML.

use maud::{Html, html};

use crate::report::document::{Block, Cell, Column, Finding, Note, Severity, Table};
use crate::report::text::{SanitizedText, TextSegment};

pub fn render_blocks<'b>(blocks: impl IntoIterator<Item = &'b Block>) -> Html {
    html! { @for content in blocks { (render_block(content)) } }
}

/// Each heading with the blocks under it. The first section may have no heading.
pub fn split_sections(blocks: &[Block]) -> impl Iterator<Item = &[Block]> {
    blocks.chunk_by(|_, next| !matches!(next, Block::Heading(_)))
}

pub fn render_block(content: &Block) -> Html {
    match content {
        Block::Heading(heading) => html! { h2 { (render_text(heading)) } },
        Block::Table(content) => render_table(content),
        Block::Finding(Finding { verdict, name, summary, evidence, annotations })
            if evidence.is_empty() && annotations.is_empty() =>
        {
            html! { h3 { (render_cell(verdict)) " " span.name { (name) } " " span.description { (render_text(summary)) } } }
        }
        Block::Finding(content) => render_finding(content, Html::default()),
        Block::Notes(content) => render_notes(content),
        Block::Appendix(blocks) => render_blocks(blocks),
    }
}

fn render_table(table: &Table) -> Html {
    let is_prose_column = |column: usize| matches!(table.columns.get(column), Some(Column::Prose(_)));
    render_scrollable_table(html! {
        thead { tr { @for column in &table.columns { th scope="col" { (insert_word_breaks(column.get_heading())) } } } }
        tbody {
            @for row in &table.rows {
                tr { @for (column, content) in row.iter().enumerate() { td.prose[is_prose_column(column)] { (render_cell(content)) } } }
            }
        }
    })
}

/// Lets a name such as `reference:mimic` wrap after its colon.
fn insert_word_breaks(name: &str) -> Html {
    html! { @for part in name.split_inclusive(':') { (part) @if part.ends_with(':') { wbr; } } }
}

/// A table that scrolls by itself, by keyboard too, where the screen is too narrow.
pub fn render_scrollable_table(rows: Html) -> Html {
    html! { div.scroll tabindex="0" role="group" aria-label="Table" { table { (rows) } } }
}

fn render_cell(cell: &Cell) -> Html {
    match cell.severity {
        Severity::Plain => render_text(&cell.text),
        severity => html! { span.badge.(get_css_class(severity)) { (cell.text) } },
    }
}

/// A `<details>` element with the verdict as its summary, and the evidence and `extra_content` as its body.
pub fn render_finding(finding: &Finding, extra_content: Html) -> Html {
    html! {
        details.finding {
            summary {
                span.verdict { (render_cell(&finding.verdict)) }
                span.name { (render_text(&finding.name)) }
                span.description { (render_text(&finding.summary)) }
            }
            div.finding-details { (render_evidence(finding)) (extra_content) }
        }
    }
}

fn render_evidence(finding: &Finding) -> Html {
    html! {
        dl {
            @for (label, text) in &finding.annotations { dt { (label) } dd { (render_text(text)) } }
            @if !finding.evidence.is_empty() {
                dt { "Evidence" }
                dd { ul.evidence { @for line in &finding.evidence { li { (render_text(line)) } } } }
            }
        }
    }
}

fn render_notes(notes: &[Note]) -> Html {
    html! {
        ul.notes {
            @for note in notes {
                li {
                    (render_text(&note.text))
                    @if !note.quoted_lines.is_empty() { pre { @for line in &note.quoted_lines { (line) "\n" } } }
                }
            }
        }
    }
}

/// Renders text between paired backticks as `<code>`.
pub fn render_text(text: &SanitizedText) -> Html {
    html! {
        @for span in text.split_segments() {
            @match span {
                TextSegment::Plain(plain) => (plain),
                TextSegment::Code(source) => code { (source) },
            }
        }
    }
}

pub fn get_css_class(severity: Severity) -> &'static str {
    match severity {
        Severity::Plain => "plain",
        Severity::Success => "success",
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Inconclusive => "inconclusive",
        Severity::Muted => "muted",
    }
}
