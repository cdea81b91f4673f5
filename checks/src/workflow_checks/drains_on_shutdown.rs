//! Whether accepted events survive an orderly stop of the producer.

use super::arrival::CONTROL;
use super::backlog::{find_loss, get_completion_time, is_delivered};
use super::burst::Burst;
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{ActionRecord, Delivery, DeliveryStatus, ObservationKind};
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::termination::{IdleWait, TerminationEvidence};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "drains-on-shutdown",
    title: "An accepted event survives SIGTERM",
    probe: "One event waits for its retry, and eight get slow responses. The process that sends them gets SIGTERM with \
            its whole group, has 30 s to exit, and is started again.",
    rule: &[
        (Outcome::Pass, "each event gets a complete 2xx, before the exit or after the restart"),
        (Outcome::Warn, "an event is marked as dead or, without `durable`, only the waiting retry is lost"),
        (Outcome::Fail, "an accepted event is lost"),
        (Outcome::Inconclusive, "the process had to be killed, and `durable` is not set"),
        (
            Outcome::NotApplicable,
            "neither `durable` nor `drains_on_shutdown` is set under `[promises]`, or hookproof did not start the producer",
        ),
    ],
    basis: "the producer's documented guarantee",
    advice: "On SIGTERM stop accepting events, then finish or store each delivery that is in flight or queued.",
    evaluate,
};

const EVENT_COUNT: usize = 8;
const LOST_RETRY: &str = "an event that was waiting for its retry at SIGTERM is not delivered";

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (history, guarantees) = (context.history, &context.history.config.guarantees);
    if !guarantees.durable && !guarantees.drains_on_shutdown {
        let setting = "`drains_on_shutdown = true` or `durable = true` under `[promises]`";
        return Ok(Verdict::missing_precondition("an orderly stop is not guaranteed", setting));
    }
    if !history.config.has_process {
        return Ok(Verdict::missing_precondition("hookproof stops only a producer that it started", "`[[process]]`"));
    }
    let is_retrying = context.query_without_evidence(CheckContext::is_known_to_retry)?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Last)?;
    context.create_verified_subscription("A")?;
    let in_backoff = is_retrying.then(|| fail_one_event(context)).transpose()?;
    let script = Script::with_faults([ScriptedResponse::Slow(context.get_safe_response_delay())]);
    let burst = Burst::send_events(context, "at the shutdown", "A", script, EVENT_COUNT)?;
    context.wait_until(burst.get_arrival_times().first(), burst.trigger_range.to, "the first attempt")?;
    let shutdown = context.execute_action(Action::Shutdown)?;
    let canary_subscription = restore_subscription(context)?;
    let was_pending = |event: &&&Delivery| get_completion_time(event).is_none_or(|at| at > shutdown.started_at);
    let pending_count = burst.events.iter().filter(was_pending).count();
    if pending_count == 0 {
        return Err(Inconclusive::new(
            "every event was delivered before the signal could be sent",
            "Use a trigger that returns once its event is accepted, and does not wait for the delivery.",
        ));
    }
    let events = Vec::from_iter(burst.events.iter().copied().chain(in_backoff));
    let was_killed = has_outlasted_grace_period(context, shutdown);
    if was_killed && !guarantees.durable {
        return Err(Inconclusive::new(
            "the process was still running 30 s after SIGTERM, and was killed",
            "Start the producer without a wrapper that ignores the signal, and let its drain end within 30 s.",
        ));
    }
    let loss = find_loss(context, &events, shutdown.get_last_activity(), is_delivered, |event, idle_since| {
        let idle_wait = IdleWait::new(idle_since, canary_subscription);
        match guarantees.durable {
            true => idle_wait.with_unknown_lease(history).confirm_termination_after_crash(context, event),
            false => idle_wait.confirm_termination(context, event),
        }
    })?;
    let stop = match was_killed {
        true => "the process ignored SIGTERM for 30 s, and was killed".to_owned(),
        false => format!(
            "the stop and the restart took {}",
            DisplayDuration(shutdown.get_last_activity() - shutdown.started_at)
        ),
    };
    let Some(loss) = loss else {
        let was_queued =
            |event: &&&Delivery| event.attempts.first().is_none_or(|first| first.arrived_at > shutdown.started_at);
        let queued_count = burst.events.iter().filter(was_queued).count();
        let states = format!("{} in flight and {queued_count} queued", pending_count - queued_count);
        return Ok(Verdict::pass(format!(
            "all {pending_count} events that were pending at SIGTERM are delivered: {states}"
        ))
        .with_evidence(stop));
    };
    let lost_count = burst.events.iter().filter(|event| !is_delivered(event)).count();
    let count = format!("{lost_count} of {pending_count} events that were pending at SIGTERM");
    let verdict = match loss.evidence {
        // A drain can't be expected to outwait every retry interval, but a durable queue keeps the retry.
        TerminationEvidence::Status { state: DeliveryStatus::Dead, .. } if lost_count == 0 => Verdict::warn(LOST_RETRY),
        _ if lost_count == 0 => {
            if guarantees.durable {
                Verdict::fail(LOST_RETRY)
            } else {
                Verdict::warn(LOST_RETRY)
            }
        }
        TerminationEvidence::Status { state: DeliveryStatus::Dead, .. } => {
            Verdict::warn(format!("{count} are not delivered, and the first is marked as dead"))
        }
        _ => Verdict::fail(format!("{count} are lost")),
    };
    Ok(verdict.with_evidence(loss.evidence).with_evidence(stop))
}

