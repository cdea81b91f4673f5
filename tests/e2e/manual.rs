//! `hookproof conform --manual`, with a sender that the test triggers at each prompt.

mod terminal;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use hookproof_os::ReservedPort;
use serde_json::{Value, json};

use self::terminal::ManualRun;
use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

const SENDER_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/buggy");
const MANUAL_TARGET: &str = r#"
secret = "whsec_c2lnbmluZyBrZXkgZm9yIGEgdGVzdA=="
[promises]
longest_gap = "4400ms"
timeout = "2s"
gives_up_within = "15s"
"#;
const SECRET: &str = "whsec_c2lnbmluZyBrZXkgZm9yIGEgdGVzdA==";

/// The sender of `tests/producers/buggy`, with one endpoint.
struct HostedSender {
    child: Child,
    port: ReservedPort,
    _directory: TestDirectory,
}

impl HostedSender {
    fn start(bug: &str, endpoint_url: &str) -> Self {
        let (port, directory) = (ReservedPort::reserve().unwrap(), TestDirectory::new());
        let mut command = Command::new("python3");
        command.args(["-B", "sender.py", &port.number().to_string()]).arg(directory.get_path(""));
        let child = command.current_dir(SENDER_DIRECTORY).env("BUG", bug).spawn().unwrap();
        let sender = Self { child, port, _directory: directory };
        let is_listening =
            |_| TcpStream::connect(sender.get_address()).inspect_err(|_| sleep(Duration::from_millis(50))).is_ok();
        assert!((0..600).any(is_listening), "the sender did not start");
        let endpoint = json!({ "url": endpoint_url, "secret": SECRET, "topic": "notes" });
        send_request(&sender.get_address(), "POST /endpoints", &endpoint.to_string());
        sender
    }

    fn get_address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number())
    }

    fn send_event(&self, text: impl ToString) {
        let event = json!({ "topic": "notes", "data": { "text": text.to_string() } });
        send_request(&self.get_address(), "POST /events", &event.to_string());
    }
}

