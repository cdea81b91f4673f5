//! `hookproof soak`

mod sender;

use sender::{CORRECT_SENDER, SenderConfig};
use serde_json::Value;

use crate::harness::{CommandOutput, TestDirectory, run_rows_concurrently};

const GUARANTEES_TOML: &str = "[promises]\nlongest_gap = '500ms'\n";
const FAST_POLICY: &str = "extends = 'recommended'\nschedule = ['100ms', '100ms', '100ms']\ntimeout = '1s'\n";

fn run_soak(directory: &TestDirectory, arguments: &str) -> (CommandOutput, Value) {
    let output = directory.run(&format!("soak --json soak.json --seed 5 {arguments}"));
    assert!(directory.get_path("soak.json").exists(), "{output:?}");
    (output, directory.read_json("soak.json"))
}

fn run_soak_with_sender(config: SenderConfig, extra_toml: &str, arguments: &str) -> (CommandOutput, Value) {
    let (_runtime, target) = sender::start(config);
    run_soak(&TestDirectory::new().with_file("t.toml", target + extra_toml), &format!("--target t.toml {arguments}"))
}

fn get_outcome_counts(report: &Value) -> [u64; 5] {
    ["accepted", "delivered", "dead_lettered", "lost", "undecided"].map(|key| report[key].as_u64().unwrap())
}

fn list_event_numbers(events: &Value) -> Vec<u64> {
    events.as_array().unwrap().iter().map(|event| event["number"].as_u64().unwrap()).collect()
}

#[test]
fn the_reference_engine_loses_nothing_to_faults_and_kills() {
    let directory = TestDirectory::new().with_file("p.toml", FAST_POLICY);
    let (output, report) = run_soak(&directory, "--target reference:p.toml --events 200 --kills 2 --concurrency 8");
    output.assert_stdout_contains(0, &["killed 2 times"]);
    assert_eq!(get_outcome_counts(&report), [200, 200, 0, 0, 0]);
    assert!(report["faults"].as_u64() > Some(5), "{output:?}");
    assert_eq!(report.get("order"), None);
}

#[test]
fn ordered_subscriptions_fail_only_if_a_retry_is_overtaken() {
    run_rows_concurrently(&[("", 0), ("'unordered-retries'", 1)], |&(defects, expected_code)| {
        let directory = TestDirectory::new().with_file("p.toml", format!("{FAST_POLICY}defects = [{defects}]"));
        let flags = "--events 40 --subscriptions 4 --ordered --payload-size 64kB --fault-rate 0.3 --concurrency 2";
        let (output, report) = run_soak(&directory, &format!("--target reference:p.toml {flags}"));
        assert_eq!(get_outcome_counts(&report), [40, 40, 0, 0, 0], "{output:?}");
        assert!(report["order"]["compared"].as_u64() >= Some(30), "{output:?}");
        assert_eq!(report["order"]["reordered"] == 0, expected_code == 0, "{output:?}");
        // A stall makes reordering inconclusive.
        if report["stalled_seconds"].is_null() {
            output.assert_stdout_contains(expected_code, &["4 subscriptions", "64000 bytes"]);
        }
    });
}

#[test]
fn leaked_connections_are_counted() {
    run_rows_concurrently(&[("", 1..=19), ("'leaks-connections'", 21..=25)], |(defects, expected_counts)| {
        let directory = TestDirectory::new().with_file("p.toml", format!("{FAST_POLICY}defects = [{defects}]"));
        let (output, report) =
            run_soak(&directory, "--target reference:p.toml --events 21 --fault-rate 0 --concurrency 1");
        for key in ["peak", "at_end"] {
            assert!(expected_counts.contains(&report["connections"][key].as_u64().unwrap()), "{output:?}");
        }
    });
}

#[test]
fn a_payload_over_the_producers_limit_is_not_accepted() {
    let flags = "--events 1 --payload-size 300kB --patience 2s";
    let (output, report) = run_soak(&TestDirectory::new(), &format!("--target reference {flags}"));
    output.assert_stdout_contains(3, &["413"]);
    assert_eq!(report["accepted"], 0);
}

