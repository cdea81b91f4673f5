//! The payload, parsed once for all the searches.

use serde_json::Value;

use super::RawRequest;

pub(super) const FORM_MEDIA_TYPE: &str = "application/x-www-form-urlencoded";
/// Larger payloads are not parsed, because a parsed document needs many times its size in memory.
const MAX_PARSED_BYTES: usize = 2 << 20;
const MAX_FIELD_COUNT: usize = 5000;
const MAX_PATH_BYTES: usize = 256;

pub(super) enum Content {
    Json(Value),
    Form(Vec<(String, String)>),
    Text,
    Binary,
    TooLarge,
}

/// One scalar in the payload.
pub(super) struct Field {
    /// Such as `$.events[*].id`. Array indices are omitted, because a retry may batch events differently.
    pub path: String,
    pub name: String,
    pub value: String,
}

pub(super) struct Body {
    pub content: Content,
    pub fields: Vec<Field>,
    /// Whether the payload exceeds `MAX_FIELD_COUNT` or `MAX_PARSED_BYTES`.
    pub is_truncated: bool,
}

impl Body {
    pub fn from_request(raw: &RawRequest) -> Self {
        let content = parse_content(raw);
        let mut fields = Vec::new();
        match &content {
            Content::Json(json) => flatten_json(json, "$", "", &mut fields),
            Content::Form(pairs) => {
                for (name, value) in pairs.iter().take(MAX_FIELD_COUNT + 1) {
                    let nested = serde_json::from_str(value).ok().filter(|v: &Value| v.is_object() || v.is_array());
                    let value = nested.unwrap_or_else(|| value.as_str().into());
                    flatten_json(&value, &join_path("form", name), name, &mut fields);
                }
            }
            Content::Text => fields = tokenize_text(&String::from_utf8_lossy(raw.get_payload())),
            Content::Binary | Content::TooLarge => {}
        }
        Self { is_truncated: fields.len() > MAX_FIELD_COUNT || matches!(content, Content::TooLarge), content, fields }
    }

    pub fn as_json(&self) -> Option<&Value> {
        if let Content::Json(json) = &self.content { Some(json) } else { None }
    }

    pub fn as_form(&self) -> &[(String, String)] {
        if let Content::Form(pairs) = &self.content { pairs } else { &[] }
    }
}

/// Returns `value` as text if it is a string or a number.
pub(super) fn format_scalar(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

fn parse_content(raw: &RawRequest) -> Content {
    let payload = raw.get_payload();
    if payload.len() > MAX_PARSED_BYTES {
        Content::TooLarge
    } else if let Ok(json) = serde_json::from_slice(payload) {
        // The media type is ignored, because curl labels JSON as a form by default.
        Content::Json(json)
    } else if raw.get_media_type() == FORM_MEDIA_TYPE && !payload.starts_with(b"<") {
        Content::Form(form_urlencoded::parse(payload).into_owned().collect())
    } else if str::from_utf8(payload).is_ok_and(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace())) {
        Content::Text
    } else {
        Content::Binary
    }
}

/// Replaces an overlong `name` with `*` instead of truncating it, because a truncated secret may escape redaction.
fn join_path(path: &str, name: &str) -> String {
    if path.len() + name.len() < MAX_PATH_BYTES { format!("{path}.{name}") } else { format!("{path}.*") }
}

fn flatten_json(value: &Value, path: &str, name: &str, fields: &mut Vec<Field>) {
    if fields.len() > MAX_FIELD_COUNT {
        return;
    }
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| flatten_json(member, &join_path(path, name), name, fields));
        }
        Value::Array(items) => {
            let path = format!("{path}[*]");
            items.iter().for_each(|item| flatten_json(item, &path, name, fields));
        }
        _ => {
            let name = if name.len() < MAX_PATH_BYTES { name } else { "" };
            fields.extend(format_scalar(value).map(|value| Field {
                path: path.to_owned(),
                name: name.to_owned(),
                value,
            }));
        }
    }
}

/// Uses each word's predecessor as its field name, which handles both `<id>7</id>` and `id: 7`.
fn tokenize_text(text: &str) -> Vec<Field> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_.:+".contains(c));
    let words = words.map(|word| word.trim_matches([':', '.'])).filter(|word| !word.is_empty());
    let names = std::iter::once("").chain(words.clone());
    let field = |(name, value): (&str, &str)| Field { path: "text".into(), name: name.into(), value: value.into() };
    names.zip(words).take(MAX_FIELD_COUNT + 1).map(field).collect()
}
