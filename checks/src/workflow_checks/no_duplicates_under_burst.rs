//! Whether each event of a concurrent burst is delivered exactly once.

use std::time::Duration;

use super::burst::Burst;
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Attempt, AttemptEndReason, Delivery, History};
use crate::scenario::{ConcurrencyClass, Script, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-duplicates-under-burst",
    title: "Each event of a burst arrives once",
    probe: "Twenty concurrent events. Each gets 200 after a second, or sooner if the guaranteed `timeout` is short.",
    rule: &[
        (Outcome::Pass, "each event arrives once"),
        (Outcome::Warn, "an event arrives again after its 200, or while its response is pending"),
        (Outcome::Fail, "an event is missing"),
    ],
    basis: "good practice",
    advice: "Claim each delivery atomically, under a lease that outlasts its whole batch, and never drop what was accepted.",
    evaluate,
};

const EVENT_COUNT: usize = 20;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let guarantees = &context.history.config.guarantees;
    let response_delay = context.get_safe_response_delay();
    context.start_workflow(CHECK.id, ConcurrencyClass::Burst)?;
    context.create_verified_subscription("A")?;
    // Only the first response is delayed, or a producer with a short timeout could never deliver.
    let burst = Burst::send_events(
        context,
        "burst",
        "A",
        Script::with_faults([ScriptedResponse::Slow(response_delay)]),
        EVENT_COUNT,
    )?;
    if let Some(loss) = burst.find_lost_event(context, guarantees.rate_limit_per_minute.is_some())? {
        return Ok(loss);
    }
    let (count, duplicated) =
        (burst.events.len(), Vec::from_iter(burst.events.iter().filter(|event| is_duplicated(event))));
    if count < EVENT_COUNT / 2 {
        return Err(Inconclusive::new(
            format!("only {count} of {EVENT_COUNT} events were accepted"),
            "Raise the producer's ingest rate limit to allow 20 concurrent events.",
        ));
    }
    burst.events.iter().try_for_each(|event| context.wait_for_response(event).map(drop))?;
    if duplicated.is_empty() {
        context.wait_for_duration(burst.get_last_activity(), context.get_latency_threshold(), "late duplicates")?;
        context.deliver_healthy_event("canary", "A")?;
        return Ok(Verdict::pass(format!(
            "{count} events, each acknowledged after {}, all arrived and none was duplicated",
            DisplayDuration(response_delay)
        )));
    }
    duplicated.iter().for_each(|event| _ = context.add_evidence(event));
    let summary = format!("{} of {count} events in a burst arrived more than once", duplicated.len());
    if has_timeout_near(context.history, response_delay) {
        return Err(Inconclusive::new(
            format!(
                "{summary}, but the producer's timeout is near the response delay of {}",
                DisplayDuration(response_delay)
            ),
            "Set `timeout` under `[promises]`, which shortens the response delay.",
        ));
    }
    Ok(Verdict::warn(summary))
}

/// A response that races with the sender's timeout is completed for the receiver, but failed for the sender.
fn has_timeout_near(history: &History, response_delay: Duration) -> bool {
    let timeout_range = response_delay.mul_f64(0.75)..=response_delay.mul_f64(1.25);
    let is_abandoned = |attempt: &Attempt| {
        matches!(attempt.response, ScriptedResponse::Hang | ScriptedResponse::Slow(_))
            && attempt.end.is_some_and(|end| {
                end.reason == AttemptEndReason::SenderClosed && timeout_range.contains(&(end.at - attempt.arrived_at))
            })
    };
    history.deliveries.iter().flat_map(|delivery| &delivery.attempts).any(is_abandoned)
}

/// An attempt that follows a timeout is a correct retry, so only those after a completed response count.
fn is_duplicated(event: &Delivery) -> bool {
    let earlier = event.attempts.split_last().map_or(&[][..], |(_, earlier)| earlier);
    earlier.iter().any(|attempt| attempt.end.is_some_and(|end| end.reason == AttemptEndReason::Completed))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::history::AttemptEnd;
    use crate::testing::{assert_verdict, build_delivery, secs};

    fn build_runner(arrivals: &'static [f64]) -> FakeRunner {
        FakeRunner::new(&CHECK).with_schedule(move |event| if event.index == 5 { arrivals.to_vec() } else { vec![0.0] })
    }

    #[test]
    fn passes_though_one_is_late() {
        build_runner(&[4.0]).assert_outcome(Outcome::Pass, "20 events");
    }

    #[test]
    fn only_the_first_response_is_delayed() {
        let history = build_runner(&[0.0]).assert_outcome(Outcome::Pass, "20 events");
        let delayed_scripts = history
            .deliveries
            .iter()
            .map(|event| &event.scenario.script)
            .filter(|script| script.get_response(0).holds_connection());
        assert_eq!(
            Vec::from_iter(delayed_scripts.map(|script| script.get_response(1))),
            [ScriptedResponse::OK; EVENT_COUNT]
        );
    }

    #[test]
    fn duplicate_warns() {
        build_runner(&[0.0, 0.5]).assert_outcome(Outcome::Warn, "1 of 20");
    }

    #[test]
    fn duplicate_is_inconclusive_if_the_timeout_is_near_the_response_delay() {
        for (open_seconds, outcome) in [(0.99, Outcome::Inconclusive), (5.0, Outcome::Warn)] {
            let mut history = build_runner(&[0.0, 1.001]).assert_outcome(Outcome::Warn, "1 of 20");
            let mut hang = build_delivery("hang,200", &[]);
            let attempt = &mut hang.attempts[0];
            attempt.end = Some(AttemptEnd {
                at: attempt.arrived_at + secs(open_seconds),
                reason: AttemptEndReason::SenderClosed,
            });
            history.deliveries.push(hang);
            assert_verdict(&CHECK, &history, outcome, "1 of 20");
        }
    }

    #[test]
    fn missing_event_fails_only_with_termination_evidence() {
        build_runner(&[]).assert_outcome(Outcome::Fail, "guaranteed retry interval");
        build_runner(&[]).without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }
}
