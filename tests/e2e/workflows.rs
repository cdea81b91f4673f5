//! Workflows against the reference engine: real subscriptions, a closed port, a burst and a kill.

use crate::harness::{ConformOutput, TestDirectory};

fn run_conform(settings: &str, checks: &str) -> ConformOutput {
    let policy = format!("schedule = ['400ms', '800ms', '1200ms']\njitter = 0.0\n{settings}");
    let inherited = include_str!("../../reference/policies/recommended.toml").lines().filter(|line| {
        line.split_once(" = ").is_some_and(|(key, _)| !policy.lines().any(|setting| setting.starts_with(key)))
    });
    let policy = inherited.fold(policy.clone(), |policy, line| policy + "\n" + line);
    TestDirectory::new()
        .with_file("policy.toml", policy)
        .run_conform(&format!("--target reference:policy.toml --checks {checks}"))
}

#[test]
fn shared_workflows_overlap_and_pass() {
    let run = run_conform("", "fans-out,ingest-is-idempotent,replays-dead-letters,stops-after-unsubscribe");
    run.assert_passes_except(&[]);
    let workflows = run.json["history"]["trials"].as_array().unwrap();
    assert_eq!(workflows.len(), 4);
    let overlaps = |pair: &[serde_json::Value]| pair[1]["began"].as_f64() < pair[0]["ended"].as_f64();
    assert!(workflows.windows(2).any(overlaps), "{workflows:?}");
}

#[test]
fn closed_port_and_kill_run_last_and_cause_no_abort_or_coupling() {
    let run = run_conform("timeout = '2s'", "survives-crash,retries-on-refused,retries-on-5xx");
    run.assert_passes_except(&[]);
    let history = &run.json["history"];
    assert_eq!((&history["coupling"], history.get("cut_short")), (&"none-seen".into(), None));
    let (port, crash) = (&history["trials"][0], &history["trials"][1]);
    assert_eq!((&port["name"], &crash["name"]), (&"retries-on-refused".into(), &"survives-crash".into()));
    assert!(port["ended"].as_f64().unwrap() <= crash["began"].as_f64().unwrap());
}

#[test]
fn the_granted_rate_reaches_the_producer() {
    let run = run_conform("", "cloudevents-handshake");
    run.assert_passes_except(&[]);
    run.output.assert_stdout_contains(0, &["the granted 120"]);
}
