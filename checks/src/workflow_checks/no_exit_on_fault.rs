//! Whether a fault of one connection ends the producer's process.
//!
//! The faults are those of other checks. An exit ends the run, which then goes on for this check alone, with each fault
//! by itself: see [`History::after_exit`].

use std::fmt;
use std::time::Duration;

use crate::check::Check;
use crate::context::{CheckContext, RUN_ALONE_HINT};
use crate::history::{AbortReason, Delivery, History, ProcessRestart};
use crate::scenario::{Action, ConcurrencyClass, Scenario, Script, ScriptedResponse};
use crate::time::{RunInstant, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-exit-on-fault",
    title: "A socket fault does not end the process",
    probe: "A reset, a close, a reset after the status line, a truncated body, a refused connection and no response. \
            If a `[[process]]` exits, it is restarted, each fault is tried alone, and one that it exits on is repeated.",
    rule: &[
        (Outcome::Pass, "no process exits, or none does so twice on one fault"),
        (Outcome::Fail, "a process exits again on the same fault"),
        (Outcome::Inconclusive, "it exits after a healthy event too, or SIGKILL ends it"),
        (Outcome::NotApplicable, "there is no `[[process]]`"),
    ],
    basis: "good practice",
    advice: "Handle the errors of the request, of the response and of its body, also where no caller awaits them.",
    evaluate,
};

const ISOLATION_WORKFLOW: &str = "no-exit-on-fault, each fault alone";
const CONFIRMATION_WORKFLOW: &str = "no-exit-on-fault, repeated";
/// A process may go on for seconds after its error, while it prints a backtrace or runs its shutdown hooks.
const EXIT_DELAY: Duration = Duration::from_secs(5);
const CLOSED_PORT_MARGIN: Duration = Duration::from_millis(500);
/// The hang is last, because it takes longest.
const FAULTS: [SocketFault; 6] = [
    SocketFault::Response(ScriptedResponse::Reset),
    SocketFault::Response(ScriptedResponse::Close),
    SocketFault::Response(ScriptedResponse::ResetAfterStatus),
    SocketFault::Response(ScriptedResponse::Truncate),
    SocketFault::Refusal,
    SocketFault::Response(ScriptedResponse::Hang),
];

#[derive(Clone, Copy)]
enum SocketFault {
    Response(ScriptedResponse),
    Refusal,
}

impl fmt::Display for SocketFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response(response) => write!(f, "the fault `{response}`"),
            Self::Refusal => f.write_str("a refused connection"),
        }
    }
}

/// A library may repeat a request once by itself after a reset or a close, so those come twice.
fn build_script(response: ScriptedResponse) -> Script {
    let count = if matches!(response, ScriptedResponse::Reset | ScriptedResponse::Close) { 2 } else { 1 };
    Script::with_faults(vec![response; count])
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    if !history.config.has_process {
        return Ok(Verdict::missing_precondition("hookproof watches only a producer that it started", "`[[process]]`"));
    }
    if let Some(after_exit) = &history.after_exit {
        let verdict = CHECK.get_verdict(after_exit);
        return Ok(match &history.abort_reason {
            Some(AbortReason::ProducerExited(exit)) => verdict.with_evidence(format!("the first exit: {exit}")),
            _ => verdict,
        });
    }
    if history.config.restarts_exited_processes {
        return find_cause_of_exit(context);
    }
    let responses = FAULTS.into_iter().filter_map(|fault| match fault {
        SocketFault::Response(response) => Some(response),
        SocketFault::Refusal => None,
    });
    let waits: Vec<_> = responses.map(|response| wait_for_probe(context, response)).collect();
    waits.into_iter().collect::<Result<(), _>>()?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Exclusive)?;
    context.create_verified_subscription("A")?;
    let mut others = history.workflows.iter().filter(|workflow| workflow.name != CHECK.id);
    // Another check may have had a connection refused already.
    if !others.any(|workflow| workflow.actions.iter().any(|record| record.action == Action::OpenPort)) {
        inject_fault(context, SocketFault::Refusal, "A")?;
        context.deliver_healthy_event("after the faults", "A")?;
    }
    match &history.abort_reason {
        Some(reason @ AbortReason::ProducerExited(_)) => Err(Inconclusive::new(reason.to_string(), reason.get_hint())),
        _ => Ok(Verdict::pass(format!("no process exited on any of {} socket faults", FAULTS.len()))),
    }
}

