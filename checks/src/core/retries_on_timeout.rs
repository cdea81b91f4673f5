//! Whether a request that gets no response times out and is retried.

use std::time::Duration;

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::{AttemptEnd, AttemptEndReason, Delivery, History};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::setting::Setting;
use crate::time::{DisplayDuration, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-timeout",
    title: "A request that gets no response times out and is retried",
    probe: "The first attempt gets no response. The next gets 200.",
    rule: &[
        (Outcome::Pass, "the producer closes the connection and retries"),
        (
            Outcome::Warn,
            "the producer retries but leaves the first request open, or waits for 15 minutes with no `timeout` \
                 under `[promises]`",
        ),
        (Outcome::Fail, "the producer closes and doesn't retry, or keeps the request open past its `timeout`"),
    ],
    basis: "Standard Webhooks, \"Request timeouts\" and \"Delivery success and failure\"",
    advice: "Treat a timeout as a failed attempt, and schedule another.",
    evaluate,
};

/// Senders time out within seconds, and the slowest HTTP clients within five minutes.
const MAX_REASONABLE_TIMEOUT: Duration = Duration::from_mins(15);
/// Most senders have timed out by then.
const HINT_DELAY: Duration = Duration::from_secs(35);
const DEADLINE_ADVICE: &str = "Put one deadline over the whole request, and close the connection when it passes.";

pub fn build_hang_scenario() -> Scenario {
    Scenario::with_fault(ScriptedResponse::Hang)
}

fn describe_unknown_timeout(history: &History, open_duration: Duration) -> Inconclusive {
    Inconclusive::new(
        format!("the producer was still waiting for a response after {}", DisplayDuration(open_duration)),
        "Add the `timeout` from the producer's documentation under `[promises]`, or raise `--patience`.",
    )
    .with_setting(Setting::Timeout)
    .with_warp_hint(history)
}

/// How long the producer waited for the response to a first attempt that got none.
pub struct HangMeasurement {
    /// The time until the producer closed the request, if it did.
    pub closed_after: Option<Duration>,
    /// The time until the close or the retry, or else until the end of the observation.
    pub open_duration: Duration,
    /// Whether the request was closed or retried.
    pub is_abandoned: bool,
    pub is_close_observable: bool,
}

