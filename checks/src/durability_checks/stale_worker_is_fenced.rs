//! Whether a worker that has lost its lease can still overwrite the result of the worker that took over.

use std::time::Duration;

use super::event_life::{EventLife, PERSIST_DELAY};
use super::fault_probe::{FaultProbe, MAX_TRY_COUNT};
use super::finding::{add_database_notes, confirm_finding};
use super::{Precondition, find_missing_precondition};
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::history::{Delivery, DeliveryStatus, StatusSample};
use crate::scenario::{Action, ConcurrencyClass, Fault, FaultKind, FaultPoint, FaultPosition, Scenario};
use crate::termination::IdleWait;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "stale-worker-is-fenced",
    title: "A worker that has lost its lease cannot undo a delivery",
    probe: "The process that holds an attempt is suspended until another has delivered the event. It then resumes, \
            and its attempt gets 500.",
    rule: &[
        (
            Outcome::Pass,
            "the event stays delivered, and is not sent again within three of the producer's retry intervals",
        ),
        (Outcome::Warn, "twice, the event is sent again"),
        (Outcome::Fail, "twice, the event's status leaves `delivered`"),
        (
            Outcome::NotApplicable,
            "`durable` is not set under `[promises]`, the target has fewer than two `[[process]]` tables, or no other \
             process takes over within the lease",
        ),
    ],
    basis: "the producer's documented guarantee",
    advice: "Give each claim a token, and record an attempt's result only where the row still has that token.",
    evaluate,
};

/// Covers the jitter of a retry interval.
const RETRY_WAIT_FACTOR: u32 = 3;
const MAX_DISPLAYED_STATEMENTS: usize = 2;
const POINT: FaultPoint = FaultPoint { attempt_count: 1, position: FaultPosition::BeforeResponse };

#[derive(Clone, Copy, PartialEq)]
enum StaleEffect<'h> {
    NoTakeover,
    Fenced,
    Retried,
    StatusChanged(&'h StatusSample),
}

#[derive(Clone, Copy)]
struct Delays {
    /// Time for a delivery to be recorded.
    persist: Duration,
    /// Time for a retry to follow the stale worker's failure.
    retry: Duration,
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if let Some(verdict) = find_missing_precondition(context.history, &[Precondition::Durable, Precondition::Process]) {
        return Ok(verdict);
    }
    if context.history.config.process_names.len() < 2 {
        return Ok(Verdict::missing_precondition("no other worker could take over", "a second `[[process]]`"));
    }
    let life = EventLife::trace_event(context)?;
    let retry_delay = measure_retry_delay(context, &life)?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Last)?;
    let persist_delay = measure_status_delay(context, context.create_verified_subscription("A")?)? * 2 + PERSIST_DELAY;
    let delays = Delays { persist: persist_delay, retry: retry_delay };
    let (mut retried, mut changed) = (Vec::new(), Vec::new());
    for number in 1..=MAX_TRY_COUNT {
        let (probe, effect) = run_probe(context, &life, number, delays)?;
        context.add_evidence(probe.event);
        match effect {
            StaleEffect::NoTakeover if number == 1 => {
                return Ok(Verdict::not_applicable(
                    "no other process took over from the suspended one within its lease",
                ));
            }
            StaleEffect::Fenced if number == 1 => {
                let note = if context.history.config.has_status { "stayed delivered, and " } else { "" };
                let verdict = Verdict::pass(format!(
                    "the event {note}was not sent again within {} of a stale worker's failure",
                    DisplayDuration(delays.retry)
                ));
                return Ok(add_database_notes(context, add_timeline(context, &life, verdict, probe)));
            }
            StaleEffect::NoTakeover | StaleEffect::Fenced => {}
            StaleEffect::Retried => retried.push(probe),
            StaleEffect::StatusChanged(sample) => changed.push((probe, sample)),
        }
        let (verdict, probes) = match (&changed[..], &retried[..]) {
            (&[(first, sample), (second, _)], _) => {
                let summary = format!("a stale worker changed the status of a delivered event to \"{}\"", sample.value);
                (Verdict::fail(summary), [first, second])
            }
            (_, &[first, second]) => {
                (Verdict::warn("a stale worker's failure had a delivered event sent again"), [first, second])
            }
            _ => continue,
        };
        let verdict = confirm_finding(context, add_timeline(context, &life, verdict, probes[0]), probes);
        return Ok(add_database_notes(context, verdict));
    }
    Err(Inconclusive::new(
        "a stale worker's failure affected a delivered event, but further events did not repeat that",
        "Run this check again, alone with `--checks`.",
    ))
}

/// The stale failure counts as the event's first or second, so a control that fails twice shows when it would be retried.
fn measure_retry_delay(context: &CheckContext<'_>, life: &EventLife<'_>) -> Result<Duration, Inconclusive> {
    let mut max_interval = life.retry_interval.unwrap_or_default();
    if life.retry_interval.is_some() {
        let scenario = Scenario::with_failures(2);
        let second_retry = context.query_without_evidence(|context| {
            let control = context.get_delivery(&scenario)?;
            context.get_retry_outcome(control, 0)?;
            context.get_retry_outcome(control, control.attempts.len().min(2) - 1)
        });
        if let RetryOutcome::Retried(interval) = second_retry? {
            max_interval = max_interval.max(interval);
        }
    }
    Ok(max_interval * RETRY_WAIT_FACTOR + context.get_latency_threshold())
}

