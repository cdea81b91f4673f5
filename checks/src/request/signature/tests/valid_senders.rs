//! Unusual but valid senders, which must not produce a mismatch.

use std::assert_matches;

use super::*;

fn sign_with_key(key: &[u8]) -> RawRequest {
    build_with_standard_headers(&format!(
        "v1,{}",
        BASE64_STANDARD.encode(compute_hmac_sha256(key, format!("m1.{NOW}.{BODY}")))
    ))
}

#[test]
fn a_secret_may_be_decoded_as_any_library_does_or_be_plain_text() {
    for (secret, key) in [
        ("whsec_testsecret", &b"\xb5\xeb\x2d\xb1\xe7\x2b\x7a"[..]),
        ("whsec_a2V5-_-_", b"key\xfb\xff\xbf"),
        ("a2V5-a2V5", b"keykey"),
        ("not base64!", b"not base64!"),
    ] {
        let status = detect_with_secret(&sign_with_key(key), Some(secret));
        assert_matches!(status, SignatureStatus::Verified { .. }, "{secret}: {status}");
    }
    assert_description_contains(
        &detect_with_secret(&sign_with_key(b"a2V5a2V5"), Some("a2V5a2V5")),
        "not the standard's key",
    );
}

#[test]
fn unknown_private_key_format_is_not_a_mismatch() {
    let raw = build_with_standard_headers(&format!("v1a,{}", BASE64_STANDARD.encode([1; 64])));
    for length in [48, 64] {
        let secret = format!("whsk_{}", BASE64_STANDARD.encode(vec![3; length]));
        assert_description_contains(&detect_with_secret(&raw, Some(&secret)), "the public key is not known");
    }
}

#[test]
fn a_signature_may_come_in_a_trailer() {
    let raw = RawRequest { trailers: vec![("x-signature".into(), sign_as_hex(BODY))], ..build_post(&[], BODY) };
    assert_description_contains(&analyze(&raw).signature_status, "x-signature verifies");
}

#[test]
fn unsupported_compression_is_not_a_mismatch() {
    let mut raw = RawRequest { body: b"\x28\xb5\x2f\xfd".into(), ..build_standard_webhook(SECRET, "m1", BODY) };
    assert_description_contains(&analyze(&raw).signature_status, "does not verify");
    raw.headers.push(("content-encoding".into(), "zstd".into()));
    assert_matches!(
        analyze(&raw).signature_status,
        SignatureStatus::Recognised { unverifiable_reason: UnverifiableReason::Compressed, .. }
    );
}

fn build_bearer_request(algorithm: &str, claims: &serde_json::Value, sign: impl Fn(&str) -> Vec<u8>) -> RawRequest {
    let [head, claims] =
        [&json!({"alg": algorithm}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(sign(&format!("{head}.{claims}")));
    build_post(&[("authorization", &format!("Bearer {head}.{claims}.{signature}"))], BODY)
}

#[test]
fn bearer_token_with_the_body_digest_is_a_signature() {
    let claims = json!({"iat": 1_800_000_000, "payload_hash": hex::encode(Sha256::digest(BODY))});
    let raw = build_bearer_request("HS256", &claims, |signed| compute_hmac_sha256(SECRET, signed));
    let status = analyze(&raw).signature_status;
    assert!(status.verified_signatures()[0].covers_body);
    assert_eq!(status.get_signed_time().unwrap().unix_millis, Some(1_800_000_000_000));
    assert_matches!(detect_with_secret(&raw, Some("other")), SignatureStatus::Recognised { .. });
    assert_description_contains(&analyze(&RawRequest { body: "{}".into(), ..raw }).signature_status, "only a token");
    assert_description_contains(
        &analyze(&build_bearer_request("none", &claims, |_| Vec::new())).signature_status,
        "only a token",
    );

    let key = SigningKey::from_bytes(&[3; 32]);
    let raw = build_bearer_request("EdDSA", &claims, |signed| key.sign(signed.as_bytes()).to_bytes().to_vec());
    assert_description_contains(
        &detect_with_secret(&raw, Some(&format!("whpk_{}", hex::encode(key.verifying_key())))),
        "verifies (JWT)",
    );
    assert_description_contains(&analyze(&raw).signature_status, "the public key is not known");
}
