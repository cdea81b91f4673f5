//! Whether a delivery carries a signature at all.

use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{SignatureStatus, UnverifiableReason};
use crate::signing::list_requests;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "signature-present",
    title: "Deliveries are signed",
    probe: "One event is accepted, and it and every other request of the run are searched for a signature.",
    rule: &[
        (Outcome::Pass, "each request has a recognisable signature"),
        (Outcome::Warn, "a value has the format of a signature, but its scheme is unknown"),
        (Outcome::Fail, "a request has no signature, an empty one, or only a token"),
    ],
    basis: "Standard Webhooks, \"Signature scheme\"",
    advice: "Sign each request's id, timestamp and body with the endpoint's secret, as Standard Webhooks describes.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.get_healthy_request()?;
    let signature_status = &healthy.signature_status;
    // A header of an unknown scheme may not be a signature, so its absence from other requests is not a failure.
    if signature_status.is_present()
        && !matches!(signature_status, SignatureStatus::Unknown { .. })
        && let Some(unsigned) =
            list_requests(context.history, healthy).find(|other| !other.request.signature_status.is_present())
    {
        return Ok(unsigned.create_failure(context, &unsigned.request.signature_status));
    }
    Ok(match signature_status {
        SignatureStatus::None | SignatureStatus::Token { .. } => Verdict::fail(signature_status.to_string()),
        SignatureStatus::Empty { .. } => Verdict::fail(signature_status.to_string()).with_advice(format!(
            "The producer may have no secret to sign with. {}",
            UnverifiableReason::NoSecret.get_hint()
        )),
        SignatureStatus::Unknown { unverifiable_reason: reason, .. } => {
            Verdict::warn(signature_status.to_string()).with_advice(reason.get_hint())
        }
        SignatureStatus::Recognised { location, .. } | SignatureStatus::Mismatch { location, .. } => {
            Verdict::pass(format!("signed in {location}")).with_evidence(signature_status)
        }
        SignatureStatus::NonStandardKey { .. } | SignatureStatus::Verified { .. } => {
            let headers: Vec<_> =
                signature_status.verified_signatures().iter().map(|signature| signature.header.as_str()).collect();
            Verdict::pass(format!("signed in header {}", headers.join(", "))).with_evidence(signature_status)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::scenario::REDIRECT_PATH_SUFFIX;
    use crate::testing::*;

    #[test]
    fn passes_on_a_known_scheme_whether_or_not_it_verifies() {
        for secret in [SECRET, "whsec_b3RoZXI="] {
            assert_verdict(
                &CHECK,
                &create_history_with_request(&build_standard_webhook(secret, "m1", "{}")),
                Outcome::Pass,
                "signed in",
            );
        }
    }

    #[test]
    fn warns_of_an_unknown_scheme() {
        let history = create_history_with_request(&build_post(&[("x-signature", &sign_as_hex("other"))], "{}"));
        assert_verdict(&CHECK, &history, Outcome::Warn, "[signature]");
    }

    #[test]
    fn fails_on_nothing_an_empty_header_or_a_token() {
        for (header, expected_text) in
            [(("accept", "*/*"), "no signature"), (("x-signature", ""), "empty"), (("x-token", SECRET), "only a token")]
        {
            assert_verdict(
                &CHECK,
                &create_history_with_request(&build_post(&[header], "{}")),
                Outcome::Fail,
                expected_text,
            );
        }
    }

    #[test]
    fn fails_if_a_retry_or_another_event_is_unsigned() {
        let [signed, unsigned] = [build_standard_webhook(SECRET, "m1", "{}"), build_post(&[], "{}")];
        let history = create_history_with_retries(&[&signed, &unsigned]);
        assert_verdict(&CHECK, &history, Outcome::Fail, "on attempt 2 of an event: no signature");
        let mut history = create_history_with_request(&signed);
        history.deliveries.push(build_canary(5.0).with_requests([analyze(&unsigned)]));
        assert_verdict(&CHECK, &history, Outcome::Fail, "on a later event: no signature");
    }

    #[test]
    fn ignores_pings_and_followed_redirects() {
        let signed = build_standard_webhook(SECRET, "m1", "{}");
        let ping = RawRequest { method: "GET".into(), ..build_post(&[], "") };
        let redirected = RawRequest { target: format!("/hook{REDIRECT_PATH_SUFFIX}"), ..build_post(&[], "{}") };
        assert_verdict(
            &CHECK,
            &create_history_with_retries(&[&signed, &ping, &redirected]),
            Outcome::Pass,
            "signed in",
        );
    }

    #[test]
    fn is_inconclusive_without_a_delivery() {
        assert_verdict(&CHECK, &build_run([]), Outcome::Inconclusive, "before this probe ran");
    }
}
