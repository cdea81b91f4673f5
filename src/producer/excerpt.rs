//! Formats redacted, truncated excerpts of command output and response bodies.

use super::secrets::Secrets;
use crate::single_line::{to_single_line, truncate_text};

/// Much larger than an excerpt, so that truncation cannot split a secret before it is redacted.
pub const MAX_REDACTED_BYTES: usize = 16 << 10;
const MAX_HEAD_CHARS: usize = 400;
const MAX_TAIL_CHARS: usize = 1_500;

/// Returns the head of `bytes`, redacted and on one line.
pub fn format_head(bytes: &[u8], secrets: &Secrets) -> String {
    format_head_with(bytes, |text| secrets.redact_all(text))
}

pub fn format_head_with(bytes: &[u8], redact: impl Fn(&str) -> String) -> String {
    let text = to_single_line(&redact(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_REDACTED_BYTES)])));
    truncate_text(text, MAX_HEAD_CHARS)
}

/// Returns the tail of `bytes`, redacted, with its lines joined by ` | `.
pub fn format_tail(bytes: &[u8], secrets: &Secrets) -> String {
    let text = secrets.redact_all(&String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(MAX_REDACTED_BYTES)..]));
    let text = text.lines().map(to_single_line).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" | ");
    match text.char_indices().nth_back(MAX_TAIL_CHARS) {
        Some((offset, _)) => format!("...{}", &text[offset..]),
        None => text,
    }
}
