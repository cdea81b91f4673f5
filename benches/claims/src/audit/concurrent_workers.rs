//! Concurrent workers drain the queue while more rows are inserted.

use std::sync::Arc;
use std::time::Duration;

use super::AuditOutcome;
use crate::claim_checker::ClaimChecker;
use crate::drain::drain_queue;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::table::Status;
use crate::violation::AuditError;
use crate::worker::Worker;

/// The audits use this many workers even if `--workers` is lower.
const MIN_WORKER_COUNT: usize = 4;
const INITIAL_BATCH_COUNT: usize = 40;
const INSERT_COUNT: usize = 20;
const INSERT_INTERVAL: Duration = Duration::from_millis(3);
const INVARIANT_INTERVAL: Duration = Duration::from_millis(1);
const RECLAIM_INTERVAL: Duration = Duration::from_millis(5);

/// Rows stay claimed, unless the claim depends on their completion.
pub async fn audit_claims(
    fixture: &TableFixture<'_>,
    worker_count: usize,
    batch_size: usize,
) -> Result<AuditOutcome, AuditError> {
    let workers = prepare_workers(fixture, worker_count, batch_size).await?;
    drain_while_inserting(fixture, workers, batch_size).await
}

/// Each worker completes its rows, and one more runs `reclaim`. Their locks may then be taken in opposite orders.
pub async fn audit_lifecycle(
    fixture: &TableFixture<'_>,
    worker_count: usize,
    batch_size: usize,
) -> Result<AuditOutcome, AuditError> {
    let mut workers = prepare_workers(fixture, worker_count, batch_size).await?;
    workers.iter_mut().for_each(Worker::enable_completion);
    let reclaimer = fixture.create_worker(0, batch_size).await?;
    reclaimer.reclaim_during(RECLAIM_INTERVAL, drain_while_inserting(fixture, workers, batch_size)).await
}

fn get_initial_row_count(batch_size: usize) -> usize {
    (INITIAL_BATCH_COUNT * batch_size).clamp(200, 20_000)
}

/// Also fills the table.
async fn prepare_workers(
    fixture: &TableFixture<'_>,
    worker_count: usize,
    batch_size: usize,
) -> Result<Vec<Worker>, AuditError> {
    fixture.fill_table(generate_due_rows(1..=get_initial_row_count(batch_size))).await?;
    Ok(fixture.create_workers(worker_count.max(MIN_WORKER_COUNT), batch_size).await?)
}

async fn drain_while_inserting(
    fixture: &TableFixture<'_>,
    workers: Vec<Worker>,
    batch_size: usize,
) -> Result<AuditOutcome, AuditError> {
    let (initial_row_count, rows_per_insert) = (get_initial_row_count(batch_size), batch_size / 2 + 1);
    let insert_count = if fixture.strategy.can_add_rows() { INSERT_COUNT } else { 0 };
    let checker = Arc::new(ClaimChecker::new(initial_row_count + insert_count * rows_per_insert));
    checker.set_filling(true);
    let insert_rows = async {
        for last_id in (1..=insert_count).map(|insert_index| initial_row_count + insert_index * rows_per_insert) {
            fixture.add_rows(generate_due_rows(last_id - rows_per_insert + 1..=last_id), Status::Pending).await?;
            tokio::time::sleep(INSERT_INTERVAL).await;
        }
        checker.set_filling(false);
        Ok(())
    };
    let run = async { tokio::try_join!(drain_queue(fixture, workers, &checker), insert_rows) };
    fixture.watch_invariants(INVARIANT_INTERVAL, run).await.map(|_| AuditOutcome::Passed)
}
