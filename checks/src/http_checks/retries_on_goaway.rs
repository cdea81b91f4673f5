//! Whether a request that an HTTP/2 server declines or resets is sent again.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::merge_verdicts::merge_verdicts;
use crate::request::Protocol;
use crate::scenario::{Scenario, ScriptedResponse};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-goaway",
    title: "A request that ends in GOAWAY or RST_STREAM is sent again",
    probe: "Over HTTP/2, one event gets a GOAWAY that declares it unprocessed, one gets REFUSED_STREAM, and two get \
            RST_STREAM: before the response, and after a 200 head and part of the body.",
    rule: &[
        (Outcome::Pass, "each event is sent again, by the producer or by its HTTP library"),
        (Outcome::Warn, "only the event that had a 200 head is not, which `no-false-success-on-partial` judges"),
        (Outcome::Fail, "an event that had no response is not sent again, though a 500 is retried"),
        (Outcome::NotApplicable, "the requests use HTTP/1, or the producer retries no failure"),
    ],
    basis: "RFC 9113 sections 6.8 and 8.7; Standard Webhooks, \"Delivery success and failure\"",
    advice: "Treat a stream that ends without a complete response as a failed attempt, and retry on a new connection \
             after GOAWAY. Load balancers send it at every deploy and after a number of requests.",
    evaluate,
};

const FAULTS_WITHOUT_RESPONSE: [(ScriptedResponse, &str); 3] = [
    (ScriptedResponse::GoAway, "GOAWAY"),
    (ScriptedResponse::RefuseStream, "REFUSED_STREAM"),
    (ScriptedResponse::ResetStream, "RST_STREAM"),
];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let healthy = context.query_without_evidence(CheckContext::get_healthy_request)?;
    if healthy.protocol != Some(Protocol::Http2) {
        return Ok(Verdict::not_applicable(match healthy.http2_offer {
            Some(_) => "the producer offers HTTP/2, which only `--tls --http2` accepts",
            None => "the producer did not use HTTP/2; see `--http2`",
        }));
    }
    if !context.query_without_evidence(CheckContext::retries_any_failure)? {
        return Ok(Verdict::not_applicable("the producer does not retry a 500 either"));
    }
    let mut parts = Vec::from(FAULTS_WITHOUT_RESPONSE.map(|(fault, name)| {
        evaluate_fault(context, fault, Verdict::fail(format!("after {name} the event is not sent again")))
    }));
    let after_headers = Verdict::warn("after a 200 head and then RST_STREAM the event is not sent again")
        .with_advice("Read the response to its end (up to a cap), and treat a reset there as a failure.");
    parts.push(evaluate_fault(context, ScriptedResponse::ResetStreamAfterHeaders, after_headers));
    merge_verdicts(
        parts,
        "an event is sent again after GOAWAY, REFUSED_STREAM, and RST_STREAM before and after the head",
    )
}

/// Returns `finding` if the event is not sent again after `fault`.
fn evaluate_fault(context: &CheckContext<'_>, fault: ScriptedResponse, finding: Verdict) -> EvaluationResult {
    let scenario = Scenario::with_fault(fault);
    let outcome = context.get_first_retry_outcome(&scenario)?;
    // Over HTTP/1 the receiver substitutes a fault of the connection.
    let mut first_requests = context.history.iter_scenario(&scenario).filter_map(|event| event.get_first_request());
    if first_requests.any(|request| request.protocol != Some(Protocol::Http2)) {
        return Err(Inconclusive::new(
            format!("the event for `{fault}` came over HTTP/1, though the first event used HTTP/2"),
            "Make every worker of the producer use HTTP/2.",
        ));
    }
    Ok(match outcome {
        RetryOutcome::Retried(_) => Verdict::pass(format!("`{fault}` is retried")),
        RetryOutcome::Stopped(evidence) => finding.with_evidence(evidence),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, History};
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    const FAULTS: [&str; 4] = ["goaway", "refuse-stream", "reset-stream", "reset-stream-after-headers"];

    fn build_event(script: &str, intervals: &[f64], is_http2: bool) -> Delivery {
        build_delivery(script, intervals).with_requests([analyze(&RawRequest { is_http2, ..build_post(&[], "{}") })])
    }

    /// Every fault is retried at once, but for that of `exception`.
    fn build_history(exception: Option<Delivery>) -> History {
        let retried = ["500"].into_iter().chain(FAULTS).map(|fault| build_event(&format!("{fault},200"), &[0.0], true));
        let retried = Vec::from_iter(
            retried.filter(|event| exception.as_ref().is_none_or(|exception| exception.scenario != event.scenario)),
        );
        build_run([build_event("200", &[], true)].into_iter().chain(retried).chain(exception))
    }

    fn build_dead_event(fault: &str) -> Option<Delivery> {
        Some(build_event(&format!("{fault},200"), &[], true).with_dead_status())
    }

    #[test]
    fn an_immediate_resend_passes() {
        assert_verdict(&CHECK, &build_history(None), Outcome::Pass, "is sent again");
    }

    #[test]
    fn each_fault_without_a_response_fails_if_it_is_final() {
        for (fault, name) in FAULTS_WITHOUT_RESPONSE {
            let history = build_history(build_dead_event(&fault.to_string()));
            assert_verdict(&CHECK, &history, Outcome::Fail, &format!("after {name} the event is not sent again"));
        }
    }

    #[test]
    fn a_reset_after_a_200_head_only_warns() {
        let history = build_history(build_dead_event("reset-stream-after-headers"));
        assert_verdict(&CHECK, &history, Outcome::Warn, "after a 200 head");
    }

    #[test]
    fn silence_without_termination_evidence_is_inconclusive() {
        let history = build_history(Some(build_event("goaway,200", &[], true)));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn a_probe_that_came_over_http1_earns_no_pass() {
        let history = build_history(Some(build_event("goaway,200", &[1.0], false)));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "came over HTTP/1");
    }

    #[test]
    fn is_not_applicable_over_http1_or_without_retries() {
        assert_verdict(&CHECK, &build_run([build_event("200", &[], false)]), Outcome::NotApplicable, "did not use");
        let offering = analyze(&RawRequest { has_http2_alpn: true, ..build_post(&[], "{}") });
        let history = build_run([build_delivery("200", &[]).with_requests([offering])]);
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "offers HTTP/2");
        assert_verdict(&CHECK, &build_history(build_dead_event("500")), Outcome::NotApplicable, "a 500 either");
    }
}
