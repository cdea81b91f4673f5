//! Whether events are signed with the new secret after a rotation.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::setting::Setting;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "applies-secret-rotation",
    title: "After a rotation, events verify under the new secret",
    probe: "Three events are delivered, and `[[rotate]]` runs. Three more follow at growing intervals, until all three \
            verify or `rotation_delay` has passed.",
    rule: &[
        (Outcome::Pass, "each verifies under the new secret, with or without a signature under the old one"),
        (
            Outcome::Fail,
            "an event does not verify under it after `rotation_delay` or, without one, after 48 h of warped time",
        ),
        (Outcome::Inconclusive, "it does not within the idle timeout, and no `rotation_delay` is guaranteed"),
        (Outcome::NotApplicable, "there is no `[[rotate]]`, or requests are unsigned"),
    ],
    basis: "Standard Webhooks, \"Webhook headers\" on zero-downtime secret rotation",
    advice: "Read the secret for each attempt, or invalidate its cache on every worker when it changes.",
    evaluate,
};

/// More than one, because each worker may have a cache of its own.
const ROUND_EVENT_COUNT: usize = 3;
const FIRST_INTERVAL: Duration = Duration::from_secs(1);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, config) = (context.history, &context.history.config);
    if !config.can_rotate {
        return Ok(Verdict::missing_precondition("hookproof has no way to change the secret", "`[[rotate]]`"));
    }
    let signature = &context.query_without_evidence(CheckContext::get_healthy_request)?.signature_status;
    if !signature.is_present() {
        return Ok(Verdict::not_applicable("requests are not signed"));
    }
    if let Some((reason, hint)) =
        signature.get_inconclusive_reason().filter(|_| signature.verified_signatures().is_empty())
    {
        return Err(Inconclusive::new(format!("the old secret does not verify either: {reason}"), hint));
    }
    // The secret may be shared by all subscriptions.
    context.start_workflow(CHECK.id, ConcurrencyClass::BesideIdle)?;
    context.create_verified_subscription("A")?;
    send_round(context, "before the rotation")?;
    let rotated_at = context.execute_action(Action::Rotate { name: "A".into() })?.get_last_activity();
    let guaranteed = config.guarantees.rotation_delay.map(|delay| delay.0);
    let deadline = guaranteed.map_or(Duration::MAX, |delay| history.add_margin(delay));
    let (limit, mut delay) = (deadline.min(config.idle_timeout.duration), Duration::ZERO);
    loop {
        context.wait_for_duration(rotated_at, delay, "the new secret to be used")?;
        let events = send_round(context, &format!("{} after the rotation", DisplayDuration(delay)))?;
        let is_stale =
            |event: &&Delivery| !event.get_first_request().is_some_and(|request| request.verifies_with_new_secret);
        let Some(stale) = events.iter().copied().find(is_stale) else {
            let elapsed = DisplayDuration(context.add_evidence(events[0]).triggered_at - rotated_at);
            return Ok(Verdict::pass(format!("events verify under the new secret {elapsed} after the rotation")));
        };
        if delay < limit {
            delay = delay.saturating_mul(2).max(FIRST_INTERVAL).min(limit);
            continue;
        }
        let signature = &context.get_stored_request(context.add_evidence(stale))?.signature_status;
        let key = if signature.verified_signatures().is_empty() { "neither secret" } else { "only the old secret" };
        let summary = format!("{} after the rotation, an event verifies under {key}", DisplayDuration(limit));
        return match guaranteed {
            Some(_) if limit == deadline => Ok(Verdict::fail(summary)),
            None if history.warp.is_some() && !config.idle_timeout.is_explicit => Ok(Verdict::fail(summary)),
            Some(_) => Err(Inconclusive::from_long_wait(summary, "Wait for `rotation_delay`", deadline.mul_f64(1.1))
                .with_warp_hint(history)),
            None => Err(Inconclusive::new(
                summary,
                "Add `rotation_delay` under `[promises]`: the lifetime of its cache, or \"0s\".",
            )
            .with_setting(Setting::RotationDelay)
            .with_warp_hint(history)),
        };
    }
}

/// Returns the events once each has arrived.
fn send_round<'h>(context: &CheckContext<'h>, label: &str) -> Result<[&'h Delivery; ROUND_EVENT_COUNT], Inconclusive> {
    let script = Script::repeat(ScriptedResponse::OK);
    let action = Action::Send { label: label.into(), recipient: "A".into(), script, count: ROUND_EVENT_COUNT };
    let events = context.get_delivery_array(context.execute_action(action)?)?;
    events.iter().try_for_each(|event| context.wait_for_arrival(event).map(drop))?;
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::request::fixtures::{SECRET, build_standard_webhook};
    use crate::testing::to_human_duration;

    /// The new secret is used for each event that `is_new` accepts.
    fn build_runner(rotation_delay: Option<f64>, is_new: fn(&TriggeredEvent) -> bool) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_requests(move |event, _| {
            let is_rotated = event.label.contains("after the rotation") && is_new(event);
            build_standard_webhook(if is_rotated { NEW_SECRET } else { SECRET }, "msg_1", "{}")
        });
        runner.history.config.can_rotate = true;
        runner.history.config.guarantees.rotation_delay = rotation_delay.map(to_human_duration);
        runner
    }

    #[test]
    fn new_secret_passes_at_once_or_once_a_cache_expires() {
        build_runner(Some(0.0), |_| true).assert_outcome(Outcome::Pass, "verify under the new secret");
        build_runner(Some(30.0), |event| event.trigger_seconds > 30.0).assert_outcome(Outcome::Pass, "32");
        build_runner(None, |event| event.trigger_seconds > 60.0).assert_outcome(Outcome::Pass, "new secret");
    }

    #[test]
    fn old_secret_fails_only_after_a_guaranteed_delay() {
        build_runner(Some(4.0), |_| false).assert_outcome(Outcome::Fail, "only the old secret");
        build_runner(Some(4.0), |event| event.index % 3 > 0).assert_outcome(Outcome::Fail, "only the old secret");
        build_runner(None, |_| false).assert_outcome(Outcome::Inconclusive, "Add `rotation_delay`");
        let mut runner = build_runner(None, |_| false);
        runner.history = runner.history.with_idle_timeout(3.0);
        runner.assert_outcome(Outcome::Inconclusive, "Add `rotation_delay`");
        build_runner(Some(600.0), |_| false).assert_outcome(Outcome::Inconclusive, "--patience");
    }

    #[test]
    fn requires_a_step_and_a_signature() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "[[rotate]]");
        let mut runner = FakeRunner::new(&CHECK);
        runner.history.config.can_rotate = true;
        runner.assert_outcome(Outcome::NotApplicable, "not signed");
    }
}
