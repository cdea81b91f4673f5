//! RFC 9421's components, with each line of the base written out as section 2 prescribes.

use super::*;
use crate::redact::Redactor;
use crate::request::{AnalysisContext, Request};

fn sign_components(mut raw: RawRequest, lines: &[(&str, &str)]) -> RawRequest {
    let input = format!("({})", lines.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" "));
    let base = lines.iter().fold(String::new(), |base, (name, value)| format!("{base}{name}: {value}\n"));
    let tag = BASE64_STANDARD.encode(compute_hmac_sha256(SECRET, format!("{base}\"@signature-params\": {input}")));
    raw.headers.extend([("signature-input".into(), format!("s={input}")), ("signature".into(), format!("s=:{tag}:"))]);
    raw
}

#[test]
fn each_component_parameter_is_applied() {
    let headers = [("x-map", "a=1,   b=(x  y), c"), ("x-list", "one,  two"), ("x-list", "3"), ("host", "H.Example:80")];
    let mut raw = RawRequest { target: "/hook?n%C3%A9+e=a+b%0A~&z=".into(), ..build_post(&headers, BODY) };
    raw.trailers.push(("x-list".into(), "late".into()));
    for line in [
        (r#""x-map";sf"#, "a=1, b=(x y), c"),
        (r#""x-map";key="b""#, "(x y)"),
        (r#""x-map";key="c""#, "?1"),
        (r#""x-list""#, "one,  two, 3"),
        (r#""x-list";sf"#, "one, two, 3"),
        (r#""x-list";bs"#, ":b25lLCAgdHdv:, :Mw==:"),
        (r#""x-list";tr"#, "late"),
        (r#""@query-param";name="n%C3%A9%20e""#, "a%20b%0A%7E"),
        (r#""@query-param";name="z""#, ""),
        (r#""@authority""#, "h.example"),
    ] {
        assert_description_contains(
            &analyze(&sign_components(raw.clone(), &[line])).signature_status,
            "verifies (RFC 9421)",
        );
        assert_description_contains(
            &analyze(&sign_components(raw.clone(), &[(line.0, "other")])).signature_status,
            "does not verify",
        );
    }
    assert_description_contains(
        &analyze(&sign_components(raw, &[(r#""x-list";new"#, "")])).signature_status,
        "one of its components",
    );
}

#[test]
fn signed_url_is_recovered_from_a_tunnel_or_absolute_form() {
    let url = "https://t.example/in/hook?a=1";
    let lines = [(r#""@target-uri""#, url), (r#""@authority""#, "t.example"), (r#""@path""#, "/in/hook")];
    let (overrides, redactor) = (&RequestOverrides::default(), &Redactor::default());
    let context = AnalysisContext {
        secret: Some(SECRET),
        endpoint_id: None,
        origin: "https://t.example/in",
        marker_prefix: "",
        overrides,
        redactor,
    };
    let mac = Hmac::<sha1::Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
    let twilio = BASE64_STANDARD.encode(mac.chain_update(url).finalize().into_bytes());
    for host in ["t.example", "127.0.0.1:9000"] {
        for target in ["/in/hook?a=1", "/hook?a=1", url] {
            let raw = RawRequest {
                target: target.into(),
                ..build_post(&[("host", host), ("x-twilio-signature", &twilio)], "")
            };
            assert_eq!(
                Request::analyze(&sign_components(raw, &lines), context).signature_status.verified_signatures().len(),
                2,
                "{host} {target}"
            );
        }
    }
}

#[test]
fn legacy_digest_covers_the_body_and_unknown_digest_is_unverifiable() {
    let detect = |name: &str, digest: &str, body| {
        analyze(&sign_components(build_post(&[(name, digest)], body), &[(&format!("\"{name}\""), digest)]))
            .signature_status
    };
    let legacy_digest = format!("SHA-256={}", BASE64_STANDARD.encode(Sha256::digest(BODY)));
    assert!(detect("digest", &legacy_digest, BODY).verified_signatures()[0].covers_body);
    assert_description_contains(&detect("digest", &legacy_digest, "{}"), "is not the body's");
    assert_description_contains(&detect("content-digest", "crc32c=:AAAAAA==:", BODY), "lacks its algorithm");
}

#[test]
fn a_digest_is_of_the_encoded_body_under_the_algorithm_that_it_names() {
    for (name, algorithm, digest_input, expected_text) in [
        ("content-digest", "sha-256", "compressed", "verifies (RFC 9421)"),
        ("content-digest", "sha-256", BODY, "before Content-Encoding"),
        ("repr-digest", "sha-256", BODY, "before Content-Encoding"),
        ("unencoded-digest", "sha-256", BODY, "verifies (RFC 9421)"),
        ("content-digest", "sha-512", "compressed", "is not the body's"),
    ] {
        let digest = format!("{algorithm}=:{}:", BASE64_STANDARD.encode(Sha256::digest(digest_input)));
        let raw = RawRequest { decompressed_body: Some(BODY.into()), ..build_post(&[(name, &digest)], "compressed") };
        assert_description_contains(
            &analyze(&sign_components(raw, &[(&format!("\"{name}\""), &digest)])).signature_status,
            expected_text,
        );
    }
}

#[test]
fn an_expired_signature_is_rejected() {
    for (parameters, expected_text) in [
        ("created=1799999990;expires=1800000000", "verifies (RFC 9421)"),
        ("created=1799999900;expires=1799999960", "rejects it: its `expires` is 40 s in the past"),
        ("expires=1799999960", "rejects it: its `expires`"),
        ("created=1800000000;expires=1799999960", "`expires` is before its `created`"),
        ("created=1800000000000", "not a Unix time in whole seconds"),
    ] {
        let input = format!("();{parameters}");
        let tag = BASE64_STANDARD.encode(compute_hmac_sha256(SECRET, format!("\"@signature-params\": {input}")));
        let raw = build_post(&[("signature-input", &format!("s={input}")), ("signature", &format!("s=:{tag}:"))], "");
        assert_description_contains(&analyze(&set_received_at(raw, 0)).signature_status, expected_text);
    }
}

#[test]
fn a_time_in_the_query_counts_only_if_it_is_signed() {
    let raw = RawRequest { target: format!("/hook?ts={NOW}&a=1"), ..build_post(&[], BODY) };
    for (line, is_signed) in [
        ((r#""@query""#, &*format!("?ts={NOW}&a=1")), true),
        ((r#""@query-param";name="ts""#, NOW), true),
        ((r#""@query-param";name="a""#, "1"), false),
    ] {
        assert_eq!(
            analyze(&sign_components(raw.clone(), &[line])).signature_status.get_signed_time().is_some(),
            is_signed,
            "{line:?}"
        );
    }
}
