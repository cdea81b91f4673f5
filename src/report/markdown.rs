//! Renders a document as GitHub-flavoured Markdown.

use std::slice;

use super::VERSION;
use super::document::{Block, Cell, Document, Finding, Note, Severity, Table};
use super::text::{SanitizedText, TextSegment};

pub fn render_document(document: &Document) -> String {
    let mut parts = vec![format!("# {}", render_inline(&document.title)), render_inline(&document.summary.text)];
    parts.extend(document.blocks.iter().flat_map(render_block));
    parts.push("---".into());
    parts
        .push(format!("Made by hookproof {VERSION} from a run that began at {}:", render_inline(&document.started_at)));
    parts.push(render_code_block("", slice::from_ref(&document.command)));
    parts.join("\n\n") + "\n"
}

fn render_block(content: &Block) -> Vec<String> {
    match content {
        Block::Heading(heading) => vec![format!("## {}", render_inline(heading))],
        Block::Table(content) => vec![render_table(content)],
        Block::Finding(content) => render_finding(content),
        Block::Notes(notes) => vec![join_lines(notes.iter().map(render_note))],
        Block::Appendix(blocks) => blocks.iter().flat_map(render_block).collect(),
    }
}

fn render_table(table: &Table) -> String {
    let format_row = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let headings = table.columns.iter().map(|column| render_inline(&column.get_heading().into())).collect();
    let separator = vec!["---".into(); table.columns.len()];
    let body = table.rows.iter().map(|cells| cells.iter().map(render_cell).collect());
    join_lines([headings, separator].into_iter().chain(body).map(format_row))
}

fn render_cell(cell: &Cell) -> String {
    match cell.severity {
        Severity::Error | Severity::Warning | Severity::Inconclusive => format!("**{}**", render_inline(&cell.text)),
        Severity::Plain | Severity::Success | Severity::Muted => render_inline(&cell.text),
    }
}

fn render_finding(finding: &Finding) -> Vec<String> {
    let heading = format!("### {}: {}", render_inline(&finding.name), render_inline(&finding.verdict.text));
    let mut parts = vec![heading, render_inline(&finding.summary)];
    if !finding.evidence.is_empty() {
        parts.push(join_lines(finding.evidence.iter().map(|line| format!("- {}", render_inline(line)))));
    }
    parts.extend(finding.annotations.iter().map(|(label, text)| format!("**{label}:** {}", render_inline(text))));
    parts
}

fn render_note(note: &Note) -> String {
    let item = format!("- {}", render_inline(&note.text));
    if note.quoted_lines.is_empty() { item } else { format!("{item}\n{}", render_code_block("  ", &note.quoted_lines)) }
}

/// A code block whose fence is longer than any run of backticks inside it.
fn render_code_block(indent: &str, content: &[SanitizedText]) -> String {
    let backtick_runs = content.iter().flat_map(|line| line.as_str().split(|c| c != '`'));
    let fence = "`".repeat(backtick_runs.map(str::len).fold(2, usize::max) + 1);
    let body = join_lines(content.iter().map(|line| format!("{indent}{line}")));
    format!("{indent}{fence}text\n{body}\n{indent}{fence}")
}

fn join_lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

/// Keeps plainly paired backticks as code, and escapes all other markup.
pub(super) fn render_inline(text: &SanitizedText) -> String {
    let text = text.trim_start();
    let segments = text.split_segments();
    // A pipe ends a table's cell even inside code.
    if segments.iter().any(|segment| matches!(segment, TextSegment::Code(code) if code.contains('|'))) {
        return escape_markdown(text.as_str());
    }
    let render_segment = |segment| match segment {
        TextSegment::Plain(plain) => escape_markdown(plain),
        TextSegment::Code(code) => format!("`{code}`"),
    };
    segments.into_iter().map(render_segment).collect()
}

pub(super) fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + c.len_utf8()..]);
        let ends_number =
            || before.bytes().all(|byte| byte.is_ascii_digit()) && (after.is_empty() || after.starts_with(' '));
        let is_markup = match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '#' | '$' => true,
            // These begin a list, a rule or a bare link.
            '-' | '+' => before.is_empty(),
            ')' => !before.is_empty() && ends_number(),
            '.' => (!before.is_empty() && ends_number()) || before.to_ascii_lowercase().ends_with("www"),
            ':' => after.starts_with("//"),
            _ => false,
        };
        if is_markup {
            escaped.push('\\');
        }
        escaped.push(c);
        // A backslash doesn't stop a mention or a mail link, but a word joiner does.
        if c == '@' {
            escaped.push_str("&#8288;");
        }
    }
    escaped
}
