//! The shared setup of the lease audits: one row at a time, and a clock offset.

use std::time::Duration;

use crate::claim::{Claim, QueueRow};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::get_unix_millis;
use crate::step_controller::{StatementTrace, Workload, run_uncontended};
use crate::strategy::Statement;
use crate::table::{Row, Status};
use crate::violation::{AuditError, ViolationKind};
use crate::worker::{QueueOperation, Worker};

/// The clock offset that expires a lease. A second one covers any retry delay that `reclaim` adds.
pub const EXPIRY: Duration = Duration::from_secs(7 * 86_400);

pub const NO_EXPIRY: &str =
    "it needs `reclaim`, or a claim that takes expired rows; none expired with the clock a week ahead";
pub const CLOCK_NOT_SHIFTABLE: &str =
    "a lease starts at a time that the strategy's statements do not read, as in a trigger; write {{now}} to the row";
pub const ROW_NOT_CLAIMED: &str = "the only due row was not claimed";

pub struct LeaseScenario<'a> {
    pub fixture: &'a TableFixture<'a>,
    /// The newest row, which is the one under test.
    pub row_id: i64,
    /// That row, as its first claim returned it.
    row: Option<QueueRow>,
    /// `{{now}}` before any offset. It advances by 1 ms for each operation, so that a slow server expires no lease.
    now: i64,
    /// The statements since the newest row was added.
    pub trace: StatementTrace,
}

impl<'a> LeaseScenario<'a> {
    /// `None` if the strategy's `seed` cannot add one row at a time.
    pub fn new(fixture: &'a TableFixture<'a>) -> Option<Self> {
        let is_possible = fixture.strategy.can_add_rows() || fixture.can_refill();
        is_possible.then(|| Self { fixture, row_id: 0, row: None, now: 0, trace: StatementTrace::default() })
    }

    /// The input of an operation on the row, with `offset` added to both `{{now}}` and the server's clock.
    pub fn prepare_operation(&mut self, worker: &mut Worker, offset: Duration) -> Claim {
        self.now += 1;
        let (rows, ids) = self.row.iter().map(|row| (row.clone(), self.row_id)).unzip();
        Claim { now: self.now + offset.as_millis() as i64, rows, ids, ..worker.prepare_claim(offset) }
    }

    /// The input of the owner's operation on `held`, at a lease age of `age`.
    pub fn delay_operation(&self, held: &Claim, age: Duration) -> Claim {
        Claim { now: held.now + age.as_millis() as i64, clock_offset: held.clock_offset + age, ..held.clone() }
    }

    pub async fn execute_operation(
        &self,
        worker: &mut Worker,
        operation: QueueOperation,
        input: Claim,
    ) -> Result<Claim, AuditError> {
        let (result, _) = run_uncontended(worker, Workload::Operation(operation, input), &self.trace).await?;
        self.fixture.check_invariants().await.map_err(|error| error.with_evidence(self.trace.copy_lines()))?;
        Ok(result)
    }

    pub async fn claim_new_row(&mut self, worker: &mut Worker, offset: Duration) -> Result<Option<Claim>, AuditError> {
        self.claim_backlog_row(worker, offset, Duration::ZERO).await
    }

    /// Adds a row that became due `backlog_age` earlier than the rows of other audits, and claims it.
    pub async fn claim_backlog_row(
        &mut self,
        worker: &mut Worker,
        offset: Duration,
        backlog_age: Duration,
    ) -> Result<Option<Claim>, AuditError> {
        (self.row_id, self.trace) = (self.row_id + 1, StatementTrace::default());
        self.now = self.now.max(get_unix_millis());
        let claim = if self.fixture.strategy.can_add_rows() {
            let index = self.row_id as usize;
            let rows = generate_due_rows(index..=index)
                .map(|row| Row { due: row.due - backlog_age.as_millis() as i64, ..row });
            // A default such as `updated_at` must be as old as the row.
            self.fixture
                .run_admin_query(async |executor| executor.set_clock_offset(-backlog_age.as_secs_f64()).await)
                .await?;
            self.fixture.add_rows(rows, Status::Pending).await?;
            self.claim_row(worker, offset).await?
        } else {
            // A `seed` of `{{rows}}` chooses the id itself.
            self.fixture.refill_table(generate_due_rows(1..=1)).await?;
            let input = self.prepare_operation(worker, offset);
            Some(self.execute_operation(worker, QueueOperation::Claim, input).await?)
                .filter(|claim| claim.ids.len() == 1)
        };
        if let Some(claim) = &claim {
            (self.row_id, self.row) = (claim.ids[0], Some(claim.rows[0].clone()));
        }
        Ok(claim)
    }

