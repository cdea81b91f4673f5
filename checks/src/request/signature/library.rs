//! The rules by which a scheme's official library rejects a request even though its signature was computed correctly.

use std::time::Duration;

use base64::prelude::*;
use sha2::{Digest, Sha256};

use super::crypto::{Encoding, Hash};
use super::scheme::Scheme;
use super::validity::{TimeViolation, check_tolerance};
use crate::request::RawRequest;
use crate::request::body::Body;

/// The default of every library here that checks the timestamp.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_mins(5);
const TWILIO_SETTINGS_HEADER: &str = "x-twilio-webhooks-signature-settings";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    StandardWebhooks,
    Stripe,
    Twilio,
    GitHub,
    Slack,
}

impl Library {
    /// Splits a signature header into the items that the library compares, as text, with the signature that it expects.
    fn split_items(self, header_value: &str) -> Vec<&str> {
        match self {
            Self::StandardWebhooks => header_value.split(' ').collect(),
            Self::Stripe => header_value.split(',').collect(),
            Self::Twilio | Self::GitHub | Self::Slack => vec![header_value],
        }
    }

    /// Returns whether the header has `signature` exactly as the library would write it after `prefix`.
    pub fn finds_signature(self, raw: &RawRequest, scheme: &Scheme<'_>, prefix: &str, signature: &[u8]) -> bool {
        let expected_item = format!("{prefix}{}", encode_canonically(scheme.encoding, signature));
        self.split_items(raw.get_field(scheme.header).unwrap_or_default()).contains(&expected_item.as_str())
    }

    /// Explains why the library does not find `signature`, which was sent as `text` with the right prefix.
    pub fn describe_format_error(self, scheme: &Scheme<'_>, text: &str, signature: &[u8]) -> &'static str {
        let is_canonical = text == encode_canonically(scheme.encoding, signature);
        match (self, scheme.encoding) {
            (_, Encoding::Hex) if !is_canonical => "its hex has upper-case digits, and the library compares text",
            _ if !is_canonical => "its base64 lacks the `=` padding, and the library compares text",
            (Self::StandardWebhooks, _) => {
                "signatures must be separated by spaces, with no comma or other text around them"
            }
            (Self::Stripe, _) => "its items must be separated by commas, with no space or other text around them",
            _ => "the header must hold one signature and no other text",
        }
    }

    /// Returns the timestamp as the library reads it.
    pub fn get_timestamp<'a>(self, raw: &'a RawRequest, scheme: &Scheme<'_>) -> Option<&'a str> {
        match self {
            Self::Stripe => raw.get_field(scheme.header)?.split(',').find_map(|item| item.strip_prefix("t=")),
            _ => raw.get_field(scheme.timestamp?),
        }
    }

    /// Lists the reasons for a rejection that depend on neither the key nor the clock. They quote no request text.
    pub fn list_request_errors(self, raw: &RawRequest, body: &Body, scheme: &Scheme<'_>) -> Vec<String> {
        let header_names = [Some(scheme.header), scheme.timestamp, scheme.id].into_iter().flatten();
        let mut errors: Vec<_> = header_names.filter_map(|name| find_header_error(raw, name)).collect();
        let timestamp = self.get_timestamp(raw, scheme);
        errors.extend(match self {
            Self::StandardWebhooks | Self::Slack => scheme.timestamp.zip(timestamp).and_then(find_timestamp_error),
            Self::Stripe => find_stripe_error(raw, scheme, timestamp).map(String::from),
            Self::Twilio => find_twilio_error(raw, body).map(String::from),
            Self::GitHub => None,
        });
        errors
    }

    pub fn check_timestamp(self, raw: &RawRequest, scheme: &Scheme<'_>) -> Option<TimeViolation> {
        let unix_seconds = self.get_timestamp(raw, scheme)?.parse().ok()?;
        // Stripe's library accepts any time in the future.
        let max_lead = (self != Self::Stripe).then_some(TIMESTAMP_TOLERANCE);
        let subject = scheme.timestamp.unwrap_or("`t=`");
        check_tolerance(subject, unix_seconds, raw.received_at?, TIMESTAMP_TOLERANCE, max_lead)
    }
}

/// Returns the hash that Twilio's settings header names, or `None` if its library does not support that algorithm.
pub fn get_twilio_hash(raw: &RawRequest) -> Option<Hash> {
    let mut settings = raw.iter_header_items(TWILIO_SETTINGS_HEADER).filter_map(|item| item.split_once('='));
    let algorithm = settings.find(|(name, value)| name.trim() == "algorithm" && !value.trim().is_empty());
    match algorithm.map(|(_, value)| value.trim().to_uppercase()).as_deref() {
        None | Some("HMAC_SHA1") => Some(Hash::Sha1),
        Some("HMAC_SHA256") => Some(Hash::Sha256),
        Some(_) => None,
    }
}

fn encode_canonically(encoding: Encoding, signature: &[u8]) -> String {
    if encoding == Encoding::Hex { hex::encode(signature) } else { BASE64_STANDARD.encode(signature) }
}

fn find_header_error(raw: &RawRequest, name: &str) -> Option<String> {
    let is_visible_ascii = |value: &str| value.bytes().all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte));
    let error = match raw.get_header(name) {
        None => "is a trailer, and the library reads only headers",
        // Servers keep the first, keep the last or join them.
        Some(_) if raw.iter_fields().filter(|(field_name, _)| field_name == name).count() > 1 => {
            "appears more than once"
        }
        Some("") => "is empty",
        Some(value) if !is_visible_ascii(value) => "has a character outside printable ASCII",
        Some(_) => return None,
    };
    Some(format!("{name} {error}"))
}

