//! Whether the events of one subscription are acknowledged in order.

use super::backlog::{find_loss, get_completion_time, is_delivered};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse, SubscriptionVariant};
use crate::termination::IdleWait;
use crate::time::RunInstant;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "preserves-order",
    title: "The events of a subscription are acknowledged in order",
    probe: "Ten events are triggered one after another on one subscription, and the first gets a slow response. Then \
            ten more, of which the first gets a 500.",
    rule: &[
        (Outcome::Pass, "none is acknowledged before an earlier one"),
        (
            Outcome::Fail,
            "a later one is acknowledged first or, with `retries_may_reorder`, its first attempt ends first",
        ),
        (
            Outcome::NotApplicable,
            "`ordered` is not set under `[promises]`, or each event is sent by a command of its own",
        ),
    ],
    basis: "the producer's documented guarantee",
    advice: "Send one event of a subscription at a time, and hold the later ones while it is retried. If order is kept \
             by a key, give every event the same key, such as `{{topic}}`. If it is kept for first attempts only, add \
             `retries_may_reorder = true` under `[promises]`.",
    evaluate,
};

const EVENT_COUNT: usize = 10;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.guarantees.ordered {
        return Ok(Verdict::missing_precondition("order is not guaranteed", "`ordered = true` under `[promises]`"));
    }
    if config.is_command_producer {
        return Ok(Verdict::not_applicable("each event is sent by a command of its own, so there is no queue"));
    }
    let is_retrying = context.query_without_evidence(CheckContext::retries_any_failure)?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    context.execute_action(Action::SubscribeVariant { name: "A".into(), variant: SubscriptionVariant::Ordered })?;
    context.deliver_healthy_event("healthy", "A")?;
    let delayed = evaluate_sequence(context, "delayed", ScriptedResponse::Slow(context.get_safe_response_delay()))?;
    if delayed.outcome == Outcome::Fail {
        return Ok(delayed);
    }
    let failed = match is_retrying {
        true => evaluate_sequence(context, "rejected", ScriptedResponse::Status(500))?,
        false => Verdict::not_applicable("no event was rejected, because the producer retries nothing"),
    };
    if [&delayed, &failed].iter().all(|part| part.outcome == Outcome::NotApplicable) {
        return Err(Inconclusive::new(
            "the first event was acknowledged before the second was accepted, so none could overtake it",
            "Use a trigger that returns once its event is accepted, and does not wait for the delivery.",
        ));
    }
    let summary = match config.guarantees.retries_may_reorder {
        true => "first attempts end in order",
        false => "no event is acknowledged before an earlier one",
    };
    merge_verdicts([Ok(delayed), Ok(failed)], summary)
}

/// The first event gets `fault`, which `participle` describes.
fn evaluate_sequence(context: &CheckContext<'_>, participle: &str, fault: ScriptedResponse) -> EvaluationResult {
    let mut events = Vec::new();
    for number in 1..=EVENT_COUNT {
        let script = if number == 1 { Script::with_faults([fault]) } else { Script::repeat(ScriptedResponse::OK) };
        events.push(context.send_event(&format!("event {number} (the first is {participle})"), "A", script)?);
    }
    let may_reorder_retries = context.history.config.guarantees.retries_may_reorder;
    let get_time = |event: &Delivery| -> Option<RunInstant> {
        if may_reorder_retries { event.attempts.first()?.end.map(|end| end.at) } else { get_completion_time(event) }
    };
    for (index, earlier) in events.iter().enumerate() {
        let overtakes =
            |later: &&Delivery| get_time(later).zip(get_time(earlier)).is_some_and(|(later, earlier)| later < earlier);
        if let Some(later_index) = events.iter().skip(index).position(overtakes).map(|offset| index + offset) {
            context.add_evidence(earlier);
            context.add_evidence(events[later_index]);
            let verb = if may_reorder_retries { "first answered" } else { "acknowledged" };
            return Ok(Verdict::fail(format!(
                "event {} is {verb} before event {} when the first is {participle}",
                later_index + 1,
                index + 1
            )));
        }
    }
    let loss = find_loss(context, &events, events[EVENT_COUNT - 1].triggered_at, is_delivered, |event, idle_since| {
        IdleWait::without_canary(idle_since).confirm_termination(context, event)
    })?;
    if let Some(loss) = loss {
        return Err(Inconclusive::new(
            format!("{} of {EVENT_COUNT} events were never acknowledged ({})", loss.events.len(), loss.evidence),
            "Find out why they were lost, then run this check alone with `--checks`.",
        ));
    }
    // The third trigger starts once the second event has been accepted.
    Ok(match get_completion_time(context.add_evidence(events[0])) > Some(events[2].triggered_at) {
        true => Verdict::pass(format!("order is kept when the first event is {participle}")),
        false => {
            Verdict::not_applicable(format!("the {participle} event was acknowledged before the next was accepted"))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    /// The events after a delayed or a failed one arrive this many seconds after their triggers. A retry takes 2 s.
    fn build_runner(after_delayed: f64, after_failed: f64) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_schedule(move |event| match &event.label {
            label if label.starts_with("event 1 ") || label.contains("healthy") => event.list_attempts(2.0),
            label => vec![if label.contains("delayed") { after_delayed } else { after_failed }],
        });
        runner.history.config.guarantees.ordered = true;
        runner
    }

    #[test]
    fn holding_later_events_passes() {
        build_runner(1.5, 2.5).assert_outcome(Outcome::Pass, "no event is acknowledged before");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "ordered = true");
    }

    #[test]
    fn overtaking_a_slow_or_a_failed_event_fails() {
        build_runner(0.0, 2.5)
            .assert_outcome(Outcome::Fail, "event 2 is acknowledged before event 1 when the first is delayed");
        build_runner(1.5, 0.0).assert_outcome(Outcome::Fail, "when the first is rejected");
    }

    #[test]
    fn retries_may_be_overtaken_if_the_guarantee_says_so() {
        let build = |runner: FakeRunner| {
            let mut runner = runner;
            runner.history.config.guarantees.retries_may_reorder = true;
            runner
        };
        build(build_runner(1.5, 0.0)).assert_outcome(Outcome::Pass, "first attempts end in order");
        build(build_runner(0.0, 0.0)).assert_outcome(Outcome::Fail, "event 2 is first answered before event 1");
    }

    #[test]
    fn lost_event_is_inconclusive() {
        build_runner(1.5, 2.5)
            .with_arrivals("event 5 ", &[])
            .assert_outcome(Outcome::Inconclusive, "never acknowledged");
    }
}
