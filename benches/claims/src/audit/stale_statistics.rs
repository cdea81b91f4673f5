//! A claim stays within its batch size when the planner underestimates the row count.
//!
//! A planner that expects one row may run a `LIMIT` subquery again for each row that it finds.

use std::sync::Arc;

use super::{AuditOutcome, limit_batch_size};
use crate::claim_checker::ClaimChecker;
use crate::drain::{claim_once, drain_queue};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::table::Status;
use crate::violation::AuditError;

const COMPLETED_ROW_COUNT: usize = 10_000;
/// Smaller, for a strategy whose rows can leave the queue only by being claimed.
const CLAIMED_ROW_COUNT: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staleness {
    NewTable,
    IdleQueue,
}

impl Staleness {
    /// The number of rows inserted before each claim. PostgreSQL scales its estimate by the table's page count, so it
    /// estimates one row only while the new rows fit on the first page, whatever their width.
    fn list_insert_sizes(self, batch_size: usize) -> Vec<usize> {
        match self {
            Self::NewTable => vec![2, 18, 2 * batch_size],
            Self::IdleQueue => vec![2 * batch_size + 50],
        }
    }
}

pub async fn run_audit(
    fixture: &TableFixture<'_>,
    staleness: Staleness,
    batch_size: usize,
) -> Result<AuditOutcome, AuditError> {
    for sql in fixture.list_tables().await?.iter().filter_map(|table| fixture.table.format_freeze_statistics(table)) {
        // A compatible server may lack the setting, which only makes the audit less sensitive.
        let _ = fixture.execute_script(&sql).await;
    }
    let insert_sizes = staleness.list_insert_sizes(batch_size);
    let (initial_row_count, checker) =
        prepare_statistics(fixture, staleness, insert_sizes.iter().sum(), batch_size).await?;
    let mut added_row_count = 0;
    let claims = async {
        for insert_size in insert_sizes {
            fixture
                .add_rows(
                    generate_due_rows(
                        initial_row_count + added_row_count + 1..=initial_row_count + added_row_count + insert_size,
                    ),
                    Status::Pending,
                )
                .await?;
            added_row_count += insert_size;
            // The query plan depends on the limit, and a limit of 1 is the most likely to trigger the defect.
            let mut worker = fixture.create_worker(1, limit_batch_size(fixture, 1, batch_size)).await?;
            claim_once(&mut worker, &checker).await?;
            worker.complete_with_timeout().await?;
        }
        drain_queue(fixture, vec![fixture.create_worker(2, batch_size).await?], &checker).await
    };
    let result = claims.await;
    let evidence =
        format!("Statistics were gathered at {initial_row_count} row(s), and {added_row_count} were added afterwards.");
    result.map(|_| AuditOutcome::Passed).map_err(|error| error.with_evidence([evidence]))
}

/// Inserts the initial rows and gathers statistics. Returns their count, and a checker for `extra_row_count` more rows.
async fn prepare_statistics(
    fixture: &TableFixture<'_>,
    staleness: Staleness,
    extra_row_count: usize,
    batch_size: usize,
) -> Result<(usize, Arc<ClaimChecker>), AuditError> {
    let (initial_row_count, checker) = match staleness {
        Staleness::NewTable => {
            fixture.fill_table(generate_due_rows(1..=1)).await?;
            (1, ClaimChecker::new(1 + extra_row_count))
        }
        Staleness::IdleQueue if fixture.strategy.uses_standard_status() => {
            fixture.add_rows(generate_due_rows(1..=COMPLETED_ROW_COUNT), Status::Done).await?;
            (
                COMPLETED_ROW_COUNT,
                ClaimChecker::with_completed_rows(COMPLETED_ROW_COUNT + extra_row_count, COMPLETED_ROW_COUNT),
            )
        }
        Staleness::IdleQueue => {
            fixture.fill_table(generate_due_rows(1..=CLAIMED_ROW_COUNT)).await?;
            let (checker, mut worker) =
                (ClaimChecker::new(CLAIMED_ROW_COUNT + extra_row_count), fixture.create_worker(1, batch_size).await?);
            for _ in 0..CLAIMED_ROW_COUNT {
                if claim_once(&mut worker, &checker).await?.ids.is_empty() {
                    break;
                }
            }
            worker.complete_with_timeout().await?;
            (CLAIMED_ROW_COUNT, checker)
        }
    };
    fixture.gather_statistics().await?;
    Ok((initial_row_count, Arc::new(checker)))
}
