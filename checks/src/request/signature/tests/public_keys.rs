//! RFC 9421's public-key algorithms, against signatures that `openssl pkeyutl -sign` made with temporary keys.

use crate::request::RequestOverrides;
use crate::request::fixtures::*;

#[derive(serde::Deserialize)]
struct Vector {
    alg: String,
    key: String,
    signature: String,
    der: Option<String>,
}

fn load_vectors() -> Vec<Vector> {
    serde_json::from_str(include_str!("made_by_openssl.json")).unwrap()
}

#[track_caller]
fn assert_description_contains(parameters: &str, signature: &str, key: &str, expected_text: &str) {
    let (input, signature) = (format!(r#"s=("@method");{parameters}"#), format!("s=:{signature}:"));
    let raw = build_post(&[("signature-input", &input), ("signature", &signature)], "{}");
    let description = analyze_with(&raw, Some(key), &RequestOverrides::default()).signature_status.to_string();
    assert!(description.contains(expected_text), "{parameters}: {description}");
}

#[test]
fn each_algorithm_verifies_or_mismatches_with_its_key() {
    for Vector { alg, key, signature, der } in load_vectors() {
        let signed = format!(r#"created={NOW};alg="{alg}""#);
        assert_description_contains(&signed, &signature, &key, &format!("verifies (RFC 9421): {alg}"));
        assert_description_contains(&signed.replace(NOW, "1"), &signature, &key, "does not verify");
        der.iter().for_each(|der| assert_description_contains(&signed, der, &key, "it is in DER"));
    }
}

#[test]
fn wrong_key_type_is_not_a_mismatch() {
    let vectors = load_vectors();
    for Vector { alg, signature, .. } in &vectors {
        let others = vectors
            .iter()
            .filter(|other| other.alg != *alg && !(alg.starts_with("rsa") && other.alg.starts_with("rsa")));
        for key in others.map(|other| &*other.key).chain([SECRET]) {
            assert_description_contains(
                &format!(r#"created={NOW};alg="{alg}""#),
                signature,
                key,
                "the public key is not known",
            );
        }
    }
}

#[test]
fn unknown_or_unspecified_algorithm_is_not_a_mismatch() {
    let rsa = load_vectors().pop().unwrap();
    for parameters in ["created=1", r#"alg="ml-dsa-44""#] {
        assert_description_contains(parameters, &rsa.signature, &rsa.key, "lacks its algorithm");
    }
}
