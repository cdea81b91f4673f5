//! The error rates of the statistical checks, measured on simulated retry intervals.

use std::collections::HashMap;

use fastrand::Rng;

use crate::check::Check;
use crate::core::{backoff_jitter, backoff_shape};
use crate::testing::{build_delivery, build_run};
use crate::verdict::Outcome::{self, Inconclusive, Pass, Warn};

const RUN_COUNT: usize = 200;
const EXPONENTIAL_SCHEDULE: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
const CONSTANT_SCHEDULE: [f64; 4] = [2.0; 4];

/// Each interval is multiplied by a uniform factor from `min_factor` to `max_factor`.
#[derive(Clone, Copy, Debug)]
struct Jitter {
    min_factor: f64,
    max_factor: f64,
}

const FULL_JITTER: Jitter = Jitter { min_factor: 0.0, max_factor: 1.0 };

fn build_symmetric_jitter(fraction: f64) -> Jitter {
    Jitter { min_factor: 1.0 - fraction, max_factor: 1.0 + fraction }
}

/// Counts the outcomes of seeded runs. Every second run has exponential noise with a mean of 20 ms, not 1 ms.
fn count_outcomes(check: &Check, schedule: [f64; 4], jitter: Jitter) -> HashMap<Outcome, usize> {
    let mut counts = HashMap::new();
    for seed in 0..RUN_COUNT {
        let mut rng = Rng::with_seed(seed as u64);
        let mean_noise = [0.001, 0.02][seed % 2];
        let mut draw_interval = |interval: f64| {
            let factor = jitter.min_factor + (jitter.max_factor - jitter.min_factor) * rng.f64();
            interval * factor - mean_noise * (1.0 - rng.f64()).ln()
        };
        let history =
            build_run((0..30).map(|_| build_delivery("500", &schedule.map(&mut draw_interval)).with_dead_status()));
        *counts.entry(check.get_progress(&history).0).or_default() += 1;
    }
    counts
}

#[track_caller]
fn assert_stable_outcome(check: &Check, schedule: [f64; 4], jitter: Jitter, expected: Outcome) {
    let counts = count_outcomes(check, schedule, jitter);
    let is_stable = counts.keys().all(|outcome| [expected, Inconclusive].contains(outcome));
    assert!(is_stable && counts[&expected] * 100 >= RUN_COUNT * 95, "{schedule:?} with {jitter:?}: {counts:?}");
}

#[test]
fn jitter_from_five_percent_to_full_passes_both_checks() {
    for jitter in [0.05, 0.1, 0.2, 0.5].map(build_symmetric_jitter).into_iter().chain([FULL_JITTER]) {
        assert_stable_outcome(&backoff_jitter::CHECK, EXPONENTIAL_SCHEDULE, jitter, Pass);
        assert_stable_outcome(&backoff_shape::CHECK, EXPONENTIAL_SCHEDULE, jitter, Pass);
    }
}

#[test]
fn fixed_schedule_warns_of_jitter() {
    for schedule in [EXPONENTIAL_SCHEDULE, CONSTANT_SCHEDULE] {
        assert_stable_outcome(&backoff_jitter::CHECK, schedule, build_symmetric_jitter(0.0), Warn);
    }
}

#[test]
fn constant_schedule_warns_of_growth() {
    for fraction in [0.0, 0.05, 0.2] {
        assert_stable_outcome(&backoff_shape::CHECK, CONSTANT_SCHEDULE, build_symmetric_jitter(fraction), Warn);
    }
}

#[test]
fn producer_near_a_threshold_is_not_decided_both_ways() {
    let jitter_cases =
        [0.015, 0.02, 0.025, 0.03, 0.04].map(|fraction| (&backoff_jitter::CHECK, EXPONENTIAL_SCHEDULE, fraction));
    let growth_cases = [2.3, 2.5, 2.7].map(|late| (&backoff_shape::CHECK, [2.0, 2.0, late, late], 0.2));
    for (check, schedule, fraction) in jitter_cases.into_iter().chain(growth_cases) {
        let counts = count_outcomes(check, schedule, build_symmetric_jitter(fraction));
        let minority_count = counts.get(&Pass).min(counts.get(&Warn)).copied().unwrap_or_default();
        assert!(minority_count * 100 <= RUN_COUNT, "{} on {schedule:?} with {fraction}: {counts:?}", check.id);
    }
}
