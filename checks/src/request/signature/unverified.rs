//! Classifies a signature that did not verify.

use super::candidates::{SignatureCandidate, split_items};
use super::crypto::{decode_digest, is_body_digest, is_digest};
use super::keys::Keys;
use super::public_key::ED25519_BYTES;
use super::scheme::{DECLARED, STANDARD, Scheme};
use super::{SignatureStatus, UnverifiableReason, VerifiedSignature};
use crate::redact::{is_credential_name, strip_secret_prefix};
use crate::request::RawRequest;
use crate::request::body::Body;
use crate::request::patterns::{
    ends_with_word, has_word, is_id_name, is_jwt, is_signature_name, is_trace_name, parse_unix_millis,
};

/// Anything shorter is a label or a placeholder.
const MIN_SIGNATURE_BYTES: usize = 12;

/// Returns the status of `scheme.header`. `incomplete_reason` is set if the search did not cover the scheme fully.
pub fn classify_scheme_header(
    raw: &RawRequest,
    body: &Body,
    scheme: &Scheme<'_>,
    candidates: &[SignatureCandidate<'_>],
    keys: &Keys,
    endpoint_id: Option<&str>,
    incomplete_reason: Option<UnverifiableReason>,
) -> Option<SignatureStatus> {
    let value = raw.get_field(scheme.header).filter(|value| !is_blank(value))?;
    if keys.symmetric.iter().any(|(_, secret)| secret == value.as_bytes()) {
        return None;
    }
    let header_candidates: Vec<_> =
        candidates.iter().filter(|candidate| candidate.token.header == scheme.header).collect();
    let is_v2a =
        |candidate: &SignatureCandidate<'_>| scheme.name == STANDARD && candidate.preceding_text.ends_with("v2a,");
    let is_asymmetric = |candidate: &SignatureCandidate<'_>| match scheme.name {
        STANDARD => is_v2a(candidate) || candidate.preceding_text.ends_with("v1a,"),
        DECLARED => keys.has_ed25519() && candidate.bytes.len() == ED25519_BYTES,
        _ => false,
    };
    let asymmetric_count = header_candidates.iter().filter(|candidate| is_asymmetric(candidate)).count();
    let (location, name) = (format!("header {}", scheme.header), scheme.name.to_owned());
    let reason = match keys.has_ed25519() {
        // The known secret may be unrelated to an asymmetric signature.
        false if asymmetric_count > 0 && asymmetric_count == header_candidates.len() => UnverifiableReason::NoPublicKey,
        has_key if keys.symmetric.is_empty() && (!has_key || asymmetric_count == 0) => UnverifiableReason::NoSecret,
        true if endpoint_id.is_none() && header_candidates.iter().any(|candidate| is_v2a(candidate)) => {
            UnverifiableReason::NoEndpointId
        }
        _ => match incomplete_reason {
            Some(reason) => reason,
            None => {
                let cause = Some(scheme.list_request_errors(raw, body).join("; ")).filter(|cause| !cause.is_empty());
                return Some(SignatureStatus::Mismatch { location, scheme: Some(name), cause });
            }
        },
    };
    Some(if header_candidates.is_empty() {
        SignatureStatus::Unknown { location, unverifiable_reason: reason }
    } else {
        SignatureStatus::Recognised { location, scheme: name, unverifiable_reason: reason }
    })
}

/// Returns the signature headers that are not in `verified_signatures`.
pub fn list_unverified_headers(raw: &RawRequest, verified_signatures: &[VerifiedSignature]) -> Vec<String> {
    let others = raw.iter_fields().filter(|(name, value)| {
        is_signature_name(name)
            && !is_blank(value)
            && verified_signatures.iter().all(|signature| signature.header != *name)
    });
    others.map(|(name, _)| name.clone()).take(8).collect()
}

/// Classifies the request by the patterns of its names and values alone.
pub fn classify_by_pattern(
    raw: &RawRequest,
    body: &Body,
    secret: Option<&str>,
    reason: UnverifiableReason,
) -> SignatureStatus {
    let unprefixed_secret = secret.map(strip_secret_prefix);
    let is_secret =
        |value: &str| split_items(value).chain([value]).any(|item| [secret, unprefixed_secret].contains(&Some(item)));
    let header = |predicate: &dyn Fn(&str, &str) -> bool| {
        raw.iter_fields().find(|(name, value)| predicate(name, value)).map(|(name, _)| format!("header {name}"))
    };
    let parameter = |predicate: &dyn Fn(&str, &str) -> bool| {
        raw.parse_query().find(|(name, value)| predicate(name, value)).map(|(name, _)| format!("query {name}"))
    };
    let field = |predicate: &dyn Fn(&str, &str) -> bool| {
        body.fields
            .iter()
            .find(|field| predicate(&field.name, &field.value))
            .map(|field| format!("body {}", field.path))
    };
    let is_signature = |name: &str, value: &str| {
        value.len() >= 20 && is_signature_name(name) && !value.contains('\n') && !is_secret(value)
    };
    let unknown = |location| SignatureStatus::Unknown { location, unverifiable_reason: reason };

    let in_head = header(&|name, value| !is_secret(value) && may_be_signature(raw, name, value))
        .or_else(|| parameter(&is_signature));
    (in_head.map(unknown))
        .or_else(|| field(&is_signature).map(unknown))
        .or_else(|| {
            str::from_utf8(raw.get_payload()).is_ok_and(|text| is_jwt(text.trim())).then(|| unknown("the body".into()))
        })
        .or_else(|| {
            let location = header(&|name, value| is_signature_name(name) && is_blank(value) && !is_secret(value))?;
            Some(SignatureStatus::Empty { location })
        })
        .or_else(|| {
            let is_token =
                |name: &str, value: &str| !value.is_empty() && (is_credential_name(name) || is_secret(value));
            let in_body = || field(&|_, value| secret == Some(value));
            Some(SignatureStatus::Token {
                location: header(&is_token).or_else(|| parameter(&is_token)).or_else(in_body)?,
            })
        })
        .unwrap_or(SignatureStatus::None)
}

/// True of `sha256=` and of `t=1800000000,v1=`.
fn is_blank(value: &str) -> bool {
    value.split([' ', ',', ';', '=']).all(|item| item.len() < MIN_SIGNATURE_BYTES || parse_unix_millis(item).is_some())
}

fn may_be_signature(raw: &RawRequest, name: &str, value: &str) -> bool {
    if is_signature_name(name) {
        return !is_blank(value);
    }
    if ends_with_word(name, &["authorization", "auth"]) {
        let lower = value.to_lowercase();
        let is_token = ["bearer ", "basic ", "token "].iter().any(|scheme| lower.starts_with(scheme));
        let has_signature_keyword =
            ["hmac", "aws4", "signature", "hawk ", "sharedkey"].iter().any(|word| lower.contains(word));
        return !is_token && (has_signature_keyword || split_items(value).any(is_digest));
    }
    if is_credential_name(name)
        || is_id_name(name)
        || is_trace_name(name)
        || has_word(name, &["etag", "agent", "commit"])
    {
        return false;
    }
    // An unkeyed digest of the body is not a signature.
    let is_keyed = |(_, digest): (_, Vec<u8>)| !is_body_digest(raw, &digest);
    let is_checksum = ["digest", "content-digest", "repr-digest"].contains(&name);
    is_jwt(value)
        || !is_checksum && split_items(value).find(|item| is_digest(item)).and_then(decode_digest).is_some_and(is_keyed)
}
