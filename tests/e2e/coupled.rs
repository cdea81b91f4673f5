//! Producers whose deliveries delay each other. With default flags, that must not change a verdict.

use crate::harness::{ConformOutput, TestDirectory};

/// Without `--url` among its flags, the producer is given subscriptions, and sends every event to each.
fn run_conform(flags: &str) -> ConformOutput {
    run_conform_with_options(flags, "")
}

fn run_conform_with_options(flags: &str, options: &str) -> ConformOutput {
    let subscribe = "[[subscribe]]\npost = 'http://127.0.0.1:{{port}}/subscriptions'\njson = { url = '{{url}}' }";
    let target = format!(
        "[[process]]
        run = {:?}
        ready = 'http://127.0.0.1:{{{{port}}}}/'
        {}
        [[trigger]]
        post = 'http://127.0.0.1:{{{{port}}}}/events'
        json = {{ marker = '{{{{marker}}}}' }}
        [promises]
        longest_gap = '6s'",
        Vec::from_iter("python3 coupled.py --port {{port}} --secret {{secret}}".split(' ').chain(flags.split(' '))),
        if flags.contains("--url") { "" } else { subscribe }
    );
    let directory = TestDirectory::new()
        .with_file("coupled.py", include_str!("../producers/coupled.py"))
        .with_file("target.toml", target);
    directory.run_conform(&format!("--target target.toml {options}"))
}

#[track_caller]
fn assert_has_note(run: &ConformOutput, note: &str) {
    let stdout = run.output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(stdout.contains(note), "{:?}", run.output);
}

#[test]
#[ignore = "needs Python"]
fn single_queue_with_one_url_passes() {
    let run = run_conform("--url {{url}} --workers 1");
    run.assert_passes_except(&[]);
    assert_has_note(&run, "An event was late while hookproof ran several probes");
}

#[test]
#[ignore = "needs Python"]
fn broadcast_to_cached_subscriptions_passes() {
    let run = run_conform("--cache 6");
    run.assert_passes_except(&[]);
    assert_has_note(&run, "subscriptions other than their own");
}

#[test]
#[ignore = "needs Python"]
fn only_endpoint_is_not_disabled_before_the_workflows() {
    run_conform_with_options("--url {{url}} --disable", "--checks no-retry-on-permanent,no-duplicates-under-burst")
        .assert_passes_except(&[]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Python"]
    fn one_queue_does_not_hide_a_bug() {
        run_conform("--url {{url}} --workers 1 --bug ignores-retry-after")
            .assert_passes_except(&[("honours-retry-after", "fail")]);
    }

    #[test]
    #[ignore = "needs Python"]
    fn small_worker_pool_passes() {
        let run = run_conform("--workers 3");
        run.assert_passes_except(&[]);
        assert_has_note(&run, "An event was late while hookproof ran several probes");
    }

    #[test]
    #[ignore = "needs Python"]
    fn shared_retry_queue_passes() {
        let run = run_conform("--retriers 1");
        run.assert_passes_except(&[]);
        assert_has_note(&run, "Retries were late while hookproof ran several probes");
    }

    #[test]
    #[ignore = "needs Python"]
    fn single_connection_with_encoded_events_passes() {
        let run = run_conform("--url {{url}} --connections 1 --base64");
        run.assert_passes_except(&[]);
        assert_has_note(&run, "did not pass a hanging one");
    }

    #[test]
    #[ignore = "needs Python"]
    fn batching_producer_passes() {
        run_conform("--url {{url}} --workers 1 --batch").assert_passes_except(&[]);
    }

    #[test]
    #[ignore = "needs Python"]
    fn follow_up_message_is_not_a_retry() {
        let run = run_conform("--url {{url}} --echo --bug drops-429");
        run.assert_passes_except(&[("retries-on-429", "fail"), ("honours-retry-after", "not-applicable")]);
        assert_has_note(&run, "other messages");
    }

    #[test]
    #[ignore = "needs Python"]
    fn circuit_breaker_passes() {
        run_conform("--url {{url}} --breaker 5").assert_passes_except(&[]);
    }
}
