//! The merged requirements of all selected checks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hookproof_checks::history::{DeliveryId, History, WorkflowId};
use hookproof_checks::scenario::{Action, ConcurrencyClass, Scenario};
use hookproof_checks::{Check, Inconclusive, Outcome, Requirement};

/// The progress of each check that has finished, by its id.
pub type FinishedCheckCache = HashMap<&'static str, (Outcome, Vec<Requirement>)>;

#[derive(Default)]
pub struct PendingRequirements {
    /// The scenarios that are still to be triggered, in the order first required, with the count of each.
    pub triggers: Vec<(Scenario, usize)>,
    /// The deliveries that keep the run going, and what is awaited of each.
    pub awaited: BTreeMap<DeliveryId, String>,
    /// The deliveries whose script must continue.
    pub observed: BTreeSet<DeliveryId>,
    pub needs_canary: bool,
    /// What is awaited in each wait that can't decide its check, and the result if that does not arrive.
    pub hints: Vec<(&'static str, Inconclusive)>,
    /// The checks whose probes or workflow are running.
    pub running_checks: Vec<&'static Check>,
    /// The workflows that are queued or running.
    pub workflows: Vec<(&'static str, ConcurrencyClass)>,
    /// The running workflows that only wait.
    pub idle_workflows: Vec<WorkflowId>,
    pub actions: Vec<(WorkflowId, Action)>,
    /// The checks that require nothing more, unless a late attempt changes that, with their outcomes.
    pub finished_checks: Vec<(&'static Check, Outcome)>,
}

impl PendingRequirements {
    /// A check in `cache` is not evaluated again, and each that has finished is added to it.
    pub fn from_checks(checks: &[&'static Check], history: &History, cache: &mut FinishedCheckCache) -> Self {
        let mut pending = Self::default();
        for &check in checks {
            let (outcome, requirements) = cache.get(check.id).cloned().unwrap_or_else(|| check.get_progress(history));
            if requirements.iter().all(|requirement| matches!(requirement, Requirement::Observe { .. })) {
                pending.finished_checks.push((check, outcome));
                cache.entry(check.id).or_insert_with(|| (outcome, requirements.clone()));
            }
            let is_running = |requirement: &Requirement| match requirement {
                Requirement::Await { .. } => true,
                Requirement::Workflow { name, .. } => history.find_workflow(name).is_some(),
                _ => false,
            };
            pending.running_checks.extend(requirements.iter().any(is_running).then_some(check));
            requirements.into_iter().for_each(|requirement| pending.add_requirement(requirement, history));
        }
        pending
    }

    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty() && self.awaited.is_empty() && self.workflows.is_empty()
    }

    pub fn count_queued_probes(&self) -> usize {
        self.triggers.iter().filter(|(scenario, _)| !scenario.is_healthy()).map(|(_, count)| count).sum()
    }

    pub fn add_requirement(&mut self, requirement: Requirement, history: &History) {
        match requirement {
            Requirement::Trigger { scenario, total } => {
                let missing_count = total.saturating_sub(history.iter_scenario(&scenario).count());
                match self.triggers.iter_mut().find(|(queued, _)| *queued == scenario) {
                    Some((_, count)) => *count = missing_count.max(*count),
                    None if missing_count > 0 => self.triggers.push((scenario, missing_count)),
                    None => {}
                }
            }
            Requirement::Await { delivery, waiting_for } => _ = self.awaited.entry(delivery).or_insert(waiting_for),
            Requirement::Observe { delivery } => _ = self.observed.insert(delivery),
            Requirement::Hint { awaited, inconclusive } => self.hints.push((awaited, inconclusive)),
            Requirement::Canary => self.needs_canary = true,
            Requirement::Workflow { name, concurrency_class } => self.workflows.push((name, concurrency_class)),
            Requirement::IdleWorkflow(workflow) => self.idle_workflows.push(workflow),
            Requirement::Action { workflow, action } => self.actions.push((workflow, action)),
        }
    }
}
