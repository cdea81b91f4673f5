//! Analyses one request, then redacts its secrets for storage.

mod body;
mod credentials;
mod envelope;
#[cfg(test)]
pub(crate) mod fixtures;
mod framing;
mod ids;
mod patterns;
mod payload;
mod protocol;
mod raw;
mod redaction;
mod signature;
pub mod summary;

pub use credentials::{CredentialHeader, SecretExposure};
pub use envelope::{CloudEvent, Envelope, Mode};
pub use ids::{CandidateRank, IdCandidate, Ids, IncompleteSearchReason};
pub use payload::{JsonSyntax, TextIntegrity};
pub use protocol::{Http2Offer, Protocol, ProtocolUsage};
pub use raw::{RawRequest, is_token_byte};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use signature::{
    DeclaredSignature, SignatureRecipe, SignatureStatus, SignedTime, TimeUnit, TimeViolation, UnverifiableReason,
    VerifiedSignature, create_challenge_response, get_challenge,
};

use self::body::Body;
use crate::redact::Redactor;

/// Characters that serialisers escape differently. It has no quote or backslash, so it is safe in a target's body
/// template.
pub const EDGE_CASE_TEXT: &str = "hookproofawkward caf\u{e9} \u{65e5}\u{672c} \u{1f680} <b>&</b> a/b \u{2028} end";
/// The prefix of [`EDGE_CASE_TEXT`], which no escaping changes.
const EDGE_CASE_PREFIX: &str = "hookproofawkward";

/// The inputs of [`Request::analyze`] other than the request.
#[derive(Clone, Copy)]
pub struct AnalysisContext<'a> {
    /// The signing secret, if the producer is known to have it: given, used in the target, or captured.
    pub secret: Option<&'a str>,
    /// The capture or variable `endpoint_id`, which a Standard Webhooks `v2a` signature covers.
    pub endpoint_id: Option<&'a str>,
    /// The scheme, host and port that the producer was given, such as `http://127.0.0.1:9000`.
    pub origin: &'a str,
    /// Every marker, topic and path token of this run starts with this word.
    pub marker_prefix: &'a str,
    pub overrides: &'a RequestOverrides,
    pub redactor: &'a Redactor,
}

/// The target file's `event_id` and `[signature]` settings, for cases that automatic detection misses.
#[derive(Clone, Debug, Default)]
pub struct RequestOverrides {
    pub event_id: Option<Selector>,
    pub signature: Option<DeclaredSignature>,
}

/// Selects a value in a request or a response: `header:NAME`, or a JSONPath into the body.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum Selector {
    /// In lower case.
    Header(String),
    Body(#[schemars(with = "String")] serde_json_path::JsonPath),
}

/// The JSONPath parser's running time doubles with each nesting level.
const MAX_JSON_PATH_DEPTH: usize = 10;

fn get_nesting_depth(path: &str) -> usize {
    let depths = path.chars().scan(0_usize, |depth, c| {
        *depth = (*depth + usize::from("[(".contains(c))).saturating_sub(usize::from("])".contains(c)));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind, name)) if kind.trim().eq_ignore_ascii_case("header") => {
                Ok(Self::Header(name.trim().to_lowercase()))
            }
            _ if get_nesting_depth(&text) > MAX_JSON_PATH_DEPTH => {
                Err(format!("a JSONPath is nested deeper than the limit of {MAX_JSON_PATH_DEPTH}"))
            }
            _ => serde_json_path::JsonPath::parse(text.trim())
                .map(Self::Body)
                .map_err(|error| format!("`{text}` is neither a JSONPath such as $.id nor header:NAME ({error})")),
        }
    }
}

