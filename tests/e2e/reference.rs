//! The checks against the reference engine: the correct policy, the mimic, and one defect at a time.

use std::collections::BTreeSet;

use hookproof_checks::registry;

use crate::harness::{TestDirectory, run_rows_concurrently};

/// `(defect, check that detects it, expected outcome)`.
const DEFECTS: &[(&str, &str, &str)] = &[
    ("unsigned", "signature-present", "fail"),
    ("signs-other-bytes", "signature-verifies", "fail"),
    ("timestamp-unsigned", "replay-protection", "fail"),
    ("event-without-source", "cloudevents-structure", "fail"),
    ("new-id-each-attempt", "idempotency-key", "fail"),
    ("drops-5xx", "retries-on-5xx", "fail"),
    ("drops-429", "retries-on-429", "fail"),
    ("retries-410", "no-retry-on-permanent", "fail"),
    ("drops-resets", "retries-on-reset", "fail"),
    ("trusts-status-line", "no-false-success-on-partial", "fail"),
    ("no-backoff", "backoff-shape", "fail"),
    ("ignores-retry-after", "honours-retry-after", "fail"),
    ("no-jitter", "backoff-jitter", "warn"),
    ("never-gives-up", "gives-up-eventually", "fail"),
    ("drops-timeouts", "retries-on-timeout", "fail"),
    ("retries-204", "accepts-any-2xx", "fail"),
    ("escapes-after-signing", "signs-awkward-payloads", "fail"),
    ("late-retries-unsigned", "retries-are-intact", "fail"),
    ("stale-timestamp", "timestamp-is-fresh", "fail"),
    ("follows-redirects", "redirect-keeps-payload", "fail"),
    ("fans-out-in-turn", "endpoint-isolation", "fail"),
    ("no-body-deadline", "stalled-body-times-out", "fail"),
    ("chokes-on-nul", "survives-odd-responses", "fail"),
    ("reads-whole-response", "bounded-response-read", "warn"),
    ("retry-after-seconds-only", "retry-after-forms", "fail"),
    ("drops-closes", "retries-on-close", "fail"),
    ("drops-refused", "retries-on-refused", "fail"),
    ("resends-slow-answers", "no-duplicates-under-burst", "warn"),
    ("one-retry-short", "schedule-as-promised", "fail"),
    ("wrong-host", "well-formed-request", "fail"),
    ("ignores-allowed-rate", "cloudevents-handshake", "fail"),
    ("ignores-idempotency-key", "ingest-is-idempotent", "fail"),
    ("first-subscriber-only", "fans-out", "fail"),
    ("replays-under-new-id", "replays-dead-letters", "fail"),
    ("never-reclaims", "survives-crash", "fail"),
    ("ignores-unsubscribe", "stops-after-unsubscribe", "fail"),
    ("ignores-rate-limit", "honours-rate-limit", "fail"),
    ("unescaped-json", "payload-is-intact", "fail"),
    ("drops-url-query", "url-is-intact", "fail"),
    ("sends-secret", "secret-is-not-sent", "fail"),
    ("skips-tls-verification", "verifies-tls-certificate", "fail"),
    ("forwards-credentials", "no-credentials-on-redirect", "fail"),
    ("guard-literal-only", "blocks-private-addresses", "fail"),
    ("drops-408", "client-error-policy", "warn"),
    ("leaks-connections", "reuses-connections-safely", "warn"),
    ("drops-backlog", "recovers-after-outage", "warn"),
    ("exits-on-reset", "no-exit-on-fault", "fail"),
    ("drops-on-shutdown", "drains-on-shutdown", "fail"),
    ("stale-secret", "applies-secret-rotation", "fail"),
    ("unordered-retries", "preserves-order", "fail"),
    ("sends-before-commit", "no-event-on-rollback", "fail"),
    ("drops-goaway", "retries-on-goaway", "fail"),
];
const CORE_DEFECT_COUNT: usize = 15;

/// The other checks that a defect may rightly fail, as they see the same bug.
const RELATED_CHECKS: &[(&str, &[&str])] = &[
    ("new-id-each-attempt", &["retries-are-intact", "replays-dead-letters"]),
    ("late-retries-unsigned", &["signature-present"]),
    ("no-backoff", &["schedule-as-promised", "retries-on-refused"]),
    ("never-reclaims", &["no-loss-on-crash"]),
    ("never-gives-up", &["schedule-as-promised"]),
    ("forwards-credentials", &["blocks-private-addresses"]),
];

/// A lower rate limit takes fewer events to exceed.
const DEFECT_FLAGS: &[(&str, &str)] = &[
    ("no-backoff", "--patience 40s"),
    ("ignores-rate-limit", "--var rate_limit=120"),
    ("drops-goaway", "--http2"),
    ("skips-tls-verification", "--tls"),
];

/// CPU contention with other engines would make `no-backoff` appear to back off.
fn needs_isolation((defect, ..): &&(&str, &str, &str)) -> bool {
    *defect == "no-backoff"
}

fn assert_defect_is_detected(&(defect, check, outcome): &(&str, &str, &str), suite: &str) {
    let directory =
        TestDirectory::new().with_file("policy.toml", format!("extends = 'recommended'\ndefects = ['{defect}']"));
    let flags = DEFECT_FLAGS.iter().find(|(name, _)| *name == defect).map_or("", |(_, flags)| flags);
    let run = directory.run_conform(&format!("--target reference:policy.toml --suite {suite} {flags}"));
    let mut outcomes = run.get_outcomes();
    assert_eq!(outcomes.remove(check), Some(outcome), "{defect}: {:?}", run.output);
    let related = RELATED_CHECKS.iter().find(|(name, _)| *name == defect).map_or(&[][..], |(_, checks)| checks);
    outcomes.retain(|other, outcome| *outcome == "fail" && !related.contains(other));
    assert!(outcomes.is_empty(), "{defect} also failed {outcomes:?}: {:?}", run.output);
}

