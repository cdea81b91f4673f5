//! HTTP message signatures (RFC 9421), with every algorithm that it registers.

use std::time::Duration;

use sfv::{InnerList, Item, ListEntry};

use super::components::{self, get_name, get_parameter, join_field_lines, parse_dictionary};
use super::crypto::{Encoding, Hash};
use super::keys::Keys;
use super::public_key::ALGORITHMS;
use super::request_url::{self, RequestUrl};
use super::validity::{TimeViolation, check_tolerance};
use super::{SignatureStatus, SignedTime, UnverifiableReason, VerifiedSignature};
use crate::request::RawRequest;
use crate::request::patterns::parse_unix_millis;

pub const NAME: &str = "RFC 9421";
const LOCATION: &str = "header signature";
const MAX_SIGNATURE_COUNT: usize = 4;
/// The only digest field that is computed before `Content-Encoding` is applied.
const UNENCODED_DIGEST: &str = "unencoded-digest";
/// `digest` is RFC 3230's, which the first two replace.
const DIGEST_FIELDS: [&str; 4] = ["content-digest", "repr-digest", "digest", UNENCODED_DIGEST];
const DIGEST_ALGORITHMS: [(&str, Hash); 3] =
    [("sha-256", Hash::Sha256), ("sha-512", Hash::Sha512), ("sha", Hash::Sha1)];
/// The smallest Unix time of 11 digits, which in seconds is in the year 2286.
const MIN_SUBSECOND_TIMESTAMP: i64 = 10_000_000_000;
/// The library rejects RSA keys of other sizes, so a failure with one is inconclusive.
const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;

