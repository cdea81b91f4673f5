//! Observes whether the producer recovers from a fault: later events must be delivered, and so must every accepted one.

use std::time::Duration;

use super::canaries::{is_acknowledged_by, send_canaries};
use super::event_life::PERSIST_DELAY;
use super::fault_probe::FaultProbe;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::scenario::Action;
use crate::termination::{IdleWait, TerminationEvidence};
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

pub enum Loss<'h> {
    /// An accepted `event` was never delivered, and later ones were. It is the probe's, or a canary.
    Event { event: &'h Delivery, evidence: TerminationEvidence },
    /// No event was delivered within this time of the fault.
    DeliveryStopped(Duration),
}

/// The producer has delivered a canary after a fault.
pub struct Resumption<'h> {
    pub at: RunInstant,
    /// The probe's event and the canaries, if their triggers succeeded.
    accepted_events: Vec<&'h Delivery>,
}

/// Returns the loss if delivery does not resume. The events of a loss are cancelled, so that a restart cannot change
/// their records.
pub fn wait_for_resumption<'h>(
    context: &CheckContext<'h>,
    probe: FaultProbe<'h>,
    subscription: &str,
) -> Result<Result<Resumption<'h>, Loss<'h>>, Inconclusive> {
    let canaries = send_canaries(context, probe.get_label(), probe.get_fault_end(), subscription)?;
    let Some(at) = canaries.iter().filter_map(|canary| canary.event.get_acknowledgement_time()).min() else {
        let last = canaries.last().map_or(probe.event, |canary| canary.event);
        IdleWait::without_canary(last.triggered_at).without_status().with_lease().confirm_termination(context, last)?;
        let mut observed_until = last.triggered_at;
        for event in canaries.iter().map(|canary| canary.event).chain([probe.event]) {
            observed_until = context.execute_action(Action::Cancel(context.get_delivery_id(event)))?.started_at;
        }
        return Ok(Err(Loss::DeliveryStopped(observed_until - probe.get_fault_end())));
    };
    if !probe.is_accepted && probe.event.get_acknowledgement_time().is_none() {
        // It may have been stored nonetheless, and its statements must not count for the next event.
        context.wait_for_duration(at, PERSIST_DELAY, "the queue to drain")?;
    }
    let accepted_canaries = canaries.iter().filter(|canary| canary.is_accepted).map(|canary| canary.event);
    let accepted_events = probe.is_accepted.then_some(probe.event).into_iter().chain(accepted_canaries).collect();
    Ok(Ok(Resumption { at, accepted_events }))
}

impl<'h> Resumption<'h> {
    pub fn get_last_acknowledgement(&self) -> RunInstant {
        self.accepted_events.iter().filter_map(|event| event.get_acknowledgement_time()).fold(self.at, RunInstant::max)
    }

    /// Whether a restart at `restarted_at` may be what made the producer deliver the events.
    pub fn may_be_rescued_by(&self, restarted_at: RunInstant) -> bool {
        self.at < restarted_at && restarted_at <= self.get_last_acknowledgement()
    }

    /// Whether every accepted event is delivered within `delay` of the resumption.
    pub fn is_delivered_within(&self, context: &CheckContext<'h>, delay: Duration) -> Result<bool, Inconclusive> {
        if self.accepted_events.iter().all(|event| is_acknowledged_by(event, self.at + delay)) {
            return Ok(true);
        }
        context.wait_for_duration(self.at, delay, "the event to be delivered").map(|()| false)
    }

    /// Returns an accepted event that is not delivered, although no fault has followed `since`.
    pub fn find_lost_event(
        &self,
        context: &CheckContext<'h>,
        since: RunInstant,
        subscription: &str,
    ) -> Result<Option<Loss<'h>>, Inconclusive> {
        let Some(&event) = self.accepted_events.iter().find(|event| event.get_acknowledgement_time().is_none()) else {
            return Ok(None);
        };
        // A producer may record a delivery as done just before it sends it.
        context.wait_for_duration(since, context.get_latency_threshold(), "the event to be delivered")?;
        let evidence = IdleWait::new(since, subscription).with_lease().confirm_termination(context, event)?;
        context.execute_action(Action::Cancel(context.get_delivery_id(event)))?;
        Ok(Some(Loss::Event { event, evidence }))
    }
}
