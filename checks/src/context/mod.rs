//! The queries that a check makes of a history. A query that lacks data records a requirement for the runner.

mod fault_chains;
mod workflow;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use crate::duplicates::rule_out_duplicates;
use crate::history::{
    AttemptEndReason, Delivery, DeliveryId, History, InvalidationReason, STEP_FAILURE_HINT, WorkflowId,
};
use crate::request::Request;
use crate::scenario::{Action, ConcurrencyClass, Scenario};
use crate::termination::{self, TerminationEvidence};
use crate::time::TimeRange;
use crate::verdict::Inconclusive;

/// How many deliveries of a scenario may be invalidated, per required delivery, before the check is inconclusive.
const MAX_TRY_COUNT: usize = 3;

pub const RUN_ALONE_HINT: &str = "Run this check alone with `--checks`.";

/// Work that the runner must do before a check can decide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// Trigger this scenario until the history holds `total` deliveries of it.
    Trigger { scenario: Scenario, total: usize },
    /// Keep the run active for the delivery at this index.
    Await { delivery: DeliveryId, waiting_for: String },
    /// Keep this delivery's script active, as a late attempt would change the verdict, but do not wait for one.
    Observe { delivery: DeliveryId },
    /// Tell the user that the wait for `awaited` ends inconclusive unless that arrives, and what would decide it.
    Hint { awaited: &'static str, inconclusive: Inconclusive },
    /// Send a healthy event now, to show that the producer is alive.
    Canary,
    /// Start this workflow when its concurrency class allows, or keep it active.
    Workflow { name: &'static str, concurrency_class: ConcurrencyClass },
    /// This workflow only waits for a long time to pass, so another may use the producer meanwhile.
    IdleWorkflow(WorkflowId),
    /// Execute `action` for the workflow at this index.
    Action { workflow: WorkflowId, action: Action },
}

/// What followed a failed attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum RetryOutcome {
    /// Another attempt, after this retry interval.
    Retried(Duration),
    Stopped(TerminationEvidence),
}

/// The requirements that an evaluation recorded, and the indices of the deliveries that it used as evidence.
#[derive(Default)]
pub(crate) struct EvaluationTrace {
    pub requirements: Vec<Requirement>,
    pub evidence: Vec<DeliveryId>,
    /// The scenarios whose timing may be due to other probes.
    pub contended_scenarios: Vec<Scenario>,
}

/// One evaluation's view of a history. Make independent queries first and apply `?` afterwards, so that their probes
/// run concurrently.
pub struct CheckContext<'h> {
    pub history: &'h History,
    /// A query for one of these gets deliveries that run alone.
    isolated_scenarios: Vec<Scenario>,
    /// Set by [`Self::start_workflow`].
    workflow_id: Cell<Option<WorkflowId>>,
    trace: RefCell<EvaluationTrace>,
}

impl<'h> CheckContext<'h> {
    pub(crate) fn new(history: &'h History, isolated_scenarios: Vec<Scenario>) -> Self {
        Self { history, isolated_scenarios, workflow_id: Cell::default(), trace: RefCell::default() }
    }

    /// Whether the probes of this evaluation run one at a time.
    pub fn is_serial(&self) -> bool {
        self.history.is_serial() || !self.isolated_scenarios.is_empty()
    }

    /// Has a FAIL or warn confirmed by deliveries of `scenario` that run alone.
    pub fn mark_contended(&self, scenario: Scenario) {
        self.trace.borrow_mut().contended_scenarios.push(scenario);
    }

    /// For a finding that `range` of `delivery` lasted longer than `limit`. Marks the delivery as contended,
    /// and returns true, unless it exceeded `limit` while nothing else was retried and hookproof was not stalled.
    pub fn mark_if_contended(&self, delivery: &Delivery, range: TimeRange, limit: Duration) -> bool {
        let is_contended = self.history.get_uncontended_duration(delivery, range) <= limit;
        if is_contended {
            self.mark_contended(delivery.scenario.clone());
        }
        is_contended
    }

    pub(crate) fn into_trace(self) -> EvaluationTrace {
        self.trace.into_inner()
    }

