//! Renders the observed delivery policy as a Markdown page for the producer's customers.

mod promises;
mod requests;
mod responses;
mod schedule;
#[cfg(test)]
mod tests;

use hookproof_checks::policy::ObservedPolicy;

use super::markdown::{escape_markdown, render_inline};
use super::{ConformReport, SanitizedText};

const NOT_OBSERVED: &str = "Not observed.";

pub fn render_page(run: &ConformReport) -> String {
    let get_outcome = |id: &str| run.find_check(id).map(|check| check.verdict.outcome);
    let policy = ObservedPolicy::from_history(&run.history, &get_outcome);
    render_policy(&describe_run(run), &policy)
}

fn render_policy(introduction: &[String], policy: &ObservedPolicy) -> String {
    let sections = [
        ("Retry schedule", policy.schedule.as_ref().map(schedule::render_schedule)),
        ("Request timeout", policy.timeout.map(requests::render_timeout)),
        ("Responses", responses::render_responses(&policy.responses, policy.retry_after)),
        ("Signature", policy.signing.as_ref().map(requests::render_signing)),
        ("Deduplication", policy.deduplication_key.as_ref().map(requests::render_deduplication_key)),
        ("Promises", Some(promises::render_promises(policy))),
    ];
    let sections =
        sections.map(|(heading, body)| format!("## {heading}\n\n{}", body.as_deref().unwrap_or(NOT_OBSERVED)));
    [introduction, &sections].concat().join("\n\n") + "\n"
}

/// The title, and the conditions under which the facts were observed. The command line is left out, as it is internal.
fn describe_run(run: &ConformReport) -> Vec<String> {
    let (metadata, history) = (&run.metadata, &run.history);
    let mut sentences = vec![format!(
        "This is what hookproof observed as the receiver, in a test run that began at {}.",
        humantime::format_rfc3339_seconds(metadata.started_at)
    )];
    if history.warp.is_some() {
        sentences.push("The sender ran on a simulated clock, and all times are by that clock.".into());
    }
    let warp_error_percent = (history.get_warp_error() * 1e3).ceil() / 10.0;
    if warp_error_percent > 0.0 {
        sentences.push(format!("A delay may be overstated by up to {warp_error_percent:.1}%."));
    }
    if history.abort_reason.is_some() {
        sentences.push("The run was cut short.".into());
    }
    let title = format!("# Webhook delivery policy: {}", format_text(&metadata.target));
    let note = metadata.note.as_deref().map(|note| render_inline(&note.into()));
    [title, sentences.join(" ")].into_iter().chain(note).collect()
}

/// Escapes all markup in text from a producer or a user.
fn format_text(text: &str) -> String {
    escape_markdown(SanitizedText::from(text).trim_start().as_str())
}

/// Formats text from a producer or a user as code, or else as escaped text if it would end a code span or a table cell.
fn format_code(text: &str) -> String {
    // A signed layout may have a newline or a tab, which must not be shown as a space.
    let text = SanitizedText::from(text.replace('\n', r"\n").replace('\r', r"\r").replace('\t', r"\t"));
    match text.as_str() {
        text if text.is_empty() || text.contains(['`', '|']) => format_text(text),
        text => format!("`{text}`"),
    }
}

/// The cells are Markdown.
fn render_table<const WIDTH: usize>(
    headings: [&str; WIDTH],
    rows: impl IntoIterator<Item = [String; WIDTH]>,
) -> String {
    let lines = [headings, ["---"; WIDTH]].map(|cells| cells.map(String::from)).into_iter().chain(rows);
    Vec::from_iter(lines.map(|cells| format!("| {} |", cells.join(" | ")))).join("\n")
}
