//! What the checks can test, and how many events they need, when a person sends each event.

use crate::check::Check;
use crate::context::{CheckContext, EvaluationTrace, Requirement};
use crate::core::honours_retry_after;
use crate::history::History;
use crate::registry::DURABILITY;
use crate::scenario::{Scenario, ScenarioKind, ScriptedResponse};
use crate::verdict::{EvaluationResult, Verdict};
use crate::workflow_checks::{self, cloudevents_handshake};

const WORKFLOW_REASON: &str = "hookproof must time these events itself";

/// Returns the evaluation of `check`, or `n/a` if only a workflow can decide it. Such a check would otherwise ask the
/// user for events that decide nothing, or for a step that a manual run can't have.
pub(crate) fn select_evaluation(check: &Check, history: &History) -> fn(&CheckContext<'_>) -> EvaluationResult {
    let mut workflow_checks = workflow_checks::CHECKS.iter().chain(DURABILITY);
    // The handshake is evaluated before its workflow starts.
    let is_handshake = check.id == cloudevents_handshake::CHECK.id;
    if history.config.is_manual && !is_handshake && workflow_checks.any(|other| other.id == check.id) {
        |_| Ok(build_unsupported_verdict(WORKFLOW_REASON))
    } else {
        check.evaluate
    }
}

fn build_unsupported_verdict(reason: &str) -> Verdict {
    Verdict::not_applicable(format!("{reason}, and a manual run has no `[[trigger]]`"))
}

/// Replaces an evaluation by `n/a` if it requires what a manual run can't do.
pub(crate) fn exclude_unsupported_probes(
    history: &History,
    result: EvaluationResult,
    trace: EvaluationTrace,
) -> (EvaluationResult, EvaluationTrace) {
    let describe_unsupported = |requirement: &Requirement| match requirement {
        Requirement::Workflow { .. } => Some(WORKFLOW_REASON),
        Requirement::Trigger { scenario, .. } if scenario.kind == ScenarioKind::EdgeCaseText => {
            Some("hookproof must choose the event's text")
        }
        _ => None,
    };
    match history.config.is_manual.then(|| trace.requirements.iter().find_map(describe_unsupported)).flatten() {
        Some(reason) => (Ok(build_unsupported_verdict(reason)), EvaluationTrace::default()),
        None => (result, trace),
    }
}

/// Counts the events that the `unfinished` checks will request only once others have been retried. `scenarios` are
/// those that have been triggered or requested.
pub fn count_deferred_events<'a>(
    mut unfinished: impl Iterator<Item = &'static Check>,
    mut scenarios: impl Iterator<Item = &'a Scenario>,
) -> usize {
    // Its `Retry-After` is computed from the retry intervals of its controls.
    let needs_retry_after = unfinished.any(|check| check.id == honours_retry_after::CHECK.id);
    let has_retry_after =
        scenarios.any(|scenario| matches!(scenario.script.get_response(0), ScriptedResponse::RetryAfter(429, _)));
    usize::from(needs_retry_after && !has_retry_after)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::find_check;
    use crate::testing::{assert_verdict, build_delivery, build_run};
    use crate::verdict::Outcome;

    fn build_manual_run(deliveries: &[(&str, &[f64])]) -> History {
        let mut history = build_run(deliveries.iter().map(|(script, intervals)| build_delivery(script, intervals)));
        (history.config.is_manual, history.config.has_per_probe_urls) = (true, false);
        history.with_max_retry_interval(2.0).observed_to(60.0)
    }

    fn list_requested_scripts(check_id: &str, history: &History) -> Vec<String> {
        let requirements = find_check(check_id).unwrap().get_requirements(history).into_iter();
        let mut scripts = Vec::from_iter(requirements.filter_map(|requirement| match requirement {
            Requirement::Trigger { scenario, .. } => Some(scenario.script.to_string()),
            _ => None,
        }));
        scripts.dedup();
        scripts
    }

    #[test]
    fn two_chains_decide_four_statuses() {
        let scripts = ["500,500,500,200", "503,502,504,200"];
        assert_eq!(list_requested_scripts("retries-on-5xx", &build_manual_run(&[])), scripts);
        let history = build_manual_run(&[(scripts[0], &[1.0]), (scripts[1], &[1.0, 1.5, 2.0])]);
        assert_verdict(find_check("retries-on-5xx").unwrap(), &history, Outcome::Pass, "a 504 after 2 s");
    }

    #[test]
    fn a_chain_that_stops_at_a_later_attempt_is_no_finding() {
        let mut history = build_manual_run(&[("500,500,500,200", &[1.0]), ("503,502,504,200", &[1.0])]);
        history.deliveries.push(build_delivery("200", &[]).delayed_by(30.0));
        assert_eq!(list_requested_scripts("retries-on-5xx", &history), ["502,200", "504,200"]);
        history.deliveries.extend([build_delivery("502,200", &[1.0]), build_delivery("504,200", &[1.0])]);
        assert_verdict(find_check("retries-on-5xx").unwrap(), &history, Outcome::Pass, "a 502 after 1 s");
    }

    #[test]
    fn any_later_event_shows_that_the_producer_is_alive() {
        let (check, mut history) = (find_check("retries-on-429").unwrap(), build_manual_run(&[("429,200", &[])]));
        assert!(check.get_requirements(&history).contains(&Requirement::Canary));
        history.deliveries.push(build_delivery("410,200", &[]).delayed_by(30.0));
        assert_verdict(check, &history, Outcome::Fail, "a 429 is not retried");
    }

    #[test]
    fn a_workflow_is_not_applicable_and_requires_nothing() {
        let history = build_manual_run(&[("200", &[])]);
        for id in ["retries-on-refused", "replays-dead-letters", "no-loss-on-crash"] {
            let check = find_check(id).unwrap();
            assert_verdict(check, &history, Outcome::NotApplicable, "a manual run has no `[[trigger]]`");
            assert_eq!(check.get_requirements(&history), []);
        }
    }

    #[test]
    fn the_time_that_the_user_takes_is_no_latency() {
        let mut history = build_manual_run(&[("200", &[])]);
        history.deliveries[0].attempts[0].arrived_at = crate::testing::at(40.0);
        assert!(history.get_baseline_latency().is_zero());
    }
}
