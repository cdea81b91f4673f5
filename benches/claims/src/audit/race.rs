//! No interleaving of two workers' claims assigns a row to both.

use std::sync::Arc;

use super::{AuditOutcome, limit_batch_size};
use crate::claim_checker::ClaimChecker;
use crate::drain::drain_queue;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::step_controller::{Interleaving, MIN_BLOCKED_COUNT, claim_uncontended, explore_interleavings};
use crate::violation::AuditError;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let (batch_size, max_step_count) = (limit_batch_size(fixture, 2, batch_size), 2 * fixture.strategy.claim.len());
    let row_count = 2 * batch_size * (MIN_BLOCKED_COUNT * max_step_count * max_step_count + 1);
    fixture.fill_table(generate_due_rows(1..=row_count)).await?;
    let checker = Arc::new(ClaimChecker::new(row_count));
    let (mut first, mut second) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let (claim, step_count) = claim_uncontended(&mut first).await?;
    checker.record_claim(&claim)?;
    if step_count < 2 {
        checker.record_claim(&claim_uncontended(&mut second).await?.0)?;
        return Ok(AuditOutcome::NotApplicable("the claim is a single step, so it cannot be interleaved"));
    }
    let run = async |interleaving: Interleaving| {
        let result = interleaving.run_claims(&mut first, &mut second).await?;
        for claim in &result.claims {
            checker.record_claim(claim).map_err(|error| error.with_evidence(result.trace.clone()))?;
        }
        Ok(Some(result.was_second_blocked))
    };
    explore_interleavings([step_count; 2], run).await?;
    // A race may also lose a row, which is detectable only once the queue is drained.
    drain_queue(fixture, vec![first, second], &checker).await.map(|_| AuditOutcome::Passed)
}
