//! What a run says when the target lacks a setting, and how it treats a subscription cache.

use crate::harness::{TestDirectory, run_rows_concurrently};

/// The sender never retries.
fn create_target(arguments: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/caching_sender.py");
    let text = r#"
        [[process]]
        run = ["python3", "-B", 'SCRIPT', "{{port}}", ARGUMENTS]
        ready = "tcp://127.0.0.1:{{port}}"
        [[subscribe]]
        post = "http://127.0.0.1:{{port}}/subscriptions"
        json = { url = "{{url}}", topic = "{{topic}}" }
        [[trigger]]
        post = "http://127.0.0.1:{{port}}/events"
        json = { topic = "{{topic}}", marker = "{{marker}}" }
    "#;
    text.replace("SCRIPT", script).replace("ARGUMENTS", arguments)
}

#[test]
#[ignore = "needs python3"]
fn a_wait_that_cannot_decide_is_announced_and_the_printed_lines_decide_it() {
    let target = create_target("'0'");
    let directory = TestDirectory::new().with_file("t.toml", &target);
    directory
        .run("conform --target t.toml --checks retries-on-429 --max-time 10s")
        .assert_stderr_contains(3, &["Waiting up to 2 m for a retry", "longest_gap", "--warp"]);

    let output = directory.run("conform --target t.toml --checks retries-on-429 --patience 2s");
    let (_, section) = output.stdout.split_once("To decide the inconclusive checks").unwrap();
    let lines = Vec::from_iter(section.lines().filter_map(|line| line.strip_prefix("  │ ")));
    assert_eq!(lines[..2], ["warp = true", "[promises]"], "{output:?}");
    directory
        .with_file("t.toml", format!("{target}\n{}", lines[1..].join("\n").replace("DURATION", "1s")))
        .run_conform("--target t.toml --checks retries-on-429")
        .assert_passes_except(&[("retries-on-429", "fail")]);
}

#[test]
#[ignore = "needs python3"]
fn a_subscription_cache_is_named_and_changes_no_verdict() {
    run_rows_concurrently(&[("'0'", false), ("'4'", true), ("'4', 'preload'", true)], |&(arguments, is_cached)| {
        let target = create_target(arguments) + "[promises]\nlongest_gap = '1s'";
        let run = TestDirectory::new()
            .with_file("t.toml", target)
            .run_conform("--target t.toml --checks retries-on-5xx,no-retry-on-permanent");
        run.assert_passes_except(&[("retries-on-5xx", "fail"), ("no-retry-on-permanent", "not-applicable")]);
        assert_eq!(run.output.stdout.contains("cache its subscriptions"), is_cached, "{:?}", run.output);
        assert_eq!(run.json["history"]["coupling"], "none-seen", "{:?}", run.output);
    });
}

#[test]
#[ignore = "needs python3"]
fn a_cache_that_outlasts_the_idle_timeout_is_named_too() {
    let directory = TestDirectory::new().with_file("t.toml", create_target("'600'"));
    let output = directory.run("conform --target t.toml --checks retries-on-429 --patience 3s");
    output.assert_stdout_contains(3, &["cache its subscriptions: a new one got no event", "Shorten that cache"]);
}

#[test]
#[cfg(unix)]
fn step_timeout_bounds_a_step_and_a_short_patience_does_not() {
    let target = "[[setup]]\nrun = ['sleep', '2']\n[[trigger]]\npost = '{{url}}'";
    let directory = TestDirectory::new().with_file("t.toml", target);
    let conform = "conform --target t.toml --checks cloudevents-structure";
    directory.run(&format!("{conform} --patience 1s")).assert_stdout_contains(0, &["1 not applicable"]);
    directory
        .run(&format!("{conform} --step-timeout 200ms"))
        .assert_stderr_contains(3, &["[[setup]]", "--step-timeout"]);
}

#[test]
#[ignore = "needs python3"]
fn a_producer_that_exits_during_the_first_trigger_is_named_with_its_output() {
    let script = "import socket, sys\ns = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n\
                  while not s.accept()[0].recv(1): pass\nsys.exit('no such table')";
    let target = "[[process]]\nrun = ['python3', 'p.py', '{{port}}']\nready = 'tcp://127.0.0.1:{{port}}'\n\
                  [[trigger]]\npost = 'http://127.0.0.1:{{port}}/{{marker}}'";
    let directory = TestDirectory::new().with_file("p.py", script).with_file("t.toml", target);
    directory.run("conform --target t.toml").assert_stderr_contains(3, &["[[trigger]]", "no such table"]);
}
