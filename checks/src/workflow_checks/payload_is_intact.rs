//! Whether a receiver can parse the payload, and finds the event's text in it.

use super::arrival::{Arrival, CONTROL, wait_for_first_attempt};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Splice;
use crate::merge_verdicts::merge_verdicts;
use crate::request::{JsonSyntax, Request, TextIntegrity};
use crate::scenario::{Action, ConcurrencyClass, TextVariant};
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "payload-is-intact",
    title: "The payload parses, and its text is not corrupted",
    probe: "One event's `{{text}}` has non-ASCII characters. Another's has a quote, a backslash and a newline, if the \
            target passes it in `json`, through `tojson` or `urlencode`, or as a whole argument.",
    rule: &[
        (Outcome::Pass, "the text arrives as it is, or escaped, normalised, truncated or nested"),
        (Outcome::Warn, "JSON is sent under another media type"),
        (Outcome::Fail, "a JSON body does not parse, a character is lost or misdecoded, or the event never arrives"),
        (Outcome::NotApplicable, "`{{text}}` does not reach the payload"),
    ],
    basis: "RFC 8259 sections 7, 8.1 and 11; Standard Webhooks, \"Payload\"",
    advice: "Build the body with a serialiser, not by joining strings, and keep the text in UTF-8 from ingest to socket.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.query_without_evidence(CheckContext::get_healthy_request)?;
    if let Some(error) = find_syntax_error(healthy, healthy) {
        return Ok(Verdict::fail(format!("an ordinary event's JSON does not parse: {error}")));
    }
    let media_type_warning = build_media_type_warning(healthy);
    let Some(splice) = context.history.config.text_splice else {
        return Ok(media_type_warning.unwrap_or_else(|| {
            Verdict::missing_precondition(
                "hookproof does not choose any text of the event",
                "`{{text}}` in `[[trigger]]`",
            )
        }));
    };
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    context.create_verified_subscription(CONTROL)?;
    let parts = TextVariant::ALL.map(|text| match text {
        TextVariant::Escapes if splice != Splice::Escaped => Ok(Verdict::not_applicable(format!(
            "{text} were not sent, because the target splices `{{{{text}}}}` without escaping it"
        ))),
        _ => evaluate_text(context, healthy, text),
    });
    let summaries = |outcome| {
        let matching = parts.iter().flatten().filter(|part| part.outcome == outcome);
        matching.map(|part| part.summary.as_str()).collect::<Vec<_>>().join("; ")
    };
    let (passed, skipped) = (summaries(Outcome::Pass), summaries(Outcome::NotApplicable));
    let verdict = merge_verdicts(parts.into_iter().chain(media_type_warning.map(Ok)), &passed)?;
    Ok(if verdict.outcome == Outcome::Pass && passed.is_empty() { Verdict::not_applicable(skipped) } else { verdict })
}

fn evaluate_text(context: &CheckContext<'_>, healthy: &Request, text: TextVariant) -> EvaluationResult {
    let record = context.try_execute_action(Action::SendText { recipient: CONTROL.into(), text })?;
    let [event] = context.get_delivery_array(record)?;
    let request = match wait_for_first_attempt(context, context.add_evidence(event))? {
        Arrival::Arrived(_) => context.get_stored_request(event)?,
        Arrival::Refused(_) if event.was_lost() || event.exit.is_some() => {
            return Ok(Verdict::not_applicable(format!("the trigger refuses {text}")));
        }
        loss => {
            let summary = format!("an event with {text} was accepted, but never sent");
            return Ok(Verdict::fail(summary).with_evidence(loss.describe()));
        }
    };
    if let Some(error) = find_syntax_error(request, healthy) {
        return Ok(Verdict::fail(format!("the JSON of an event with {text} does not parse: {error}")));
    }
    Ok(match &request.text_integrity {
        Some(TextIntegrity::Corrupted { sent, received }) => Verdict::fail(format!("{sent:?} arrived as {received:?}")),
        Some(TextIntegrity::Intact(count)) if *count < TextVariant::SEGMENT_COUNT => {
            Verdict::pass(format!("an event with {text} is truncated, but intact up to there"))
        }
        Some(TextIntegrity::Intact(_)) => Verdict::pass(format!("an event with {text} is intact")),
        Some(TextIntegrity::Truncated) | None => Verdict::not_applicable(format!("{text} did not reach the payload")),
    })
}

