//! Exit codes of live runs, and the files that an output may not replace.

use hookproof::producer::presets::REFERENCE;
use serde_json::json;

use crate::harness::{CommandOutput, TestDirectory};

const MIMIC: &str = "--target reference:mimic --checks signature-present,replay-protection";
const STORED_RUN: &str = include_str!("../stored/run-0.1.0.json");
const STRATEGY: &str = include_str!("../stored/0.1.0/strategy.toml");
const POLICY: &str = "extends = 'recommended'\n";

/// Runs as in GitHub Actions, and asserts that JUnit and the annotations fail exactly when the exit code is not 0.
#[track_caller]
fn run_in_ci(directory: &TestDirectory, line: &str) -> CommandOutput {
    let (subcommand, arguments) = line.split_once(' ').unwrap();
    let mut command = directory.build_command(&format!("{subcommand} --junit ci.xml {arguments}"));
    let output = CommandOutput::from(command.env("GITHUB_ACTIONS", "true").output().unwrap());
    let junit = quick_junit::Report::deserialize_from_str(&directory.read_text("ci.xml")).unwrap();
    let has_annotation = output.stderr.lines().any(|line| line.starts_with("::error "));
    assert_eq!([junit.failures + junit.errors > 0, has_annotation], [output.code != Some(0); 2], "{output:?}");
    std::fs::remove_file(directory.get_path("ci.xml")).unwrap();
    output
}

fn format_baseline(outcomes: &[(&str, &str)]) -> String {
    let checks: Vec<_> = outcomes.iter().map(|(id, outcome)| json!({ "id": id, "outcome": outcome })).collect();
    json!({ "schema": 1, "kind": "conform", "checks": checks }).to_string()
}

#[test]
fn producer_that_lost_its_retries_exits_3_and_keeps_the_baseline() {
    // Without a status step or a guarantee, a missing retry is inconclusive.
    let target = &REFERENCE[..REFERENCE.find("[status]").unwrap()];
    let directory = TestDirectory::new()
        .with_file("t.toml", target)
        .with_file("retries.toml", format!("{POLICY}schedule = ['100ms']"))
        .with_file("no-retries.toml", format!("{POLICY}schedule = []"));
    let conform = "conform --target t.toml --checks signature-present,retries-on-429";
    run_in_ci(&directory, &format!("{conform} --var policy=retries.toml --json base.json"))
        .assert_stdout_contains(0, &["2 passed"]);
    let baseline = directory.read_text("base.json");
    let baseline_summary = directory.read_json("base.json")["checks"][1]["summary"].as_str().unwrap().to_owned();

    let refresh = "--baseline base.json --json base.json";
    let output = run_in_ci(&directory, &format!("{conform} --var policy=no-retries.toml --patience 4s {refresh}"));
    let evidence = [&format!("baseline: {baseline_summary}"), "this run: 429 → no retry seen"];
    output.assert_stdout_contains(3, &evidence);
    output.assert_stderr_contains(3, &evidence);
    output.assert_stderr_contains(3, &["`retries-on-429` was pass in the baseline", "`base.json` is left as it was"]);
    assert_eq!(directory.read_text("base.json"), baseline);
}

#[test]
fn failure_that_the_baseline_lacks_or_has_as_inconclusive_exits_1() {
    let passing = ("signature-present", "pass");
    for (outcomes, expected_code, reason) in [
        (vec![passing], 1, "`replay-protection` is FAIL, and is not in the baseline"),
        (vec![passing, ("replay-protection", "inconclusive")], 1, "was ? in the baseline, and is now FAIL"),
        (vec![passing, ("replay-protection", "fail")], 0, "as in the baseline"),
    ] {
        let directory = TestDirectory::new().with_file("b.json", format_baseline(&outcomes));
        run_in_ci(&directory, &format!("conform {MIMIC} --baseline b.json --json run.json"))
            .assert_stdout_contains(expected_code, &[reason]);
        for line in ["report run.json", "compare run.json run.json"] {
            run_in_ci(&directory, &format!("{line} --baseline b.json"))
                .assert_stdout_contains(expected_code, &[reason]);
        }
    }
}

