//! `hookproof reference` as a process: its shutdown, its descriptor limit and its input files.

mod postgresql;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::TestDirectory;

const TIMEOUT: Duration = Duration::from_secs(60);
/// With one attempt, an attempt that is wasted leaves the delivery dead.
const SINGLE_ATTEMPT_POLICY: &str = "extends = 'mimic'\nschedule = []\ntimeout = '60s'";

struct Engine {
    child: Child,
    address: String,
    _stderr: BufReader<ChildStderr>,
}

impl Engine {
    fn start(directory: &TestDirectory, database: &str, descriptor_limit: usize) -> Self {
        std::fs::write(directory.get_path("policy.toml"), SINGLE_ATTEMPT_POLICY).unwrap();
        Self::start_with_policy_file(directory, database, descriptor_limit)
    }

    /// Runs the `policy.toml` in `directory`.
    fn start_with_policy_file(directory: &TestDirectory, database: &str, descriptor_limit: usize) -> Self {
        let script = format!(
            r#"ulimit -n {descriptor_limit} && exec "$0" reference --listen 127.0.0.1:0 --policy policy.toml --db "$1""#
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_hookproof"), database]).current_dir(directory.get_path(""));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut line).unwrap();
        let address = line.trim().split_once("http://").unwrap_or_else(|| panic!("{line}")).1.to_owned();
        Self { child, address, _stderr: stderr }
    }

    fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    fn connect(&self) -> Client {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// One keep-alive connection, which stays usable while the engine can accept no other.
struct Client(BufReader<TcpStream>);

impl Client {
    /// Returns the status code and the body. Each line of `extra_headers` ends with CRLF.
    fn exchange_request(&mut self, method_and_path: &str, extra_headers: &str, body: &str) -> (u16, Value) {
        let headers = format!("host: engine\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        let request = format!("{method_and_path} HTTP/1.1\r\n{extra_headers}{headers}\r\n\r\n{body}");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let (status_line, body) = read_message(&mut self.0);
        (status_line[9..12].parse().unwrap(), serde_json::from_str(&body).unwrap_or_default())
    }

    fn send_request(&mut self, method_and_path: &str, body: &str) -> Value {
        let (status, body) = self.exchange_request(method_and_path, "", body);
        assert!((200..300).contains(&status), "{status}: {body}");
        body
    }

    fn subscribe(&mut self, url: &str) -> Value {
        self.send_request("POST /v1/subscriptions", &json!({"url": url, "secret": "s", "event_type": "t"}).to_string())
    }

    fn publish(&mut self) -> Value {
        self.send_request("POST /v1/events", r#"{"type": "t", "data": 1}"#)
    }

    fn get_counters(&mut self) -> Value {
        self.send_request("GET /v1/counters", "")
    }
}

/// The first line and the body of an HTTP message.
fn read_message(stream: &mut impl BufRead) -> (String, String) {
    let (mut head, body) = read_head_and_body(stream);
    (head.swap_remove(0), body)
}

fn read_head_and_body(stream: &mut impl BufRead) -> (Vec<String>, String) {
    let head: Vec<_> = stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0").parse().unwrap();
    let mut body = String::new();
    stream.take(length).read_to_string(&mut body).unwrap();
    (head, body)
}

#[test]
fn the_database_file_is_complete_after_a_clean_shutdown() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let directory = TestDirectory::new();
        // It never responds, so an attempt is in flight at shutdown.
        let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut engine = Engine::start(&directory, "queue.db", 256);
        let mut client = engine.connect();
        client.subscribe(&format!("http://{}/", receiver.local_addr().unwrap()));
        client.publish();
        assert_eq!(client.get_counters()["events"], 1);

        engine.send_signal(signal);
        assert_eq!(engine.child.wait().unwrap().code(), Some(0));
        assert!(!directory.get_path("queue.db-wal").exists());
        std::fs::copy(directory.get_path("queue.db"), directory.get_path("copy.db")).unwrap();
        let counters = Engine::start(&directory, "copy.db", 256).connect().get_counters();
        assert_eq!((&counters["subscriptions"], &counters["events"]), (&json!(1), &json!(1)), "{signal}");
    }
}

#[test]
fn descriptor_exhaustion_uses_no_attempt() {
    const DESCRIPTOR_LIMIT: usize = 48;
    const DELIVERY_COUNT: usize = 100;
    let directory = TestDirectory::new();
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let engine = Engine::start(&directory, "queue.db", DESCRIPTOR_LIMIT);
    let mut client = engine.connect();
    for _ in 0..DELIVERY_COUNT {
        client.subscribe(&format!("http://{}/", receiver.local_addr().unwrap()));
    }

    let idle_clients: Vec<_> = (0..DESCRIPTOR_LIMIT).map(|_| engine.connect()).collect();
    std::thread::sleep(Duration::from_millis(500));
    let event = client.publish();
    std::thread::sleep(Duration::from_secs(1));
    let counters = client.get_counters();
    assert_eq!((&counters["dead"], &counters["delivered"]), (&json!(0), &json!(0)));

    drop(idle_clients);
    std::thread::spawn(move || {
        for mut stream in receiver.incoming().take(DELIVERY_COUNT).map(Result::unwrap) {
            read_message(&mut BufReader::new(&stream));
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        }
    });
    let deadline = Instant::now() + TIMEOUT;
    while client.get_counters()["delivered"] != DELIVERY_COUNT {
        assert!(Instant::now() < deadline, "{}", client.get_counters());
        std::thread::sleep(Duration::from_millis(50));
    }
    for delivery in event["deliveries"].as_array().unwrap() {
        let record = client.send_request(&format!("GET /v1/deliveries/{}", delivery["id"].as_str().unwrap()), "");
        assert_eq!(record["attempts"], 1);
    }
}

#[test]
fn a_foreign_file_is_rejected_as_the_database() {
    for content in ["x", "name,amount\nwidget,3\n"] {
        let directory = TestDirectory::new().with_file("orders.db", content);
        directory
            .run("reference --listen 127.0.0.1:0 --db orders.db")
            .assert_stderr_contains(2, &["orders.db", "another program"]);
        assert_eq!(directory.read_text("orders.db"), content);
    }
}

#[test]
fn a_policy_file_is_decoded_as_a_target_file_is() {
    let text = "\u{feff}extends = 'recommended'\r\nmodels = 'caf\u{e9}'\r\n";
    for content in [Vec::from(text), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let directory = TestDirectory::new().with_file("policy.toml", content);
        let run = directory.run("conform --target reference:policy.toml --checks signature-present");
        run.assert_stdout_contains(0, &["caf\u{e9}"]);
    }
}

#[test]
fn a_policy_error_has_its_location_and_a_suggestion() {
    let oversized = "#".repeat((1 << 20) + 1);
    for (line, expected) in [
        ("shedule = []", &["policy.toml:2:1", "did you mean `schedule`?"][..]),
        ("defects = ['drop-resets']", &["policy.toml:2:", "did you mean `drops-resets`?"]),
        ("timeout = \u{201c}5s\u{201d}", &["policy.toml:2:", "curly quotes"]),
        ("timeout = '0s'", &["policy.toml:2:", "zero"]),
        ("", &["policy.toml", "`envelope` is missing"]),
        (&oversized, &["policy.toml", "1 MiB"]),
    ] {
        let directory = TestDirectory::new().with_file("policy.toml", format!("signature = 'none'\n{line}\n"));
        directory.run("reference --policy policy.toml").assert_stderr_contains(2, expected);
        directory.run("conform --target reference:policy.toml").assert_stderr_contains(2, expected);
    }
    TestDirectory::new().run("reference --policy recomended").assert_stderr_contains(2, &["recommended, mimic"]);
}

#[test]
fn an_invalid_database_url_is_rejected_without_its_password() {
    for (url, expected) in [
        ("postgres://user:hush/hush@127.0.0.1/db", "URL is invalid"),
        ("postgres://user:hush@127.0.0.1/db?sslmode=hush", "URL is invalid"),
        ("mysql://user:hush@127.0.0.1/db", "must start with postgres://"),
    ] {
        let run = TestDirectory::new().run(&format!("reference --listen 127.0.0.1:0 --db '{url}'"));
        run.assert_stderr_contains(2, &[expected]);
        assert!(!run.stderr.contains("hush"), "{}", run.stderr);
    }
}

#[test]
fn an_invalid_allowlist_is_rejected() {
    for (flags, expected) in [
        ("--allow-host 127.0.0.1", "--block-private-addresses"),
        ("--block-private-addresses --allow-host 127.0.0.0/33", "CIDR range"),
    ] {
        TestDirectory::new()
            .run(&format!("reference --listen 127.0.0.1:0 {flags}"))
            .assert_stderr_contains(2, &[expected]);
    }
}

#[test]
fn the_receiver_satisfies_a_policy_that_requires_consent_in_both_handshakes() {
    let policy = "extends = 'recommended'\nrequire_consent = true\nchallenge = true";
    let directory = TestDirectory::new().with_file("policy.toml", policy);
    directory.run_conform("--target reference:policy.toml --checks signature-verifies").assert_passes_except(&[]);
}
