//! `hookproof listen`, with raw HTTP requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};
use std::time::UNIX_EPOCH;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory};

const SECRET: &str = "whsec_c2lnbmluZyBrZXkgZm9yIGEgdGVzdA==";

pub struct ListenProcess {
    child: Option<Child>,
    stderr: BufReader<ChildStderr>,
    pub url: String,
}

impl ListenProcess {
    pub fn start(directory: &TestDirectory, flags: &str) -> Self {
        let mut command = directory.build_command(&format!("listen --listen 0 {flags}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut process = Self { child: Some(child), stderr, url: String::new() };
        process.url = process.read_line_after("listening on ");
        process
    }

    /// Reads the next line of stderr, and returns the part after `text`.
    pub fn read_line_after(&mut self, text: &str) -> String {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        line.split_once(text).unwrap_or_else(|| panic!("{line}")).1.trim().into()
    }

    /// Returns the response's status code, or an empty string if the connection was reset.
    fn post(&self, headers: &str, body: &str) -> String {
        let head = format!("POST /in HTTP/1.1\r\nConnection: close\r\n{headers}Content-Length: {}", body.len());
        let mut response = String::new();
        let _ = TcpStream::connect(self.url.trim_start_matches("http://")).and_then(|mut client| {
            client.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            client.read_to_string(&mut response)
        });
        response.split(' ').nth(1).unwrap_or_default().into()
    }

    pub fn interrupt(mut self) -> CommandOutput {
        let child = self.child.take().unwrap();
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for ListenProcess {
    fn drop(&mut self) {
        self.child.iter_mut().for_each(|child| _ = child.kill());
    }
}

#[test]
fn each_event_has_its_own_script_cursor() {
    for quiet_flag in ["", "--quiet"] {
        let process = ListenProcess::start(&TestDirectory::new(), &format!("--script 500,reset,204 {quiet_flag}"));
        assert_eq!(["a", "b", "a", "a", "a"].map(|body| process.post("", body)), ["500", "500", "", "204", "204"]);
        let output = process.interrupt();
        output.assert_stdout_contains(0, &["5 requests for 2 events: 2 got 500, 1 got reset, 2 got 204"]);
        if quiet_flag.is_empty() {
            output.assert_stdout_contains(
                0,
                &["event 2 attempt 1 -> 500 | POST /in, 1 byte | no signature", "1 attempt 2 after"],
            );
        }
        assert_eq!(output.stdout.lines().count(), if quiet_flag.is_empty() { 6 } else { 1 });
    }
}

#[test]
fn log_names_the_signature_and_the_cloudevents_mode() {
    let process = ListenProcess::start(&TestDirectory::new(), &format!("--secret {SECRET}"));
    let body = r#"{"specversion":"1.0","id":"e1","source":"/shop","type":"sold"}"#;
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let signature = standardwebhooks::Webhook::new(SECRET).unwrap().sign("msg_1", now, body.as_bytes()).unwrap();
    let headers = format!(
        "Content-Type: application/cloudevents+json\r\nwebhook-id: msg_1\r\n\
         webhook-timestamp: {now}\r\nwebhook-signature: {signature}\r\n"
    );
    process.post(&headers, body);
    process.post(&headers, &body.replace("sold", "lost"));
    let verified = "webhook-id msg_1 | webhook-signature verifies (Standard Webhooks)";
    process
        .interrupt()
        .assert_stdout_contains(0, &[verified, "structured CloudEvent", "does not verify", "for 1 event:"]);
}

#[test]
fn log_escapes_sender_text_and_redacts_the_secret() {
    let process = ListenProcess::start(&TestDirectory::new(), &format!("--secret {SECRET}"));
    process.post("", &format!(r#"{{"specversion":"1.0","id":"a\u001b[2J\nb {SECRET}"}}"#));
    assert_eq!(process.post("no colon\r\n", ""), "400");
    let output = process.interrupt();
    output.assert_stdout_contains(
        0,
        &[r"id a\u{1b}[2J b [redacted]", "not read: a request was malformed", "1 further request"],
    );
    assert!(!output.stdout.contains(&SECRET[6..]));
}

#[test]
fn json_lines_are_flushed_and_redacted() {
    let mut process =
        ListenProcess::start(&TestDirectory::new(), &format!("--json --script 503,200 --secret {SECRET}"));
    let mut lines = BufReader::new(process.child.as_mut().unwrap().stdout.take().unwrap()).lines();
    let mut read_json_line = || {
        let line = lines.next().unwrap().unwrap();
        assert!(!line.contains(&SECRET[6..]) && !line.contains("c3VwZXJ1c2Vy"), "{line}");
        serde_json::from_str::<Value>(&line).unwrap()
    };
    let headers = format!("webhook-id: a {SECRET}\r\nAuthorization: Bearer c3VwZXJ1c2Vy\r\n");
    for (attempt, response) in [(1, "503"), (2, "200")] {
        process.post(&headers, &format!("two\nlines {SECRET}"));
        let line = read_json_line();
        assert_eq!(
            json!([line["kind"], line["event"], line["attempt"], line["response"], line["request"]["body"]]),
            json!(["attempt", 1, attempt, response, "two\nlines [redacted]"])
        );
        assert_eq!(line["event_id"], json!({ "location": "webhook-id", "value": "a [redacted]" }));
        assert!(line["at"].is_f64() && line["retry_interval_seconds"].is_f64() == (attempt == 2), "{line}");
    }
    process.post("no colon\r\n", "");
    assert_eq!(read_json_line()["kind"], "rejected");
    assert_eq!(process.interrupt().code, Some(0));
    let expected_summary = json!({
        "kind": "summary", "request_count": 2, "event_count": 1, "response_counts": { "503": 1, "200": 1 },
        "rejected_count": 1, "dropped_line_count": 0,
    });
    assert_eq!(read_json_line(), expected_summary);
}

#[test]
fn json_lines_report_a_sender_that_closes_a_held_request() {
    let mut process = ListenProcess::start(&TestDirectory::new(), "--json - --script hang");
    let lines = BufReader::new(process.child.as_mut().unwrap().stdout.take().unwrap()).lines();
    let mut lines = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut client = TcpStream::connect(process.url.trim_start_matches("http://")).unwrap();
    client.write_all(b"POST /in HTTP/1.1\r\nContent-Length: 0\r\n\r\n").unwrap();
    assert_eq!(lines.next().unwrap()["response"], "hang");
    // An immediate close would count as a half-close.
    std::thread::sleep(std::time::Duration::from_secs(1));
    drop(client);
    let line = lines.next().unwrap();
    assert_eq!(json!([line["kind"], line["event"], line["open_seconds"].is_f64()]), json!(["sender-closed", 1, true]));
}

#[test]
fn unread_stdout_does_not_block_responses() {
    let process = ListenProcess::start(&TestDirectory::new(), "");
    let headers = format!("webhook-id: {}\r\n", "\u{7f}".repeat(64));
    // Their lines are several times what a pipe holds.
    assert!((0..500).all(|_| process.post(&headers, "") == "200"));
    process.interrupt().assert_stdout_contains(0, &["500 requests for 1 event"]);
}

#[test]
fn closed_stdout_exits_0_without_an_error() {
    let mut process = ListenProcess::start(&TestDirectory::new(), "");
    process.read_line_after("Ctrl-C ends");
    let mut child = process.child.take().unwrap();
    drop(child.stdout.take());
    // A process that another test is starting may hold the pipe for a moment.
    while child.try_wait().unwrap().is_none() {
        process.post("", "");
    }
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(std::io::read_to_string(&mut process.stderr).unwrap(), "");
}

#[test]
fn invalid_flags_and_a_port_in_use_are_reported() {
    let directory = TestDirectory::new();
    directory.run("listen --script 500,rest").assert_stderr_contains(2, &["`rest` is not a script word"]);
    directory.run("listen --event-id id").assert_stderr_contains(2, &["neither a JSONPath"]);
    directory.run("listen --json log.jsonl").assert_stderr_contains(2, &["only to stdout"]);
    let first = ListenProcess::start(&directory, "");
    directory
        .run(&format!("listen --listen {}", &first.url["http://".len()..]))
        .assert_stderr_contains(3, &["already in use"]);
}
