//! The strategy's `invariants` hold after each claim, and after each race of two claims, also at a limit.

use std::time::Duration;

use super::{AuditOutcome, limit_batch_size};
use crate::ExecutionError;
use crate::claim::Claim;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::step_controller::{Interleaving, StatementTrace, Workload, explore_interleavings, run_uncontended};
use crate::violation::AuditError;
use crate::worker::{QueueOperation, Worker};

/// A higher limit on the rows in flight is not reached.
const MAX_HELD_ROW_COUNT: usize = 2_000;
const SPARE_CLAIM_COUNT: usize = 200;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let race_batch_size = limit_batch_size(fixture, 1, batch_size);
    let row_count = MAX_HELD_ROW_COUNT + batch_size + SPARE_CLAIM_COUNT * race_batch_size.min(100);
    fixture.fill_table(generate_due_rows(1..=row_count)).await?;
    if let Err(AuditError::Violation(violation)) = fixture.check_invariants().await {
        let message =
            format!("before any claim, {}; an invariant must return no row while it holds", violation.summary);
        return Err(ExecutionError::BadSql(message).into());
    }
    let mut racers =
        [fixture.create_worker(1, race_batch_size).await?, fixture.create_worker(2, race_batch_size).await?];
    let (claim, step_count) = claim_and_check(fixture, &mut racers[0]).await?;
    complete_claim(&mut racers[0], claim).await?;
    race_claims(fixture, &mut racers, step_count).await?;

    // Fills every slot, and frees one, for which two workers then race.
    let (mut holder, mut held_count, mut last_claim) = (fixture.create_worker(3, batch_size).await?, 0, None);
    while held_count < MAX_HELD_ROW_COUNT {
        let (claim, _) = claim_and_check(fixture, &mut holder).await?;
        let Some(&id) = claim.ids.last() else { break };
        (held_count, last_claim) = (held_count + claim.ids.len(), claim.select_row(id));
    }
    if let Some(claim) = last_claim {
        complete_claim(&mut holder, claim).await?;
    }
    race_claims(fixture, &mut racers, step_count).await.map(|()| AuditOutcome::Passed)
}

/// A claim that leaves the worker's earlier rows in flight.
fn build_claim(worker: &mut Worker) -> Workload {
    Workload::Operation(QueueOperation::Claim, worker.prepare_claim(Duration::ZERO))
}

async fn claim_and_check(fixture: &TableFixture<'_>, worker: &mut Worker) -> Result<(Claim, usize), AuditError> {
    let (workload, trace) = (build_claim(worker), StatementTrace::default());
    let result = run_uncontended(worker, workload, &trace).await?;
    fixture.check_invariants().await.map_err(|error| error.with_evidence(trace.copy_lines()))?;
    Ok(result)
}

async fn complete_claim(worker: &mut Worker, claim: Claim) -> Result<(), AuditError> {
    if !claim.ids.is_empty() {
        run_uncontended(worker, Workload::Operation(QueueOperation::Complete, claim), &StatementTrace::default())
            .await?;
    }
    Ok(())
}

async fn race_claims(
    fixture: &TableFixture<'_>,
    [first, second]: &mut [Worker; 2],
    step_count: usize,
) -> Result<(), AuditError> {
    let run = async |interleaving: Interleaving| {
        let (first_claim, second_claim) = (build_claim(first), build_claim(second));
        let result = interleaving
            .run_workloads((first, first_claim), (second, second_claim), &StatementTrace::default())
            .await?;
        fixture.check_invariants().await.map_err(|error| error.with_evidence(result.trace))?;
        let [first_claim, second_claim] = result.claims;
        complete_claim(first, first_claim).await?;
        complete_claim(second, second_claim).await?;
        Ok(Some(result.was_second_blocked))
    };
    explore_interleavings([step_count; 2], run).await.map(drop)
}
