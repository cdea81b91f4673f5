//! Whether an unusual response corrupts the delivery's state or stops the producer.

use super::assertions::{expect_acknowledgement, expect_retry};
use crate::check::Check;
use crate::context::{CheckContext, RUN_ALONE_HINT, RetryOutcome};
use crate::history::{AbortReason, Delivery, History};
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{ResponseVariant, Scenario, ScriptedResponse};
use crate::termination::Liveness;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "survives-odd-responses",
    title: "An unusual response is classified by its status, and does not affect later events",
    probe: "A 200 and a 500 are each sent with a NUL, invalid UTF-8 or 300 kB. Others get a 103 first, a 299, or no \
            reason phrase. A healthy event follows.",
    rule: &[
        (Outcome::Pass, "each response is classified by its status, and the healthy event arrives"),
        (Outcome::Fail, "a 2xx is sent again or recorded as failed, a 500 isn't retried, or later events stop"),
        (Outcome::Inconclusive, "later events stop, but another probe may be the cause"),
    ],
    basis: "RFC 9110 sections 15 and 15.2; RFC 9112 section 4; good practice",
    advice: "Decide by the final status alone. Truncate and sanitise the response before storing it, and let \
                 no error there undo the result.",
    evaluate,
};

const SUCCESS_RESPONSES: [(ScriptedResponse, &str); 6] = [
    (ScriptedResponse::Variant(200, ResponseVariant::Nul), "a 200 with a NUL"),
    (ScriptedResponse::Variant(200, ResponseVariant::BadUtf8), "a 200 with invalid UTF-8"),
    (ScriptedResponse::Variant(200, ResponseVariant::Large), "a 200 of 300 kB"),
    (ScriptedResponse::Variant(200, ResponseVariant::EarlyHints), "a 200 that follows a 103"),
    (ScriptedResponse::Variant(200, ResponseVariant::NoReason), "a 200 with no reason phrase"),
    (ScriptedResponse::Status(299), "a 299"),
];
const FAILURE_RESPONSES: [(ScriptedResponse, &str); 3] = [
    (ScriptedResponse::Variant(500, ResponseVariant::Nul), "a 500 with a NUL"),
    (ScriptedResponse::Variant(500, ResponseVariant::BadUtf8), "a 500 with invalid UTF-8"),
    (ScriptedResponse::Variant(500, ResponseVariant::Large), "a 500 of 300 kB"),
];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    // The plain 500 runs first, so that a crash that it causes is not attributed to a variant.
    let control = match context.query_without_evidence(|context| context.get_first_retry_outcome(&Scenario::one_500()))
    {
        Err(pending) if pending.is_pending => return Err(pending),
        control => control,
    };
    let mut parts =
        Vec::from(SUCCESS_RESPONSES.map(|(response, name)| expect_acknowledgement(context, response, name)));
    match control {
        Ok(RetryOutcome::Retried(_)) => {
            parts.extend(FAILURE_RESPONSES.map(|(response, name)| expect_retry(context, response, name)))
        }
        Ok(RetryOutcome::Stopped(_)) => {
            parts.push(Ok(Verdict::not_applicable("no 500 is retried, so unusual ones were not tried")))
        }
        Err(inconclusive) => parts.push(Err(inconclusive)),
    }
    let is_pending = parts.iter().any(|part| part.as_ref().is_err_and(|inconclusive| inconclusive.is_pending));
    if !is_pending || context.history.abort_reason.is_some() {
        parts.push(evaluate_liveness(context));
    }
    merge_verdicts(parts, "each unusual response is classified by its status, and a later event arrives")
}

fn has_variant_response(delivery: &Delivery) -> bool {
    SUCCESS_RESPONSES
        .iter()
        .chain(&FAILURE_RESPONSES)
        .any(|(response, _)| delivery.scenario == Scenario::with_fault(*response))
}

