//! Whether each retry keeps the body, signature and id of the first attempt.

use super::assertions::iter_violations;
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, History, MAX_STORED_REQUESTS, ProtocolViolation, RejectedRequest};
use crate::request::{CandidateRank, Request, SignatureStatus, UnverifiableReason};
use crate::retry_sequence::{SequenceOutcome, wait_for_intervals, wait_for_outcome};
use crate::scenario::Scenario;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-are-intact",
    title: "Every retry has the body, the signature and the id",
    probe: "Every attempt gets 500. Up to twelve attempts are compared with the first.",
    rule: &[
        (Outcome::Pass, "each attempt keeps all of these"),
        (
            Outcome::Fail,
            "an attempt lacks the body, its JSON structure, its Content-Type, a signature that verifies, or \
                 the first one's id",
        ),
        (Outcome::Inconclusive, "the signature can't be verified even on the first attempt"),
        (Outcome::NotApplicable, "the producer never retries"),
    ],
    basis: "Standard Webhooks, \"Webhook metadata\" and \"Signature scheme\"",
    advice: "Build every attempt with the same code, from the stored id and body: a fresh reader, and a fresh signature.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, delivery) = (context.history, context.get_delivery(&Scenario::endless_500())?);
    let first = context.get_first_request(&Scenario::endless_500())?;
    for (index, retry) in delivery.iter_requests().enumerate().skip(1) {
        if let Some(regression) = find_regression(first, retry) {
            return Ok(Verdict::fail(format!("attempt {} {regression}", index + 1)));
        }
    }
    // A sender that is killed during a write leaves one truncated body, so a failure requires two.
    if let Some(truncated) = iter_truncated_retries(history).next() {
        let other = context.get_delivery(&Scenario::one_500());
        if iter_truncated_retries(history).nth(1).is_some() {
            return Ok(Verdict::fail("retries declare a body and don't send it whole").with_evidence(&truncated.reason));
        }
        context.get_retry_outcome(other?, 0)?;
        wait_for_intervals(context, &[delivery], MAX_STORED_REQUESTS - 1)?;
        return Err(Inconclusive::new(
            format!("one retry was rejected: {}", truncated.reason),
            "Run this check again, alone.",
        ));
    }
    let retry_count = delivery.iter_requests().count().saturating_sub(1);
    if retry_count == 0 {
        return match wait_for_outcome(context, delivery)? {
            SequenceOutcome::Stopped(evidence) => {
                Ok(Verdict::not_applicable("the producer never retries a 500").with_evidence(evidence))
            }
            _ => Err(Inconclusive::new("the saved run lacks the retries", "Repeat the run.")),
        };
    }
    let inconclusive = wait_for_intervals(context, &[delivery], MAX_STORED_REQUESTS - 1)?;
    if let Some(inconclusive) =
        inconclusive.filter(|_| history.rejected_requests.iter().any(|rejected| rejected.at >= delivery.triggered_at))
    {
        return Err(inconclusive);
    }
    match delivery.iter_requests().find_map(|request| {
        request
            .signature_status
            .get_inconclusive_reason()
            .filter(|_| request.signature_status.verified_signatures().is_empty())
    }) {
        Some((reason, hint)) => {
            Err(Inconclusive::new(format!("retries keep the body and a signature, but {reason}"), hint))
        }
        None => Ok(Verdict::pass(format!(
            "all {} attempts that were analysed keep the body, signature and id of the first",
            retry_count + 1
        ))),
    }
}

/// Iterates over the truncated requests of events that already had a complete attempt.
fn iter_truncated_retries(history: &History) -> impl Iterator<Item = &RejectedRequest> {
    iter_violations(history, ProtocolViolation::ShortBody).filter(|rejected| {
        let delivery: Option<&Delivery> =
            rejected.attribution.and_then(|attribution| history.get_delivery(attribution.delivery?));
        delivery.and_then(|delivery| delivery.attempts.first()).is_some_and(|first| first.arrived_at < rejected.at)
    })
}

fn find_regression(first: &Request, retry: &Request) -> Option<String> {
    if first.body_bytes > 0 && retry.body_bytes == 0 {
        return Some("has no body".into());
    }
    if has_lost_json_structure(first, retry) {
        return Some("has a body that is truncated or encoded twice".into());
    }
    let has_content_type = |request: &Request| request.headers.iter().any(|(name, _)| name == "content-type");
    if has_content_type(first) && !has_content_type(retry) {
        return Some("has no Content-Type".into());
    }
    if first.signature_status.is_present() && !retry.signature_status.is_present() {
        return Some(format!("has {}", retry.signature_status));
    }
    let is_too_large = matches!(
        retry.signature_status,
        SignatureStatus::Unknown { unverifiable_reason: UnverifiableReason::TooLarge, .. }
            | SignatureStatus::Recognised { unverifiable_reason: UnverifiableReason::TooLarge, .. }
    );
    match retry.signature_status.find_missing_header(&first.signature_status).filter(|_| !is_too_large) {
        Some(header) => Some(format!("lacks a {header} that verifies")),
        None => find_missing_id(first, retry).map(|location| format!("lacks the first one's id in {location}")),
    }
}

