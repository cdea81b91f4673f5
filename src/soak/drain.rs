//! After the last trigger, waits until each accepted event is classified or waiting can show no more.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use hookproof_checks::Requirement;
use hookproof_checks::history::{AbortReason, DeliveryId, DeliveryStatus, History};

use super::classification::{EventOutcome, classify_event};
use super::context::{POLL_INTERVAL, SoakContext};
use super::event_store::{EventId, EventStore};
use crate::scheduler::{PendingRequirements, RunState, admission, monitor};
use crate::session::{Command, Session};

/// While attempts are closer than this, the producer is working through its queue and nothing is classified.
const MIN_IDLE_PERIOD: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_STATUS_READS: usize = 8;
/// An idle period, a control event and a canary may each take the idle timeout.
const MAX_CONSECUTIVE_TIMEOUTS: u32 = 3;

pub async fn drain_events(context: &SoakContext, session: &mut Session) -> Result<(), AbortReason> {
    let started_at = context.now();
    let (mut next_status_read, mut delay) = (started_at, POLL_INTERVAL);
    loop {
        context.monitor(session, context.sleep_until_next_poll(delay)).await?;
        let idle_period = context.now() - context.events.lock().last_attempt_at.max(started_at);
        if idle_period < MIN_IDLE_PERIOD {
            continue;
        }
        if session.history().config.has_status && context.now() >= next_status_read {
            let read_start = context.now();
            let latest_control = find_latest_control(context, session);
            context.monitor(session, read_statuses(context, latest_control)).await?;
            // At growing intervals, and never so often that reading is most of the producer's work.
            next_status_read = context.now() + (idle_period / 4).max(MIN_IDLE_PERIOD).max(context.now() - read_start);
        }
        let classification_start = context.now();
        context.synchronize(session);
        let Some(requirements) = collect_requirements(session.history(), &context.events.lock()) else { return Ok(()) };
        if idle_period >= (context.idle_timeout + MIN_IDLE_PERIOD) * MAX_CONSECUTIVE_TIMEOUTS {
            return Ok(());
        }
        let state = RunState::new(session.store());
        // A control event may be queued behind the soak's events for as long as those are attempted.
        monitor::find_abort_reason(state).filter(|_| idle_period >= context.idle_timeout).map_or(Ok(()), Err)?;
        let queued = requirements.triggers.into_iter().map(|(scenario, _)| scenario);
        let needs_canary = requirements.needs_canary
            || find_latest_control(context, session).is_none() && has_unreadable_status(&context.events.lock());
        let triggers = queued.chain(admission::choose_canary(state, needs_canary)).map(Command::Trigger);
        let commands: Vec<_> = monitor::cancel_lost_deliveries(state).chain(triggers).collect();
        commands.into_iter().for_each(|command| session.execute(command));
        // Classifying locks the store, which the receiver needs.
        delay = POLL_INTERVAL + (context.now() - classification_start) * 4;
    }
}

/// The control events that classification requires, or `None` once no event is worth waiting for.
fn collect_requirements(history: &History, events: &EventStore) -> Option<PendingRequirements> {
    let (mut merged, mut is_pending) = (PendingRequirements::default(), false);
    for event in events.pending.values() {
        let (outcome, requirements) = classify_event(history, events, &event.delivery);
        is_pending |= matches!(outcome, EventOutcome::Undecided(inconclusive) if inconclusive.is_pending);
        let controls = requirements
            .into_iter()
            .filter(|required| matches!(required, Requirement::Trigger { .. } | Requirement::Canary));
        controls.for_each(|requirement| merged.add_requirement(requirement, history));
    }
    is_pending.then_some(merged)
}

/// A kill may have erased the record of an earlier control event, so its status would say nothing about the step.
fn find_latest_control(context: &SoakContext, session: &Session) -> Option<DeliveryId> {
    let last_restart = context.events.lock().last_restart;
    let controls = session.history().iter_deliveries().rev();
    let mut controls = controls.take_while(|(_, control)| Some(control.triggered_at) >= last_restart).map(|(id, _)| id);
    controls.find(|&id| session.store().get_trigger(id).is_some())
}

fn has_unreadable_status(events: &EventStore) -> bool {
    let mut samples = events.pending.values().filter_map(|event| event.delivery.status_samples.last());
    samples.any(|sample| sample.status == DeliveryStatus::Unreadable)
}

/// Reads the status of each pending event, unless it has had no attempt since a final one.
async fn read_statuses(context: &SoakContext, latest_control: Option<DeliveryId>) {
    let unread: Vec<_> = {
        let events = context.events.lock();
        events
            .pending
            .iter()
            .filter(|(_, event)| event.delivery.find_final_status().is_none())
            .map(|(id, _)| *id)
            .collect()
    };
    stream::iter(unread).for_each_concurrent(MAX_CONCURRENT_STATUS_READS, |event| read_status(context, event)).await;

    // A control event's status shows whether the step itself has failed.
    let needs_control_status = has_unreadable_status(&context.events.lock());
    if needs_control_status
        && let Some(scope) = latest_control.and_then(|control| context.executor.get_delivery_scope(control))
    {
        let sample = context.executor.fetch_status(&scope).await;
        context.events.lock().control_status = Some(sample);
    }
}

async fn read_status(context: &SoakContext, event: EventId) {
    let Some(scope) = context.events.lock().pending.get(&event).and_then(|pending| pending.scope.clone()) else {
        return;
    };
    let sample = context.executor.fetch_status(&scope).await;
    if let Some(pending) = context.events.lock().pending.get_mut(&event) {
        // Only the latest two are stored, which bounds memory.
        let samples = &mut pending.delivery.status_samples;
        *samples = samples.pop().into_iter().chain([sample]).collect();
    }
}