/// Returns an event that has failed once. Its subscription is its own, so that it holds back no other in an ordered queue.
fn fail_one_event<'h>(context: &CheckContext<'h>) -> Result<&'h Delivery, Inconclusive> {
    context.create_verified_subscription("B")?;
    let event = context.send_event("in backoff", "B", Script::with_faults([ScriptedResponse::Status(500)]))?;
    context.wait_for_response(event).map(|_| event)
}

fn has_outlasted_grace_period(context: &CheckContext<'_>, shutdown: &ActionRecord) -> bool {
    let mut observations = context.history.iter_observations(shutdown.started_at);
    observations
        .any(|record| record.kind == ObservationKind::GracePeriodExpired && record.at <= shutdown.get_last_activity())
}

/// Returns the name of a new subscription. A producer that is not durable may have forgotten its `[[setup]]`, which
/// later checks need too. That is repeated only if an event does not arrive, as it might subscribe a second time.
fn restore_subscription(context: &CheckContext<'_>) -> Result<&'static str, Inconclusive> {
    const RESTORED: &str = "after the setup";
    let config = &context.history.config;
    if config.guarantees.durable || !config.has_setup {
        return context.create_subscription(CONTROL, None).map(|()| CONTROL);
    }
    let subscribe = Action::Subscribe { name: CONTROL.into(), shares_topic_with: None, granted_rate: None };
    if context.find_action(&Action::RepeatSetup).is_none() && context.try_execute_action(subscribe)?.error.is_none() {
        let (_, event) = context.try_send_healthy_event("after the restart", CONTROL)?;
        if !event.attempts.is_empty() {
            return Ok(CONTROL);
        }
        if !event.was_lost() {
            context.wait_for_duration(
                event.triggered_at,
                context.get_latency_threshold() * 3,
                "an event after the restart",
            )?;
        }
    }
    context.execute_action(Action::RepeatSetup)?;
    context.create_subscription(RESTORED, None).map(|()| RESTORED)
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    fn build_runner(arrivals: &'static [f64]) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_retries(2.0).with_arrivals("at the shutdown", arrivals);
        (runner.history.config.guarantees.drains_on_shutdown, runner.history.config.has_process) = (true, true);
        runner
    }

    fn abort_requests(runner: FakeRunner) -> FakeRunner {
        runner.with_requests_aborted_by(Action::Shutdown)
    }

    #[test]
    fn drained_and_redelivered_events_pass() {
        build_runner(&[0.0]).assert_outcome(Outcome::Pass, "8 in flight and 0 queued");
        abort_requests(build_runner(&[0.0, 3.0])).assert_outcome(Outcome::Pass, "all 8 events");
    }

    #[test]
    fn aborted_and_queued_events_that_never_return_fail() {
        abort_requests(build_runner(&[0.0])).assert_outcome(Outcome::Fail, "8 of 8 events");
        build_runner(&[])
            .with_schedule(|event| if (5..11).contains(&event.index) { vec![] } else { event.list_attempts(2.0) })
            .assert_outcome(Outcome::Fail, "6 of 8 events");
        abort_requests(build_runner(&[0.0]))
            .without_max_retry_interval()
            .assert_outcome(Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn lost_retry_fails_only_a_durable_producer() {
        let build = || build_runner(&[0.0]).with_arrivals("in backoff", &[0.0]);
        build().assert_outcome(Outcome::Warn, "waiting for its retry");
        let mut runner = build();
        runner.history.config.guarantees.durable = true;
        runner.assert_outcome(Outcome::Fail, "waiting for its retry");
    }

    #[test]
    fn kill_after_the_grace_period_is_inconclusive() {
        abort_requests(build_runner(&[0.0]))
            .with_observations(|action, _| (*action == Action::Shutdown).then_some(ObservationKind::GracePeriodExpired))
            .assert_outcome(Outcome::Inconclusive, "still running 30 s after SIGTERM");
    }

    #[test]
    fn setup_is_repeated_only_if_the_producer_has_forgotten_it() {
        for (arrivals, is_repeated) in [(&[0.0][..], false), (&[], true)] {
            let mut runner = build_runner(&[0.0]).with_arrivals("after the restart", arrivals);
            runner.history.config.has_setup = true;
            let history = runner.assert_outcome(Outcome::Pass, "all 8 events");
            assert_eq!(
                history.workflows[0].actions.iter().any(|record| record.action == Action::RepeatSetup),
                is_repeated
            );
        }
    }

    #[test]
    fn requires_a_guarantee() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "drains_on_shutdown = true");
    }
}
