//! Measures the latency of the short commands, and how the others scale to ten times their default input size.

mod support;

use support::{Result, measure_median};

const SHORT_COMMANDS: [&str; 4] = ["--help", "conform --help", "checks", "completions bash"];

fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    for line in SHORT_COMMANDS {
        println!("commands: {line}: {} (goal: 20ms)", measure_median(directory, line, 0, 51)?);
    }
    println!("commands: init: {}", measure_median(directory, "init", 0, 1)?);

    measure_median(directory, "conform --target reference --json run.json", 0, 1)?;
    let format_compare = |run_count| format!("compare{} --out out.md --html out.html", " run.json".repeat(run_count));
    let format_soak = |event_count| format!("soak --target reference --seed 7 --events {event_count}");
    let format_claims = |row_count| format!("claims --strategies single-statement --rounds 1 --rows {row_count}");
    for (job, default_size, line) in [
        ("compare, saved runs", 5, &format_compare as &dyn Fn(usize) -> String),
        ("soak, events", 10_000, &format_soak),
        ("claims, rows", 20_000, &format_claims),
    ] {
        let (small_cost, large_cost) = (
            measure_median(directory, &line(default_size), 0, 3)?,
            measure_median(directory, &line(default_size * 10), 0, 3)?,
        );
        let growth = large_cost.time.div_duration_f64(small_cost.time);
        println!("commands: {job}: {default_size} in {small_cost}; ten times as many in {large_cost}: {growth:.1}x");
    }
    Ok(())
}
