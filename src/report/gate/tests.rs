use std::time::SystemTime;

use hookproof_checks::Outcome::{self, Fail, Inconclusive, NotApplicable, Pass, Warn};
use hookproof_checks::Verdict;
use hookproof_checks::history::{AbortReason, History, WarpFailure};
use hookproof_claims::{ExecutionError, StrategyResult};
use serde_json::{Value, json};

use super::*;
use crate::report::baseline::{Baseline, ExpectedOutcome};
use crate::report::claims::{self, ClaimsReport};
use crate::report::{
    CheckResult, CompareReport, ConformReport, FailedTarget, RunMetadata, cases, github, html, junit, markdown,
    terminal,
};

/// Also asserts that JUnit, the annotations and each document report a failure exactly when the exit code is not 0.
#[track_caller]
fn get_exit_code(report: &Report) -> u8 {
    let decision = Decision::from_report(report);
    let (code, suites) = (decision.get_exit() as u8, cases::build_suites(report, &decision));
    let junit = quick_junit::Report::deserialize_from_str(&junit::render_suites(&suites).unwrap()).unwrap();
    assert_eq!(junit.failures + junit.errors, decision.reasons.len(), "{decision:?}");
    assert_eq!(github::format_annotations(&suites).contains("::error "), code != 0, "{decision:?}");
    let document = report.build_document();
    for text in
        [terminal::render_document(&document, 200), markdown::render_document(&document), html::render_report(report)]
    {
        assert_eq!(text.matches(&format!("Why the exit code is {code}")).count(), usize::from(code != 0), "{text}");
    }
    code
}

/// Each of `checks` is `(baseline outcome, outcome)`. There is no baseline if all baseline outcomes are `None`.
fn build_run(
    checks: &[(Option<Outcome>, Outcome)],
    abort_reason: Option<AbortReason>,
    is_strict: bool,
) -> ConformReport {
    let metadata =
        RunMetadata { target: "t".into(), note: None, command: String::new(), started_at: SystemTime::UNIX_EPOCH };
    let mut run = ConformReport::from_history(metadata, &[], History { abort_reason, ..History::default() });
    let mut expected = Vec::new();
    for (index, &(baseline_outcome, outcome)) in checks.iter().enumerate() {
        let id = format!("check-{index}");
        let verdict = Verdict { outcome, ..Verdict::pass("new summary").with_evidence("new evidence") };
        run.checks.push(CheckResult { id: id.clone(), basis: String::new(), verdict, waiver: None });
        let (summary, evidence) = (Some("old summary".into()), vec!["old evidence".into()]);
        expected.extend(baseline_outcome.map(|outcome| ExpectedOutcome {
            id,
            outcome,
            summary,
            evidence,
            waiver: None,
        }));
    }
    run.strict = is_strict;
    run.baseline = (!expected.is_empty()).then(|| Baseline::new("base.json".into(), &expected, &run.checks, is_strict));
    run
}

#[test]
fn each_pair_of_outcomes_has_its_exit_code() {
    let actual_outcomes = [Pass, Warn, Fail, Inconclusive, NotApplicable];
    for (expected, default_codes, strict_codes) in [
        (None, [0, 0, 1, 0, 0], [0, 1, 1, 1, 0]),
        (Some(Pass), [0, 1, 1, 3, 1], [0, 1, 1, 1, 1]),
        (Some(Warn), [1, 0, 1, 3, 1], [1, 0, 1, 1, 1]),
        (Some(Fail), [1, 1, 0, 3, 1], [1, 1, 0, 1, 1]),
        (Some(Inconclusive), [0, 0, 1, 0, 0], [1, 1, 1, 0, 1]),
        (Some(NotApplicable), [1, 1, 1, 3, 0], [1, 1, 1, 1, 0]),
    ] {
        // The second check passes, in a run with a baseline and, if `expected` is absent, in one without.
        for (is_strict, second_expected) in
            [false, true].into_iter().flat_map(|strict| [(strict, None), (strict, Some(Pass))])
        {
            let codes = actual_outcomes.map(|actual| {
                get_exit_code(&Report::Conform(build_run(
                    &[(expected, actual), (second_expected, Pass)],
                    None,
                    is_strict,
                )))
            });
            assert_eq!(codes, if is_strict { strict_codes } else { default_codes }, "{expected:?} {is_strict}");
        }
    }
}