#[test]
fn a_guaranteed_order_is_checked_without_a_flag_and_needs_two_events() {
    run_rows_concurrently(&[(30, 0, 29), (1, 3, 0)], |&(event_count, expected_code, expected_count)| {
        let arguments = format!("--events {event_count} --concurrency 1");
        let (output, report) = run_soak_with_sender(CORRECT_SENDER, "[promises]\nordered = true", &arguments);
        assert_eq!(
            (output.code, &report["order"]["compared"]),
            (Some(expected_code), &expected_count.into()),
            "{output:?}"
        );
    });
}

#[test]
fn an_engine_that_records_a_dropped_event_as_delivered_is_caught_in_every_format() {
    let directory =
        TestDirectory::new().with_file("p.toml", format!("{FAST_POLICY}defects = ['drops-one-in-a-thousand']"));
    let format_output_flags = |name: &str| format!("--out {name}.md --junit {name}.xml --html {name}.html");
    let (output, report) =
        run_soak(&directory, &format!("--target reference:p.toml --events 1100 {}", format_output_flags("live")));
    let marker = report["lost_events"][0]["marker"].as_str().unwrap();
    output.assert_stdout_contains(
        1,
        &[marker, "no attempt", "1 event was never attempted", "its status is final (\"delivered\")"],
    );
    assert_eq!(get_outcome_counts(&report), [1100, 1099, 0, 1, 0]);

    directory.run(&format!("report soak.json {}", format_output_flags("saved"))).assert_stdout_contains(1, &[marker]);
    for format in ["md", "xml", "html"] {
        let text = directory.read_text(&format!("live.{format}"));
        assert!(text.contains(marker) && text == directory.read_text(&format!("saved.{format}")), "{text}");
    }
    assert_eq!(quick_junit::Report::deserialize_from_str(&directory.read_text("live.xml")).unwrap().failures, 1);
    assert!(directory.read_text("live.html").contains("Events by time"));
}

#[test]
fn dead_letters_are_not_losses() {
    let directory = TestDirectory::new().with_file("p.toml", "extends = 'recommended'\nschedule = ['50ms']");
    let (output, report) = run_soak(&directory, "--target reference:p.toml --events 10 --fault-rate 1");
    assert_eq!((output.code, get_outcome_counts(&report)), (Some(1), [10, 0, 10, 0, 0]), "{output:?}");
    output.assert_stdout_contains(1, &["`some-delivered` is FAIL", "10 events were retried too little"]);
    assert!(!output.stdout.contains("never attempted"), "{output:?}");

    let (output, report) = run_soak(&directory, "--target reference:p.toml --events 20 --fault-rate 0.6");
    assert_eq!((output.code, report["lost"].as_u64()), (Some(0), Some(0)), "{output:?}");
    directory.run("report soak.json --strict").assert_stdout_contains(1, &["`none-dead-lettered` is warn"]);
}

#[test]
fn batches_are_delivered_and_failed_triggers_are_replaced() {
    let (output, report) = run_soak_with_sender(
        SenderConfig { batch_size: 5, rejected_suffix: "33", ..CORRECT_SENDER },
        "",
        "--events 200 --fault-rate 0.5",
    );
    assert_eq!((output.code, get_outcome_counts(&report)), (Some(0), [200, 200, 0, 0, 0]), "{output:?}");
    assert_eq!((&report["failed_triggers"]["count"], &report["duplicates"]), (&2.into(), &0.into()));
}

#[test]
fn duplicates_are_counted_and_the_rate_is_limited() {
    let (output, report) =
        run_soak_with_sender(SenderConfig { duplicated_suffix: "7", ..CORRECT_SENDER }, "", "--events 51 --rate 100");
    output.assert_stdout_contains(0, &["5 events came again after a 200"]);
    assert!(report["accepted_per_second"].as_f64() <= Some(102.0), "{output:?}");
}

#[test]
#[cfg(unix)]
fn duplicates_are_inconclusive_if_hookproof_stalled() {
    // A trigger suspends hookproof, as Ctrl-Z would.
    let pause = "[[trigger]]\nrun = ['sh', '-c', 'case $0 in *e10000000) kill -STOP $PPID; sleep 1; kill -CONT $PPID; esac', '{{marker}}']";
    let (output, report) =
        run_soak_with_sender(SenderConfig { duplicated_suffix: "7", ..CORRECT_SENDER }, pause, "--events 10 --rate 20");
    output.assert_stdout_contains(0, &["? no-needless-duplicates", "hookproof was stalled"]);
    assert!(report["stalled_seconds"].as_f64() > Some(0.5), "{output:?}");
}

