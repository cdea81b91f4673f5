//! Whether deliveries stop once their subscription is removed.

use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "stops-after-unsubscribe",
    title: "A removed subscription gets nothing more",
    probe: "A subscription is removed while one event is in backoff. Then a new event is sent to it.",
    rule: &[
        (Outcome::Pass, "nothing more arrives"),
        (Outcome::Warn, "the old event is still retried"),
        (Outcome::Fail, "the new event arrives"),
        (Outcome::NotApplicable, "there is no `[[subscribe]]` with `[[unsubscribe]]`"),
    ],
    basis: "good practice",
    advice: "Look the subscription up before every attempt, and cancel its pending deliveries when it is removed.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.can_subscribe || !config.can_unsubscribe {
        return Ok(Verdict::missing_precondition(
            "hookproof has no way to remove a subscription",
            "`[[subscribe]]` and `[[unsubscribe]]`",
        ));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    context.create_verified_subscription("A")?;
    let old_event = context.add_evidence(context.send_event(
        "old event",
        "A",
        Script::with_faults([ScriptedResponse::Status(500); 5]),
    )?);
    context.wait_for_response(old_event)?;
    let removed_at = context.execute_action(Action::Unsubscribe { name: "A".into() })?.get_last_activity();
    // An attempt may already be claimed. Once a later subscription receives events, a cached subscription list is
    // current.
    context.wait_for_duration(removed_at, context.get_latency_threshold(), "the removal to take effect")?;
    context.create_verified_subscription("B")?;
    // The producer may correctly reject this event.
    let (send_record, new_event) = context.try_send_healthy_event("new event", "A")?;
    if !context.add_evidence(new_event).attempts.is_empty() {
        return Ok(Verdict::fail(format!(
            "an event triggered {} after the removal still arrived",
            DisplayDuration(new_event.triggered_at - removed_at)
        )));
    }
    let idle_wait = IdleWait::new(send_record.get_last_activity(), "B");
    let late_retry_delay = old_event
        .attempts
        .iter()
        .map(|attempt| attempt.arrived_at - removed_at)
        .find(|delay| *delay > context.get_latency_threshold());
    let (new_evidence, old_evidence) = (
        idle_wait.without_status().confirm_termination(context, new_event),
        late_retry_delay.is_none().then(|| idle_wait.confirm_termination(context, old_event)),
    );
    match (late_retry_delay, new_evidence) {
        (Some(delay), Ok(_)) => Ok(build_retry_warning(delay)),
        (Some(delay), Err(inconclusive)) if !inconclusive.is_pending => Ok(build_retry_warning(delay)),
        (_, new_evidence) => {
            let (evidence, _) = (new_evidence?, old_evidence.transpose()?);
            Ok(Verdict::pass("neither a new event nor a retry arrived after the removal").with_evidence(evidence))
        }
    }
}

fn build_retry_warning(delay: std::time::Duration) -> Verdict {
    Verdict::warn(format!("an old event was still retried {} after the removal", DisplayDuration(delay)))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner(old_event: &'static [f64], new_event: &'static [f64]) -> FakeRunner {
        let mut runner =
            FakeRunner::new(&CHECK).with_arrivals("old event", old_event).with_arrivals("new event", new_event);
        runner.history.config.can_unsubscribe = true;
        runner
    }

    #[test]
    fn passes_with_evidence_despite_an_in_flight_retry() {
        build_runner(&[0.0, 0.5], &[]).assert_outcome(Outcome::Pass, "neither");
        build_runner(&[0.0], &[]).without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn a_new_event_fails_and_an_old_retry_warns() {
        build_runner(&[0.0], &[0.1]).assert_outcome(Outcome::Fail, "still arrived");
        build_runner(&[0.0, 3.0], &[]).assert_outcome(Outcome::Warn, "still retried");
    }

    #[test]
    fn does_not_apply_without_an_unsubscribe_step() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "[[unsubscribe]]");
    }
}
