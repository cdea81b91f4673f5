//! `--tls` and `--advertise`.

use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::harness::TestDirectory;
#[cfg(unix)]
use crate::listen::ListenProcess;

const FAULT_CHECKS: &str = "--checks signature-verifies,retries-on-5xx,retries-on-reset,no-false-success-on-partial";
const SHORT_RUN_FLAGS: &str = "--checks retries-on-5xx --patience 3s";

const PYTHON_SENDER: &str = r#"
import ssl, sys, time, urllib.request
context = ssl.create_default_context(cafile=sys.argv[2] if sys.argv[2:] else None)
context.verify_flags |= ssl.VERIFY_X509_STRICT
for attempt in range(4):
    try:
        answer = urllib.request.urlopen(sys.argv[1], b"{}", timeout=5, context=context)
        # Under TLS, some versions of Python take a reset for the end of the head.
        assert len(answer.read()) == int(answer.headers["content-length"])
        break
    except Exception:
        time.sleep(0.5)
"#;

const NODE_SENDER: &str = r#"
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
const [url, file] = process.argv.slice(2);
const post = () => new Promise((resolve, reject) =>
  request(url, { method: "POST", ca: file && readFileSync(file) }, resolve).on("error", reject).end("{}"));
for (let attempt = 0; attempt < 4; attempt++) {
  if (await post().then(async (answer) => (await text(answer), answer.statusCode == 200)).catch(() => false)) break;
  await setTimeout(500);
}
"#;

/// The reference engine, trusting the run's authority. Its TLS library reads this variable on Linux only.
#[cfg(target_os = "linux")]
fn create_trusting_target() -> TestDirectory {
    let trust = "[[process]]\nenv = { SSL_CERT_FILE = \"{{ca_file}}\" }";
    TestDirectory::new().with_file("t.toml", hookproof::producer::presets::REFERENCE.replace("[[process]]", trust))
}

fn add_certificate(directory: TestDirectory, name: &str) -> TestDirectory {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    directory
        .with_file(&format!("{name}.pem"), certified.cert.pem())
        .with_file(&format!("{name}.key"), certified.signing_key.serialize_pem())
}

/// Returns its own port, and the free port that it forwards to.
fn start_forwarder(runtime: &Runtime) -> (u16, u16) {
    let frontend = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let backend = hookproof_os::ReservedPort::reserve().unwrap();
    let ports = (frontend.local_addr().unwrap().port(), backend.number());
    runtime.spawn(async move {
        while let Ok((mut client, _)) = frontend.accept().await {
            let address = ("127.0.0.1", backend.number());
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut TcpStream::connect(address).await?).await });
        }
    });
    ports
}

#[cfg(target_os = "linux")]
#[test]
fn faults_give_the_same_verdicts_under_either_kind_of_certificate() {
    crate::harness::run_rows_concurrently(&["--tls", "--tls-cert own.pem --tls-key own.key"], |flags| {
        let directory = add_certificate(create_trusting_target(), "own");
        directory.run_conform(&format!("--target t.toml {flags} {FAULT_CHECKS}")).assert_passes_except(&[]);
    });
}

#[test]
fn a_producer_reaches_the_advertised_url_through_a_forwarder() {
    let runtime = Runtime::new().unwrap();
    let (frontend, backend) = start_forwarder(&runtime);
    let endpoint_flags = format!("--listen {backend} --advertise http://localhost:{frontend}/tunnel/");
    let run = TestDirectory::new().run_conform(&format!("--target reference {endpoint_flags} --checks retries-on-5xx"));
    run.assert_passes_except(&[]);
    let history = run.json["history"].to_string();
    assert!(history.contains(&format!("localhost:{frontend}")) && history.contains("/tunnel/hook/"));
    assert!(!run.output.stderr.contains("warning"), "{:?}", run.output);
}

