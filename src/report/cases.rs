//! Converts a report to CI test suites. A case fails exactly when the `Decision` has a reason in its scope.

use std::time::{Duration, SystemTime};

use hookproof_checks::Outcome;
use hookproof_claims::StrategyResult;

use super::claims::ClaimsReport;
use super::document::{Cell, Finding};
use super::formatting::{format_count, truncate_list};
use super::gate::{Decision, Exit, Reason, Scope};
use super::soak::SoakReport;
use super::{CheckResult, CompareReport, ConformReport, Report, SanitizedText};

const MAX_DISPLAYED_DETAIL_LINES: usize = 60;

pub struct Suite {
    pub name: SanitizedText,
    pub started_at: Option<SystemTime>,
    /// Real time.
    pub duration: Option<Duration>,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub finding: Finding,
    pub status: CaseStatus,
    /// Real time.
    pub duration: Option<Duration>,
}

/// The effect of a case on the CI job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaseStatus {
    Failure,
    /// Nothing could be tested.
    Error,
    /// Reported, without failing the job.
    Warning,
    /// A finding or an inconclusive result that the target waives.
    Waived,
    /// Passed, expected by the baseline, or not gated.
    Success,
}

impl CaseStatus {
    /// `Failure` or `Error` if `decision` has a reason in `scope`, and otherwise `Warning` if `needs_attention`.
    fn from_decision(decision: &Decision, scope: &Scope, needs_attention: bool) -> Self {
        match decision.find_reasons(scope).next() {
            Some(reason) if reason.exit == Exit::Failed => Self::Failure,
            Some(_) => Self::Error,
            None if needs_attention => Self::Warning,
            None => Self::Success,
        }
    }
}

impl Case {
    /// The verdict and its summary, in a line.
    pub fn format_headline(&self) -> String {
        format!("{}: {}", self.finding.verdict.text, self.finding.summary)
    }

    /// The headline, followed by the evidence and the annotations.
    pub fn format_details(&self) -> String {
        let evidence = self.finding.evidence.iter().map(|line| format!("\n  {line}"));
        let annotations = self.finding.annotations.iter().map(|(label, text)| format!("\n{label}: {text}"));
        self.format_headline() + &evidence.chain(annotations).collect::<String>()
    }
}

pub fn build_suites(report: &Report, decision: &Decision) -> Vec<Suite> {
    let mut suites = match report {
        Report::Conform(run) => vec![build_run_suite(&run.metadata.target, run, 0, true, decision)],
        Report::Compare(compare) => build_compare_suites(compare, decision),
        Report::Claims(claims) => build_claims_suites(claims, decision),
        Report::Soak(soak) => vec![build_soak_suite(soak, decision)],
    };
    suites.extend(build_command_suite(decision));
    suites
}

/// The errors of the command as a whole, if it has any.
pub fn build_command_suite(decision: &Decision) -> Option<Suite> {
    let cases = build_error_cases(decision, &Scope::Command);
    (!cases.is_empty()).then(|| Suite { name: "hookproof".into(), started_at: None, duration: None, cases })
}

fn build_error_cases(decision: &Decision, scope: &Scope) -> Vec<Case> {
    let build_case = |reason: &Reason| {
        let finding = Finding {
            verdict: Outcome::Inconclusive.into(),
            name: "run".into(),
            summary: reason.summary.as_str().into(),
            evidence: truncate_list(MAX_DISPLAYED_DETAIL_LINES, reason.details.iter().map(String::as_str)),
            annotations: Vec::new(),
        };
        Case { finding, status: CaseStatus::Error, duration: None }
    };
    decision.find_reasons(scope).map(build_case).collect()
}

fn build_compare_suites(compare: &CompareReport, decision: &Decision) -> Vec<Suite> {
    let runs = compare.iter_labelled_runs().enumerate().map(|(run_index, (label, run))| {
        build_run_suite(&label, run, run_index, compare.get_gated_run_index() == Some(run_index), decision)
    });
    let failed_targets = compare.failed_targets.iter().enumerate().map(|(index, target)| Suite {
        name: target.target.as_str().into(),
        started_at: None,
        duration: None,
        cases: build_error_cases(decision, &Scope::FailedTarget(index)),
    });
    runs.chain(failed_targets).collect()
}

/// In a comparison, only the last run `is_gated`.
fn build_run_suite(name: &str, run: &ConformReport, run_index: usize, is_gated: bool, decision: &Decision) -> Suite {
    let build_case = |check: &CheckResult| {
        let (scope, outcome) = (Scope::Check { run_index, id: check.id.clone() }, check.verdict.outcome);
        let duration = run.history.check_durations.get(&check.id).map(|duration| duration.0);
        if let Some(case) = build_waiver_case(check, duration) {
            return case;
        }
        let expected = run.baseline.as_ref().and_then(|baseline| baseline.get_expected(&check.id, outcome));
        let status = CaseStatus::from_decision(
            decision,
            &scope,
            is_gated && expected != Some(outcome) && outcome.needs_attention(),
        );
        let mut finding = check.build_finding();
        if let Some(reason) = decision.find_reasons(&scope).next() {
            if !reason.details.is_empty() {
                finding.evidence = truncate_list(MAX_DISPLAYED_DETAIL_LINES, reason.details.iter().map(String::as_str));
            }
            finding
                .annotations
                .extend(run.baseline.as_ref().map(|baseline| ("Baseline", baseline.get_advice().into())));
        }
        // Explains a `status` that differs from what the outcome alone implies.
        let is_fail = outcome == Outcome::Fail;
        let context = match expected {
            _ if !is_gated => is_fail.then(|| "only the last run's outcomes decide the exit code".into()),
            Some(expected) if expected != outcome => Some(format!("was {expected} in the baseline")),
            Some(_) => is_fail.then(|| "as in the baseline".into()),
            None if is_fail => run.baseline.as_ref().map(|_| "not in the baseline".into()),
            None => (status == CaseStatus::Failure).then(|| "counts under --strict".into()),
        };
        if let Some(context) = context {
            finding.verdict.text = format!("{} ({context})", finding.verdict.text).into();
        }
        Case { finding, status, duration }
    };
    Suite {
        name: name.into(),
        started_at: Some(run.metadata.started_at),
        duration: Some(run.history.warp.as_ref().map_or(run.history.observed_until.elapsed(), |warp| warp.real_time)),
        cases: run
            .checks
            .iter()
            .map(build_case)
            .chain(run.skipped_check_ids.iter().map(|id| build_skipped_case(id)))
            .chain(build_error_cases(decision, &Scope::Run(run_index)))
            .collect(),
    }
}

