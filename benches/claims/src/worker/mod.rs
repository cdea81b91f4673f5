//! One worker: a connection that runs a strategy's claim, as an application would.

mod execute;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::claim::{Claim, WorkerId};
use crate::keys::KeyMap;
use crate::periodic::repeat_during;
use crate::retry::RetryCounters;
use crate::statement_executor::{StatementError, StatementExecutor};
use crate::step_controller::StepController;
use crate::strategy::Strategy;
use crate::violation::{AuditError, CLAIM_TIMEOUT};
use crate::{ExecutionError, get_unix_millis};

/// Each offset is a separate prepared statement, and more offsets weaken the claim order further.
const MAX_OFFSET_COUNT: usize = 32;

/// Which of the strategy's lists of statements to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueOperation {
    Claim,
    Reclaim,
    Heartbeat,
    Complete,
}

impl QueueOperation {
    /// Whether it is run by the worker that holds the rows.
    pub fn is_by_owner(self) -> bool {
        matches!(self, Self::Heartbeat | Self::Complete)
    }
}

pub struct Worker {
    id: WorkerId,
    name: Arc<str>,
    pub executor: StatementExecutor,
    strategy: Arc<Strategy>,
    keys: Arc<KeyMap>,
    retry_counters: Arc<RetryCounters>,
    batch_size: usize,
    offset_count: usize,
    was_last_claim_empty: bool,
    last_now: i64,
    completes_each_claim: bool,
    /// The claim that it must complete before its next.
    uncompleted_claim: Option<Claim>,
    /// Whether operations run inside the transaction of [`Self::begin_outer_transaction`], and not in their own.
    is_in_outer_transaction: bool,
}

impl Worker {
    pub fn new(
        id: WorkerId,
        executor: StatementExecutor,
        strategy: Arc<Strategy>,
        keys: Arc<KeyMap>,
        retry_counters: Arc<RetryCounters>,
        batch_size: usize,
    ) -> Self {
        let name = id.to_string().into();
        Self {
            id,
            name,
            executor,
            completes_each_claim: strategy.completes_each_claim,
            strategy,
            keys,
            retry_counters,
            batch_size,
            offset_count: 1,
            was_last_claim_empty: false,
            last_now: 0,
            uncompleted_claim: None,
            is_in_outer_transaction: false,
        }
    }

    pub fn id(&self) -> WorkerId {
        self.id
    }

    pub fn retry_counters(&self) -> Arc<RetryCounters> {
        self.retry_counters.clone()
    }

    /// Lets `{{offset}}` range over two batches for each worker. Until then it is 0, so that workers collide.
    pub fn set_worker_count(&mut self, worker_count: usize) {
        self.offset_count = if worker_count > 1 { MAX_OFFSET_COUNT.min(2 * worker_count) } else { 1 };
    }

    /// Makes it complete each claim before the next, if the strategy has `complete`.
    pub fn enable_completion(&mut self) {
        self.completes_each_claim = !self.strategy.complete.is_empty();
    }

    pub async fn close(self) {
        self.executor.connection.close().await;
    }

    /// A claim that has not run yet, with `clock_offset` added to its clock.
    pub fn prepare_claim(&mut self, clock_offset: Duration) -> Claim {
        // Strictly increasing, because some queries identify their own rows by the timestamp that they wrote.
        self.last_now = get_unix_millis().max(self.last_now + 1);
        Claim {
            worker: self.id,
            batch_size: self.batch_size,
            now: self.last_now + clock_offset.as_millis() as i64,
            clock_offset,
            started_at: Instant::now(),
            rows: Vec::new(),
            ids: Vec::new(),
            rejection: None,
            runs_every_statement: false,
            lost_race_count: 0,
            is_id_column_ambiguous: false,
            worker_name: self.name.clone(),
            token: format!("{:032x}", fastrand::u128(..)),
            offset: if self.was_last_claim_empty { 0 } else { fastrand::usize(..self.offset_count) * self.batch_size },
        }
    }

    pub async fn claim_batch(&mut self, controller: Option<&StepController>) -> Result<Claim, ExecutionError> {
        self.complete_last_claim().await?;
        let input = self.prepare_claim(Duration::ZERO);
        let claim = self.execute_operation(QueueOperation::Claim, input, controller).await?;
        self.was_last_claim_empty = claim.ids.is_empty() && claim.lost_race_count == 0;
        self.uncompleted_claim = (self.completes_each_claim && !claim.ids.is_empty()).then(|| claim.clone());
        Ok(claim)
    }

    /// Makes the following operations commit together. They must not conflict, as they cannot be retried.
    pub async fn begin_outer_transaction(&mut self) -> Result<(), ExecutionError> {
        self.is_in_outer_transaction = true;
        Ok(self.executor.connection.begin().await.map_err(StatementError::from)?)
    }

    pub async fn commit_outer_transaction(&mut self) -> Result<(), ExecutionError> {
        self.is_in_outer_transaction = false;
        Ok(self.executor.connection.commit().await.map_err(StatementError::from)?)
    }

    pub async fn roll_back_outer_transaction(&mut self) -> Result<(), ExecutionError> {
        (self.is_in_outer_transaction, self.uncompleted_claim) = (false, None);
        Ok(self.executor.connection.rollback().await.map_err(StatementError::from)?)
    }

    /// Runs `reclaim` at each `interval`, for as long as `action` runs.
    pub async fn reclaim_during<T>(
        mut self,
        interval: Duration,
        action: impl Future<Output = Result<T, AuditError>>,
    ) -> Result<T, AuditError> {
        // A `reclaim` that starts from {{id}} has no row to start from.
        let can_run = self.strategy.reclaim.first().is_some_and(|first| !first.needs_rows());
        let reclaim = async || {
            let input = self.prepare_claim(Duration::ZERO);
            Ok(self.execute_operation(QueueOperation::Reclaim, input, None).await.map(drop)?)
        };
        let value = if can_run { repeat_during(interval, reclaim, action).await? } else { action.await? };
        self.close().await;
        Ok(value)
    }

    /// Completes the previous claim now, and not at the start of the next one.
    pub async fn complete_with_timeout(&mut self) -> Result<(), AuditError> {
        Ok(timeout(CLAIM_TIMEOUT, self.complete_last_claim())
            .await
            .map_err(|_| AuditError::from_timeout(CLAIM_TIMEOUT))??)
    }

    pub async fn complete_last_claim(&mut self) -> Result<(), ExecutionError> {
        let Some(claim) = self.uncompleted_claim.take() else { return Ok(()) };
        Box::pin(self.execute_operation(QueueOperation::Complete, claim, None)).await?.rejection.map_or(Ok(()), Err)
    }
}
