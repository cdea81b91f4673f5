//! The notations of numeric flags.

use crate::harness::TestDirectory;

#[test]
fn each_numeric_flag_has_the_shared_notation() {
    let directory = TestDirectory::new();
    for flag in [
        "conform --concurrency",
        "compare --concurrency",
        "soak --events",
        "soak --subscriptions",
        "soak --concurrency",
        "soak --kills",
        "soak --resets",
        "soak --seed",
        "soak --rate",
        "soak --payload-size",
        "claims --rows",
        "claims --rounds",
        "reference --rate-limit",
    ] {
        directory.run(&format!("{flag} 1,5")).assert_stderr_contains(2, &["groups of three digits"]);
    }
    for flag in ["--workers", "--batch", "--backlog"] {
        directory.run(&format!("claims {flag} 1,000")).assert_stderr_contains(2, &["write 10_000 or 10k"]);
    }
}

#[test]
fn values_reach_the_command_as_numbers() {
    let directory = TestDirectory::new();
    // The kill count must be below the event count, and is compared before anything starts.
    directory
        .run("soak --target reference --events 1.5k --kills 1,500")
        .assert_stderr_contains(2, &["--kills must be less than --events"]);
    let run = directory.run_conform("--target reference --checks signature-present --var rate_limit=1.2k");
    assert_eq!(run.json["history"]["setup"]["promises"]["rate_limit_per_minute"], 1_200);
    run.assert_passes_except(&[]);
}
