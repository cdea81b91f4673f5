//! While one worker's claim is uncommitted, a second worker should get other rows without blocking.

use std::time::Duration;

use super::AuditOutcome;
use crate::Dialect;
use crate::claim_checker::ClaimChecker;
use crate::fixture::{TableFixture, generate_due_rows};
use crate::step_controller::{Interleaving, claim_uncontended};
use crate::violation::AuditError;

/// On a small table the planner may legitimately scan, and so lock, every row.
const MIN_ROW_COUNT: usize = 3_000;
const MIN_BLOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// A worker counts as blocked only if its claim takes this many times its uncontended duration.
const SLOWDOWN_FACTOR: u32 = 20;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let strategy = &fixture.strategy;
    let is_one_write = matches!(&strategy.claim[..], [statement] if strategy.can_delay_commit(statement));
    if !strategy.is_one_transaction() && !is_one_write {
        return Ok(AuditOutcome::NotApplicable("it holds no transaction open"));
    }
    let row_count = MIN_ROW_COUNT.max(10 * batch_size);
    fixture.fill_table(generate_due_rows(1..=row_count)).await?;
    let checker = ClaimChecker::new(row_count);
    let (mut first, mut second) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let (uncontended_claim, step_count) = claim_uncontended(&mut second).await?;
    let block_timeout = MIN_BLOCK_TIMEOUT.max(uncontended_claim.started_at.elapsed() * SLOWDOWN_FACTOR);
    checker.record_claim(&uncontended_claim)?;
    let interleaving =
        Interleaving { first_step_count: step_count.saturating_sub(1), second_step_count: None, block_timeout };
    let result = interleaving.run_claims(&mut first, &mut second).await?;
    for claim in &result.claims {
        checker.record_claim(claim).map_err(|error| error.with_evidence(result.trace.clone()))?;
    }
    let [first_claim, second_claim] = &result.claims;
    let description = if first_claim.ids.is_empty() {
        return AuditOutcome::skip_audit("the first worker got no rows to hold");
    } else if result.was_second_blocked {
        let reason = if strategy.dialect == Dialect::Sqlite { ", as SQLite has one writer at a time" } else { "" };
        format!("was blocked until the first committed{reason}")
    } else if second_claim.ids.is_empty() && !claim_uncontended(&mut second).await?.0.ids.is_empty() {
        // After the commit it gets rows, so no limit on the rows in flight was the cause.
        format!("was starved: it claimed no row, though {} rows were due", checker.unclaimed_count())
    } else {
        return Ok(AuditOutcome::Passed);
    };
    let trace = result.trace.join("\n");
    Ok(AuditOutcome::Warned(format!("while one worker held its claim, a second {description}\n{trace}")))
}
