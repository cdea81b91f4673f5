//! Whether a hanging or failing endpoint affects deliveries to a healthy one.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::time::{DisplayDuration, RunInstant, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "endpoint-isolation",
    title: "A faulty endpoint does not affect a healthy one",
    probe: "One endpoint hangs, then fails, while another is timed: with separate events, and with one event for both.",
    rule: &[
        (Outcome::Pass, "the healthy endpoint gets each event once, at the baseline latency"),
        (
            Outcome::Fail,
            "in two consecutive rounds, the healthy endpoint is delayed, misses the event, or gets a duplicate \
                 when the other is retried",
        ),
        (Outcome::NotApplicable, "there is only one URL, or each event is sent by a command of its own"),
    ],
    basis: "good practice",
    advice: "Queue, send and retry each endpoint's delivery on its own, and free the worker during backoff.",
    evaluate,
};

/// A faulty endpoint, always subscription A, and a healthy one.
#[derive(Clone, Copy)]
struct EndpointPair<'a> {
    fault: ScriptedResponse,
    healthy_subscription: &'a str,
    is_event_shared: bool,
}

enum IsolationViolation<'h> {
    Delayed(Duration),
    Duplicated,
    /// The delivery has had no attempt since the faulty endpoint recovered, at this instant.
    Missed(&'h Delivery, RunInstant),
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if config.is_command_producer {
        return Ok(Verdict::not_applicable("each event is sent by a command of its own"));
    }
    if !config.has_per_probe_urls {
        return Ok(Verdict::missing_precondition(
            "all events go to one URL",
            "`[[subscribe]]`, or `{{url}}` in the trigger,",
        ));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::BesideIdle)?;
    let controls = [context.create_verified_subscription("A")?, context.create_verified_subscription("B")?];
    let mut peers = vec![("B", false)];
    if context.history.is_broadcast {
        peers.push(("B", true));
    } else if config.guarantees.supports_fan_out && config.can_subscribe {
        context.create_subscription("C", Some("A"))?;
        peers.push(("C", true));
    }
    for (healthy_subscription, is_event_shared) in peers {
        for (fault, fault_name) in [(ScriptedResponse::Hang, "hanging"), (ScriptedResponse::Status(500), "failing")] {
            let pair = EndpointPair { fault, healthy_subscription, is_event_shared };
            // One slow delivery may be noise, so a second round must confirm the violation.
            if pair.find_violation(context, 1)?.is_none() {
                continue;
            }
            match pair.find_violation(context, 2)? {
                Some(IsolationViolation::Delayed(delay)) => {
                    return Ok(Verdict::fail(format!(
                        "a healthy endpoint waited {} behind a {fault_name} one",
                        DisplayDuration(delay)
                    ))
                    .with_evidence(format!(
                        "in isolation, an event takes up to {}",
                        DisplayDuration(context.history.get_baseline_latency())
                    )));
                }
                Some(IsolationViolation::Duplicated) if controls.iter().all(|control| control.attempts.len() == 1) => {
                    return Ok(Verdict::fail(format!(
                        "a healthy endpoint got an event again when a {fault_name} one was retried"
                    )));
                }
                Some(IsolationViolation::Missed(event, since)) => {
                    // The status step reads one of the event's two deliveries, and it is not known which.
                    let extra_delay = config.guarantees.timeout.map_or(Duration::ZERO, |timeout| timeout.0);
                    let evidence = IdleWait { extra_delay, ..IdleWait::new(since, "B").without_status() }
                        .confirm_termination(context, event)?;
                    return Ok(Verdict::fail(format!(
                        "a healthy endpoint missed an event that it shared with a {fault_name} one"
                    ))
                    .with_evidence(evidence));
                }
                _ => {}
            }
        }
    }
    Ok(Verdict::pass("a healthy endpoint gets its events at once while another hangs or fails"))
}

