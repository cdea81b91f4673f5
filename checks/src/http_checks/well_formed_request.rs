//! Whether a strict server could read every request.

use super::assertions::{iter_violations, wait_for_retry_outcome};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::ProtocolViolation;
use crate::request::Request;
use crate::scenario::Scenario;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "well-formed-request",
    title: "Every request has the right length, framing and Host",
    probe: "Every request of the run is analysed, among them a retry and one with multi-byte text.",
    rule: &[
        (Outcome::Pass, "all requests are valid"),
        (
            Outcome::Fail,
            "a request has the wrong length, framing, header syntax or Host; a truncated body must occur twice",
        ),
        (Outcome::Inconclusive, "a request was rejected that can't be attributed to the producer"),
    ],
    basis: "RFC 9112 sections 3, 5, 6 and 7.1",
    advice: "Hand the HTTP library the body as bytes, afresh for each attempt, and let it write Content-Length and Host.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    let malformed = history.deliveries.iter().find_map(|delivery| {
        delivery.iter_requests().find(|request| !request.framing_errors.is_empty()).map(|request| (delivery, request))
    });
    if let Some((delivery, request)) = malformed {
        context.add_evidence(delivery);
        return Ok(Verdict::fail(format!("a request is not well formed: {}", request.framing_errors.join("; "))));
    }
    let mut handshakes = history.handshakes.iter().map(|handshake| &handshake.request);
    // Only this header shows that an OPTIONS request is the producer's.
    let names_origin = |request: &Request| request.headers.iter().any(|(name, _)| name == "webhook-request-origin");
    if let Some(request) = handshakes.find(|request| names_origin(request) && !request.framing_errors.is_empty()) {
        return Ok(Verdict::fail(format!("a handshake is not well formed: {}", request.framing_errors.join("; "))));
    }
    // A sender that is killed during a write leaves one truncated body, so a failure requires two.
    if let Some(rejected) = iter_violations(history, ProtocolViolation::Malformed).next().or(iter_violations(
        history,
        ProtocolViolation::ShortBody,
    )
    .nth(1))
    {
        return Ok(Verdict::fail(&rejected.reason));
    }

    // hookproof does not choose the text of a manual event.
    let text_scenario = if history.config.is_manual { Scenario::healthy() } else { Scenario::with_edge_case_text() };
    let (edge_case, failing) = (context.get_delivery(&text_scenario), context.get_delivery(&Scenario::one_500()));
    wait_for_retry_outcome(context, failing?)?;
    edge_case?;
    if iter_violations(history, ProtocolViolation::ShortBody).next().is_some() {
        let [edge_case, failing] =
            [text_scenario, Scenario::one_500()].map(|scenario| context.get_timed_deliveries(&scenario, 2));
        wait_for_retry_outcome(context, failing?[1])?;
        edge_case?;
    }
    match history.rejected_requests.first() {
        Some(rejected) => Err(Inconclusive::new(
            format!("a request was rejected, but that may not be the producer's fault: {}", rejected.reason),
            "Stop other clients from connecting to the receiver's port, give `{{url}}` to the producer, and \
                 run this check alone.",
        )),
        None => {
            let count = history.deliveries.iter().flat_map(|delivery| delivery.iter_requests()).count();
            Ok(Verdict::pass(format!("all {count} requests that were analysed are well formed")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Attribution, Handshake, History, RejectedRequest};
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    const HOST: (&str, &str) = ("host", "localhost:9000");
    const LENGTH: (&str, &str) = ("content-length", "2");

    fn build_history(raw: &RawRequest) -> History {
        let probes = [
            build_scenario_delivery(Scenario::with_edge_case_text(), &[]).with_requests([analyze(raw)]),
            build_delivery("500,200", &[1.0]),
        ];
        build_run([probes.clone(), probes].concat())
    }

    fn build_request_to_probe_url(host: &str) -> RawRequest {
        RawRequest { target: "/hpmark0".into(), ..build_post(&[("host", host)], "") }
    }

    #[test]
    fn valid_requests_pass() {
        let to_configured_url = build_post(&[("host", "forwarder:8080"), LENGTH], "{}");
        for raw in [build_request_to_probe_url(HOST.1), to_configured_url] {
            assert_verdict(&CHECK, &build_history(&raw), Outcome::Pass, "all 2 requests");
        }
        assert_verdict(
            &CHECK,
            &build_history(&RawRequest { minor_version: 0, ..build_post(&[LENGTH], "{}") }),
            Outcome::Pass,
            "",
        );
    }

    #[test]
    fn failure_names_each_framing_error() {
        for (raw, expected_text) in [
            (build_post(&[LENGTH], "{}"), "no Host"),
            (build_post(&[HOST, HOST], ""), "more than one Host"),
            (build_post(&[HOST, LENGTH, LENGTH], "{}"), "more than one Content-Length"),
            (RawRequest { syntax_error: Some("a bare LF"), ..build_post(&[HOST], "") }, "a bare LF"),
            (build_request_to_probe_url("127.0.0.1"), "lacks the port"),
            (build_request_to_probe_url("elsewhere.invalid"), "lacks the port"),
            (build_post(&[HOST, LENGTH, ("transfer-encoding", "chunked")], "{}"), "both"),
            (RawRequest { minor_version: 0, ..build_post(&[("transfer-encoding", "chunked")], "{}") }, "HTTP/1.0"),
            (
                RawRequest { trailing_bytes: b"\"}".into(), ..build_post(&[HOST, LENGTH], "{\"") },
                "longer than its Content-Length",
            ),
            (RawRequest { trailing_bytes: b"{}".into(), ..build_post(&[HOST], "") }, "no length"),
        ] {
            assert_verdict(&CHECK, &build_history(&raw), Outcome::Fail, expected_text);
        }
    }

    #[test]
    fn a_malformed_handshake_fails_only_if_it_names_an_origin() {
        for (headers, outcome) in
            [(&[("webhook-request-origin", "a.example")][..], Outcome::Fail), (&[], Outcome::Pass)]
        {
            let mut history = build_history(&build_post(&[HOST], ""));
            history.handshakes.push(Handshake {
                at: at(0.5),
                request: analyze(&build_post(headers, "")),
                granted_rate: None,
            });
            assert_verdict(&CHECK, &history, outcome, "well formed");
        }
    }

    #[test]
    fn rejected_request_fails_only_if_attributed_to_the_producer() {
        for (violation, count, outcome) in [
            (Some(ProtocolViolation::Malformed), 1, Outcome::Fail),
            (Some(ProtocolViolation::ShortBody), 2, Outcome::Fail),
            (Some(ProtocolViolation::ShortBody), 1, Outcome::Inconclusive),
            (None, 2, Outcome::Inconclusive),
        ] {
            let attribution = violation.map(|violation| Attribution { violation, delivery: None });
            let rejected = vec![RejectedRequest { at: at(2.0), reason: "the cause".into(), attribution }; count];
            assert_verdict(
                &CHECK,
                &History { rejected_requests: rejected, ..build_history(&build_post(&[HOST], "")) },
                outcome,
                "the cause",
            );
        }
    }
}
