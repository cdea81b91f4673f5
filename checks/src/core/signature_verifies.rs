//! Whether a receiver that holds the secret can verify the signature.

use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{Request, SignatureStatus, UnverifiableReason, VerifiedSignature};
use crate::signing::clock::{TimeViolationCause, attribute_violation};
use crate::signing::list_requests;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "signature-verifies",
    title: "The signature verifies against the bytes sent",
    probe: "Each form of the key, signed layout, hash and encoding is tried on an accepted request, and on every \
            other signed request of the run.",
    rule: &[
        (Outcome::Pass, "one of them verifies and covers the body, and the scheme's official library would accept it"),
        (
            Outcome::Warn,
            "the request has Standard Webhooks headers, but another key or the obsolete `v1a`; or a remote \
                 producer's clock is too far from this machine's",
        ),
        (
            Outcome::Fail,
            "the known secret does not verify a declared or standard scheme, a variant of the body or key that \
                 does verify shows why, the official library would reject it, it has expired, or the body is not \
                 signed",
        ),
        (Outcome::Inconclusive, "the secret, the scheme or the endpoint id is unknown"),
        (Outcome::NotApplicable, "the request is unsigned"),
    ],
    basis: "Standard Webhooks, \"Signature scheme\"; RFC 9421 section 7.2.8; each scheme's official library",
    advice: "Serialise the body once, sign those bytes with the endpoint's secret as the scheme says, and send \
                 the same bytes.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.get_healthy_request()?;
    let verdict = evaluate_request(healthy)?;
    if !matches!(verdict.outcome, Outcome::Pass | Outcome::Warn) {
        return Ok(verdict);
    }
    for other in list_requests(context.history, healthy) {
        if let Some(error) = find_regression(healthy, other.request) {
            return Ok(other.create_failure(context, error));
        }
    }
    evaluate_times(context, healthy).unwrap_or(Ok(verdict))
}

/// Evaluates everything but the signed time.
fn evaluate_request(request: &Request) -> EvaluationResult {
    let signature_status = &request.signature_status;
    Ok(match signature_status {
        SignatureStatus::None | SignatureStatus::Empty { .. } | SignatureStatus::Token { .. } => {
            Verdict::not_applicable("there is no signature to verify")
        }
        SignatureStatus::Unknown { unverifiable_reason: reason, .. }
        | SignatureStatus::Recognised { unverifiable_reason: reason, .. } => {
            return Err(Inconclusive::new(signature_status.to_string(), reason.get_hint()));
        }
        SignatureStatus::Mismatch { cause: Some(_), scheme: Some(_), .. } => Verdict::fail(
            signature_status.to_string(),
        )
        .with_advice("Correct the cause that is named, or sign the bytes sent with the scheme's official library."),
        SignatureStatus::Mismatch { .. } => Verdict::fail(signature_status.to_string()),
        SignatureStatus::NonStandardKey { .. } => Verdict::warn(signature_status.to_string())
            .with_advice("Key the HMAC with the base64-decoded part after whsec_, as the standard's libraries do."),
        SignatureStatus::Verified { .. } if has_unsigned_body(request) => match signature_status
            .get_inconclusive_reason()
        {
            Some((reason, hint)) => {
                return Err(Inconclusive::new(format!("no verified signature covers the body, and {reason}"), hint));
            }
            None => Verdict::fail("the body is not signed, so the signature stays valid if it is changed")
                .with_evidence(signature_status)
                .with_advice(
                    "Sign the body. Under RFC 9421, send `Content-Digest` and add it to the covered components.",
                ),
        },
        SignatureStatus::Verified { verified_signatures, .. }
            if verified_signatures.iter().all(VerifiedSignature::is_obsolete) =>
        {
            Verdict::warn(signature_status.to_string())
                .with_advice("Sign with `v2a`: the official Standard Webhooks libraries do not verify `v1a`.")
        }
        SignatureStatus::Verified { verified_signatures, .. } => {
            verified_signatures.iter().skip(1).fold(Verdict::pass(signature_status.to_string()), Verdict::with_evidence)
        }
    })
}

fn has_unsigned_body(request: &Request) -> bool {
    request.body_bytes > 0 && !request.signature_status.covers_body()
}

