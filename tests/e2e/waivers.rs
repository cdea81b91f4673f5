//! `[waive]`, `--skip`, `--baseline-out`, and `warp` in a target file.

use crate::harness::TestDirectory;

/// The step itself sends the event, unsigned.
const TARGET: &str = "[[trigger]]\npost = '{{url}}'\njson = { payload = 'only in the request' }\n";
const CONFORM: &str = "conform --target t.toml --checks signature-present,cloudevents-structure";

#[test]
fn a_waiver_is_kept_in_a_saved_run_and_in_a_comparison() {
    let directory = TestDirectory::new().with_file("t.toml", TARGET);
    directory.run(CONFORM).assert_stdout_contains(1, &["1 failed"]);
    let directory = directory.with_file("t.toml", format!("{TARGET}[waive]\nsignature-present = 'mutual TLS'"));
    for line in
        [&format!("{CONFORM} --json run.json --junit run.xml"), "report run.json --strict", "compare run.json run.json"]
    {
        directory.run(line).assert_stdout_contains(0, &["FAIL (waived)", "mutual TLS", "1 waived"]);
    }
    let directory = directory.with_file("t.toml", TARGET);
    directory.run(&format!("{CONFORM} --baseline run.json")).assert_stdout_contains(1, &["is not in the baseline"]);
    let run = directory.read_json("run.json");
    assert_eq!((&run["checks"][0]["outcome"], &run["checks"][0]["waiver"]), (&"fail".into(), &"mutual TLS".into()));
    assert_eq!(run["hookproof_version"], env!("CARGO_PKG_VERSION"));
    let junit = quick_junit::Report::deserialize_from_str(&directory.read_text("run.xml")).unwrap();
    assert!(junit.failures == 0 && junit.test_suites[0].test_cases.iter().all(|case| case.time.is_some()));
}

#[test]
fn skipped_checks_do_not_run_and_are_listed() {
    let directory = TestDirectory::new().with_file("t.toml", TARGET);
    directory
        .run(&format!("{CONFORM} --skip Signature_Present --junit run.xml"))
        .assert_stdout_contains(0, &["because of `--skip`: signature-present", "1 check in"]);
    assert!(directory.read_text("run.xml").contains("<skipped message=\"not tested: left out by --skip\""));
    directory.run(&format!("{CONFORM} --skip signature-presnt")).assert_stderr_contains(2, &["did you mean"]);
    directory
        .run(&format!("{CONFORM} --skip signature-present,cloudevents-structure"))
        .assert_stderr_contains(2, &["leaves no check"]);
}

#[test]
fn a_small_baseline_gates_a_run_and_holds_no_payload() {
    let directory = TestDirectory::new().with_file("t.toml", TARGET);
    directory.run(&format!("{CONFORM} --baseline-out b.json --json run.json")).assert_stdout_contains(1, &[]);
    let has_payload = |name| directory.read_text(name).contains("only in the request");
    assert_eq!((has_payload("run.json"), has_payload("b.json")), (true, false));
    for flags in ["", "--baseline-out b.json"] {
        directory
            .run(&format!("{CONFORM} --baseline b.json {flags}"))
            .assert_stdout_contains(0, &["as in the baseline"]);
    }
    directory
        .run(&format!("{CONFORM} --skip signature-present --baseline b.json --baseline-out b.json"))
        .assert_stderr_contains(0, &["left as it was"]);
    directory.run("report b.json").assert_stderr_contains(2, &["it is a baseline"]);
    directory.run(&format!("{CONFORM} --baseline-out t.toml")).assert_stderr_contains(2, &["would overwrite"]);

    let mut run = directory.read_json("run.json");
    run["history"]["cut_short"] = "max-time".into();
    let directory = directory.with_file("run.json", run.to_string());
    let baseline = directory.read_text("b.json");
    directory
        .run("report run.json --baseline b.json --baseline-out b.json")
        .assert_stderr_contains(0, &["left as it was"]);
    assert_eq!(directory.read_text("b.json"), baseline);
    directory.run("report run.json --baseline-out b.json").assert_stdout_contains(1, &[]);
    directory.run(&format!("{CONFORM} --baseline b.json")).assert_stderr_contains(2, &["cut short"]);
}

#[test]
fn warp_in_the_file_acts_as_the_flag_unless_overridden() {
    let directory = TestDirectory::new().with_file("t.toml", format!("schema = 1\nwarp = true\n{TARGET}"));
    directory.run(CONFORM).assert_stderr_contains(2, &["nothing to supervise"]);
    directory.run(&format!("{CONFORM} --no-warp")).assert_stdout_contains(1, &["1 failed"]);
}

#[test]
fn strategy_and_policy_files_take_a_schema() {
    let directory = TestDirectory::new()
        .with_file("policy.toml", "schema = 1\nextends = 'fast'")
        .with_file("later.toml", "schema = 2");
    directory.run("conform --target reference:policy.toml --checks signature-present").assert_stdout_contains(0, &[]);
    for line in ["conform --target reference:later.toml", "claims --strategy-file later.toml"] {
        directory.run(line).assert_stderr_contains(2, &["the file has schema 2"]);
    }
}
