//! Hooks on the outgoing request.

use std::num::NonZeroU32;

use reqwest::Request;
use reqwest::header::{HOST, HeaderValue};

use super::set::{Defect, Defects};
use crate::envelope::Message;
use crate::records::{Claim, generate_id};
use crate::time::Timestamp;

/// The engine's rate limit and the endpoint's allowed rate, in requests per minute.
type RateLimits = [Option<NonZeroU32>; 2];

impl Defects {
    /// Returns the message to serialise and sign.
    pub fn alter_message<'a>(&self, claim: &Claim, mut message: Message<'a>) -> Message<'a> {
        for defect in self.enabled.iter() {
            match defect {
                Defect::EventWithoutSource => message.source = None,
                Defect::NewIdEachAttempt => message.id = generate_id("evt"),
                Defect::ReplaysUnderNewId if claim.replays > 0 => message.id = claim.id.clone(),
                _ => {}
            }
        }
        message
    }

    pub fn alter_signing_time(&self, claim: &Claim, now: Timestamp) -> Timestamp {
        if self.is_enabled(Defect::StaleTimestamp) { claim.created_at } else { now }
    }

    /// Returns the body to sign.
    pub fn alter_serialized_body(&self, body: Vec<u8>) -> Vec<u8> {
        if !self.is_enabled(Defect::UnescapedJson) {
            return body;
        }
        // What concatenating the strings into a template would have produced.
        let text = String::from_utf8_lossy(&body);
        let parts = text.split(r"\\").map(|part| part.replace(r#"\""#, "\"").replace(r"\n", "\n"));
        Vec::from_iter(parts).join("\\").into_bytes()
    }

    /// Returns the body to send instead of `signed_body`.
    pub fn alter_body(&self, signed_body: Vec<u8>) -> serde_json::Result<Vec<u8>> {
        if self.is_enabled(Defect::ReformatsAfterSigning) {
            return serde_json::to_vec_pretty(&serde_json::from_slice::<serde_json::Value>(&signed_body)?);
        }
        if self.is_enabled(Defect::EscapesAfterSigning) {
            let escape = |unit: u16| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => vec![byte],
                _ => format!("\\u{unit:04x}").into_bytes(),
            };
            return Ok(String::from_utf8_lossy(&signed_body).encode_utf16().flat_map(escape).collect());
        }
        Ok(signed_body)
    }

    pub fn alter_request(&self, claim: &Claim, mut request: Request) -> Request {
        let headers = request.headers_mut();
        if self.is_enabled(Defect::LateRetriesUnsigned) && claim.attempts > 3 {
            headers.remove("webhook-signature");
        }
        if self.is_enabled(Defect::WrongHost) {
            headers.insert(HOST, HeaderValue::from_static("elsewhere.invalid"));
        }
        if self.is_enabled(Defect::SendsSecret)
            && let Ok(secret) = claim.secret.parse()
        {
            headers.insert("x-webhook-secret", secret);
        }
        if self.is_enabled(Defect::DropsUrlQuery) {
            request.url_mut().set_query(None);
        }
        request
    }

    pub fn alter_rate_limits(&self, claim: &Claim, [engine_rate, allowed_rate]: RateLimits) -> RateLimits {
        // Rate limiting would delay retries as a backoff does.
        if self.is_enabled(Defect::NoBackoff) && claim.attempts > 1 {
            return [None, None];
        }
        [
            engine_rate.filter(|_| !self.is_enabled(Defect::IgnoresRateLimit)),
            allowed_rate.filter(|_| !self.is_enabled(Defect::IgnoresAllowedRate)),
        ]
    }
}
