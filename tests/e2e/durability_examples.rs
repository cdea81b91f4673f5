//! The durability suite on senders that use real queue libraries, each with its default lease.

use crate::harness::{ConformOutput, TestDirectory};

const CHECKS: [&str; 5] = [
    "no-loss-on-crash",
    "no-loss-on-disconnect",
    "no-loss-on-database-outage",
    "exclusive-claim",
    "stale-worker-is-fenced",
];

fn run_example(name: &str, checks: &[&str]) -> ConformOutput {
    let path = format!("{}/examples/targets/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let target = shlex::try_quote(&path).unwrap();
    let run = TestDirectory::new().run_conform(&format!("--checks {} --warp --target {target}", checks.join(",")));
    assert_eq!(run.get_outcomes().len(), checks.len(), "{:?}", run.output);
    run
}

/// `.ci/run` selects tests by the names of these two modules.
mod warp {
    mod slow {
        use super::super::{CHECKS, run_example};

        #[test]
        #[ignore = "needs Node, Redis and .ci/install-queue-libraries"]
        fn bullmq_passes_every_check() {
            run_example("bullmq", &CHECKS).assert_passes_except(&[]);
        }

        #[test]
        #[ignore = "needs Node, PostgreSQL and .ci/install-queue-libraries"]
        fn graphile_worker_passes_every_check() {
            run_example("graphile-worker", &CHECKS).assert_passes_except(&[]);
        }

        #[test]
        #[ignore = "needs Python, PostgreSQL and .ci/install-queue-libraries"]
        fn procrastinate_loses_a_job_in_a_disconnect() {
            // A job whose failure cannot be recorded stays `doing` for as long as its worker sends heartbeats.
            run_example("procrastinate", &CHECKS).assert_passes_except(&[("no-loss-on-disconnect", "fail")]);
        }

        #[test]
        #[ignore = "needs Node, MySQL and .ci/install-queue-libraries"]
        fn sidequest_passes_the_checks_with_few_points() {
            // The first two have 52 points each, and a restart takes seconds.
            run_example("sidequest", &CHECKS[2..]).assert_passes_except(&[]);
        }
    }
}
