//! Shortens untrusted text to one line for a message.

pub fn truncate_text(text: String, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((offset, _)) => format!("{}...", &text[..offset]),
        None => text,
    }
}

/// Drops a terminal's escape sequences, and turns each run of spaces and control characters into one space.
pub fn to_single_line(text: &str) -> String {
    let plain = anstream::adapter::strip_str(text).to_string();
    let words = plain.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}