impl Drop for HostedSender {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn send_request(address: &str, method_and_path: &str, body: &str) {
    let mut client = TcpStream::connect(address).unwrap();
    let head = format!("{method_and_path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}", body.len());
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    client.read_to_end(&mut Vec::new()).unwrap();
}

fn get_receiver_address(run: &ManualRun) -> String {
    run.url.trim_start_matches("http://").trim_end_matches("/hook").into()
}

fn start_run(bug: &str, flags: &str) -> (ManualRun, HostedSender) {
    let directory = TestDirectory::new().with_file("hosted.toml", MANUAL_TARGET);
    let run = ManualRun::start(directory, &format!("--target hosted.toml {flags}"));
    let sender = HostedSender::start(bug, &run.url);
    (run, sender)
}

/// Asserts that a manual and a triggered run of the sender with `bug` agree, and returns the manual one.
fn compare_with_triggered_run(bug: &str, flags: &str, build_text: fn(usize) -> String) -> ConformOutput {
    let triggered_flags = format!("--target {SENDER_DIRECTORY}/target.toml --var bug={bug} {flags}");
    std::thread::scope(|scope| {
        let triggered = scope.spawn(|| TestDirectory::new().run_conform(&triggered_flags));
        let (run, sender) = start_run(bug, flags);
        let manual = run.answer_prompts(|event_number| sender.send_event(build_text(event_number)));
        let triggered = triggered.join().unwrap();
        assert_eq!(
            (manual.get_outcomes(), manual.output.code),
            (triggered.get_outcomes(), triggered.output.code),
            "{bug}: {:?}",
            manual.output
        );
        manual
    })
}

#[test]
fn core_verdicts_equal_those_of_a_triggered_run() {
    run_rows_concurrently(
        &[("none", None), ("retries-410", Some("no-retry-on-permanent"))],
        |&(bug, failing_check)| {
            let manual = compare_with_triggered_run(bug, "", |_| "the same text".into());
            let failures =
                manual.get_outcomes().into_iter().filter(|(_, outcome)| matches!(*outcome, "fail" | "inconclusive"));
            assert_eq!(
                Vec::from_iter(failures),
                Vec::from_iter(failing_check.map(|id| (id, "fail"))),
                "{:?}",
                manual.output
            );
            let expected_lines = ["need 15 events", "send event 1 of 15 now", "event 15 arrived"];
            manual.output.assert_stderr_contains(failing_check.is_some().into(), &expected_lines);
        },
    );
}

#[test]
fn a_missing_retry_and_a_changing_id_fail_as_in_a_triggered_run() {
    run_rows_concurrently(&[("drops-429", "retries-on-429"), ("new-id", "idempotency-key")], |&(bug, check)| {
        let manual = compare_with_triggered_run(bug, &format!("--checks {check}"), |number| format!("note {number}"));
        manual.assert_passes_except(&[(check, "fail")]);
    });
}

#[test]
fn a_slow_user_is_not_a_silent_producer() {
    let (run, sender) = start_run("none", "--checks signature-verifies,retries-on-429 --patience 2s");
    let manual = run.answer_prompts(|event_number| {
        sleep(Duration::from_secs(3));
        sender.send_event(event_number);
    });
    manual.assert_passes_except(&[]);
    assert_eq!(manual.get_scripts(), ["200", "429,200"]);
}

#[test]
fn other_requests_and_an_extra_event_are_not_probes() {
    let (mut run, sender) = start_run("none", "--checks signature-present,no-retry-on-permanent");
    assert_eq!(run.wait_for_prompt(), Some(1));
    send_request(&get_receiver_address(&run), "GET /hook", "");
    send_request(&get_receiver_address(&run), "POST /login", "unsigned");
    sender.send_event(1);
    // The last event is the one that gets the 410.
    for event_number in [2, 3] {
        assert_eq!(run.wait_for_prompt(), Some(event_number));
        sender.send_event(event_number);
    }
    run.read_line_after("and gets 410").unwrap();
    sender.send_event("extra");
    let manual = run.answer_prompts(|event_number| sender.send_event(event_number));
    manual.assert_passes_except(&[]);
    manual
        .output
        .assert_stderr_contains(0, &["ignored GET /hook", "ignored POST /login", "no prompt asked for this event"]);
}

#[test]
fn identical_events_are_inconclusive() {
    let run = ManualRun::start(TestDirectory::new(), "--checks no-retry-on-permanent,idempotency-key");
    let address = get_receiver_address(&run);
    let manual = run.answer_prompts(|_| send_request(&address, "POST /hook", "the same body"));
    manual.assert_passes_except(&[("no-retry-on-permanent", "inconclusive"), ("idempotency-key", "inconclusive")]);
    manual.output.assert_stderr_contains(3, &["a request repeats event 1", "Cut short: identical events"]);
}

#[test]
fn a_retry_with_another_body_is_inconclusive_unless_its_id_is_named() {
    for (flags, outcome, code) in [("", "inconclusive", 3), ("--event-id $.key", "pass", 0)] {
        let run = ManualRun::start(TestDirectory::new(), &format!("--checks retries-on-429 {flags}"));
        let address = get_receiver_address(&run);
        let manual = run.answer_prompts(|event_number| {
            for attempt in 1..=event_number.min(2) {
                send_request(&address, "POST /hook", &json!({ "key": event_number, "attempt": attempt }).to_string());
            }
        });
        manual.assert_passes_except(&[("retries-on-429", outcome)]);
        assert_eq!(manual.output.code, Some(code), "{:?}", manual.output);
    }
}

#[test]
fn ctrl_c_gives_a_partial_report_in_which_workflows_are_not_applicable() {
    let (mut run, sender) = start_run("none", "--suite all");
    assert_eq!(run.wait_for_prompt(), Some(1));
    sender.send_event(1);
    assert_eq!(run.wait_for_prompt(), Some(2));
    run.type_ctrl_c();
    let manual = run.answer_prompts(|_| {});
    let outcomes = manual.get_outcomes();
    assert_eq!(
        ["signature-verifies", "retries-on-5xx", "no-duplicates-under-burst", "signs-awkward-payloads"]
            .map(|id| outcomes[id]),
        ["pass", "inconclusive", "not-applicable", "not-applicable"]
    );
    assert_eq!(manual.json["history"]["cut_short"], Value::from("interrupted"));
    assert_eq!(manual.output.code, Some(130), "{:?}", manual.output);
}

#[test]
fn flags_and_steps_that_contradict_manual_are_rejected() {
    let directory = TestDirectory::new().with_file("trigger.toml", "[[trigger]]\nrun = ['curl', '{{url}}']\n");
    for (arguments, expected_text) in [
        ("--manual --warp", "--manual can't be used with --warp"),
        ("--manual --checks no-loss-on-crash,retries-on-refused", "can test none of these checks"),
        ("--manual -- curl '{{url}}'", "'--manual' cannot be used with"),
        ("--manual --target trigger.toml", "a manual run can't use [[trigger]]"),
        ("--manual --target reference", "triggers its own events"),
        ("--target trigger.toml --event-id $.id", "--event-id needs --manual"),
        ("--target trigger.toml -- curl '{{url}}'", "cannot be used with"),
    ] {
        directory.run(&format!("conform {arguments}")).assert_stderr_contains(2, &[expected_text]);
    }
    directory
        .run("conform --manual --max-time 1s")
        .assert_stderr_contains(3, &["send event 1 of 15", "no event arrived"]);
}
