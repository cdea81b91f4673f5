//! No interleaving of two takeovers of an expired lease assigns the row to both workers.

use std::time::Duration;

use tokio::time::timeout;

use super::scenario::{CLOCK_NOT_SHIFTABLE, EXPIRY, LeaseScenario, NO_EXPIRY, ROW_NOT_CLAIMED, Takeover};
use crate::Dialect;
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::claim::Claim;
use crate::fixture::TableFixture;
use crate::step_controller::{BLOCK_TIMEOUT, Interleaving, Workload, explore_interleavings, run_uncontended};
use crate::violation::{AuditError, ViolationKind};
use crate::worker::{QueueOperation, Worker};

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let mut owner = fixture.create_worker(1, batch_size).await?;
    let mut contenders = [fixture.create_worker(2, batch_size).await?, fixture.create_worker(3, batch_size).await?];
    let Some(takeover) = scenario.detect_takeover(&mut owner, &mut contenders[0]).await? else {
        return AuditOutcome::skip_audit(NO_EXPIRY);
    };
    let mut race = TakeoverRace { scenario, owner, contenders, takeover };
    if !race.is_new_lease_live().await? {
        return AuditOutcome::skip_audit(CLOCK_NOT_SHIFTABLE);
    }
    let Some(step_count) = race.run_in_sequence().await? else { return AuditOutcome::skip_audit(ROW_NOT_CLAIMED) };
    let run = async |interleaving| match race.expire_new_row().await? {
        true => race.run_interleaved(interleaving).await.map(Some),
        false => Ok(None),
    };
    if !explore_interleavings([step_count; 2], run).await? {
        return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
    }
    let has_requeue = takeover == Takeover::ByClaim && fixture.strategy.reclaim.len() == 1;
    // A command such as `SET TRANSACTION` cannot follow `reclaim` in one transaction.
    let can_share_transaction = fixture.strategy.claim.iter().all(|statement| statement.is_query);
    if has_requeue
        && can_share_transaction
        && fixture.strategy.dialect == Dialect::Postgresql
        && race.expire_new_row().await?
    {
        race.run_with_stale_snapshot().await?;
    }
    Ok(AuditOutcome::Passed)
}

struct TakeoverRace<'a> {
    scenario: LeaseScenario<'a>,
    /// The worker whose lease expires.
    owner: Worker,
    contenders: [Worker; 2],
    takeover: Takeover,
}

impl TakeoverRace<'_> {
    /// The clock offset at which a contender gets the row.
    fn get_takeover_offset(&self) -> Duration {
        if self.takeover == Takeover::ByReclaim { EXPIRY } else { 2 * EXPIRY }
    }

    fn build_workload(&mut self, contender_index: usize) -> Workload {
        let (offset, contender) = (self.get_takeover_offset(), &mut self.contenders[contender_index]);
        let reclaim = self.scenario.prepare_operation(contender, EXPIRY);
        match self.takeover {
            Takeover::ByReclaim => Workload::Operation(QueueOperation::Reclaim, reclaim),
            Takeover::ByClaim => {
                Workload::ReclaimThenClaim { reclaim, claim: self.scenario.prepare_operation(contender, offset) }
            }
        }
    }

    async fn run_contender(&mut self, contender_index: usize) -> Result<(Claim, usize), AuditError> {
        let workload = self.build_workload(contender_index);
        run_uncontended(&mut self.contenders[contender_index], workload, &self.scenario.trace).await
    }

    /// Control: if a lease is written from an unshifted clock, every new lease appears expired.
    async fn is_new_lease_live(&mut self) -> Result<bool, AuditError> {
        let offset = self.get_takeover_offset();
        let Some(held) = self.scenario.claim_new_row(&mut self.owner, offset).await? else { return Ok(false) };
        let (taken, _) = self.run_contender(0).await?;
        self.scenario.release_row(&mut self.owner, held).await?;
        Ok(!self.scenario.has_row(&taken))
    }

    /// Returns false if the row was not claimed.
    async fn expire_new_row(&mut self) -> Result<bool, AuditError> {
        let held = self.scenario.claim_new_row(&mut self.owner, Duration::ZERO).await?;
        Ok(held.inspect(|held| self.scenario.log_expiry(held)).is_some())
    }

    /// Finds a takeover that does not renew the lease. Returns the step count of a takeover.
    async fn run_in_sequence(&mut self) -> Result<Option<usize>, AuditError> {
        if !self.expire_new_row().await? {
            return Ok(None);
        }
        let (first, step_count) = self.run_contender(0).await?;
        let (second, _) = self.run_contender(1).await?;
        self.check_claims([first, second]).await.map(|()| Some(step_count))
    }

    /// Returns whether the second contender was blocked.
    async fn run_interleaved(&mut self, interleaving: Interleaving) -> Result<bool, AuditError> {
        let (first_workload, second_workload) = (self.build_workload(0), self.build_workload(1));
        let [first, second] = &mut self.contenders;
        let result = interleaving
            .run_workloads((first, first_workload), (second, second_workload), &self.scenario.trace)
            .await?;
        self.check_claims(result.claims).await.map(|()| result.was_second_blocked)
    }

    /// In PostgreSQL a statement selects its rows from a snapshot and may write them much later. This blocks the second
    /// contender's `reclaim` in between, on the first one's row lock, until the first has reclaimed and claimed the row.
    async fn run_with_stale_snapshot(&mut self) -> Result<(), AuditError> {
        self.contenders[0].begin_outer_transaction().await?;
        let (first_claim, _) = self.run_contender(0).await?;
        let [first, second] = &mut self.contenders;
        let input = self.scenario.prepare_operation(second, EXPIRY);
        let mut reclaim = Box::pin(self.scenario.execute_operation(second, QueueOperation::Reclaim, input));
        let early_result = timeout(BLOCK_TIMEOUT, &mut reclaim).await.ok();
        self.scenario.trace.add_line(first.id(), "COMMIT, after the other worker's `reclaim` has taken its snapshot");
        first.commit_outer_transaction().await?;
        if let Some(result) = early_result {
            // It did not wait for the row, so it did not write it.
            return result.map(drop);
        }
        reclaim.await?;
        let input = self.scenario.prepare_operation(second, 2 * EXPIRY);
        let second_claim = self.scenario.execute_operation(second, QueueOperation::Claim, input).await?;
        self.check_claims([first_claim, second_claim]).await
    }

    async fn check_claims(&mut self, claims: [Claim; 2]) -> Result<(), AuditError> {
        if claims.iter().all(|claim| self.scenario.has_row(claim)) {
            let [first, second] = claims.map(|claim| claim.worker);
            let summary = format!(
                "an expired lease was taken over twice: id {} went to {first} and to {second}",
                self.scenario.row_id
            );
            return Err(AuditError::from_violation(ViolationKind::TakenOverTwice, summary)
                .with_evidence(self.scenario.trace.copy_lines()));
        }
        self.scenario
            .fixture
            .check_invariants()
            .await
            .map_err(|error| error.with_evidence(self.scenario.trace.copy_lines()))?;
        for (contender, claim) in self.contenders.iter_mut().zip(claims) {
            self.scenario.release_row(contender, claim).await?;
        }
        Ok(())
    }
}
