//! Steps a takeover and the owner's `complete` or `heartbeat` through each interleaving. At most one may succeed.

use std::time::Duration;

use super::behavior::TakeoverBehavior;
use super::scenario::{LeaseScenario, ROW_NOT_CLAIMED};
use crate::audit::AuditOutcome;
use crate::claim::Claim;
use crate::step_controller::{Interleaving, Workload, explore_interleavings, run_uncontended};
use crate::violation::{AuditError, ViolationKind};
use crate::worker::{QueueOperation, Worker};

/// How far the two operations both succeeded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Overlap {
    None,
    /// The owner's operation matched the row, and the other worker got it.
    BothSucceeded,
    /// Also, the completion was lost: the row can be taken over once more.
    CompletionLost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Owner,
    Takeover,
}

struct OwnerRace<'s, 'a> {
    scenario: &'s mut LeaseScenario<'a>,
    owner: &'s mut Worker,
    other: &'s mut Worker,
    behavior: TakeoverBehavior,
    owner_operation: QueueOperation,
    takeover_operation: QueueOperation,
    ages: [Duration; 2],
}

/// `ages` are those of the lease at the owner's operation and at the takeover.
pub async fn race_owner(
    scenario: &mut LeaseScenario<'_>,
    [owner, other]: [&mut Worker; 2],
    behavior: TakeoverBehavior,
    owner_operation: QueueOperation,
    ages: [Duration; 2],
) -> Result<AuditOutcome, AuditError> {
    let operations =
        [(QueueOperation::Reclaim, behavior.has_reclaim), (QueueOperation::Claim, behavior.claim_takes_expired)];
    for (takeover_operation, _) in operations.into_iter().filter(|(_, frees_rows)| *frees_rows) {
        let mut race = OwnerRace { scenario, owner, other, behavior, owner_operation, takeover_operation, ages };
        // Control: an overlap that also occurs in sequence is no race. An unfenced operation always matches.
        let (mut allowed_overlap, mut step_counts) = (Overlap::None, Vec::new());
        for leader in [Leader::Takeover, Leader::Owner] {
            let Some((overlap, step_count)) = race.run_in_sequence(leader).await? else {
                return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
            };
            allowed_overlap = allowed_overlap.max(overlap);
            step_counts.push((leader, step_count));
        }
        for (leader, step_count) in step_counts {
            let run = async |interleaving| race.run_interleaved(leader, interleaving, allowed_overlap).await;
            if !explore_interleavings([step_count, 1], run).await? {
                return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
            }
        }
    }
    Ok(AuditOutcome::Passed)
}

impl OwnerRace<'_, '_> {
    /// Claims a new row. Returns that claim, and the workloads of the owner and of the other worker.
    async fn prepare_race(&mut self) -> Result<Option<(Claim, [Workload; 2])>, AuditError> {
        let Some(held_claim) = self.scenario.claim_new_row(self.owner, Duration::ZERO).await? else { return Ok(None) };
        self.scenario.trace.add_line(held_claim.worker, "is idle until its lease expires");
        let [age, takeover_age] = self.ages;
        let workloads = [
            Workload::Operation(self.owner_operation, self.scenario.delay_operation(&held_claim, age)),
            Workload::Operation(self.takeover_operation, self.scenario.prepare_operation(self.other, takeover_age)),
        ];
        Ok(Some((held_claim, workloads)))
    }

    /// Also returns the step count of `leader`.
    async fn run_in_sequence(&mut self, leader: Leader) -> Result<Option<(Overlap, usize)>, AuditError> {
        let Some((held_claim, [owner_workload, takeover_workload])) = self.prepare_race().await? else {
            return Ok(None);
        };
        let [first, second] =
            order_by(leader, [(&mut *self.owner, owner_workload), (&mut *self.other, takeover_workload)]);
        let (first_result, step_count) = run_uncontended(first.0, first.1, &self.scenario.trace).await?;
        let (second_result, _) = run_uncontended(second.0, second.1, &self.scenario.trace).await?;
        let (overlap, _) = self.find_overlap(&held_claim, order_by(leader, [first_result, second_result])).await?;
        Ok(Some((overlap, step_count)))
    }

    async fn run_interleaved(
        &mut self,
        leader: Leader,
        interleaving: Interleaving,
        allowed_overlap: Overlap,
    ) -> Result<Option<bool>, AuditError> {
        let Some((held_claim, [owner_workload, takeover_workload])) = self.prepare_race().await? else {
            return Ok(None);
        };
        let [first, second] =
            order_by(leader, [(&mut *self.owner, owner_workload), (&mut *self.other, takeover_workload)]);
        let result = interleaving.run_workloads(first, second, &self.scenario.trace).await?;
        match self.find_overlap(&held_claim, order_by(leader, result.claims)).await? {
            (overlap, Some(violation)) if overlap > allowed_overlap => Err(violation),
            _ => Ok(Some(result.was_second_blocked)),
        }
    }

    /// Also returns the violation that an overlap would be, and releases the row.
    async fn find_overlap(
        &mut self,
        held_claim: &Claim,
        [owner_result, takeover_result]: [Claim; 2],
    ) -> Result<(Overlap, Option<AuditError>), AuditError> {
        let Self { scenario, owner, other, behavior, .. } = self;
        let next_claim = match self.takeover_operation {
            QueueOperation::Reclaim => behavior.claim_after_reclaim(scenario, other, takeover_result).await?,
            _ => takeover_result.select_row(scenario.row_id),
        };
        let Some(next_claim) = next_claim else {
            return scenario.release_row(owner, held_claim.clone()).await.map(|()| (Overlap::None, None));
        };
        if !scenario.has_row(&owner_result) {
            return scenario.release_row(other, next_claim).await.map(|()| (Overlap::None, None));
        }
        let subject =
            if self.takeover_operation == QueueOperation::Reclaim { "`reclaim` freed" } else { "the claim took" };
        let (kind, object) = match self.owner_operation {
            QueueOperation::Heartbeat => (ViolationKind::HeartbeatIgnored, "a row that got a heartbeat meanwhile"),
            _ => (ViolationKind::CompletedRowClaimed, "a row that was completed meanwhile"),
        };
        let violation = scenario.describe_violation(kind, &format!("{subject} {object}"), [held_claim, &next_claim]);
        let last_claim = match self.owner_operation {
            QueueOperation::Complete => scenario.take_over(other, &next_claim).await?,
            _ => None,
        };
        let overlap = if last_claim.is_some() { Overlap::CompletionLost } else { Overlap::BothSucceeded };
        scenario.release_row(other, last_claim.unwrap_or(next_claim)).await?;
        Ok((overlap, Some(violation)))
    }
}

/// Converts between the owner's item first and the leader's first.
fn order_by<T>(leader: Leader, [first, second]: [T; 2]) -> [T; 2] {
    if leader == Leader::Owner { [first, second] } else { [second, first] }
}
