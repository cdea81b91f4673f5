//! Whether a repeated trigger creates only one event.

use super::event_id::{self, EventIdComparison};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "ingest-is-idempotent",
    title: "A repeated trigger creates one event",
    probe: "One trigger is repeated after its event arrived. Three others are each run twice concurrently.",
    rule: &[
        (Outcome::Pass, "each event arrives once"),
        (Outcome::Warn, "an event arrives twice, but under one id"),
        (Outcome::Fail, "a trigger creates two events"),
        (Outcome::NotApplicable, "`idempotent_ingest` is not set under `[promises]`"),
    ],
    basis: "the producer's documented guarantee",
    advice: "Put a unique constraint on the idempotency key, and return the first event on a conflict.",
    evaluate,
};

const RACE_COUNT: usize = 3;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if !context.history.config.guarantees.idempotent_ingest {
        let required_setting = "`idempotent_ingest = true` under `[promises]`, and `{{marker}}` as the trigger's key,";
        return Ok(Verdict::missing_precondition("idempotent ingest is not guaranteed", required_setting));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    let control = context.create_verified_subscription("A")?;
    let repeated = context.send_event("triggered again", "A", Script::repeat(ScriptedResponse::OK))?;
    context.wait_for_response(repeated)?;
    // The producer may reject the repeated trigger as a conflict.
    let mut last_record = context.try_execute_action(Action::Repeat(context.get_delivery_id(repeated)))?;
    let mut events = vec![repeated];
    for race in 1..=RACE_COUNT {
        last_record = context.execute_action(Action::Race { label: format!("race {race}"), recipient: "A".into() })?;
        events.extend(context.get_deliveries(last_record));
    }
    events.iter().try_for_each(|event| context.wait_for_response(context.add_evidence(event)).map(drop))?;
    // A second event would be ahead of this one in the queue.
    let canary = context.deliver_healthy_event("canary", "A")?;
    context.wait_for_duration(context.wait_for_arrival(canary)?, context.get_latency_threshold(), "a second event")?;

    let Some(duplicated_index) = events.iter().position(|event| event.attempts.len() > 1) else {
        let evidence: Vec<_> = events
            .iter()
            .map(|event| IdleWait::new(last_record.get_last_activity(), "A").confirm_termination(context, event))
            .collect();
        let evidence = evidence.into_iter().collect::<Result<Vec<_>, _>>()?;
        return Ok(Verdict::pass("a trigger that is run twice, sequentially or concurrently, creates one event")
            .with_evidence(&evidence[0]));
    };
    if [control, canary].iter().any(|single| single.attempts.len() > 1) {
        return Err(Inconclusive::new(
            "the event arrived twice, but so do events that were triggered once",
            "Stop the producer from sending accepted events twice, or exclude the duplicates with `[filter]`.",
        ));
    }
    Ok(evaluate_duplicates(
        events[duplicated_index],
        control,
        if duplicated_index == 0 { "sequentially" } else { "concurrently" },
    ))
}

fn evaluate_duplicates(event: &Delivery, control: &Delivery, ordering: &str) -> Verdict {
    let requests: Vec<_> = event.iter_requests().collect();
    match event_id::compare_event_ids(&requests[..requests.len().min(1)], requests.get(1).copied(), control) {
        EventIdComparison::Unchanged(id) => {
            Verdict::warn(format!("a trigger run twice {ordering} was delivered twice, under one {}", id.location))
        }
        _ => Verdict::fail(format!("a trigger run twice {ordering} created two events")),
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner() -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK);
        runner.history.config.guarantees.idempotent_ingest = true;
        runner
    }

    #[test]
    fn passes_only_with_termination_evidence() {
        build_runner().assert_outcome(Outcome::Pass, "one event");
        build_runner().without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn second_event_fails_and_duplicate_warns() {
        build_runner()
            .with_arrivals("race 2", &[0.0, 0.1])
            .with_changing_id("race 2")
            .assert_outcome(Outcome::Fail, "concurrently");
        build_runner().with_arrivals("triggered again", &[0.0, 0.5]).assert_outcome(Outcome::Warn, "sequentially");
    }

    #[test]
    fn duplicates_of_every_event_are_inconclusive() {
        build_runner().with_schedule(|_| vec![0.0, 0.1]).assert_outcome(Outcome::Inconclusive, "triggered once");
    }

    #[test]
    fn does_not_apply_without_the_guarantee() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "idempotent_ingest");
    }
}
