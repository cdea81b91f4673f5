//! A worker whose lease has expired cannot complete a row that has since been claimed again.

use std::time::Duration;

use super::scenario::{EXPIRY, LeaseScenario, NO_EXPIRY, ROW_NOT_CLAIMED};
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::claim::Claim;
use crate::fixture::TableFixture;
use crate::strategy::Statement;
use crate::violation::{AuditError, ViolationKind, format_ids};
use crate::worker::{QueueOperation, Worker};

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let (mut first, mut second) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);

    // Control: a rejected completion is evidence only if the current owner's completion is accepted.
    let Some(held_claim) = scenario.claim_new_row(&mut first, Duration::ZERO).await? else {
        return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
    };
    if !scenario.run_as_owner(&mut first, QueueOperation::Complete, held_claim.clone()).await? {
        return AuditOutcome::skip_audit("`complete` changed nothing even for the worker that held the row");
    }
    let is_completion_final = scenario.take_over(&mut second, &held_claim).await?.is_none();

    let mut same_name_worker = fixture.create_worker(1, batch_size).await?;
    // `offset` only increases, so that each iteration starts after the leases of the previous one.
    let mut offset = 2 * EXPIRY;
    for next_owner in [&mut second, &mut same_name_worker] {
        let Some(stale_claim) = scenario.claim_new_row(&mut first, offset).await? else {
            return AuditOutcome::skip_audit(NO_EXPIRY);
        };
        let Some(current_claim) = scenario.take_over(next_owner, &stale_claim).await? else {
            return AuditOutcome::skip_audit(NO_EXPIRY);
        };
        offset += 4 * EXPIRY;
        let late_completion =
            Claim { now: current_claim.now + 1, clock_offset: current_claim.clock_offset, ..stale_claim.clone() };
        let (has_changed, _) = scenario.observe_change(&mut first, QueueOperation::Complete, late_completion).await?;
        let evidence = scenario.trace.copy_lines();
        // A rejected completion may still write something, such as a log row. The row can then be taken over again.
        let last_claim = if has_changed && is_completion_final {
            scenario.take_over(next_owner, &current_claim).await?
        } else {
            None
        };
        if has_changed && last_claim.is_none() {
            let is_fenced = fixture.strategy.complete.iter().any(Statement::uses_owner_variable);
            if is_fenced
                && is_completion_final
                && !is_delivered_thrice(&mut scenario, [&mut first, next_owner], offset).await?
            {
                return AuditOutcome::skip_audit(
                    "it needs a row to be delivered three times; raise the limit on attempts",
                );
            }
            return report_stale_completion([&stale_claim, &current_claim], is_fenced, evidence);
        }
        scenario.release_row(next_owner, last_claim.unwrap_or(current_claim)).await?;
    }
    Ok(AuditOutcome::Passed)
}

/// Control: only then does a missing third delivery show that the row was completed.
async fn is_delivered_thrice(
    scenario: &mut LeaseScenario<'_>,
    [first, second]: [&mut Worker; 2],
    offset: Duration,
) -> Result<bool, AuditError> {
    let Some(first_claim) = scenario.claim_new_row(first, offset).await? else { return Ok(false) };
    let Some(second_claim) = scenario.take_over(second, &first_claim).await? else { return Ok(false) };
    Ok(scenario.take_over(first, &second_claim).await?.is_some())
}

fn report_stale_completion(
    [stale_claim, current_claim]: [&Claim; 2],
    is_fenced: bool,
    evidence: Vec<String>,
) -> Result<AuditOutcome, AuditError> {
    let (row, stale_owner, next_owner) = (format_ids(&stale_claim.ids), stale_claim.worker, current_claim.worker);
    if stale_owner == next_owner {
        let summary = "an expired claim can still be completed when a worker of the same name has claimed the row again; \
                       guard `complete` with {{token}}";
        return Ok(AuditOutcome::Warned(format!("{summary}\n{}", evidence.join("\n"))));
    }
    let summary =
        format!("a stale worker's completion was accepted: {stale_owner} completed {row} while {next_owner} held it");
    if !is_fenced {
        let hint = "At-least-once queues allow this. To prevent it, write {{token}} in the claim, and require it in `complete`.";
        return Ok(AuditOutcome::Warned(format!("{summary}\n{}\n{hint}", evidence.join("\n"))));
    }
    Err(AuditError::from_violation(ViolationKind::StaleCompletion, summary).with_evidence(evidence))
}
