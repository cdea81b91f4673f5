//! JUnit, annotations and the step summary, which must agree with the exit code.

use hookproof_checks::Outcome;
use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::*;
use crate::report::baseline::{Baseline, ExpectedOutcome};

fn build_suites(report: &Report) -> Vec<cases::Suite> {
    cases::build_suites(report, &gate::Decision::from_report(report))
}

fn render_junit(report: &Report) -> String {
    junit::render_suites(&build_suites(report)).unwrap()
}

fn render_annotations(report: &Report) -> String {
    github::format_annotations(&build_suites(report))
}

/// The report of `build_report_json`, without its `abort_reason`.
fn build_complete_run() -> ConformReport {
    let mut run: ConformReport = serde_json::from_value(build_report_json()).unwrap();
    run.history.abort_reason = None;
    run
}

fn build_report_with_baseline(changes: &[(&str, Outcome)]) -> Report {
    let mut run = build_complete_run();
    let build_expected = |check: &CheckResult| {
        let changed = changes.iter().find(|(id, _)| *id == check.id);
        let outcome = changed.map_or(check.verdict.outcome, |(_, outcome)| *outcome);
        ExpectedOutcome { id: check.id.clone(), outcome, summary: None, evidence: Vec::new(), waiver: None }
    };
    let expected: Vec<_> = run.checks.iter().map(build_expected).collect();
    run.baseline = Some(Baseline::new("base.json".into(), &expected, &run.checks, false));
    Report::Conform(run)
}

/// The names of the JUnit failures and errors. Asserts that there are as many error annotations.
#[track_caller]
fn list_failed_cases(report: &Report) -> Vec<String> {
    let parsed = quick_junit::Report::deserialize_from_str(&render_junit(report)).unwrap();
    let cases = parsed.test_suites.iter().flat_map(|suite| &suite.test_cases);
    let name = |case: &quick_junit::TestCase| match case.status {
        TestCaseStatus::NonSuccess { kind: NonSuccessKind::Error, .. } => Some(format!("error {}", &*case.name)),
        TestCaseStatus::NonSuccess { .. } => Some(case.name.as_str().to_owned()),
        _ => None,
    };
    let failed_cases: Vec<_> = cases.filter_map(name).collect();
    assert_eq!(
        render_annotations(report).lines().filter(|line| line.starts_with("::error ")).count(),
        failed_cases.len()
    );
    failed_cases
}

#[test]
fn junit_annotations_and_json_match_snapshots() {
    insta::assert_snapshot!("junit", render_junit(&build_report()));
    insta::assert_snapshot!("annotations", render_annotations(&build_report()));
    insta::assert_snapshot!("json", json::render_report(&build_report()).unwrap());
}

#[test]
fn strict_fails_warnings_and_inconclusive_checks() {
    assert_eq!(list_failed_cases(&Report::Conform(build_complete_run())), ["honours-retry-after"]);
    let mut strict = build_complete_run();
    strict.strict = true;
    assert_eq!(
        list_failed_cases(&Report::Conform(strict)),
        ["gives-up-eventually", "backoff-jitter", "honours-retry-after"]
    );
}

