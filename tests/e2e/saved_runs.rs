//! `report`, baselines and `--strict`.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::TestDirectory;

const MIMIC: &str = "--target reference:mimic --checks signature-present,replay-protection";

/// A real run in which `signature-present` passes and `replay-protection` fails.
static RUN: LazyLock<Value> = LazyLock::new(|| TestDirectory::new().run_conform(MIMIC).json);

fn create_directory_with_run(edit: impl FnOnce(&mut Value)) -> TestDirectory {
    let mut run = RUN.clone();
    edit(&mut run);
    TestDirectory::new().with_file("run.json", run.to_string())
}

/// Turns the failing check into one whose probe never ran, and so is inconclusive.
fn replace_with_unprobed_check(run: &mut Value) {
    run["checks"][1]["id"] = json!("retries-on-429");
}

fn format_baseline(outcomes: &[(&str, &str)]) -> String {
    let checks: Vec<_> = outcomes.iter().map(|(id, outcome)| json!({ "id": id, "outcome": outcome })).collect();
    json!({ "schema": 1, "kind": "conform", "checks": checks }).to_string()
}

#[test]
fn verdicts_come_from_the_history_and_not_from_the_file() {
    let directory = create_directory_with_run(|run| run["checks"][1]["outcome"] = json!("pass"));
    directory.run("report run.json --json again.json").assert_stdout_contains(1, &["1 passed, 1 failed"]);
    assert_eq!(directory.read_json("again.json"), *RUN);
}

#[test]
fn files_of_the_first_release_serve_as_baselines() {
    let directory = TestDirectory::new()
        .with_file("run.json", include_str!("../stored/run-0.1.0.json"))
        .with_file("baseline.json", include_str!("../stored/baseline-0.1.0.json"));
    directory
        .run("report run.json --baseline baseline.json")
        .assert_stdout_contains(1, &["1 changed since the baseline"]);
    directory.run("report run.json --baseline run.json --strict").assert_stdout_contains(0, &["No outcome changed"]);
}

#[test]
fn unknown_check_keeps_its_verdict_with_a_note() {
    let directory = create_directory_with_run(|run| run["checks"][1]["id"] = json!("newer"));
    directory.run("report run.json").assert_stdout_contains(1, &["FAIL newer", "as it was saved"]);
}

#[test]
fn baseline_accepts_a_known_failure_and_fails_any_decided_change() {
    for (outcomes, flags, code, expected_text) in [
        (["pass", "fail"], "", 0, "as in the baseline"),
        (["pass", "fail"], "--strict", 0, "No outcome changed"),
        (["pass", "pass"], "", 1, "--baseline-out b.json"),
        (["fail", "fail"], "", 1, "1 changed since the baseline"),
        (["not-applicable", "warn"], "", 1, "2 changed since the baseline"),
        (["inconclusive", "fail"], "", 0, "counts only with `--strict`"),
        (["inconclusive", "fail"], "--strict", 1, "fails the run"),
    ] {
        let baseline = format_baseline(&[("signature-present", outcomes[0]), ("replay-protection", outcomes[1])]);
        let directory = create_directory_with_run(|_| {}).with_file("b.json", baseline);
        directory
            .run(&format!("report run.json --baseline b.json {flags}"))
            .assert_stdout_contains(code, &[expected_text]);
    }
}

#[test]
fn baseline_ids_ignore_case_and_whitespace() {
    let baseline = format_baseline(&[(" Signature-Present", "fail")]);
    let output =
        create_directory_with_run(|_| {}).with_file("b.json", baseline).run("report run.json --baseline b.json");
    output.assert_stdout_contains(1, &["1 changed since the baseline"]);
}

#[test]
fn checks_missing_on_either_side_are_listed() {
    let baseline = format_baseline(&[("signature-present", "pass"), ("backoff-shape", "fail")]);
    create_directory_with_run(|_| {})
        .with_file("b.json", baseline)
        .run("report run.json --baseline b.json --strict")
        .assert_stdout_contains(
            1,
            &["as if there were none: replay-protection", "Not in this run, and so ignored: backoff-shape"],
        );
}

