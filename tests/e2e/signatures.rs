//! Signatures against the run's clock, endpoint verification, and the refusal of a CloudEvents handshake.

mod producer;

use standardwebhooks::{Webhook, WebhookAsymmetric};

use self::producer::{SECRET, get_public_key, send_post, start_producer};
use crate::harness::{Server, TestDirectory, run_rows_concurrently};

const SENDER_TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/signing/target.toml");

/// Returns a directory with `target.toml`, whose subscribe steps are `(path, headers, captures)`.
fn create_target_directory(subscribe_steps: &[(&str, &str, &str)]) -> TestDirectory {
    let api = start_producer();
    let format_step = |(path, headers, captures): &(&str, &str, &str)| {
        format!("[[subscribe]]\npost = '{api}/{path}'\nheaders = {{ {headers} }}\ncapture = {{ {captures} }}\n")
    };
    let trigger =
        format!("[[trigger]]\npost = '{api}/events'\n") + "headers = { x-id = '{{id}}', x-marker = '{{marker}}' }";
    TestDirectory::new()
        .with_file("target.toml", subscribe_steps.iter().map(format_step).collect::<String>() + &trigger)
}

#[test]
fn conform_and_soak_respond_to_a_challenge_during_the_subscribe_steps() {
    let public_key_headers = format!("x-url = '{{{{url}}}}', x-key = '{}'", get_public_key());
    for subscribe_steps in [
        &[("verify", "x-url = '{{url}}', x-key = '{{secret}}'", "id = '$.id'")][..],
        &[("verify-in-background", "x-url = '{{url}}'", "id = '$.id', secret = '$.key'")],
        &[
            ("create", &public_key_headers, "id = '$.id', endpoint_id = '$.id', secret = '$.key'"),
            ("verify", "x-id = '{{id}}'", ""),
        ],
    ] {
        let directory = create_target_directory(subscribe_steps);
        let run = directory.run_conform("--target target.toml --checks signature-verifies");
        run.output.assert_stdout_contains(0, &["verifies (Standard Webhooks)"]);
        assert_eq!(run.json["history"]["deliveries"][0]["attempts"].as_array().unwrap().len(), 1);
        let soak = directory.run("soak --target target.toml --events 3 --fault-rate 0");
        assert_eq!(soak.code, Some(0), "{soak:?}");
    }
}

#[test]
fn a_challenge_with_an_unknown_secret_is_named_as_the_cause() {
    let directory = create_target_directory(&[("verify", "x-url = '{{url}}'", "id = '$.id'")]);
    let output = directory.run("conform --target target.toml --checks signature-verifies --patience 3s");
    output.assert_stderr_contains(3, &["cannot respond to the producer's `webhook-challenge`"]);
}

#[test]
fn listen_responds_to_a_challenge_whatever_its_script() {
    let public_key = get_public_key();
    let asymmetric = WebhookAsymmetric::new("ep_1", &[&public_key]).unwrap();
    for (flags, expected) in [
        (format!("--secret {SECRET}"), Some(Webhook::new(SECRET).unwrap().endpoint_verification_response("c1"))),
        (format!("--secret {public_key} --endpoint-id ep_1"), Some(asymmetric.endpoint_verification_response("c1"))),
        (String::new(), None),
    ] {
        let directory = TestDirectory::new();
        let server = Server::start(&mut directory.build_command(&format!("listen --listen 0 --script reset {flags}")));
        let headers = send_post(&server.url, "webhook-challenge: c1\r\n", "{}");
        assert_eq!(headers.get("webhook-challenge-response"), expected.as_ref());
    }
}

#[test]
fn the_reference_engine_delivers_nothing_after_a_refused_handshake() {
    let run = TestDirectory::new().run_conform("--target reference --checks cloudevents-handshake");
    run.assert_passes_except(&[]);
    let evidence = run.json["checks"][0]["evidence"].to_string();
    assert!(evidence.contains("no event was delivered without consent"), "{evidence}");
}

/// Asserts the outcome and part of the summary of `check`, in a run that also provokes retries.
fn assert_sender_verdict(flags: &str, &(variant, check, outcome, summary): &(&str, &str, &str, &str)) {
    let target = shlex::try_quote(SENDER_TARGET).unwrap();
    let arguments = format!("--target {target} --var variant={variant} --checks {check},timestamp-is-fresh {flags}");
    let run = TestDirectory::new().run_conform(&arguments);
    let verdict = run.json["checks"].as_array().unwrap().iter().find(|verdict| verdict["id"] == check).unwrap();
    let has_summary = verdict["summary"].as_str().unwrap().contains(summary);
    assert!(
        verdict["outcome"] == outcome && has_summary,
        "{variant}: expected {outcome}, {summary:?}: {:?}",
        run.output
    );
}

#[test]
#[ignore = "needs Python"]
fn each_signing_defect_is_named() {
    let rows = [
        ("correct", "signature-verifies", "pass", "verifies (Standard Webhooks)"),
        ("milliseconds", "signature-verifies", "fail", "in milliseconds"),
        ("local-time", "signature-verifies", "fail", "in the future"),
        ("commas", "signature-verifies", "fail", "separated by spaces"),
        ("retry-wrong-key", "signature-verifies", "fail", "on attempt 2"),
        ("body-attempt-time", "replay-protection", "pass", "body $.sentAt"),
        ("body-event-time", "replay-protection", "fail", "only the event's time"),
    ];
    run_rows_concurrently(&rows, |row| assert_sender_verdict("", row));
}

#[test]
#[ignore = "needs Python"]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn timestamps_are_compared_with_the_warped_clock() {
    let rows = [
        ("correct", "signature-verifies", "pass", "verifies (Standard Webhooks)"),
        ("first-time", "signature-verifies", "fail", "in the past"),
    ];
    rows.iter().for_each(|row| assert_sender_verdict("--warp --var retry_interval=3600", row));
}
