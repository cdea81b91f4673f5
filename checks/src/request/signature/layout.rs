//! Templates for the bytes that are signed, such as `{id}.{timestamp}.{body}`.

pub const BODY: &str = "{body}";
pub const TIMESTAMP: &str = "{timestamp}";
pub const ID: &str = "{id}";
pub const URL: &str = "{url}";
pub const PATH: &str = "{path}";
pub const METHOD: &str = "{method}";
/// Each form field's name and value, in the order of the names.
pub const FIELDS: &str = "{fields}";
pub const PLACEHOLDERS: [&str; 7] = [BODY, TIMESTAMP, ID, URL, PATH, METHOD, FIELDS];

pub const STANDARD_WEBHOOKS: &str = "{id}.{timestamp}.{body}";
pub const TWILIO: &str = "{url}{fields}";

/// The layouts that producers document, the commonest first.
pub const DOCUMENTED: [&str; 8] = [
    BODY,
    "{timestamp}.{body}",
    "{timestamp}:{body}",
    "{timestamp},{body}",
    "{timestamp}{body}",
    "v0:{timestamp}:{body}",
    STANDARD_WEBHOOKS,
    TWILIO,
];

/// Splits a layout into its placeholders and the literal text between them.
pub fn split_segments(layout: &str) -> impl Iterator<Item = &str> {
    let split = layout.split_inclusive('}').flat_map(|segment| {
        let (literal, placeholder) = segment.split_at(segment.rfind('{').unwrap_or(0));
        [literal, placeholder]
    });
    split.filter(|segment| !segment.is_empty())
}

pub fn covers_query(layout: &str) -> bool {
    layout.contains(URL) || layout.contains(PATH)
}