#[test]
fn incomplete_run_exits_3_unless_a_check_failed() {
    use AbortReason::{MaxTime, ProducerExited, ProducerUnresponsive, StepFailed, Warp};
    let get_code = |checks: &[_], cause| get_exit_code(&Report::Conform(build_run(checks, cause, false)));
    for cause in [
        MaxTime,
        ProducerExited("code 1".into()),
        ProducerUnresponsive,
        StepFailed("401".into()),
        Warp(WarpFailure::RealTime),
    ] {
        for (checks, expected_code) in [
            ([(None, Pass), (None, Inconclusive)], 3),
            ([(Some(Pass), Pass), (Some(Inconclusive), Inconclusive)], 3),
            ([(Some(Fail), Fail), (None, Inconclusive)], 3),
            ([(None, Fail), (None, Inconclusive)], 1),
            ([(None, Pass), (None, Warn)], 0),
        ] {
            assert_eq!(get_code(&checks, Some(cause.clone())), expected_code, "{cause:?} {checks:?}");
        }
    }
    assert_eq!(get_code(&[(None, Fail)], Some(AbortReason::Interrupted)), 130);
    assert_eq!(get_code(&[(Some(Pass), Inconclusive), (Some(Pass), Fail)], None), 1);
    assert_eq!(get_code(&[(None, Inconclusive)], None), 3);
    assert_eq!(get_code(&[], None), 3);
}

#[test]
fn lost_verdict_shows_both_sides_evidence_in_every_format() {
    let report = Report::Conform(build_run(&[(Some(Pass), Inconclusive), (Some(Pass), Pass)], None, false));
    let (decision, document) = (Decision::from_report(&report), report.build_document());
    let suites = cases::build_suites(&report, &decision);
    for text in [
        terminal::render_document(&document, 200),
        markdown::render_document(&document),
        html::render_report(&report),
        junit::render_suites(&suites).unwrap(),
        github::format_annotations(&suites),
        decision.list_errors().into_iter().collect(),
    ] {
        let lines =
            ["baseline: old summary", "baseline: old evidence", "this run: new summary", "this run: new evidence"];
        assert!(lines.iter().all(|line| text.contains(line)), "{text}");
    }
}

#[test]
fn comparison_gates_the_last_run_and_needs_every_target_tested() {
    let build_complete_run = |outcome| build_run(&[(None, outcome)], None, false);
    let build_aborted_run = |cause| build_run(&[(None, Pass), (None, Inconclusive)], Some(cause), false);
    for (row, (runs, failed_index, expected_code)) in [
        (vec![build_complete_run(Fail), build_complete_run(Pass)], None, 0),
        (vec![build_complete_run(Pass), build_complete_run(Fail)], None, 1),
        (vec![build_complete_run(Inconclusive), build_complete_run(Pass)], None, 3),
        (vec![build_aborted_run(AbortReason::ProducerUnresponsive), build_complete_run(Pass)], None, 3),
        (vec![build_aborted_run(AbortReason::MaxTime), build_complete_run(Fail)], None, 1),
        (vec![build_aborted_run(AbortReason::Interrupted), build_complete_run(Fail)], None, 130),
        (vec![build_complete_run(Pass)], Some(0), 3),
        (vec![build_complete_run(Fail)], Some(0), 1),
        (vec![build_complete_run(Fail)], Some(1), 3),
        (vec![], None, 3),
    ]
    .into_iter()
    .enumerate()
    {
        let mut compare = CompareReport::new(String::new(), runs);
        compare.failed_targets.extend(failed_index.map(|index| FailedTarget {
            target: "t".into(),
            index,
            cause: "c".into(),
        }));
        assert_eq!(get_exit_code(&Report::Compare(compare)), expected_code, "row {row}");
    }
}

fn build_soak(overrides: Value) -> Report {
    let mut soak = json!({
        "schema": 1, "kind": "soak", "target": "t", "command": "", "started": "2026-03-01T12:00:00Z",
        "settings": { "events": 10, "fault_rate": 0.1, "seed": 1, "concurrency": 1 },
        "accepted": 10, "delivered": 10, "dead_lettered": 0, "lost": 0, "undecided": 0, "duplicates": 0, "duplicated": 0,
        "faults": 1, "kills": [], "failed_triggers": { "count": 0, "arrived_anyway": 0 }, "seconds": 1.0,
        "lost_events": [], "dead_lettered_events": [], "undecided_events": [], "timeline": [],
    });
    soak.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    serde_json::from_value(soak).unwrap()
}

