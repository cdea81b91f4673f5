//! How a strategy hands an expired row to its next worker.

use std::time::Duration;

use super::scenario::{EXPIRY, LeaseScenario, Takeover};
use crate::claim::Claim;
use crate::violation::AuditError;
use crate::worker::{QueueOperation, Worker};

#[derive(Clone, Copy)]
pub struct TakeoverBehavior {
    /// `reclaim` gives a row to its own worker.
    pub reclaim_assigns: bool,
    /// The claim takes an expired row without `reclaim`.
    pub claim_takes_expired: bool,
    pub has_reclaim: bool,
}

impl TakeoverBehavior {
    pub async fn detect(
        scenario: &mut LeaseScenario<'_>,
        owner: &mut Worker,
        other: &mut Worker,
    ) -> Result<Self, AuditError> {
        let reclaim_assigns =
            scenario.may_reclaim_assign() && scenario.detect_takeover(owner, other).await? == Some(Takeover::ByReclaim);
        let mut claim_takes_expired = true;
        if let Some(held_claim) = scenario.claim_new_row(owner, Duration::ZERO).await? {
            let next_claim = scenario.claim_row(other, EXPIRY).await?;
            claim_takes_expired = next_claim.is_some();
            match next_claim {
                Some(next_claim) => scenario.release_row(other, next_claim).await?,
                None => scenario.release_row(owner, held_claim).await?,
            }
        }
        Ok(Self { reclaim_assigns, claim_takes_expired, has_reclaim: !scenario.fixture.strategy.reclaim.is_empty() })
    }

    /// Runs `reclaim` and the claim with `age` added to the clock. Returns the claim under which `worker` got the row.
    pub async fn take_row(
        self,
        scenario: &mut LeaseScenario<'_>,
        worker: &mut Worker,
        age: Duration,
    ) -> Result<Option<Claim>, AuditError> {
        let input = scenario.prepare_operation(worker, age);
        self.take_row_with(scenario, worker, input).await
    }

    pub async fn take_row_with(
        self,
        scenario: &mut LeaseScenario<'_>,
        worker: &mut Worker,
        input: Claim,
    ) -> Result<Option<Claim>, AuditError> {
        let reclaimed = scenario.execute_operation(worker, QueueOperation::Reclaim, input).await?;
        self.claim_after_reclaim(scenario, worker, reclaimed).await
    }

    /// The claim under which `worker` holds the row, if its `reclaim` freed it or the lease had expired by then.
    pub async fn claim_after_reclaim(
        self,
        scenario: &mut LeaseScenario<'_>,
        worker: &mut Worker,
        reclaimed: Claim,
    ) -> Result<Option<Claim>, AuditError> {
        if self.reclaim_assigns && scenario.has_row(&reclaimed) {
            return Ok(Some(reclaimed));
        }
        let (now, clock_offset) = (reclaimed.now + 1, reclaimed.clock_offset);
        let input = Claim { now, ..scenario.prepare_operation(worker, clock_offset) };
        match scenario.claim_row_with(worker, input).await? {
            // `reclaim` may have freed the row with a retry delay.
            None if self.has_reclaim && !self.claim_takes_expired => {
                scenario.claim_row(worker, clock_offset + EXPIRY).await
            }
            next_claim => Ok(next_claim),
        }
    }
}
