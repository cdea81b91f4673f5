//! The durability checks against a Python engine that shares no code or schema with the reference one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

const TARGET_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/durable");
const CONCURRENT_RUN_COUNT: usize = 4;
/// Bounds the wait for delivery to resume.
const IDLE_TIMEOUT: &str = "20s";

const CRASH: &str = "no-loss-on-crash";
const DISCONNECT: &str = "no-loss-on-disconnect";
const OUTAGE: &str = "no-loss-on-database-outage";
const CLAIM: &str = "exclusive-claim";
const FENCING: &str = "stale-worker-is-fenced";

/// A backend, a defect from `defects.py`, the check, its outcome, and text of its summary or evidence that names the
/// statement.
type DefectRow = (&'static str, &'static str, &'static str, &'static str, &'static str);

const QUICK_DEFECTS: &[DefectRow] = &[
    ("postgresql", "event-before-delivery", CRASH, "fail", "lost in a crash after `INSERT INTO events"),
    ("redis", "ignores-zrem-result", CLAIM, "fail", "delayed after `ZRANGEBYSCORE scheduled`"),
];

/// The slowest come first.
const SLOW_DEFECTS: &[DefectRow] = &[
    ("postgresql", "worker-dies-on-disconnect", DISCONNECT, "fail", "disconnect after `UPDATE deliveries d SET"),
    ("postgresql", "exits-on-disconnect", DISCONNECT, "pass", "exited after a fault and was restarted"),
    ("mysql", "deletes-then-reinserts", CRASH, "fail", "lost in a crash after `DELETE FROM deliveries"),
    ("postgresql", "claim-without-lease", CRASH, "fail", "lost in a crash after `UPDATE deliveries d SET lease_token"),
    ("redis", "claim-without-lease", CRASH, "fail", "lost in a crash after `BLMOVE ready claimed`"),
    ("redis", "pops-before-sending", DISCONNECT, "fail", "lost in a disconnect after `BRPOP ready`"),
    ("postgresql", "acknowledges-before-commit", CRASH, "fail", "lost in a crash before `COMMIT`"),
    ("mysql", "swallows-commit-error", DISCONNECT, "fail", "lost in a disconnect before `COMMIT`"),
    ("redis", "key-before-event", CRASH, "fail", "lost in a crash after `SET idempotency:?`"),
    ("redis", "buffers-in-memory", OUTAGE, "fail", "lost in a database outage before `HGET subscriptions`"),
    ("mysql", "lock-without-transaction", CLAIM, "fail", "delayed after `SELECT id FROM deliveries"),
    ("postgresql", "unfenced-completion", FENCING, "fail", "it then ran: UPDATE deliveries SET state"),
    // The start of the SHA-1 digest of `RECORD_RESULT` in `redis_store.py`.
    ("redis", "unfenced-completion", FENCING, "warn", "it then ran: EVAL b3ea929c"),
];

fn run_conform(backend: &str, arguments: &str) -> ConformOutput {
    let target_path = format!("{TARGET_DIRECTORY}/{backend}.toml");
    let target_argument = shlex::try_quote(&target_path).unwrap();
    TestDirectory::new().run_conform(&format!("--target {target_argument} --patience {IDLE_TIMEOUT} {arguments}"))
}

fn assert_verdict(&(backend, defect, check, outcome, expected_text): &DefectRow) {
    let run = run_conform(backend, &format!("--var defect={defect} --checks {check}"));
    let verdict = &run.json["checks"][0];
    let mut lines = verdict["evidence"].as_array().unwrap().iter().chain([&verdict["summary"]]);
    assert!(
        verdict["outcome"] == outcome && lines.any(|line| line.as_str().unwrap().contains(expected_text)),
        "{defect} on {backend}: expected {outcome} and {expected_text:?}: {:?}",
        run.output
    );
}

#[test]
fn the_tables_have_every_defect() {
    let lines = include_str!("../producers/durable/defects.py").lines();
    let defects: BTreeSet<_> =
        lines.filter_map(|line| line.strip_prefix("    \"")?.split_once("\": ")).map(|(defect, _)| defect).collect();
    assert_eq!(defects, QUICK_DEFECTS.iter().chain(SLOW_DEFECTS).map(|(_, defect, ..)| *defect).collect());
}

#[test]
#[ignore = "needs Python, PostgreSQL and Redis"]
fn a_loss_and_a_duplicate_are_detected_at_their_statements() {
    run_rows_concurrently(QUICK_DEFECTS, assert_verdict);
}

mod slow {
    use super::*;

    fn assert_suite_passes(backend: &str) {
        let run = run_conform(backend, "--suite durability");
        run.assert_passes_except(&[CRASH, DISCONNECT, OUTAGE, CLAIM, FENCING].map(|check| (check, "pass")));
    }

    /// One test, so that `CONCURRENT_RUN_COUNT` bounds the runs of both kinds.
    #[test]
    #[ignore = "needs Python, PostgreSQL, MySQL and Redis"]
    fn the_correct_engine_passes_and_each_defect_is_detected_at_its_statement() {
        let (backends, rows) = (Mutex::new(["mysql", "redis", "postgresql"].iter()), Mutex::new(SLOW_DEFECTS.iter()));
        let take_next_backend = || backends.lock().unwrap().next().copied();
        let take_next_row = || rows.lock().unwrap().next();
        run_rows_concurrently(&[(); CONCURRENT_RUN_COUNT], |()| {
            std::iter::from_fn(take_next_backend).for_each(assert_suite_passes);
            std::iter::from_fn(take_next_row).for_each(assert_verdict);
        });
    }
}
