//! The formats that one run writes, and what a hostile producer can and can't get into them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{CommandOutput, TestDirectory};

const ALL_FORMATS: &str = "--out r/run.md --json r/run.json --junit r/run.xml --html r/run.html";
const FILES: [&str; 4] = ["r/run.md", "r/run.json", "r/run.xml", "r/run.html"];
const FAST_COMMAND: &str = "conform --target reference:mimic --checks signature-present,replay-protection";
const SECRET: &str = "hush+signing/secret";
const MARKUP: &str =
    "<script>alert(1)</script><img src=x>]]> a|b `c` \u{9b}2J \u{202e}\u{ffff} ##[error]forged ::error::forged";

fn run_on_github(directory: &TestDirectory, line: &str) -> CommandOutput {
    let mut command = directory.build_command(line);
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", directory.get_path("summary.md"));
    command.output().unwrap().into()
}

#[test]
fn one_run_writes_all_four_formats() {
    let directory = TestDirectory::new();
    let output = directory.run(&format!("{FAST_COMMAND} {ALL_FORMATS}"));
    assert!(output.code == Some(1) && !output.stderr.contains("::error"), "{output:?}");
    for text in FILES.map(|file| directory.read_text(file)).iter().chain([&output.stdout]) {
        assert!(text.contains("signature-present") && text.contains("replay-protection"), "{text}");
    }
    let junit = quick_junit::Report::deserialize_from_str(&directory.read_text("r/run.xml")).unwrap();
    assert_eq!((junit.tests, junit.failures, junit.errors), (2, 1, 0));
}

#[test]
fn on_github_stdout_holds_only_the_report() {
    let directory = TestDirectory::new();
    let output = run_on_github(&directory, &format!("{FAST_COMMAND} --json - --out run.md --color always"));
    serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap();
    output.assert_stderr_contains(1, &["::error title=", "replay-protection::FAIL"]);
    assert_eq!(directory.read_text("summary.md").trim(), directory.read_text("run.md").trim());
}

#[test]
fn color_flag_overrides_the_environment() {
    for (flag, variable, is_colored) in [
        ("always", "NO_COLOR", true),
        ("never", "CLICOLOR_FORCE", false),
        ("auto", "CLICOLOR_FORCE", true),
        ("auto", "NO_COLOR", false),
    ] {
        let directory = TestDirectory::new();
        let mut command = directory.build_command(&format!("{FAST_COMMAND} --color {flag}"));
        let output = CommandOutput::from(command.env_remove("NO_COLOR").env(variable, "1").output().unwrap());
        let row = output.stdout.lines().find(|line| line.contains("replay-protection")).unwrap();
        assert_eq!(
            [row.contains("\x1b[38;5;1m"), output.stdout.contains('\x1b')],
            [is_colored; 2],
            "{flag}: {output:?}"
        );
    }
}

/// Runs this test executable as a producer, by way of the test below, so that no other program is needed.
fn run_hostile_producer(directory: TestDirectory, flags: &str) -> (TestDirectory, CommandOutput) {
    let run = serde_json::json!([std::env::current_exe().unwrap(), "--nocapture", "formats::hostile_input_is_escaped"]);
    let env = "{ HOSTILE_URL = '{{url}}', HOSTILE_KEY = '{{secret}}' }";
    let directory = directory.with_file("t.toml", format!("[[trigger]]\nrun = {run}\nenv = {env}\ndelivers = true"));
    let checks = "signature-present,signature-verifies,cloudevents-structure,idempotency-key,retries-on-5xx";
    let output =
        run_on_github(&directory, &format!("conform --target t.toml --secret {SECRET} --checks {checks} {flags}"));
    (directory, output)
}

