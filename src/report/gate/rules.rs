//! The reasons for a non-zero exit code, for each kind of report.

use hookproof_checks::Outcome;
use hookproof_checks::history::AbortReason;
use hookproof_claims::{ExecutionError, StrategyResult};

use super::{Exit, Reason, Scope};
use crate::report::claims::ClaimsReport;
use crate::report::formatting::format_count;
use crate::report::soak::SoakReport;
use crate::report::{CheckResult, CompareReport, ConformReport};

const INTERRUPTED: &str = "the run was interrupted";

/// The exit code for one outcome. `expected` is the baseline's outcome, if there is a baseline and it has the check.
pub fn evaluate_outcome(expected: Option<Outcome>, actual: Outcome, is_strict: bool) -> Exit {
    use Outcome::{Fail, Inconclusive, NotApplicable, Pass, Warn};
    let fail_if_strict = |default_exit| if is_strict { Exit::Failed } else { default_exit };
    match (expected, actual) {
        _ if expected == Some(actual) => Exit::Success,
        (_, Fail) => Exit::Failed,
        (None, Pass | NotApplicable) => Exit::Success,
        (None, Warn | Inconclusive) | (Some(Inconclusive), _) => fail_if_strict(Exit::Success),
        (Some(_), Inconclusive) => fail_if_strict(Exit::CouldNotRun),
        (Some(_), Pass | Warn | NotApplicable) => Exit::Failed,
    }
}

pub fn evaluate_conform(run: &ConformReport) -> Vec<Reason> {
    evaluate_checks(run, 0).chain(evaluate_completion(run, 0)).collect()
}

/// Only the last target's outcomes are gated, but every target must have been tested.
pub fn evaluate_compare(compare: &CompareReport) -> Vec<Reason> {
    let mut reasons = Vec::new();
    if let Some(run_index) = compare.get_gated_run_index() {
        reasons.extend(evaluate_checks(&compare.runs[run_index], run_index));
    }
    for (run_index, (label, run)) in compare.iter_labelled_runs().enumerate() {
        let add_label = |reason: Reason| Reason { summary: format!("{label}: {}", reason.summary), ..reason };
        reasons.extend(evaluate_completion(run, run_index).map(add_label));
    }
    for (index, target) in compare.failed_targets.iter().enumerate() {
        reasons.push(Reason::new(Exit::CouldNotRun, Scope::FailedTarget(index), &target.to_string()));
    }
    if compare.runs.is_empty() {
        reasons.push(Reason::new(Exit::CouldNotRun, Scope::Command, "the comparison has no runs"));
    }
    reasons
}

fn evaluate_checks(run: &ConformReport, run_index: usize) -> impl Iterator<Item = Reason> {
    run.iter_gated_checks().filter_map(move |CheckResult { id, verdict, .. }| {
        let (baseline, actual) = (run.baseline.as_ref(), verdict.outcome);
        let expected = baseline.and_then(|baseline| baseline.get_expected(id, actual));
        let exit = evaluate_outcome(expected, actual, run.strict);
        if exit == Exit::Success {
            return None;
        }
        let mut summary = match (baseline, expected) {
            (_, Some(expected)) => format!("`{id}` was {expected} in the baseline, and is now {actual}"),
            (Some(_), None) => format!("`{id}` is {actual}, and is not in the baseline"),
            (None, None) => format!("`{id}` is {actual}"),
        };
        if evaluate_outcome(expected, actual, false) == Exit::Success {
            summary += ", which counts under `--strict`";
        }
        let change = baseline.and_then(|baseline| baseline.find_change(id)).filter(|_| actual == Outcome::Inconclusive);
        let details = change.map(|change| change.compare_evidence(verdict)).unwrap_or_default();
        Some(Reason { exit, scope: Scope::Check { run_index, id: id.clone() }, summary, details })
    })
}

