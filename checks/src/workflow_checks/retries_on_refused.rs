//! Whether a refused connection is retried.

use std::time::Duration;

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::Delivery;
use crate::retry_sequence;
use crate::scenario::{Action, ConcurrencyClass, Scenario, ScriptedResponse};
use crate::termination::IdleWait;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-refused",
    title: "A refused connection is retried",
    probe: "The port is closed for twice as long as an event takes to arrive, and half a second more.",
    rule: &[
        (Outcome::Pass, "the event arrives once the port is open"),
        (Outcome::Fail, "the event never arrives"),
        (Outcome::Inconclusive, "all retries may have been made while the port was closed"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"",
    advice: "Treat a failure to connect as a failed attempt, and schedule another.",
    evaluate,
};

const CLOSED_PORT_MARGIN: Duration = Duration::from_millis(500);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (closed_duration, outcome) = observe_refusal(context)?;
    let closed_duration = DisplayDuration(closed_duration);
    Ok(match outcome {
        RetryOutcome::Retried(delay) => Verdict::pass(format!(
            "the port was closed for {closed_duration}, and the event arrived after {}",
            DisplayDuration(delay)
        )),
        RetryOutcome::Stopped(evidence) => {
            Verdict::fail(format!("an event was never sent again after the port was closed for {closed_duration}"))
                .with_evidence(evidence)
        }
    })
}

/// Returns how long the port was closed, and what followed. The interval of a retry is measured from the trigger.
pub fn observe_refusal(context: &CheckContext<'_>) -> Result<(Duration, RetryOutcome), Inconclusive> {
    let retries_any_failure = context.query_without_evidence(CheckContext::retries_any_failure);
    if let Err(pending) = &retries_any_failure
        && pending.is_pending
    {
        return Err(pending.clone());
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Exclusive)?;
    // This event follows a canary, so it waits for a whole polling interval, unlike the first event of the run.
    let healthy_delay = context.create_verified_subscription("A")?.get_delivery_latency().unwrap_or_default();
    context.execute_action(Action::ClosePort)?;
    // A producer that delivers synchronously may fail the trigger with the connection error.
    let (send_record, event) = context.try_send_healthy_event("sent to a closed port", "A")?;
    context.wait_for_duration(
        send_record.get_last_activity(),
        context.history.get_baseline_latency().max(healthy_delay) * 2 + CLOSED_PORT_MARGIN,
        "an attempt at the closed port",
    )?;
    let opened_at = context.execute_action(Action::OpenPort)?.get_last_activity();
    let closed_duration = opened_at - context.add_evidence(event).triggered_at;

    if let Some(delay) = event.get_delivery_latency() {
        return Ok((closed_duration, RetryOutcome::Retried(delay)));
    }
    if let Some(error) = &send_record.error {
        context.wait_for_duration(opened_at, context.get_latency_threshold() * 3, "the event")?;
        return Err(Inconclusive::new(
            format!("the event was not accepted while the port was closed: {error}"),
            "If the trigger itself delivers, make it a `run` step with `delivers = true`.",
        ));
    }
    let evidence = IdleWait::new(opened_at, "A").confirm_termination(context, event)?;
    if retries_any_failure?
        && !context.query_without_evidence(|context| retries_longer_than(context, closed_duration * 2))?
    {
        return Err(Inconclusive::new(
            format!(
                "nothing arrived, but all retries may fit in the {} for which the port was closed",
                DisplayDuration(closed_duration)
            ),
            "Test the producer with a longer retry schedule.",
        ));
    }
    Ok((closed_duration, RetryOutcome::Stopped(evidence)))
}

/// Returns whether the retries of a 500 last longer than `duration`. Refused attempts are unobservable, so this shows
/// whether any retry would have remained.
fn retries_longer_than(context: &CheckContext<'_>, duration: Duration) -> Result<bool, Inconclusive> {
    let lasts_longer = |delivery: &Delivery| {
        delivery.invalidation.is_none()
            && delivery.scenario.script.get_response(0) == ScriptedResponse::Status(500)
            && delivery.get_duration() > duration
    };
    if context.history.iter_probes().any(lasts_longer) {
        return Ok(true);
    }
    retry_sequence::wait_for_outcome(context, context.get_delivery(&Scenario::endless_500())?).map(|_| false)
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::testing::*;

    fn build_runner(arrivals: &'static [f64], control: &[f64]) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_arrivals("sent to a closed port", arrivals);
        runner.history.deliveries.push(build_delivery("500", control).with_dead_status());
        runner
    }

    #[test]
    fn delivery_after_reopening_passes() {
        build_runner(&[3.0], &[1.0]).assert_outcome(Outcome::Pass, "after 3 s");
    }

    #[test]
    fn fails_only_with_remaining_retries_and_termination_evidence() {
        build_runner(&[], &[1.0, 2.0]).assert_outcome(Outcome::Fail, "never sent again");
        build_runner(&[], &[0.1, 0.2]).assert_outcome(Outcome::Inconclusive, "longer retry schedule");
        build_runner(&[], &[1.0, 2.0])
            .without_max_retry_interval()
            .assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn port_stays_closed_until_a_slow_poller_has_tried_it() {
        let history = build_runner(&[], &[2.0, 4.0])
            .with_arrivals("healthy", &[0.9])
            .assert_outcome(Outcome::Fail, "never sent again");
        let get_start = |action: Action| {
            history.workflows[0].actions.iter().find(|record| record.action == action).unwrap().started_at
        };
        assert!(get_start(Action::OpenPort) - get_start(Action::ClosePort) >= secs(2.3));
    }
}