fn wait_for_probe(context: &CheckContext<'_>, response: ScriptedResponse) -> Result<(), Inconclusive> {
    let probe = context.get_delivery(&Scenario::plain(build_script(response)))?;
    let (history, first) = (context.history, &probe.attempts[0]);
    let is_waiting = first.end.is_none() && probe.cancelled_at.is_none();
    if is_waiting && history.get_observed_duration(probe, first.arrived_at) < history.config.idle_timeout.duration {
        return Err(context.wait_for(probe, "the attempt to end"));
    }
    Ok(())
}

fn find_cause_of_exit(context: &CheckContext<'_>) -> EvaluationResult {
    context.start_workflow(ISOLATION_WORKFLOW, ConcurrencyClass::Exclusive)?;
    let mut candidate_faults = Vec::new();
    for fault in FAULTS {
        let is_hang = matches!(fault, SocketFault::Response(ScriptedResponse::Hang));
        if (candidate_faults.is_empty() || !is_hang)
            && context.query_without_evidence(|context| find_exit(context, fault, Duration::ZERO))?.is_some()
        {
            candidate_faults.push(fault);
        }
    }
    if !candidate_faults.is_empty() {
        context.end_workflow(ISOLATION_WORKFLOW);
        context.start_workflow(CONFIRMATION_WORKFLOW, ConcurrencyClass::Exclusive)?;
    }
    let mut causes = Vec::new();
    for fault in candidate_faults {
        causes.extend(find_exit(context, fault, EXIT_DELAY)?.map(|exit| (fault.to_string(), exit)));
    }
    let Some((_, exit)) = causes.first() else {
        return Ok(Verdict::pass(format!(
            "a process exited, but none of {} socket faults makes it do so again",
            FAULTS.len()
        )));
    };
    let name = context.history.config.get_process_name(exit.process);
    let summary =
        format!("{name} exits on {}", causes.iter().map(|(fault, _)| fault.as_str()).collect::<Vec<_>>().join(", "));
    if causes.iter().all(|(_, exit)| exit.was_killed) {
        return Err(Inconclusive::new(
            format!("{summary}, but by SIGKILL, which comes from outside"),
            "Find out what kills it, such as a limit on its memory.",
        ));
    }
    Ok(Verdict::fail(summary).with_evidence("it was restarted, and exited again when the fault was repeated alone"))
}

/// Injects `fault` on a new subscription, and returns the exit that follows. The process must first outlast a healthy
/// event by `control_delay`.
fn find_exit<'h>(
    context: &CheckContext<'h>,
    fault: SocketFault,
    control_delay: Duration,
) -> Result<Option<&'h ProcessRestart>, Inconclusive> {
    let name = fault.to_string();
    let healthy_at = context.wait_for_response(context.create_verified_subscription(&name)?)?;
    if restart_exited_process(context, &format!("before {name}"), healthy_at, control_delay)?.is_some() {
        return Err(Inconclusive::new(
            "a process exits after a healthy event too",
            "Find out why the producer ended. A `[[process]]` must run in the foreground until it is stopped.",
        ));
    }
    let (event, ended_at) = inject_fault(context, fault, &name)?;
    context.wait_for_duration(ended_at, context.get_latency_threshold(), "the process to react")?;
    // A retry after the restart gets 200, so that it can't be taken for the next fault.
    context.execute_action(Action::Cancel(context.get_delivery_id(context.add_evidence(event))))?;
    match restart_exited_process(context, &format!("after {name}"), ended_at, Duration::ZERO)? {
        None => restart_exited_process(context, &format!("long after {name}"), ended_at, EXIT_DELAY),
        exit => Ok(exit),
    }
}

