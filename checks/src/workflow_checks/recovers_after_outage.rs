//! Whether deliveries resume after many events have failed together.

use super::backlog::{find_loss, is_delivered};
use super::burst::Burst;
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::retry_sequence::{self, MIN_INTERVAL_COUNT};
use crate::scenario::{Action, ConcurrencyClass, Scenario, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::time::{DisplayDuration, RunInstant};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "recovers-after-outage",
    title: "The backlog and new events are delivered after an outage",
    probe: "Up to twenty events on one subscription get 500, until each has failed or one is near its last attempt. \
            Then the endpoint recovers, and a new event is sent. It is the last workflow.",
    rule: &[
        (Outcome::Pass, "the new event arrives, and so does each that had a retry left"),
        (Outcome::Warn, "an event gets fewer attempts than one that fails alone, or new events stop"),
        (Outcome::Inconclusive, "the retries are too quick for any to be left"),
        (Outcome::NotApplicable, "the producer retries nothing, or each event is sent by a command of its own"),
    ],
    basis: "Standard Webhooks, \"Deliverability and reliability\"; good practice",
    advice: "Count attempts for each delivery, not for its endpoint. Disable an endpoint only after it has failed for a \
             long time, and keep its backlog while a circuit breaker is open.",
    evaluate,
};

const BATCH_COUNT: usize = 4;
const BATCH_EVENT_COUNT: usize = 5;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    if history.config.is_command_producer {
        return Ok(Verdict::not_applicable("each event is sent by a command of its own, so there is no backlog"));
    }
    if !context.query_without_evidence(CheckContext::retries_any_failure)? {
        return Ok(Verdict::not_applicable("the producer retries nothing, so there is no backlog"));
    }
    let attempt_budget = context.query_without_evidence(measure_attempt_budget)?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Final)?;
    context.create_verified_subscription("A")?;
    let recovery = Action::Recover { name: "A".into() };
    let backlog = fail_events(context, attempt_budget, &recovery)?;
    let recovered_at = context.execute_action(recovery)?.get_last_activity();
    let (send_record, new_event) = context.try_send_healthy_event("after the outage", "A")?;
    let failure_count: usize = backlog.iter().map(|event| count_failures(event)).sum();
    let started_at = backlog.first().map_or(recovered_at, |first| first.triggered_at);
    let outage = format!("{failure_count} failures in {}", DisplayDuration(recovered_at - started_at));
    if let Some(error) = send_record.error.as_ref().filter(|_| new_event.attempts.is_empty()) {
        return Ok(Verdict::warn(format!("a new event is refused after {outage}")).with_evidence(error));
    }
    let mut expected: Vec<_> = backlog.iter().copied().filter(|event| count_failures(event) < attempt_budget).collect();
    let backlog_count = expected.len();
    expected.push(new_event);
    // A circuit breaker stops canaries too, and may pause for longer than any retry interval.
    let loss = find_loss(context, &expected, send_record.get_last_activity(), is_delivered, |event, idle_since| {
        let extra_delay = history.config.idle_timeout.duration;
        IdleWait { extra_delay, ..IdleWait::without_canary(idle_since) }.confirm_termination(context, event)
    })?;
    Ok(match loss {
        Some(loss) if !is_delivered(new_event) => {
            Verdict::warn(format!("new events stop after {outage}")).with_evidence(loss.evidence)
        }
        Some(loss) => Verdict::warn(format!(
            "{} of {backlog_count} events lose their remaining retries after {outage}",
            loss.events.len()
        ))
        .with_evidence(loss.evidence)
        .with_evidence(format!("an event that fails alone gets at least {attempt_budget} attempts")),
        None if backlog_count == 0 => {
            return Err(Inconclusive::new(
                format!("each event may have used up its retries in the outage of {outage}"),
                "Test the producer with a longer retry schedule.",
            ));
        }
        None => Verdict::pass(format!("{backlog_count} waiting events and a new one are delivered after {outage}")),
    })
}