#[test]
fn unusable_baseline_is_rejected_before_the_run() {
    let target = "[[process]]\nrun = ['nonesuch']\n[[trigger]]\nget = '{{url}}'";
    for (baseline, expected_error) in [
        (
            include_str!("../stored/0.1.0/reports/conform-interrupted.json").into(),
            "cut short (the run was interrupted)",
        ),
        (include_str!("../stored/0.1.0/reports/conform-refused.json").into(), "cut short (the run reached --max-time)"),
        (include_str!("../stored/0.1.0/reports/conform-exited.json").into(), "cut short"),
        (format_baseline(&[("signature-present", "inconclusive")]), "every check in b.json is inconclusive"),
        (format_baseline(&[("survives-crash", "pass")]), "shares no check"),
    ] {
        let directory = TestDirectory::new()
            .with_file("b.json", &baseline)
            .with_file("t.toml", target)
            .with_file("run.json", STORED_RUN);
        // Starting this target would exit 3.
        for line in ["conform --target t.toml", "compare run.json t.toml", "report run.json"] {
            run_in_ci(&directory, &format!("{line} --baseline b.json")).assert_stderr_contains(2, &[expected_error]);
        }
    }
}

#[cfg(unix)]
#[test]
fn unresponsive_producer_exits_3() {
    // Only the first event goes to its own URL. The others go to a path that names no event.
    let target = r#"
        [[trigger]]
        run = ['sh', '-c', 'if mkdir sent; then echo "$0"; else echo "${0%/*}"; fi', '{{url}}']
        capture = { destination = '$' }
        [[trigger]]
        post = '{{destination}}'
        body = 'text'
    "#;
    let directory = TestDirectory::new().with_file("t.toml", target);
    let line =
        "conform --target t.toml --checks well-formed-request,cloudevents-structure,retries-on-429 --patience 3s";
    run_in_ci(&directory, line).assert_stdout_contains(3, &["1 not applicable", "the run was cut short with"]);
}

#[test]
fn comparison_with_an_untested_target_exits_3() {
    let directory = TestDirectory::new()
        .with_file("complete.json", include_str!("../stored/baseline-0.1.0.json"))
        .with_file("aborted.json", include_str!("../stored/0.1.0/reports/conform-exited.json"))
        .with_file("partial.json", include_str!("../stored/0.1.0/reports/compare.json"));
    run_in_ci(&directory, "compare complete.json complete.json").assert_stdout_contains(0, &[]);
    run_in_ci(&directory, "compare aborted.json complete.json")
        .assert_stderr_contains(3, &["exiting: the run was cut short"]);
    for line in ["compare partial.json complete.json", "report partial.json"] {
        run_in_ci(&directory, line).assert_stderr_contains(3, &["mute could not be run"]);
    }
}

#[test]
fn claims_with_an_untested_dialect_exits_3() {
    // Without `--accept-eula`, SQL Server is never started.
    let line = "claims --dialects sqlite,sqlserver --strategies cas --rows 20 --workers 2 --rounds 1";
    run_in_ci(&TestDirectory::new(), line).assert_stdout_contains(3, &["`cas` on sqlserver was not tested"]);
}

#[test]
fn command_without_a_report_fails_in_ci() {
    let directory =
        TestDirectory::new().with_file("t.toml", "[[process]]\nrun = ['nonesuch']\n[[trigger]]\nget = '{{url}}'");
    run_in_ci(&directory, "conform --target t.toml --nonesuch").assert_stderr_contains(2, &["invalid command line"]);
    run_in_ci(&directory, "report absent.json").assert_stderr_contains(2, &["absent.json"]);
    run_in_ci(&directory, "soak --events 1 --target t.toml").assert_stderr_contains(3, &["nonesuch"]);
}

#[cfg(target_os = "linux")]
#[test]
fn unwritable_output_fails_in_ci_and_a_failed_check_takes_precedence() {
    let directory = TestDirectory::new()
        .with_file("passing.json", include_str!("../stored/baseline-0.1.0.json"))
        .with_file("failing.json", STORED_RUN);
    run_in_ci(&directory, "report passing.json --html /dev/full")
        .assert_stderr_contains(3, &["cannot write `/dev/full`"]);
    run_in_ci(&directory, "report failing.json --html /dev/full")
        .assert_stderr_contains(1, &["cannot write `/dev/full`"]);
}

