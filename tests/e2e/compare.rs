//! `compare`, over live targets and saved runs.

use serde_json::{Value, json};

use crate::harness::TestDirectory;

/// Decided by the first delivery. The mimic fails the second.
const FAST_CHECKS: &str = "--checks signature-present,replay-protection";

fn list_targets(report: &Value) -> Vec<&str> {
    report["runs"].as_array().unwrap().iter().map(|run| run["target"].as_str().unwrap()).collect()
}

#[test]
fn default_policies_run_concurrently_and_differ_in_three_checks() {
    let directory = TestDirectory::new();
    let output = directory.run("compare --out reports/c.md --json reports/c.json");
    output
        .assert_stdout_contains(0, &["3 differences in 15 shared checks", "Retry schedules", "retry 4", "predictions"]);
    let report = directory.read_json("reports/c.json");
    assert_eq!(report["differences"], json!(["replay-protection", "honours-retry-after", "backoff-jitter"]));
    assert_eq!(list_targets(&report), ["reference:mimic", "reference:recommended"]);

    let markdown = directory.read_text("reports/c.md");
    assert!(markdown.find("| backoff-jitter") < markdown.find("| signature-present"), "{markdown}");
    let iter_progress_lines =
        |name: &'static str| output.stderr.lines().enumerate().filter(move |(_, line)| line.starts_with(name));
    let (second_start, first_end) =
        (iter_progress_lines("reference:recommended").next(), iter_progress_lines("reference:mimic").last());
    assert!(second_start.unwrap() < first_end.unwrap(), "{output:?}");

    directory.run("report reports/c.json --json again.json").assert_stdout_contains(0, &["3 differences"]);
    assert_eq!(directory.read_json("again.json"), report);
    let directory = directory.with_file("cut-out.json", report["runs"][0].to_string());
    directory.run("report cut-out.json").assert_stdout_contains(1, &["2 failed"]);
}

#[test]
fn saved_and_live_runs_are_compared_and_the_last_sets_the_exit_code() {
    let directory = TestDirectory::new();
    directory.run_conform(&format!("--target reference:mimic {FAST_CHECKS}"));
    directory
        .run(&format!("compare run.json reference {FAST_CHECKS} --json c.json"))
        .assert_stdout_contains(0, &["1 difference in 2"]);
    directory.run("compare c.json run.json").assert_stdout_contains(1, &["reference:mimic (1)", "reference:mimic (3)"]);
    directory.run("compare c.json run.json --baseline run.json").assert_stdout_contains(0, &["No outcome changed"]);
    directory
        .run("compare c.json --checks signature-present")
        .assert_stdout_contains(0, &["0 differences in 1 shared check"]);
    directory
        .run("compare c.json --baseline run.json --json run.json")
        .assert_stderr_contains(2, &["replace the baseline"]);
    directory.run("report run.json --baseline c.json").assert_stderr_contains(2, &["c.json is a `compare` report"]);

    let directory = directory.with_file("no-extension", "");
    std::fs::copy(directory.get_path("run.json"), directory.get_path("no-extension")).unwrap();
    let output = directory.run("compare no-extension reference --checks replay-protection,cloudevents-structure");
    output.assert_stdout_contains(0, &["not run", "1 difference in 1 shared check"]);
}

#[test]
fn other_targets_are_reported_if_one_cannot_run() {
    let file = "[[trigger]]\nrun = ['{{self}}', '{{word}}', '{{url}}']\ndelivers = true";
    let directory = TestDirectory::new().with_file("mute.toml", file);
    let output =
        directory.run(&format!("compare reference:mimic mute.toml {FAST_CHECKS} --var word=nonsense --json c.json"));
    output.assert_stderr_contains(3, &["mute could not be run"]);
    let report = directory.read_json("c.json");
    assert_eq!((list_targets(&report), &report["unreached"][0]["target"]), (vec!["reference:mimic"], &json!("mute")));
    directory
        .run("compare reference mute.toml --var word=a --var wrod=b")
        .assert_stderr_contains(2, &["`wrod`", "none of the"]);
}

#[test]
fn targets_that_share_a_port_run_sequentially() {
    let reserved_port = hookproof_os::ReservedPort::reserve().unwrap();
    let port = reserved_port.number();
    TestDirectory::new()
        .run(&format!("compare {FAST_CHECKS} --listen {port}"))
        .assert_stdout_contains(0, &["1 difference in 2"]);
}

#[cfg(unix)]
#[test]
fn interrupted_comparison_writes_a_partial_report() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    use nix::sys::signal::{Signal, kill};

    let directory = TestDirectory::new();
    let mut command = directory.build_command("compare --checks replay-protection,gives-up-eventually --json c.json");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.filter(|line| line.as_ref().unwrap().ends_with("replay-protection")).nth(1).is_some());
    kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let report = directory.read_json("c.json");
    assert_eq!(report["differences"], json!(["replay-protection"]));
    assert_eq!(report["runs"][1]["checks"][1]["outcome"], "inconclusive");
}
