//! The bytes that a producer may have signed.

use std::borrow::Cow;

use serde_json::Value;

use super::candidates::HeaderToken;
use super::layout::{self, BODY, FIELDS, ID, METHOD, PATH, TIMESTAMP, URL};
use super::request_url::RequestUrl;
use crate::request::RawRequest;
use crate::request::body::Body;

const MAX_RESERIALIZED_BYTES: usize = 256 << 10;

#[derive(Clone, PartialEq, Eq)]
pub enum BodySource {
    /// The body as sent, before or after compression.
    Sent,
    /// The decoded `payload` field of a form.
    FormField,
    /// A serialisation that differs from the sent bytes, with its description.
    Reserialized(String),
}

/// One candidate value of `{body}`.
pub struct BodyVariant<'a> {
    pub source: BodySource,
    pub bytes: Cow<'a, [u8]>,
}

/// A layout with a choice made for each placeholder.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub layout: &'a str,
    pub body_variant: &'a BodyVariant<'a>,
    pub time: Option<HeaderToken<'a>>,
    pub id: Option<HeaderToken<'a>>,
    pub url: &'a RequestUrl<'a>,
}

impl Message<'_> {
    pub fn render_bytes(&self, raw: &RawRequest, body: &Body) -> Vec<u8> {
        let mut bytes = Vec::new();
        for segment in layout::split_segments(self.layout) {
            match segment {
                BODY => bytes.extend_from_slice(&self.body_variant.bytes),
                TIMESTAMP => bytes.extend(self.time.iter().flat_map(|time| time.text.bytes())),
                ID => bytes.extend(self.id.iter().flat_map(|id| id.text.bytes())),
                URL => bytes.extend(self.url.to_string().bytes()),
                PATH => bytes.extend(self.url.path_and_query.bytes()),
                METHOD => bytes.extend(raw.method.bytes()),
                FIELDS => {
                    let mut fields: Vec<_> = body.as_form().iter().collect();
                    fields.sort();
                    // Twilio's library signs a repeated name and value once.
                    if self.layout == layout::TWILIO {
                        fields.dedup();
                    }
                    bytes.extend(fields.into_iter().flat_map(|(name, value)| name.bytes().chain(value.bytes())));
                }
                literal => bytes.extend(literal.bytes()),
            }
        }
        bytes
    }
}

/// Returns the variants that a correct producer may sign.
pub fn list_sent_variants<'a>(raw: &'a RawRequest, body: &'a Body) -> Vec<BodyVariant<'a>> {
    let bodies = raw
        .decompressed_body
        .iter()
        .chain([&raw.body])
        .map(|bytes| BodyVariant { source: BodySource::Sent, bytes: bytes.into() });
    let field = body.as_form().iter().find(|(name, _)| name == "payload");
    bodies
        .chain(field.map(|(_, json)| BodyVariant { source: BodySource::FormField, bytes: json.as_bytes().into() }))
        .collect()
}

/// Returns the variants that a producer signs in error if it serialises the event twice.
pub fn list_reserialized_variants(raw: &RawRequest, body: &Body) -> Vec<BodyVariant<'static>> {
    let payload = raw.get_payload();
    if payload.len() > MAX_RESERIALIZED_BYTES {
        return Vec::new();
    }
    let mut variants: Vec<BodyVariant<'static>> = Vec::new();
    let mut add_variant = |description: String, bytes: Vec<u8>| {
        if bytes != payload && variants.iter().all(|variant| *variant.bytes != *bytes) {
            variants.push(BodyVariant { source: BodySource::Reserialized(description), bytes: bytes.into() });
        }
    };
    add_variant("the body without its trailing newline".into(), payload.trim_ascii_end().to_vec());
    add_variant("the body with a trailing newline".into(), [payload, b"\n"].concat());
    if let Some(json) = body.as_json() {
        let mut sorted = json.clone();
        sorted.sort_all_objects();
        for (order, json) in [("", json), (" with sorted keys", &sorted)] {
            let styles = [
                ("compact", json.to_string()),
                ("Python-spaced", serialize_with_spaces(json)),
                ("pretty", format!("{json:#}")),
            ];
            for (style, text) in styles {
                add_variant(format!("the body re-serialised as {style} JSON{order}"), text.clone().into());
                add_variant(
                    format!("the body re-serialised as {style}, ASCII-escaped JSON{order}"),
                    escape_non_ascii(&text).into(),
                );
            }
        }
    }
    variants
}

fn serialize_with_spaces(json: &Value) -> String {
    match json {
        Value::Array(items) => format!("[{}]", items.iter().map(serialize_with_spaces).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(name, value)| format!("{}: {}", Value::from(&**name), serialize_with_spaces(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

fn escape_non_ascii(json: &str) -> String {
    let mut ascii = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii
}
