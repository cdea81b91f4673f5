//! A combination of message and signer that reproduces a signature, and its deviations from a scheme.

use super::candidates::SignatureCandidate;
use super::crypto::Hash;
use super::keys::KeyForm;
use super::message::{BodySource, Message};
use super::scheme::{DECLARED, GITEA, STANDARD, Scheme};
use crate::request::RawRequest;

#[derive(Clone, Copy)]
pub enum Signer<'a> {
    Hmac(Hash, KeyForm, &'a [u8]),
    Ed25519,
    /// Standard Webhooks' `v2a`: Ed25519 over the SHA-256 of this endpoint id, a full stop and the message.
    Ed25519Digest {
        endpoint_id: &'a str,
    },
}

pub struct SignatureMatch<'a> {
    pub candidate: &'a SignatureCandidate<'a>,
    pub message: Message<'a>,
    pub signer: Signer<'a>,
}

/// Lists how `signature_match` differs from `scheme`, except for the key.
pub fn list_deviations(raw: &RawRequest, signature_match: &SignatureMatch<'_>, scheme: &Scheme<'_>) -> Vec<String> {
    let SignatureMatch { message, signer, .. } = signature_match;
    let mut deviations = Vec::new();
    if message.layout != scheme.layout {
        deviations.push(format!("it signs {}, not {}", message.layout, scheme.layout));
    }
    for (actual, expected) in [(message.time, scheme.timestamp), (message.id, scheme.id)] {
        if let (Some(actual), Some(expected)) = (actual, expected)
            && actual.header != expected
        {
            deviations.push(format!("it signs another header's value in place of {expected}"));
        }
    }
    if message.body_variant.source == BodySource::FormField && ![GITEA, DECLARED].contains(&scheme.name) {
        deviations.push("it signs the form's decoded payload field, not the bytes sent".into());
    }
    if let (Signer::Hmac(actual, ..), Some(expected)) = (signer, scheme.hash)
        && *actual != expected
    {
        deviations.push(format!("it uses {actual}, not {expected}"));
    }
    if let Signer::Ed25519Digest { endpoint_id } = signer
        && (endpoint_id.is_empty() || endpoint_id.contains('.'))
    {
        deviations.push("the library rejects an endpoint id that is empty or has a `.`".into());
    }
    let expected_time = scheme.library.and_then(|library| library.get_timestamp(raw, scheme));
    if deviations.is_empty()
        && message.time.zip(expected_time).is_some_and(|(actual, expected)| actual.text != expected)
    {
        deviations.push("it signs a time other than the timestamp that the library reads".into());
    }
    deviations.extend(list_format_errors(raw, signature_match, scheme));
    deviations
}

/// Lists the errors in how the signature is written in its header.
fn list_format_errors(raw: &RawRequest, signature_match: &SignatureMatch<'_>, scheme: &Scheme<'_>) -> Vec<String> {
    let SignatureMatch { candidate, signer, .. } = signature_match;
    let prefix = match signer {
        Signer::Ed25519 if scheme.name == STANDARD => "v1a,",
        Signer::Ed25519Digest { .. } if scheme.name == STANDARD => "v2a,",
        _ => scheme.prefix,
    };
    let mut errors = Vec::new();
    if scheme.library.is_some_and(|library| library.finds_signature(raw, scheme, prefix, &candidate.bytes)) {
        return errors;
    }
    if scheme.encoding.decode(candidate.token.text).as_ref() != Some(&candidate.bytes) {
        errors.push(format!("it is written in {}, not {}", candidate.encoding, scheme.encoding));
    }
    if matches!(signer, Signer::Ed25519) && candidate.preceding_text.ends_with("v2a,") {
        errors.push("`v2a` signs the SHA-256 of {endpoint_id}.{id}.{timestamp}.{body}, not the message itself".into());
    } else if !candidate.preceding_text.ends_with(prefix) {
        errors.push(format!("it lacks the prefix `{prefix}`"));
    }
    if let Some(library) = scheme.library.filter(|_| errors.is_empty()) {
        errors.push(library.describe_format_error(scheme, candidate.token.text, &candidate.bytes).into());
    }
    errors
}
