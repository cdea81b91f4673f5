//! Each check of what a receiver meets, against a sender with its bugs and with the correct behaviours that resemble them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

const SENDER_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/configurable");
const CONCURRENT_RUN_COUNT: usize = 4;

/// Switches from `switches.py`, a check, its expected outcome, and a phrase of its summary.
type Case = (&'static str, &'static str, &'static str, &'static str);

/// For `target.toml`, in every CI run.
const QUICK_CASES: &[Case] = &[
    ("unescaped-json", "payload-is-intact", "fail", "does not parse"),
    ("drops-second-parameter", "url-is-intact", "fail", "hpsecond"),
    ("secret-in-header", "secret-is-not-sent", "fail", "x-webhook-token"),
    ("no-hostname-check", "verifies-tls-certificate", "fail", "host name"),
];

/// For `target.toml`.
const BUG_CASES: &[Case] = &[
    ("escapes-only-quotes", "payload-is-intact", "fail", "invalid escape"),
    ("latin1-body", "payload-is-intact", "fail", "non-ASCII"),
    ("ascii-only", "payload-is-intact", "fail", "é"),
    ("double-utf8", "payload-is-intact", "fail", "Ã©"),
    ("three-byte-utf8", "payload-is-intact", "fail", "🚀"),
    ("form-media-type", "payload-is-intact", "warn", "x-www-form-urlencoded"),
    ("drops-query", "url-is-intact", "fail", "hpfirst"),
    ("html-escapes-query", "url-is-intact", "fail", "hpsecond"),
    ("ignores-userinfo", "url-is-intact", "warn", "Authorization"),
    ("secret-in-body", "secret-is-not-sent", "fail", "the body"),
    ("secret-in-query", "secret-is-not-sent", "fail", "the URL"),
    ("secret-as-password", "secret-is-not-sent", "fail", "authorization"),
    ("secret-replaces-signature", "secret-is-not-sent", "warn", "in place of a signature"),
    ("no-tls-verification", "verifies-tls-certificate", "fail", "unknown authority"),
    ("no-expiry-check", "verifies-tls-certificate", "fail", "expired"),
    ("unverified-fallback", "verifies-tls-certificate", "fail", "certificate is invalid"),
    ("allows-loopback,follows-redirects,forwards-api-key", "no-credentials-on-redirect", "fail", "x-api-key"),
    ("allows-loopback,follows-redirects,forwards-authorization", "no-credentials-on-redirect", "fail", "authorization"),
    ("no-address-guard", "blocks-private-addresses", "fail", "127.0.0.2"),
    ("guard-skips-resolution", "blocks-private-addresses", "fail", "2130706434"),
    ("guard-skips-ipv6", "blocks-private-addresses", "fail", "::ffff:"),
    ("follows-redirects,guard-skips-redirects", "blocks-private-addresses", "fail", "a redirect"),
    ("drops-408", "client-error-policy", "warn", "408"),
    ("leaks-connections", "reuses-connections-safely", "warn", "grow"),
    ("leaks-pool-slots", "reuses-connections-safely", "fail", "kept alive"),
    ("stale-connection-is-final", "reuses-connections-safely", "fail", "idle connection"),
    ("shared-retry-budget", "recovers-after-outage", "warn", "remaining retries"),
    ("exits-on-reset", "no-exit-on-fault", "fail", "reset"),
    ("exits-on-refused", "no-exit-on-fault", "fail", "refused"),
    ("exits-on-timeout", "no-exit-on-fault", "fail", "hang"),
    ("exits-on-truncation", "no-exit-on-fault", "fail", "truncate"),
    // A dead letter is not lost: it is visible, and can be replayed.
    ("shutdown-cancels-deliveries", "drains-on-shutdown", "warn", "marked as dead"),
    ("caches-secret-forever", "applies-secret-rotation", "fail", "old secret"),
    ("ignores-order", "preserves-order", "fail", "delayed"),
    ("retry-loses-position", "preserves-order", "fail", "rejected"),
    ("newest-first", "preserves-order", "fail", "acknowledged before"),
    ("enqueues-before-commit", "no-event-on-rollback", "fail", "rolled back"),
];

/// For `target.toml`.
const VARIANT_CASES: &[Case] = &[
    ("escapes-non-ascii", "payload-is-intact", "pass", ""),
    ("escapes-html", "payload-is-intact", "pass", ""),
    ("normalises-text", "payload-is-intact", "pass", ""),
    ("truncates-text", "payload-is-intact", "not-applicable", "did not reach"),
    ("nests-json", "payload-is-intact", "pass", ""),
    ("ndjson-body", "payload-is-intact", "pass", ""),
    ("form-body", "payload-is-intact", "pass", ""),
    ("rejects-special-text", "payload-is-intact", "not-applicable", "refuse"),
    ("reorders-query", "url-is-intact", "pass", ""),
    ("reencodes-query", "url-is-intact", "pass", ""),
    ("adds-parameter", "url-is-intact", "pass", ""),
    ("appends-path", "url-is-intact", "pass", ""),
    ("rejects-special-urls", "url-is-intact", "not-applicable", "neither URL"),
    ("sends-key-id", "secret-is-not-sent", "pass", ""),
    ("resumes-tls-sessions", "verifies-tls-certificate", "pass", ""),
    ("allows-loopback", "no-credentials-on-redirect", "pass", ""),
    ("allows-loopback,follows-redirects", "no-credentials-on-redirect", "warn", "no credential"),
    (
        "allows-loopback,follows-redirects,scopes-credentials-by-host",
        "no-credentials-on-redirect",
        "warn",
        "no credential",
    ),
    ("allows-loopback", "blocks-private-addresses", "inconclusive", "allowlist"),
    ("guards-only-at-delivery", "blocks-private-addresses", "pass", ""),
    ("follows-redirects", "blocks-private-addresses", "pass", ""),
    ("retries-every-4xx", "client-error-policy", "pass", "retried: 400"),
    ("no-keep-alive", "reuses-connections-safely", "pass", ""),
    ("pool-per-worker", "reuses-connections-safely", "pass", "level off"),
    ("large-pool", "reuses-connections-safely", "pass", "level off"),
    ("no-liveness-check", "reuses-connections-safely", "pass", ""),
    ("circuit-breaker", "recovers-after-outage", "pass", ""),
    ("disables-subscription", "recovers-after-outage", "warn", "new events stop"),
    ("killed-once", "no-exit-on-fault", "pass", "exited"),
    ("no-drain", "drains-on-shutdown", "pass", ""),
    ("caches-secret", "applies-secret-rotation", "pass", ""),
    ("signs-with-both-secrets", "applies-secret-rotation", "pass", ""),
    ("sends-failure-event", "no-event-on-rollback", "pass", ""),
];