#[test]
fn each_connection_failure_has_its_own_error() {
    let format_target = |url: &str| format!("[[trigger]]\npost = \"{url}\"");
    let rows = [
        (format_target("{{url}}"), "--tls", "refused the TLS certificate"),
        (format_target("{{url | replace('https:', 'http:')}}"), "--tls", "spoke plain HTTP to a TLS port"),
        (format_target("{{url | replace('http:', 'https:')}}"), "", "TLS handshake on a plain HTTP port: add `--tls`"),
        ("[[trigger]]\nrun = ['echo', '{{url}}']".into(), "--tls", "nothing connected to https://"),
        ("[[trigger]]\nrun = ['echo', '{{url}}', '{{ca_file}}']".into(), "", "`ca_file` has a value only with --tls"),
    ];
    crate::harness::run_rows_concurrently(&rows, |(target, flags, error)| {
        let directory = TestDirectory::new().with_file("t.toml", target);
        directory
            .run(&format!("conform --target t.toml {flags} {SHORT_RUN_FLAGS}"))
            .assert_stderr_contains(3, &[error]);
    });
}

#[cfg(unix)]
#[test]
fn unreachable_advertised_address_has_a_hint() {
    let directory = TestDirectory::new();
    directory
        .run("conform --target reference --advertise http://localhost:9000")
        .assert_stderr_contains(2, &["add `--listen"]);
    directory
        .run("listen --tls --advertise http://localhost:9000")
        .assert_stderr_contains(2, &["must begin with https://"]);
    let mut process = ListenProcess::start(&directory, "--advertise http://hooks.test:9000");
    assert!(process.read_line_after("warning: ").contains("use `--listen 0.0.0.0:"));
}

#[test]
fn a_bad_certificate_or_key_is_named() {
    let directory = add_certificate(add_certificate(TestDirectory::new(), "a"), "b");
    for (flags, error) in [
        ("--tls-cert a.pem", "--tls-key"),
        ("--tls-cert c.pem --tls-key a.key", "cannot read c.pem"),
        ("--tls-cert a.key --tls-key a.key", "a.key holds no certificate"),
        ("--tls-cert a.pem --tls-key a.pem", "a.pem holds no unencrypted private key"),
        ("--tls-cert a.pem --tls-key b.key", "does not belong to the certificate"),
    ] {
        directory.run(&format!("conform --target reference {flags}")).assert_stderr_contains(2, &[error]);
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs curl"]
fn curl_trusts_the_ca_file_that_listen_removes_on_exit() {
    let mut process = ListenProcess::start(&TestDirectory::new(), "--tls --script 503,200");
    let file = process.read_line_after("must trust ");
    let mut curl = std::process::Command::new("curl");
    assert!(curl.args(["-sf", "--retry", "1", "--cacert", &file, &process.url]).output().unwrap().status.success());
    process.interrupt().assert_stdout_contains(0, &["2 requests for 1 event: 1 got 503, 1 got 200"]);
    assert!(!std::path::Path::new(&file).exists());
}

#[test]
#[ignore = "needs curl, python3 and node"]
fn real_clients_retry_every_fault_once_they_trust_the_ca() {
    let rows = [
        ("curl -sS --retry 3 --retry-all-errors -d {} {{url}}", "--cacert {{ca_file}}"),
        ("python3 send.py {{url}}", "{{ca_file}}"),
        ("node send.mjs {{url}}", "{{ca_file}}"),
    ];
    crate::harness::run_rows_concurrently(&rows, |(command, trust)| {
        let directory = TestDirectory::new().with_file("send.py", PYTHON_SENDER).with_file("send.mjs", NODE_SENDER);
        directory
            .run(&format!("conform --tls -- {command}"))
            .assert_stderr_contains(3, &["refused the", "certificate", "ca_file"]);
        let run = directory.run_conform(&format!("--tls {FAULT_CHECKS} -- {command} {trust}"));
        run.assert_passes_except(&[("signature-verifies", "not-applicable")]);
    });
}
