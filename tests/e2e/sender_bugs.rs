//! Small senders with the bugs that real ones have had, and the same sender without bugs.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/buggy/target.toml");
const CONCURRENT_RUN_COUNT: usize = 8;

/// A bug from `bugs.py`, the check that catches it, the outcome, and words of the summary that name the cause.
/// The slowest come first.
const DETECTED_BUGS: &[(&str, &str, &str, &str)] = &[
    ("error-ends-job", "endpoint-isolation", "fail", "missed an event"),
    ("pops-before-sending", "survives-crash", "fail", "in flight was lost"),
    ("claims-stay-stuck", "survives-crash", "fail", "in flight was lost"),
    ("memory-only", "survives-crash", "fail", "in backoff was lost"),
    ("deadline-ends-at-head", "stalled-body-times-out", "fail", "a stalled 200"),
    ("deadline-per-read", "stalled-body-times-out", "fail", "a dripping 200"),
    ("no-deadline", "retries-on-timeout", "fail", "open past its guaranteed timeout"),
    ("never-gives-up", "gives-up-eventually", "fail", "still going"),
    ("never-retries", "retries-on-5xx", "fail", "neither"),
    ("resets-not-counted", "schedule-as-promised", "fail", "on resets"),
    ("capped-backoff", "schedule-as-promised", "fail", "retry 3"),
    ("no-pause", "schedule-as-promised", "fail", "retry "),
    ("shared-lease", "no-duplicates-under-burst", "warn", "more than once"),
    ("unlocked-claims", "no-duplicates-under-burst", "warn", "more than once"),
    ("ignores-dates", "retry-after-forms", "fail", "though seconds are honoured"),
    ("junk-ends-retries", "retry-after-forms", "fail", "an invalid value"),
    ("ignores-retry-after", "honours-retry-after", "fail", "asked to wait"),
    ("drops-429", "retries-on-429", "fail", "not retried"),
    ("one-worker", "endpoint-isolation", "fail", "behind a hanging one"),
    ("endpoints-in-turn", "endpoint-isolation", "fail", "behind a hanging one"),
    ("shared-job", "endpoint-isolation", "fail", "got an event again"),
    ("retries-outlive-endpoint", "stops-after-unsubscribe", "warn", "still retried"),
    ("cached-endpoints", "stops-after-unsubscribe", "fail", "still arrived"),
    ("retries-410", "no-retry-on-permanent", "fail", "was retried"),
    ("unsigned-retries", "retries-are-intact", "fail", "no signature"),
    ("drained-body", "retries-are-intact", "fail", "declare a body"),
    ("new-id", "retries-are-intact", "fail", "the first one's id"),
    ("no-id", "idempotency-key", "fail", "no id"),
    ("frozen-timestamp", "timestamp-is-fresh", "fail", "the first attempt's timestamp"),
    ("only-200", "accepts-any-2xx", "fail", "a 204"),
    ("parses-answer", "accepts-any-2xx", "fail", "an empty 200"),
    ("log-needs-json", "accepts-any-2xx", "fail", "isn't JSON"),
    ("log-needs-utf8", "survives-odd-responses", "fail", "invalid UTF-8"),
    ("log-refuses-nul", "survives-odd-responses", "fail", "NUL"),
    ("log-limits-size", "survives-odd-responses", "fail", "300 kB"),
    ("signs-compact", "signature-verifies", "fail", "compact JSON"),
    ("signs-sorted", "signature-verifies", "fail", "sorted keys"),
    ("signs-repr", "signature-verifies", "fail", "does not verify"),
    ("undecoded-key", "signature-verifies", "warn", "the secret as text"),
    ("signs-escaped", "signs-awkward-payloads", "fail", "not on one with edge-case text"),
    ("redirect-as-get", "redirect-keeps-payload", "fail", "GET with no body"),
    ("redirect-is-success", "redirect-keeps-payload", "warn", "recorded as delivered"),
    ("reads-everything", "bounded-response-read", "warn", "to the end"),
    ("close-is-final", "retries-on-close", "fail", "a close without a response"),
    ("stale-connection", "retries-on-close", "fail", "kept-alive"),
    ("length-in-characters", "well-formed-request", "fail", "longer than its Content-Length"),
    ("ignores-userinfo", "url-is-intact", "warn", "not sent as Authorization"),
];

/// No check sends a huge `Retry-After`.
const UNPROBED_BUGS: [&str; 1] = ["overflows-timer"];

fn run_conform(arguments: &str) -> ConformOutput {
    TestDirectory::new().run_conform(&format!("--target {} {arguments}", shlex::try_quote(TARGET).unwrap()))
}

#[test]
fn the_table_has_every_bug() {
    let lines = include_str!("../producers/buggy/bugs.py").lines();
    let bugs: BTreeSet<_> =
        lines.filter_map(|line| line.strip_prefix("    \"")?.split_once("\": ")).map(|(bug, _)| bug).collect();
    assert_eq!(bugs, DETECTED_BUGS.iter().map(|(bug, ..)| *bug).chain(UNPROBED_BUGS).collect());
}

#[test]
#[ignore = "needs Python"]
fn each_bug_is_detected() {
    let rows = Mutex::new(DETECTED_BUGS.iter());
    let take_next_row = || rows.lock().unwrap().next();
    run_rows_concurrently(&[(); CONCURRENT_RUN_COUNT], |()| {
        while let Some(&(bug, check, outcome, expected_text)) = take_next_row() {
            // After a crash, only `--patience` bounds a lease. It also bounds the start-up.
            let timeout_flag = if check == "survives-crash" { "--patience 30s" } else { "" };
            let run = run_conform(&format!("--var bug={bug} --checks {check} {timeout_flag}"));
            let verdict = &run.json["checks"][0];
            assert!(
                verdict["outcome"] == outcome && verdict["summary"].as_str().unwrap().contains(expected_text),
                "{bug}: expected {outcome} and {expected_text:?}: {:?}",
                run.output
            );
        }
    });
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Python"]
    fn fixed_sender_passes() {
        let inapplicable_checks = [
            "cloudevents-structure",
            "cloudevents-handshake",
            "ingest-is-idempotent",
            "replays-dead-letters",
            "honours-rate-limit",
            "retries-on-goaway",
            "verifies-tls-certificate",
            "blocks-private-addresses",
            "applies-secret-rotation",
            "preserves-order",
            "no-event-on-rollback",
            "no-loss-on-disconnect",
            "no-loss-on-database-outage",
            "exclusive-claim",
            "stale-worker-is-fenced",
        ];
        let mut expected = Vec::from(inapplicable_checks.map(|check| (check, "not-applicable")));
        // It follows a redirect with its body, which `redirect-keeps-payload` allows.
        expected.push(("no-credentials-on-redirect", "warn"));
        run_conform("--suite all").assert_passes_except(&expected);
    }
}