enum VerificationError {
    Unverifiable(UnverifiableReason),
    Mismatch(Option<&'static str>),
}

/// Returns a status for each signature that has a `Signature-Input` entry.
pub fn verify_request(raw: &RawRequest, keys: &Keys, urls: &[RequestUrl<'_>]) -> Vec<SignatureStatus> {
    let [signatures, inputs] = ["signature", "signature-input"].map(|name| {
        let lines: Vec<_> =
            raw.iter_fields().filter(|(candidate, _)| candidate == name).map(|(_, line)| line.as_str()).collect();
        parse_dictionary(&lines.join(", "))
    });
    let results = inputs.iter().filter_map(|(label, input)| {
        let ListEntry::InnerList(input) = input else { return None };
        Some(verify_signature(raw, keys, urls, input, as_byte_sequence(signatures.get(label)?)?))
    });
    let (location, scheme) = (|| LOCATION.to_owned(), || NAME.to_owned());
    let build_unverifiable =
        |reason| SignatureStatus::Recognised { location: location(), scheme: scheme(), unverifiable_reason: reason };
    let to_status = |result| match result {
        Ok(signature) => SignatureStatus::Verified { verified_signatures: vec![signature], unverified: Vec::new() },
        Err(VerificationError::Unverifiable(reason)) => build_unverifiable(reason),
        Err(VerificationError::Mismatch(_)) if inputs.len() > MAX_SIGNATURE_COUNT => {
            build_unverifiable(UnverifiableReason::TooLarge)
        }
        Err(VerificationError::Mismatch(cause)) => {
            SignatureStatus::Mismatch { location: location(), scheme: Some(scheme()), cause: cause.map(String::from) }
        }
    };
    results.take(MAX_SIGNATURE_COUNT).map(to_status).collect()
}

fn verify_signature(
    raw: &RawRequest,
    keys: &Keys,
    urls: &[RequestUrl<'_>],
    input: &InnerList,
    signature: &[u8],
) -> Result<VerifiedSignature, VerificationError> {
    let algorithm_name = components::get_string_parameter(&input.params, "alg");
    let verify_base = |base: &str| match (algorithm_name, signature.len()) {
        (Some("hmac-sha256"), _) | (None, 32) => verify_with_secret(keys, base, signature),
        _ => verify_with_public_key(keys, algorithm_name, base, signature),
    };
    let bases = urls.iter().filter_map(|url| components::build_base(raw, url, input));
    let results = bases.map(|base| verify_base(&base).map(|algorithm| (algorithm, base)));
    let best = results.min_by_key(|result| (result.is_err(), matches!(result, Err(VerificationError::Mismatch(None)))));
    let (algorithm, base) = best.unwrap_or(Err(VerificationError::Unverifiable(UnverifiableReason::Unsupported)))?;

    let covered: Vec<_> = input.items.iter().filter_map(get_name).collect();
    let covers_query = covered.iter().any(|name| ["@query", "@target-uri", "@request-target"].contains(name));
    let covers_parameter =
        |name: &str| covers_query || input.items.iter().any(|item| components::is_query_parameter(item, name));
    let in_parameters = ["created", "expires"].into_iter().filter_map(|name| {
        let time = get_time_parameter(input, name)?;
        Some(("signature-input", time.to_string(), name == "created"))
    });
    let in_headers = input.items.iter().filter_map(|item| Some((get_name(item)?, join_field_lines(raw, item)?, true)));
    let timestamp = in_parameters
        .chain(in_headers)
        .find(|(_, time, _)| parse_unix_millis(time).is_some() && verify_base(&base.replace(time, "0")).is_err())
        // An expiry also limits replay, but is not the signing time.
        .map(|(header, time, is_signing_time)| SignedTime {
            header: header.into(),
            unix_millis: parse_unix_millis(&time).filter(|_| is_signing_time),
        });
    Ok(VerifiedSignature {
        header: "signature".into(),
        scheme: Some(NAME.into()),
        description: format!("{algorithm}, over ({})", covered.join(" ")),
        timestamp: timestamp.or_else(|| request_url::find_signed_time(raw, covers_parameter)),
        covers_body: covers_body(raw, input)?,
        covers_query,
        covered_headers: covered.iter().filter(|name| !name.starts_with('@')).map(|&name| name.into()).collect(),
        time_violation: check_validity_period(raw, input)?,
    })
}

fn get_time_parameter(input: &InnerList, name: &str) -> Option<i64> {
    get_parameter(&input.params, name)?.as_integer().map(i64::from)
}

fn check_validity_period(raw: &RawRequest, input: &InnerList) -> Result<Option<TimeViolation>, VerificationError> {
    let [created, expires] = ["created", "expires"].map(|name| get_time_parameter(input, name));
    if created.max(expires) >= Some(MIN_SUBSECOND_TIMESTAMP) {
        return Err(VerificationError::Mismatch(Some(
            "its `created` or `expires` is not a Unix time in whole seconds",
        )));
    }
    if expires.is_some() && expires < created {
        return Err(VerificationError::Mismatch(Some("it has expired: its `expires` is before its `created`")));
    }
    let times = expires.zip(raw.received_at);
    Ok(times.and_then(|(expires, now)| check_tolerance("its `expires`", expires, now, Duration::ZERO, None)))
}

fn verify_with_secret(keys: &Keys, base: &str, signature: &[u8]) -> Result<String, VerificationError> {
    match keys.find_hmac_key_form(Hash::Sha256, base.as_bytes(), signature) {
        Some(form) => Ok(format!("HMAC-SHA256 keyed with {form}")),
        None if keys.symmetric.is_empty() => Err(VerificationError::Unverifiable(UnverifiableReason::NoSecret)),
        None => Err(VerificationError::Mismatch(None)),
    }
}

fn verify_with_public_key(
    keys: &Keys,
    algorithm_name: Option<&str>,
    base: &str,
    signature: &[u8],
) -> Result<String, VerificationError> {
    let mut algorithms: Vec<_> = ALGORITHMS
        .iter()
        .filter(|candidate| algorithm_name.is_none_or(|algorithm_name| algorithm_name == candidate.name))
        .collect();
    if algorithms.is_empty() {
        return Err(VerificationError::Unverifiable(UnverifiableReason::Unsupported));
    }
    let key = |algorithm| keys.public.as_ref()?.parse_for(algorithm);
    let verifies = |algorithm| key(algorithm).is_some_and(|key| key.verify_sig(base.as_bytes(), signature).is_ok());
    algorithms.retain(|algorithm| key(algorithm.verifier).is_some());
    if let Some(algorithm) = algorithms.iter().find(|algorithm| verifies(algorithm.verifier)) {
        return Ok(algorithm.name.to_owned());
    }
    Err(match algorithms[..] {
        [] => VerificationError::Unverifiable(UnverifiableReason::NoPublicKey),
        [candidate] if candidate.der_verifier.is_some_and(verifies) => {
            VerificationError::Mismatch(Some("it is in DER, not r and s side by side"))
        }
        [candidate] if !candidate.name.starts_with("rsa") || RSA_BYTES.contains(&signature.len()) => {
            VerificationError::Mismatch(None)
        }
        // Without `alg`, an RSA key may be used with any padding and hash that the parties agree on.
        _ => VerificationError::Unverifiable(UnverifiableReason::Unsupported),
    })
}

/// A signature covers the body only through a digest that matches it (section 7.2.8).
fn covers_body(raw: &RawRequest, input: &InnerList) -> Result<bool, VerificationError> {
    let fields = input.items.iter().filter(|item| get_name(item).is_some_and(|name| DIGEST_FIELDS.contains(&name)));
    let (mut has_digest_field, mut is_covered) = (false, false);
    for item in fields.take(DIGEST_FIELDS.len()) {
        has_digest_field = true;
        let content = if get_name(item) == Some(UNENCODED_DIGEST) { raw.get_payload() } else { &raw.body };
        for (hash, digest) in list_digests(raw, item) {
            if hash.compute_digest(content) != digest {
                return Err(VerificationError::Mismatch(Some(
                    match hash.compute_digest(raw.get_payload()) == digest {
                        true => "the digest that it signs was computed before Content-Encoding was applied, not after",
                        false => "the digest that it signs is not the body's",
                    },
                )));
            }
            is_covered = true;
        }
    }
    if has_digest_field && !is_covered {
        Err(VerificationError::Unverifiable(UnverifiableReason::Unsupported))
    } else {
        Ok(is_covered)
    }
}

/// Lists the field's digest under each algorithm that hookproof knows. One that is not base64 is empty.
fn list_digests(raw: &RawRequest, item: &Item) -> Vec<(Hash, Vec<u8>)> {
    let field = join_field_lines(raw, item).unwrap_or_default();
    let find_digest = |(algorithm, hash): (&str, Hash)| {
        let mut members = field.split(',').filter_map(|member| member.trim().split_once('='));
        let (_, value) = members.find(|(key, _)| key.eq_ignore_ascii_case(algorithm))?;
        Some((hash, Encoding::Base64.decode(value.split(';').next()?.trim_matches(':')).unwrap_or_default()))
    };
    DIGEST_ALGORITHMS.into_iter().filter_map(find_digest).collect()
}

fn as_byte_sequence(entry: &ListEntry) -> Option<&[u8]> {
    if let ListEntry::Item(item) = entry { item.bare_item.as_byte_sequence() } else { None }
}
