//! Pluralisation and list truncation for all reports.

use super::SanitizedText;

/// The first `max_count` of `lines`, followed by a line with the number omitted.
pub fn truncate_list(max_count: usize, lines: impl ExactSizeIterator<Item: Into<SanitizedText>>) -> Vec<SanitizedText> {
    let omitted_count = lines.len().saturating_sub(max_count);
    let omission_note = (omitted_count > 0).then(|| format!("… and {omitted_count} more, which `--json` keeps").into());
    lines.take(max_count).map(Into::into).chain(omission_note).collect()
}

pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
