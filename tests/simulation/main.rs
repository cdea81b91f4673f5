//! The real scheduler, store and checks against generated producers, on a simulated clock with no sockets or sleeps.

mod model;
mod network;
mod properties;

/// `HOOKPROOF_SEEDS=2000..5000` searches elsewhere. `cargo bench --bench simulation` runs 10,000.
fn get_seeds() -> std::ops::Range<u64> {
    let range = std::env::var("HOOKPROOF_SEEDS").unwrap_or("0..400".into());
    let (start, end) = range.split_once("..").expect("HOOKPROOF_SEEDS must be a range such as 0..400");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn generated_producers_get_no_false_verdict_and_every_run_ends() {
    let summary = properties::run_seeds(get_seeds());
    assert!(summary.violations.is_empty(), "{}", summary.violations.join("\n\n"));
    // Inconclusive verdicts violate nothing, so they must not be the rule.
    assert!(summary.pass_count * 10 >= summary.correct_verdict_count * 7, "{summary:?}");
    assert!(summary.found_defect_count * 10 >= summary.defect_count * 6, "{summary:?}");
}

#[test]
fn wait_in_a_queue_of_retries_passes_neither_as_jitter_nor_as_retry_after() {
    for seed in [1293, 2957, 3989, 4417, 5323, 6609] {
        let violations = properties::run_seeds(seed..seed + 1).violations;
        assert!(violations.is_empty(), "{}", violations.join("\n\n"));
    }
}
