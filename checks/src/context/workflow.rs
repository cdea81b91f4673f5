//! The queries that a check makes of its workflow. A check is written as sequential code: the first action that has not
//! completed is recorded as a requirement, and the evaluation returns as pending.

use std::time::Duration;

use super::{CheckContext, Requirement};
use crate::history::{ActionRecord, Delivery, Workflow, WorkflowId};
use crate::scenario::{Action, ConcurrencyClass, Script, ScriptedResponse};
use crate::time::{DisplayDuration, RunInstant, TimeRange};
use crate::verdict::Inconclusive;

impl<'h> CheckContext<'h> {
    /// Requests the workflow `name`, which stays active until the check has a verdict. Later actions belong to it.
    pub fn start_workflow(&self, name: &'static str, concurrency_class: ConcurrencyClass) -> Result<(), Inconclusive> {
        let existing = self.history.find_workflow(name);
        if existing.is_none_or(|(_, workflow)| workflow.ended_at.is_none()) {
            self.add_requirement(Requirement::Workflow { name, concurrency_class });
        }
        self.workflow_id.set(existing.map(|(id, _)| id));
        self.get_workflow().map(drop)
    }

    /// Lets the workflow `name` end before the check has a verdict, so that another can follow it.
    pub fn end_workflow(&self, name: &str) {
        let is_own = |requirement: &_| matches!(requirement, Requirement::Workflow { name: own, .. } if *own == name);
        self.trace.borrow_mut().requirements.retain(|requirement| !is_own(requirement));
    }

    pub fn get_workflow(&self) -> Result<(WorkflowId, &'h Workflow), Inconclusive> {
        self.workflow_id.get().map(|id| (id, &self.history.workflows[id.0])).ok_or_else(|| self.build_not_started())
    }

