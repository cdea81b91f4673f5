//! `--suite durability`, and soak's faults, against the reference engine on PostgreSQL.

use crate::harness::{ConformOutput, TestDirectory, run_rows_concurrently};

/// `(defect, check that detects it, words of the summary that name the point)`.
pub const DEFECTS: [(&str, &str, &str); 5] = [
    ("commits-event-first", "no-loss-on-crash", "lost in a crash after `COMMIT`"),
    ("drops-on-disconnect", "no-loss-on-disconnect", "lost in a disconnect"),
    ("accepts-without-storing", "no-loss-on-database-outage", "lost in a database outage before `"),
    ("claims-without-lock", "exclusive-claim", "delayed after `SELECT"),
    ("completes-without-token", "stale-worker-is-fenced", "changed the status"),
];

fn run_defect(
    directory: TestDirectory,
    &(defect, check, expected_text): &(&str, &str, &str),
) -> (TestDirectory, ConformOutput) {
    let directory = directory.with_file("policy.toml", format!("extends = 'fast'\ndefects = ['{defect}']"));
    let run =
        directory.run_conform(&format!("--target reference-postgresql:policy.toml --checks {check} --html run.html"));
    run.assert_passes_except(&[(check, "fail")]);
    run.output.assert_stdout_contains(1, &["FAULT:", "a second event with the same fault confirmed it"]);
    assert!(run.json["checks"][0]["summary"].as_str().unwrap().contains(expected_text), "{:?}", run.output);
    (directory, run)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn loss_between_two_commits_is_drawn_and_survives_saving() {
    let (directory, run) = run_defect(TestDirectory::new(), &DEFECTS[0]);
    run.output
        .assert_stdout_contains(1, &["replica-a: INSERT INTO events", "without the fault): INSERT INTO deliveries"]);
    let page = directory.read_text("run.html");
    assert!(
        ["replica-a", "replica-b", "database", "receiver"]
            .iter()
            .all(|lane| page.contains(&format!("\n{lane}\n</text>")))
    );
    directory.run("report run.json --html saved.html").assert_stdout_contains(1, &["FAULT:"]);
    assert_eq!(directory.read_text("saved.html"), page);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn soak_loses_nothing_to_rolling_restarts_resets_and_slow_responses() {
    let output = TestDirectory::new().run(
        "soak --target reference-postgresql --events 200 --concurrency 8 --kills 2 --kill-process replica-a,replica-b \
         --signal TERM --resets 3 --slow-response 100ms",
    );
    let expected_texts = ["200 delivered", "restarted with SIGTERM 2 times", "were reset 3 times", "0.10 s late"];
    output.assert_stdout_contains(0, &expected_texts);
}

#[test]
fn soak_flags_that_the_target_cannot_serve_are_refused() {
    for (flags, expected_text) in [
        ("--target reference-postgresql --kills 1 --kill-process replica-c", "did you mean `replica-"),
        ("--target reference --kill-process a", "--kills"),
        ("--target reference --kills 1 --signal HUP", "KILL or TERM"),
        ("--target reference --resets 1", "`[database]`"),
        ("--target reference --slow-response 2s", "`timeout`"),
    ] {
        TestDirectory::new().run(&format!("soak --events 10 {flags}")).assert_stderr_contains(2, &[expected_text]);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn correct_engine_passes_all_five() {
        let run = TestDirectory::new().run_conform("--target reference-postgresql --suite durability");
        run.assert_passes_except(&[]);
        assert_eq!((run.get_outcomes().len(), run.output.code), (5, Some(0)));
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn each_defect_fails_its_check() {
        run_rows_concurrently(&DEFECTS[1..], |row| _ = run_defect(TestDirectory::new(), row));
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod warp {
    use super::*;

    #[test]
    #[ignore = "needs ptrace"]
    fn soak_waits_out_a_schedule_of_hours() {
        let directory =
            TestDirectory::new().with_file("p.toml", "extends = 'recommended'\nschedule = ['10s', '2h', '4h']");
        let output = directory
            .run("soak --warp --target reference:p.toml --events 100 --fault-rate 0.5 --seed 5 --json soak.json");
        output.assert_stdout_contains(0, &["100 delivered", "All times are warped"]);
        assert!(directory.read_json("soak.json")["latency_seconds"]["max"].as_f64() > Some(3_600.0), "{output:?}");
    }
}
