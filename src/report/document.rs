//! The format-independent content of a report. All text is [`SanitizedText`], so no renderer receives a control
//! character.

use hookproof_checks::Outcome;
use hookproof_checks::history::WarpStatus;

use super::SanitizedText;

#[derive(Clone, Debug)]
pub struct Document {
    pub title: SanitizedText,
    /// The command that made the report.
    pub command: SanitizedText,
    /// When that command began.
    pub started_at: SanitizedText,
    pub blocks: Vec<Block>,
    /// The result in a line.
    pub summary: Cell,
}

#[derive(Clone, Debug)]
pub enum Block {
    Heading(SanitizedText),
    Table(Table),
    Finding(Finding),
    Notes(Vec<Note>),
    /// Rendered in files, and omitted in the terminal.
    Appendix(Vec<Block>),
}

impl Block {
    /// A "Notes" heading, followed by `notes`.
    pub fn build_notes_section(notes: Vec<Note>) -> [Self; 2] {
        [Self::Heading("Notes".into()), Self::Notes(notes)]
    }

    /// `heading`, followed by `findings`. Empty if there are none.
    pub fn build_findings_section(heading: &str, findings: impl Iterator<Item = Finding>) -> Vec<Self> {
        let mut findings = findings.map(Self::Finding).peekable();
        findings.peek().map(|_| Self::Heading(heading.into())).into_iter().chain(findings).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Debug)]
pub enum Column {
    /// Short values that are never wrapped, under this heading.
    Label(&'static str),
    /// Sentences, under this heading.
    Prose(&'static str),
    /// Short values, under a user-supplied heading. Like any [`SanitizedText`], it needs escaping.
    Named(SanitizedText),
}

impl Column {
    pub fn get_heading(&self) -> &str {
        match self {
            Self::Label(heading) | Self::Prose(heading) => heading,
            Self::Named(name) => name.as_str(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cell {
    pub text: SanitizedText,
    pub severity: Severity,
}

impl Cell {
    pub fn plain(text: impl Into<SanitizedText>) -> Self {
        Self { text: text.into(), severity: Severity::Plain }
    }
}

impl From<Outcome> for Cell {
    fn from(outcome: Outcome) -> Self {
        Self { text: outcome.to_string().into(), severity: outcome.into() }
    }
}

/// Selects the colour of a text. The text must be unambiguous without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Plain,
    Success,
    Error,
    Warning,
    Inconclusive,
    Muted,
}

impl From<Outcome> for Severity {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Success,
            Outcome::Fail => Self::Error,
            Outcome::Warn => Self::Warning,
            Outcome::Inconclusive => Self::Inconclusive,
            Outcome::NotApplicable => Self::Muted,
        }
    }
}

/// A verdict with its evidence.
#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Cell,
    pub name: SanitizedText,
    pub summary: SanitizedText,
    pub evidence: Vec<SanitizedText>,
    /// Labelled lines, such as the basis and the advice.
    pub annotations: Vec<(&'static str, SanitizedText)>,
}

impl Finding {
    /// The annotation that shows `advice` for a verdict of `outcome`.
    pub fn label_advice(outcome: Outcome, advice: &str) -> (&'static str, SanitizedText) {
        (if outcome == Outcome::Inconclusive { "To resolve" } else { "To fix" }, advice.into())
    }
}

#[derive(Clone, Debug)]
pub struct Note {
    pub text: SanitizedText,
    /// Lines shown as they are, such as a process's output.
    pub quoted_lines: Vec<SanitizedText>,
}

impl Note {
    pub fn from_warp_status(warp: &WarpStatus) -> Self {
        Self::new(match &warp.failure {
            Some(failure) => format!("The clock stopped jumping, as {failure}. {}", failure.get_hint()),
            None if warp.error == 0.0 => {
                "All times are warped: they are what the producer's own clock read.".to_owned()
            }
            None => format!(
                "All times are warped: they are what the producer's own clock read. A retry interval may be up to {:.1}% too long.",
                (warp.error * 1e3).ceil() / 10.0
            ),
        })
    }

    pub fn from_cleanup_warnings(warnings: &[String]) -> Option<Self> {
        let quoted_lines: Vec<_> = warnings.iter().map(|warning| warning.as_str().into()).collect();
        (!quoted_lines.is_empty())
            .then(|| Self { text: "Warnings from the cleanup after the run:".into(), quoted_lines })
    }

    pub fn new(text: impl Into<SanitizedText>) -> Self {
        Self { text: text.into(), quoted_lines: Vec::new() }
    }
}
