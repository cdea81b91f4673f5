//! Whether a request in a CloudEvents format is valid.

use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{CloudEvent, Envelope};
use crate::signing::list_requests;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "cloudevents-structure",
    title: "A CloudEvent is valid",
    probe: "An accepted request, and every other request of the run, is read as a CloudEvent in structured, binary \
            or batch mode.",
    rule: &[
        (Outcome::Pass, "the CloudEvent is valid"),
        (Outcome::Warn, "the CloudEvent is valid, but under the wrong media type"),
        (Outcome::Fail, "a request violates a MUST, or a later request is no CloudEvent"),
        (Outcome::Inconclusive, "the body is too large or deep to parse, or in a format other than JSON"),
        (Outcome::NotApplicable, "the request uses no CloudEvents format"),
    ],
    basis: "CloudEvents 1.0, \"Context Attributes\"; its JSON format, sections 2 to 4; its HTTP binding, section 3",
    advice: "Correct the attributes named, and keep the event's own fields inside `data`.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.get_healthy_request()?;
    let mut verdict = evaluate_envelope(&healthy.envelope)?;
    if !matches!(verdict.outcome, Outcome::Pass | Outcome::Warn) {
        return Ok(verdict);
    }
    for other in list_requests(context.history, healthy) {
        let Ok(other_verdict) = evaluate_envelope(&other.request.envelope) else { continue };
        match other_verdict.outcome {
            Outcome::Fail => return Ok(other.create_failure(context, other_verdict.summary)),
            Outcome::NotApplicable => return Ok(other.create_failure(context, "the request is no CloudEvent")),
            Outcome::Warn if verdict.outcome == Outcome::Pass => {
                let summary = format!("on {}: {}", other.cite_as_evidence(context), other_verdict.summary);
                verdict = Verdict { summary, ..other_verdict };
            }
            _ => {}
        }
    }
    Ok(verdict)
}

fn evaluate_envelope(envelope: &Envelope) -> EvaluationResult {
    let CloudEvent { mode, violations, wrong_media_type } = match envelope {
        Envelope::Plain => return Ok(Verdict::not_applicable("the request uses no CloudEvents format")),
        Envelope::Unparsed { reason } => {
            return Err(Inconclusive::new(
                reason,
                "Have the producer send a small event, as plain JSON or in binary mode.",
            ));
        }
        Envelope::CloudEvent(event) => event,
    };
    Ok(match (violations.first(), wrong_media_type.as_deref().zip(mode.get_media_type())) {
        (Some(first), _) => violations
            .iter()
            .skip(1)
            .fold(Verdict::fail(format!("invalid in {mode} mode: {first}")), Verdict::with_evidence),
        (None, Some((actual, expected))) => {
            let actual = if actual.is_empty() { "no media type" } else { actual };
            Verdict::warn(format!("valid in {mode} mode, but sent with {actual}"))
                .with_advice(format!("Send `Content-Type: {expected}`: receivers choose the mode by it."))
        }
        (None, None) => Verdict::pass(format!("a valid CloudEvent in {mode} mode")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::fixtures::*;
    use crate::testing::*;

    #[test]
    fn outcome_depends_on_media_type_and_attributes() {
        let valid = r#"{"specversion":"1.0","id":"1","source":"/","type":"a"}"#;
        let unversioned = r#"{"id":"1","source":"/","type":"a"}"#;
        for (media_type, body, outcome, expected_text) in [
            ("application/cloudevents+json", valid, Outcome::Pass, "structured"),
            ("application/json", valid, Outcome::Warn, "sent with application/json"),
            ("application/cloudevents+json", unversioned, Outcome::Fail, "`specversion` is missing"),
            ("application/json", unversioned, Outcome::NotApplicable, "no CloudEvents format"),
            ("", valid, Outcome::Fail, "no Content-Type"),
            ("application/cloudevents+avro", "\u{2}", Outcome::Inconclusive, "not the JSON format"),
        ] {
            assert_verdict(
                &CHECK,
                &create_history_with_request(&build_post(&[("content-type", media_type)], body)),
                outcome,
                expected_text,
            );
        }
    }

    #[test]
    fn retries_are_validated_too() {
        let (structured, valid) =
            ("application/cloudevents+json", r#"{"specversion":"1.0","id":"1","source":"/","type":"a"}"#);
        let first = build_post(&[("content-type", structured)], valid);
        for (media_type, body, outcome, expected_text) in [
            (structured, valid, Outcome::Pass, "a valid CloudEvent"),
            (structured, &valid.replace("source", "origin"), Outcome::Fail, "on attempt 2 of an event: invalid"),
            ("application/json", "{}", Outcome::Fail, "is no CloudEvent"),
            ("application/json", valid, Outcome::Warn, "on attempt 2 of an event: valid in structured mode, but"),
        ] {
            let history = create_history_with_retries(&[&first, &build_post(&[("content-type", media_type)], body)]);
            assert_verdict(&CHECK, &history, outcome, expected_text);
        }
    }
}
