//! Old rows are claimed while new ones keep arriving.

use std::time::Duration;

use super::{AuditOutcome, limit_batch_size};
use crate::ExecutionError;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::step_controller::{StatementTrace, Workload, claim_uncontended, run_uncontended};
use crate::table::{Row, Status};
use crate::violation::{AuditError, format_ids};
use crate::worker::{QueueOperation, Worker};

/// Several, so that some have the highest priority that `seed` gives.
const OLD_ROW_COUNT: usize = 12;
const OLD_ROW_AGE_MS: i64 = 3_600_000;
/// A claim in random order gets no old row this many times with a probability below one in a million.
const CLAIM_COUNT: usize = 12;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let batch_size = limit_batch_size(fixture, 2, batch_size);
    let old_rows = generate_due_rows(1..=OLD_ROW_COUNT).map(|row| Row { due: row.due - OLD_ROW_AGE_MS, ..row });
    fixture.fill_table(old_rows).await?;
    let mut worker = fixture.create_worker(1, batch_size).await?;
    if fixture.strategy.has_opaque_keys && !identify_old_rows(&mut worker).await? {
        return AuditOutcome::skip_audit("the old rows cannot be identified; make `seed` use {{id}} as an integer key");
    }
    let mut claimed_ids = Vec::new();
    for last_id in (1..=CLAIM_COUNT).map(|index| OLD_ROW_COUNT + index * batch_size) {
        fixture.add_rows(generate_due_rows(last_id - batch_size + 1..=last_id), Status::Pending).await?;
        claimed_ids.extend(claim_uncontended(&mut worker).await?.0.ids);
        if claimed_ids.iter().any(|&id| id <= OLD_ROW_COUNT as i64) {
            return Ok(AuditOutcome::Passed);
        }
    }
    if claimed_ids.is_empty() {
        return AuditOutcome::skip_audit("no row was claimed");
    }
    Ok(AuditOutcome::Warned(format!(
        "due rows were starved by newer ones: in {CLAIM_COUNT} claims while rows arrived, none of the oldest {OLD_ROW_COUNT} was claimed\n\
         The claims took {}. Order by the due time or the key, ascending.",
        format_ids(&claimed_ids)
    )))
}

/// Claims every old row and rolls back, which assigns their keys the first ids. Returns whether that worked.
async fn identify_old_rows(worker: &mut Worker) -> Result<bool, AuditError> {
    worker.begin_outer_transaction().await?;
    let mut max_id = 0;
    for _ in 0..OLD_ROW_COUNT {
        let claim = Workload::Operation(QueueOperation::Claim, worker.prepare_claim(Duration::ZERO));
        match run_uncontended(worker, claim, &StatementTrace::default()).await {
            // A command such as `SET TRANSACTION` cannot run twice in one transaction.
            Err(AuditError::Execution(ExecutionError::BadSql(_))) => break,
            result => max_id = result?.0.ids.into_iter().fold(max_id, i64::max),
        }
    }
    worker.roll_back_outer_transaction().await?;
    Ok(max_id == OLD_ROW_COUNT as i64)
}
