//! Renders the descriptions of the checks, for `docs/checks.md` and `hookproof checks`.

use std::fmt::Write;

use hookproof_checks::{Check, registry};

use super::document::{Block, Cell, Column, Document, Note, Table};
use super::terminal;

/// Every check in a line, for the terminal.
pub fn render_list() -> String {
    let rows = registry::list_all().map(|check| vec![Cell::plain(check.id), Cell::plain(check.title)]).collect();
    let table = Table { columns: vec![Column::Label("Check"), Column::Prose("What a correct producer does")], rows };
    render_for_terminal("Checks".into(), vec![Block::Table(table)], "`hookproof checks ID` explains one.".into())
}

/// One check in full, for the terminal.
pub fn render_explanation(Check { id, title, probe, rule, basis, advice, .. }: &Check) -> String {
    let rows = rule.iter().map(|&(outcome, condition)| vec![outcome.into(), Cell::plain(condition)]).collect();
    let blocks = vec![
        Block::Notes(vec![Note::new(format!("Probe: {probe}"))]),
        Block::Table(Table { columns: vec![Column::Label("Verdict"), Column::Prose("When")], rows }),
        Block::Notes(vec![Note::new(format!("Basis: {basis}.")), Note::new(format!("To fix: {advice}"))]),
    ];
    render_for_terminal(
        format!("{id}: {title}"),
        blocks,
        format!("`hookproof conform --target T --checks {id}` runs it alone."),
    )
}

fn render_for_terminal(title: String, blocks: Vec<Block>, hint: String) -> String {
    let (command, started_at) = ("".into(), "".into());
    let document = Document { title: title.into(), command, started_at, blocks, summary: Cell::plain(hint) };
    terminal::render_document(&document, terminal::get_width())
}

pub fn render_checks_page() -> String {
    let mut page = "# Checks\n\nThis page is generated from the checks themselves. Any check may be `?` where too little was seen; \
                    \"not retried\" and \"stops\" always require [evidence that the delivery has ended](judging.md#when-a-delivery-has-ended).\n"
        .to_owned();
    registry::list_all().for_each(|check| append_check(&mut page, check));
    page
}

fn append_check(page: &mut String, Check { id, title, probe, rule, basis, advice, .. }: &Check) {
    _ = write!(page, "\n## {id}\n\n{title}.\n\n**Probe.** {probe}\n\n| Verdict | When |\n|---|---|\n");
    rule.iter().for_each(|(outcome, condition)| _ = writeln!(page, "| `{outcome}` | {condition} |"));
    _ = write!(page, "\n**Basis:** {basis}.\n\n**To fix.** {advice}\n");
}
