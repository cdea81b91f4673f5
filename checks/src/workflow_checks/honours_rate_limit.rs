//! Whether a burst is throttled to `rate_limit_per_minute` without loss.

use super::rate_limit;
use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::ConcurrencyClass;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "honours-rate-limit",
    title: "A burst is throttled to the guaranteed rate, and none of it is dropped",
    probe: "A short burst on one subscription. If that is not throttled, a burst of over twice the limit per minute.",
    rule: &[
        (Outcome::Pass, "all events arrive, at a constant rate or within what a token bucket or a fixed window allows"),
        (Outcome::Fail, "over twice the limit arrives within a minute, or an event is dropped"),
        (
            Outcome::Inconclusive,
            "the limit is too high to exceed with 1,500 events, or the producer sustains a rate between once \
                 and twice the limit",
        ),
        (Outcome::NotApplicable, "`rate_limit_per_minute` is not set under `[promises]`"),
    ],
    basis: "the producer's documented guarantee",
    advice: "Count each subscription's requests in one shared counter, and defer those over the limit instead \
                 of dropping them.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    let Some(limit) = config.guarantees.rate_limit_per_minute else {
        return Ok(Verdict::missing_precondition(
            "no rate limit is guaranteed",
            "`rate_limit_per_minute` under `[promises]`",
        ));
    };
    if config.has_per_probe_urls && !config.can_subscribe {
        return Ok(Verdict::missing_precondition(
            "each event has its own URL, so none share a limit",
            "`[[subscribe]]`",
        ));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Burst)?;
    context.create_verified_subscription("A")?;
    rate_limit::evaluate_rate_limit(context, "A", limit.get(), "guaranteed")
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    /// `get_arrival` maps an event's index to its arrival, in seconds since the workflow started, or to `None` if it is
    /// lost.
    fn build_runner(limit: u32, get_arrival: impl Fn(usize) -> Option<f64> + 'static) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_schedule(move |event| match get_arrival(event.index) {
            _ if event.label.starts_with("canary") => vec![0.0],
            arrival => Vec::from_iter(
                arrival.map(|arrival| (arrival - event.trigger_seconds).max(0.0) + event.index as f64 * 1e-4),
            ),
        });
        runner.history.config.guarantees.rate_limit_per_minute = limit.try_into().ok();
        runner
    }

    #[test]
    fn constant_rate_passes_within_seconds() {
        let history = build_runner(600, |index| Some(index as f64 * 0.1)).assert_outcome(Outcome::Pass, "throttled");
        assert!(history.observed_until.elapsed().as_secs() < 15);
    }

    #[test]
    fn a_token_bucket_and_fixed_windows_pass() {
        build_runner(20, |index| Some(index.saturating_sub(19) as f64 * 3.0))
            .assert_outcome(Outcome::Pass, "token bucket");
        build_runner(20, |index| Some(((index / 20) as f64 * 60.0 - 58.0).max(0.0)))
            .assert_outcome(Outcome::Pass, "fixed window");
    }

    #[test]
    fn fails_on_an_excess_or_a_loss() {
        build_runner(20, |_| Some(0.0)).assert_outcome(Outcome::Fail, "41 requests");
        build_runner(20, |index| (index < 20).then_some(0.0)).assert_outcome(Outcome::Fail, "never arrived");
    }

    #[test]
    fn requires_a_limit_that_can_be_exceeded() {
        build_runner(6_000, |_| Some(0.0)).assert_outcome(Outcome::Inconclusive, "12001 events");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "rate_limit_per_minute");
    }

    #[test]
    fn steady_rate_above_the_limit_does_not_pass() {
        build_runner(20, |index| Some(index as f64 * 1.7)).assert_outcome(Outcome::Inconclusive, "not twice as fast");
    }
}
