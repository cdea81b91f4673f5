//! Termination within a workflow, where an event may have had no attempt.

use std::time::Duration;

use super::idle_threshold::{self, IdleThreshold};
use super::{IdleObserver, TerminationEvidence, establish_termination, reported_status};
use crate::context::{CheckContext, RUN_ALONE_HINT};
use crate::history::{Delivery, DeliveryStatus, History};
use crate::scenario::Action;
use crate::time::{DisplayDuration, RunInstant};
use crate::verdict::Inconclusive;

/// The parameters of a wait for an idle period.
#[derive(Clone, Copy)]
pub struct IdleWait<'a> {
    pub since: RunInstant,
    /// A delay that a correct producer may add to its maximum retry interval.
    pub extra_delay: Duration,
    /// Whether the producer's status or exit code applies to the awaited request.
    pub uses_status: bool,
    /// Whether the awaited request may follow only once a lease has expired.
    pub awaits_lease: bool,
    /// The subscription at which a later healthy event must arrive.
    pub canary_subscription: Option<&'a str>,
}

impl<'a> IdleWait<'a> {
    pub fn new(since: RunInstant, canary_subscription: &'a str) -> Self {
        Self { canary_subscription: Some(canary_subscription), ..Self::without_canary(since) }
    }

    /// For a caller that shows by other means that the producer can deliver.
    pub fn without_canary(since: RunInstant) -> Self {
        Self { since, extra_delay: Duration::ZERO, uses_status: true, awaits_lease: false, canary_subscription: None }
    }

    pub fn with_lease(self) -> Self {
        Self { awaits_lease: true, ..self }
    }

    /// A delivery that was in flight is retried when its lease expires. Unless `lease` is guaranteed, this waits one
    /// idle timeout longer than the guaranteed retry interval.
    pub fn with_unknown_lease(self, history: &History) -> Self {
        match history.config.guarantees.has_retry_interval() {
            true => Self { extra_delay: history.config.idle_timeout.duration, ..self },
            false => self,
        }
    }

    pub fn without_status(self) -> Self {
        Self { uses_status: false, ..self }
    }

    /// Returns the evidence that `delivery` will have no further attempt, or what is required to obtain it.
    pub fn confirm_termination(
        self,
        context: &CheckContext<'_>,
        delivery: &Delivery,
    ) -> Result<TerminationEvidence, Inconclusive> {
        let since = delivery.attempts.last().map_or(self.since, |last| last.get_last_activity().max(self.since));
        if let Some(reason) = &delivery.invalidation.as_ref().filter(|_| !delivery.was_lost()) {
            return Err(Inconclusive::new(reason.to_string(), RUN_ALONE_HINT));
        }
        establish_termination(
            context,
            delivery,
            &WorkflowIdleObserver { idle_wait: Self { since, ..self }, context, delivery },
        )
    }

    /// As [`Self::confirm_termination`], for a delivery that a killed process had claimed. Unless `lease` is
    /// guaranteed, it may be far longer than any retry interval, so a guarantee does not override a pending status.
    pub fn confirm_termination_after_crash(
        self,
        context: &CheckContext<'_>,
        delivery: &Delivery,
    ) -> Result<TerminationEvidence, Inconclusive> {
        if context.history.config.guarantees.lease.is_some() {
            return Self { extra_delay: Duration::ZERO, ..self.with_lease() }.confirm_termination(context, delivery);
        }
        let evidence = self.confirm_termination(context, delivery)?;
        let idle_timeout = context.history.config.idle_timeout;
        let last_readable = delivery.status_samples.iter().rfind(|sample| sample.status != DeliveryStatus::Unreadable);
        let Some(pending) = last_readable.filter(|sample| sample.status == DeliveryStatus::Pending) else {
            return Ok(evidence);
        };
        context.wait_for_duration(self.since, idle_timeout.duration, "a lease to expire")?;
        match evidence {
            TerminationEvidence::Guarantee { .. } if !idle_timeout.is_explicit && context.history.warp.is_none() => {
                let reason = format!(
                    "nothing arrived in {}, but the delivery's status is still \"{}\"",
                    DisplayDuration(idle_timeout.duration),
                    pending.value
                );
                let inconclusive = Inconclusive::from_long_wait(
                    reason,
                    "Wait longer than its lease, for example",
                    idle_timeout.duration * 3,
                );
                Err(inconclusive.with_warp_hint(context.history))
            }
            evidence => Ok(evidence),
        }
    }
}

struct WorkflowIdleObserver<'a, 'h> {
    idle_wait: IdleWait<'a>,
    context: &'a CheckContext<'h>,
    delivery: &'a Delivery,
}

impl IdleObserver for WorkflowIdleObserver<'_, '_> {
    fn get_reported_evidence(&self) -> Result<Option<TerminationEvidence>, Inconclusive> {
        if !self.idle_wait.uses_status {
            return Ok(None);
        }
        if self.context.history.config.has_status {
            self.context.try_execute_action(Action::PollStatus(self.context.get_delivery_id(self.delivery)))?;
        }
        reported_status::find_reported_evidence(self.context, self.delivery)
    }

    fn get_idle_threshold(&self) -> Result<IdleThreshold, Inconclusive> {
        let mut threshold = idle_threshold::compute_idle_threshold(self.context, self.delivery)?;
        if self.idle_wait.awaits_lease {
            threshold = idle_threshold::add_lease(self.context.history, threshold)?;
        }
        // A guarantee bounds the retry intervals, but not the latency of the first attempt.
        Ok(IdleThreshold {
            duration: threshold.duration + self.idle_wait.extra_delay + self.context.history.get_baseline_latency() * 3,
            ..threshold
        })
    }

    fn wait_for_idle_period(&self, duration: Duration, waiting_for: &str) -> Result<Duration, Inconclusive> {
        let wait = self.context.wait_for_duration(self.idle_wait.since, duration, waiting_for).map(|()| duration);
        // Another workflow could delay the awaited request, which only a later canary rules out.
        if self.idle_wait.canary_subscription.is_some() { self.context.allow_overlap(wait) } else { wait }
    }

    fn confirm_liveness(&self, _: &IdleThreshold) -> Result<(), Inconclusive> {
        let Some(subscription) = self.idle_wait.canary_subscription else { return Ok(()) };
        let (context, label) =
            (self.context, format!("canary after {:.3} s", self.idle_wait.since.elapsed().as_secs_f64()));
        let canary = context.deliver_healthy_event(&label, subscription)?;
        // A queue that has just been unblocked may deliver the newest event first.
        context.wait_for_duration(
            context.wait_for_arrival(canary)?,
            context.get_latency_threshold(),
            "the queue to drain",
        )
    }

    fn get_observation_start(&self) -> RunInstant {
        self.delivery.triggered_at
    }
}
