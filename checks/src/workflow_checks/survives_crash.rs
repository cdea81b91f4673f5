//! Whether accepted events are delivered after the producer is killed and restarted.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::event_id::{self, EventIdComparison};
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::{AttemptEndReason, Delivery, DeliveryStatus};
use crate::scenario::{Action, ConcurrencyClass, Scenario, Script, ScriptedResponse};
use crate::termination::{IdleWait, TerminationEvidence};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "survives-crash",
    title: "An accepted event survives a crash",
    probe: "The last `[[process]]` is killed and started again while one event is in backoff. Then the process that \
            holds another event's request is.",
    rule: &[
        (Outcome::Pass, "both events arrive again"),
        (Outcome::Warn, "an event arrives under another id, or is marked as dead"),
        (Outcome::Fail, "an event is lost"),
        (Outcome::NotApplicable, "`durable` is not set under `[promises]`, or hookproof did not start the producer"),
    ],
    basis: "the producer's documented guarantee",
    advice: "Store each delivery before accepting its event, keep it until it succeeds, and reclaim deliveries \
                 whose lease has expired.",
    evaluate,
};

/// Time for the producer to record a failed attempt.
const PERSIST_DELAY: Duration = Duration::from_millis(300);
/// A request that arrives within this time of the kill was sent before it.
const KILL_LATENCY: Duration = Duration::from_millis(10);

/// `Break` holds a verdict, and `Continue` the evidence that one event was redelivered.
type RecoveryResult = Result<ControlFlow<Verdict, String>, Inconclusive>;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.guarantees.durable {
        return Ok(Verdict::missing_precondition(
            "durability is not guaranteed",
            "`durable = true` under `[promises]`",
        ));
    }
    if !config.has_process {
        return Ok(Verdict::missing_precondition("hookproof kills only a producer that it started", "`[[process]]`"));
    }
    let first_retry =
        context.query_without_evidence(|context| context.get_first_retry_outcome(&Scenario::one_500()))?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Last)?;
    let mut verdict = Verdict::pass("accepted events arrived again after the producer was killed");
    if let RetryOutcome::Retried(interval) = first_retry {
        match test_crash_in_backoff(context, interval)? {
            Break(verdict) => return Ok(verdict),
            Continue(recovery_evidence) => verdict = verdict.with_evidence(recovery_evidence),
        }
    }
    Ok(match test_crash_in_flight(context)? {
        Break(verdict) => verdict,
        Continue(recovery_evidence) => verdict.with_evidence(recovery_evidence),
    })
}

fn test_crash_in_backoff(context: &CheckContext<'_>, interval: Duration) -> RecoveryResult {
    let other = context.create_verified_subscription("A")?;
    let event = context.send_event("in backoff", "A", Script::with_faults([ScriptedResponse::Status(500); 3]))?;
    context.wait_for_duration(
        context.wait_for_response(event)?,
        PERSIST_DELAY.min(interval / 2),
        "the failure to be recorded",
    )?;
    evaluate_recovery(context, "in backoff", event, other)
}

fn test_crash_in_flight(context: &CheckContext<'_>) -> RecoveryResult {
    let other = context.create_verified_subscription("B")?;
    let event = context.send_event("in flight", "B", Script::with_faults([ScriptedResponse::Hang]))?;
    context.wait_for_arrival(event)?;
    evaluate_recovery(context, "in flight", event, other)
}