    pub async fn claim_row(&mut self, worker: &mut Worker, offset: Duration) -> Result<Option<Claim>, AuditError> {
        let input = self.prepare_operation(worker, offset);
        self.claim_row_with(worker, input).await
    }

    /// Claims until the row is returned or the queue is empty, as earlier rows may have become free.
    pub async fn claim_row_with(&self, worker: &mut Worker, input: Claim) -> Result<Option<Claim>, AuditError> {
        let row_count = if self.fixture.strategy.can_add_rows() { self.row_id } else { 1 };
        for _ in 0..row_count {
            let claim = self.execute_operation(worker, QueueOperation::Claim, input.clone()).await?;
            if self.has_row(&claim) {
                return Ok(claim.select_row(self.row_id));
            }
            if claim.ids.is_empty() {
                break;
            }
        }
        Ok(None)
    }

    pub fn has_row(&self, claim: &Claim) -> bool {
        claim.ids.contains(&self.row_id)
    }

    /// Returns whether `operation` changed any table. Its row count does not show that if it calls a function, or
    /// writes several tables. Also returns the result.
    pub async fn observe_change(
        &self,
        worker: &mut Worker,
        operation: QueueOperation,
        input: Claim,
    ) -> Result<(bool, Claim), AuditError> {
        let rows_before = self.fixture.read_all_rows().await?;
        let result = self.execute_operation(worker, operation, input).await?;
        Ok((self.fixture.read_all_rows().await? != rows_before, result))
    }

    /// Returns whether `operation` changed any table. The owner of a live lease must not get an error.
    pub async fn run_as_owner(
        &self,
        owner: &mut Worker,
        operation: QueueOperation,
        input: Claim,
    ) -> Result<bool, AuditError> {
        let (has_changed, result) = self.observe_change(owner, operation, input).await?;
        result.rejection.map_or(Ok(has_changed), |error| Err(error.into()))
    }

    /// Completes the row if the strategy can, as it may limit the rows in flight.
    pub async fn release_row(&self, worker: &mut Worker, claim: Claim) -> Result<(), AuditError> {
        if let Some(claim) = claim.select_row(self.row_id).filter(|_| !self.fixture.strategy.complete.is_empty()) {
            self.execute_operation(worker, QueueOperation::Complete, claim).await?;
        }
        Ok(())
    }

    /// A violation in which the row went from the first claim to the second, with the trace so far.
    pub fn describe_violation(&self, kind: ViolationKind, description: &str, [held, next]: [&Claim; 2]) -> AuditError {
        let summary = format!("{description}: id {} went to {} and again to {}", self.row_id, held.worker, next.worker);
        AuditError::from_violation(kind, summary).with_evidence(self.trace.copy_lines())
    }

    pub fn log_expiry(&self, held: &Claim) {
        self.trace.add_line(held.worker, "is idle for a week, so its lease expires");
    }

    /// Whether `reclaim` may assign a row to its own worker, and not put it back in the queue.
    pub fn may_reclaim_assign(&self) -> bool {
        self.fixture.strategy.reclaim.iter().any(Statement::uses_owner_variable)
    }

    /// Expires the lease of `held`, and lets `worker` take the row. A result of `reclaim` has a `clock_offset` of
    /// one [`EXPIRY`] after that of `held`, and a result of the claim has two.
    pub async fn take_over(&mut self, worker: &mut Worker, held: &Claim) -> Result<Option<Claim>, AuditError> {
        self.log_expiry(held);
        let input = self.prepare_operation(worker, held.clock_offset + EXPIRY);
        let reclaimed = self.execute_operation(worker, QueueOperation::Reclaim, input).await?;
        if let Some(claim) = self.claim_row(worker, held.clock_offset + 2 * EXPIRY).await? {
            return Ok(Some(claim));
        }
        Ok(reclaimed.select_row(self.row_id).filter(|_| self.may_reclaim_assign()))
    }

    /// Runs an uncontended takeover of a new row, and returns which operation acquired it.
    pub async fn detect_takeover(
        &mut self,
        owner: &mut Worker,
        other: &mut Worker,
    ) -> Result<Option<Takeover>, AuditError> {
        let Some(held) = self.claim_new_row(owner, Duration::ZERO).await? else { return Ok(None) };
        let Some(taken) = self.take_over(other, &held).await? else { return Ok(None) };
        let takeover = if taken.clock_offset == EXPIRY { Takeover::ByReclaim } else { Takeover::ByClaim };
        self.release_row(other, taken).await?;
        Ok(Some(takeover))
    }
}

/// Which operation assigns an expired row to its next worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takeover {
    /// The claim, after `reclaim` if there is one.
    ByClaim,
    ByReclaim,
}
