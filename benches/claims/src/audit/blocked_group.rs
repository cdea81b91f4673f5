//! While one row is in flight, the rows that it blocks do not hide those that it does not block.
//!
//! The groups are unknown. A row is not blocked if it is claimed in a table that has only it and the row in flight.

use std::collections::BTreeSet;

use super::{AuditOutcome, limit_batch_size};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::step_controller::claim_uncontended;
use crate::table::Status;
use crate::violation::{AuditError, format_ids};

/// Enough for the blocked rows to fill the window that a claim looks at.
const ROW_COUNT: usize = 600;
const CANDIDATE_COUNT: usize = 8;
/// A claim may return nothing once, as it moves from one group to the next.
const MAX_EMPTY_CLAIM_COUNT: usize = 20;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let holder_batch_size = limit_batch_size(fixture, 1, batch_size);
    fixture.fill_table(generate_due_rows(1..=ROW_COUNT)).await?;
    let (mut holder, mut other) =
        (fixture.create_worker(1, holder_batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let held_ids = claim_uncontended(&mut holder).await?.0.ids;
    let mut remaining_ids: BTreeSet<_> = (1..=ROW_COUNT as i64).filter(|id| !held_ids.contains(id)).collect();
    let mut empty_claim_count = 0;
    while empty_claim_count < MAX_EMPTY_CLAIM_COUNT && !remaining_ids.is_empty() {
        let ids = claim_uncontended(&mut other).await?.0.ids;
        let new_count = ids.iter().filter(|id| remaining_ids.remove(id)).count();
        empty_claim_count = if new_count > 0 { 0 } else { empty_claim_count + 1 };
    }
    if remaining_ids.is_empty() {
        return Ok(AuditOutcome::Passed);
    }

    tokio::join!(holder.close(), other.close());
    fixture.recreate_tables().await?;
    fixture
        .add_rows(generate_due_rows(1..=ROW_COUNT).filter(|row| held_ids.contains(&row.id)), Status::Pending)
        .await?;
    let (mut holder, mut other) =
        (fixture.create_worker(1, holder_batch_size).await?, fixture.create_worker(2, batch_size).await?);
    if held_ids.is_empty() || claim_uncontended(&mut holder).await?.0.ids.len() != held_ids.len() {
        return AuditOutcome::skip_audit("the first worker got no rows to hold");
    }
    for &id in remaining_ids.iter().rev().take(CANDIDATE_COUNT) {
        fixture.add_rows(generate_due_rows(id as usize..=id as usize), Status::Pending).await?;
        if !claim_uncontended(&mut other).await?.0.ids.is_empty() {
            return Ok(AuditOutcome::Warned(format!(
                "a due row was starved by a blocked group: id {id} was not claimed while {} was in flight\n\
                 It is claimed once the {} other waiting rows are removed. Filter out the blocked rows before the LIMIT.",
                format_ids(&held_ids),
                remaining_ids.len() - 1
            )));
        }
    }
    Ok(AuditOutcome::Passed)
}
