//! Decides what a `conform` run does next. It is pure: it reads the store and returns commands.
//!
//! `requirements` merges what the checks need. From that and the `run_state`, `admission` chooses the next probe,
//! `workflows` advances the multi-step tests, `contention` detects probes that delay one another, `monitor` ends what
//! is lost or finished, and `warp_controller` limits the jumps of a warped clock. `manual` replaces the
//! [`Scheduler`] where a person sends the events.

pub mod admission;
mod contention;
pub mod manual;
pub mod monitor;
mod multiplexing;
mod requirements;
mod run_state;
mod warp_controller;
mod workflows;

use std::num::NonZeroUsize;

use hookproof_checks::Check;
use hookproof_checks::history::AbortReason;
use requirements::FinishedCheckCache;
pub use requirements::PendingRequirements;
pub use run_state::RunState;
use warp_controller::WarpController;

use crate::clock::WarpMode;
use crate::session::{Command, DeliveryStore};

pub struct Scheduler {
    checks: Vec<&'static Check>,
    /// Without it, as many probes run at once as is shown to be safe.
    max_concurrency: Option<NonZeroUsize>,
    warp_controller: WarpController,
    /// Valid while a workflow runs: the probes that finished checks read have been cancelled by then.
    finished_checks: FinishedCheckCache,
}

pub struct Decision {
    pub commands: Vec<Command>,
    /// The state of the run once `commands` have been executed.
    pub status: RunStatus,
    pub warp_mode: WarpMode,
    pub requirements: PendingRequirements,
}

#[derive(Debug, PartialEq)]
pub enum RunStatus {
    Running,
    Completed,
    Aborted(AbortReason),
}

impl Scheduler {
    /// `warp_mode` is the one that calibration found to be safe.
    pub fn new(checks: Vec<&'static Check>, max_concurrency: Option<NonZeroUsize>, warp_mode: WarpMode) -> Self {
        Self {
            checks,
            max_concurrency,
            warp_controller: WarpController::new(warp_mode),
            finished_checks: FinishedCheckCache::new(),
        }
    }

    pub fn decide_commands(&mut self, store: &DeliveryStore) -> Decision {
        let history = store.history();
        let uses_cache = history.workflows.iter().any(|workflow| workflow.ended_at.is_none());
        if !uses_cache {
            self.finished_checks.clear();
        }
        let mut requirements = PendingRequirements::from_checks(&self.checks, history, &mut self.finished_checks);
        if uses_cache && requirements.is_empty() {
            self.finished_checks.clear();
            requirements = PendingRequirements::from_checks(&self.checks, history, &mut self.finished_checks);
        }
        let (commands, status) = self.choose_commands(RunState::new(store), &requirements);
        if commands.iter().any(|command| matches!(command, Command::Cancel(..) | Command::SupersedeWorkflow(_))) {
            self.finished_checks.clear();
        }
        Decision { commands, status, warp_mode: self.warp_controller.get_mode(), requirements }
    }

    fn choose_commands(
        &mut self,
        state: RunState<'_>,
        requirements: &PendingRequirements,
    ) -> (Vec<Command>, RunStatus) {
        let (commands, abort_reason) = self.warp_controller.update_mode(state.history, requirements);
        if !commands.is_empty() || abort_reason.is_some() {
            return (commands, abort_reason.map_or(RunStatus::Running, RunStatus::Aborted));
        }
        let mut commands = workflows::advance_workflows(state.history, requirements);
        if requirements.is_empty() {
            return (
                commands,
                monitor::find_step_failure(state.history).map_or(RunStatus::Completed, RunStatus::Aborted),
            );
        }
        if let Some(abort_reason) = monitor::find_abort_reason(state) {
            return (commands, RunStatus::Aborted(abort_reason));
        }
        let mut corrections = contention::detect_contention(state, requirements);
        corrections.extend(monitor::cancel_lost_deliveries(state));
        corrections.extend(monitor::cancel_finished_probes(state, requirements));
        // A correction may invalidate what the requirements rest on, so nothing starts until they are collected again.
        if corrections.is_empty() {
            let next_workflow = workflows::find_next_workflow(state.history, requirements, self.max_concurrency);
            commands.extend(match next_workflow {
                Some((name, class)) if workflows::has_producer_recovered(state) => {
                    workflows::start_workflow(state.history, name, class)
                }
                _ => {
                    let needs_canary = requirements.needs_canary || next_workflow.is_some();
                    Vec::from_iter(
                        admission::choose_scenario(state, requirements, needs_canary, self.max_concurrency)
                            .map(Command::Trigger),
                    )
                }
            });
        }
        commands.extend(corrections);
        (commands, RunStatus::Running)
    }
}
