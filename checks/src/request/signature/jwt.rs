//! Verifies a JWT in a header. It counts as a signature only if one of its claims is the body's digest.

use std::time::Duration;

use serde_json::{Map, Value};

use super::crypto::{Encoding, Hash, decode_digest, is_body_digest};
use super::keys::Keys;
use super::public_key::ALGORITHMS;
use super::validity::{TimeViolation, check_tolerance};
use super::{SignatureStatus, SignedTime, UnverifiableReason, VerifiedSignature};
use crate::request::RawRequest;
use crate::request::body::format_scalar;
use crate::request::patterns::{is_jwt, parse_unix_millis};

pub const NAME: &str = "JWT";
const MAX_TOKEN_COUNT: usize = 4;
const MAX_DIGEST_COUNT: usize = 4;
const HMACS: [(&str, Hash); 3] = [("HS256", Hash::Sha256), ("HS384", Hash::Sha384), ("HS512", Hash::Sha512)];

/// Never returns `Mismatch`, because no standard requires the token to be keyed with the endpoint's secret.
pub fn verify_request(raw: &RawRequest, keys: &Keys) -> Vec<SignatureStatus> {
    let words = raw.iter_fields().filter_map(|(header, value)| Some((header, value.split_whitespace().next_back()?)));
    let tokens = words.filter(|(_, word)| is_jwt(word)).take(MAX_TOKEN_COUNT);
    tokens.filter_map(|(header, token)| verify_token(raw, keys, header, token)).collect()
}

fn verify_token(raw: &RawRequest, keys: &Keys, header: &str, token: &str) -> Option<SignatureStatus> {
    let (signing_input, signature) = token.rsplit_once('.')?;
    let (head, claims) = signing_input.split_once('.')?;
    let (head, claims) = (decode_json_object(head)?, decode_json_object(claims)?);
    let signature = Encoding::Base64Url.decode(signature).filter(|bytes| !bytes.is_empty())?;
    let digests = claims.values().filter_map(|claim| decode_digest(claim.as_str()?));
    digests.take(MAX_DIGEST_COUNT).find(|(_, digest)| is_body_digest(raw, digest))?;

    let algorithm = match verify_signature(keys, head.get("alg")?.as_str()?, signing_input.as_bytes(), &signature) {
        Ok(algorithm) => algorithm,
        Err(reason) => {
            return Some(SignatureStatus::Recognised {
                location: format!("header {header}"),
                scheme: NAME.into(),
                unverifiable_reason: reason,
            });
        }
    };
    // Any signed time limits replay, but only `iat` is the signing time.
    let time = |claim| parse_unix_millis(&format_scalar(claim)?);
    let timestamp = (claims.values().any(|claim| time(claim).is_some()))
        .then(|| SignedTime { header: header.into(), unix_millis: claims.get("iat").and_then(time) });
    let signature = VerifiedSignature {
        header: header.into(),
        scheme: Some(NAME.into()),
        description: format!("{algorithm}, over claims that hold the body's digest"),
        timestamp,
        covers_body: true,
        covers_query: false,
        covered_headers: Vec::new(),
        time_violation: check_expiry(raw, &claims),
    };
    Some(SignatureStatus::Verified { verified_signatures: vec![signature], unverified: Vec::new() })
}

fn check_expiry(raw: &RawRequest, claims: &Map<String, Value>) -> Option<TimeViolation> {
    check_tolerance("the token's `exp`", claims.get("exp")?.as_i64()?, raw.received_at?, Duration::ZERO, None)
}

fn verify_signature(
    keys: &Keys,
    algorithm_name: &str,
    signing_input: &[u8],
    signature: &[u8],
) -> Result<String, UnverifiableReason> {
    if let Some((_, hash)) = HMACS.into_iter().find(|(name, _)| *name == algorithm_name) {
        let reason =
            if keys.symmetric.is_empty() { UnverifiableReason::NoSecret } else { UnverifiableReason::UnknownScheme };
        return Ok(format!(
            "{hash} keyed with {}",
            keys.find_hmac_key_form(hash, signing_input, signature).ok_or(reason)?
        ));
    }
    let algorithm = ALGORITHMS
        .iter()
        .find(|algorithm| algorithm.jwt_name == algorithm_name)
        .ok_or(UnverifiableReason::Unsupported)?;
    let key = keys
        .public
        .as_ref()
        .and_then(|key| key.parse_for(algorithm.verifier))
        .ok_or(UnverifiableReason::NoPublicKey)?;
    key.verify_sig(signing_input, signature)
        .map(|()| algorithm.name.to_owned())
        .map_err(|_| UnverifiableReason::UnknownScheme)
}

fn decode_json_object(part: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(&Encoding::Base64Url.decode(part)?).ok()
}
