use anstream::adapter::strip_str;
use hookproof_claims::{ExecutionError, Isolation, Sample, Timing};
use serde_json::json;

use super::*;
use crate::report::{Report, markdown, terminal};

fn build_untimed_result(strategy: &str, correct: Option<bool>) -> StrategyResult {
    let result = json!({
        "dialect": "mysql", "server": "MySQL 9.6.0", "strategy": strategy, "workers": 8, "batch": 10, "correct": correct,
        "violations": [], "warnings": [], "audits_passed": [], "audits_skipped": [], "deadlocks": 0,
    });
    serde_json::from_value(result).unwrap()
}

fn build_timed_result(strategy: &str, rounds: &[f64]) -> StrategyResult {
    let rate = rounds[rounds.len() / 2];
    let (rounds, ratio_to_cas) = (rounds.to_vec(), Some(rate / 1000.0));
    let timing = Timing {
        round_rates: rounds,
        p50_ms: 0.84,
        p99_ms: 12.6,
        lost_races_per_row: 0.0,
        conflict_count: 0,
        ratio_to_cas,
        samples: Vec::new(),
    };
    StrategyResult { claims_per_second: Some(rate), timing: Some(timing), ..build_untimed_result(strategy, Some(true)) }
}

fn add_warning(result: StrategyResult) -> StrategyResult {
    StrategyResult { warnings: vec!["31 deadlocks, each retried".into()], deadlock_count: 31, ..result }
}

pub fn build_report() -> ClaimsReport {
    let race = "row 1 was claimed twice\n1. A  SELECT id FROM q  → 1\n2. B  SELECT id FROM q  → 1\n3. A  UPDATE q …        → 1 row";
    let skipped = vec!["lapsed lease: it has no `reclaim` and `complete`".to_owned()];
    let results = vec![
        StrategyResult { audits_skipped: skipped.clone(), ..build_timed_result("cas", &[900.0, 1000.0, 1100.0]) },
        StrategyResult {
            note: Some("Gives up strict order.".into()),
            audits_skipped: skipped,
            ..build_timed_result("cas-batch", &[7e3, 8e3, 9e3])
        },
        StrategyResult {
            isolation: Some(Isolation::RepeatableRead),
            ..add_warning(build_timed_result("locking", &[11e3, 12e3, 14e3]))
        },
        StrategyResult { violations: vec![race.into()], ..build_untimed_result("ours", Some(false)) },
    ];
    let load = LoadSummary { row_count: 10_000, round_count: 3, ..LoadSummary::default() };
    let mut claims_report = ClaimsReport::new("hookproof claims".into(), SystemTime::UNIX_EPOCH, load);
    let [version, isolation, durability] = ["MySQL 9.6.0", "repeatable read", "synced"].map(|text| Some(text.into()));
    claims_report.add_server(
        ServerSummary { version, isolation, durability, ..ServerSummary::new(Dialect::Mysql, None) },
        results,
    );
    let error =
        Some(ExecutionError::Server("no sqlserver server was to be had: give `--url`\na container: not tried".into()));
    let build_unavailable = |name| StrategyResult {
        dialect: Dialect::Sqlserver,
        server: None,
        error: error.clone(),
        ..build_untimed_result(name, None)
    };
    claims_report.add_server(
        ServerSummary::new(Dialect::Sqlserver, None),
        vec![build_unavailable("cas"), build_unavailable("readpast")],
    );
    claims_report
}

fn format_recommendations(results: &[StrategyResult]) -> String {
    recommendation::build_recommendations("db", &results.iter().collect::<Vec<_>>())
        .join("\n")
        .replace(", with 8 workers and a batch of 10", "")
}

#[test]
fn terminal_output_matches_snapshot() {
    insta::assert_snapshot!("terminal", strip_str(&terminal::render_document(&build_report().build_document(), 120)));
}

#[test]
fn markdown_output_matches_snapshot() {
    insta::assert_snapshot!("markdown", markdown::render_document(&build_report().build_document()));
}

