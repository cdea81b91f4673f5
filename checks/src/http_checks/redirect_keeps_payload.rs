//! Whether following a redirect drops the request body.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::DeliveryStatus;
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{ResponseVariant, Scenario, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "redirect-keeps-payload",
    title: "A redirect does not lose the payload",
    probe: "Events get 301, 302, 303, 307 and 308, each with a Location on the receiver that returns 200.",
    rule: &[
        (Outcome::Pass, "the producer does not follow, or sends the body again"),
        (Outcome::Warn, "the producer does not follow, but its status says delivered"),
        (Outcome::Fail, "a request with no body ends the delivery"),
        (Outcome::NotApplicable, "the producer's requests never have a body"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"; CloudEvents webhook specification, section 2.2. \
            RFC 9110 section 15.4 lets a client follow, and describes how a POST becomes a GET",
    advice: "Turn off redirects in the HTTP client, and count a 3xx as a failed attempt.",
    evaluate,
};

pub const REDIRECT_STATUSES: [u16; 5] = [301, 302, 303, 307, 308];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if context.query_without_evidence(CheckContext::get_healthy_request)?.body_bytes == 0 {
        return Ok(Verdict::not_applicable("the producer's requests have no body to lose"));
    }
    merge_verdicts(
        REDIRECT_STATUSES.map(|status| evaluate_redirect(context, status)),
        "no redirect is followed without the body",
    )
}

pub fn build_redirect_scenario(status: u16) -> Scenario {
    Scenario::with_fault(ScriptedResponse::Variant(status, ResponseVariant::Location))
}

fn evaluate_redirect(context: &CheckContext<'_>, status: u16) -> EvaluationResult {
    let delivery = context.get_delivery(&build_redirect_scenario(status))?;
    if delivery.iter_requests().skip(1).any(|request| request.body_bytes > 0) {
        return Ok(Verdict::pass(format!("the body is sent again after a {status}")));
    }
    let last_index = delivery.attempts.len().saturating_sub(1);
    let (RetryOutcome::Stopped(evidence), Some(request)) =
        (context.get_retry_outcome(delivery, last_index)?, delivery.iter_requests().nth(last_index))
    else {
        return Err(Inconclusive::new("the saved run lacks the request", "Repeat the run."));
    };
    Ok(match evidence {
        _ if last_index > 0 => {
            Verdict::fail(format!("a {status} ends in a {} with no body", request.method)).with_evidence(evidence)
        }
        TerminationEvidence::Status { state: DeliveryStatus::Delivered, .. } => {
            Verdict::warn(format!("a {status} is not followed, but is recorded as delivered"))
        }
        _ => Verdict::pass(format!("a {status} is not followed")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, History};
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    /// `bodies` are those of the requests after the redirect. An empty body is sent as a GET.
    fn build_redirected_delivery(status: u16, bodies: &[&str]) -> Delivery {
        let get_method = |body: &str| if body.is_empty() { "GET" } else { "POST" }.into();
        let requests =
            ["{}"].iter().chain(bodies).map(|body| RawRequest { method: get_method(body), ..build_post(&[], body) });
        build_delivery(&format!("{status}+location,200"), &vec![0.01; bodies.len()])
            .with_requests(requests.map(|raw| analyze(&raw)))
    }

    fn build_history(delivery: Delivery) -> History {
        let mut history = create_history_with_request(&build_post(&[], "{}"));
        history
            .deliveries
            .extend([301, 303, 307, 308].map(|status| build_redirected_delivery(status, &[]).with_dead_status()));
        history.deliveries.push(delivery);
        history
    }

    #[test]
    fn passes_when_not_followed_or_followed_with_the_body() {
        for delivery in [
            build_redirected_delivery(302, &[]).with_dead_status(),
            build_redirected_delivery(302, &["{}"]),
            build_redirected_delivery(302, &["", "{}"]),
        ] {
            assert_verdict(&CHECK, &build_history(delivery), Outcome::Pass, "no redirect");
        }
    }

    #[test]
    fn an_empty_get_fails_only_if_it_provably_ends_the_delivery() {
        let build_empty_get = || build_redirected_delivery(302, &[""]);
        assert_verdict(
            &CHECK,
            &build_history(build_empty_get().with_status(DeliveryStatus::Delivered)),
            Outcome::Fail,
            "302 ends in a GET",
        );
        assert_verdict(&CHECK, &build_history(build_empty_get()), Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn warns_when_the_redirect_itself_counts_as_delivery() {
        let history = build_history(build_redirected_delivery(302, &[]).with_status(DeliveryStatus::Delivered));
        assert_verdict(&CHECK, &history, Outcome::Warn, "recorded as delivered");
    }

    #[test]
    fn does_not_apply_without_a_body() {
        assert_verdict(
            &CHECK,
            &create_history_with_request(&build_post(&[], "")),
            Outcome::NotApplicable,
            "no body to lose",
        );
    }
}