#[test]
fn the_recommended_policy_passes_every_check() {
    let run = TestDirectory::new().run_conform("--target reference");
    run.assert_passes_except(&[]);
    assert_eq!((run.get_outcomes().len(), run.output.code), (15, Some(0)));
}

#[test]
fn the_mimic_differs_in_three_checks_and_says_that_it_is_a_model() {
    let run = TestDirectory::new().run_conform("--target reference:mimic");
    run.assert_passes_except(&[
        ("replay-protection", "fail"),
        ("honours-retry-after", "fail"),
        ("backoff-jitter", "warn"),
    ]);
    assert_eq!(run.output.code, Some(1));
    assert!(run.output.stdout.contains("predictions"), "{:?}", run.output);
}

#[test]
fn chosen_checks_run_only_what_they_need() {
    let run = TestDirectory::new().run_conform("--target reference --checks retries-on-429,replay-protection");
    assert_eq!(Vec::from_iter(run.get_outcomes()), [("replay-protection", "pass"), ("retries-on-429", "pass")]);
    // The preflight event, a canary, and one that tests a second subscription.
    assert_eq!(run.get_scripts(), ["200", "200", "200", "429,200"]);
}

#[cfg(target_os = "linux")]
#[test]
fn every_check_has_a_defect() {
    let ids = BTreeSet::from_iter(registry::list_all().map(|check| check.id));
    let defects = DEFECTS.iter().chain(&crate::durability::DEFECTS);
    assert_eq!(BTreeSet::from_iter(defects.map(|(_, check, _)| *check)), ids);
}

#[test]
fn each_core_defect_is_detected_only_by_its_check() {
    let (isolated, concurrent): (Vec<&_>, Vec<&_>) = DEFECTS[..CORE_DEFECT_COUNT].iter().partition(needs_isolation);
    run_rows_concurrently(&concurrent, |row| assert_defect_is_detected(row, "core"));
    isolated.into_iter().for_each(|row| assert_defect_is_detected(row, "core"));
}

#[test]
fn the_secret_reaches_no_report_and_no_log() {
    let directory = TestDirectory::new();
    let key = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0";
    let run = directory.run_conform(&format!(
        "--target reference --checks signature-verifies --verbose --out run.md --secret whsec_{key}"
    ));
    run.assert_passes_except(&[]);
    assert!(run.output.stderr.contains("/v1/subscriptions"), "{:?}", run.output);
    for text in [directory.read_text("run.json"), directory.read_text("run.md"), format!("{:?}", run.output)] {
        assert!(!text.contains(key), "{text}");
    }
}

#[test]
fn engine_trusts_the_receivers_certificate_authority() {
    TestDirectory::new().run_conform("--target reference --tls --checks signature-verifies").assert_passes_except(&[]);
    let directory = TestDirectory::new().with_file("empty.pem", "no certificate");
    directory
        .run("reference --listen 127.0.0.1:0 --ca-file empty.pem")
        .assert_stderr_contains(2, &["no PEM certificate"]);
}

#[test]
fn guaranteed_rate_limit_follows_its_variable() {
    let line = |flag| format!("--target reference --checks signature-present {flag}");
    for (flag, expected_limit) in [("", Some(600)), ("--var rate_limit=90", Some(90)), ("--var rate_limit=0", None)] {
        let run = TestDirectory::new().run_conform(&line(flag));
        assert_eq!(
            run.json["history"]["setup"]["promises"]["rate_limit_per_minute"].as_u64(),
            expected_limit,
            "{flag}"
        );
    }
    TestDirectory::new()
        .run(&format!("conform {}", line("--var rate_limit=fast")))
        .assert_stderr_contains(2, &["rate_limit", "fast"]);
}

mod slow {
    use std::sync::Mutex;

    use super::*;

    const CONCURRENT_ENGINE_COUNT: usize = 7;

    #[test]
    #[ignore = "takes about a minute"]
    fn the_recommended_policy_passes_the_whole_suite() {
        run_rows_concurrently(&["--tls", "--tls --http2"], |flags| {
            let run = TestDirectory::new().run_conform(&format!("--target reference --suite all {flags}"));
            // This target has one process and no `[database]`.
            let database_checks = registry::DURABILITY[1..].iter().map(|check| check.id);
            let http2_checks = (!flags.contains("http2")).then_some("retries-on-goaway");
            run.assert_passes_except(&Vec::from_iter(
                database_checks.chain(http2_checks).map(|id| (id, "not-applicable")),
            ));
            assert_eq!((run.get_outcomes().len(), run.output.code), (57, Some(0)));
        });
    }

    #[test]
    #[ignore = "takes about twelve minutes"]
    fn each_defect_is_detected_and_fails_no_unrelated_check() {
        // The last rows take longest.
        let rows = Mutex::new(DEFECTS.iter().rev().filter(|row| !needs_isolation(row)));
        let take_next_row = || rows.lock().unwrap().next();
        run_rows_concurrently(&[(); CONCURRENT_ENGINE_COUNT], |()| {
            std::iter::from_fn(take_next_row).for_each(|row| assert_defect_is_detected(row, "all"))
        });
        DEFECTS.iter().filter(needs_isolation).for_each(|row| assert_defect_is_detected(row, "all"));
    }
}
