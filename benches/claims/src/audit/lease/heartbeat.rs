//! A heartbeat keeps a lease alive, also in a race with its takeover, and does not revive a completed row.

use std::time::Duration;

use super::behavior::TakeoverBehavior;
use super::duration::LeaseBounds;
use super::live_lease::CONFIRMATION_COUNT;
use super::owner_race::race_owner;
use super::scenario::{CLOCK_NOT_SHIFTABLE, EXPIRY, LeaseScenario, ROW_NOT_CLAIMED};
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::fixture::TableFixture;
use crate::violation::{AuditError, ViolationKind};
use crate::worker::{QueueOperation, Worker};

/// A shorter lease could expire again in the real time that a race takes.
const MIN_LEASE_FOR_EXACT_RACE: Duration = Duration::from_secs(10);

pub async fn run_audit(
    fixture: &TableFixture<'_>,
    batch_size: usize,
    lease: Option<LeaseBounds>,
) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let Some(lease) = lease else { return AuditOutcome::skip_audit("it needs the duration of the lease") };
    let (mut owner, mut other) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let behavior = TakeoverBehavior::detect(&mut scenario, &mut owner, &mut other).await?;
    // Just before and just after the expiry, as a heartbeat may extend a lease by less than its first length.
    let ages @ [heartbeat_age, takeover_age] = lease.get_surrounding_ages();
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        let Some(held_claim) = scenario.claim_new_row(&mut owner, Duration::ZERO).await? else {
            return AuditOutcome::skip_audit(ROW_NOT_CLAIMED);
        };
        let heartbeat = scenario.delay_operation(&held_claim, heartbeat_age);
        let has_effect = scenario.run_as_owner(&mut owner, QueueOperation::Heartbeat, heartbeat).await?;
        let Some(next_claim) = behavior.take_row(&mut scenario, &mut other, takeover_age).await? else {
            scenario.release_row(&mut owner, held_claim).await?;
            check_completed_row(&mut scenario, &mut owner, &mut other).await?;
            let ages = if lease.live_age >= MIN_LEASE_FOR_EXACT_RACE { ages } else { [EXPIRY; 2] };
            return race_owner(&mut scenario, [&mut owner, &mut other], behavior, QueueOperation::Heartbeat, ages)
                .await;
        };
        if !fixture.can_shift_clock() && fixture.strategy.has_routines() {
            return AuditOutcome::skip_audit(CLOCK_NOT_SHIFTABLE);
        }
        if attempt_count == CONFIRMATION_COUNT {
            let seconds = (takeover_age - heartbeat_age).as_secs_f64();
            let description = format!("a lease was freed {seconds:.1} s after its heartbeat");
            let hint = match has_effect {
                true => "The expiry must depend on what `heartbeat` writes.",
                false => "`heartbeat` changed no row.",
            };
            let violation =
                scenario.describe_violation(ViolationKind::HeartbeatIgnored, &description, [&held_claim, &next_claim]);
            return Err(violation.with_evidence([hint.into()]));
        }
        scenario.release_row(&mut other, next_claim).await?;
    }
}

/// A worker's last heartbeat may arrive after its completion.
async fn check_completed_row(
    scenario: &mut LeaseScenario<'_>,
    owner: &mut Worker,
    other: &mut Worker,
) -> Result<(), AuditError> {
    if scenario.fixture.strategy.complete.is_empty() {
        return Ok(());
    }
    let Some(held_claim) = scenario.claim_new_row(owner, Duration::ZERO).await? else { return Ok(()) };
    scenario.release_row(owner, held_claim.clone()).await?;
    // Control: a recurring job returns without a heartbeat too.
    if let Some(next_claim) = scenario.take_over(other, &held_claim).await? {
        return scenario.release_row(other, next_claim).await;
    }
    scenario.execute_operation(owner, QueueOperation::Heartbeat, held_claim.clone()).await?;
    let Some(next_claim) = scenario.take_over(other, &held_claim).await? else { return Ok(()) };
    let description = "a completed row was claimed again after a late heartbeat";
    Err(scenario.describe_violation(ViolationKind::CompletedRowClaimed, description, [&held_claim, &next_claim]))
}
