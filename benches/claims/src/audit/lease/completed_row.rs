//! The owner's `complete` takes effect, and its row is never claimed again, at any lease age and in any interleaving.

use std::time::Duration;

use super::behavior::TakeoverBehavior;
use super::duration::LeaseBounds;
use super::owner_race::race_owner;
use super::scenario::{EXPIRY, LeaseScenario, ROW_NOT_CLAIMED};
use crate::ExecutionError;
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::claim::Claim;
use crate::fixture::TableFixture;
use crate::violation::{AuditError, ViolationKind};
use crate::worker::{QueueOperation, Worker};

pub async fn run_audit(
    fixture: &TableFixture<'_>,
    batch_size: usize,
    lease: Option<LeaseBounds>,
) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let (mut owner, mut other) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let Some(held_claim) = scenario.claim_new_row(&mut owner, Duration::ZERO).await? else {
        return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
    };
    check_completion(&scenario, &mut owner, &held_claim).await?;
    // Uses the clock offset of a takeover's claim, so that only `reclaim` can change the result below.
    if let Some(next_claim) = scenario.claim_row(&mut other, 2 * EXPIRY).await? {
        let description = "the claim took a completed row";
        let violation =
            scenario.describe_violation(ViolationKind::CompletedRowClaimed, description, [&held_claim, &next_claim]);
        scenario.release_row(&mut other, next_claim).await?;
        if fixture.strategy.may_reschedule_on_completion()
            && !returns_at_expiry(&mut scenario, [&mut owner, &mut other], lease).await?
        {
            return AuditOutcome::skip_audit(
                "`complete` writes a future time, so the row is taken for a recurring job",
            );
        }
        return Err(violation);
    }
    let next_claim = scenario.take_over(&mut other, &held_claim).await?;
    let violation = next_claim.as_ref().map(|next_claim| {
        scenario.describe_violation(
            ViolationKind::CompletedRowClaimed,
            "`reclaim` freed a completed row",
            [&held_claim, next_claim],
        )
    });
    let is_taken_by_claim = next_claim.is_some_and(|next_claim| next_claim.clock_offset > EXPIRY);
    let behavior = TakeoverBehavior::detect(&mut scenario, &mut owner, &mut other).await?;
    match violation {
        // The rows that `reclaim` returns count as a claim only if it assigns them.
        Some(violation) if is_taken_by_claim || behavior.reclaim_assigns => Err(violation),
        _ => {
            race_owner(
                &mut scenario,
                [&mut owner, &mut other],
                behavior,
                QueueOperation::Complete,
                [Duration::ZERO, EXPIRY],
            )
            .await
        }
    }
}

/// Whether a completed row returns exactly when its lease would have expired, which no schedule explains.
async fn returns_at_expiry(
    scenario: &mut LeaseScenario<'_>,
    [owner, other]: [&mut Worker; 2],
    lease: Option<LeaseBounds>,
) -> Result<bool, AuditError> {
    let Some([live_age, expired_age]) = lease.map(LeaseBounds::get_surrounding_ages) else { return Ok(false) };
    let Some(held_claim) = scenario.claim_new_row(owner, Duration::ZERO).await? else { return Ok(false) };
    // In the middle of the lease, as a job's period may equal it.
    scenario.release_row(owner, scenario.delay_operation(&held_claim, live_age / 2)).await?;
    Ok(scenario.claim_row(other, live_age).await?.is_none() && scenario.claim_row(other, expired_age).await?.is_some())
}

async fn check_completion(
    scenario: &LeaseScenario<'_>,
    owner: &mut Worker,
    held_claim: &Claim,
) -> Result<(), AuditError> {
    if scenario.run_as_owner(owner, QueueOperation::Complete, held_claim.clone()).await? {
        return Ok(());
    }
    let (statements, evidence) = (&scenario.fixture.strategy.complete, scenario.trace.copy_lines());
    let every_statement = Claim { runs_every_statement: true, ..held_claim.clone() };
    if statements.len() > 1 && scenario.run_as_owner(owner, QueueOperation::Complete, every_statement).await? {
        let message = "a statement that affects no row ends `complete`, and one did so before anything was changed; \
                       correct its condition, or move it to the end";
        return Err(
            ExecutionError::BadSql(format!("{message}\n{}\n{}", statements[0].location, evidence.join("\n"))).into()
        );
    }
    let summary = format!("`complete` changed nothing, though {} held id {}", held_claim.worker, scenario.row_id);
    Err(AuditError::from_violation(ViolationKind::CompletionIgnored, summary).with_evidence(evidence))
}
