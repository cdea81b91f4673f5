//! Whether an event is sent for a transaction that did not commit.

use super::arrival::{Arrival, CONTROL, wait_for_first_attempt};
use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::{Action, ConcurrencyClass};
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-event-on-rollback",
    title: "A transaction that is rolled back sends no event",
    probe: "`[[rollback]]` runs with a marker of its own, and a healthy event follows.",
    rule: &[
        (Outcome::Pass, "the healthy event arrives, and the marker does not"),
        (Outcome::Fail, "the marker arrives"),
        (Outcome::Inconclusive, "a step got no response, or one that shows that it never reached the transaction"),
        (Outcome::NotApplicable, "there is no `[[rollback]]`"),
    ],
    basis: "good practice: the transactional outbox",
    advice: "Insert the event in the same transaction as its cause, or enqueue it after the commit. If the request \
             rightly reports the failure, exclude it with `[filter]`.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if !context.history.config.can_roll_back {
        return Ok(Verdict::missing_precondition("hookproof has no way to cause a rollback", "`[[rollback]]`"));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    context.create_verified_subscription(CONTROL)?;
    let [event] =
        context.get_delivery_array(context.execute_action(Action::RollBack { recipient: CONTROL.into() })?)?;
    Ok(match wait_for_first_attempt(context, context.add_evidence(event))? {
        Arrival::Arrived(_) => Verdict::fail("an event arrived for a transaction that was rolled back"),
        absence => Verdict::pass("no event arrived for a transaction that was rolled back")
            .with_evidence(event.rollback_error.as_deref().unwrap_or("each step of `[[rollback]]` succeeded"))
            .with_evidence(absence.describe()),
    })
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner(arrivals: &'static [f64]) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_arrivals("rolled back", arrivals);
        runner.history.config.can_roll_back = true;
        runner
    }

    #[test]
    fn marker_fails_even_if_a_later_event_overtakes_it() {
        build_runner(&[0.0]).assert_outcome(Outcome::Fail, "an event arrived");
        build_runner(&[6.0]).assert_outcome(Outcome::Fail, "an event arrived");
    }

    #[test]
    fn silence_passes_only_if_the_step_ran_and_a_later_event_arrives() {
        build_runner(&[]).assert_outcome(Outcome::Pass, "after a later event");
        build_runner(&[]).with_arrivals("after event", &[]).assert_outcome(Outcome::Inconclusive, "a healthy event");
        build_runner(&[])
            .with_failing_action(|action| matches!(action, Action::RollBack { .. }))
            .assert_outcome(Outcome::Inconclusive, "Fix that step");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "[[rollback]]");
    }
}