    /// Requests `action` once, and returns its record when it has ended, even if it failed.
    pub fn try_execute_action(&self, action: Action) -> Result<&'h ActionRecord, Inconclusive> {
        let (id, workflow) = self.get_workflow()?;
        match workflow.actions.iter().find(|record| record.action == action) {
            Some(record) if record.ended_at.is_some() => return Ok(record),
            None if workflow.ended_at.is_none() => self.add_requirement(Requirement::Action { workflow: id, action }),
            _ => {}
        }
        Err(self.build_wait_result(workflow.ended_at.is_some(), "a step of the probe"))
    }

    /// Returns the record of `action` if it has begun. What led to it may then be skipped, as the history has moved on.
    pub fn find_action(&self, action: &Action) -> Option<&'h ActionRecord> {
        self.get_workflow().ok()?.1.actions.iter().find(|record| record.action == *action)
    }

    pub fn execute_action(&self, action: Action) -> Result<&'h ActionRecord, Inconclusive> {
        let record = self.try_execute_action(action)?;
        match &record.error {
            Some(error) => Err(Inconclusive::new(
                format!("a step of the probe failed: {error}"),
                "Fix that step, then run this check alone with `--checks`.",
            )),
            None => Ok(record),
        }
    }

    pub fn get_deliveries(&self, record: &ActionRecord) -> Vec<&'h Delivery> {
        record.deliveries.iter().filter_map(|&index| self.history.get_delivery(index)).collect()
    }

    /// Returns the deliveries of an action that creates exactly `N`.
    pub fn get_delivery_array<const N: usize>(&self, record: &ActionRecord) -> Result<[&'h Delivery; N], Inconclusive> {
        self.get_deliveries(record)
            .try_into()
            .map_err(|_| Inconclusive::new("the saved run lacks a delivery", "Repeat the run."))
    }

    pub fn send_event(&self, label: &str, subscription: &str, script: Script) -> Result<&'h Delivery, Inconclusive> {
        let [delivery] =
            self.get_delivery_array(self.execute_action(build_send_action(label, subscription, script))?)?;
        Ok(delivery)
    }

    /// Sends an event that gets 200, and returns it with the action's record, even if its trigger failed.
    pub fn try_send_healthy_event(
        &self,
        label: &str,
        subscription: &str,
    ) -> Result<(&'h ActionRecord, &'h Delivery), Inconclusive> {
        let record =
            self.try_execute_action(build_send_action(label, subscription, Script::repeat(ScriptedResponse::OK)))?;
        let [delivery] = self.get_delivery_array(record)?;
        Ok((record, delivery))
    }

    pub fn create_subscription(&self, name: &str, topic_of: Option<&str>) -> Result<(), Inconclusive> {
        self.execute_action(Action::Subscribe {
            name: name.into(),
            shares_topic_with: topic_of.map(Into::into),
            granted_rate: None,
        })
        .map(drop)
    }

    /// Creates the subscription `name`, and returns a healthy event that has arrived at it.
    pub fn create_verified_subscription(&self, name: &str) -> Result<&'h Delivery, Inconclusive> {
        self.create_subscription(name, None)?;
        self.deliver_healthy_event("healthy", name)
    }

    /// Sends healthy events to `subscription` until one arrives. A producer that caches subscriptions misses the first
    /// ones.
    pub fn deliver_healthy_event(&self, label: &str, subscription: &str) -> Result<&'h Delivery, Inconclusive> {
        let (mut sent, mut retry_delay) = (Vec::new(), self.get_latency_threshold() * 2);
        loop {
            let try_suffix = if sent.is_empty() { String::new() } else { format!(", try {}", sent.len() + 1) };
            let latest = self.send_event(
                &format!("{label} at {subscription}{try_suffix}"),
                subscription,
                Script::repeat(ScriptedResponse::OK),
            )?;
            sent.push(latest);
            if let Some(arrived) = sent.iter().find(|delivery| !delivery.attempts.is_empty()) {
                return Ok(arrived);
            }
            self.check_idle_timeout(sent[0].triggered_at, "a healthy event")?;
            self.wait_for_duration(latest.triggered_at, retry_delay, "a healthy event")?;
            retry_delay = retry_delay.saturating_mul(2);
        }
    }

    /// Returns when the first attempt of `delivery` arrived.
    pub fn wait_for_arrival(&self, delivery: &Delivery) -> Result<RunInstant, Inconclusive> {
        self.wait_until(
            delivery.attempts.first().map(|first| first.arrived_at),
            delivery.triggered_at,
            "the first attempt",
        )
    }

    /// Returns when the first attempt of `delivery` ended.
    pub fn wait_for_response(&self, delivery: &Delivery) -> Result<RunInstant, Inconclusive> {
        let arrived = self.wait_for_arrival(delivery)?;
        self.wait_until(delivery.attempts[0].end.map(|end| end.at), arrived, "the attempt to end")
    }

    /// Waits for `value` to be present, for at most the idle timeout after `since`.
    pub fn wait_until<T>(&self, value: Option<T>, since: RunInstant, waiting_for: &str) -> Result<T, Inconclusive> {
        if let Some(value) = value {
            return Ok(value);
        }
        self.check_idle_timeout(since, waiting_for)?;
        Err(self.build_workflow_wait(waiting_for))
    }

    pub fn wait_for_duration(
        &self,
        since: RunInstant,
        duration: Duration,
        waiting_for: &str,
    ) -> Result<(), Inconclusive> {
        if self.get_observed_duration(since) >= duration {
            return Ok(());
        }
        Err(self.build_workflow_wait(waiting_for))
    }

    /// Returns the result of a long `wait`, during which another workflow may run beside this one.
    pub fn allow_overlap<T>(&self, wait: Result<T, Inconclusive>) -> Result<T, Inconclusive> {
        if let (Some(id), true) = (self.workflow_id.get(), wait.as_ref().is_err_and(|error| error.is_pending)) {
            self.add_requirement(Requirement::IdleWorkflow(id));
        }
        wait
    }

    /// The result of a wait that is not over.
    pub fn build_workflow_wait(&self, waiting_for: &str) -> Inconclusive {
        self.build_wait_result(self.get_workflow_end().is_some(), waiting_for)
    }

    fn get_observed_duration(&self, from: RunInstant) -> Duration {
        let to = self.get_workflow_end().unwrap_or(self.history.observed_until);
        self.history.get_unstalled_duration(TimeRange { from, to })
    }

    /// Returns the delivery latency above which an event counts as blocked.
    pub fn get_latency_threshold(&self) -> Duration {
        let rate = self.history.config.guarantees.rate_limit_per_minute;
        let min_interval = rate.map_or(Duration::ZERO, |rate| Duration::from_secs(60) / rate.get());
        self.history.get_baseline_latency() * 2 + min_interval + Duration::from_secs(1)
    }

    /// Returns a delay of a response that is long enough to observe, and well within the producer's timeout.
    pub fn get_safe_response_delay(&self) -> Duration {
        const MAX_DELAY: Duration = Duration::from_secs(1);
        let delay = self.history.config.guarantees.timeout.map_or(MAX_DELAY, |timeout| MAX_DELAY.min(timeout.0 / 3));
        // A script counts in milliseconds.
        Duration::from_millis(delay.as_millis() as u64)
    }

    fn get_workflow_end(&self) -> Option<RunInstant> {
        self.history.workflows[self.workflow_id.get()?.0].ended_at
    }

    fn check_idle_timeout(&self, since: RunInstant, waiting_for: &str) -> Result<(), Inconclusive> {
        let idle_timeout = self.history.config.idle_timeout.duration.max(self.get_latency_threshold());
        if self.get_observed_duration(since) < idle_timeout {
            return Ok(());
        }
        Err(Inconclusive::new(
            format!("timed out after {} waiting for {waiting_for}", DisplayDuration(idle_timeout)),
            "Find out whether the endpoint was disabled, then run this check alone with `--checks`.",
        ))
    }
}

fn build_send_action(label: &str, subscription: &str, script: Script) -> Action {
    Action::Send { label: label.into(), recipient: subscription.into(), script, count: 1 }
}
