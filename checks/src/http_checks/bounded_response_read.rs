//! Whether a receiver can make the producer read without limit.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::core::retries_on_timeout::build_hang_scenario;
use crate::history::{AttemptEndReason, History};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "bounded-response-read",
    title: "The producer stops reading a very large response",
    probe: "A 200 with a body of 64 MiB, of which socket buffers absorb a few.",
    rule: &[
        (Outcome::Pass, "the producer closes the connection or stops reading"),
        (Outcome::Warn, "the producer reads the whole body, which does not show that it stores it"),
        (Outcome::Inconclusive, "the producer's timeout may have ended the read"),
    ],
    basis: "good practice",
    advice: "Read no more of a response than is logged, such as 64 KiB, then close the connection.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let delivery = context.get_timed_deliveries(&Scenario::with_fault(ScriptedResponse::Flood), 1)?[0];
    let Some((end, duration)) =
        delivery.attempts.first().and_then(|first| first.end.map(|end| (end, end.at - first.arrived_at)))
    else {
        return Err(context.wait_for(delivery, "the large response to end"));
    };
    let size = format!("a response of {} MiB", ScriptedResponse::FLOOD_BYTES >> 20);
    let channel = if context.history.uses_http2() { "stream" } else { "connection" };
    let timed_out = find_timeout(context.history).is_some_and(|timeout| duration >= timeout.mul_f64(0.9));
    Ok(match end.reason {
        AttemptEndReason::Completed => {
            Verdict::warn(format!("the producer read {size} to the end, in {}", DisplayDuration(duration)))
        }
        AttemptEndReason::Cancelled if delivery.cancelled_at.is_some_and(|cancelled_at| cancelled_at <= end.at) => {
            return Err(context.wait_for(delivery, "the large response to end"));
        }
        AttemptEndReason::Cancelled | AttemptEndReason::SharedConnection => {
            Verdict::pass(format!("the producer stopped reading {size}"))
        }
        AttemptEndReason::SenderClosed | AttemptEndReason::SenderHalfClosed if timed_out => {
            return Err(Inconclusive::new(
                format!("the producer closed {size} only at its timeout, so it may have been reading until then"),
                "Use a faster network link, or raise the producer's timeout.",
            ));
        }
        AttemptEndReason::SenderClosed | AttemptEndReason::SenderHalfClosed => {
            Verdict::pass(format!("the producer closed the {channel} {} into {size}", DisplayDuration(duration)))
        }
    })
}

/// Returns the guaranteed `timeout`, or else the one observed on a request that got no response.
fn find_timeout(history: &History) -> Option<Duration> {
    let observed = history
        .iter_scenario(&build_hang_scenario())
        .filter_map(|delivery| delivery.attempts.first())
        .find_map(|attempt| {
            attempt
                .end
                .filter(|end| end.reason == AttemptEndReason::SenderClosed)
                .map(|end| end.at - attempt.arrived_at)
        });
    history.config.guarantees.timeout.map(|timeout| timeout.0).or(observed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn build_history(seconds: f64, end_reason: AttemptEndReason) -> History {
        let mut history = build_run([build_delivery("flood,200", &[]).with_first_attempt_held(seconds, end_reason)]);
        history.config.guarantees.timeout = Some(to_human_duration(10.0));
        history
    }

    #[test]
    fn passes_when_it_closes_or_stops_reading() {
        assert_verdict(
            &CHECK,
            &build_history(0.01, AttemptEndReason::SenderClosed),
            Outcome::Pass,
            "closed the connection",
        );
        assert_verdict(&CHECK, &build_history(5.0, AttemptEndReason::Cancelled), Outcome::Pass, "stopped reading");
    }

    #[test]
    fn reading_the_whole_body_warns() {
        assert_verdict(&CHECK, &build_history(1.0, AttemptEndReason::Completed), Outcome::Warn, "64 MiB to the end");
    }

    #[test]
    fn close_at_the_timeout_is_inconclusive() {
        assert_verdict(
            &CHECK,
            &build_history(10.0, AttemptEndReason::SenderClosed),
            Outcome::Inconclusive,
            "only at its timeout",
        );
        let without_guarantee =
            build_run(["flood,200", "hang,200"].map(|script| {
                build_delivery(script, &[]).with_first_attempt_held(3.0, AttemptEndReason::SenderClosed)
            }));
        assert_verdict(&CHECK, &without_guarantee, Outcome::Inconclusive, "only at its timeout");
    }
}
