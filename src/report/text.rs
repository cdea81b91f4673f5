//! Makes text from a producer or a user safe to show.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

const MAX_LINE_CHARS: usize = 1_000;
const MAX_MESSAGE_CHARS: usize = 16_000;

/// One bounded line with no control characters. `Backticks` in it mark code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SanitizedText(String);

#[derive(Clone, Copy, Debug)]
pub enum TextSegment<'t> {
    Plain(&'t str),
    Code(&'t str),
}

impl SanitizedText {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn trim_start(&self) -> Self {
        Self(self.0.trim_start().to_owned())
    }

    /// The plain and code segments, without backticks. If backticks are unpaired or adjacent, the whole text is plain.
    pub fn split_segments(&self) -> Vec<TextSegment<'_>> {
        if self.0.contains("``") || self.0.matches('`').count() % 2 == 1 {
            return vec![TextSegment::Plain(&self.0)];
        }
        let build_segment =
            |(index, part)| if index % 2 == 1 { TextSegment::Code(part) } else { TextSegment::Plain(part) };
        self.0.split('`').enumerate().map(build_segment).collect()
    }
}

impl From<&str> for SanitizedText {
    fn from(raw: &str) -> Self {
        Self(sanitize_text(raw.trim_end(), MAX_LINE_CHARS, ' '))
    }
}

impl From<String> for SanitizedText {
    fn from(raw: String) -> Self {
        raw.as_str().into()
    }
}

impl fmt::Display for SanitizedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Truncates `raw` to `MAX_MESSAGE_CHARS`, and escapes control characters other than newlines.
pub fn escape_control_characters(raw: &str) -> String {
    sanitize_text(raw, MAX_MESSAGE_CHARS, '\n')
}

fn sanitize_text(raw: &str, max_chars: usize, newline: char) -> String {
    let mut sanitized = String::new();
    let mut remaining_chars = max_chars;
    let mut chars = raw.chars().peekable();
    while let Some(c) = chars.next() {
        if remaining_chars == 0 {
            sanitized.push('…');
            break;
        }
        remaining_chars -= 1;
        match c {
            '\r' if chars.peek() == Some(&'\n') => {}
            '\n' => sanitized.push(newline),
            '\t' => sanitized.push(' '),
            c if is_unprintable(c) => {
                let escape = c.escape_default();
                remaining_chars = remaining_chars.saturating_sub(escape.len() - 1);
                sanitized.extend(escape);
            }
            c => sanitized.push(c),
        }
    }
    escape_leading_commands(&get_log_command_pattern().replace_all(&sanitized, r"$tag\[")).into_owned()
}

/// CI runners obey `##[`, `##vso[` and `##teamcity[` anywhere in a line of their log.
pub(super) fn get_log_command_pattern() -> &'static Regex {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?<tag>##[A-Za-z]*)\[").expect("the regex is valid"));
    &PATTERN
}

/// GitHub's runner also obeys a line that begins with `::`, however far it is indented.
pub(super) fn escape_leading_commands(lines: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^(\s*)::").expect("the regex is valid"));
    PATTERN.replace_all(lines, r"$1:\:")
}

/// U+FFFE and U+FFFF would also make XML ill-formed.
pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control() || is_invisible_format_char(c) || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Direction marks, line separators and invisible characters. The joiners that scripts and emoji need are let through.
fn is_invisible_format_char(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}