fn build_skipped_case(id: &str) -> Case {
    let finding = Finding {
        verdict: Cell::plain("not tested"),
        name: id.into(),
        summary: "left out by --skip".into(),
        evidence: Vec::new(),
        annotations: Vec::new(),
    };
    Case { finding, status: CaseStatus::Success, duration: Some(Duration::ZERO) }
}

fn build_waiver_case(check: &CheckResult, duration: Option<Duration>) -> Option<Case> {
    let (status, context) = match (check.get_applied_waiver(), check.get_unneeded_waiver()) {
        (Some(reason), _) => (CaseStatus::Waived, format!("waived: {reason}")),
        (_, Some(_)) => (CaseStatus::Warning, "its waiver is no longer needed".into()),
        _ => return None,
    };
    let mut finding = check.build_finding();
    finding.verdict.text = format!("{} ({context})", check.verdict.outcome).into();
    Some(Case { finding, status, duration })
}

fn build_claims_suites(claims: &ClaimsReport, decision: &Decision) -> Vec<Suite> {
    let build_suite = |(server_index, server): (usize, &super::claims::ServerSummary)| {
        let results = claims.results.iter().enumerate().filter(|(_, result)| result.server_index == server_index);
        let cases = results.map(|(index, result)| build_strategy_case(&result.result, index, decision)).collect();
        // No version, so that a case keeps its name and its history when the server is upgraded.
        let name = server.address.as_ref().map_or_else(|| server.dialect.to_string(), Clone::clone);
        Suite { name: name.into(), started_at: Some(claims.started_at), duration: None, cases }
    };
    claims.servers.iter().enumerate().map(build_suite).collect()
}

fn build_strategy_case(result: &StrategyResult, index: usize, decision: &Decision) -> Case {
    let outcome = match (result.is_correct, &result.error) {
        (Some(false), _) => Outcome::Fail,
        (None, _) | (_, Some(_)) => Outcome::Inconclusive,
        (Some(true), None) if result.warnings.is_empty() => Outcome::Pass,
        (Some(true), None) => Outcome::Warn,
    };
    let status = match CaseStatus::from_decision(decision, &Scope::Strategy(index), outcome.needs_attention()) {
        // `--strict` changes the exit code, but a strategy that could not run is still an error and not a failure.
        CaseStatus::Failure if outcome == Outcome::Inconclusive => CaseStatus::Error,
        status => status,
    };
    let error = result.error.as_ref().map(ToString::to_string);
    let messages = result.violations.iter().chain(&error).chain(&result.warnings);
    let mut lines = messages.flat_map(|message| message.lines());
    let throughput = result.claims_per_second.map(|throughput| format!("{throughput:.0} claims/s"));
    let backlog = if result.backlog_size > 0 { format!(", backlog {}", result.backlog_size) } else { String::new() };
    let skipped_audits = result.audits_skipped.iter().map(|audit| ("Audit skipped", audit.as_str().into()));
    let finding = Finding {
        verdict: outcome.into(),
        name: format!(
            "{} ({}, batch {}{backlog})",
            result.strategy,
            format_count(result.worker_count, "worker"),
            result.batch_size
        )
        .into(),
        summary: lines.next().unwrap_or(if outcome == Outcome::Pass { "correct" } else { "not run" }).into(),
        evidence: truncate_list(MAX_DISPLAYED_DETAIL_LINES, lines.collect::<Vec<_>>().into_iter()),
        annotations: throughput
            .map(|throughput| ("Speed", throughput.into()))
            .into_iter()
            .chain(skipped_audits)
            .collect(),
    };
    Case { finding, status, duration: result.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) }
}

fn build_soak_suite(soak: &SoakReport, decision: &Decision) -> Suite {
    // Every finding rests on the whole soak.
    let duration = Some(soak.warp.as_ref().map_or(soak.seconds, |warp| warp.real_time));
    let build_case = |(outcome, finding): (Outcome, Finding)| {
        let scope = Scope::Check { run_index: 0, id: finding.name.to_string() };
        Case { status: CaseStatus::from_decision(decision, &scope, outcome.needs_attention()), finding, duration }
    };
    Suite {
        name: format!("soak of {}", soak.metadata.target).into(),
        started_at: Some(soak.metadata.started_at),
        duration,
        cases: soak
            .build_findings()
            .into_iter()
            .map(build_case)
            .chain(build_error_cases(decision, &Scope::Run(0)))
            .collect(),
    }
}
