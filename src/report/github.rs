//! Annotations and the step summary, for a run inside GitHub Actions.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::cases::{CaseStatus, Suite};
use super::document::{Block, Document, Note};
use super::markdown;
use super::outputs::write_to_stream;

/// GitHub silently drops a step's errors beyond this count, and likewise its warnings and notices.
const MAX_ANNOTATIONS_PER_LEVEL: usize = 10;
/// The runner cuts a message at 4,096 UTF-16 units, which is never fewer than this many bytes.
const MAX_MESSAGE_CHARS: usize = 4_000;
/// GitHub drops a step's whole summary if it is larger.
const MAX_SUMMARY_BYTES: u64 = 1 << 20;

/// Does nothing outside GitHub Actions. The exit code carries the result, so a write error is only a warning.
pub fn publish_results(suites: &[Suite], document: Option<Document>) {
    if env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    let mut commands = format_annotations(suites);
    if let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty())
        && let Some(document) = document
        && let Err(error) = append_summary(path.as_ref(), document)
    {
        commands += &format!("warning: cannot write the step summary: {error}\n");
    }
    // The runner reads commands from both streams, and stdout may be carrying a report.
    let _ = write_to_stream(io::stderr(), &commands);
}

pub(super) fn format_annotations(suites: &[Suite]) -> String {
    let mut commands = String::new();
    for (level, statuses) in [
        ("error", &[CaseStatus::Failure, CaseStatus::Error][..]),
        ("warning", &[CaseStatus::Warning]),
        ("notice", &[CaseStatus::Waived]),
    ] {
        let all_cases = suites.iter().flat_map(|suite| suite.cases.iter().map(move |case| (suite, case)));
        let matching_cases = all_cases.filter(|(_, case)| statuses.contains(&case.status));
        let mut items: Vec<_> = matching_cases
            .map(|(suite, case)| (format!("{}: {}", suite.name, case.finding.name), case.format_details()))
            .collect();
        if items.len() > MAX_ANNOTATIONS_PER_LEVEL {
            let omitted_titles: Vec<_> = items.drain(MAX_ANNOTATIONS_PER_LEVEL - 1..).map(|(title, _)| title).collect();
            items.push((format!("{} more, in the summary", omitted_titles.len()), omitted_titles.join("\n")));
        }
        commands.extend(items.iter().map(|(title, message)| format_workflow_command(level, title, message)));
    }
    commands
}

fn format_workflow_command(level: &str, title: &str, message: &str) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let title = escape(title).replace(':', "%3A").replace(',', "%2C");
    let (prefix, remainder) = message.split_at(message.floor_char_boundary(MAX_MESSAGE_CHARS));
    format!("::{level} title={title}::{}{}\n", escape(prefix), if remainder.is_empty() { "" } else { "…" })
}

/// Appends `document` to `path`, or only its summary line if the file would exceed `MAX_SUMMARY_BYTES`.
pub(super) fn append_summary(path: &Path, document: Document) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    let available_bytes = MAX_SUMMARY_BYTES.saturating_sub(file.metadata()?.len());
    let note = Note::new("The report is too large for a step summary. `--out FILE` keeps it.");
    let short_document = Document { blocks: vec![Block::Notes(vec![note])], ..document.clone() };
    let mut candidates =
        [document, short_document].into_iter().map(|candidate| format!("\n{}", markdown::render_document(&candidate)));
    let text = candidates
        .find(|text| text.len() as u64 <= available_bytes)
        .ok_or_else(|| io::Error::other("the file has reached GitHub's limit of 1 MiB"))?;
    file.write_all(text.as_bytes())
}