#[test]
fn missing_event_is_lost_only_with_a_max_retry_interval() {
    let dropping_sender = SenderConfig { dropped_suffix: "17", ..CORRECT_SENDER };
    let (output, report) = run_soak_with_sender(dropping_sender, GUARANTEES_TOML, "--events 120 --fault-rate 0");
    output.assert_stdout_contains(1, &["exceeded the guaranteed retry interval"]);
    assert_eq!(list_event_numbers(&report["lost_events"]), [17, 117]);

    // The sender never retries, so no control event shows that `--patience` exceeds its retry interval.
    let (output, report) = run_soak_with_sender(
        SenderConfig { max_attempts: 1, ..dropping_sender },
        "",
        "--events 20 --fault-rate 0 --patience 1s",
    );
    output.assert_stdout_contains(3, &["longest_gap"]);
    assert_eq!(get_outcome_counts(&report), [20, 19, 0, 0, 1]);
}

#[test]
fn same_seed_injects_the_same_faults() {
    let lost = || {
        run_soak_with_sender(SenderConfig { max_attempts: 1, ..CORRECT_SENDER }, GUARANTEES_TOML, "--events 100").1["lost_events"].take()
    };
    let (first, second) = (lost(), lost());
    assert!(
        list_event_numbers(&first).len() > 2 && list_event_numbers(&first) == list_event_numbers(&second),
        "{first} {second}"
    );
    assert_eq!(first[0]["attempts"][0]["reply"].as_str().unwrap(), second[0]["attempts"][0]["reply"]);
}

#[test]
#[ignore = "needs curl"]
fn command_is_evaluated_by_its_exit_code() {
    for (flags, code, expected) in [
        ("--fail --retry 2 --retry-delay 1 --retry-all-errors", 0, [8, 8, 0, 0, 0]),
        ("--fail", 1, [8, 0, 8, 0, 0]),
        ("--fail; true", 1, [8, 0, 0, 8, 0]),
    ] {
        let line = format!("--events 8 --fault-rate 1 --delivers -- sh -c 'curl -s -d x \"$0\" {flags}' '{{{{url}}}}'");
        let (output, report) = run_soak(&TestDirectory::new(), &line);
        assert_eq!((output.code, get_outcome_counts(&report)), (Some(code), expected), "{output:?}");
    }
}

#[test]
#[ignore = "needs curl"]
fn bare_commands_exit_is_final_only_if_it_retries_and_reports_failures() {
    let rows = [("--retry 1 --retry-all-errors", [4, 0, 4, 0, 0]), ("|| echo spooled", [4, 0, 0, 0, 4])];
    run_rows_concurrently(&rows, |(suffix, expected)| {
        let command = format!("sh -c 'curl -sf -d x \"$0\" {suffix}' '{{{{url}}}}'");
        let (output, report) =
            run_soak(&TestDirectory::new(), &format!("--events 4 --fault-rate 1 --patience 5s -- {command}"));
        assert_eq!(get_outcome_counts(&report), *expected, "{output:?}");
    });
}

#[test]
#[cfg(unix)]
fn interrupted_soak_writes_a_partial_report() {
    use std::io::BufRead;

    let directory = TestDirectory::new();
    let mut command =
        directory.build_command("soak --target reference --events 400 --rate 100 --kills 9 --json soak.json");
    let mut child = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("killing")));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let [accepted, delivered, _, lost, undecided] = get_outcome_counts(&directory.read_json("soak.json"));
    assert!((40..400).contains(&accepted) && lost == 0 && accepted == delivered + undecided);
}

/// Soaks `tests/producers/soak_queue.py` in that `mode`.
fn run_soak_with_queue(mode: &str, extra_toml: &str, arguments: &str) -> (CommandOutput, Value) {
    let target = format!(
        "[[process]]
        run = ['python3', 'soak_queue.py', '{{{{port}}}}', '{{{{url}}}}', '{mode}']
        ready = 'tcp://127.0.0.1:{{{{port}}}}'
        [[trigger]]
        post = 'http://127.0.0.1:{{{{port}}}}/{{{{marker}}}}'
        {GUARANTEES_TOML}{extra_toml}"
    );
    let script = include_str!("../producers/soak_queue.py");
    let directory = TestDirectory::new().with_file("soak_queue.py", script).with_file("t.toml", target);
    run_soak(&directory, &format!("--target t.toml --fault-rate 0 --concurrency 1 {arguments}"))
}

