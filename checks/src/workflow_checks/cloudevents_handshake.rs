//! Whether deliveries match the origin, rate and consent of the `OPTIONS` handshake.

use super::rate_limit;
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Handshake;
use crate::request::{Envelope, Request};
use crate::scenario::{Action, ConcurrencyClass};
use crate::signing::list_requests;
use crate::termination::IdleWait;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "cloudevents-handshake",
    title: "Deliveries comply with the OPTIONS handshake",
    probe: "Handshakes are granted. One subscription is granted 120 requests a minute, and gets a burst. Another is \
            denied, and gets an event.",
    rule: &[
        (
            Outcome::Pass,
            "deliveries name the handshake's origin, stay within the granted rate, and stop without consent",
        ),
        (Outcome::Warn, "an event is delivered after a denied handshake"),
        (Outcome::Fail, "the origin is missing or changes, or the granted rate is exceeded"),
        (Outcome::NotApplicable, "no handshake arrives"),
    ],
    basis: "CloudEvents webhook specification, sections 2.1 and 4.1.2; section 4.2.2 grants the rate, without a MUST",
    advice: "Send one `WebHook-Request-Origin` in the handshake and in every delivery, and stay within \
                 `WebHook-Allowed-Rate`.",
    evaluate,
};

const GRANTED_RATE: u32 = 120;
/// The receiver denies a handshake whose granted rate is 0.
const DENIED_RATE: u32 = 0;
const ORIGIN_HEADER: &str = "webhook-request-origin";

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, healthy) = (context.history, context.get_healthy_request()?);
    // A CORS preflight and a plain ping also use OPTIONS, and sending CloudEvents does not imply this handshake.
    let is_webhook_handshake = |handshake: &&Handshake| {
        let has_header_prefix =
            |prefix: &str| handshake.request.headers.iter().any(|(name, _)| name.starts_with(prefix));
        let uses_origin_header = has_header_prefix("origin") && matches!(healthy.envelope, Envelope::CloudEvent(_));
        let is_claimed = uses_origin_header || iter_header_values(healthy, &[ORIGIN_HEADER]).next().is_some();
        has_header_prefix("webhook-request-") || (is_claimed && !has_header_prefix("access-control-"))
    };
    let Some(first) = history.handshakes.iter().find(is_webhook_handshake) else {
        return Ok(Verdict::not_applicable("no handshake arrived")
            .with_advice("To test it, turn on the producer's `OPTIONS` handshake."));
    };
    let Some(origin) = iter_header_values(&first.request, &[ORIGIN_HEADER]).next() else {
        return Ok(Verdict::fail("the handshake lacks `WebHook-Request-Origin`"));
    };
    for observed in list_requests(history, healthy).filter(|observed| !observed.delivery.is_in_workflow()) {
        if let Some(error) = find_origin_error(observed.request, origin) {
            context.add_evidence(observed.delivery);
            return Ok(Verdict::fail(error));
        }
    }
    let origin_summary = format!("the handshake and the deliveries name the origin `{origin}`");
    let pass_without_rate =
        |reason: &str| Ok(Verdict::pass(&origin_summary).with_evidence(format!("no rate was granted, as {reason}")));
    if !history.config.can_subscribe {
        return pass_without_rate("the target has no `[[subscribe]]`");
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Burst)?;
    context.execute_action(Action::Subscribe {
        name: "A".into(),
        shares_topic_with: None,
        granted_rate: Some(GRANTED_RATE),
    })?;
    context.deliver_healthy_event("healthy", "A")?;
    if history.handshakes.iter().all(|handshake| handshake.granted_rate.is_none()) {
        return pass_without_rate("a new subscription caused no handshake");
    }
    let verdict = rate_limit::evaluate_rate_limit(context, "A", GRANTED_RATE, "granted")?.with_evidence(origin_summary);
    if verdict.outcome == Outcome::Pass { evaluate_denial(context, verdict) } else { Ok(verdict) }
}

/// Returns `passed`, with more evidence, unless the producer delivers to an endpoint that withheld its consent.
fn evaluate_denial(context: &CheckContext<'_>, passed: Verdict) -> EvaluationResult {
    let subscribe = Action::Subscribe { name: "B".into(), shares_topic_with: None, granted_rate: Some(DENIED_RATE) };
    let (_, recorded) = context.get_workflow()?;
    let lacks_denial = recorded.actions.iter().all(|record| record.action != subscribe);
    if context.history.abort_reason.is_none() && recorded.ended_at.is_some() && lacks_denial {
        return Ok(passed.with_evidence("no denial was tested in this saved run"));
    }
    let subscription = context.try_execute_action(subscribe.clone())?;
    let denial = context.history.handshakes.iter().find(|handshake| handshake.granted_rate == Some(DENIED_RATE));
    if denial.is_some() && subscription.error.is_some() {
        return Ok(passed.with_evidence("a subscription whose handshake was denied was not created"));
    }
    context.execute_action(subscribe)?;
    // The producer may reject the event, since the subscription is not active.
    let (send_record, event) = context.try_send_healthy_event("refused", "B")?;
    match (context.add_evidence(event).attempts.first(), denial) {
        (Some(attempt), Some(denial)) if denial.at <= attempt.arrived_at => {
            Ok(Verdict::warn("an event was delivered although its handshake was denied").with_advice(
                "Deliver only after a response with `WebHook-Allowed-Origin`: a 2xx status alone is not consent.",
            ))
        }
        (Some(_), _) => {
            Ok(passed.with_evidence("no denial was tested, as a further subscription got an event without a handshake"))
        }
        (None, _) => {
            let evidence = IdleWait::new(send_record.get_last_activity(), "A").confirm_termination(context, event)?;
            Ok(passed.with_evidence("no event was delivered without consent").with_evidence(evidence))
        }
    }
}

