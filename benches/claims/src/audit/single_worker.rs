//! A single worker claims every row once, within the batch size, and leaves none pending.

use std::sync::Arc;

use super::AuditOutcome;
use crate::ExecutionError;
use crate::claim_checker::ClaimChecker;
use crate::drain::drain_queue;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::statement_executor::StatementError;
use crate::step_controller::claim_uncontended;
use crate::strategy::Variable;
use crate::table::Row;
use crate::violation::{AuditError, ViolationKind};

const FIXED_LIMIT_HINT: &str =
    "The claim doesn't use {{batch}}. Write that as its limit, or give its limit as --batch.";

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let row_count = 4 * batch_size + 3;
    // More than `batch_size` rows share one due time, which defeats a limit that is based on the time.
    let tied_row_count = 2 * batch_size as i64 + 1;
    fixture
        .fill_table(
            generate_due_rows(1..=row_count).map(|row| Row { due: row.due + (tied_row_count - row.id).max(0), ..row }),
        )
        .await?;
    let (checker, mut worker) = (Arc::new(ClaimChecker::new(row_count)), fixture.create_worker(1, batch_size).await?);
    checker.record_claim(&claim_uncontended(&mut worker).await?.0).map_err(|error| {
        let has_fixed_limit = error.violation_kind() == Some(ViolationKind::BatchSizeExceeded)
            && !fixture.strategy.claim_uses(Variable::Batch);
        error.with_evidence(has_fixed_limit.then(|| FIXED_LIMIT_HINT.into()))
    })?;
    fixture.check_none_left_pending(&checker).await?;
    match (drain_queue(fixture, vec![worker], &checker).await, fixture.strategy.seed.first()) {
        // The defect is as likely to be in `seed` as in `claim`.
        (Err(error), Some(seed))
            if error.violation_kind() == Some(ViolationKind::NeverClaimed)
                && checker.unclaimed_count() == row_count =>
        {
            Err(ExecutionError::from(StatementError::from_message(
                seed,
                "the claim takes none of the rows that `seed` adds",
            ))
            .into())
        }
        (drain_result, _) => drain_result.map(|_| AuditOutcome::Passed),
    }
}