#[test]
fn with_a_baseline_only_changed_checks_fail() {
    assert!(list_failed_cases(&build_report_with_baseline(&[])).is_empty());
    assert_eq!(render_annotations(&build_report_with_baseline(&[])), "");
    assert!(
        render_junit(&build_report_with_baseline(&[])).contains(r#"<skipped message="FAIL (as in the baseline): "#)
    );
    assert_eq!(
        list_failed_cases(&build_report_with_baseline(&[("honours-retry-after", Outcome::Pass)])),
        ["honours-retry-after"]
    );
    assert_eq!(
        list_failed_cases(&build_report_with_baseline(&[("retries-on-5xx", Outcome::Fail)])),
        ["retries-on-5xx"]
    );
    assert_eq!(
        list_failed_cases(&build_report_with_baseline(&[("honours-retry-after", Outcome::Inconclusive)])),
        ["honours-retry-after"]
    );
    assert_eq!(
        list_failed_cases(&build_report_with_baseline(&[("gives-up-eventually", Outcome::Pass)])),
        ["error gives-up-eventually"]
    );
}

#[test]
fn in_a_comparison_only_the_last_run_fails() {
    let mut fixed = build_complete_run();
    fixed.checks[4].verdict.outcome = Outcome::Pass;
    let compare = |runs| Report::Compare(CompareReport::new(String::new(), runs));
    assert!(list_failed_cases(&compare(vec![build_complete_run(), fixed.clone()])).is_empty());
    assert_eq!(list_failed_cases(&compare(vec![fixed, build_complete_run()])), ["honours-retry-after"]);
    let mut partial = CompareReport::new(String::new(), vec![build_complete_run()]);
    partial.failed_targets.push(FailedTarget { target: "down".into(), index: 1, cause: "no delivery arrived".into() });
    assert_eq!(list_failed_cases(&Report::Compare(partial)), ["error run"]);
}

#[test]
fn a_run_that_tested_nothing_or_did_not_finish_is_an_error() {
    assert_eq!(list_failed_cases(&build_report()), ["honours-retry-after", "error run"]);
    let (mut undecided, mut interrupted) = (build_complete_run(), build_complete_run());
    undecided.checks.retain(|check| check.verdict.outcome == Outcome::Inconclusive);
    assert_eq!(list_failed_cases(&Report::Conform(undecided)), ["error run"]);
    interrupted.history.abort_reason = Some(AbortReason::Interrupted);
    assert_eq!(list_failed_cases(&Report::Conform(interrupted)), ["honours-retry-after", "error run"]);
}

#[test]
fn an_incorrect_strategy_fails_and_one_that_could_not_run_is_an_error() {
    let mut claims = claims::tests::build_report();
    insta::assert_snapshot!("claims_junit", render_junit(&Report::Claims(claims.clone())));
    let names = ["locking", "ours", "error cas", "error readpast"].map(|name| format!("{name} (8 workers, batch 10)"));
    assert_eq!(list_failed_cases(&Report::Claims(claims.clone())), names[1..]);
    claims.is_strict = true;
    assert_eq!(list_failed_cases(&Report::Claims(claims)), names);
}

#[test]
fn annotations_are_escaped_and_stay_within_the_limits() {
    let Report::Conform(mut run) = build_report_with_text(&"a,b:%0A".repeat(900)) else {
        panic!("not a conform report")
    };
    run.metadata.target = "a,b::%".into();
    run.checks = vec![run.checks[4].clone(); 15];
    let commands = render_annotations(&Report::Conform(run));
    let lines: Vec<_> = commands.lines().collect();
    assert_eq!(lines.len(), 10);
    assert!(lines[0].starts_with("::error title=a%2Cb%3A%3A%25%3A honours-retry-after::FAIL: a,b:%250A"));
    assert!(lines[0].replace("%0A", "\n").replace("%25", "%").len() < 4096);
    assert!(lines[9].starts_with("::error title=6 more"));
}

#[test]
fn step_summary_is_appended_and_limited_to_1_mib() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("summary");
    for (existing_bytes, expected_text) in
        [(5, Some("## Findings")), ((1 << 20) - 600, Some("too large")), ((1 << 20) - 9, None)]
    {
        fs::write(&path, "x".repeat(existing_bytes)).unwrap();
        assert_eq!(github::append_summary(&path, build_report().build_document()).is_ok(), expected_text.is_some());
        let summary = fs::read_to_string(&path).unwrap();
        assert!(summary.len() <= 1 << 20 && summary[existing_bytes..].contains(expected_text.unwrap_or_default()));
    }
}

#[test]
fn no_printed_line_is_a_command_to_a_ci_runner() {
    let hostile = "::error::a ##[error]b ##vso[c]\n ::add-mask::d \u{9b}\u{ffff}\u{202e} ".repeat(9);
    let report = build_report_with_text(&hostile);
    let json = json::render_report(&report).unwrap();
    assert_eq!(serde_json::from_str::<Report>(&json).unwrap(), report);
    let mut outputs = vec![
        json,
        escape_control_characters(&hostile),
        render_junit(&report),
        markdown::render_document(&report.build_document()),
    ];
    outputs.push(html::render_report(&report));
    outputs.extend(
        (50..70).map(|width| strip_str(&terminal::render_document(&report.build_document(), width)).to_string()),
    );
    for line in outputs.iter().flat_map(|output| output.lines()) {
        let is_command = line.trim_start().starts_with("::") || line.contains("##[") || line.contains("##vso[");
        assert!(!is_command && !line.contains(['\u{9b}', '\u{ffff}', '\u{202e}']), "{line:?}");
    }
}
