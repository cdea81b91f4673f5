use std::time::{Duration, SystemTime};

use hookproof_checks::history::{Attempt, AttemptEnd, AttemptEndReason, Delivery, History};
use hookproof_checks::registry;
use hookproof_checks::scenario::Scenario;
use hookproof_checks::time::RunInstant;
use serde_json::json;

use super::render_report;
use crate::report::claims::ClaimsReport;
use crate::report::compare::CompareReport;
use crate::report::{ConformReport, Report, RunMetadata};

fn build_delivery(script: &str, intervals: &[f64]) -> Delivery {
    let mut delivery = Delivery::new(Scenario::plain(script.parse().unwrap()), "marker".into(), RunInstant::START);
    let mut at = RunInstant::START;
    for (index, interval) in [0.0].iter().chain(intervals).enumerate() {
        at = at + Duration::from_secs_f64(*interval);
        let (response, end) = (
            delivery.scenario.script.get_response(index),
            Some(AttemptEnd { at, reason: AttemptEndReason::Completed }),
        );
        delivery.record_attempt(Attempt { arrived_at: at, response, end, request: None });
    }
    delivery
}

fn build_report(target: &str, check: &str, deliveries: Vec<Delivery>) -> ConformReport {
    let metadata = RunMetadata {
        target: target.into(),
        note: None,
        command: "hookproof".into(),
        started_at: SystemTime::UNIX_EPOCH,
    };
    let observed_until = deliveries.iter().map(|delivery| RunInstant::START + delivery.get_duration()).max().unwrap();
    let mut history = History { deliveries, observed_until, ..History::default() };
    history.config.has_per_probe_urls = true;
    ConformReport::from_history(metadata, &[registry::find_check(check).unwrap()], history)
}

fn build_retry_after_report(target: &str, interval_seconds: f64) -> ConformReport {
    let mut deliveries = vec![build_delivery("429,200", &[1.0]); 3];
    deliveries.extend([
        build_delivery("429+3s,200", &[interval_seconds]),
        build_delivery("500", &[1.0, 2.0]),
        build_delivery("500", &[1.5, 3.0]),
    ]);
    build_report(target, "honours-retry-after", deliveries)
}

fn render_claims(settings: &[(&str, usize, bool)]) -> String {
    let build_result = |&(strategy, workers, correct): &(&str, usize, bool)| {
        json!({
            "dialect": "sqlite", "strategy": strategy, "workers": workers, "batch": 10, "correct": correct, "server_index": 0,
            "violations": [], "warnings": [], "audits_passed": [], "audits_skipped": [], "deadlocks": 0,
            "claims_per_second": 100 * workers,
            "timing": { "rounds": [90 * workers, 100 * workers, 125 * workers], "p50_ms": 1, "p99_ms": 2, "lost_races_per_row": 0, "conflicts": 0 },
        })
    };
    let mut run = ClaimsReport::new("hookproof claims".into(), SystemTime::UNIX_EPOCH, Default::default());
    run.servers =
        serde_json::from_value(json!([{ "dialect": "sqlite", "isolation": "serializable", "durability": "synced" }]))
            .unwrap();
    run.results = serde_json::from_value(settings.iter().map(build_result).collect()).unwrap();
    render_report(&Report::Claims(run))
}

#[test]
fn a_run_shows_its_verdict_timeline_and_schedule() {
    let page = render_report(&Report::Conform(build_retry_after_report("example", 3.1)));
    let body = page.split_once("<body>").unwrap().1;
    insta::assert_snapshot!("conform", body.replace("><d", ">\n<d").replace("><h", ">\n<h"));
}

#[test]
fn a_steady_round_is_plotted_over_time() {
    let page = render_report(&Report::Claims(crate::report::claims::tests::build_steady_report()));
    for text in ["cas, time 4 s: 100", "cas, time 2 s: 20 ms", "Size of the tables in MB, with 8 workers"] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn comparison_draws_both_runs() {
    let runs = vec![build_retry_after_report("hasty", 1.0), build_retry_after_report("patient", 3.1)];
    let page = render_report(&Report::Compare(CompareReport::new("hookproof compare".into(), runs)));
    for text in ["waited 1 s", "waited 3.10 s", "hasty, retry 2: 2.50 s (2 s to 3 s)", "patient, retry 1: 1.25 s"] {
        assert!(page.contains(text), "{text}");
    }
    assert_eq!(page.matches("<h2>Retry schedule").count(), 1);
}

#[test]
fn only_correct_strategies_get_a_bar() {
    let page = render_claims(&[("sound", 8, true), ("racy", 8, false)]);
    assert_eq!(page.matches("class=\"bar ").count(), 1);
    assert!(page.contains("800 (720 to 1000)"));
}

#[test]
fn sweep_is_drawn_as_a_line_chart() {
    let page = render_claims(&[("cas", 8, true), ("cas", 2, true), ("cas", 4, true)]);
    assert_eq!(page.matches("class=\"line series-0\"").count(), 2);
    assert!(page.contains("cas, workers 4: 400 (360 to 500)"));
}

#[test]
fn a_schedule_of_a_day_is_drawn_whole_on_a_log_scale() {
    let intervals = [5.0, 300.0, 1_800.0, 7_200.0, 18_000.0, 36_000.0, 36_000.0];
    let page = render_report(&Report::Conform(build_report(
        "slow",
        "backoff-shape",
        vec![build_delivery("500", &intervals); 5],
    )));
    assert_eq!(page.matches("(log scale)").count(), 2);
    assert!(page.contains("500 at 27 h 35 m") && page.contains("retry 7: 10 h"));
}

#[test]
fn ten_thousand_attempts_make_a_small_page() {
    let page = render_report(&Report::Conform(build_report(
        "busy",
        "backoff-shape",
        vec![build_delivery("500", &[0.01; 1_999]); 5],
    )));
    assert!(page.contains("2000 attempts") && page.contains("retry 1999: 10 ms"));
    assert!(page.len() < 300_000, "{}", page.len());
}

#[test]
fn markup_and_control_characters_are_escaped() {
    let page = render_report(&Report::Conform(build_retry_after_report(
        "</title></svg>\"'><img src=x>`<img>`\x1b\u{202e}",
        1.0,
    )));
    assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains(['\x1b', '\u{202e}']));
}

#[test]
fn interval_after_an_immediate_retry_is_drawn() {
    let run = build_report("example", "retries-on-reset", vec![build_delivery("reset,reset,200", &[0.001, 2.0])]);
    let page = render_report(&Report::Conform(run));
    assert!(page.lines().any(|line| line.contains("line series-0") && line.contains("x2=\"80.0%\"")), "{page}");
}