/// Returns the event, and when its fault ended.
fn inject_fault<'h>(
    context: &CheckContext<'h>,
    fault: SocketFault,
    subscription: &str,
) -> Result<(&'h Delivery, RunInstant), Inconclusive> {
    let SocketFault::Response(response) = fault else {
        context.execute_action(Action::ClosePort)?;
        let (record, event) = context.try_send_healthy_event(&fault.to_string(), subscription)?;
        let history = context.history;
        let delay = (history.get_baseline_latency() + history.estimate_polling_interval()) * 2 + CLOSED_PORT_MARGIN;
        context.wait_for_duration(record.get_last_activity(), delay, "an attempt at the closed port")?;
        return Ok((event, context.execute_action(Action::OpenPort)?.get_last_activity()));
    };
    // The trigger fails if the process exits before it has responded.
    let action = Action::Send {
        label: fault.to_string(),
        recipient: subscription.into(),
        script: build_script(response),
        count: 1,
    };
    let [event] = context.get_delivery_array(context.try_execute_action(action)?)?;
    let arrived_at = context.wait_for_arrival(event)?;
    if event.attempts[0].end.is_none() {
        context.wait_for_duration(arrived_at, context.history.config.idle_timeout.duration, "the attempt to end")?;
    }
    if let Some(reason) = &event.invalidation.as_ref().filter(|_| !event.was_lost()) {
        return Err(Inconclusive::new(format!("{fault} could not be injected: {reason}"), RUN_ALONE_HINT));
    }
    Ok((event, event.attempts[0].get_last_activity()))
}

fn restart_exited_process<'h>(
    context: &CheckContext<'h>,
    label: &str,
    since: RunInstant,
    extra_delay: Duration,
) -> Result<Option<&'h ProcessRestart>, Inconclusive> {
    context.wait_for_duration(since, context.get_latency_threshold() + extra_delay, "the process to react")?;
    let record = context.execute_action(Action::RestartExited { label: label.into() })?;
    Ok(find_restart(context.history, TimeRange { from: record.started_at, to: record.get_last_activity() }))
}

fn find_restart(history: &History, range: TimeRange) -> Option<&ProcessRestart> {
    history.restarts.iter().find(|restart| range.from <= restart.at && restart.at <= range.to)
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::testing::{assert_verdict, build_delivery, build_run};

    /// `exits` gets the label of each look for an exit, and how many exits there have been.
    fn build_runner(exits: fn(&str, usize) -> bool, was_killed: bool) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_exits(exits, was_killed);
        (runner.history.config.has_process, runner.history.config.restarts_exited_processes) = (true, true);
        runner
    }

    #[test]
    fn run_without_an_exit_passes() {
        let mut runner = FakeRunner::new(&CHECK);
        runner.history.config.has_process = true;
        let scripts = ["reset,reset,200", "close,close,200", "reset-after-status,200", "truncate,200", "hang,200"];
        runner.history.deliveries.extend(scripts.map(|script| build_delivery(script, &[])));
        let history = runner.assert_outcome(Outcome::Pass, "no process exited");
        let abort_reason = Some(AbortReason::ProducerExited("it exited".into()));
        assert_verdict(&CHECK, &History { abort_reason, ..history }, Outcome::Inconclusive, "process ended");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "[[process]]");
    }

    #[test]
    fn second_exit_on_one_fault_fails_the_run_that_it_ended() {
        let after_exit = build_runner(|label, _| label == "after a refused connection", false)
            .assert_outcome(Outcome::Fail, "exits on a refused connection");
        let mut history = History { after_exit: Some(Box::new(after_exit)), ..build_run([]) };
        history.config.has_process = true;
        assert_verdict(&CHECK, &history, Outcome::Fail, "exited again");
    }

    #[test]
    fn slow_exit_is_attributed_to_its_fault() {
        build_runner(|label, _| label == "long after the fault `reset`", false)
            .assert_outcome(Outcome::Fail, "exits on the fault `reset`");
    }

    #[test]
    fn exit_that_does_not_repeat_passes() {
        build_runner(|_, _| false, false).assert_outcome(Outcome::Pass, "none of 6");
        build_runner(|label, count| label == "after the fault `reset`" && count == 0, false)
            .assert_outcome(Outcome::Pass, "again");
    }

    #[test]
    fn sigkill_and_an_exit_without_a_fault_are_inconclusive() {
        build_runner(|label, _| label == "after the fault `close`", true)
            .assert_outcome(Outcome::Inconclusive, "SIGKILL");
        build_runner(|_, _| true, false).assert_outcome(Outcome::Inconclusive, "after a healthy event too");
    }
}