/// A request as stored in the history: analysed, redacted and bounded in size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// The start of the payload, as text.
    pub body: String,
    /// The size of the whole payload.
    pub body_bytes: usize,
    /// The SHA-256 of the whole payload, in hex.
    pub body_digest: String,
    #[serde(rename = "signing")]
    pub signature_status: SignatureStatus,
    /// The times in its signed body, where no time outside the body is signed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signed_body_times: Vec<SignedTime>,
    /// When it arrived, by hookproof's clock. Under `--warp`, that is the warped clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received_at_unix_millis: Option<i64>,
    pub envelope: Envelope,
    pub ids: Ids,
    /// Errors in the request's length, framing or `Host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "flaws")]
    pub framing_errors: Vec<String>,
    /// Whether the payload contains the edge-case text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "awkward")]
    pub has_edge_case_text: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_syntax: Option<JsonSyntax>,
    /// Whether its media type is a kind of JSON. The stored header may be redacted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_json_media_type: bool,
    /// Present if it carries the text of a `payload-is-intact` probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_integrity: Option<TextIntegrity>,
    /// Absent if the signing secret is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_exposure: Option<SecretExposure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credential_headers: Vec<CredentialHeader>,
    /// Whether its `Authorization` holds the userinfo of a `url-is-intact` probe.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_userinfo_credentials: bool,
    /// Whether it was analysed under the secret of a rotation, which verifies it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verifies_with_new_secret: bool,
    /// Whether the connection had carried an earlier request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "reused")]
    pub is_connection_reused: bool,
    /// Absent in a run that was stored before protocols were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// The sender's offer of HTTP/2, if the request used HTTP/1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http2_offer: Option<Http2Offer>,
}

impl Request {
    pub fn analyze(raw: &RawRequest, context: AnalysisContext<'_>) -> Self {
        let body = Body::from_request(raw);
        let run_secrets = context.redactor;
        let context = AnalysisContext { redactor: &redaction::with_credentials(raw, context), ..context };
        let status = SignatureStatus::from_request(raw, &body, context);
        let envelope = Envelope::from_request(raw, &body, context.redactor);
        Self {
            method: redaction::redact_label(&raw.method, context.redactor),
            target: redaction::redact_value(&raw.target, context.redactor),
            headers: redaction::redact_headers(&raw.headers, context.redactor),
            body: redaction::redact_body(raw.get_payload(), context.redactor),
            body_bytes: raw.get_payload().len(),
            body_digest: hex::encode(Sha256::digest(raw.get_payload())),
            ids: Ids::from_request(raw, &body, &status, &envelope, context, run_secrets),
            framing_errors: framing::list_errors(raw, context),
            has_edge_case_text: String::from_utf8_lossy(raw.get_payload()).contains(EDGE_CASE_PREFIX),
            is_connection_reused: raw.is_connection_reused,
            protocol: Some(raw.get_protocol()),
            http2_offer: raw.get_http2_offer(),
            signed_body_times: signature::list_signed_body_times(raw, &body, &status, context.redactor),
            received_at_unix_millis: raw.received_at.and_then(signature::to_unix_millis),
            json_syntax: payload::classify_json(raw, &body),
            has_json_media_type: raw.has_json_media_type(),
            text_integrity: payload::classify_text(raw, &body, context.redactor),
            secret_exposure: credentials::find_secret(raw, context),
            credential_headers: credentials::list_credential_headers(
                raw,
                AnalysisContext { redactor: run_secrets, ..context },
            ),
            has_userinfo_credentials: credentials::has_userinfo_credentials(raw),
            verifies_with_new_secret: false,
            signature_status: status,
            envelope,
        }
    }

    /// Returns the analysis under `new_secret`, if a signature verifies with it.
    pub fn analyze_with_new_secret(raw: &RawRequest, context: AnalysisContext<'_>, new_secret: &str) -> Option<Self> {
        let request = Self::analyze(raw, AnalysisContext { secret: Some(new_secret), ..context });
        let verifies_with_new_secret = !request.signature_status.verified_signatures().is_empty();
        verifies_with_new_secret.then_some(Self { verifies_with_new_secret, ..request })
    }

    /// The first value of a header, by its lower-case name.
    pub fn get_header(&self, name: &str) -> Option<&str> {
        raw::find_header(&self.headers, name)
    }
}