fn evaluate_recovery(context: &CheckContext<'_>, phase: &str, event: &Delivery, other: &Delivery) -> RecoveryResult {
    let crash_record = context.execute_action(Action::Crash { label: phase.into() })?;
    let prior_attempt_count = event
        .attempts
        .iter()
        .take_while(|attempt| attempt.arrived_at <= crash_record.started_at + KILL_LATENCY)
        .count();
    let first = &event.attempts[0];
    let is_in_flight = first.response == ScriptedResponse::Hang;
    context.add_evidence(event);
    if is_in_flight {
        context.wait_for_duration(crash_record.started_at, PERSIST_DELAY, "the connection to close")?;
        let is_during_crash =
            |at| crash_record.started_at <= at && at <= crash_record.get_last_activity() + PERSIST_DELAY;
        if !first.end.is_some_and(|end| end.reason != AttemptEndReason::Completed && is_during_crash(end.at)) {
            return Err(Inconclusive::new(
                "the request that was held did not end when a `[[process]]` was killed",
                "List the process that sends the webhooks last, and run it in the foreground.",
            ));
        }
    }
    if let Some(redelivery) = event.attempts.get(prior_attempt_count) {
        context.execute_action(Action::Cancel(context.get_delivery_id(event)))?;
        let earlier: Vec<_> = event.iter_requests().take(prior_attempt_count).collect();
        return Ok(match event_id::compare_event_ids(&earlier, redelivery.request.as_deref(), other) {
            EventIdComparison::Changed(id) => Break(
                Verdict::warn(format!("an event {phase} survived a crash, but with another {}", id.location))
                    .with_advice("Store the id with the event."),
            ),
            _ => Continue(format!(
                "{phase}: the event arrived again {} after the kill",
                DisplayDuration(redelivery.arrived_at - crash_record.started_at)
            )),
        });
    }
    if prior_attempt_count > 1 {
        context.wait_for_duration(
            crash_record.get_last_activity(),
            context.history.config.idle_timeout.duration,
            "a retry",
        )?;
        return Err(Inconclusive::new(
            "the event's retries may have been exhausted before the kill",
            "Test the producer with a longer first retry interval.",
        ));
    }
    // The subscription may have been lost too.
    let canary_subscription = format!("a subscription made after the crash {phase}");
    context.create_subscription(&canary_subscription, None)?;
    let idle_wait = IdleWait::new(crash_record.get_last_activity(), &canary_subscription);
    let idle_wait = if is_in_flight { idle_wait.with_unknown_lease(context.history) } else { idle_wait };
    Ok(Break(match idle_wait.confirm_termination_after_crash(context, event)? {
        evidence @ TerminationEvidence::Status { state: DeliveryStatus::Dead, .. } => {
            Verdict::warn(format!("an event {phase} was marked as dead after a crash")).with_evidence(evidence)
        }
        evidence => Verdict::fail(format!("an event {phase} was lost in a crash")).with_evidence(evidence),
    }))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner(in_backoff: &'static [f64], in_flight: &'static [f64]) -> FakeRunner {
        let mut runner =
            FakeRunner::new(&CHECK).with_arrivals("in backoff", in_backoff).with_arrivals("in flight", in_flight);
        (runner.history.config.guarantees.durable, runner.history.config.has_process) = (true, true);
        runner
    }

    #[test]
    fn lease_longer_than_the_max_retry_interval_passes() {
        build_runner(&[0.0, 2.0], &[0.0, 90.0]).assert_outcome(Outcome::Pass, "in flight: the event arrived again");
    }

    #[test]
    fn loss_fails_only_with_termination_evidence() {
        build_runner(&[0.0], &[0.0, 2.0]).assert_outcome(Outcome::Fail, "in backoff was lost");
        build_runner(&[0.0, 2.0], &[0.0]).assert_outcome(Outcome::Fail, "in flight was lost");
        build_runner(&[0.0], &[0.0]).without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn pending_status_is_inconclusive_and_dead_status_warns() {
        build_runner(&[0.0, 2.0], &[0.0])
            .with_status_after_crash(DeliveryStatus::Pending)
            .assert_outcome(Outcome::Inconclusive, "its lease");
        build_runner(&[0.0, 2.0], &[0.0])
            .with_status_after_crash(DeliveryStatus::Dead)
            .assert_outcome(Outcome::Warn, "marked as dead");
    }

    #[test]
    fn warns_of_a_new_id() {
        build_runner(&[0.0, 2.0], &[0.0, 2.0]).with_changing_id("in flight").assert_outcome(Outcome::Warn, "another");
    }

    #[test]
    fn requires_the_guarantee_and_a_process() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "durable = true");
        let mut runner = build_runner(&[], &[]);
        runner.history.config.has_process = false;
        runner.assert_outcome(Outcome::NotApplicable, "[[process]]");
    }
}
