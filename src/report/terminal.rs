//! Renders a document for a terminal, always with ANSI colours. The output stream strips them if they are disabled.

use anstyle::{AnsiColor, Style};
use comfy_table::{Attribute, Color, ColumnConstraint, ContentArrangement, ContentLineStyle, LineStyle, TableStyle};
use textwrap::{Options, WordSeparator, WordSplitter};

use super::document::{Block, Column, Document, Finding, Note, Severity, Table};
use super::text::escape_leading_commands;

const PIPED_WIDTH: u16 = 120;
const MIN_WIDTH: u16 = 50;
const BOLD: Style = Style::new().bold();
const TABLE_STYLE: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('╭', '─', '┬', '╮'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('╰', '─', '┴', '╯'));
/// As wide as the verdict column of a finding.
const INDENT: &str = "      ";

/// Decides for stdout and stderr whether they keep the colour.
pub fn set_color_choice(choice: clap::ColorChoice) {
    // The table's own library would obey NO_COLOR even against `--color always`.
    crossterm::style::force_color_output(true);
    match choice {
        clap::ColorChoice::Auto => anstream::ColorChoice::Auto,
        clap::ColorChoice::Always => anstream::ColorChoice::Always,
        clap::ColorChoice::Never => anstream::ColorChoice::Never,
    }
    .write_global();
}

/// The width of the terminal on stdout.
pub fn get_width() -> u16 {
    // A terminal whose size was never set reports zero.
    comfy_table::Table::new().width().filter(|&width| width > 0).map_or(PIPED_WIDTH, |width| width.max(MIN_WIDTH))
}

pub fn render_document(document: &Document, width: u16) -> String {
    let renderer = TerminalRenderer { width };
    let mut parts = vec![apply_style(BOLD, &renderer.wrap_text("", "", document.title.as_str()))];
    parts.extend(document.blocks.iter().filter_map(|block| renderer.render_block(block)));
    parts.push(apply_style(
        get_style(document.summary.severity).bold(),
        &renderer.wrap_text("", "", document.summary.text.as_str()),
    ));
    parts.join("\n\n") + "\n"
}

struct TerminalRenderer {
    width: u16,
}

impl TerminalRenderer {
    fn render_block(&self, block: &Block) -> Option<String> {
        Some(match block {
            Block::Heading(heading) => apply_style(BOLD.underline(), heading.as_str()),
            Block::Table(table) => self.render_table(table),
            Block::Finding(finding) => self.render_finding(finding),
            Block::Notes(notes) => notes.iter().flat_map(|note| self.render_note(note)).collect::<Vec<_>>().join("\n"),
            Block::Appendix(_) => return None,
        })
    }

    fn render_table(&self, table: &Table) -> String {
        let mut output = comfy_table::Table::new();
        output.load_style(TABLE_STYLE);
        output.set_content_arrangement(ContentArrangement::Dynamic).set_width(self.width).enforce_styling();
        let headings = table.columns.iter().map(|column| comfy_table::Cell::new(column.get_heading()));
        output.set_header(headings.map(|heading| heading.add_attribute(Attribute::Bold)));
        for row in &table.rows {
            output.add_row(row.iter().map(|cell| style_cell(comfy_table::Cell::new(&cell.text), cell.severity)));
        }
        for (output_column, column) in output.column_iter_mut().zip(&table.columns) {
            if let Column::Label(_) = column {
                output_column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        output.to_string()
    }

    fn render_finding(&self, finding: &Finding) -> String {
        let verdict = apply_style(get_style(finding.verdict.severity).bold(), &format!("{:4}", finding.verdict.text));
        let mut lines = vec![
            format!("{verdict}  {}", apply_style(BOLD, finding.name.as_str())),
            self.wrap_text(INDENT, INDENT, finding.summary.as_str()),
        ];
        let (bullet, hanging_indent) = (format!("{INDENT}• "), format!("{INDENT}  "));
        lines.extend(finding.evidence.iter().map(|line| self.wrap_text(&bullet, &hanging_indent, line.as_str())));
        for (label, text) in &finding.annotations {
            lines.push(self.wrap_text(&format!("{INDENT}{BOLD}{label}:{BOLD:#} "), &hanging_indent, text.as_str()));
        }
        lines.join("\n")
    }

    fn render_note(&self, note: &Note) -> Vec<String> {
        let mut lines = vec![self.wrap_text("• ", "  ", note.text.as_str())];
        lines.extend(note.quoted_lines.iter().map(|line| self.wrap_text("  │ ", "  │ ", line.as_str())));
        lines
    }

    /// Breaks at spaces only, so that flags and header names stay whole.
    fn wrap_text(&self, initial_indent: &str, subsequent_indent: &str, text: &str) -> String {
        let options =
            Options::new(self.width.into()).initial_indent(initial_indent).subsequent_indent(subsequent_indent);
        let options = options.word_separator(WordSeparator::AsciiSpace).word_splitter(WordSplitter::NoHyphenation);
        escape_leading_commands(&textwrap::fill(text, options)).into_owned()
    }
}

fn apply_style(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

fn get_style(severity: Severity) -> Style {
    match severity {
        Severity::Plain => Style::new(),
        Severity::Success => AnsiColor::Green.on_default(),
        Severity::Error => AnsiColor::Red.on_default(),
        Severity::Warning => AnsiColor::Yellow.on_default(),
        Severity::Inconclusive => AnsiColor::Cyan.on_default(),
        Severity::Muted => Style::new().dimmed(),
    }
}

/// Applies the colours of `get_style` with `comfy_table`'s types, because it cannot measure text with ANSI escapes.
fn style_cell(cell: comfy_table::Cell, severity: Severity) -> comfy_table::Cell {
    match severity {
        Severity::Plain => cell,
        Severity::Success => cell.fg(Color::DarkGreen),
        Severity::Error => cell.fg(Color::DarkRed).add_attribute(Attribute::Bold),
        Severity::Warning => cell.fg(Color::DarkYellow),
        Severity::Inconclusive => cell.fg(Color::DarkCyan),
        Severity::Muted => cell.add_attribute(Attribute::Dim),
    }
}