/// Returns how many attempts an event that fails alone is known to get.
fn measure_attempt_budget(context: &CheckContext<'_>) -> Result<usize, Inconclusive> {
    let get_max_attempt_count = |history: &History| {
        let failing = history
            .iter_probes()
            .filter(|probe| probe.scenario.script.get_response(0) == ScriptedResponse::Status(500));
        failing.filter(|probe| probe.invalidation.is_none()).map(Delivery::count_attempts).max().unwrap_or_default()
    };
    let control = context.get_delivery(&Scenario::with_failures(MIN_INTERVAL_COUNT))?;
    retry_sequence::wait_for_intervals(context, &[control], MIN_INTERVAL_COUNT)?;
    Ok(get_max_attempt_count(context.history))
}

fn count_failures(event: &Delivery) -> usize {
    event.attempts.iter().filter(|attempt| !attempt.response.is_success()).count()
}

/// Sends events that fail, and returns them when it is time for `recovery`: each has failed, the rest are held back by
/// a circuit breaker or an ordered queue, or one is about to use its last attempt.
fn fail_events<'h>(
    context: &CheckContext<'h>,
    attempt_budget: usize,
    recovery: &Action,
) -> Result<Vec<&'h Delivery>, Inconclusive> {
    let (has_recovered, script) =
        (context.find_action(recovery).is_some(), Script::repeat(ScriptedResponse::Status(500)));
    let is_nearly_exhausted = |events: &[&Delivery]| {
        events.iter().any(|event| count_failures(event) >= attempt_budget.saturating_sub(1).max(2))
    };
    let (mut events, mut sent_at) = (Vec::new(), RunInstant::START);
    for number in 1..=BATCH_COUNT {
        let label = format!("in the outage, batch {number}");
        let action = Action::Send {
            label: label.clone(),
            recipient: "A".into(),
            script: script.clone(),
            count: BATCH_EVENT_COUNT,
        };
        if context.find_action(&action).is_none() && (has_recovered || is_nearly_exhausted(&events)) {
            break;
        }
        let batch = Burst::send_events(context, &label, "A", script.clone(), BATCH_EVENT_COUNT)?;
        sent_at = batch.trigger_range.to;
        events.extend(batch.events);
    }
    if !has_recovered && !is_nearly_exhausted(&events) && events.iter().any(|event| event.attempts.is_empty()) {
        let latest_arrival =
            events.iter().filter_map(|event| event.attempts.first()).map(|first| first.arrived_at).max();
        let idle_since = context.wait_until(latest_arrival, sent_at, "the first attempt")?.max(sent_at);
        context.wait_for_duration(idle_since, context.get_latency_threshold(), "the remaining events")?;
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::testing::build_delivery;

    fn build_runner(in_outage: &'static [f64]) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_arrivals("in the outage", in_outage);
        runner.history.deliveries.push(build_delivery("500,500,500,200", &[1.0, 1.0, 1.0]));
        runner
    }

    #[test]
    fn backlog_that_follows_a_long_pause_passes() {
        build_runner(&[0.0, 2.0]).assert_outcome(Outcome::Pass, "20 waiting events and a new one");
        build_runner(&[0.0, 100.0])
            .with_arrivals("after the outage", &[100.0])
            .assert_outcome(Outcome::Pass, "20 failures");
    }

    #[test]
    fn dropped_backlog_and_a_disabled_endpoint_warn() {
        build_runner(&[0.0]).assert_outcome(Outcome::Warn, "20 of 20 events lose their remaining retries");
        build_runner(&[0.0, 2.0])
            .with_arrivals("after the outage", &[])
            .assert_outcome(Outcome::Warn, "new events stop");
        build_runner(&[0.0]).without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn outage_ends_before_quick_retries_are_used_up() {
        build_runner(&[0.0, 0.05, 0.1, 1.0]).assert_outcome(Outcome::Pass, "5 waiting events");
    }

    #[test]
    fn events_that_used_their_whole_budget_are_no_finding() {
        build_runner(&[0.0, 0.0, 0.0, 0.0]).assert_outcome(Outcome::Inconclusive, "used up its retries");
    }
}
