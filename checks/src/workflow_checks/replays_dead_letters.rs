//! Whether a dead-lettered delivery can be replayed with its event id.

use super::event_id::{self, EventIdComparison};
use crate::check::Check;
use crate::context::CheckContext;
use crate::retry_sequence::{self, SequenceOutcome};
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::setting::Setting;
use crate::termination::IdleWait;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "replays-dead-letters",
    title: "A dead delivery can be replayed under its id",
    probe: "500 until the producer stops retrying, then the `[[replay]]` steps, then 200.",
    rule: &[
        (Outcome::Pass, "the event arrives under the same id"),
        (Outcome::Fail, "nothing arrives, or the event arrives under another id"),
        (Outcome::Inconclusive, "the retries were not observed to stop"),
        (Outcome::NotApplicable, "there is no `[[replay]]`, or the event arrives but has no id"),
    ],
    basis: "Standard Webhooks, \"Webhook metadata\" and \"Visibility into failures and manual retries\"",
    advice: "On a replay, queue the stored event again with its id unchanged and its attempt count reset.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.can_replay {
        return Ok(Verdict::missing_precondition("hookproof has no way to request a replay", "`[[replay]]`"));
    }
    // Unbounded failures may make the producer disable a shared endpoint.
    context.start_workflow(
        CHECK.id,
        if config.has_per_probe_urls { ConcurrencyClass::Shared } else { ConcurrencyClass::Burst },
    )?;
    let other = context.create_verified_subscription("A")?;
    let dead =
        context.add_evidence(context.send_event("exhausted", "A", Script::repeat(ScriptedResponse::Status(500)))?);
    context.wait_for_arrival(dead)?;
    if config.has_status {
        context.try_execute_action(Action::PollStatus(context.get_delivery_id(dead)))?;
    }
    let SequenceOutcome::Stopped(_) = context.allow_overlap(retry_sequence::wait_for_outcome(context, dead))? else {
        return Err(Inconclusive::new(
            format!(
                "the event was still being retried after {}, so there was nothing to replay",
                DisplayDuration(dead.get_duration())
            ),
            "Shorten the producer's retry schedule, or set `gives_up_within` under `[promises]`.",
        )
        .with_setting(Setting::GivesUpWithin)
        .with_warp_hint(context.history));
    };
    let replay_record = context.execute_action(Action::Replay(context.get_delivery_id(dead)))?;
    let [replayed] = context.get_delivery_array(replay_record)?;
    let Some(delay) = context.add_evidence(replayed).get_delivery_latency() else {
        // The original delivery's status may stay dead while the replay gets a new one.
        let evidence = IdleWait::new(replay_record.get_last_activity(), "A")
            .without_status()
            .confirm_termination(context, replayed)?;
        return Ok(Verdict::fail("the replay was accepted, but nothing arrived").with_evidence(evidence));
    };
    let summary = format!("the replay arrived after {}", DisplayDuration(delay));
    Ok(match event_id::compare_event_ids(&Vec::from_iter(dead.iter_requests()), replayed.get_first_request(), other) {
        EventIdComparison::Unchanged(id) => Verdict::pass(format!("{summary}, with the same {}", id.location)),
        EventIdComparison::Changed(id) => Verdict::fail(format!("{summary}, but with another {}", id.location)),
        EventIdComparison::Unknown => {
            Verdict::not_applicable(format!("{summary}, but its attempts share no id to compare"))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner() -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_arrivals("exhausted", &[0.0, 1.0, 3.0]);
        runner.history.config.can_replay = true;
        runner
    }

    #[test]
    fn replay_must_keep_the_event_id() {
        build_runner().assert_outcome(Outcome::Pass, "the same header webhook-id");
        build_runner().with_changing_id("replayed").assert_outcome(Outcome::Fail, "another header webhook-id");
    }

    #[test]
    fn missing_replay_fails_unless_the_endpoint_was_disabled() {
        build_runner().with_arrivals("replayed", &[]).assert_outcome(Outcome::Fail, "nothing arrived");
        build_runner()
            .with_arrivals("replayed", &[])
            .with_arrivals("canary", &[])
            .assert_outcome(Outcome::Inconclusive, "disabled");
    }

    #[test]
    fn requires_a_replay_step_and_a_dead_delivery() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "[[replay]]");
        build_runner().without_max_retry_interval().assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn replay_without_a_stable_id_does_not_pass() {
        build_runner().with_changing_id("exhausted").assert_outcome(Outcome::NotApplicable, "no id to compare");
    }
}
