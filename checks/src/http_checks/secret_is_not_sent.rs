//! Whether a request discloses the signing secret.

use super::assertions::wait_for_retry_outcome;
use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{SecretExposure, UnverifiableReason};
use crate::scenario::Scenario;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "secret-is-not-sent",
    title: "No request contains the signing secret",
    probe: "The URL, headers and body of every request of the run are searched, a retry among them, also for the secret \
            in base64, hex and escaped forms.",
    rule: &[
        (Outcome::Pass, "none contains it"),
        (Outcome::Warn, "it is sent in place of a signature"),
        (Outcome::Fail, "it is sent beside a signature"),
        (Outcome::Inconclusive, "requests are signed with a secret that hookproof does not know"),
        (Outcome::NotApplicable, "there is no secret, or it is a public key"),
    ],
    basis: "Standard Webhooks, \"Signature scheme\"",
    advice: "Use the secret only as the key of the signature. Whoever sees one request that holds it can forge any other.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, healthy) = (context.history, context.query_without_evidence(CheckContext::get_healthy_request)?);
    match healthy.secret_exposure {
        None if healthy.signature_status.is_present() => {
            return Err(Inconclusive::new("the secret is not known", UnverifiableReason::NoSecret.get_hint()));
        }
        None => return Ok(Verdict::not_applicable("the producer has no secret")),
        Some(SecretExposure::PublicKey) => return Ok(Verdict::not_applicable("hookproof knows only the public key")),
        Some(_) => {}
    }
    let attempts = history
        .deliveries
        .iter()
        .flat_map(|delivery| delivery.iter_requests().map(move |request| (Some(delivery), request)));
    let requests: Vec<_> =
        attempts.chain(history.handshakes.iter().map(|handshake| (None, &handshake.request))).collect();
    let mut ambiguous_location = None;
    for (delivery, request) in &requests {
        match &request.secret_exposure {
            Some(SecretExposure::Found(location)) => {
                delivery.map(|delivery| context.add_evidence(delivery));
                return Ok(match healthy.signature_status.is_present() {
                    true => Verdict::fail(format!("the secret is sent in {location}, so its signature proves nothing")),
                    false => Verdict::warn(format!("the secret is sent in {location}, in place of a signature"))
                        .with_advice("Send an HMAC of the body and a timestamp, and keep its key to both ends."),
                });
            }
            Some(SecretExposure::Ambiguous(location)) => ambiguous_location = Some(location),
            _ => {}
        }
    }
    context.query_without_evidence(|context| {
        wait_for_retry_outcome(context, context.get_delivery(&Scenario::one_500())?)
    })?;
    if healthy.signature_status.get_unverified_location().is_some() {
        return Err(Inconclusive::new(
            "no signature verifies, so the producer's secret may not be the one that was searched for",
            "Correct what `signature-verifies` reports first.",
        ));
    }
    match ambiguous_location {
        Some(location) => Err(Inconclusive::new(
            format!("the secret is in {location}, but it is so short that this may be a coincidence"),
            "Use a secret of 12 characters or more.",
        )),
        None => {
            Ok(Verdict::pass(format!("none of the {} requests that were analysed contains the secret", requests.len())))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;
    use crate::request::fixtures::{SECRET, analyze_with, build_post, build_standard_webhook};
    use crate::request::{RawRequest, RequestOverrides};
    use crate::testing::{assert_verdict, build_delivery, build_run};

    fn build_history(secret: Option<&str>, first: &RawRequest, retry: &RawRequest) -> History {
        let analyze = |raw| analyze_with(raw, secret, &RequestOverrides::default());
        build_run([
            build_delivery("200", &[]).with_requests([analyze(first)]),
            build_delivery("500,200", &[1.0]).with_requests([analyze(first), analyze(retry)]),
        ])
    }

    #[test]
    fn secret_beside_a_signature_fails_even_in_a_retry() {
        let signed = build_standard_webhook(SECRET, "msg_1", "{}");
        assert_verdict(&CHECK, &build_history(Some(SECRET), &signed, &signed), Outcome::Pass, "none of the 3 requests");
        let leaking = build_standard_webhook(SECRET, "msg_1", &format!(r#"{{"key":"{SECRET}"}}"#));
        assert_verdict(&CHECK, &build_history(Some(SECRET), &signed, &leaking), Outcome::Fail, "in the body");
    }

    #[test]
    fn secret_as_a_token_warns() {
        let request = build_post(&[("x-hook-token", SECRET)], "{}");
        assert_verdict(&CHECK, &build_history(Some(SECRET), &request, &request), Outcome::Warn, "x-hook-token");
    }

    #[test]
    fn unknown_or_short_secret_decides_nothing() {
        let (signed, plain) = (build_standard_webhook(SECRET, "msg_1", "{}"), build_post(&[], r#"{"mode":"test"}"#));
        assert_verdict(&CHECK, &build_history(None, &signed, &signed), Outcome::Inconclusive, "--secret");
        assert_verdict(
            &CHECK,
            &build_history(Some("whsec_b3RoZXItb3RoZXItb3RoZXI="), &signed, &signed),
            Outcome::Inconclusive,
            "no signature verifies",
        );
        assert_verdict(&CHECK, &build_history(None, &plain, &plain), Outcome::NotApplicable, "no secret");
        assert_verdict(&CHECK, &build_history(Some("test"), &plain, &plain), Outcome::Inconclusive, "coincidence");
    }
}
