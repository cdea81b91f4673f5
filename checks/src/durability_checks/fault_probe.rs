//! Sends one event, and injects one fault when it reaches a point.

use super::canaries::send_canaries;
use super::event_life::PERSIST_DELAY;
use crate::context::CheckContext;
use crate::history::{Delivery, InjectedFault};
use crate::scenario::{Action, Fault, Script};
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

/// How many events are sent for a point before it counts as not reached, or a finding as not confirmed.
pub const MAX_TRY_COUNT: usize = 3;

#[derive(Clone, Copy)]
pub struct FaultProbe<'h> {
    pub event: &'h Delivery,
    pub fault: &'h InjectedFault,
    /// Its trigger succeeded, at once or when it was repeated.
    pub is_accepted: bool,
}

impl<'h> FaultProbe<'h> {
    /// Returns once `fault` has been injected, or `None` if the event did not reach its point.
    pub fn start(
        context: &CheckContext<'h>,
        label: &str,
        subscription: &str,
        script: Script,
        fault: Fault,
    ) -> Result<Option<Self>, Inconclusive> {
        let action = Action::Trace { label: label.into(), recipient: subscription.into(), script, fault: Some(fault) };
        let record = context.try_execute_action(action)?;
        let [event] = context.get_delivery_array(record)?;
        if let Some(fault) = &event.fault {
            return Ok(Some(Self { event, fault, is_accepted: record.error.is_none() }));
        }
        // A trigger may fail because an earlier fault has reset its connection, or has made its process exit.
        let passed_at = record.error.as_ref().map(|_| record.get_last_activity()).or(event.get_acknowledgement_time());
        let passed_at = context.wait_until(passed_at, event.triggered_at, "a delivery")?;
        context.wait_for_duration(passed_at, PERSIST_DELAY, "the delivery to be recorded")?;
        context.execute_action(Action::EndTrace(Some(context.get_delivery_id(event))))?;
        if record.error.is_some() {
            send_canaries(context, label, passed_at, subscription)?;
        }
        Ok(None)
    }

    /// As [`Self::start`], and returns once the fault is over. A fault that could not be injected gives `None`.
    pub fn run(
        context: &CheckContext<'h>,
        label: &str,
        subscription: &str,
        script: Script,
        fault: Fault,
    ) -> Result<Option<Self>, Inconclusive> {
        let Some(probe) = Self::start(context, label, subscription, script, fault)? else { return Ok(None) };
        probe.fault.ended_at.ok_or_else(|| context.build_workflow_wait("the fault to end"))?;
        context.execute_action(Action::EndTrace(Some(context.get_delivery_id(probe.event))))?;
        if probe.fault.error.is_some() {
            context.wait_until(probe.event.get_acknowledgement_time(), probe.get_fault_end(), "a delivery")?;
        }
        Ok(probe.fault.error.is_none().then_some(probe))
    }

    pub fn get_label(self) -> &'h str {
        self.event.label.as_deref().unwrap_or_default()
    }

    pub fn get_fault_end(self) -> RunInstant {
        self.fault.ended_at.unwrap_or(self.fault.started_at)
    }
}

/// The label of an event for the point at `point_index`.
pub fn format_label(point_index: usize, try_index: usize) -> String {
    format!("point {}, event {}", point_index + 1, try_index + 1)
}

/// Appends to `location` the error, if there was one, that kept the first event for a point from its fault.
pub fn describe_unreached_point(context: &CheckContext<'_>, point_index: usize, location: String) -> String {
    let label = format_label(point_index, 0);
    let mut records = context.get_workflow().into_iter().flat_map(|(_, workflow)| &workflow.actions);
    let error = records
        .find(|record| matches!(&record.action, Action::Trace { label: own, .. } if *own == label))
        .and_then(|record| {
            let fault_error =
                context.get_deliveries(record).first().and_then(|event| event.fault.as_ref()?.error.as_ref());
            fault_error.or(record.error.as_ref())
        });
    error.map_or(location.clone(), |error| format!("{location} ({})", error.trim_end()))
}
