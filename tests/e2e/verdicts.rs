//! Producers that must get no invented finding and no unearned pass.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::{ConformOutput, TestDirectory};

const SENDER: &str = include_str!("../producers/command_sender.py");

fn run_sender(flags: &str, behaviors: &str) -> ConformOutput {
    let directory = TestDirectory::new().with_file("sender.py", SENDER);
    directory.run_conform(&format!("{flags} -- python3 sender.py '{{{{url}}}}' {behaviors}"))
}

#[test]
#[ignore = "needs Python"]
fn command_that_may_spool_its_failures_is_inconclusive_until_declared() {
    for behaviors in ["no-retries", "drops-gateway-errors hides-failures"] {
        let undeclared = run_sender("--checks retries-on-5xx --patience 10s", behaviors);
        undeclared.assert_passes_except(&[("retries-on-5xx", "inconclusive")]);
        undeclared.output.assert_stdout_contains(3, &["--delivers"]);
        run_sender("--checks retries-on-5xx --delivers", behaviors).assert_passes_except(&[("retries-on-5xx", "fail")]);
    }
}

#[test]
#[ignore = "needs Python"]
fn dropped_gateway_errors_fail() {
    let run = run_sender("--checks retries-on-5xx", "drops-gateway-errors");
    run.output.assert_stdout_contains(1, &["neither a 502 nor a 504 is retried"]);
}

#[test]
#[ignore = "needs Python"]
fn duplicate_of_every_event_is_one_finding() {
    let run = run_sender("--checks idempotency-key,retries-are-intact,no-retry-on-permanent", "sends-twice");
    let inconclusive = ["retries-are-intact", "no-retry-on-permanent"].map(|id| (id, "inconclusive"));
    run.assert_passes_except(&[&inconclusive[..], &[("idempotency-key", "fail")]].concat());
    run.output.assert_stdout_contains(1, &["every event is sent twice"]);
}

#[test]
#[ignore = "needs Python"]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn sender_without_a_timeout_warns_under_the_warp() {
    run_sender("--warp --checks retries-on-timeout", "no-timeout")
        .assert_passes_except(&[("retries-on-timeout", "warn")]);
}

#[test]
#[ignore = "needs curl"]
fn marker_as_the_payload_id_is_inconclusive_until_declared() {
    let trigger = r#"[[trigger]]
        run = ["curl", "-s", "--retry", "1", "-d", '{"id": "{{marker}}"}', "{{url}}"]
        delivers = true"#;
    let directory = TestDirectory::new()
        .with_file("plain.toml", trigger)
        .with_file("declared.toml", format!("event_id = '$.id'\n{trigger}"));
    directory
        .run_conform("--target plain.toml --checks idempotency-key")
        .output
        .assert_stdout_contains(3, &[r#"event_id = "$.id""#]);
    directory
        .run_conform("--target declared.toml --checks idempotency-key")
        .output
        .assert_stdout_contains(0, &["is not signed"]);
}

#[test]
#[ignore = "needs Node"]
fn connection_that_never_returns_to_its_pool_fails() {
    let sender = r#"import { Agent, request } from "node:http";
        import { setTimeout as sleep } from "node:timers/promises";
        const agent = new Agent({ keepAlive: true, maxSockets: 1 });
        setTimeout(process.exit, 6000, 1);
        for (const delay of [400, 400, 0]) {
          const { promise, resolve } = Promise.withResolvers();
          request(process.argv[2], { method: "POST", agent }, resolve).on("error", resolve).end("{}");
          if ((await promise).statusCode === 200) process.exit(0);
          await sleep(delay);
        }
        process.exit(1);"#;
    let run = TestDirectory::new()
        .with_file("send.mjs", sender)
        .run_conform("--checks retries-on-close -- node send.mjs '{{url}}'");
    run.output.assert_stdout_contains(1, &["not if it is kept alive"]);
}

/// Answers 200 to the first `valid_count` requests and 401 to later ones, as an API does when its token expires.
fn start_expiring_api(valid_count: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().map_while(Result::ok).take(100).enumerate() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            let status = if index < valid_count { "200 OK" } else { "401 Unauthorized" };
            let _ = write!(&stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    url
}

#[test]
#[ignore = "needs Python"]
fn expired_token_names_the_failed_step() {
    let target = format!(
        "[[trigger]]\nget = '{}'\n[[trigger]]\nrun = ['python3', 'sender.py', '{{{{url}}}}']\ndelivers = true",
        start_expiring_api(2)
    );
    let directory = TestDirectory::new().with_file("sender.py", SENDER).with_file("target.toml", target);
    let run = directory.run_conform("--target target.toml --checks signature-verifies,retries-on-5xx");
    run.assert_passes_except(&[("signature-verifies", "not-applicable"), ("retries-on-5xx", "inconclusive")]);
    run.output.assert_stdout_contains(3, &["[[trigger]] at line 1", "401"]);
    assert!(!run.output.stdout.contains("stopped delivering"), "{:?}", run.output);
}

#[test]
#[ignore = "needs curl"]
#[cfg(unix)]
fn suspension_of_hookproof_is_not_blamed_on_the_producer() {
    // The sender suspends hookproof, its parent, once the request that hangs has been sent.
    let script = r#"if [ -e healthy-sent ] && mkdir suspended; then
          (sleep 0.3; kill -STOP $PPID; sleep 4; kill -CONT $PPID) &
        fi
        touch healthy-sent
        curl -s --retry 5 --retry-delay 1 --max-time 1 -d x "$1""#;
    let target = "[[trigger]]\nrun = ['sh', 'send.sh', '{{url}}']\ndelivers = true\n[promises]\ntimeout = '1s'";
    let directory = TestDirectory::new().with_file("send.sh", script).with_file("target.toml", target);
    let run = directory.run_conform("--target target.toml --checks retries-on-timeout");
    run.assert_passes_except(&[]);
    assert!(!run.json["history"]["stalls"].as_array().unwrap().is_empty(), "{:?}", run.output);
}