fn evaluate_liveness(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    let variants = history.deliveries.iter().filter(|delivery| has_variant_response(delivery));
    let latest = variants.filter_map(|delivery| Some((delivery, delivery.attempts.first()?.get_last_activity())));
    let Some((latest, since)) = latest.max_by_key(|(_, at)| *at) else {
        return Err(Inconclusive::new("no unusual response was sent", RUN_ALONE_HINT));
    };
    let symptom = match (Liveness::from_canaries_since(history, since), &history.abort_reason) {
        (Ok(Liveness::Alive), _) => return Ok(Verdict::pass("a later event arrives")),
        (_, Some(AbortReason::ProducerExited(_))) => "the producer's process ended",
        (Err(step_failure), _) => return Err(step_failure),
        (Ok(Liveness::Down), _) | (_, Some(AbortReason::ProducerUnresponsive)) => "later events stopped arriving",
        (Ok(Liveness::Unknown), _) => return Err(Liveness::request_canary(context, latest)),
    };
    if has_other_possible_cause(history) {
        return Err(Inconclusive::new(
            format!("after the unusual responses {symptom}, but something else may be the cause"),
            "Run this check alone with `--checks`, and see in the producer's log what happened.",
        ));
    }
    Ok(Verdict::fail(format!("after the unusual responses {symptom}")))
}

/// Another probe may have stopped the producer, or a circuit breaker on a shared URL may have counted the 500s.
fn has_other_possible_cause(history: &History) -> bool {
    let is_control = |scenario: &Scenario| {
        scenario.is_healthy()
            || *scenario == Scenario::one_500()
            || matches!(scenario.script.get_response(0), ScriptedResponse::Slow(_))
    };
    let has_exited = matches!(history.abort_reason, Some(AbortReason::ProducerExited(_)));
    let mut attempted = history.deliveries.iter().filter(|delivery| !delivery.attempts.is_empty());
    !(history.config.has_per_probe_urls || has_exited)
        || attempted.any(|delivery| !has_variant_response(delivery) && !is_control(&delivery.scenario))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Requirement;
    use crate::history::DeliveryStatus;
    use crate::testing::*;

    /// Builds a correct producer's history with no canary, in which `replacements` replace the deliveries of the same
    /// scenarios.
    fn build_history_with(replacements: &[Delivery]) -> History {
        let successes = SUCCESS_RESPONSES.map(|(response, _)| {
            build_scenario_delivery(Scenario::with_fault(response), &[]).with_status(DeliveryStatus::Delivered)
        });
        let failures =
            FAILURE_RESPONSES.map(|(response, _)| build_scenario_delivery(Scenario::with_fault(response), &[1.0]));
        let correct = [build_delivery("500,200", &[1.0])].into_iter().chain(successes).chain(failures);
        build_run(
            correct
                .filter(|delivery| replacements.iter().all(|other| other.scenario != delivery.scenario))
                .chain(replacements.to_vec()),
        )
    }

    #[test]
    fn passes_only_after_a_later_event() {
        assert_verdict(&CHECK, &build_history_with(&[build_canary(5.0)]), Outcome::Pass, "a later event arrives");
        assert!(CHECK.get_requirements(&build_history_with(&[])).contains(&Requirement::Canary));
        assert_verdict(&CHECK, &build_history_with(&[]), Outcome::Inconclusive, "a healthy event");
    }

    #[test]
    fn fails_when_the_body_overrides_the_status() {
        let duplicated = build_delivery("200+nul,200", &[1.0]);
        assert_verdict(
            &CHECK,
            &build_history_with(&[duplicated.clone(), duplicated]),
            Outcome::Fail,
            "after a 200 with a NUL",
        );
        let dropped = build_delivery("500+large,200", &[]).with_dead_status();
        assert_verdict(&CHECK, &build_history_with(&[dropped]), Outcome::Fail, "a 500 of 300 kB is not retried");
    }

    #[test]
    fn variant_500s_are_skipped_without_retries() {
        let unretried = ["500,200", "500+nul,200"].map(|script| build_delivery(script, &[]).with_dead_status());
        assert_verdict(
            &CHECK,
            &build_history_with(&[&unretried[..], &[build_canary(5.0)]].concat()),
            Outcome::Pass,
            "not tried",
        );
    }

    #[test]
    fn a_crash_fails_only_if_nothing_else_can_have_caused_it() {
        let add_crash =
            |history| History { abort_reason: Some(AbortReason::ProducerExited("code 1".into())), ..history };
        assert_verdict(&CHECK, &add_crash(build_history_with(&[])), Outcome::Fail, "process ended");
        let with_flood = add_crash(build_history_with(&[build_delivery("flood,200", &[])]));
        assert_verdict(&CHECK, &with_flood, Outcome::Inconclusive, "something else");
    }
}
