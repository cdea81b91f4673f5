//! Detects whether a request is a CloudEvent, and its content mode.

#[cfg(test)]
mod tests;
mod validation;

use std::fmt;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::validation::{MAX_VIOLATION_COUNT, REQUIRED_ATTRIBUTES, validate_batch, validate_event, validate_headers};
use super::body::{Body, Content};
use super::{RawRequest, redaction};
use crate::redact::Redactor;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Envelope {
    /// The request has no CloudEvents attribute or media type.
    #[default]
    Plain,
    /// The request may be a CloudEvent, in a format that hookproof cannot parse.
    #[serde(rename = "unread")]
    Unparsed {
        reason: String,
    },
    CloudEvent(CloudEvent),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CloudEvent {
    pub mode: Mode,
    /// The violated MUST requirements of the specification.
    #[serde(rename = "broken")]
    pub violations: Vec<String>,
    /// The request's media type, if it differs from the one that `mode` requires. Empty if the request had none.
    pub wrong_media_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Structured,
    Binary,
    Batch,
}

impl Mode {
    /// Returns the media type of this mode's JSON format. Binary mode uses the media type of the data.
    pub fn get_media_type(self) -> Option<&'static str> {
        match self {
            Self::Structured => Some("application/cloudevents+json"),
            Self::Batch => Some("application/cloudevents-batch+json"),
            Self::Binary => None,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Structured => "structured",
            Self::Binary => "binary",
            Self::Batch => "batch",
        })
    }
}

impl Envelope {
    pub(super) fn from_request(raw: &RawRequest, body: &Body, redactor: &Redactor) -> Self {
        let media_type = raw.get_media_type();
        let has_cloudevents_media_type = media_type.starts_with("application/cloudevents");
        let event = |mode: Mode, mut violations: Vec<String>| {
            if media_type.is_empty() && !raw.get_payload().is_empty() {
                violations.push("the request has a body and no Content-Type".into());
            }
            let has_wrong_media_type = mode.get_media_type().is_some_and(|expected| expected != media_type);
            Self::CloudEvent(CloudEvent {
                mode,
                violations: violations
                    .iter()
                    .take(MAX_VIOLATION_COUNT)
                    .map(|violation| redaction::redact_label(violation, redactor))
                    .collect(),
                wrong_media_type: has_wrong_media_type.then(|| redaction::redact_label(&media_type, redactor)),
            })
        };
        let has_specversion = |event: &Value| event.get("specversion").is_some();
        let body_event = body.as_json().filter(|json| {
            has_cloudevents_media_type
                || has_specversion(json)
                || json.as_array().is_some_and(|events| events.iter().any(has_specversion))
        });
        let required_header_count =
            REQUIRED_ATTRIBUTES.iter().filter(|name| raw.get_header(&format!("ce-{name}")).is_some()).count();
        if !has_cloudevents_media_type && (required_header_count > 1 || raw.get_header("ce-specversion").is_some()) {
            let violations = validate_headers(raw);
            // An envelope may repeat some of its attributes as headers.
            if violations.is_empty() || body_event.is_none() {
                return event(Mode::Binary, violations);
            }
        }
        let build_unparsed = |reason: &str| Self::Unparsed { reason: redaction::redact_label(reason, redactor) };
        let is_other_format = has_cloudevents_media_type && media_type.contains('+') && !media_type.ends_with("+json");
        let text = || String::from_utf8_lossy(raw.get_payload());
        match body_event.filter(|_| !is_other_format) {
            Some(Value::Array(events)) => event(Mode::Batch, validate_batch(events)),
            Some(single) => event(Mode::Structured, validate_event(single)),
            None if has_cloudevents_media_type && !media_type.ends_with("+json") => {
                build_unparsed(&format!("{media_type} is not the JSON format"))
            }
            None if !has_cloudevents_media_type
                && (body.as_json().is_some() || !text().contains("\"specversion\"")) =>
            {
                Self::Plain
            }
            None if matches!(body.content, Content::TooLarge) => build_unparsed("the payload is too large to parse"),
            None if is_json(raw.get_payload()) => build_unparsed(
                "its JSON is nested too deeply to parse, or holds a huge number or half a surrogate pair",
            ),
            None if !has_cloudevents_media_type => Self::Plain,
            None if raw.is_still_compressed() => build_unparsed("the payload's compression could not be decoded"),
            None => {
                let mode = if media_type.contains("-batch") { Mode::Batch } else { Mode::Structured };
                event(mode, vec!["the body is not JSON".into()])
            }
        }
    }
}

/// Checks only the JSON grammar, which accepts more than `serde_json::Value` can represent.
fn is_json(payload: &[u8]) -> bool {
    str::from_utf8(payload).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}