/// Describes a delivery that does not name `origin`. Versions of the specification differ on the header.
fn find_origin_error(request: &Request, origin: &str) -> Option<String> {
    let names: Vec<_> = iter_header_values(request, &[ORIGIN_HEADER, "origin"]).collect();
    match names.first() {
        None => Some(format!("the handshake came from `{origin}`, but a delivery names no origin")),
        Some(_) if names.iter().any(|name| get_host(name).eq_ignore_ascii_case(get_host(origin))) => None,
        Some(other) => Some(format!("the handshake came from `{origin}`, but a delivery from `{other}`")),
    }
}

fn iter_header_values<'r>(request: &'r Request, names: &'r [&str]) -> impl Iterator<Item = &'r str> {
    let matching_headers = request.headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    matching_headers.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

/// `Origin` is usually written with a scheme.
fn get_host(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, host)| host).trim_end_matches('/')
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::request::fixtures::{analyze, build_post};
    use crate::testing::*;

    fn build_runner(
        handshake_headers: &[(&str, &str)],
        delivery_headers: &[(&str, &str)],
        interval_seconds: f64,
    ) -> FakeRunner {
        let mut runner =
            FakeRunner::new(&CHECK).with_schedule(move |event| vec![0.1 + event.index as f64 * interval_seconds]);
        runner = runner.with_arrivals("refused", &[]);
        runner.history.deliveries[0] =
            build_delivery("200", &[]).with_requests([analyze(&build_post(delivery_headers, "{}"))]);
        let request = analyze(&build_post(handshake_headers, ""));
        runner.history.handshakes.push(Handshake { at: at(0.5), request, granted_rate: Some(GRANTED_RATE) });
        runner
    }

    const ORIGIN_HEADERS: &[(&str, &str)] = &[(ORIGIN_HEADER, "a.example")];
    const CLOUDEVENT_HEADERS: &[(&str, &str)] = &[("ce-specversion", "1.0")];

    #[test]
    fn passes_with_the_origin_in_either_header() {
        build_runner(ORIGIN_HEADERS, ORIGIN_HEADERS, 0.5).assert_outcome(Outcome::Pass, "the granted 120");
        build_runner(ORIGIN_HEADERS, &[("origin", "https://A.example")], 0.5)
            .assert_outcome(Outcome::Pass, "a.example");
    }

    #[test]
    fn wrong_origin_or_exceeded_rate_fails() {
        build_runner(&[("webhook-request-rate", "9")], ORIGIN_HEADERS, 0.5).assert_outcome(Outcome::Fail, "lacks");
        build_runner(&[], ORIGIN_HEADERS, 0.5).assert_outcome(Outcome::Fail, "lacks");
        build_runner(&[("origin", "a.example")], CLOUDEVENT_HEADERS, 0.5).assert_outcome(Outcome::Fail, "lacks");
        build_runner(ORIGIN_HEADERS, &[], 0.5).assert_outcome(Outcome::Fail, "no origin");
        build_runner(ORIGIN_HEADERS, &[(ORIGIN_HEADER, "b.example")], 0.5).assert_outcome(Outcome::Fail, "b.example");
        build_runner(ORIGIN_HEADERS, ORIGIN_HEADERS, 0.001).assert_outcome(Outcome::Fail, "241 requests");
    }

    fn deny_handshake(mut runner: FakeRunner) -> FakeRunner {
        let denial = Handshake { granted_rate: Some(DENIED_RATE), ..runner.history.handshakes[0].clone() };
        runner.history.handshakes.push(denial);
        runner
    }

    #[test]
    fn denied_handshake_must_stop_delivery() {
        let create_run = || deny_handshake(build_runner(ORIGIN_HEADERS, ORIGIN_HEADERS, 0.5));
        create_run().assert_outcome(Outcome::Pass, "no event was delivered without consent");
        create_run()
            .with_arrivals("refused", &[0.1])
            .assert_outcome(Outcome::Warn, "although its handshake was denied");
        create_run().without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn fails_if_a_retry_names_no_origin() {
        let mut runner = build_runner(ORIGIN_HEADERS, ORIGIN_HEADERS, 0.5);
        let requests = [ORIGIN_HEADERS, &[]].map(|headers| analyze(&build_post(headers, "{}")));
        runner.history.deliveries[1] = build_delivery("500,200", &[1.0]).with_requests(requests);
        runner.assert_outcome(Outcome::Fail, "names no origin");
    }

    #[test]
    fn a_plain_ping_is_no_handshake() {
        build_runner(&[], &[], 0.5).assert_outcome(Outcome::NotApplicable, "no handshake");
        build_runner(&[], CLOUDEVENT_HEADERS, 0.5).assert_outcome(Outcome::NotApplicable, "no handshake");
    }
}
