//! Times the core suite against the producer's retry schedule, which is its lower bound, and times the other suites.

mod support;

use std::path::Path;
use std::time::Duration;

use hookproof_reference::Policy;
use support::{Result, measure_median};

fn main() -> Result<()> {
    let schedule_duration: Duration =
        Policy::from_built_in("mimic").ok_or("no built-in policy `mimic`")?.schedule().iter().sum();
    let core_cost = measure_median(Path::new("."), "conform --target reference:mimic", 1, 3)?;
    let ratio = core_cost.time.div_duration_f64(schedule_duration);
    println!("suite: {core_cost} for a schedule of {schedule_duration:?}: {ratio:.3}x");
    for flags in ["--tls", "--tls --http2", "--tls --warp", "--tls --http2 --warp"] {
        let cost =
            measure_median(Path::new("."), &format!("conform --target reference --suite all --strict {flags}"), 0, 1)?;
        println!("suite all {flags}: {cost}");
    }
    let durability_cost =
        measure_median(Path::new("."), "conform --target reference-postgresql --suite durability --strict", 0, 1)?;
    println!("suite durability: {durability_cost}");
    Ok(())
}