#[test]
fn soak_exits_0_only_with_every_event_classified() {
    for (mut overrides, default_code, strict_code) in [
        (json!({}), 0, 0),
        (json!({ "delivered": 9, "dead_lettered": 1 }), 0, 1),
        (json!({ "duplicates": 1, "duplicated": 1, "stalled_seconds": 2.0 }), 0, 1),
        (json!({ "cut_short": "max-time" }), 0, 0),
        (json!({ "delivered": 9, "undecided": 1 }), 3, 1),
        (json!({ "delivered": 8, "undecided": 1, "lost": 1 }), 1, 1),
        (json!({ "delivered": 0, "dead_lettered": 10 }), 1, 1),
        (json!({ "delivered": 0, "undecided": 10 }), 1, 1),
        (json!({ "accepted": 4, "delivered": 4, "cut_short": "max-time" }), 3, 1),
        (json!({ "accepted": 0, "delivered": 0, "gave_up": "the trigger step got 401" }), 3, 1),
        (json!({ "cut_short": { "producer-exited": "code 1" } }), 3, 3),
        (json!({ "delivered": 0, "undecided": 10, "cut_short": "interrupted" }), 130, 130),
    ] {
        assert_eq!(get_exit_code(&build_soak(overrides.clone())), default_code, "{overrides}");
        overrides["strict"] = json!(true);
        assert_eq!(get_exit_code(&build_soak(overrides.clone())), strict_code, "{overrides}");
    }
}

#[test]
fn claims_exits_0_only_with_every_strategy_tested() {
    let fixture = claims::tests::build_report();
    let correct =
        fixture.iter_results().find(|result| result.is_correct == Some(true) && result.warnings.is_empty()).unwrap();
    let build_untested_result = |error| StrategyResult { is_correct: None, error, ..correct.clone() };
    let build_claims = |servers: Vec<Vec<StrategyResult>>| {
        let mut claims = ClaimsReport::new(String::new(), SystemTime::UNIX_EPOCH, Default::default());
        servers.into_iter().for_each(|results| claims.add_server(fixture.servers[0].clone(), results));
        claims
    };
    for (results, default_code, strict_code) in [
        (vec![correct.clone()], 0, 0),
        (vec![StrategyResult { warnings: vec!["deadlocks".into()], ..correct.clone() }], 0, 1),
        (vec![StrategyResult { is_correct: Some(false), ..correct.clone() }, build_untested_result(None)], 1, 1),
        (vec![build_untested_result(Some(ExecutionError::BadSql("syntax".into())))], 2, 2),
        (vec![build_untested_result(Some(ExecutionError::Server("refused".into())))], 3, 1),
        (vec![build_untested_result(None)], 3, 1),
        (vec![], 3, 3),
    ] {
        for (is_strict, expected_code) in [(false, default_code), (true, strict_code)] {
            let mut claims = build_claims(vec![vec![correct.clone()], results.clone()]);
            claims.is_strict = is_strict;
            assert_eq!(get_exit_code(&Report::Claims(claims)), expected_code, "{results:?} {is_strict}");
        }
    }
    assert_eq!(get_exit_code(&Report::Claims(build_claims(Vec::new()))), 3);
    let mut interrupted = build_claims(vec![vec![correct.clone()]]);
    interrupted.is_interrupted = true;
    assert_eq!(get_exit_code(&Report::Claims(interrupted)), 130);
}

/// Waives the first of `checks`.
fn build_waived_run(checks: &[(Option<Outcome>, Outcome)], abort_reason: Option<AbortReason>) -> Report {
    let mut run = build_run(checks, abort_reason, true);
    run.checks[0].waiver = Some("one tenant".into());
    Report::Conform(run)
}

#[test]
fn a_waived_check_fails_nothing_and_its_reason_is_in_every_format() {
    for (expected, actual) in [None, Some(Pass), Some(Fail)].into_iter().flat_map(|a| Outcome::ALL.map(|b| (a, b))) {
        let report = build_waived_run(&[(expected, actual), (None, Pass)], None);
        assert_eq!(get_exit_code(&report), 0, "{expected:?} {actual}");
        let (document, suites) = (report.build_document(), cases::build_suites(&report, &Decision::default()));
        for text in [
            terminal::render_document(&document, 200),
            markdown::render_document(&document),
            html::render_report(&report),
            junit::render_suites(&suites).unwrap(),
            github::format_annotations(&suites),
        ] {
            let is_unneeded = text.contains("remove its waiver") || text.contains("no longer needed");
            assert!(text.contains("one tenant") && is_unneeded != actual.needs_attention(), "{text}");
        }
    }
}

#[test]
fn a_waiver_hides_no_other_failure_and_earns_no_pass() {
    assert_eq!(get_exit_code(&build_waived_run(&[(None, Fail), (None, Fail)], None)), 1);
    assert_eq!(get_exit_code(&build_waived_run(&[(None, Fail)], None)), 0);
    assert_eq!(get_exit_code(&build_waived_run(&[(None, Inconclusive), (None, Pass)], Some(AbortReason::MaxTime))), 3);
    assert_eq!(get_exit_code(&build_waived_run(&[(None, Inconclusive)], None)), 3);
    assert_eq!(get_exit_code(&build_waived_run(&[(None, Pass), (Some(Inconclusive), Inconclusive)], None)), 3);
}
