//! The search, against signatures made by other code.

mod components;
mod differential;
mod libraries;
mod public_keys;
mod valid_senders;

use std::assert_matches;

use base64::prelude::*;
use ed25519_dalek::{Signer, SigningKey};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;
use crate::request::RequestOverrides;
use crate::request::fixtures::*;

const BODY: &str = r#"{"b":"é","a":[1,2]}"#;
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

fn detect_in_headers(headers: &[(&str, &str)]) -> SignatureStatus {
    analyze(&build_post(headers, BODY)).signature_status
}

fn build_with_standard_headers(signature: &str) -> RawRequest {
    build_post(&[("webhook-id", "m1"), ("webhook-timestamp", NOW), ("webhook-signature", signature)], BODY)
}

fn detect_with_secret(raw: &RawRequest, secret: Option<&str>) -> SignatureStatus {
    analyze_with(raw, secret, &RequestOverrides::default()).signature_status
}

#[track_caller]
fn assert_description_contains(status: &SignatureStatus, expected_text: &str) {
    assert!(status.to_string().contains(expected_text), "{status}");
}

#[test]
fn official_library_signature_verifies_during_key_rotation() {
    let mut raw = build_standard_webhook(SECRET, "m1", BODY);
    raw.headers[2].1.insert_str(0, &format!("v1,{} ", BASE64_STANDARD.encode([7; 32])));
    let status = analyze(&raw).signature_status;
    assert!(
        matches!(status, SignatureStatus::Verified { .. }) && status.get_inconclusive_reason().is_none(),
        "{status}"
    );
    assert_eq!(status.get_signed_time().unwrap().unix_millis, Some(1_800_000_000_000));
}

#[test]
fn each_documented_layout_is_found_under_any_name_with_any_form_of_time() {
    for time in [NOW, "1800000000000", "2027-01-15T09:00:00+01:00"] {
        for prefix in ["T.", "T:", "T,", "T", "v0:T:", "e1.T."] {
            let signature = sign_as_hex(&format!("{}{BODY}", prefix.replace('T', time)));
            let separate_headers = detect_in_headers(&[("x-which", "e1"), ("x-when", time), ("x-proof", &signature)]);
            let single_header =
                detect_in_headers(&[("x-which", "e1"), ("x-proof", &format!("ts={time};h1={signature}"))]);
            for status in [separate_headers, single_header] {
                assert_eq!(
                    status.get_signed_time().and_then(|time| time.unix_millis),
                    Some(1_800_000_000_000),
                    "{prefix}"
                );
            }
        }
    }
}

#[test]
fn a_timestamp_beside_a_signature_of_the_body_is_not_signed() {
    let status = detect_in_headers(&[("x-timestamp", NOW), ("x-signature", &format!("v0={}", sign_as_hex(BODY)))]);
    assert_eq!((status.verified_signatures().len(), status.get_signed_time()), (1, None));
}

#[test]
fn a_compressed_body_may_be_signed_before_or_after() {
    for signed in [BODY, "packed"] {
        let mut raw = build_post(&[("x-hub-signature-256", &format!("sha256={}", sign_as_hex(signed)))], "packed");
        raw.decompressed_body = Some(BODY.into());
        assert_description_contains(&analyze(&raw).signature_status, "verifies (GitHub");
    }
}

#[test]
fn gitea_signs_the_form_field_and_twilio_the_url_and_fields() {
    let gitea = build_post(&[FORM, ("x-gitea-signature", &sign_as_hex("{}"))], "payload=%7B%7D");
    assert_description_contains(&analyze(&gitea).signature_status, "verifies (Gitea");
    let mac = Hmac::<sha1::Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
    let tag = mac.chain_update("http://127.0.0.1:9000/hookA1B+2").finalize().into_bytes();
    let twilio = build_post(&[FORM, ("x-twilio-signature", &BASE64_STANDARD.encode(tag))], "B=%2B2&A=1");
    assert!(analyze(&twilio).signature_status.verified_signatures()[0].covers_body);
}

#[test]
fn ed25519_verification_requires_a_public_key() {
    let key = SigningKey::from_bytes(&[3; 32]);
    let signature = key.sign(format!("m1.{NOW}.{BODY}").as_bytes()).to_bytes();
    let raw = build_with_standard_headers(&format!("v1a,{}", BASE64_STANDARD.encode(signature)));
    let detect =
        |prefix, bytes: &[u8]| detect_with_secret(&raw, Some(&format!("{prefix}{}", BASE64_STANDARD.encode(bytes))));
    assert_description_contains(
        &detect("whpk_", key.verifying_key().as_bytes()),
        "verifies (the obsolete v1a of Standard Webhooks): Ed25519",
    );
    assert_description_contains(&detect("whsk_", &key.to_keypair_bytes()), "verifies");
    assert_description_contains(&detect("whsk_", &[4; 32]), "does not verify");
    assert_description_contains(&detect("whsec_", &[4; 32]), "the public key is not known");
}

