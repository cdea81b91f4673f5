//! A row is claimed even if its insert commits after a later row has been claimed, which defeats a cursor.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::AuditOutcome;
use crate::ExecutionError;
use crate::claim_checker::ClaimChecker;
use crate::drain::{claim_once, drain_queue};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::statement_executor::StatementError;
use crate::table::Status;
use crate::violation::{AuditError, ViolationKind};

/// An insert or a claim that takes this long is waiting for the open insert, which is safe.
const BLOCK_TIMEOUT: Duration = Duration::from_secs(1);
const ROW_COUNT: usize = 3;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let rows = Vec::from_iter(generate_due_rows(1..=ROW_COUNT));
    let (first_row, late_row, later_row) = (rows[0], &rows[1..2], rows[2]);
    let checker = Arc::new(ClaimChecker::new(ROW_COUNT));
    fixture.fill_table([first_row].into_iter()).await?;
    let mut worker = fixture.create_worker(1, batch_size).await?;
    claim_once(&mut worker, &checker).await?;

    let mut inserter = fixture.open_executor().await?;
    let begin_insert = async {
        inserter.connection.begin().await?;
        fixture.seeder.insert_rows(&mut inserter, late_row, Status::Pending).await
    };
    begin_insert.await.map_err(ExecutionError::from)?;
    {
        let mut claim_later_row = pin!(async {
            fixture.add_rows([later_row].into_iter(), Status::Pending).await?;
            claim_once(&mut worker, &checker).await
        });
        let early_result = timeout(BLOCK_TIMEOUT, &mut claim_later_row).await;
        fixture.keys.register_rows(late_row);
        inserter.connection.commit().await.map_err(|error| ExecutionError::from(StatementError::from(error)))?;
        match early_result {
            Ok(result) => result?,
            Err(_) => claim_later_row.await?,
        };
    }
    match drain_queue(fixture, vec![worker], &checker).await {
        Err(error)
            if error.violation_kind() == Some(ViolationKind::NeverClaimed) && checker.list_unclaimed_ids() == [2] =>
        {
            let summary =
                "a row whose insert committed late was never claimed: id 2 was committed after id 3 had been claimed";
            let hint = "A claim that resumes after the last id or time skips a row whose transaction was still open.";
            Err(AuditError::from_violation(ViolationKind::LateRowSkipped, summary.into()).with_evidence([hint.into()]))
        }
        result => result.map(|_| AuditOutcome::Passed),
    }
}