#[test]
fn report_round_trips_through_json() {
    let report = Report::Claims(build_report());
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!([&json["schema"], &json["kind"]], [&json!(1), &json!("claims")]);
    assert_eq!(json["results"][4].get("correct"), Some(&json!(null)));
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), report);
}

#[test]
fn tie_recommends_the_strategy_without_warnings() {
    let (slow, near) = (build_timed_result("cas", &[1e3; 3]), build_timed_result("a", &[2e3, 3e3, 4e3]));
    assert_eq!(format_recommendations(&[slow.clone(), near.clone()]), "db: use `a` (3.0× `cas`).");
    assert_eq!(
        format_recommendations(&[slow, near, add_warning(build_timed_result("b", &[4e3, 5e3, 6e3]))]),
        "db: use `a` (3.0× `cas`). `b` and `a` tie, as their spreads overlap. Warning for `b`: 31 deadlocks, each retried."
    );
}

#[test]
fn single_round_gives_no_recommendation() {
    assert!(
        format_recommendations(&[build_timed_result("cas", &[1e3]), build_timed_result("a", &[2e3])])
            .contains("`a` (2.0× `cas`) was fastest, but one round")
    );
}

#[test]
fn strategy_incorrect_at_one_load_point_is_never_recommended() {
    let results = [
        build_timed_result("cas", &[1e3; 3]),
        build_timed_result("a", &[9e3; 3]),
        StrategyResult { worker_count: 2, ..build_untimed_result("a", Some(false)) },
    ];
    assert_eq!(
        format_recommendations(&results),
        "db: `cas` is correct, and no other strategy was timed.\ndb: do not use `a`, which failed an audit."
    );
}

#[test]
fn a_strategy_that_skips_an_audit_is_not_recommended_over_one_that_runs_it() {
    let with_lease_audit = |outcome, result| StrategyResult {
        audits: serde_json::from_value(json!([{"id": "takeover-race", "outcome": outcome}])).unwrap(),
        ..result
    };
    let results = [
        with_lease_audit("skipped", build_timed_result("fast", &[9e3; 3])),
        with_lease_audit("pass", build_timed_result("leased", &[2e3; 3])),
    ];
    assert_eq!(
        format_recommendations(&results),
        "db: use `leased` (2.0× `cas`). Left out for skipping audits that another strategy ran: `fast`."
    );
}

pub fn build_steady_report() -> ClaimsReport {
    let mut claims_report = build_report();
    let build_sample = |(seconds, claims_per_second)| Sample {
        seconds,
        claims_per_second,
        p50_ms: 1.0,
        p99_ms: 10.0 * seconds,
        table_bytes: Some(seconds as u64 * 2_000_000),
    };
    let samples = [(1.0, 800.0), (2.0, 600.0), (3.0, 300.0), (4.0, 100.0)].map(build_sample);
    claims_report.results[0].result.timing.as_mut().unwrap().samples = samples.into();
    claims_report
}

#[test]
fn a_steady_round_shows_its_trend() {
    let markdown = markdown::render_document(&build_steady_report().build_document());
    assert!(markdown.contains("| cas | █▇▄▂ | 700 → 200 | 15 → 35 | 3.0 → 7.0 |"), "{markdown}");
}

#[test]
fn sql_server_timings_include_a_licence_note() {
    let mut claims_report = build_report();
    claims_report.results[0].result.dialect = Dialect::Sqlserver;
    assert!(markdown::render_document(&claims_report.build_document()).contains("licence before you publish"));
}

#[test]
fn interrupted_result_lists_passed_audits() {
    let mut claims_report = build_report();
    let (error, audits_passed) = (Some(ExecutionError::Interrupted), vec!["one worker alone".into()]);
    claims_report.results[0].result = StrategyResult { error, audits_passed, ..build_untimed_result("cas", None) };
    assert!(markdown::render_document(&claims_report.build_document()).contains("`cas` passed: one worker alone."));
}
