//! Whether the signature holds for text that serialisers write in different ways.

use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{SignatureStatus, UnverifiableReason};
use crate::scenario::Scenario;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "signs-awkward-payloads",
    title: "The signature verifies for non-ASCII and escaped text",
    probe: "An event's `{{text}}` has accents, an astral character, `<>&/` and U+2028.",
    rule: &[
        (Outcome::Pass, "the signature verifies"),
        (Outcome::Fail, "a plain payload verifies and this one doesn't"),
        (Outcome::Inconclusive, "not even a plain payload could be verified"),
        (Outcome::NotApplicable, "the body is unsigned, or `{{text}}` does not reach it"),
    ],
    basis: "Standard Webhooks, \"Signature scheme\"",
    advice: "Serialise the body once, as UTF-8 bytes. Sign those bytes, count them for Content-Length, and send them.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let plain = &context.get_healthy_request()?.signature_status;
    if !plain.covers_body() {
        return match plain.get_inconclusive_reason() {
            Some((reason, hint)) => Err(Inconclusive::new(format!("a plain payload is not verified: {reason}"), hint)),
            None => Ok(Verdict::not_applicable("the body is not signed")),
        };
    }
    let request = context.get_first_request(&Scenario::with_edge_case_text())?;
    Ok(match (request.signature_status.find_missing_header(plain), &request.signature_status) {
        (None, signature_status) if request.has_edge_case_text && !signature_status.covers_body() => {
            Verdict::fail("the signature covers a plain payload, but not one with edge-case text")
                .with_evidence(signature_status)
        }
        (None, _) if request.has_edge_case_text => {
            Verdict::pass("the signature verifies on a payload with edge-case text too")
        }
        (None, _) => Verdict::not_applicable("the payload does not carry `{{text}}`"),
        (
            Some(_),
            SignatureStatus::Unknown { unverifiable_reason: reason, .. }
            | SignatureStatus::Recognised { unverifiable_reason: reason, .. },
        ) if *reason != UnverifiableReason::UnknownScheme => {
            return Err(Inconclusive::new(request.signature_status.to_string(), reason.get_hint()));
        }
        (Some(header), _) if !request.has_edge_case_text && request.framing_errors.is_empty() => {
            return Err(Inconclusive::new(
                format!("{header} did not verify on a second event, which does not carry the edge-case text"),
                "Check that every subscription signs with the same secret, and put `{{text}}` in the payload.",
            ));
        }
        (Some(header), signature_status) => {
            let verdict =
                Verdict::fail(format!("{header} verifies on a plain payload, but not on one with edge-case text"));
            request.framing_errors.iter().fold(verdict.with_evidence(signature_status), Verdict::with_evidence)
        }
    })
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::history::History;
    use crate::request::fixtures::*;
    use crate::request::{EDGE_CASE_TEXT, RawRequest};
    use crate::testing::*;

    fn build_signed_request(body: &str, message: &str) -> RawRequest {
        build_post(&[("host", "127.0.0.1:9000"), ("x-signature", &sign_as_hex(message))], body)
    }

    fn build_history(edge_case_request: &RawRequest) -> History {
        let mut history = create_history_with_request(&build_signed_request("plain", "plain"));
        history.deliveries.push(
            build_scenario_delivery(Scenario::with_edge_case_text(), &[]).with_requests([analyze(edge_case_request)]),
        );
        history
    }

    #[test]
    fn passes_when_the_bytes_sent_are_signed() {
        assert_verdict(
            &CHECK,
            &build_history(&build_signed_request(EDGE_CASE_TEXT, EDGE_CASE_TEXT)),
            Outcome::Pass,
            "verifies",
        );
    }

    #[test]
    fn fails_when_another_serialization_is_signed() {
        let history = build_history(&build_signed_request(EDGE_CASE_TEXT, &EDGE_CASE_TEXT.replace('/', "\\/")));
        assert_verdict(&CHECK, &history, Outcome::Fail, "x-signature verifies on a plain payload");
    }

    #[test]
    fn wrong_body_digest_of_the_edge_case_payload_fails() {
        let sign_digest = |body: &str, digest_input: &str| {
            let target = format!("/hook?bodySHA256={}", hex::encode(Sha256::digest(digest_input)));
            RawRequest {
                target: target.clone(),
                ..build_signed_request(body, &format!("http://127.0.0.1:9000{target}"))
            }
        };
        let mut history = create_history_with_request(&sign_digest("plain", "plain"));
        history.deliveries.push(
            build_scenario_delivery(Scenario::with_edge_case_text(), &[])
                .with_requests([analyze(&sign_digest(EDGE_CASE_TEXT, "?"))]),
        );
        assert_verdict(&CHECK, &history, Outcome::Fail, "covers a plain payload");
    }

    #[test]
    fn payload_without_the_edge_case_text_is_not_decided() {
        assert_verdict(
            &CHECK,
            &build_history(&build_signed_request("plain", "plain")),
            Outcome::NotApplicable,
            "does not carry",
        );
        assert_verdict(
            &CHECK,
            &build_history(&build_signed_request("plain", "other")),
            Outcome::Inconclusive,
            "same secret",
        );
    }

    #[test]
    fn requires_a_plain_payload_that_verifies() {
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&[], "{}")),
            Outcome::NotApplicable,
            "not signed",
        );
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_signed_request("plain", "other")),
            Outcome::Inconclusive,
            "[signature]",
        );
    }
}
