//! Finds the credentials that a request carries, before they are redacted.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AnalysisContext, RawRequest, redaction};
use crate::redact::{
    REDACTED, Redactor, is_credential_name, is_credential_reference_name, is_sensitive_name, strip_secret_prefix,
};
use crate::scenario::USERINFO;

/// A shorter secret may be an ordinary word of the payload.
const MIN_DISTINCTIVE_BYTES: usize = 12;
const MAX_SEARCHED_BYTES: usize = 1 << 20;
const MAX_CREDENTIAL_COUNT: usize = 16;

/// Its keys are never stored, so a fingerprint in a report can't be used to test a guess of the credential.
static FINGERPRINT_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Whether a request contains the signing secret, in any encoding that the redactor knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SecretExposure {
    Absent,
    /// What hookproof was given is a public key.
    PublicKey,
    /// It is at this location.
    Found(String),
    /// The text at this location contains it, but it is short enough for that to be a coincidence.
    Ambiguous(String),
}

/// A header whose name denotes a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CredentialHeader {
    pub name: String,
    /// Equal for equal values within one run.
    pub fingerprint: u32,
}

/// Returns `None` if the secret is not known.
pub(super) fn find_secret(raw: &RawRequest, context: AnalysisContext<'_>) -> Option<SecretExposure> {
    let secret = context.secret?;
    if secret.starts_with("whpk_") || secret.contains("PUBLIC KEY") {
        return Some(SecretExposure::PublicKey);
    }
    let mut redactor = Redactor::default();
    redactor.add_secret(secret);
    let secret_bytes = strip_secret_prefix(secret).len();
    // The redactor also finds fragments, such as the start of a masked secret. Base64 takes two thirds of hex's length.
    let contains_secret = |text: &str| {
        let remainder = redactor.redact(text).replace(REDACTED, "");
        let found_bytes = text.replace(REDACTED, "").len().saturating_sub(remainder.len());
        found_bytes > 0 && found_bytes * 3 >= secret_bytes * 2
    };
    let describe_header = |name| format!("the header {}", redaction::redact_label(name, context.redactor));
    if let Some((name, _)) =
        raw.iter_fields().find(|(name, value)| is_sensitive_name(name) && value.rsplit(' ').next() == Some(secret))
    {
        return Some(SecretExposure::Found(describe_header(name)));
    }
    let payload = String::from_utf8_lossy(&raw.get_payload()[..raw.get_payload().len().min(MAX_SEARCHED_BYTES)]);
    let location = (raw.iter_fields().find(|(_, value)| contains_secret(value)).map(|(name, _)| describe_header(name)))
        .or_else(|| contains_secret(&raw.target).then(|| "the URL".to_owned()))
        .or_else(|| contains_secret(&payload).then(|| "the body".to_owned()));
    Some(match location {
        None => SecretExposure::Absent,
        Some(location) if secret_bytes < MIN_DISTINCTIVE_BYTES => SecretExposure::Ambiguous(location),
        Some(location) => SecretExposure::Found(location),
    })
}

pub(super) fn list_credential_headers(raw: &RawRequest, context: AnalysisContext<'_>) -> Vec<CredentialHeader> {
    // A header of any name is a credential if the target has declared its value to be a secret.
    let headers = raw.headers.iter().filter(|(name, value)| {
        !is_credential_reference_name(name) && (is_credential_name(name) || context.redactor.is_secret(value))
    });
    let to_credential = |(name, value): &(String, String)| CredentialHeader {
        name: redaction::redact_label(name, context.redactor),
        fingerprint: FINGERPRINT_HASHER.hash_one(value) as u32,
    };
    headers.take(MAX_CREDENTIAL_COUNT).map(to_credential).collect()
}

/// Whether `Authorization` holds the userinfo of a probe's URL, as RFC 7617 encodes it.
pub(super) fn has_userinfo_credentials(raw: &RawRequest) -> bool {
    let is_expected = |(scheme, value): (&str, &str)| {
        scheme.eq_ignore_ascii_case("basic") && value.trim() == STANDARD.encode(USERINFO)
    };
    raw.iter_header_items("authorization").filter_map(|value| value.split_once(' ')).any(is_expected)
}

#[cfg(test)]
mod tests {
    use super::super::RequestOverrides;
    use super::super::fixtures::{SECRET, analyze, analyze_with, build_post};
    use super::*;

    #[test]
    fn whole_secret_is_found_in_any_encoding_and_a_masked_one_is_not() {
        let found = |location: &str| Some(SecretExposure::Found(location.into()));
        let find = |headers: &[(&str, &str)], body: &str| analyze(&build_post(headers, body)).secret_exposure;
        assert_eq!(find(&[("x-key", SECRET)], "{}"), found("the header x-key"));
        let basic = format!("Basic {}", STANDARD.encode(format!("user:{SECRET}")));
        assert_eq!(find(&[("authorization", &basic)], "{}"), found("the header authorization"));
        assert_eq!(find(&[], &format!(r#"{{"hook":{{"key":"{}"}}}}"#, &SECRET[6..])), found("the body"));
        assert_eq!(find(&[], &format!(r#"{{"key":"{}..."}}"#, &SECRET[..14])), Some(SecretExposure::Absent));
        let raw = RawRequest { target: format!("/hook?key={}", SECRET.replace('=', "%3D")), ..build_post(&[], "") };
        assert_eq!(analyze(&raw).secret_exposure, found("the URL"));
    }

    #[test]
    fn short_public_and_unknown_secrets_give_no_finding() {
        let find = |secret, headers: &[(&str, &str)]| {
            analyze_with(&build_post(headers, r#"{"mode":"test"}"#), secret, &RequestOverrides::default())
                .secret_exposure
        };
        assert_eq!(find(Some("test"), &[]), Some(SecretExposure::Ambiguous("the body".into())));
        assert_eq!(
            find(Some("s3cr3t"), &[("x-key", "s3cr3t")]),
            Some(SecretExposure::Found("the header x-key".into()))
        );
        assert_eq!(find(Some("whpk_AAAA"), &[("x-key", "whpk_AAAA")]), Some(SecretExposure::PublicKey));
        assert_eq!(find(None, &[]), None);
        let in_header = Some(SecretExposure::Ambiguous("the header x-environment".into()));
        assert_eq!(find(Some("test"), &[("x-environment", "test")]), in_header);
    }

    #[test]
    fn header_that_only_names_a_credential_is_none() {
        let headers = [("x-signing-key-id", "k1"), ("x-token-type", "bearer"), ("x-api-key", "k2")];
        let request = analyze(&build_post(&headers, "{}"));
        assert_eq!(Vec::from_iter(request.credential_headers.iter().map(|header| &header.name)), ["x-api-key"]);
    }
}