fn create_inputs() -> TestDirectory {
    let certified = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    TestDirectory::new()
        .with_file("t.toml", "[[trigger]]\nrun = ['nonesuch', 'send.py', '{{url}}']")
        .with_file("send.py", "print()")
        .with_file("my payload.xml", "<order/>")
        .with_file("policy.toml", POLICY)
        .with_file("strategy.toml", STRATEGY)
        .with_file("run.json", STORED_RUN)
        .with_file("base.json", STORED_RUN)
        .with_file("cert.pem", certified.cert.pem())
        .with_file("key.pem", certified.signing_key.serialize_pem())
        .with_file("queue.db", "")
        .with_file("queue.db-wal", "rows")
}

#[test]
fn output_that_is_an_input_is_rejected() {
    let directory = create_inputs();
    let tls = "--target reference --tls-cert cert.pem --tls-key key.pem";
    for (subcommand, arguments, input) in [
        ("conform", "--target t.toml", "t.toml"),
        ("conform", "--target t.toml", "send.py"),
        ("conform", "--target reference:policy.toml", "policy.toml"),
        ("conform", tls, "cert.pem"),
        ("conform", "-- nonesuch send.py '{{url}}'", "send.py"),
        ("conform", "-- nonesuch -c 'python3 ./send.py; exit' '{{url}}'", "send.py"),
        ("conform", "-- nonesuch '--data=@my payload.xml' '{{url}}'", "my payload.xml"),
        ("soak", "--events 1 --target t.toml", "t.toml"),
        ("soak", &format!("--events 1 {tls}"), "key.pem"),
        ("compare", "t.toml run.json", "t.toml"),
        ("compare", "run.json t.toml", "run.json"),
        ("report", "run.json", "run.json"),
        ("report", "run.json --baseline run.json", "run.json"),
        ("claims", "--strategy-file strategy.toml", "strategy.toml"),
        ("claims", "--url sqlite:queue.db", "queue.db"),
        ("claims", "--url sqlite://queue.db?mode=rw", "queue.db-wal"),
    ] {
        let content = directory.read_text(input);
        for flag in ["--out", "--json", "--junit", "--html"] {
            let line = format!("{subcommand} {flag} '{input}' {arguments}");
            directory.run(&line).assert_stderr_contains(2, &[flag, "would overwrite"]);
            assert_eq!(directory.read_text(input), content, "{line}");
        }
    }
    for flags in ["--out base.json", "--junit base.json", "--json base.json --html ./base.json"] {
        directory
            .run(&format!("report run.json --baseline base.json {flags}"))
            .assert_stderr_contains(2, &["base.json"]);
        assert_eq!(directory.read_text("base.json"), STORED_RUN);
    }
    directory.run("claims --url sqlite:new.db --junit new.db").assert_stderr_contains(2, &["would overwrite"]);
    assert!(!directory.get_path("new.db").exists());
    // Here the command fails before its inputs are known.
    directory.run("conform --junit 'my payload.xml' --nonesuch").assert_stderr_contains(2, &["--nonesuch"]);
    assert_eq!(directory.read_text("my payload.xml"), "<order/>");
}

#[cfg(unix)]
#[test]
fn links_and_relative_paths_do_not_hide_a_conflict() {
    use std::os::unix::fs::symlink;

    let directory = create_inputs();
    symlink("run.json", directory.get_path("symbolic")).unwrap();
    symlink(".", directory.get_path("here")).unwrap();
    symlink("new.md", directory.get_path("dangling")).unwrap();
    std::fs::hard_link(directory.get_path("run.json"), directory.get_path("hard")).unwrap();
    let absolute = directory.get_path("run.json").display().to_string();
    for alias in ["./run.json", "absent/../run.json", "here/run.json", "symbolic", "hard", &absolute] {
        directory
            .run(&format!("report run.json --out {alias}"))
            .assert_stderr_contains(2, &["would overwrite the saved run"]);
        directory
            .run(&format!("report base.json --out run.json --html {alias}"))
            .assert_stderr_contains(2, &["both name"]);
    }
    directory.run("report run.json --out new.md --html dangling").assert_stderr_contains(2, &["both name"]);
    // Replacing a hard link would leave the baseline itself as it was.
    directory
        .run("report base.json --baseline run.json --json hard")
        .assert_stderr_contains(2, &["would overwrite the baseline"]);
    assert_eq!(directory.read_text("run.json"), STORED_RUN);
}
