//! Presets whose products can't be installed, each against a mock of its documented API; and the policies that model them.

use crate::harness::{ConformOutput, Server, TestDirectory};

/// Between them, these use the subscription, the secret, the trigger and, for the 410, the status step.
const CHECKS: &str = "signature-verifies,replay-protection,retries-on-5xx,no-retry-on-permanent";
const EVENT_ID_CHECKS: &str = "idempotency-key,replays-dead-letters";

fn start_mock(name: &str) -> Server {
    Server::start(std::process::Command::new("python3").args(["-c", include_str!("../producers/mock_apis.py"), name]))
}

fn run_conform(preset: &str, mock: &Server, flags: &str) -> ConformOutput {
    TestDirectory::new().run_conform(&format!("--target {preset} --var api={} {flags}", mock.url))
}

#[test]
#[ignore = "needs Python"]
fn apicurio_against_a_mock() {
    let (directory, registry) = (TestDirectory::new(), start_mock("apicurio"));
    let run =
        directory.run_conform(&format!("--target apicurio --registry-url {} --out reports/apicurio.md", registry.url));
    run.assert_passes_except(&[
        ("replay-protection", "fail"),
        ("honours-retry-after", "fail"),
        ("backoff-jitter", "warn"),
    ]);
    assert!(directory.read_text("reports/apicurio.md").contains("honours-retry-after"));
}

#[test]
#[ignore = "needs Python"]
fn apicurio_names_are_variables_against_a_mock() {
    let registry = start_mock("apicurio_renamed");
    let vars = "--var webhooks_path=/webhooks --var url_field=url --var events_field=events --var signing_field=key \
                --var id_field=id";
    TestDirectory::new()
        .run_conform(&format!(
            "--target apicurio --registry-url {}/apis/registry/v3/ {vars} --checks {CHECKS}",
            registry.url
        ))
        .assert_passes_except(&[("replay-protection", "fail")]);
}

#[test]
fn apicurio_explains_a_missing_address_and_a_missing_api() {
    let directory = TestDirectory::new();
    let server_without_api = Server::start_reference(&directory);
    directory.run("conform --target apicurio").assert_stderr_contains(2, &["needs --registry-url"]);
    directory
        .run(&format!("conform --target apicurio --registry-url {}", server_without_api.url))
        .assert_stderr_contains(3, &["/apis/registry/v3/admin/webhooks", "404", "not upstream", "webhooks_path"]);
}

#[test]
#[ignore = "needs Python"]
fn webhook_relay_against_a_mock() {
    run_conform(
        "webhook-relay",
        &start_mock("webhook_relay"),
        &format!("--checks {CHECKS},{EVENT_ID_CHECKS},ingest-is-idempotent"),
    )
    .assert_passes_except(&[("idempotency-key", "warn")]);
}

#[test]
#[ignore = "needs Python"]
fn fanout_against_a_mock() {
    run_conform("fanout", &start_mock("fanout"), "--checks signature-verifies,replay-protection,retries-on-5xx")
        .assert_passes_except(&[("replay-protection", "fail")]);
}

#[test]
#[ignore = "needs Python"]
fn svix_against_a_mock() {
    let svix = start_mock("svix");
    run_conform(
        "svix",
        &svix,
        &format!("--var token=mock-jwt --checks {CHECKS},{EVENT_ID_CHECKS},applies-secret-rotation"),
    )
    .assert_passes_except(&[]);
    TestDirectory::new()
        .run(&format!("conform --target svix --var api={} --var token=expired", svix.url))
        .assert_stderr_contains(3, &["401", "jwt generate"]);
}

#[test]
fn model_policy_signs_as_designed_and_is_labelled_as_a_model() {
    for (policy, verifies, replay) in
        [("relay", "pass", "pass"), ("fanout", "pass", "fail"), ("linear", "not-applicable", "not-applicable")]
    {
        let run = TestDirectory::new().run_conform(&format!(
            "--target reference:{policy} --checks signature-present,signature-verifies,replay-protection"
        ));
        assert_eq!(
            (run.get_outcomes()["signature-verifies"], run.get_outcomes()["replay-protection"]),
            (verifies, replay)
        );
        assert!(run.output.stdout.contains("This policy models"), "{:?}", run.output);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs minutes"]
    fn the_relay_model_gives_the_verdicts_that_its_source_predicts() {
        TestDirectory::new().run_conform("--target reference:relay").assert_passes_except(&[
            ("honours-retry-after", "fail"),
            ("idempotency-key", "warn"),
            ("cloudevents-structure", "not-applicable"),
        ]);
    }
}
