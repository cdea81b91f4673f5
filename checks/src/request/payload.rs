//! Whether a payload parses as JSON, and what became of a [`TextVariant`] in it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::body::{Body, Content};
use super::{RawRequest, redaction};
use crate::redact::Redactor;
use crate::scenario::{TEXT_SEPARATOR, TextVariant};

/// How many layers of JSON or base64 inside a string are decoded.
const MAX_NESTING_DEPTH: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JsonSyntax {
    /// An object or an array, or several in a row as in NDJSON.
    Valid,
    /// The body is a form, with such a document in a field.
    ValidInForm,
    /// It starts as JSON does, or has its media type, and gives this error.
    Invalid(String),
}

/// From the least to the most that one copy of the text shows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TextIntegrity {
    /// It ends before its first special character.
    Truncated,
    /// The first segment that is corrupted.
    Corrupted { sent: String, received: String },
    /// This many segments arrived, as they were sent or in a form that ASCII can express.
    Intact(usize),
}

/// One occurrence of the text in a payload.
struct TextCopy {
    integrity: TextIntegrity,
    /// Each segment is there as it was sent, or escaped.
    is_complete: bool,
}

pub(super) fn classify_json(raw: &RawRequest, body: &Body) -> Option<JsonSyntax> {
    let payload = raw.get_payload().trim_ascii();
    match &body.content {
        Content::Json(json) => return (json.is_object() || json.is_array()).then_some(JsonSyntax::Valid),
        _ if payload.is_empty() || raw.is_still_compressed() => return None,
        Content::TooLarge => return None,
        _ => {}
    }
    let (document, valid) = if payload.starts_with(b"{") || payload.starts_with(b"[") || raw.has_json_media_type() {
        (payload, JsonSyntax::Valid)
    } else {
        let (_, value) = body.as_form().iter().find(|(_, value)| value.starts_with('{'))?;
        (value.as_bytes(), JsonSyntax::ValidInForm)
    };
    // The error names a position, and quotes nothing.
    Some(parse_documents(document).map_or_else(|error| JsonSyntax::Invalid(error.to_string()), |_| valid))
}

/// Parses one document, or a sequence with white space or RFC 7464's separator between them.
fn parse_documents(bytes: &[u8]) -> serde_json::Result<Vec<Value>> {
    let records = bytes.split(|byte| *byte == 0x1e);
    records.flat_map(|record| serde_json::Deserializer::from_slice(record).into_iter()).collect()
}

/// Returns the state of the best copy, as a payload may also hold a preview or a slug of the text.
pub(super) fn classify_text(raw: &RawRequest, body: &Body, redactor: &Redactor) -> Option<TextIntegrity> {
    let mut copies = Vec::new();
    match &body.content {
        Content::Json(json) => collect_from_json(json, MAX_NESTING_DEPTH, &mut copies),
        Content::Form(pairs) => {
            pairs.iter().for_each(|(_, value)| collect_copies(value, MAX_NESTING_DEPTH, &mut copies))
        }
        _ => collect_copies(&String::from_utf8_lossy(raw.get_payload()), MAX_NESTING_DEPTH, &mut copies),
    }
    raw.parse_query().for_each(|(_, value)| collect_copies(&value, MAX_NESTING_DEPTH, &mut copies));
    // A slug, in which any character looks transliterated, does not outrank a corrupted copy.
    let rank = |copy: &TextCopy| {
        (copy.is_complete, matches!(copy.integrity, TextIntegrity::Corrupted { .. }), copy.integrity.clone())
    };
    copies.into_iter().max_by_key(rank).map(|copy| match copy.integrity {
        TextIntegrity::Corrupted { sent, received } => {
            TextIntegrity::Corrupted { sent, received: redaction::redact_label(&received, redactor) }
        }
        other => other,
    })
}

fn collect_from_json(json: &Value, depth: usize, copies: &mut Vec<TextCopy>) {
    match json {
        Value::String(text) => collect_copies(text, depth, copies),
        Value::Array(items) => items.iter().for_each(|item| collect_from_json(item, depth, copies)),
        Value::Object(members) => members.values().for_each(|member| collect_from_json(member, depth, copies)),
        _ => {}
    }
}

fn collect_copies(text: &str, depth: usize, copies: &mut Vec<TextCopy>) {
    match (text.contains(TEXT_SEPARATOR), depth.checked_sub(1)) {
        (true, Some(depth)) if let Ok(documents) = parse_documents(text.as_bytes()) => {
            documents.iter().for_each(|document| collect_from_json(document, depth, copies));
        }
        (true, _) => copies.push(compare_text(text)),
        (false, Some(depth)) if let Ok(decoded) = STANDARD.decode(text) => {
            collect_copies(&String::from_utf8_lossy(&decoded), depth, copies);
        }
        (false, _) => {}
    }
}