/// Plain text may start as JSON does, so an error counts only if the media type or the `healthy` body shows JSON.
fn find_syntax_error<'r>(request: &'r Request, healthy: &Request) -> Option<&'r str> {
    let is_json =
        request.has_json_media_type || matches!(healthy.json_syntax, Some(JsonSyntax::Valid | JsonSyntax::ValidInForm));
    match &request.json_syntax {
        Some(JsonSyntax::Invalid(error)) if is_json => Some(error),
        _ => None,
    }
}

fn build_media_type_warning(request: &Request) -> Option<Verdict> {
    let summary = match request.get_header("content-type") {
        _ if request.json_syntax != Some(JsonSyntax::Valid) || request.has_json_media_type => return None,
        None => "JSON is sent with no Content-Type".to_owned(),
        Some(media_type) => format!("JSON is sent as {media_type}"),
    };
    Some(
        Verdict::warn(summary)
            .with_advice("Send `Content-Type: application/json`, by which a receiver chooses its parser."),
    )
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::request::fixtures::build_post;

    /// `serialize` turns an event's text into the body.
    fn build_runner(media_type: &'static str, serialize: fn(&str) -> String) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_requests(move |event, _| {
            let text = TextVariant::ALL.into_iter().find(|text| event.label == text.to_string());
            build_post(
                &[("content-type", media_type)],
                &serialize(&text.map_or("hello".into(), TextVariant::build_text)),
            )
        });
        runner.history.config.text_splice = Some(Splice::Escaped);
        runner
    }

    fn serialize(text: &str) -> String {
        serde_json::json!({ "text": text }).to_string()
    }

    fn concatenate(text: &str) -> String {
        format!(r#"{{"text":"{text}"}}"#)
    }

    #[test]
    fn serialised_text_passes_and_warns_under_another_media_type() {
        build_runner("application/json", serialize).assert_outcome(Outcome::Pass, "a newline is intact");
        build_runner("text/plain", serialize).assert_outcome(Outcome::Warn, "JSON is sent as text/plain");
        build_runner("text/plain", |text| format!("[alert] {text}")).assert_outcome(Outcome::Pass, "intact");
    }

    #[test]
    fn media_type_is_judged_before_it_is_redacted() {
        let mut runner = build_runner("application/vnd.api+json", serialize);
        runner.history.deliveries[0].attempts[0].request.as_mut().unwrap().headers[0].1 = "[redacted]".into();
        runner.assert_outcome(Outcome::Pass, "intact");
    }

    #[test]
    fn concatenated_json_fails_unless_the_target_concatenates_it() {
        build_runner("application/json", concatenate).assert_outcome(Outcome::Fail, "newline does not parse");
        let mut runner = build_runner("application/json", concatenate);
        runner.history.config.text_splice = Some(Splice::Quoted);
        runner.assert_outcome(Outcome::Pass, "were not sent");
    }

    #[test]
    fn corrupted_or_lost_text_fails() {
        build_runner("application/json", |text| serialize(&text.replace('🚀', "?")))
            .assert_outcome(Outcome::Fail, r#""🚀" arrived as "?""#);
        build_runner("application/json", serialize)
            .with_arrivals("non-ASCII", &[])
            .assert_outcome(Outcome::Fail, "never sent");
        build_runner("application/json", |_| "{".into()).assert_outcome(Outcome::Fail, "an ordinary event's JSON");
    }

    #[test]
    fn text_that_is_refused_or_left_out_is_not_applicable() {
        build_runner("application/json", |_| "{}".into()).assert_outcome(Outcome::NotApplicable, "did not reach");
        build_runner("application/json", serialize)
            .with_failing_action(|action| matches!(action, Action::SendText { .. }))
            .assert_outcome(Outcome::NotApplicable, "the trigger refuses");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "`{{text}}` in `[[trigger]]`");
    }
}
