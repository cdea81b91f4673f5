//! Which 4xx statuses are retried. Builders disagree on most of them, so they are reported and not judged.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "client-error-policy",
    title: "A 408 is retried, and the handling of other 4xx statuses is known",
    probe: "Events get 400, 401, 403, 404, 408, 409 and 422, each followed by 200.",
    rule: &[
        (Outcome::Pass, "408 is retried; the summary lists what follows each status"),
        (Outcome::Warn, "408 is not retried"),
        (Outcome::NotApplicable, "the producer retries nothing"),
    ],
    basis: "RFC 9110 section 15.5.9; Standard Webhooks, \"Delivery success and failure\"",
    advice: "Retry a 408: it says that the request was not received in time, and not that it is wrong.",
    evaluate,
};

pub const STATUSES: [u16; 7] = [400, 401, 403, 404, 408, 409, 422];
const REQUEST_TIMEOUT: u16 = 408;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if !context.query_without_evidence(CheckContext::retries_any_failure)? {
        return Ok(Verdict::not_applicable("the producer retries nothing, so no status is treated differently"));
    }
    let get_outcome = |status| context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::Status(status)));
    let outcomes = STATUSES.map(|status| (status, get_outcome(status)));
    if let Some(pending) =
        outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().err()).find(|error| error.is_pending)
    {
        return Err(pending.clone());
    }
    let mut rows = [("retried", Vec::new()), ("not retried", Vec::new()), ("undecided", Vec::new())];
    for (status, outcome) in &outcomes {
        let index = match outcome {
            Ok(RetryOutcome::Retried(_)) => 0,
            Ok(RetryOutcome::Stopped(_)) => 1,
            Err(_) => 2,
        };
        rows[index].1.push(status.to_string());
    }
    let rows = rows.iter().filter(|(_, statuses)| !statuses.is_empty());
    let table =
        rows.map(|(label, statuses)| format!("{label}: {}", statuses.join(", "))).collect::<Vec<_>>().join("; ");
    match get_outcome(REQUEST_TIMEOUT) {
        Ok(RetryOutcome::Retried(_)) => Ok(Verdict::pass(table)),
        Ok(RetryOutcome::Stopped(evidence)) => {
            Ok(Verdict::warn(format!("408 is not retried ({table})")).with_evidence(evidence))
        }
        Err(mut inconclusive) => {
            inconclusive.reason = format!("{table} ({})", inconclusive.reason);
            Err(inconclusive)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;
    use crate::testing::{assert_verdict, build_canary, build_delivery, build_run};

    fn build_history(retried: &[u16]) -> History {
        let build = |status: u16| {
            build_delivery(&format!("{status},200"), if retried.contains(&status) { &[1.0] } else { &[] })
        };
        build_run(STATUSES.into_iter().chain([500]).map(build).chain([build_canary(500.0)]))
    }

    #[test]
    fn summary_is_the_table_and_only_408_decides() {
        let history = build_history(&[500, 408, 409]).with_max_retry_interval(5.0);
        assert_verdict(&CHECK, &history, Outcome::Pass, "retried: 408, 409; not retried: 400, 401, 403, 404, 422");
        let history = build_history(&[500, 401]).with_max_retry_interval(5.0);
        assert_verdict(&CHECK, &history, Outcome::Warn, "retried: 401; not retried: 400, 403, 404, 408");
        assert_verdict(
            &CHECK,
            &build_history(&[]).with_max_retry_interval(5.0),
            Outcome::NotApplicable,
            "retries nothing",
        );
    }

    #[test]
    fn silence_without_a_guarantee_is_undecided() {
        assert_verdict(&CHECK, &build_history(&[500, 408]), Outcome::Pass, "retried: 408; undecided: 400, 401");
        assert_verdict(&CHECK, &build_history(&[500]), Outcome::Inconclusive, "longest_gap");
    }
}
