//! Starts, advances and ends workflows. They follow the other probes, which they would disturb.

use std::num::NonZeroUsize;

use hookproof_checks::history::{Coupling, History, Workflow, WorkflowId};
use hookproof_checks::scenario::ConcurrencyClass;

use super::admission::must_follow_workflows;
use super::requirements::PendingRequirements;
use super::run_state::RunState;
use crate::session::Command;

/// Ends the workflows whose check has its verdict, and executes the actions that the others require.
pub(super) fn advance_workflows(history: &History, requirements: &PendingRequirements) -> Vec<Command> {
    let is_required = |workflow: &Workflow| requirements.workflows.iter().any(|(name, _)| *name == workflow.name);
    let finished =
        history.iter_workflows().filter(|(_, workflow)| workflow.ended_at.is_none() && !is_required(workflow));
    let mut commands: Vec<_> = finished.map(|(id, _)| Command::EndWorkflow(id)).collect();
    for (workflow, action) in &requirements.actions {
        let command = Command::Execute(*workflow, action.clone());
        if !commands.contains(&command) {
            commands.push(command);
        }
    }
    commands
}

pub(super) fn find_next_workflow(
    history: &History,
    requirements: &PendingRequirements,
    max_concurrency: Option<NonZeroUsize>,
) -> Option<(&'static str, ConcurrencyClass)> {
    let has_queued_probes = requirements.triggers.iter().any(|(scenario, _)| !must_follow_workflows(history, scenario));
    if has_queued_probes || requirements.awaited.keys().any(|&id| !history[id].is_in_workflow()) {
        return None;
    }
    let queued = requirements.workflows.iter().filter(|(name, _)| history.find_workflow(name).is_none());
    let (name, class) = *queued.min_by_key(|(_, class)| *class)?;
    let allows_sharing =
        history.config.has_per_probe_urls && history.coupling == Coupling::NotObserved && max_concurrency.is_none();
    let is_compatible = |(id, other): (WorkflowId, &Workflow)| {
        let can_overlap = match class {
            ConcurrencyClass::Shared => true,
            ConcurrencyClass::BesideIdle => requirements.idle_workflows.contains(&id),
            _ => false,
        };
        other.ended_at.is_some()
            || (allows_sharing && other.concurrency_class == ConcurrencyClass::Shared && can_overlap)
    };
    history.iter_workflows().all(is_compatible).then_some((name, class))
}

/// Whether a canary has arrived since the last probe started and the last workflow ended.
pub(super) fn has_producer_recovered(state: RunState<'_>) -> bool {
    let workflow_ends = state.history.workflows.iter().filter_map(|workflow| workflow.ended_at);
    let since = state.iter_fault_probes().map(|probe| probe.triggered_at).chain(workflow_ends).max();
    state.has_canary_arrived_since(since.unwrap_or_default())
}

/// Cancels the earlier probes first: what a workflow makes the producer send again must not count for them.
pub(super) fn start_workflow(history: &History, name: &'static str, class: ConcurrencyClass) -> Vec<Command> {
    let probes = history.iter_deliveries().filter(|(_, delivery)| {
        !delivery.is_in_workflow() && !delivery.attempts.is_empty() && delivery.cancelled_at.is_none()
    });
    probes.map(|(id, _)| Command::Cancel(id, None)).chain([Command::StartWorkflow(name, class)]).collect()
}
