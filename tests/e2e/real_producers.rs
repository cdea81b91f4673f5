//! Real, unmodified producers, whose behaviour was measured apart from hookproof.

use crate::harness::{ConformOutput, TestDirectory};

const UNSIGNED: [(&str, &str); 4] = [
    ("signature-present", "fail"),
    ("signature-verifies", "not-applicable"),
    ("replay-protection", "not-applicable"),
    ("cloudevents-structure", "not-applicable"),
];

fn run_example(name: &str, flags: &str) -> ConformOutput {
    let path = format!("{}/examples/targets/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    TestDirectory::new().run_conform(&format!("--target {} {flags}", shlex::try_quote(&path).unwrap()))
}

#[test]
#[ignore = "needs curl"]
fn curl_has_expected_verdicts() {
    let specific_outcomes = [
        ("idempotency-key", "fail"),
        ("retries-on-reset", "fail"),
        ("no-false-success-on-partial", "warn"),
        ("backoff-jitter", "warn"),
    ];
    let expected = [&UNSIGNED[..], &specific_outcomes].concat();
    run_example("curl", "").assert_passes_except(&expected);
    TestDirectory::new()
        .run_conform("-- curl --retry 4 --max-time 5 -d '{}' '{{url}}'")
        .assert_passes_except(&expected);
}

#[test]
#[ignore = "needs gitea"]
fn gitea_has_expected_verdicts() {
    TestDirectory::new().run_conform("--target gitea").assert_passes_except(&[
        ("replay-protection", "fail"),
        ("cloudevents-structure", "not-applicable"),
        ("idempotency-key", "not-applicable"),
        ("retries-on-5xx", "fail"),
        ("retries-on-429", "fail"),
        ("no-retry-on-permanent", "not-applicable"),
        ("retries-on-reset", "fail"),
        ("no-false-success-on-partial", "inconclusive"),
        ("backoff-shape", "not-applicable"),
        ("honours-retry-after", "not-applicable"),
        ("backoff-jitter", "not-applicable"),
        ("gives-up-eventually", "not-applicable"),
        ("retries-on-timeout", "fail"),
    ]);
}

#[test]
#[ignore = "needs gitea"]
fn gitea_loopback_block_reports_allowed_host_hint() {
    let restricted_target =
        hookproof::producer::presets::find_preset("gitea").unwrap().text.replace("ALLOWED_HOST_LIST =", "; ");
    TestDirectory::new()
        .with_file("gitea.toml", restricted_target)
        .run("conform --target gitea.toml --patience 30s")
        .assert_stderr_contains(3, &["nothing connected", "ALLOWED_HOST_LIST"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn distribution_registry_has_expected_verdicts() {
    let specific_outcomes = [
        ("idempotency-key", "warn"),
        ("no-retry-on-permanent", "fail"),
        ("no-false-success-on-partial", "fail"),
        ("backoff-shape", "fail"),
        ("honours-retry-after", "fail"),
        ("backoff-jitter", "warn"),
        ("gives-up-eventually", "inconclusive"),
    ];
    // The registry never stops retrying, so it is observed until `--patience` expires.
    run_example("distribution", "--patience 30s").assert_passes_except(&[&UNSIGNED[..], &specific_outcomes].concat());
}

#[test]
#[ignore = "needs Node, and the packages of examples/targets/got"]
fn got_has_expected_verdicts() {
    // A truncated body is ERR_HTTP_CONTENT_LENGTH_MISMATCH, which is not among the codes that got retries.
    run_example("got", "").assert_passes_except(&[("no-false-success-on-partial", "warn"), ("backoff-jitter", "warn")]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs prometheus-alertmanager"]
    fn alertmanager_has_expected_verdicts() {
        let specific_outcomes = [
            ("idempotency-key", "warn"),
            ("no-retry-on-permanent", "fail"),
            ("no-false-success-on-partial", "fail"),
            ("honours-retry-after", "fail"),
            ("gives-up-eventually", "inconclusive"),
        ];
        TestDirectory::new()
            .run_conform("--target alertmanager")
            .assert_passes_except(&[&UNSIGNED[..], &specific_outcomes].concat());
    }

    #[test]
    #[ignore = "needs gitea"]
    fn gitea_keeps_its_payload_and_url_and_guards_addresses() {
        let checks =
            "payload-is-intact,url-is-intact,secret-is-not-sent,blocks-private-addresses,no-credentials-on-redirect";
        TestDirectory::new()
            .run_conform(&format!("--target gitea --checks {checks}"))
            .assert_passes_except(&[("no-credentials-on-redirect", "warn")]);
    }
}
