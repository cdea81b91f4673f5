//! Correctly computed signatures that an official library rejects, and unusual ones that it accepts.

use super::*;

const STANDARD_KEY: &str = "0123456789abcdef0123456789abcdef";

/// `template` is the signature header, with `{}` for the signature.
fn create_standard_request(timestamp: &str, template: &str) -> RawRequest {
    let signature = BASE64_STANDARD.encode(compute_hmac_sha256(STANDARD_KEY, format!("m1.{timestamp}.{BODY}")));
    let header = template.replace("{}", &signature).replace("{unpadded}", signature.trim_end_matches('='));
    build_post(&[("webhook-id", "m1"), ("webhook-timestamp", timestamp), ("webhook-signature", &header)], BODY)
}

#[test]
fn each_standard_webhooks_rejection_is_named() {
    for (timestamp, template, expected_text) in [
        ("1800000000000", "v1,{}", "webhook-timestamp is in milliseconds"),
        ("2027-01-15T08:00:00Z", "v1,{}", "webhook-timestamp is in RFC 3339"),
        ("1800000000.5", "v1,{}", "not a Unix time in whole seconds"),
        ("01800000000", "v1,{}", "not a Unix time in whole seconds"),
        (NOW, "v1,{unpadded}", "lacks the `=` padding"),
        (NOW, "v1,b2xk,v1,{}", "separated by spaces"),
        (NOW, "v1,{}, v1,b2xk", "separated by spaces"),
        (NOW, "v1={}", "lacks the prefix `v1,`"),
        (NOW, "v1,b2xk v1,{}", "verifies (Standard Webhooks)"),
        (NOW, "v2,{} v1,{}", "verifies (Standard Webhooks)"),
    ] {
        assert_description_contains(
            &analyze(&create_standard_request(timestamp, template)).signature_status,
            expected_text,
        );
    }
    let mut raw = create_standard_request(NOW, "v1,{}");
    raw.trailers = raw.headers.split_off(2);
    assert_description_contains(&analyze(&raw).signature_status, "webhook-signature is a trailer");
}

#[test]
fn a_second_valid_signature_does_not_hide_a_rejection() {
    let mut raw = create_standard_request("1800000000000", "v1,{}");
    raw.headers.push(("x-signature".into(), sign_as_hex(BODY)));
    assert_description_contains(&analyze(&raw).signature_status, "in milliseconds");
}

#[test]
fn standard_rules_do_not_apply_to_other_header_names() {
    let mut raw = set_received_at(create_standard_request("1800000000000", "v1,b2xk,v1,{unpadded}"), 3600);
    raw.headers.iter_mut().for_each(|(name, _)| name.insert_str(0, "x-acme-"));
    assert_description_contains(&analyze(&raw).signature_status, "x-acme-webhook-signature verifies: ");
}

#[test]
fn stripe_requires_lower_case_hex_and_a_recent_timestamp_in_its_header() {
    let signature = sign_as_hex(&format!("{NOW}.{BODY}"));
    for (header, age_seconds, expected_text) in [
        (format!("t={NOW},v1={signature},v0=00"), 300, "verifies (Stripe's scheme)"),
        (format!("v1={signature},t={NOW}"), -3600, "verifies (Stripe's scheme)"),
        (format!("t={NOW},v1={signature}"), 301, "rejects it: `t=` is"),
        (format!("t={NOW},v1={}", signature.to_uppercase()), 0, "upper-case"),
        (format!("t={NOW},v1={signature},v1"), 0, "without `=`"),
        (format!("v1={signature}"), 0, "no `t=`"),
        (format!("ts={NOW},v1={signature}"), 0, "no `t=`"),
        (format!("t={NOW}, v1={signature}"), 0, "separated by commas"),
        (format!("t=1800000001,v1={signature}"), 0, "a time other than"),
    ] {
        let raw = build_post(&[("x-timestamp", NOW), ("stripe-signature", &header)], BODY);
        assert_description_contains(&analyze(&set_received_at(raw, age_seconds)).signature_status, expected_text);
    }
}

#[test]
fn github_and_slack_compare_text() {
    let upper_case = format!("sha256={}", sign_as_hex(BODY).to_uppercase());
    assert_description_contains(&detect_in_headers(&[("x-hub-signature-256", &upper_case)]), "upper-case");
    for (timestamp, expected_text) in [(NOW, "verifies (Slack's scheme)"), ("1800000000000", "in milliseconds")] {
        let signature = format!("v0={}", sign_as_hex(&format!("v0:{timestamp}:{BODY}")));
        assert_description_contains(
            &detect_in_headers(&[("x-slack-request-timestamp", timestamp), ("x-slack-signature", &signature)]),
            expected_text,
        );
    }
}

#[test]
fn twilio_follows_its_settings_header_ignores_the_port_and_checks_the_body_digest() {
    use aws_lc_rs::hmac::{HMAC_SHA1_FOR_LEGACY_USE_ONLY as SHA1, HMAC_SHA256 as SHA256, Key, sign};

    let digest = hex::encode(Sha256::digest(BODY));
    let (with_port, verifies) = ("127.0.0.1:9000", "verifies (Twilio's scheme)");
    for (algorithm, settings, authority, body_digest, expected_text) in [
        (SHA1, "", with_port, &digest, verifies),
        (SHA1, "", "127.0.0.1", &digest, verifies),
        (SHA256, "key=k1,algorithm=HMAC_SHA256", with_port, &digest, verifies),
        (SHA256, "", with_port, &digest, "it uses HMAC-SHA256, not HMAC-SHA1"),
        (SHA1, "algorithm=HMAC_SHA256", with_port, &digest, "it uses HMAC-SHA1, not HMAC-SHA256"),
        (SHA1, "algorithm=HMAC_MD5", with_port, &digest, "names an algorithm other than"),
        (SHA1, "", with_port, &hex::encode(Sha256::digest("other")), "bodySHA256"),
        (SHA1, "", with_port, &digest.to_uppercase(), "bodySHA256"),
    ] {
        let target = format!("/hook?bodySHA256={body_digest}");
        let tag = sign(&Key::new(algorithm, SECRET.as_bytes()), format!("http://{authority}{target}").as_bytes());
        let signature = BASE64_STANDARD.encode(tag);
        let headers = [("x-twilio-signature", &*signature), ("x-twilio-webhooks-signature-settings", settings)];
        let status = analyze(&RawRequest { target, ..build_post(&headers, BODY) }).signature_status;
        assert_description_contains(&status, expected_text);
        assert_eq!(status.get_inconclusive_reason().is_none(), expected_text == verifies, "{status}");
    }
}
