//! Rows that are not yet due are not claimed, and do not prevent due rows from being claimed.

use std::collections::HashMap;
use std::sync::Arc;

use super::AuditOutcome;
use crate::claim_checker::ClaimChecker;
use crate::drain::drain_queue;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::get_unix_millis;
use crate::strategy::Variable;
use crate::table::Row;
use crate::violation::{AuditError, ViolationKind};

const DUE_OFFSETS_SECONDS: [i64; 4] = [2, 60, 3_600, 86_400];
/// Larger offsets, which allow for skew between the server's clock and the local one.
const SERVER_CLOCK_DUE_OFFSETS_SECONDS: [i64; 4] = [3_600, 3_600, 86_400, 86_400];

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let (future_row_count, row_count, now) =
        (2 * batch_size + DUE_OFFSETS_SECONDS.len(), 4 * batch_size + 8, get_unix_millis());
    let uses_now = fixture.strategy.claim_uses(Variable::Now);
    let due_times = if uses_now { DUE_OFFSETS_SECONDS } else { SERVER_CLOCK_DUE_OFFSETS_SECONDS }
        .into_iter()
        .cycle()
        .map(|seconds| now + seconds * 1_000);
    // With the lowest ids, the future rows fill a batch, so a query that limits before it filters returns nothing.
    // But in a queue that keeps an order for each key, they would rightly block the rows behind them.
    let first_future_id = if fixture.strategy.completes_each_claim { row_count - future_row_count + 1 } else { 1 };
    let future_due_times: HashMap<_, _> = (first_future_id as i64..).zip(due_times).take(future_row_count).collect();
    fixture
        .fill_table(
            generate_due_rows(1..=row_count)
                .map(|row| Row { due: *future_due_times.get(&row.id).unwrap_or(&row.due), ..row }),
        )
        .await?;
    let checker = Arc::new(ClaimChecker::with_future_rows(row_count, future_due_times));
    match drain_queue(fixture, fixture.create_workers(1, batch_size).await?, &checker).await {
        // Without {{now}}, the claim may be meant to ignore due times.
        Err(AuditError::Violation(violation)) if violation.kind == ViolationKind::ClaimedEarly && !uses_now => {
            if fixture.strategy.seed.is_empty() {
                return Ok(AuditOutcome::NotApplicable("the claim does not filter by due time"));
            }
            Ok(AuditOutcome::Warned(format!(
                "{}\nIf rows have no due time, leave {{{{due}}}} out of `seed`.",
                violation.summary
            )))
        }
        // An earlier audit has shown whether the claim requires completion.
        drain_result => {
            drain_result.map(|_| AuditOutcome::Passed).map_err(|error| error.with_may_require_completion(false))
        }
    }
}