/// Whether a JSON object or array has become a JSON string, or a shorter text that does not parse.
fn has_lost_json_structure(first: &Request, retry: &Request) -> bool {
    let parse = |request: &Request| serde_json::from_str::<serde_json::Value>(&request.body);
    // The stored body is an excerpt, so hookproof may have truncated a longer one.
    parse(first).is_ok_and(|json| json.is_object() || json.is_array())
        && parse(retry).map_or(retry.body_bytes < first.body_bytes, |json| json.is_string())
}

/// Returns the location of an id that `retry` lacks. A value that is only named like an id may be an attempt id, so it
/// counts only if `retry` keeps no candidate.
fn find_missing_id<'r>(first: &'r Request, retry: &Request) -> Option<&'r str> {
    let ids = &first.ids.candidates;
    let best_rank = ids.iter().map(|id| id.rank).min().filter(|_| retry.ids.incomplete_reason.is_none())?;
    let is_reliable = match best_rank {
        CandidateRank::Declared | CandidateRank::Conventional => true,
        CandidateRank::NameMatch => !ids.iter().any(|id| retry.ids.contains(id)),
        CandidateRank::PatternMatch => false,
    };
    ids.iter().find(|id| is_reliable && id.rank == best_rank && !retry.ids.contains(id)).map(|id| id.location.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Attribution, DeliveryId};
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    fn build_valid_request() -> RawRequest {
        build_standard_webhook(SECRET, "m1", "{}")
    }

    fn build_history(requests: [RawRequest; 3]) -> History {
        build_run([build_delivery("500", &[1.0, 2.0]).with_requests(requests.iter().map(analyze)).with_dead_status()])
    }

    #[test]
    fn complete_attempts_pass() {
        assert_verdict(
            &CHECK,
            &build_history([build_valid_request(), build_valid_request(), build_valid_request()]),
            Outcome::Pass,
            "all 3 attempts",
        );
    }

    #[test]
    fn failure_names_the_missing_part() {
        for (last, expected_text) in [
            (build_standard_webhook(SECRET, "m1", ""), "attempt 3 has no body"),
            (build_standard_webhook(SECRET, "m1", r#""{}""#), "encoded twice"),
            (build_standard_webhook(SECRET, "m1", "{"), "truncated"),
            (build_post(&[("webhook-id", "m1")], "{}"), "has no signature"),
            (build_standard_webhook("whsec_b3RoZXI=", "m1", "{}"), "webhook-signature that verifies"),
            (build_standard_webhook(SECRET, "m2", "{}"), "id in header webhook-id"),
        ] {
            assert_verdict(
                &CHECK,
                &build_history([build_valid_request(), build_valid_request(), last]),
                Outcome::Fail,
                expected_text,
            );
        }
    }

    #[test]
    fn attempt_id_may_change_if_the_event_id_is_stable() {
        let requests = ["a", "b", "c"].map(|id| build_post(&[("x-request-id", id)], r#"{"id":"e1"}"#));
        assert_verdict(&CHECK, &build_history(requests), Outcome::Pass, "");
    }

    #[test]
    fn truncated_bodies_fail_only_if_repeated_and_attributed() {
        let build_rejection_history = |count, attribution| {
            let failing =
                build_delivery("500", &[]).with_requests([analyze(&build_valid_request())]).with_dead_status();
            let rejected = vec![RejectedRequest { at: at(2.0), reason: "0 bytes came".into(), attribution }; count];
            History { rejected_requests: rejected, ..build_run([failing, build_delivery("500,200", &[1.0])]) }
        };
        let attribution =
            Some(Attribution { violation: ProtocolViolation::ShortBody, delivery: Some(DeliveryId::FIRST) });
        assert_verdict(&CHECK, &build_rejection_history(2, attribution), Outcome::Fail, "don't send it whole");
        assert_verdict(
            &CHECK,
            &build_rejection_history(1, attribution),
            Outcome::Inconclusive,
            "one retry was rejected",
        );
        assert_verdict(&CHECK, &build_rejection_history(2, None), Outcome::Inconclusive, "may have been the retry");
    }

    #[test]
    fn a_signature_that_is_never_verified_is_inconclusive() {
        let requests = [(); 3].map(|()| build_post(&[("x-signature", &sign_as_hex("other"))], "{}"));
        assert_verdict(&CHECK, &build_history(requests), Outcome::Inconclusive, "[signature]");
    }

    #[test]
    fn does_not_apply_without_retries() {
        let history =
            build_run([build_delivery("500", &[]).with_requests([analyze(&build_valid_request())]).with_dead_status()]);
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "never retries");
    }

    #[test]
    fn retry_without_its_content_type_fails() {
        let build_json_request = || build_post(&[("content-type", "application/json")], "{}");
        assert_verdict(
            &CHECK,
            &build_history([build_json_request(), build_json_request(), build_post(&[], "{}")]),
            Outcome::Fail,
            "no Content-Type",
        );
    }
}