/// Libraries parse the timestamp and sign the number again, so a sign or a leading zero changes the signed text.
fn is_canonical_integer(text: &str) -> bool {
    text.parse::<u64>().is_ok_and(|number| number.to_string() == text)
}

fn find_timestamp_error((name, timestamp): (&str, &str)) -> Option<String> {
    let actual_format = match (is_canonical_integer(timestamp), timestamp.len()) {
        (true, 10) => return None,
        (true, 13) => "in milliseconds, not",
        (true, 16) => "in microseconds, not",
        (true, 19) => "in nanoseconds, not",
        _ if chrono::DateTime::parse_from_rfc3339(timestamp).is_ok() => "in RFC 3339, not",
        _ => "not",
    };
    Some(format!("{name} is {actual_format} a Unix time in whole seconds"))
}

fn find_stripe_error(raw: &RawRequest, scheme: &Scheme<'_>, timestamp: Option<&str>) -> Option<&'static str> {
    let items = raw.get_field(scheme.header)?.split(',');
    if items.clone().any(|item| ["t", "v1"].contains(&item)) {
        return Some("the header has a `t` or `v1` item without `=`");
    }
    let mut timestamps = items.filter_map(|item| item.strip_prefix("t="));
    match timestamp {
        None => Some("the header has no `t=` item with the timestamp"),
        Some(text) if !is_canonical_integer(text) => Some("its `t=` is not a Unix time in whole seconds"),
        // The Python library reads the first, and the Node library the last.
        Some(text) if timestamps.any(|other| other != text) => Some("the header has more than one `t=`"),
        Some(_) => str::from_utf8(raw.get_payload()).is_err().then_some("the body is not UTF-8"),
    }
}

fn find_twilio_error(raw: &RawRequest, body: &Body) -> Option<&'static str> {
    if get_twilio_hash(raw).is_none() {
        return Some("its settings header names an algorithm other than HMAC_SHA1 and HMAC_SHA256");
    }
    // The library ignores the parameter where it is given form fields.
    let (_, digest) = raw.parse_query().find(|(name, _)| name == "bodySHA256").filter(|_| body.as_form().is_empty())?;
    let is_correct =
        raw.decompressed_body.iter().chain([&raw.body]).any(|bytes| hex::encode(Sha256::digest(bytes)) == digest);
    (!is_correct).then_some("bodySHA256 in the query is not the body's SHA-256 in lower-case hex")
}
