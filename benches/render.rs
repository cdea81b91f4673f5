//! Times `hookproof report` as it loads, evaluates and renders saved runs of 10,000 and 100,000 attempts.

mod support;

use std::time::Duration;

use hookproof::report::{Report, load};
use hookproof_checks::history::{AttemptEnd, Delivery};
use support::{Result, measure_median};

const FORMATS: &str = "--out out.md --json out.json --junit out.xml --html out.html";

fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    measure_median(directory, "conform --target reference:mimic --json real.json", 1, 1)?;
    let Report::Conform(original) = load::load_report(&directory.join("real.json"))? else {
        return Err("not a conform report".into());
    };
    for (shape, grow) in [("many events", repeat_deliveries as fn(&mut _, _)), ("long sequences", extend_sequences)] {
        for (attempt_count, goal) in [(10_000, 1), (100_000, 10)] {
            let mut run = original.clone();
            grow(&mut run.history.deliveries, attempt_count);
            let json = serde_json::to_vec_pretty(&Report::Conform(run))?;
            std::fs::write(directory.join("run.json"), &json)?;
            let (cost, megabytes) =
                (measure_median(directory, &format!("report run.json {FORMATS}"), 1, 3)?, json.len() / 1_000_000);
            println!(
                "render: {attempt_count} attempts in {shape} ({megabytes} MB), all formats: {cost} (goal: {goal} s)"
            );
        }
    }
    Ok(())
}

fn count_attempts(deliveries: &[Delivery]) -> usize {
    deliveries.iter().map(|delivery| delivery.attempts.len()).sum()
}

/// Every attempt keeps its request, which makes the largest file.
fn repeat_deliveries(deliveries: &mut Vec<Delivery>, attempt_count: usize) {
    let copy_count = attempt_count.div_ceil(count_attempts(deliveries));
    *deliveries = vec![deliveries.clone(); copy_count].concat();
}

/// Extends the failing sequences to `attempt_count` in total, as for a producer that retries in a tight loop.
fn extend_sequences(deliveries: &mut Vec<Delivery>, attempt_count: usize) {
    const RETRY_INTERVAL: Duration = Duration::from_millis(5);
    let missing_count = attempt_count - count_attempts(deliveries);
    let failing: Vec<_> = deliveries.extract_if(.., |delivery| delivery.attempts.len() > 3).collect();
    let count_per_delivery = missing_count.div_ceil(failing.len());
    for mut delivery in failing {
        let mut attempt = delivery.attempts[delivery.attempts.len() - 1].clone();
        attempt.request = None;
        for _ in 0..count_per_delivery {
            attempt.arrived_at = attempt.get_last_activity() + RETRY_INTERVAL;
            attempt.end = attempt.end.map(|end| AttemptEnd { at: attempt.arrived_at, ..end });
            delivery.attempts.push(attempt.clone());
        }
        deliveries.push(delivery);
    }
}
