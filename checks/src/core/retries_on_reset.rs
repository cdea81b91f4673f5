//! Whether a TCP reset is retried.

use std::time::Duration;

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::Delivery;
use crate::scenario::{Scenario, Script, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-reset",
    title: "A connection reset is retried",
    probe: "One event is reset twice before any response, and another once after the status line. Over HTTP/1 each \
            connection is fresh.",
    rule: &[
        (Outcome::Pass, "a third attempt arrives, or a retry after a delay"),
        (
            Outcome::Warn,
            "only the HTTP library's one immediate retry arrives, or only the reset after the status line is \
                 not retried",
        ),
        (Outcome::Fail, "the event is not retried"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"; RFC 9112 section 8 on an incomplete response",
    advice: "Treat every transport error as a failed attempt, and schedule another.",
    evaluate,
};

/// An HTTP library retries sooner than this. A retry that took longer was scheduled by the producer.
const MIN_SCHEDULED_INTERVAL: Duration = Duration::from_millis(250);

/// What a producer does when two consecutive connections are dropped before any response.
pub enum DisconnectOutcome {
    Retried(Duration),
    LibraryRetryOnly(TerminationEvidence),
    NotRetried(TerminationEvidence),
}

pub fn get_disconnect_outcome(
    context: &CheckContext<'_>,
    fault: ScriptedResponse,
) -> Result<DisconnectOutcome, Inconclusive> {
    let delivery = context.get_delivery(&Scenario::plain(Script::with_faults([fault, fault])))?;
    let interval = match context.get_retry_outcome(delivery, 0)? {
        RetryOutcome::Stopped(evidence) => return Ok(DisconnectOutcome::NotRetried(evidence)),
        RetryOutcome::Retried(interval) if interval > MIN_SCHEDULED_INTERVAL && context.has_valid_timing(delivery) => {
            return Ok(DisconnectOutcome::Retried(interval));
        }
        RetryOutcome::Retried(interval) => interval,
    };
    match context.get_retry_outcome(delivery, 1)? {
        RetryOutcome::Retried(_) => Ok(DisconnectOutcome::Retried(interval)),
        RetryOutcome::Stopped(_) if has_single_retry_policy(context, delivery)? => {
            Ok(DisconnectOutcome::Retried(interval))
        }
        RetryOutcome::Stopped(evidence) => Ok(DisconnectOutcome::LibraryRetryOnly(evidence)),
    }
}

/// A single immediate retry of `disconnected` is the producer's policy if a 500 gets exactly the same.
fn has_single_retry_policy(context: &CheckContext<'_>, disconnected: &Delivery) -> Result<bool, Inconclusive> {
    let twice_500 = Scenario::with_failures(2);
    let control = context.query_without_evidence(|context| context.get_delivery(&twice_500))?;
    match context.get_retry_outcome(control, 0)? {
        RetryOutcome::Retried(interval)
            if interval <= MIN_SCHEDULED_INTERVAL
                || disconnected.get_interval_after(0) > Some(MIN_SCHEDULED_INTERVAL) =>
        {
            Ok(matches!(context.get_retry_outcome(control, 1)?, RetryOutcome::Stopped(_)))
        }
        _ => Ok(false),
    }
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (before_response, after_status) = (
        get_disconnect_outcome(context, ScriptedResponse::Reset),
        context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::ResetAfterStatus)),
    );
    Ok(match before_response? {
        DisconnectOutcome::NotRetried(evidence) => Verdict::fail("a reset is not retried").with_evidence(evidence),
        DisconnectOutcome::LibraryRetryOnly(evidence) => {
            Verdict::warn("a reset gets one immediate retry, as HTTP libraries make, but no scheduled retry")
                .with_evidence(evidence)
        }
        DisconnectOutcome::Retried(interval) => match after_status? {
            RetryOutcome::Retried(_) => Verdict::pass(format!(
                "retried a reset after {}, and one after the status line too",
                DisplayDuration(interval)
            )),
            RetryOutcome::Stopped(evidence) => {
                Verdict::warn("a reset is retried, but not one that follows the status line")
                    .with_evidence(evidence)
                    .with_advice(
                        "Count an attempt as delivered only once the whole head of the response has been read.",
                    )
            }
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn build_reset_delivery(intervals: &[f64]) -> Delivery {
        build_delivery("reset,reset,200", intervals)
    }

    fn build_reset_after_status_delivery(intervals: &[f64]) -> Delivery {
        build_delivery("reset-after-status,200", intervals)
    }

    #[test]
    fn third_attempt_or_delayed_retry_passes() {
        assert_verdict(
            &CHECK,
            &build_run([build_reset_delivery(&[0.001, 0.001]), build_reset_after_status_delivery(&[0.001])]),
            Outcome::Pass,
            "after 1 ms",
        );
        assert_verdict(
            &CHECK,
            &build_run([build_reset_delivery(&[1.0]), build_reset_after_status_delivery(&[1.0])]),
            Outcome::Pass,
            "after 1 s",
        );
    }

    #[test]
    fn single_immediate_retry_warns() {
        let history = build_run([
            build_reset_delivery(&[0.002]).with_dead_status(),
            build_reset_after_status_delivery(&[]).with_dead_status(),
            build_delivery("500,500,200", &[1.0, 2.0]),
        ]);
        assert_verdict(&CHECK, &history, Outcome::Warn, "one immediate retry");
    }

    #[test]
    fn single_immediate_retry_passes_if_a_500_gets_the_same() {
        let history = build_run([
            build_reset_delivery(&[0.1]).with_dead_status(),
            build_reset_after_status_delivery(&[0.1]),
            build_delivery("500,500,200", &[0.1]).with_dead_status(),
        ]);
        assert_verdict(&CHECK, &history, Outcome::Pass, "retried a reset");
    }

    #[test]
    fn warns_when_only_the_late_reset_is_dropped() {
        assert_verdict(
            &CHECK,
            &build_run([build_reset_delivery(&[1.0, 2.0]), build_reset_after_status_delivery(&[]).with_dead_status()]),
            Outcome::Warn,
            "follows the status line",
        );
    }

    #[test]
    fn exit_without_retry_fails() {
        assert_verdict(
            &CHECK,
            &build_run([
                build_reset_delivery(&[]).with_exit_code(56),
                build_reset_after_status_delivery(&[]).with_exit_code(56),
            ])
            .with_command_producer(),
            Outcome::Fail,
            "code 56",
        );
    }

    #[test]
    fn immediate_retry_without_termination_evidence_is_inconclusive() {
        assert_verdict(
            &CHECK,
            &build_run([build_reset_delivery(&[0.002]), build_reset_after_status_delivery(&[1.0])]),
            Outcome::Inconclusive,
            "longest_gap",
        );
    }
}
