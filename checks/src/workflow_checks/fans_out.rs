//! Whether an event is delivered to every subscription of its topic.

use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "fans-out",
    title: "An event reaches every subscription of its topic",
    probe: "Two subscriptions share one `{{topic}}`, and one event is sent to it.",
    rule: &[
        (Outcome::Pass, "both subscriptions get the event"),
        (Outcome::Fail, "a subscription is missed"),
        (Outcome::NotApplicable, "`fans_out` is not set under `[promises]`, or there is no `[[subscribe]]`"),
    ],
    basis: "the producer's documented guarantee",
    advice: "Store a delivery for each matching subscription, in the same transaction as the event.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.guarantees.supports_fan_out {
        return Ok(Verdict::missing_precondition("fan-out is not guaranteed", "`fans_out = true` under `[promises]`"));
    }
    if !config.can_subscribe {
        return Ok(Verdict::missing_precondition(
            "hookproof can't create subscriptions",
            "`[[subscribe]]` with `{{url}}` and `{{topic}}`",
        ));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    context.create_subscription("A", None)?;
    context.create_subscription("B", Some("A"))?;
    // Once a later subscription receives events, a cached subscription list contains A and B too.
    context.create_verified_subscription("C")?;
    let to = ["A", "B"].map(|name| (name.to_owned(), Script::repeat(ScriptedResponse::OK))).into();
    let send_record = context.execute_action(Action::FanOut { label: "one event".into(), recipients: to })?;
    let deliveries = context.get_delivery_array::<2>(send_record)?.map(|delivery| context.add_evidence(delivery));
    let missed: Vec<_> = deliveries.iter().filter(|delivery| delivery.attempts.is_empty()).collect();
    let Some(first) = missed.first() else {
        return Ok(Verdict::pass("one event reached both subscriptions of its topic"));
    };
    // The status step reads one of the event's two deliveries, and it is not known which.
    let evidence =
        IdleWait::new(send_record.get_last_activity(), "C").without_status().confirm_termination(context, first)?;
    let quantity = if missed.len() == 1 { "one" } else { "both" };
    Ok(Verdict::fail(format!("an event missed {quantity} of the two subscriptions of its topic"))
        .with_evidence(evidence))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner(arrivals: &'static [f64]) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_arrivals("one event at B", arrivals);
        runner.history.config.guarantees.supports_fan_out = true;
        runner
    }

    #[test]
    fn delivery_to_both_subscriptions_passes() {
        build_runner(&[3.0]).assert_outcome(Outcome::Pass, "both");
    }

    #[test]
    fn missed_subscription_fails_only_with_evidence_and_liveness() {
        build_runner(&[]).assert_outcome(Outcome::Fail, "missed one");
        build_runner(&[]).without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
        build_runner(&[]).with_arrivals("canary", &[]).assert_outcome(Outcome::Inconclusive, "a healthy event");
    }

    #[test]
    fn does_not_apply_without_the_guarantee() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "fans_out = true");
    }
}