pub fn measure_hang(history: &History, delivery: &Delivery) -> HangMeasurement {
    let (arrived_at, end) = delivery.attempts.first().map(|first| (first.arrived_at, first.end)).unwrap_or_default();
    let get_duration_until = |to| history.get_unstalled_duration(TimeRange { from: arrived_at, to });
    let closed_at = end.filter(|end| end.reason == AttemptEndReason::SenderClosed).map(|end| end.at);
    let retried_at = delivery.attempts.get(1).map(|retry| retry.arrived_at);
    let abandoned_at = closed_at.into_iter().chain(retried_at).min();
    HangMeasurement {
        closed_after: closed_at.map(get_duration_until),
        open_duration: abandoned_at
            .map_or_else(|| history.get_observed_duration(delivery, arrived_at), get_duration_until),
        is_abandoned: abandoned_at.is_some(),
        is_close_observable: !matches!(end, Some(AttemptEnd { reason: AttemptEndReason::SenderHalfClosed, .. })),
    }
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, delivery) = (context.history, context.get_delivery(&build_hang_scenario())?);
    let HangMeasurement { closed_after, open_duration, is_abandoned, is_close_observable } =
        measure_hang(history, delivery);

    let guaranteed = history.config.guarantees.timeout.map(|timeout| timeout.0);
    if let Some(guaranteed) =
        guaranteed.filter(|guaranteed| is_close_observable && open_duration > history.add_margin(*guaranteed))
    {
        return Ok(Verdict::fail(format!(
            "the producer kept a request with no response open past its guaranteed timeout of {}",
            DisplayDuration(guaranteed)
        ))
        .with_advice("Put one deadline over the whole request, and make it the one that is documented."));
    }
    if !is_abandoned && is_close_observable {
        return Err(match guaranteed {
            _ if open_duration < history.config.idle_timeout.duration => {
                if guaranteed.is_none() && history.warp.is_none() && open_duration >= HINT_DELAY {
                    context.announce_hint("the sender's timeout", &describe_unknown_timeout(history, open_duration));
                }
                context.wait_for(delivery, "the sender to time out")
            }
            None if open_duration >= MAX_REASONABLE_TIMEOUT && history.get_warp_failure().is_none() => {
                let summary = format!(
                    "the producer has no effective timeout: it still waited for a response after {}",
                    DisplayDuration(open_duration)
                );
                return Ok(Verdict::warn(summary).with_advice(DEADLINE_ADVICE));
            }
            None => describe_unknown_timeout(history, open_duration),
            Some(guaranteed) => Inconclusive::from_long_wait(
                format!(
                    "the producer was still waiting after {}, which its guaranteed timeout allows",
                    DisplayDuration(open_duration)
                ),
                "Wait for that",
                guaranteed.mul_f64(1.5),
            )
            .with_warp_hint(history),
        });
    }
    Ok(match context.get_retry_outcome(delivery, 0)? {
        RetryOutcome::Retried(interval) if closed_after.is_some() => Verdict::pass(format!(
            "closed after {}, and retried {} later",
            DisplayDuration(open_duration),
            DisplayDuration(interval)
        )),
        RetryOutcome::Retried(_) if is_close_observable => {
            // A lease may expire before the timeout does.
            let observed_duration = history.get_observed_duration(delivery, delivery.get_attempt_range().from);
            if observed_duration <= history.add_margin(guaranteed.unwrap_or_default().max(open_duration * 2)) {
                return Err(context.wait_for(delivery, "the sender to close the first request"));
            }
            let summary = format!("retried after {}, but left the first request open", DisplayDuration(open_duration));
            Verdict::warn(summary).with_advice(DEADLINE_ADVICE)
        }
        RetryOutcome::Retried(_) => Verdict::pass(format!(
            "retried after {}, though its close of the first request can't be seen",
            DisplayDuration(open_duration)
        )),
        RetryOutcome::Stopped(evidence) if closed_after.is_some() => {
            Verdict::fail(format!("closed after {}, and did not retry", DisplayDuration(open_duration)))
                .with_evidence(evidence)
        }
        RetryOutcome::Stopped(evidence) => {
            Verdict::fail("a request with no response is not retried").with_evidence(evidence)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, History};
    use crate::testing::*;

    fn build_open_delivery() -> Delivery {
        let mut delivery = build_delivery("hang,200", &[]);
        delivery.attempts[0].end = None;
        delivery
    }

    fn set_timeout_guarantee(mut history: History, seconds: f64) -> History {
        history.config.guarantees.timeout = Some(to_human_duration(seconds));
        history
    }

    #[test]
    fn pass_reports_timeout_and_retry_interval() {
        let history =
            build_run(
                [build_delivery("hang,200", &[1.0]).with_first_attempt_held(5.0, AttemptEndReason::SenderClosed)],
            );
        assert_verdict(
            &CHECK,
            &set_timeout_guarantee(history, 5.0),
            Outcome::Pass,
            "closed after 5 s, and retried 1 s later",
        );
    }

    #[test]
    fn retry_that_leaves_the_first_request_open_warns() {
        let mut delivery = build_delivery("hang,200", &[6.0]);
        delivery.attempts[0].end = None;
        assert_verdict(
            &CHECK,
            &build_run([delivery.clone()]).observed_to(10.0),
            Outcome::Inconclusive,
            "to close the first request",
        );
        assert_verdict(&CHECK, &build_run([delivery]), Outcome::Warn, "retried after 6 s, but left");
    }

    #[test]
    fn close_without_retry_fails() {
        assert_verdict(
            &CHECK,
            &build_run([build_delivery("hang,200", &[])
                .with_first_attempt_held(5.0, AttemptEndReason::SenderClosed)
                .with_dead_status()]),
            Outcome::Fail,
            "did not retry",
        );
    }

    #[test]
    fn open_request_fails_only_with_a_timeout_guarantee() {
        assert_verdict(
            &CHECK,
            &set_timeout_guarantee(build_run([build_open_delivery()]), 10.0),
            Outcome::Fail,
            "guaranteed timeout of 10 s",
        );
        assert_verdict(
            &CHECK,
            &build_run([build_open_delivery()]).observed_to(200.0),
            Outcome::Inconclusive,
            "still waiting",
        );
    }

    #[test]
    fn half_close_is_not_a_timeout() {
        let history = build_run([
            build_delivery("hang,200", &[]).with_first_attempt_held(0.0, AttemptEndReason::SenderHalfClosed),
            build_canary(50.0),
        ])
        .with_max_retry_interval(2.0);
        assert_verdict(&CHECK, &set_timeout_guarantee(history, 10.0), Outcome::Inconclusive, "may still be waiting");
    }

    #[test]
    fn request_held_for_two_days_warns() {
        let history = build_run([build_open_delivery()]).with_idle_timeout(172_800.0).observed_to(172_802.0);
        assert_verdict(&CHECK, &history, Outcome::Warn, "no effective timeout");
    }
}
