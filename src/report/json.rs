//! Renders a report as JSON that is safe to print, and that parses back to the same values.

use std::io;

use schemars::JsonSchema;
use serde::Serialize;

use super::VERSION;
use super::text::{get_log_command_pattern, is_unprintable};

/// The result of one command.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct Versioned<T> {
    /// The version that wrote the file. Absent if that was 0.1.0.
    hookproof_version: Option<&'static str>,
    #[serde(flatten)]
    report: T,
}

pub fn render_report(report: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string_pretty(&Versioned { hookproof_version: Some(VERSION), report })?;
    Ok(escape_json(&json) + "\n")
}

/// Escapes what a terminal or a CI runner would interpret in the strings of `json`.
pub fn escape_json(json: &str) -> String {
    let json = get_log_command_pattern().replace_all(json, r"$tag\u005b");
    let mut escaped = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        // Any newline is part of the layout, and all else that is unprintable is inside a string.
        if c != '\n' && is_unprintable(c) {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
