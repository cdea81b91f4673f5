//! Termination of a probe, with the run's canaries as the evidence of liveness.

use std::time::Duration;

use super::idle_threshold::{self, IdleThreshold};
use super::{IdleObserver, Liveness, TerminationEvidence, establish_termination, reported_status};
use crate::context::{CheckContext, Requirement};
use crate::history::{AttemptEndReason, Delivery, History};
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

/// Returns the evidence that no attempt will follow the latest one of `delivery`, or what is required to obtain it.
pub fn confirm_termination(
    context: &CheckContext<'_>,
    delivery: &Delivery,
) -> Result<TerminationEvidence, Inconclusive> {
    if delivery.attempts.is_empty() {
        return Err(context.wait_for(delivery, "the first attempt"));
    }
    establish_termination(context, delivery, &ProbeIdleObserver::new(context, delivery, RunInstant::START)?)
}

/// As [`confirm_termination`], for one event under load, which may have had no attempt. Also returns the control probes
/// that are required.
///
/// `history` holds only those controls, and any event that contradicts a guarantee or a status. `event` may be queued
/// while others are being sent, so the idle period starts no earlier than `busy_until`.
pub fn confirm_termination_under_load(
    history: &History,
    event: &Delivery,
    busy_until: RunInstant,
) -> (Result<TerminationEvidence, Inconclusive>, Vec<Requirement>) {
    let context = CheckContext::new(history, Vec::new());
    let evidence = ProbeIdleObserver::new(&context, event, busy_until)
        .and_then(|observer| establish_termination(&context, event, &observer));
    (evidence, context.into_trace().requirements)
}

struct ProbeIdleObserver<'a, 'h> {
    context: &'a CheckContext<'h>,
    delivery: &'a Delivery,
    started_at: RunInstant,
    /// How the latest attempt ended.
    end_reason: Option<AttemptEndReason>,
}

impl<'a, 'h> ProbeIdleObserver<'a, 'h> {
    fn new(
        context: &'a CheckContext<'h>,
        delivery: &'a Delivery,
        not_before: RunInstant,
    ) -> Result<Self, Inconclusive> {
        let (started_at, end_reason) = match delivery.attempts.last() {
            None => (delivery.triggered_at, None),
            Some(last) => {
                let end = last.end.ok_or_else(|| context.wait_for(delivery, "the attempt to end"))?;
                (end.at + last.response.get_retry_after().unwrap_or_default(), Some(end.reason))
            }
        };
        Ok(Self { context, delivery, started_at: started_at.max(not_before), end_reason })
    }
}

impl IdleObserver for ProbeIdleObserver<'_, '_> {
    fn get_reported_evidence(&self) -> Result<Option<TerminationEvidence>, Inconclusive> {
        reported_status::find_reported_evidence(self.context, self.delivery)
    }

    fn get_idle_threshold(&self) -> Result<IdleThreshold, Inconclusive> {
        if matches!(self.end_reason, Some(AttemptEndReason::SenderHalfClosed | AttemptEndReason::Cancelled)) {
            return Err(Inconclusive::new(
                "the sender may still be waiting for its response",
                "Add a `[status]` step, so that the producer's delivery status can be read.",
            ));
        }
        let threshold = idle_threshold::compute_idle_threshold(self.context, self.delivery)?;
        // A canary bypasses a queue that holds only retries, so time under contention does not count as idle.
        let reached_at =
            self.context.history.get_contended_ranges(self.delivery).skip_duration(self.started_at, threshold.duration);
        Ok(IdleThreshold { duration: threshold.duration.max(reached_at - self.started_at), ..threshold })
    }

    fn wait_for_idle_period(&self, duration: Duration, waiting_for: &str) -> Result<Duration, Inconclusive> {
        let idle_period = self.context.history.get_observed_duration(self.delivery, self.started_at);
        if idle_period >= duration { Ok(idle_period) } else { Err(self.context.wait_for(self.delivery, waiting_for)) }
    }

    fn confirm_liveness(&self, threshold: &IdleThreshold) -> Result<(), Inconclusive> {
        if self.delivery.scenario.may_disable_endpoint() {
            return Ok(());
        }
        match Liveness::from_canaries_since(self.context.history, self.started_at + threshold.duration)? {
            Liveness::Alive => Ok(()),
            Liveness::Down => Err(Inconclusive::new(
                "no further attempt, but later healthy events did not arrive either",
                "Find out whether the producer crashed or disabled the endpoint, then run this check alone with \
                 `--checks`.",
            )),
            Liveness::Unknown => Err(Liveness::request_canary(self.context, self.delivery)),
        }
    }

    fn get_observation_start(&self) -> RunInstant {
        self.delivery.attempts.last().map_or(self.delivery.triggered_at, |last| last.arrived_at)
    }
}