const STATUS_STEP: &str =
    "[status]\nget = 'http://127.0.0.1:{{port}}/{{marker}}'\ndelivered = ['delivered']\ndead = ['dead']";

#[test]
#[ignore = "needs Python"]
fn kill_in_the_middle_of_a_request_does_not_hide_a_loss() {
    run_rows_concurrently(&["", STATUS_STEP], |status_step| {
        let (output, report) = run_soak_with_queue("volatile", status_step, "--events 10 --kills 1 --patience 6s");
        assert_eq!((output.code, get_outcome_counts(&report)), (Some(1), [10, 5, 0, 5, 0]), "{output:?}");
    });
}

#[test]
#[ignore = "needs Python"]
fn lease_that_outlasts_the_retry_interval_is_no_loss() {
    let (output, report) = run_soak_with_queue("leased", "", "--events 10 --kills 1");
    assert_eq!((output.code, get_outcome_counts(&report)), (Some(0), [10, 10, 0, 0, 0]), "{output:?}");
}

#[test]
#[ignore = "needs Python"]
fn failed_step_is_named_and_is_no_loss() {
    let rows = [
        ("status-expires", STATUS_STEP, "--events 5", "[status] at line"),
        ("trigger-expires", "", "--events 5 --patience 4s", "could be triggered: [[trigger]] at line"),
        ("trigger-expires", "", "--events 9 --patience 4s", "the trigger kept failing for 4 s: [[trigger]] at line"),
    ];
    run_rows_concurrently(&rows, |(mode, status_step, arguments, step)| {
        let (output, report) = run_soak_with_queue(mode, status_step, arguments);
        output.assert_stdout_contains(3, &[step, "401"]);
        assert_eq!(get_outcome_counts(&report), [5, 4, 0, 0, 1], "{output:?}");
        assert!(!output.stdout.contains("crashed") && !output.stdout.contains("stopped"), "{output:?}");
    });
}

#[test]
#[ignore = "needs Python"]
fn event_in_an_unreadable_encoding_is_no_loss() {
    let (output, report) = run_soak_with_queue("compresses", "", "--events 5");
    output.assert_stdout_contains(3, &["its body is binary"]);
    assert_eq!(get_outcome_counts(&report), [5, 4, 0, 0, 1], "{output:?}");
}

#[test]
fn soak_that_reaches_max_time_exits_3() {
    let (output, report) = run_soak_with_sender(
        SenderConfig { rejected_suffix: "7", ..CORRECT_SENDER },
        "",
        "--events 1000000 --concurrency 1 --max-time 3s",
    );
    output.assert_stdout_contains(3, &["the soak was cut short"]);
    assert_eq!(report["lost"], 0);
}

#[test]
fn invalid_soak_arguments_are_rejected() {
    for (arguments, expected_error) in [
        ("--events 0 --target reference", "from 1 to"),
        ("--events 5 --fault-rate 10 --target reference", "from 0 to 1"),
        ("--events 5 --rate nan --target reference", "above 0"),
        ("--events 5000 --rate 1 --max-time 15m --target reference", "outlast --max-time"),
        ("--events 5 --kills 5 --target reference", "less than --events"),
        ("--events 5 --subscriptions 6 --target reference", "at most --events"),
        ("--events 5 --subscriptions 2 -- send '{{url}}'", "`[[subscribe]]`"),
        ("--events 5 --payload-size 2MB --target reference", "to 1MiB"),
        ("--events 5 --payload-size 1kB -- send '{{url}}'", "uses {{text}}"),
        ("--events 5 --ordered -- send '{{url}}'", "`ordered = true`"),
        ("--events 5 --kills 1 -- send '{{url}}'", "only what it started"),
    ] {
        TestDirectory::new().run(&format!("soak {arguments}")).assert_stderr_contains(2, &[expected_error]);
    }
    TestDirectory::new()
        .run("soak --events 5 -- no-such-sender '{{url}}'")
        .assert_stderr_contains(3, &["no-such-sender"]);
}
