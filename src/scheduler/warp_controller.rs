//! Controls a warped run: it repeats each failure with smaller jumps, and ends a run whose warp has failed.

use std::collections::HashSet;
use std::time::Duration;

use hookproof_checks::history::{AbortReason, DeliveryId, History, InvalidationReason, WarpFailure};
use hookproof_checks::scenario::ScenarioKind;
use hookproof_checks::time::RunInstant;
use hookproof_checks::{Check, Outcome};

use super::requirements::PendingRequirements;
use crate::clock::WarpMode;
use crate::session::Command;

/// If the warp fails before its first jump, the run continues this long in real time, which decides the quick checks.
const REAL_TIME_BUDGET: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct WarpController {
    calibrated_mode: WarpMode,
    /// The checks that have failed, and so have been repeated.
    repeated_checks: HashSet<&'static str>,
    is_confirming: bool,
    is_workflow_confirming: bool,
    /// The warp had not failed up to this instant.
    valid_until: RunInstant,
    failed_at: Option<RunInstant>,
}

impl WarpController {
    pub fn new(calibrated_mode: WarpMode) -> Self {
        Self { calibrated_mode, ..Self::default() }
    }

    pub fn get_mode(&self) -> WarpMode {
        if self.is_confirming || self.is_workflow_confirming {
            self.calibrated_mode.with_fine_steps()
        } else {
            self.calibrated_mode
        }
    }

    pub fn update_mode(
        &mut self,
        history: &History,
        requirements: &PendingRequirements,
    ) -> (Vec<Command>, Option<AbortReason>) {
        if let Some(failure) = history.get_warp_failure() {
            let abort_reason = AbortReason::Warp(failure.clone());
            // The offset can't be taken back, so from now on the producer's clocks disagree even without jumps.
            if *failure != WarpFailure::NeverIdle && has_jumped(history) {
                return (self.invalidate_recent_probes(history), Some(abort_reason));
            }
            let elapsed = history.observed_until - *self.failed_at.get_or_insert(history.observed_until);
            return (Vec::new(), (elapsed > REAL_TIME_BUDGET && !requirements.is_empty()).then_some(abort_reason));
        }
        self.valid_until = history.observed_until;
        self.is_workflow_confirming =
            history.workflows.iter().any(|workflow| workflow.ended_at.is_none() && workflow.has_confirmation());
        let is_finished = |id: &&str| requirements.finished_checks.iter().any(|(check, _)| check.id == *id);
        self.is_confirming &= !self.repeated_checks.iter().all(is_finished);

        // With an error of 0, no timer was coalesced, so a failure needs no confirmation.
        let mut commands = Vec::new();
        for (check, outcome) in &requirements.finished_checks {
            if *outcome == Outcome::Fail && history.get_warp_error() > 0.0 && self.repeated_checks.insert(check.id) {
                commands.extend(invalidate_evidence(check, history));
            }
        }
        self.is_confirming |= !commands.is_empty();
        (commands, None)
    }

    fn invalidate_recent_probes(&self, history: &History) -> Vec<Command> {
        let probes = history.iter_deliveries().filter(|(_, delivery)| {
            let is_recent = delivery.attempts.last().is_some_and(|last| last.arrived_at > self.valid_until);
            is_recent && !delivery.scenario.is_healthy()
        });
        probes.map(|(id, _)| Command::Cancel(id, Some(InvalidationReason::ClockSkew))).collect()
    }
}

fn has_jumped(history: &History) -> bool {
    history.warp.as_ref().is_some_and(|warp| history.observed_until.elapsed() > warp.real_time)
}

/// Invalidates what the verdict of `check` rests on, so that the check requires it again.
fn invalidate_evidence(check: &Check, history: &History) -> Vec<Command> {
    if let Some((id, workflow)) = history.find_workflow(check.id) {
        return Vec::from_iter((!workflow.has_confirmation()).then_some(Command::SupersedeWorkflow(id)));
    }
    // A healthy event has no interval to measure.
    let has_intervals = |id: &DeliveryId| {
        let scenario = &history[*id].scenario;
        matches!(scenario.kind, ScenarioKind::Plain | ScenarioKind::Isolated) && !scenario.is_healthy()
    };
    let probes = check.get_verdict(history).deliveries.into_iter().filter(has_intervals);
    probes.map(|id| Command::Cancel(id, Some(InvalidationReason::CoarseSteps))).collect()
}

#[cfg(test)]
mod tests {
    use hookproof_checks::history::{WarpStatus, Workflow, WorkflowId};
    use hookproof_checks::registry;
    use hookproof_checks::scenario::ConcurrencyClass;

    use super::*;
    use crate::clock::CoalescingLimit;

    #[test]
    fn failed_workflow_is_repeated_once_with_smaller_jumps() {
        let (check, tick) = (registry::find_check("fans-out").unwrap(), Duration::from_secs(1));
        let history = History {
            workflows: vec![Workflow::new(check.id, ConcurrencyClass::Shared, RunInstant::START)],
            warp: Some(WarpStatus { error: 0.01, ..WarpStatus::default() }),
            ..History::default()
        };
        let finish = |outcome| PendingRequirements { finished_checks: vec![(check, outcome)], ..Default::default() };
        let mut controller =
            WarpController::new(WarpMode::Coalescing { tick, limit: CoalescingLimit::COARSE, hop_count: 1 });
        assert_eq!(controller.update_mode(&history, &finish(Outcome::Pass)).0, []);
        assert_eq!(
            controller.update_mode(&history, &finish(Outcome::Fail)).0,
            [Command::SupersedeWorkflow(WorkflowId(0))]
        );
        assert_eq!(controller.update_mode(&history, &PendingRequirements::default()).0, []);
        assert_eq!(
            controller.get_mode(),
            WarpMode::Coalescing {
                tick,
                limit: CoalescingLimit { idle_fraction: 0.001, max_step: Duration::from_secs(2) },
                hop_count: 1
            }
        );
        assert_eq!(controller.update_mode(&history, &finish(Outcome::Fail)).0, []);
    }
}