    /// The first request of the healthy delivery.
    pub fn get_healthy_request(&self) -> Result<&'h Request, Inconclusive> {
        self.get_first_request(&Scenario::healthy())
    }

    pub fn get_first_request(&self, scenario: &Scenario) -> Result<&'h Request, Inconclusive> {
        self.get_stored_request(self.get_delivery(scenario)?)
    }

    /// The first request of a `delivery` that has arrived.
    pub fn get_stored_request(&self, delivery: &'h Delivery) -> Result<&'h Request, Inconclusive> {
        delivery
            .get_first_request()
            .ok_or_else(|| Inconclusive::new("the saved run lacks the request", "Repeat the run."))
    }

    /// Returns a delivery of `scenario` that has had its first attempt. Its timing may have been disturbed.
    pub fn get_delivery(&self, scenario: &Scenario) -> Result<&'h Delivery, Inconclusive> {
        // Contention disturbs the timing, but an acknowledged delivery is still evidence of its retries.
        let is_usable = |delivery: &Delivery| match delivery.invalidation {
            None => true,
            Some(InvalidationReason::Contention) => delivery.is_acknowledged(),
            Some(_) => false,
        };
        self.collect_deliveries(scenario, 1, is_usable).map(|found| found[0])
    }

    /// Returns `count` deliveries of `scenario`, each with a first attempt and undisturbed timing.
    pub fn get_timed_deliveries(&self, scenario: &Scenario, count: usize) -> Result<Vec<&'h Delivery>, Inconclusive> {
        self.collect_deliveries(scenario, count, |delivery| self.has_valid_timing(delivery))
    }

    pub fn has_valid_timing(&self, delivery: &Delivery) -> bool {
        delivery.invalidation.is_none() && !self.history.is_timing_disturbed(delivery)
    }

    /// Returns what followed the attempt at `attempt_index`, which must have arrived.
    pub fn get_retry_outcome(
        &self,
        delivery: &'h Delivery,
        attempt_index: usize,
    ) -> Result<RetryOutcome, Inconclusive> {
        match delivery.get_interval_after(attempt_index) {
            Some(interval) => rule_out_duplicates(self, delivery).map(|()| RetryOutcome::Retried(interval)),
            None => termination::confirm_termination(self, delivery).map(RetryOutcome::Stopped),
        }
    }

    /// Returns what followed the first attempt of `scenario`.
    pub fn get_first_retry_outcome(&self, scenario: &Scenario) -> Result<RetryOutcome, Inconclusive> {
        // Contention invalidates a probe's timing and may cancel it, but a retry that arrived is still evidence.
        let mut invalidated = self
            .history
            .iter_scenario(scenario)
            .filter(|delivery| delivery.invalidation == Some(InvalidationReason::Contention));
        if let Some((delivery, interval)) = invalidated.find_map(|delivery| self.find_observed_retry(delivery)) {
            return rule_out_duplicates(self, self.add_evidence(delivery)).map(|()| RetryOutcome::Retried(interval));
        }
        let (delivery, attempt_index) = self.locate_fault(scenario)?;
        self.get_retry_outcome(delivery, attempt_index)
    }

    /// The first retry interval of `delivery`, also if the retry arrived after the probe was cancelled.
    fn find_observed_retry(&self, delivery: &'h Delivery) -> Option<(&'h Delivery, Duration)> {
        let after_cancellation = || {
            let end = delivery.attempts.first()?.end.filter(|end| end.reason != AttemptEndReason::Cancelled)?;
            // After a cancellation, a duplicate or a follow-up message cannot be distinguished from a retry.
            let is_unambiguous = |other: &Delivery| {
                other.follow_up_count == 0 && (!other.scenario.is_healthy() || other.attempts.len() <= 1)
            };
            delivery.drained_at.filter(|_| self.history.deliveries.iter().all(is_unambiguous)).map(|at| at - end.at)
        };
        Some((delivery, delivery.get_interval_after(0).or_else(after_cancellation)?))
    }

    /// Whether the producer retries any failure, which is a precondition of several checks.
    pub fn retries_any_failure(&self) -> Result<bool, Inconclusive> {
        // An HTTP library may retry a request whose connection broke, so only error statuses count.
        let is_retried = |delivery: &&Delivery| {
            let got_error_status = delivery.attempts.first().is_some_and(|first| first.response.is_error_status());
            got_error_status
                && delivery.attempts.len() > 1
                && matches!(delivery.invalidation, None | Some(InvalidationReason::Contention))
        };
        match self.history.iter_probes().find(is_retried) {
            Some(delivery) => self.get_retry_outcome(self.add_evidence(delivery), 0).map(|_| true),
            None => Ok(matches!(self.get_first_retry_outcome(&Scenario::one_500())?, RetryOutcome::Retried(_))),
        }
    }

    /// As [`Self::retries_any_failure`], but false if that can't be decided.
    pub fn is_known_to_retry(&self) -> Result<bool, Inconclusive> {
        self.retries_any_failure()
            .or_else(|inconclusive| if inconclusive.is_pending { Err(inconclusive) } else { Ok(false) })
    }

    /// Records `delivery` as evidence, and returns it.
    pub fn add_evidence(&self, delivery: &'h Delivery) -> &'h Delivery {
        let index = self.get_delivery_id(delivery);
        let evidence = &mut self.trace.borrow_mut().evidence;
        if !evidence.contains(&index) {
            evidence.push(index);
        }
        delivery
    }

    /// Runs `query`, keeping its requirements but leaving its deliveries out of the evidence.
    pub fn query_without_evidence<T>(&self, query: impl FnOnce(&Self) -> T) -> T {
        let evidence_count = self.trace.borrow().evidence.len();
        let result = query(self);
        self.trace.borrow_mut().evidence.truncate(evidence_count);
        result
    }

    /// Keeps the run active for `delivery`, and returns the result to report if the run ends first.
    pub fn wait_for(&self, delivery: &Delivery, waiting_for: impl Into<String>) -> Inconclusive {
        let (waiting_for, has_ended) = (waiting_for.into(), delivery.cancelled_at.is_some());
        let inconclusive = self.build_wait_result(has_ended, &waiting_for);
        if !has_ended {
            self.add_requirement(Requirement::Await { delivery: self.get_delivery_id(delivery), waiting_for });
        }
        inconclusive
    }

    /// Has the runner show the hint of `inconclusive`, which will be the result if `awaited` does not arrive.
    pub(crate) fn announce_hint(&self, awaited: &'static str, inconclusive: &Inconclusive) {
        self.add_requirement(Requirement::Hint { awaited, inconclusive: inconclusive.clone() });
    }

    pub(crate) fn observe_delivery(&self, delivery: &Delivery) {
        self.add_requirement(Requirement::Observe { delivery: self.get_delivery_id(delivery) });
    }

    pub(crate) fn add_requirement(&self, requirement: Requirement) {
        self.trace.borrow_mut().requirements.push(requirement);
    }

    fn collect_deliveries(
        &self,
        scenario: &Scenario,
        count: usize,
        is_usable: impl Fn(&Delivery) -> bool,
    ) -> Result<Vec<&'h Delivery>, Inconclusive> {
        let isolated = self.isolated_scenarios.contains(scenario).then(|| scenario.clone().into_isolated());
        let scenario = isolated.as_ref().unwrap_or(scenario);
        let (mut found, invalidated): (Vec<_>, Vec<_>) =
            self.history.iter_scenario(scenario).partition(|delivery| is_usable(delivery));
        found.truncate(count);
        let mut outcome = Ok(());
        if found.len() < count {
            // Contention is detected once, after which probes run serially, so it does not count as a try.
            let try_count = invalidated
                .iter()
                .filter(|delivery| delivery.invalidation != Some(InvalidationReason::Contention))
                .count();
            if let Some(last) = invalidated.last().filter(|_| try_count >= MAX_TRY_COUNT * count) {
                return Err(describe_repeated_invalidation(self.add_evidence(last)));
            }
            self.add_requirement(Requirement::Trigger { scenario: scenario.clone(), total: invalidated.len() + count });
            outcome = Err(self.build_not_started());
        }
        for delivery in &found {
            self.observe_delivery(self.add_evidence(delivery));
            if delivery.attempts.is_empty() {
                outcome = outcome.and(Err(self.wait_for(delivery, "the first attempt")));
            }
            outcome = outcome.and_then(|()| rule_out_duplicates(self, delivery));
        }
        outcome.map(|()| found)
    }

    /// The result of a wait that is not over. It is final if the awaited probe or workflow `has_ended`.
    fn build_wait_result(&self, has_ended: bool, waiting_for: &str) -> Inconclusive {
        if has_ended {
            Inconclusive::new(format!("the probe ended while waiting for {waiting_for}"), RUN_ALONE_HINT)
        } else {
            self.build_pending(&format!("while waiting for {waiting_for}"))
        }
    }

    fn build_not_started(&self) -> Inconclusive {
        self.build_pending("before this probe ran")
    }

    fn build_pending(&self, phase: &str) -> Inconclusive {
        let inconclusive = match &self.history.abort_reason {
            Some(reason) => Inconclusive::new(format!("{reason} {phase}"), reason.get_hint()),
            None => Inconclusive::new(format!("the run ended {phase}"), "Run this check again."),
        };
        Inconclusive { is_pending: true, ..inconclusive }
    }

    /// An event of a soak is not in the history, and gets the next free id.
    pub(crate) fn get_delivery_id(&self, delivery: &Delivery) -> DeliveryId {
        self.history.deliveries.element_offset(delivery).map_or(self.history.get_next_delivery_id(), DeliveryId)
    }
}

fn describe_repeated_invalidation(last: &Delivery) -> Inconclusive {
    match &last.invalidation {
        Some(InvalidationReason::StepFailed(error)) => Inconclusive::new(
            format!("the probe could not be triggered in {MAX_TRY_COUNT} tries: {error}"),
            STEP_FAILURE_HINT,
        ),
        Some(reason) => Inconclusive::new(
            format!("the probe was tried {MAX_TRY_COUNT} times, and {reason}"),
            "Run this check alone with `--checks` and `--concurrency 1`.",
        ),
        None => Inconclusive::new(
            format!("hookproof was starved of CPU in each of {MAX_TRY_COUNT} tries, so the timing can't be trusted"),
            "Repeat the run on a machine with less load.",
        ),
    }
}
