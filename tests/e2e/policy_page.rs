//! `--policy-out`, and a second run with the `[promises]` that it writes.

use std::fs;

use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

const STORED_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const PROMISE_CHECKS: &str = "--checks schedule-as-promised,gives-up-eventually,retries-on-timeout";

/// The reference engine with `policy.toml`, and no `[promises]`.
const ENGINE_TARGET: &str = r#"
[vars]
api = "http://127.0.0.1:{{port}}"

[[process]]
run = ["{{self}}", "reference", "--policy", "policy.toml", "--listen", "127.0.0.1:{{port}}", "--db", "{{dir}}/queue.db"]
ready = "{{api}}/health"

[[subscribe]]
post = "{{api}}/v1/subscriptions"
json = { url = "{{url}}", secret = "{{secret}}", event_type = "{{topic}}" }

[[trigger]]
post = "{{api}}/v1/events"
json = { type = "{{topic}}", data = { marker = "{{marker}}" } }
capture = { delivery = "$.deliveries[0].id" }

[status]
get = "{{api}}/v1/deliveries/{{delivery}}"
field = "$.status"
delivered = ["delivered"]
dead = ["dead"]
"#;

#[track_caller]
fn assert_contains_all(page: &str, expected_texts: &[&str]) {
    for expected in expected_texts {
        assert!(page.contains(expected), "expected {expected:?} in:\n{page}");
    }
}

/// Runs `target`, appends the page's `[promises]` to it and runs it again. Returns the page and the second run.
fn run_round_trip(directory: TestDirectory, target: &str, first_flags: &str, flags: &str) -> (String, ConformOutput) {
    let directory = directory.with_file("target.toml", target);
    let first_run = directory.run_conform(&format!("--target target.toml --policy-out page.md {first_flags} {flags}"));
    let page = directory.read_text("page.md");
    let promises = page.split("```").find_map(|block| block.strip_prefix("toml"));
    let promises = promises.unwrap_or_else(|| panic!("{page}\n{:?}", first_run.output));
    assert_eq!(directory.run("report run.json --policy-out -").stdout, page);
    let directory = directory.with_file("target.toml", format!("{target}{promises}"));
    (page, directory.run_conform(&format!("--target target.toml {PROMISE_CHECKS} {flags}")))
}

#[test]
fn the_reference_engine_keeps_the_promises_of_its_page() {
    let rows: [(&str, &[&str]); _] = [
        (
            "extends = 'recommended'\nschedule = ['500ms', '1s', '2s']\njitter = 0.1",
            &[
                "`v1,{signature}`",
                "Deduplicate on the header `webhook-id`",
                "honoured the header: retried",
                "| 410 | not retried |",
            ],
        ),
        (
            "extends = 'relay'\nschedule = ['1s', '1s', '1s']\njitter = 'none'",
            &["{timestamp}.{body}", "**not** covered", "ended after 4 attempts"],
        ),
        ("extends = 'linear'\nschedule = ['1s', '2s']", &["No signature was found", "ended after 3 attempts"]),
    ];
    run_rows_concurrently(&rows, |(policy, expected_texts)| {
        let directory = TestDirectory::new().with_file("policy.toml", format!("{policy}\ntimeout = '2s'"));
        let (page, second_run) = run_round_trip(directory, ENGINE_TARGET, &format!("--secret {SECRET}"), "");
        assert_contains_all(&page, expected_texts);
        assert_contains_all(&page, &["| 500, 502, 503, 504 | retried |", "timeout = "]);
        assert!(!page.contains(&SECRET["whsec_".len()..]), "{page}");
        // On a loaded machine the intervals may vary too much for a promise.
        let expected_outcome = if page.contains("schedule = ") { "pass" } else { "not-applicable" };
        second_run.assert_passes_except(&[("schedule-as-promised", expected_outcome)]);
    });
}

#[test]
fn each_stored_conform_report_has_a_page_and_other_kinds_are_rejected() {
    let directory = TestDirectory::new();
    for entry in fs::read_dir(format!("{STORED_DIRECTORY}/0.1.0/reports")).unwrap() {
        let path = entry.unwrap().path();
        let output = directory.run(&format!("report '{}' --policy-out -", path.display()));
        if path.file_name().unwrap().to_string_lossy().starts_with("conform") {
            assert!(output.stdout.starts_with("# Webhook delivery policy: "), "{path:?}: {output:?}");
        } else {
            output.assert_stderr_contains(2, &["--policy-out needs a `conform` report"]);
        }
    }
    let silent =
        directory.run(&format!("report '{STORED_DIRECTORY}/0.1.0/reports/conform-silent.json' --policy-out -"));
    assert_contains_all(&silent.stdout, &["## Retry schedule\n\nNot observed.", "does not support any value"]);
    let retried = directory.run(&format!("report '{STORED_DIRECTORY}/0.1.0/reports/conform-late.json' --policy-out -"));
    assert_contains_all(&retried.stdout, &["| Attempt |"]);
}

#[test]
fn the_path_is_validated_before_the_run() {
    let target = "[[trigger]]\nrun = ['touch', 'triggered', '{{url}}']";
    let directory = TestDirectory::new().with_file("target.toml", target);
    for (flags, expected_error) in [
        ("--policy-out ./target.toml", "would overwrite the target file"),
        ("--policy-out page.md --out page.md", "--out and --policy-out both name"),
        ("--policy-out target.toml/page.md", "cannot write"),
    ] {
        directory.run(&format!("conform --target target.toml {flags}")).assert_stderr_contains(2, &[expected_error]);
    }
    assert_eq!(directory.read_text("target.toml"), target);
    assert!(!directory.get_path("triggered").exists());
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Python"]
    fn a_warped_schedule_of_hours_keeps_the_promises_of_its_page() {
        let directory =
            TestDirectory::new().with_file("sender.py", include_str!("../producers/slow_schedule/sender.py"));
        let target = include_str!("../producers/slow_schedule/python.toml");
        let checks = "--checks backoff-shape,backoff-jitter,gives-up-eventually,retries-on-timeout";
        let (page, second_run) = run_round_trip(directory, target, checks, "--warp");
        assert_contains_all(
            &page,
            &["simulated clock", "After 8 attempts in all, no other arrived for", "period of silence", "\"10h\"]"],
        );
        second_run.assert_passes_except(&[]);
    }
}