fn evaluate_completion(run: &ConformReport, run_index: usize) -> Option<Reason> {
    let inconclusive_count = run.checks.iter().filter(|check| check.verdict.outcome == Outcome::Inconclusive).count();
    let (exit, message) = match &run.history.abort_reason {
        Some(AbortReason::Interrupted) => (Exit::Interrupted, INTERRUPTED.into()),
        Some(reason) if inconclusive_count > 0 => {
            let checks = format_count(inconclusive_count, "check");
            (Exit::CouldNotRun, format!("the run was cut short with {checks} inconclusive: {}", describe_abort(reason)))
        }
        _ if run.is_untested() => {
            let has_waivers = run.checks.iter().any(|check| check.waiver.is_some());
            (Exit::CouldNotRun, format!("no check{} was decided", if has_waivers { " without a waiver" } else { "" }))
        }
        _ => return None,
    };
    Some(Reason::new(exit, Scope::Run(run_index), &message))
}

fn describe_abort(reason: &AbortReason) -> String {
    match reason {
        AbortReason::ProducerExited(output) => format!("the producer ended before the run did: {output}"),
        _ => reason.to_string(),
    }
}

pub fn evaluate_soak(soak: &SoakReport) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (outcome, finding) in soak.build_findings() {
        let exit = match evaluate_outcome(None, outcome, soak.strict) {
            Exit::Success if outcome == Outcome::Inconclusive && SoakReport::requires_verdict(&finding) => {
                Exit::CouldNotRun
            }
            Exit::Success => continue,
            exit => exit,
        };
        let id = finding.name.to_string();
        let message = format!("`{id}` is {outcome}: {}", finding.summary);
        reasons.push(Reason::new(exit, Scope::Check { run_index: 0, id }, &message));
    }
    let abort = match (&soak.abort_reason, &soak.abort_message) {
        (Some(AbortReason::Interrupted), _) => Some((Exit::Interrupted, INTERRUPTED.into())),
        (_, Some(reason)) => Some((Exit::CouldNotRun, format!("not all events could be triggered: {reason}"))),
        (Some(reason @ AbortReason::ProducerExited(_)), _) => Some((Exit::CouldNotRun, describe_abort(reason))),
        (Some(reason), _) if soak.build_findings().iter().any(|(outcome, _)| *outcome == Outcome::Inconclusive) => {
            Some((Exit::CouldNotRun, format!("the soak was cut short: {reason}")))
        }
        _ => None,
    };
    reasons.extend(abort.map(|(exit, message)| Reason::new(exit, Scope::Run(0), &message)));
    reasons
}

pub fn evaluate_claims(claims: &ClaimsReport) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (index, result) in claims.iter_results().enumerate() {
        reasons.extend(evaluate_strategy(result, claims.is_strict).map(|(exit, message)| {
            let message = format!("`{}` on {} {message}", result.strategy, result.dialect);
            Reason::new(exit, Scope::Strategy(index), &message)
        }));
    }
    for (index, server) in claims.servers.iter().enumerate() {
        if claims.results.iter().all(|result| result.server_index != index) {
            let message = format!("no strategy was run on {}", server.dialect);
            reasons.push(Reason::new(Exit::CouldNotRun, Scope::Command, &message));
        }
    }
    if claims.is_interrupted {
        reasons.push(Reason::new(Exit::Interrupted, Scope::Command, INTERRUPTED));
    } else if claims.servers.is_empty() {
        reasons.push(Reason::new(Exit::CouldNotRun, Scope::Command, "no strategy was run"));
    }
    reasons
}

fn evaluate_strategy(result: &StrategyResult, is_strict: bool) -> Option<(Exit, String)> {
    let untested_exit = if is_strict { Exit::Failed } else { Exit::CouldNotRun };
    match (result.is_correct, &result.error) {
        (Some(false), _) => Some((Exit::Failed, "is incorrect".into())),
        (_, Some(error @ ExecutionError::BadSql(_))) => Some((Exit::BadInput, format!("was not tested: {error}"))),
        (_, Some(error)) => Some((untested_exit, format!("was not tested: {error}"))),
        (None, None) => Some((untested_exit, "has no verdict".into())),
        (Some(true), None) if is_strict && !result.warnings.is_empty() => {
            Some((Exit::Failed, "has a warning, which counts under `--strict`".into()))
        }
        (Some(true), None) => None,
    }
}
