//! Real HTTP/2 clients. The senders are in `tests/producers/http2`, and share one connection among all deliveries.

use serde_json::{Value, json};

use crate::harness::{ConformOutput, TestDirectory};

const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/http2/target.toml");
const CURL: &str = "curl -sS --fail --cacert {{ca_file}} --max-time 3 -d {{marker}} --retry 2 --retry-delay 1";
const TRANSPORT_CHECKS: &str = "retries-on-goaway,retries-on-reset,retries-on-close,retries-on-timeout,\
                                no-false-success-on-partial,stalled-body-times-out,well-formed-request";

fn run_sender(command: &str, defect: &str, flags: &str) -> ConformOutput {
    let run = TestDirectory::new()
        .run_conform(&format!("--target {TARGET} --tls --var 'command={command}' --var defect={defect} {flags}"));
    assert_eq!(run.json["protocol"], json!({"tested": ["HTTP/2"]}), "{:?}", run.output);
    run
}

fn iter_deliveries(run: &ConformOutput) -> impl Iterator<Item = &Value> {
    run.json["history"]["deliveries"].as_array().unwrap().iter()
}

#[test]
#[ignore = "needs curl"]
fn a_report_names_the_protocol_and_an_offer_that_was_declined() {
    let directory = TestDirectory::new();
    let run_curl = |flags: &str, curl_flags: &str| {
        directory
            .run_conform(&format!("--checks signature-present {flags} -- curl -sS -d {{}} {curl_flags} {{{{url}}}}"))
    };
    let trust = "--cacert {{ca_file}}";
    let declined = run_curl("--tls", trust);
    assert_eq!(declined.json["protocol"], json!({"tested": ["HTTP/1.1"], "declined_http2_offer": "alpn"}));
    declined.output.assert_stdout_contains(1, &["Tested over HTTP/1.1. The producer also offered HTTP/2"]);
    assert_eq!(run_curl("--http2", "--http2").json["protocol"]["declined_http2_offer"], "upgrade");
    for (flags, curl_flags) in [("--tls --http2", trust), ("", "--http2-prior-knowledge")] {
        assert_eq!(run_curl(flags, curl_flags).json["protocol"], json!({"tested": ["HTTP/2"]}));
    }
}

#[test]
#[ignore = "needs Node"]
fn node_gets_http2_unasked_and_a_connection_fault_runs_alone() {
    let run = run_sender("node sender.mjs", "none", "--checks retries-on-goaway,retries-on-timeout");
    run.assert_passes_except(&[]);
    // Had the GOAWAY come during the hang, it would have ended that stream or been invalidated.
    assert!(iter_deliveries(&run).all(|delivery| delivery["spoiled"].is_null()), "{:?}", run.output);
}

mod slow {
    use super::*;

    fn run_transport_checks(command: &str, defect: &str) -> ConformOutput {
        run_sender(command, defect, &format!("--http2 --checks {TRANSPORT_CHECKS}"))
    }

    #[test]
    #[ignore = "needs curl"]
    fn curl_retries_a_reset_stream_only_with_retry_all_errors() {
        let directory = TestDirectory::new();
        for (curl_flags, outcome) in [("", "fail"), ("--retry-all-errors", "pass")] {
            let run = directory
                .run_conform(&format!("--tls --http2 --checks retries-on-goaway -- {CURL} {curl_flags} {{{{url}}}}"));
            run.assert_passes_except(&[("retries-on-goaway", outcome)]);
        }
    }

    #[test]
    #[ignore = "needs Node"]
    fn node_emits_no_error_for_a_closed_connection() {
        run_transport_checks("node sender.mjs", "none").assert_passes_except(&[]);
        run_transport_checks("node sender.mjs", "error-event-only")
            .assert_passes_except(&[("retries-on-close", "fail"), ("no-false-success-on-partial", "fail")]);
    }

    #[test]
    #[ignore = "needs Node"]
    fn a_timeout_that_closes_the_connection_earns_no_pass_for_another_stream() {
        let run = run_sender("node sender.mjs", "idle-timeout-only", "--checks stalled-body-times-out");
        run.assert_passes_except(&[("stalled-body-times-out", "fail")]);
        let summary = run.json["checks"][0]["summary"].as_str().unwrap();
        assert!(summary.contains("dripping") && !summary.contains("stalled"), "{summary}");
    }

    #[test]
    #[ignore = "needs Node"]
    fn an_abandoned_stream_does_not_prevent_connection_faults() {
        run_transport_checks("node sender.mjs", "abandons-stream")
            .assert_passes_except(&[("retries-on-timeout", "warn"), ("stalled-body-times-out", "fail")]);
    }

    #[test]
    #[ignore = "needs Go"]
    fn go_resends_by_itself_only_what_was_not_processed() {
        run_transport_checks("go run sender.go", "none").assert_passes_except(&[]);
        let run = run_sender("go run sender.go", "status-only", "--http2 --checks retries-on-goaway");
        run.assert_passes_except(&[("retries-on-goaway", "fail")]);
        assert_eq!(run.json["checks"][0]["summary"], "after RST_STREAM the event is not sent again");
    }

    #[test]
    #[ignore = "needs Java"]
    fn java_passes_with_a_deadline_and_retries_of_its_own() {
        run_transport_checks("java Sender.java", "none").assert_passes_except(&[]);
    }

    #[test]
    #[ignore = "takes long"]
    fn a_soak_over_one_connection_loses_nothing() {
        let directory = TestDirectory::new();
        let output = directory.run("soak --target reference --tls --http2 --events 300 --json soak.json");
        output.assert_stdout_contains(0, &["Tested over HTTP/2."]);
        assert_eq!(directory.read_json("soak.json")["delivered"], 300);
    }
}