impl EndpointPair<'_> {
    fn find_violation<'h>(
        self,
        context: &CheckContext<'h>,
        round: usize,
    ) -> Result<Option<IsolationViolation<'h>>, Inconclusive> {
        let [faulty, healthy_delivery] = self.send_events(context, round)?.map(|event| context.add_evidence(event));
        let started_at = healthy_delivery.triggered_at.max(context.wait_for_arrival(faulty)?);
        let get_delay = |to| context.history.get_unstalled_duration(TimeRange { from: started_at, to });
        let is_on_time = healthy_delivery
            .attempts
            .first()
            .is_some_and(|first| get_delay(first.arrived_at) <= context.get_latency_threshold());
        if !is_on_time {
            context.wait_for_duration(
                started_at,
                context.get_latency_threshold() * 2,
                "the healthy endpoint's event",
            )?;
        } else if self.is_event_shared && self.fault.is_error_status() {
            wait_for_retry(context, faulty)?;
        }
        let cancelled_at = context.execute_action(Action::Cancel(context.get_delivery_id(faulty)))?.get_last_activity();
        if is_on_time {
            return Ok(
                (self.is_event_shared && healthy_delivery.attempts.len() > 1).then_some(IsolationViolation::Duplicated)
            );
        }
        if self.is_event_shared && healthy_delivery.attempts.is_empty() {
            context.wait_for_duration(
                cancelled_at,
                context.get_latency_threshold() * 3,
                "the healthy endpoint's event",
            )?;
            return Ok(self
                .fans_out_without_faults(context)?
                .then_some(IsolationViolation::Missed(healthy_delivery, cancelled_at)));
        }
        Ok(Some(IsolationViolation::Delayed(
            context.wait_for_arrival(healthy_delivery)? - healthy_delivery.triggered_at,
        )))
    }

    /// If this is false, a missed event is a fan-out defect, which `fans-out` reports, and not caused by the fault.
    fn fans_out_without_faults(self, context: &CheckContext<'_>) -> Result<bool, Inconclusive> {
        let to =
            ["A", self.healthy_subscription].map(|name| (name.to_owned(), Script::repeat(ScriptedResponse::OK))).into();
        let send_record =
            context.execute_action(Action::FanOut { label: "shared healthy event".into(), recipients: to })?;
        let [_, healthy_delivery] = context.get_delivery_array(send_record)?;
        if healthy_delivery.attempts.is_empty() {
            context.wait_for_duration(
                send_record.get_last_activity(),
                context.get_latency_threshold() * 3,
                "an event for two healthy endpoints",
            )?;
        }
        Ok(!healthy_delivery.attempts.is_empty())
    }

    fn send_events<'h>(self, context: &CheckContext<'h>, round: usize) -> Result<[&'h Delivery; 2], Inconclusive> {
        let (faulty_script, healthy_script) =
            (Script::with_faults([self.fault; 4]), Script::repeat(ScriptedResponse::OK));
        if self.is_event_shared {
            let to = vec![("A".into(), faulty_script), (self.healthy_subscription.into(), healthy_script)];
            return context.get_delivery_array(context.execute_action(Action::FanOut {
                label: format!("shared event {round} with {}", self.fault),
                recipients: to,
            })?);
        }
        let faulty = context.send_event(&format!("bad endpoint {round}"), "A", faulty_script)?;
        context.wait_for_arrival(faulty)?;
        Ok([
            faulty,
            context.send_event(&format!("beside {} {round}", self.fault), self.healthy_subscription, healthy_script)?,
        ])
    }
}

/// A duplicate would arrive with the retry of `faulty`, so without a retry there is nothing to wait for.
fn wait_for_retry(context: &CheckContext<'_>, faulty: &Delivery) -> Result<(), Inconclusive> {
    match faulty.attempts.get(1) {
        Some(retry) => context.wait_for_duration(retry.arrived_at, context.get_latency_threshold() / 2, "a duplicate"),
        None => match context.query_without_evidence(|context| context.get_retry_outcome(faulty, 0)) {
            Err(pending) if pending.is_pending => Err(pending),
            _ => Ok(()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner() -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_schedule(|event| {
            let is_retried = event.label.ends_with("500 at A");
            if is_retried { vec![0.0, 1.0] } else { vec![0.0] }
        });
        runner.history.config.guarantees.supports_fan_out = true;
        runner
    }

    #[test]
    fn passes_though_one_event_is_slow() {
        build_runner().assert_outcome(Outcome::Pass, "at once");
        build_runner().with_arrivals("beside hang 1", &[2.0]).assert_outcome(Outcome::Pass, "at once");
    }

    #[test]
    fn delay_or_duplicate_fails() {
        build_runner().with_arrivals("beside hang", &[2.0]).assert_outcome(Outcome::Fail, "behind a hanging one");
        build_runner().with_arrivals("beside 500", &[2.0]).assert_outcome(Outcome::Fail, "behind a failing one");
        build_runner().with_arrivals("with 500 at C", &[0.0, 1.0]).assert_outcome(Outcome::Fail, "again");
    }

    #[test]
    fn missing_separate_event_is_inconclusive() {
        build_runner().with_arrivals("beside hang", &[]).assert_outcome(Outcome::Inconclusive, "timed out after");
    }

    #[test]
    fn missed_event_fails_only_with_evidence_and_working_fan_out() {
        build_runner()
            .with_arrivals("with 500 at C", &[])
            .assert_outcome(Outcome::Fail, "missed an event that it shared with a failing one");
        build_runner()
            .with_arrivals("with 500 at C", &[])
            .without_max_retry_interval()
            .assert_outcome(Outcome::Inconclusive, "longest_gap");
        build_runner().with_arrivals("at C", &[]).assert_outcome(Outcome::Pass, "at once");
    }

    #[test]
    fn does_not_apply_with_one_url() {
        let mut runner = build_runner();
        runner.history.config.has_per_probe_urls = false;
        runner.assert_outcome(Outcome::NotApplicable, "[[subscribe]]");
    }
}