#[test]
fn inconclusive_counts_with_strict_or_against_a_decided_baseline() {
    let baseline = format_baseline(&[("signature-present", "pass"), ("retries-on-429", "pass")]);
    let directory = create_directory_with_run(replace_with_unprobed_check).with_file("b.json", baseline);
    for (flags, code) in [("", 0), ("--strict", 1), ("--baseline b.json", 3), ("--baseline b.json --strict", 1)] {
        directory.run(&format!("report run.json {flags}")).assert_stdout_contains(code, &["1 inconclusive"]);
    }
}

#[test]
fn undecided_run_exits_3_and_keeps_the_baseline() {
    let directory =
        create_directory_with_run(|run| run["history"]["deliveries"] = json!([])).with_file("b.json", RUN.to_string());
    directory.run("report run.json --baseline b.json --json b.json").assert_stderr_contains(3, &["left as it was"]);
    assert_eq!(directory.read_json("b.json"), *RUN);
}

#[test]
fn a_baseline_is_read_before_it_is_refreshed() {
    let directory = TestDirectory::new().with_file("b.json", format_baseline(&[("replay-protection", "pass")]));
    let refresh = format!("conform {MIMIC} --baseline b.json --json ./b.json");
    directory.run(&refresh).assert_stdout_contains(1, &["1 changed", "`b.json` now holds this run"]);
    directory.run(&refresh).assert_stdout_contains(0, &["as in the baseline"]);
}

#[test]
fn reports_load_with_a_bom_crlf_or_utf16() {
    let text = format!("\u{feff}{:#}\n", *RUN).replace('\n', "\r\n");
    let encode_utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [text.clone().into_bytes(), encode_utf16(u16::to_le_bytes), encode_utf16(u16::to_be_bytes)] {
        TestDirectory::new()
            .with_file("r.json", bytes)
            .run("report r.json --baseline r.json")
            .assert_stdout_contains(0, &["1 failed"]);
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let valid_json = format!("{:#}", *RUN);
    for (text, expected_error) in [
        ("", "it is empty"),
        ("# Webhook conformance", "not a JSON object"),
        ("{}", "lacks `schema` or `kind`"),
        (r#"{"schema": 2, "kind": "conform"}"#, "has schema 2"),
        (r#"{"schema": 1, "kind": "other"}"#, "`other`"),
        (&valid_json[..valid_json.len() - 9], "EOF"),
        (&valid_json.replace(r#""fail""#, r#""FAIL""#), "at line"),
    ] {
        let directory = TestDirectory::new().with_file("bad.json", text);
        for command in ["report", "compare reference", "conform --target reference --baseline"] {
            directory.run(&format!("{command} bad.json")).assert_stderr_contains(2, &["bad.json", expected_error]);
        }
    }
    TestDirectory::new().run("report absent.json").assert_stderr_contains(2, &["cannot read absent.json"]);
}

#[test]
fn a_claims_report_is_rendered_again() {
    let directory = create_directory_with_run(|_| {});
    let first = directory.run("claims --strategies cas --rows 20 --workers 2 --rounds 1 --json c.json");
    let second = directory.run("report c.json");
    assert_eq!((second.code, &second.stdout), (Some(0), &first.stdout));
    directory.run("report c.json --baseline run.json").assert_stderr_contains(2, &["--baseline applies only"]);
    directory.run("compare c.json run.json").assert_stderr_contains(2, &["c.json is not a `conform`"]);
}

#[test]
fn a_difference_from_inconclusive_is_counted_apart() {
    let directory = create_directory_with_run(|run| run["history"]["deliveries"] = json!([]))
        .with_file("whole.json", RUN.to_string());
    let expected_text =
        ["2 differences in 2 shared checks, 2 of them only because a run was inconclusive", "To resolve"];
    directory.run("compare run.json whole.json").assert_stdout_contains(1, &expected_text);
    directory.run("compare whole.json run.json").assert_stdout_contains(3, &expected_text);
}
