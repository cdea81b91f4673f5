//! Whether the signature prevents a captured request from being replayed later.

use crate::check::Check;
use crate::context::CheckContext;
use crate::signing::freshness::{BodyTime, classify_body_time};
use crate::signing::list_requests;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "replay-protection",
    title: "The signature covers a timestamp",
    probe: "The timestamp of each request is changed, and its signature is verified again. A time in the signed body \
            is compared across retries.",
    rule: &[
        (
            Outcome::Pass,
            "a timestamp outside the body is signed, or a time in the signed body advances with each retry",
        ),
        (Outcome::Fail, "neither: a time in the body that does not advance is the event's"),
        (Outcome::Inconclusive, "the signature's coverage is unknown, or whether a time in the body advances"),
        (Outcome::NotApplicable, "the request is unsigned"),
    ],
    basis: "Standard Webhooks, \"Webhook metadata\" and \"Signature scheme\"; RFC 9421 section 7.2.2",
    advice: "Send the time of each attempt in a header and sign it with the body, so that receivers can reject \
                 old requests.",
    evaluate,
};

/// Two retries distinguish the attempt's time from one that changes once, such as the time of the first failure.
const BODY_TIME_RETRY_COUNT: usize = 2;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.get_healthy_request()?;
    let signature_status = &healthy.signature_status;
    if !signature_status.is_present() {
        return Ok(Verdict::not_applicable("there is no signature to cover a timestamp"));
    }
    let verdict = if let Some(time) = signature_status.get_signed_time() {
        let untimed = list_requests(context.history, healthy).find(|other| {
            let signature_status = &other.request.signature_status;
            signature_status.is_present()
                && signature_status.get_inconclusive_reason().is_none()
                && signature_status.get_signed_time().is_none()
        });
        match untimed {
            Some(other) => return Ok(other.create_failure(context, "no timestamp is signed")),
            None => Verdict::pass(format!("changing the time in {} breaks the signature", time.header)),
        }
    } else {
        let create_failure = |reason| Verdict::fail(format!("{reason}, so a captured request stays valid"));
        match (classify_body_time(context, healthy, BODY_TIME_RETRY_COUNT)?, signature_status.get_inconclusive_reason())
        {
            (BodyTime::AttemptTime(location), _) => {
                Verdict::pass(format!("the time in {location} is signed, and advances with each retry"))
            }
            (_, Some((reason, hint))) => {
                return Err(Inconclusive::new(format!("can't tell whether a timestamp is signed: {reason}"), hint));
            }
            (BodyTime::Absent, None) => create_failure("no timestamp is signed"),
            (BodyTime::EventTime, None) => create_failure("only the event's time is signed, not the attempt's"),
            (BodyTime::NoRetry, None) => create_failure("no timestamp outside the body is signed")
                .with_evidence("the producer never retries, so a time in the body counts as the event's"),
        }
    };
    Ok(signature_status.verified_signatures().iter().fold(verdict, Verdict::with_evidence))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;
    use crate::request::fixtures::*;
    use crate::testing::*;

    #[test]
    fn outcome_depends_on_the_second_signature() {
        let body_signature = sign_as_hex("{}");
        for (second, outcome, expected_text) in [
            (sign_as_hex(&format!("{NOW}.{{}}")), Outcome::Pass, "x-timestamp"),
            (String::new(), Outcome::Fail, "stays valid"),
            (sign_as_hex("other"), Outcome::Inconclusive, "x-signature-v2"),
        ] {
            let raw = build_post(
                &[("x-timestamp", NOW), ("x-signature", &body_signature), ("x-signature-v2", &second)],
                "{}",
            );
            assert_verdict(&CHECK, &create_history_with_request(&raw), outcome, expected_text);
        }
    }

    #[test]
    fn unverified_signature_is_inconclusive() {
        let history = create_history_with_request(&build_standard_webhook("whsec_b3RoZXI=", "m1", "{}"));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "signature-verifies");
    }

    /// Builds a history in which each attempt's `sentAt` is `NOW` plus its entry in `offsets_millis`.
    fn create_body_time_history(intervals: &[f64], offsets_millis: &[i64]) -> History {
        let create_request = |offset_millis: &i64| {
            let body = format!(r#"{{"createdAt":{NOW},"sentAt":{}}}"#, 1_800_000_000_000 + offset_millis);
            analyze(&build_post(&[("x-signature", &sign_as_hex(&body))], &body))
        };
        let failing = build_delivery("500", intervals)
            .with_requests(offsets_millis.iter().map(create_request))
            .with_dead_status();
        build_run([build_delivery("200", &[]).with_requests([create_request(&0)]), failing])
    }

    #[test]
    fn a_signed_body_time_counts_only_if_it_advances_with_each_retry() {
        for (intervals, offsets_millis, outcome, expected_text) in [
            (&[1.0, 4.0][..], &[7, 1007, 5007][..], Outcome::Pass, "body $.sentAt is signed"),
            (&[0.1, 0.2], &[7, 107, 307], Outcome::Pass, "body $.sentAt is signed"),
            (&[1.0, 4.0], &[7, 7, 7], Outcome::Fail, "only the event's time"),
            (&[0.5, 1.0], &[0, 0, 0], Outcome::Fail, "only the event's time"),
            (&[1.0, 4.0], &[7, 1007, 1007], Outcome::Fail, "only the event's time"),
            (&[0.1, 0.2], &[0, 0, 0], Outcome::Inconclusive, "too soon"),
            (&[], &[7], Outcome::Fail, "never retries"),
        ] {
            assert_verdict(&CHECK, &create_body_time_history(intervals, offsets_millis), outcome, expected_text);
        }
    }

    #[test]
    fn fails_if_a_retry_signs_no_timestamp() {
        let [first, retry] = [format!("{NOW}.{{}}"), "{}".to_owned()]
            .map(|message| build_post(&[("x-timestamp", NOW), ("x-signature", &sign_as_hex(&message))], "{}"));
        let history = create_history_with_retries(&[&first, &retry]);
        assert_verdict(&CHECK, &history, Outcome::Fail, "on attempt 2 of an event: no timestamp is signed");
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