fn compare_text(text: &str) -> TextCopy {
    let find_segment = |number: usize| {
        let (_, rest) = text.split_once(&format!("{TEXT_SEPARATOR}{number}"))?;
        Some(rest.split_once(&format!("{TEXT_SEPARATOR}{}", number + 1))?.0.trim())
    };
    let sent_segments = TextVariant::ALL.into_iter().flat_map(TextVariant::list_segments);
    let segments: Vec<_> = sent_segments.filter_map(|(number, sent)| Some((sent, find_segment(number)?))).collect();
    let integrity = match segments.iter().find(|(sent, received)| is_corrupted(sent, received)) {
        Some((sent, received)) => TextIntegrity::Corrupted { sent: (*sent).into(), received: (*received).into() },
        None if segments.is_empty() => TextIntegrity::Truncated,
        None => TextIntegrity::Intact(segments.len()),
    };
    let is_preserved = |(sent, received): &(&str, &str)| {
        received.contains(sent.trim()) || received.contains(['\\', '&', '%', '\u{301}'])
    };
    let is_complete =
        integrity == TextIntegrity::Intact(TextVariant::SEGMENT_COUNT) && segments.iter().all(is_preserved);
    TextCopy { integrity, is_complete }
}

/// Escaping, normalisation and transliteration are a producer's choice, so only a loss counts: a character that is
/// dropped, replaced with `?` or U+FFFD, or decoded with the wrong character set.
fn is_corrupted(sent: &str, received: &str) -> bool {
    let is_equivalent = |c: char| match c {
        '?' => false,
        // A combining acute accent, and typographic quotes.
        '\u{301}' | '\u{201c}' | '\u{201d}' => true,
        _ => c == ' ' || c.is_ascii_graphic(),
    };
    sent != "\n" && !received.contains(sent) && (received.is_empty() || !received.chars().all(is_equivalent))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{analyze, build_post};
    use super::*;

    const JSON: (&str, &str) = ("content-type", "application/json");
    const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

    fn classify(segments: [&str; 3]) -> Option<TextIntegrity> {
        let [first, second, third] = segments;
        let body = format!(r#"{{"text":"hptext1 {first} hptext2 {second} hptext3 {third} hptext4"}}"#);
        analyze(&build_post(&[JSON], &body)).text_integrity
    }

    #[test]
    fn escaped_normalised_and_transliterated_text_is_intact() {
        for segments in [
            ["é", "日本", "🚀"],
            [r"\u00e9", r"\u65e5\u672c", r"\ud83d\ude80"],
            [r"\\u00e9", "&#26085;&#26412;", "%F0%9F%9A%80"],
            ["e\u{301}", "Ri Ben", ":rocket:"],
        ] {
            assert_eq!(classify(segments), Some(TextIntegrity::Intact(3)), "{segments:?}");
        }
    }

    #[test]
    fn lost_and_misdecoded_characters_are_corrupted() {
        for (segments, sent, received) in [
            (["Ã©", "日本", "🚀"], "é", "Ã©"),
            (["é", "??", "?"], "日本", "??"),
            (["é", "日本", "\u{fffd}"], "🚀", "\u{fffd}"),
            (["", "", ""], "é", ""),
        ] {
            assert_eq!(
                classify(segments),
                Some(TextIntegrity::Corrupted { sent: sent.into(), received: received.into() })
            );
        }
    }

    #[test]
    fn text_is_found_in_any_container_and_its_best_copy_counts() {
        let text = TextVariant::Escapes.build_text();
        let document = serde_json::json!({ "text": text }).to_string();
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("payload", &document).finish();
        for (header, body) in [
            (JSON, serde_json::json!({ "preview": "hptext5 …", "data": document }).to_string()),
            (JSON, serde_json::json!({ "data_base64": STANDARD.encode(&document) }).to_string()),
            (JSON, format!("{{}}\n{document}\n")),
            (FORM, form),
            (("content-type", "text/plain"), text.clone()),
        ] {
            assert_eq!(analyze(&build_post(&[header], &body)).text_integrity, Some(TextIntegrity::Intact(3)), "{body}");
        }
        let classify = |body| analyze(&build_post(&[JSON], body)).text_integrity;
        assert_eq!(classify(r#"["hptext1 é hptext2 日…"]"#), Some(TextIntegrity::Intact(1)));
        assert_eq!(classify(r#"["hptext1 …"]"#), Some(TextIntegrity::Truncated));
        assert_eq!(classify(r#"["hello"]"#), None);
        let with_slug = r#"["hptext1-hptext2-hptext3-hptext4", "hptext1 ? hptext2 ?? hptext3 ? hptext4"]"#;
        assert!(matches!(classify(with_slug), Some(TextIntegrity::Corrupted { .. })));
        let with_original = r#"["hptext1hptext2hptext3hptext4", "hptext1 é hptext2 日本 hptext3 🚀 hptext4"]"#;
        assert_eq!(classify(with_original), Some(TextIntegrity::Intact(3)));
    }

    #[test]
    fn json_is_recognised_by_its_start_or_its_media_type() {
        let classify = |header, body| analyze(&build_post(&[header], body)).json_syntax;
        assert_eq!(classify(FORM, "{}"), Some(JsonSyntax::Valid));
        assert_eq!(classify(JSON, "{}\n{}\n"), Some(JsonSyntax::Valid));
        assert_eq!(classify(FORM, "payload=%7B%7D"), Some(JsonSyntax::ValidInForm));
        assert_eq!((classify(FORM, "a=b"), classify(JSON, "")), (None, None));
        for (header, body) in [(JSON, "a=b"), (FORM, r#"{"a":"b"c"}"#), (FORM, "payload=%7Ba"), (JSON, "[\"\n\"]")] {
            assert!(matches!(classify(header, body), Some(JsonSyntax::Invalid(_))), "{body}");
        }
    }
}
