//! Neither `reclaim` nor another worker's claim takes a row that was claimed less than a second ago.

use std::time::Duration;

use super::behavior::TakeoverBehavior;
use super::scenario::{EXPIRY, LeaseScenario, ROW_NOT_CLAIMED};
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::claim::Claim;
use crate::fixture::TableFixture;
use crate::violation::{AuditError, ViolationKind};

/// The age of the lease by `{{now}}`. No lease is this short, unless seconds were mistaken for milliseconds.
const LEASE_AGE_MS: i64 = 900;
/// Less for the server's clock, which also advances by itself.
const SERVER_CLOCK_OFFSET: Duration = Duration::from_millis(100);
/// A lease that is measured from the due time has already expired for a row that waited this long.
const BACKLOG_AGES: [Duration; 2] = [Duration::ZERO, EXPIRY];
/// A pause of this process may let a short lease expire by the server's clock, so a finding must repeat.
pub const CONFIRMATION_COUNT: usize = 3;

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let (mut owner, mut other) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let behavior = TakeoverBehavior::detect(&mut scenario, &mut owner, &mut other).await?;
    let mut was_tested = false;
    for backlog_age in BACKLOG_AGES {
        for attempt in 1..=CONFIRMATION_COUNT {
            let Some(held_claim) = scenario.claim_backlog_row(&mut owner, Duration::ZERO, backlog_age).await? else {
                break;
            };
            was_tested = true;
            let input = scenario.prepare_operation(&mut other, Duration::ZERO);
            let input = Claim { now: input.now + LEASE_AGE_MS, clock_offset: SERVER_CLOCK_OFFSET, ..input };
            let Some(next_claim) = behavior.take_row_with(&mut scenario, &mut other, input).await? else {
                scenario.release_row(&mut owner, held_claim).await?;
                break;
            };
            if attempt == CONFIRMATION_COUNT {
                return Err(describe_violation(
                    &scenario,
                    [&held_claim, &next_claim],
                    behavior.has_reclaim,
                    backlog_age,
                ));
            }
            scenario.release_row(&mut other, next_claim).await?;
        }
    }
    if was_tested { Ok(AuditOutcome::Passed) } else { AuditOutcome::skip_audit(ROW_NOT_CLAIMED) }
}

fn describe_violation(
    scenario: &LeaseScenario<'_>,
    claims: [&Claim; 2],
    has_reclaim: bool,
    backlog_age: Duration,
) -> AuditError {
    let description = if has_reclaim { "a live lease was freed" } else { "a claim took a live lease" };
    let description = format!("{description} less than 1 s after it began");
    let hint = match backlog_age.is_zero() {
        true => "Compare the time of the claim with the clock. {{now}} is in milliseconds.",
        false => "The row had been due for a week. Measure the lease from the claim, not from the due time.",
    };
    scenario.describe_violation(ViolationKind::LiveLeaseTaken, &description, claims).with_evidence([hint.into()])
}