/// Describes how the signature of `other` is worse than that of `healthy`. A missing one is for `signature-present`.
fn find_regression(healthy: &Request, other: &Request) -> Option<String> {
    match (&healthy.signature_status, &other.signature_status) {
        (_, signature_status) if !signature_status.is_present() => None,
        (
            _,
            SignatureStatus::Unknown { unverifiable_reason: reason, .. }
            | SignatureStatus::Recognised { unverifiable_reason: reason, .. },
        ) if *reason != UnverifiableReason::UnknownScheme => None,
        (_, signature_status @ SignatureStatus::Mismatch { .. })
        | (SignatureStatus::Verified { .. }, signature_status @ SignatureStatus::NonStandardKey { .. }) => {
            Some(signature_status.to_string())
        }
        (expected, actual) => match actual.find_missing_header(expected) {
            Some(header) => Some(format!("{header} does not verify, though it does on the first event")),
            None => has_unsigned_body(other).then(|| "the body is not signed".to_owned()),
        },
    }
}

/// Returns a verdict if any request arrived outside its signature's validity period.
fn evaluate_times<'h>(context: &CheckContext<'h>, healthy: &'h Request) -> Option<EvaluationResult> {
    let violations = list_requests(context.history, healthy).filter_map(|observed| {
        let violation = observed.request.signature_status.get_time_violation()?;
        Some((observed, violation, attribute_violation(context.history, healthy, observed, violation)))
    });
    let (observed, violation, attribution) =
        violations.min_by_key(|(.., attribution)| *attribution != Ok(TimeViolationCause::Producer))?;
    let summary = format!("a receiver rejects {}: {}", observed.cite_as_evidence(context), violation.description);
    Some(attribution.map(|attribution| match attribution {
        TimeViolationCause::Producer => {
            Verdict::fail(summary).with_advice("Sign each attempt with the current Unix time, which has no time zone.")
        }
        TimeViolationCause::ClockSkew => Verdict::warn(summary).with_advice(
            "Synchronise the clocks of this machine and the producer's. If they agree, the producer signs a \
                 local or old time.",
        ),
    }))
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;
    use crate::history::{History, WarpStatus};
    use crate::request::RequestOverrides;
    use crate::request::fixtures::*;
    use crate::testing::*;
    use crate::time::TimeRange;

    #[test]
    fn outcome_depends_on_the_key_with_standard_headers() {
        let as_text = format!("whsec_{}", BASE64_STANDARD.encode(SECRET));
        for (secret, outcome, expected_text) in [
            (SECRET, Outcome::Pass, "HMAC-SHA256 of {id}.{timestamp}.{body}"),
            (&as_text, Outcome::Warn, "the secret as text"),
            ("whsec_b3RoZXI=", Outcome::Fail, "does not verify"),
        ] {
            assert_verdict(
                &CHECK,
                &create_history_with_request(&build_standard_webhook(secret, "m1", "{}")),
                outcome,
                expected_text,
            );
        }
    }

    #[test]
    fn custom_header_fails_only_with_a_diagnosed_mismatch() {
        let create_history =
            |signed| create_history_with_request(&build_post(&[("x-signature", &sign_as_hex(signed))], "[1, 2]"));
        assert_verdict(&CHECK, &create_history("[1,2]"), Outcome::Fail, "compact JSON");
        assert_verdict(&CHECK, &create_history("other"), Outcome::Inconclusive, "[signature]");
    }

    fn set_shared_clock(mut history: History) -> History {
        history.config.starts_producer = true;
        history
    }

    #[test]
    fn a_timestamp_outside_the_tolerance_fails_on_a_shared_clock_and_warns_on_a_remote_one() {
        let create_history = |age_seconds| {
            create_history_with_request(&set_received_at(build_standard_webhook(SECRET, "m1", "{}"), age_seconds))
        };
        for (age_seconds, expected_text) in [(5 * 3600, "in the past"), (301, "in the past"), (-301, "in the future")] {
            assert_verdict(&CHECK, &set_shared_clock(create_history(age_seconds)), Outcome::Fail, expected_text);
            assert_verdict(&CHECK, &create_history(age_seconds), Outcome::Warn, "Synchronise the clocks");
        }
        for age_seconds in [-300, 0, 300] {
            let history = set_shared_clock(create_history(age_seconds));
            assert_verdict(&CHECK, &history, Outcome::Pass, "verifies (Standard Webhooks)");
        }
    }

    #[test]
    fn custom_scheme_has_no_timestamp_tolerance() {
        let raw = build_post(&[("x-timestamp", NOW), ("x-signature", &sign_as_hex(&format!("{NOW}.{{}}")))], "{}");
        assert_verdict(
            &CHECK,
            &set_shared_clock(create_history_with_request(&set_received_at(raw, 5 * 3600))),
            Outcome::Pass,
            "verifies",
        );
    }

    #[test]
    fn a_stale_retry_fails_unless_a_stall_or_an_unwarped_clock_explains_it() {
        let create_request =
            |age_seconds| analyze(&set_received_at(build_standard_webhook(SECRET, "m1", "{}"), age_seconds));
        let failing = build_delivery("500", &[400.0]).with_requests([0, 400].map(create_request));
        let history = build_run([build_delivery("200", &[]).with_requests([create_request(0)]), failing]);
        assert_verdict(&CHECK, &history, Outcome::Fail, "rejects attempt 2 of an event: webhook-timestamp is");
        assert_eq!(CHECK.get_verdict(&serialize_round_trip(&history)), CHECK.get_verdict(&history));

        let stalled = History { stalls: vec![TimeRange { from: at(2.0), to: at(401.0) }].into(), ..history.clone() };
        assert_verdict(&CHECK, &stalled, Outcome::Inconclusive, "suspended");
        let mut warped = History { warp: Some(WarpStatus::default()), ..history };
        assert_verdict(&CHECK, &warped, Outcome::Fail, "in the past");
        warped.deliveries.push(build_canary(101.0).with_requests([create_request(100)]));
        assert_verdict(&CHECK, &warped, Outcome::Inconclusive, "without `--warp`");
    }

    #[test]
    fn fails_if_only_the_first_attempt_verifies() {
        let [valid, invalid] = [SECRET, "whsec_b3RoZXI="].map(|secret| build_standard_webhook(secret, "m1", "{}"));
        let history = create_history_with_retries(&[&valid, &valid, &invalid]);
        assert_verdict(&CHECK, &history, Outcome::Fail, "on attempt 3 of an event: header webhook-signature does not");
        let [valid, invalid] =
            ["{}", "other"].map(|message| build_post(&[("x-signature", &sign_as_hex(message))], "{}"));
        let history = create_history_with_retries(&[&valid, &invalid]);
        assert_verdict(&CHECK, &history, Outcome::Fail, "x-signature does not verify");
        assert_verdict(&CHECK, &create_history_with_retries(&[&valid, &valid]), Outcome::Pass, "verifies");
    }

    #[test]
    fn fails_if_a_body_is_sent_and_not_signed() {
        let input = r#"("@method")"#;
        let tag = compute_hmac_sha256(SECRET, format!("\"@method\": POST\n\"@signature-params\": {input}"));
        let (input, signature) = (format!("s={input}"), format!("s=:{}:", BASE64_STANDARD.encode(tag)));
        let headers = [("signature-input", &*input), ("signature", &signature), ("x-signature", &sign_as_hex("other"))];
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&headers[..2], "{}")),
            Outcome::Fail,
            "the body is not signed",
        );
        assert_verdict(&CHECK, &create_history_with_request(&build_post(&headers[..2], "")), Outcome::Pass, "RFC 9421");
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&headers, "{}")),
            Outcome::Inconclusive,
            "x-signature",
        );
    }

    #[test]
    fn v2a_needs_the_endpoint_id() {
        let signer = standardwebhooks::WebhookAsymmetricSigner::new(PRIVATE_KEY).unwrap();
        let signature = signer.sign("ep_1", "m1", NOW.parse().unwrap(), b"{}").unwrap();
        let raw =
            build_post(&[("webhook-id", "m1"), ("webhook-timestamp", NOW), ("webhook-signature", &signature)], "{}");
        let public_key = signer.public_key();
        for (secret, endpoint_id, outcome, expected_text) in [
            (&*public_key, Some("ep_1"), Outcome::Pass, "verifies (Standard Webhooks): Ed25519"),
            (&public_key, Some("ep_2"), Outcome::Fail, "does not verify"),
            (&public_key, None, Outcome::Inconclusive, "capture = { endpoint_id = "),
            (SECRET, Some("ep_1"), Outcome::Inconclusive, "the public key is not known"),
        ] {
            let request = analyze_request(&raw, Some(secret), endpoint_id, &RequestOverrides::default());
            assert_verdict(
                &CHECK,
                &build_run([build_delivery("200", &[]).with_requests([request])]),
                outcome,
                expected_text,
            );
        }
    }

    #[test]
    fn v1a_warns() {
        let signature = SigningKey::from_bytes(&[3; 32]).sign(format!("m1.{NOW}.{{}}").as_bytes());
        let signature = format!("v1a,{}", BASE64_STANDARD.encode(signature.to_bytes()));
        let raw =
            build_post(&[("webhook-id", "m1"), ("webhook-timestamp", NOW), ("webhook-signature", &signature)], "{}");
        let request = analyze_with(&raw, Some(PRIVATE_KEY), &RequestOverrides::default());
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("200", &[]).with_requests([request])]),
            Outcome::Warn,
            "Sign with `v2a`",
        );
    }

    #[test]
    fn does_not_apply_when_unsigned() {
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&[], "{}")),
            Outcome::NotApplicable,
            "no signature",
        );
    }
}