#[test]
fn message_signature_covers_the_body_only_with_a_matching_digest() {
    let digest = format!("sha-256=:{}:", BASE64_STANDARD.encode(Sha256::digest(BODY)));
    let input = format!(r#"("@method" "@target-uri" "content-digest");created={NOW};alg="hmac-sha256""#);
    let base = format!(
        "\"@method\": POST\n\"@target-uri\": http://127.0.0.1:9000/hook\n\"content-digest\": {digest}\n\"@signature-params\": {input}"
    );
    let signature = format!("s=:{}:", BASE64_STANDARD.encode(compute_hmac_sha256(SECRET, base)));
    let headers = [("content-digest", &*digest), ("signature-input", &format!("s={input}")), ("signature", &signature)];
    let status = detect_in_headers(&headers);
    assert!(status.verified_signatures()[0].covers_body && status.get_signed_time().is_some());
    assert_description_contains(&analyze(&build_post(&headers, "{}")).signature_status, "is not the body's");
    assert_description_contains(&detect_with_secret(&build_post(&headers, BODY), None), "follows RFC 9421");
}

#[test]
fn reserialized_body_is_reported() {
    for (signed, expected_text) in [
        (r#"{"a":[1,2],"b":"é"}"#, "compact JSON with sorted keys"),
        (r#"{"b": "\u00e9", "a": [1, 2]}"#, "Python-spaced, ASCII-escaped JSON"),
        ("{\n  \"b\": \"é\",\n  \"a\": [\n    1,\n    2\n  ]\n}", "pretty JSON"),
        (&format!("{BODY}\n"), "with a trailing newline"),
    ] {
        assert_description_contains(&detect_in_headers(&[("x-signature", &sign_as_hex(signed))]), expected_text);
    }
}

#[test]
fn deviation_from_standard_webhooks_is_reported() {
    let (key, message) = ("0123456789abcdef0123456789abcdef", format!("m1.{NOW}.{BODY}"));
    let base64 = |key, message: &str| BASE64_STANDARD.encode(compute_hmac_sha256(key, message));
    for (signature, expected_text) in [
        (format!("v1,{}", hex::encode(compute_hmac_sha256(key, &message))), "written in hex, not base64"),
        (format!("v1,{}", base64(key, BODY)), "signs {body}, not {id}.{timestamp}.{body}"),
        (base64(key, &message), "lacks the prefix `v1,`"),
        (format!("v1,{}", base64(SECRET, &message)), "not the standard's key"),
    ] {
        assert_description_contains(&analyze(&build_with_standard_headers(&signature)).signature_status, expected_text);
    }
}

#[test]
fn mismatch_requires_the_secret_and_standard_headers() {
    let raw = build_standard_webhook("whsec_b3RoZXI=", "m1", BODY);
    assert_matches!(analyze(&raw).signature_status, SignatureStatus::Mismatch { cause: None, .. });
    assert_matches!(
        detect_with_secret(&raw, None),
        SignatureStatus::Recognised { unverifiable_reason: UnverifiableReason::NoSecret, .. }
    );
    for name in ["webhook-signature", "x-webhook-signature"] {
        assert_matches!(detect_in_headers(&[(name, &raw.headers[2].1)]), SignatureStatus::Unknown { .. });
    }
}

#[test]
fn unverified_value_is_classified_by_pattern() {
    let (other, plain) = (sign_as_hex("other"), hex::encode(Sha256::digest(BODY)));
    for (header, expected_text) in [
        (("x-checksum", &*plain), "no signature"),
        (("x-request-id", &other), "no signature"),
        (("x-signature-algorithm", "hmac-sha256-with-a-long-name"), "no signature"),
        (("x-hub-signature-256", "sha256="), "an empty signature"),
        (("stripe-signature", "t=1800000000,v1="), "an empty signature"),
        (("authorization", "Bearer eyJhbGciOiJub25lIn0.e30.c2ln"), "only a token"),
        (("x-signature", SECRET), "only a token"),
        (("x-signature", "eyJhbGciOiJub25lIn0.e30.c2ln"), "looks like"),
        (("authorization", "AWS4-HMAC-SHA256 Credential=a"), "looks like"),
        (("x-proof", &other), "looks like"),
    ] {
        assert_description_contains(&detect_in_headers(&[header]), expected_text);
    }
    assert_description_contains(
        &analyze(&build_post(&[], &json!({"signature": other}).to_string())).signature_status,
        "body $.signature looks like",
    );
    let in_query = RawRequest { target: format!("/hook?sig={other}"), ..build_post(&[], BODY) };
    assert_description_contains(&analyze(&in_query).signature_status, "query sig looks like");
}

#[test]
fn declared_scheme_verifies_or_mismatches() {
    let table =
        json!({"header": "X-Seal", "prefix": "s_", "timestamp": "header:X-Time", "signed": "{timestamp}|{body}"});
    let overrides = RequestOverrides { signature: Some(serde_json::from_value(table).unwrap()), event_id: None };
    let sign_and_detect = |signed: &str| {
        let raw = build_post(&[("x-time", NOW), ("x-seal", &format!("s_{}", sign_as_hex(signed)))], BODY);
        analyze_with(&raw, Some(SECRET), &overrides).signature_status
    };
    assert_eq!(sign_and_detect(&format!("{NOW}|{BODY}")).get_signed_time().unwrap().header, "x-time");
    assert_description_contains(&sign_and_detect(BODY), "it signs {body}, not {timestamp}|{body}");
    assert_description_contains(&sign_and_detect("other"), "does not verify under the declared scheme");
}

#[test]
fn invalid_declaration_reports_the_error() {
    for (table, expected_text) in [
        (json!({"header": "X: Y"}), "not a header's name"),
        (json!({"header": "X", "signed": "{time}.{body}"}), "`{time}` is not one of"),
        (json!({"header": "X", "signed": "body"}), "signs nothing"),
        (json!({"header": "X", "timestamp": "X-Time"}), "header:NAME"),
        (json!({"header": "X", "hash": "md5"}), "sha256"),
        (json!({"header": "X", "hsah": "sha1"}), "unknown field"),
    ] {
        let error = serde_json::from_value::<DeclaredSignature>(table).unwrap_err().to_string();
        assert!(error.contains(expected_text), "{error}");
    }
}

#[test]
fn truncated_search_reports_no_mismatch() {
    let signatures: Vec<_> = (0..100).map(|n| format!("v1,{}", BASE64_STANDARD.encode([n; 32]))).collect();
    assert_description_contains(
        &analyze(&build_with_standard_headers(&signatures.join(" "))).signature_status,
        "too large",
    );
}

#[test]
fn sha384_and_base64_of_hex_are_found_and_can_be_declared_in_any_spelling() {
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA384, SECRET.as_bytes());
    let signature = BASE64_STANDARD.encode(hex::encode(aws_lc_rs::hmac::sign(&key, BODY.as_bytes())));
    let raw = build_post(&[("x-seal", &signature)], BODY);
    assert_description_contains(&analyze(&raw).signature_status, "verifies: HMAC-SHA384 of {body} in base64 of hex");
    let table = json!({"header": "X-Seal", "hash": "HMAC-SHA-384", "encoding": "Base64 hex", "key": "Text"});
    let overrides = RequestOverrides { signature: Some(serde_json::from_value(table).unwrap()), event_id: None };
    assert_description_contains(
        &analyze_with(&raw, Some(SECRET), &overrides).signature_status,
        "verifies (the declared scheme)",
    );
    assert_description_contains(&detect_in_headers(&[("x-tenant", &BASE64_STANDARD.encode([7; 48]))]), "no signature");
}

#[test]
fn ed25519_verifies_or_mismatches_with_a_declared_scheme() {
    let key = SigningKey::from_bytes(&[3; 32]);
    let secret = format!("whpk_{}", hex::encode(key.verifying_key()));
    let table = json!({"header": "X-Seal", "signed": "{timestamp}|{body}"});
    let overrides = RequestOverrides { signature: Some(serde_json::from_value(table).unwrap()), event_id: None };
    for (signed, expected_text) in
        [(&*format!("{NOW}|{BODY}"), "Ed25519 of {timestamp}|{body}"), ("other", "does not verify")]
    {
        let raw =
            build_post(&[("x-time", NOW), ("x-seal", &hex::encode(key.sign(signed.as_bytes()).to_bytes()))], BODY);
        assert_description_contains(&analyze_with(&raw, Some(&secret), &overrides).signature_status, expected_text);
    }
}