/// For `in_memory.toml`, where only the drain saves an event.
const IN_MEMORY_CASES: &[Case] = &[
    ("slow-drain", "drains-on-shutdown", "inconclusive", "still running"),
    ("wrapper-swallows-sigterm", "drains-on-shutdown", "inconclusive", "still running"),
    ("wrapper-exits-first", "drains-on-shutdown", "pass", ""),
    ("no-drain", "drains-on-shutdown", "fail", "lost"),
    ("drains-only-in-flight", "drains-on-shutdown", "fail", "lost"),
    ("", "drains-on-shutdown", "pass", ""),
    ("", "applies-secret-rotation", "pass", ""),
    ("caches-secret-forever", "applies-secret-rotation", "fail", "old secret"),
    // The target does not use `{{ca_file}}`, so verification may have been disabled just for the test.
    ("no-tls-verification", "verifies-tls-certificate", "warn", "unknown authority"),
    // The target has `retries_may_reorder`, so only first attempts must keep their order.
    ("retry-loses-position", "preserves-order", "pass", "first attempts"),
    ("ignores-order", "preserves-order", "fail", "first answered before"),
    ("newest-first", "preserves-order", "fail", "first answered before"),
];

/// For `unescaped.toml`.
const UNESCAPED_CASES: &[Case] =
    &[("", "payload-is-intact", "pass", ""), ("", "url-is-intact", "pass", "does not escape")];

fn run_conform(target_name: &str, arguments: &str) -> ConformOutput {
    let target_path = format!("{SENDER_DIRECTORY}/{target_name}");
    TestDirectory::new().run_conform(&format!("--target {} {arguments}", shlex::try_quote(&target_path).unwrap()))
}

fn assert_verdicts(target_name: &str, cases: &[Case]) {
    let remaining_cases = Mutex::new(cases.iter());
    let take_next_case = || remaining_cases.lock().unwrap().next();
    run_rows_concurrently(&[(); CONCURRENT_RUN_COUNT], |()| {
        while let Some(&(switches, check, expected_outcome, expected_text)) = take_next_case() {
            let tls_flag = if check == "verifies-tls-certificate" { "--tls" } else { "" };
            let run = run_conform(target_name, &format!("--var switches={switches} --checks {check} {tls_flag}"));
            let verdict = &run.json["checks"][0];
            assert!(
                verdict["outcome"] == expected_outcome && verdict["summary"].as_str().unwrap().contains(expected_text),
                "{switches}: expected {expected_outcome} and {expected_text:?}: {:?}",
                run.output
            );
        }
    });
}

#[test]
fn every_switch_has_a_case() {
    let lines = include_str!("../producers/configurable/switches.py").lines();
    let defined_switches: BTreeSet<_> =
        lines.filter_map(|line| line.strip_prefix("    \"")?.split_once("\": ")).map(|(name, _)| name).collect();
    let cases = [QUICK_CASES, BUG_CASES, VARIANT_CASES, IN_MEMORY_CASES].concat();
    let case_switches = cases.iter().flat_map(|(switches, ..)| switches.split_terminator(','));
    // `in_memory.toml` enables this one itself.
    assert_eq!(defined_switches, case_switches.chain(["in-memory-queue"]).collect());
}

#[test]
#[ignore = "needs Python"]
fn common_bugs_are_detected() {
    assert_verdicts("target.toml", QUICK_CASES);
}

#[test]
#[ignore = "needs Python"]
fn the_correct_sender_passes_the_checks_of_common_bugs() {
    let checks: Vec<_> = QUICK_CASES.iter().map(|(_, check, ..)| *check).collect();
    run_conform("target.toml", &format!("--tls --checks {}", checks.join(","))).assert_passes_except(&[]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Python"]
    fn each_bug_is_detected() {
        assert_verdicts("target.toml", BUG_CASES);
    }

    #[test]
    #[ignore = "needs Python"]
    fn the_correct_sender_passes_every_check() {
        let checks = Vec::from_iter(BUG_CASES.iter().map(|(_, check, ..)| *check).collect::<BTreeSet<_>>());
        run_conform("target.toml", &format!("--tls --checks {}", checks.join(","))).assert_passes_except(&[]);
    }

    #[test]
    #[ignore = "needs Python"]
    fn no_correct_variant_fails() {
        assert_verdicts("target.toml", VARIANT_CASES);
    }

    #[test]
    #[ignore = "needs Python"]
    fn verdicts_follow_the_guarantees_of_an_in_memory_sender() {
        assert_verdicts("in_memory.toml", IN_MEMORY_CASES);
    }

    #[test]
    #[ignore = "needs Python"]
    fn an_unescaped_template_does_not_fail_the_sender() {
        assert_verdicts("unescaped.toml", UNESCAPED_CASES);
    }
}