/// Returns how long after `healthy` was acknowledged its status was `delivered`.
fn measure_status_delay(context: &CheckContext<'_>, healthy: &Delivery) -> Result<Duration, Inconclusive> {
    let acknowledged_at = context.wait_for_response(healthy)?;
    if !context.history.config.has_status {
        return Ok(Duration::ZERO);
    }
    context.execute_action(Action::PollStatus(context.get_delivery_id(healthy)))?;
    let sample = healthy.status_samples.iter().find(|sample| sample.status == DeliveryStatus::Delivered);
    let sample = context.wait_until(sample, acknowledged_at, "the status of a healthy event to be `delivered`")?;
    Ok(sample.responded_at - acknowledged_at)
}

/// Returns once a process is suspended with an attempt in flight.
fn suspend_worker<'h>(context: &CheckContext<'h>, number: usize) -> Result<FaultProbe<'h>, Inconclusive> {
    let fault = Fault { kind: FaultKind::Suspend, point: POINT, is_confirmation: number > 1 };
    let mut reason = "no attempt was held";
    for try_number in 1..=MAX_TRY_COUNT {
        let label =
            format!("event {number}{}", if try_number > 1 { format!(", try {try_number}") } else { String::new() });
        let Some(probe) = FaultProbe::start(context, &label, "A", Scenario::one_500().script, fault)? else { continue };
        let Some(error) = &probe.fault.error else { return Ok(probe) };
        reason = error;
    }
    Err(Inconclusive::new(reason, "Run each worker in the foreground as a `[[process]]`, on Linux."))
}

fn run_probe<'h>(
    context: &CheckContext<'h>,
    life: &EventLife<'_>,
    number: usize,
    delays: Delays,
) -> Result<(FaultProbe<'h>, StaleEffect<'h>), Inconclusive> {
    let config = &context.history.config;
    let (label, probe) = (format!("event {number}"), suspend_worker(context, number)?);
    let (event, event_id) = (probe.event, context.get_delivery_id(probe.event));
    let Some(takeover) = event.attempts.get(1) else {
        // The suspended process may be the one that serves the status and the trigger.
        IdleWait::without_canary(probe.fault.started_at)
            .without_status()
            .with_lease()
            .confirm_termination(context, event)?;
        context.execute_action(Action::Cancel(event_id))?;
        return Ok((probe, StaleEffect::NoTakeover));
    };
    // A stale result that came first would only be overwritten by the takeover's.
    let is_recorded = life.iter_statements().last().is_none_or(|last| {
        let mut later =
            event.statements.iter().filter(|own| own.attempt_count > 1 && Some(own.process) != probe.fault.process);
        later.any(|own| own.key.fingerprint == last.record.key.fingerprint)
    });
    let delay = if is_recorded { delays.persist } else { delays.persist + context.get_latency_threshold() * 3 };
    context.wait_for_duration(takeover.arrived_at, delay, "the delivery to be recorded")?;
    context.execute_action(Action::WatchStatus(event_id))?;
    context.execute_action(Action::EndFault(event_id))?;
    let resumed_at = probe.get_fault_end();
    let is_retried = event.attempts.iter().skip(2).any(|attempt| attempt.arrived_at >= resumed_at);
    let mut changed = find_status_change(event, is_retried);
    if changed.is_none() && !is_retried {
        context.wait_for_duration(resumed_at, delays.retry, "the stale worker's result")?;
        context.deliver_healthy_event(&format!("canary after {label}"), "A")?;
        changed = iter_readable_samples(event).next_back().filter(|last| last.status != DeliveryStatus::Delivered);
        if config.has_status && iter_readable_samples(event).next().is_none() {
            return Err(Inconclusive::new("the event's status could not be read", "Fix the `[status]` step."));
        }
    }
    context.execute_action(Action::Cancel(event_id))?;
    let effect = if is_retried { StaleEffect::Retried } else { StaleEffect::Fenced };
    Ok((probe, changed.map_or(effect, StaleEffect::StatusChanged)))
}

fn iter_readable_samples(event: &Delivery) -> impl DoubleEndedIterator<Item = &StatusSample> {
    event.status_samples.iter().filter(|sample| sample.status != DeliveryStatus::Unreadable)
}

/// A first status other than `delivered` may only show that the takeover is not recorded yet, unless a retry follows.
fn find_status_change(event: &Delivery, is_retried: bool) -> Option<&StatusSample> {
    let is_delivered = |sample: &&StatusSample| sample.status == DeliveryStatus::Delivered;
    iter_readable_samples(event)
        .skip_while(|sample| !is_retried && !is_delivered(sample))
        .find(|sample| !is_delivered(sample))
}

fn add_timeline(context: &CheckContext<'_>, life: &EventLife<'_>, verdict: Verdict, probe: FaultProbe<'_>) -> Verdict {
    let since_fault = |at| DisplayDuration(at - probe.fault.started_at);
    let mut verdict = verdict.with_evidence(probe.fault.describe(&context.history.config));
    if let Some(takeover) = probe.event.attempts.get(1) {
        verdict = verdict
            .with_evidence(format!("after {}, another process delivered the event", since_fault(takeover.arrived_at)));
    }
    verdict =
        verdict.with_evidence(format!("after {}, the process resumed and got 500", since_fault(probe.get_fault_end())));
    let later = probe.event.statements.iter().filter(|statement| {
        let is_step = life.iter_statements().any(|step| step.record.key.fingerprint == statement.key.fingerprint);
        is_step && Some(statement.process) == probe.fault.process && statement.sent_at >= probe.fault.ended_at
    });
    let count = if verdict.outcome.is_finding() { MAX_DISPLAYED_STATEMENTS } else { 0 };
    later
        .take(count)
        .fold(verdict, |verdict, statement| verdict.with_evidence(format!("it then ran: {}", statement.text)))
}