/// Sends a small JSON body and, if that is refused, 10 MB.
fn send_hostile_requests(url: &str) {
    let url = url::Url::parse(url).unwrap();
    let hostile_bytes =
        [MARKUP.as_bytes(), b"\x1b[2J\x1b]0;title\x07\0\xff\xfe\r\n::error::forged\n", SECRET.as_bytes()].concat();
    std::io::stderr().write_all(&hostile_bytes).unwrap();
    let event = serde_json::json!({
        "specversion": MARKUP, "id": "hush-bearer-1234", "time": SECRET, "password": "hush-member", MARKUP: 1,
        "data": { "link": "https://me:hush-link@example.com/", "text": String::from_utf8_lossy(&hostile_bytes) },
    });
    for body in
        [event.to_string().replace('/', r"\/").into_bytes(), hostile_bytes.repeat((10 << 20) / hostile_bytes.len())]
    {
        let head = format!(
            "POST {}?token=hush-query HTTP/1.1\r\nHost: {}\r\nConnection: close\r\nContent-Length: {}\r\n\
             Content-Type: application/cloudevents+json\r\nAuthorization: Bearer hush-bearer-1234\r\n\
             Cookie: sid=hush-cookie\r\nX-Api-Key: hush-key\r\nX-Note: {SECRET} hush-bearer-1234\r\n\
             X-Signature: {MARKUP}\r\nIdempotency-Key: {MARKUP}\r\nUser-Agent: ",
            url.path(),
            url.authority(),
            body.len()
        );
        let mut stream = TcpStream::connect(url.authority()).unwrap();
        stream.write_all(&[head.as_bytes(), b"\xff\xfe\r\n\r\n", &body].concat()).unwrap();
        let mut status = [0; 10];
        if stream.read_exact(&mut status).is_ok() && status.ends_with(b"2") {
            break;
        }
    }
}

#[test]
fn hostile_input_is_escaped_truncated_and_redacted() {
    if let Ok(url) = std::env::var("HOSTILE_URL") {
        return send_hostile_requests(&url);
    }
    let (directory, output) = run_hostile_producer(TestDirectory::new(), &format!("--verbose {ALL_FORMATS}"));
    assert_eq!(output.code, Some(1), "{output:?}");
    let is_annotation = |line: &&str| line.starts_with("::error title=") || line.starts_with("::warning title=");
    let log = output.stderr.lines().filter(|line| !is_annotation(line)).collect::<Vec<_>>().join("\n");
    assert!(!output.stderr.contains("hush"), "{output:?}");

    let files = FILES.into_iter().chain(["summary.md"]).map(|file| (file, directory.read_text(file)));
    for (name, text) in files.chain([("stdout", output.stdout), ("stderr", log)]) {
        assert!(text.len() < 500_000, "{name} has {} bytes", text.len());
        // The terminal's log shows only what the producer printed, and the rest show what it sent.
        assert!(name == "stderr" || text.contains("alert(1)"), "{name} quotes nothing:\n{text}");
        let is_markup = name.contains('.') && !name.ends_with(".json");
        for line in text.lines() {
            assert!(!line.contains("hush"), "{name} leaks: {line}");
            assert!(!line.contains(|c: char| c.is_control() || "\u{202e}\u{ffff}".contains(c)), "{name}: {line:?}");
            assert!(!line.trim_start().starts_with("::") && !line.contains("##["), "{name} commands: {line}");
            let outside_code =
                if name.ends_with(".md") { line.split('`').step_by(2).collect() } else { line.to_owned() };
            let unescaped = outside_code.replace(r"\<", "");
            assert!(
                !is_markup || !(unescaped.contains("<script>alert") || unescaped.contains("<img src=x")),
                "{name}: {line}"
            );
        }
    }
    let markdown = directory.read_text("r/run.md");
    let mut rows = markdown.lines().filter(|line| line.starts_with('|'));
    assert!(rows.all(|row| row.replace(r"\|", "").matches('|').count() == 4), "{markdown}");
    assert!(directory.read_text("r/run.json").contains(r#""body_bytes": 104"#), "the large body never arrived");
}

#[test]
#[ignore = "needs xmllint"]
fn junit_is_well_formed_and_has_only_what_the_schema_allows() {
    let (directory, _) = run_hostile_producer(TestDirectory::new(), "--junit run.xml");
    let allowed = [
        ("/testsuites", "name time tests failures errors", "testsuite"),
        ("//testsuite", "name tests failures errors skipped time timestamp", "properties testcase"),
        ("//properties", "", "property"),
        ("//property", "name value", ""),
        ("//testcase", "name classname time", "failure error skipped system-out"),
        ("//testcase/*", "message type", ""),
    ];
    let disallowed_queries = allowed.map(|(path, attributes, children)| {
        let format_exclusion = |names| format!("[not(contains(' {names} ', concat(' ', name(), ' ')))]");
        format!("{path}/@*{} | {path}/*{}", format_exclusion(attributes), format_exclusion(children))
    });
    let query =
        format!("concat(count(/testsuites/testsuite/testcase), ' ', count({}))", disallowed_queries.join(" | "));
    let output = CommandOutput::from(
        Command::new("xmllint").args(["--xpath", &query]).arg(directory.get_path("run.xml")).output().unwrap(),
    );
    assert_eq!(output.stdout.trim(), "5 0", "{output:?}");
}
