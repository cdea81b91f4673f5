//! Runs workers concurrently until every row is claimed or no claim makes progress.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::ExecutionError;
use crate::claim::Claim;
use crate::claim_checker::ClaimChecker;
use crate::fixture::TableFixture;
use crate::step_controller::{StatementTrace, Workload, run_uncontended};
use crate::violation::{AuditError, CLAIM_TIMEOUT, ViolationKind, format_ids};
use crate::worker::{QueueOperation, Worker};

const DEADLOCK_RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// Over a second, because a server may round a seeded `NOW()` up to the next one.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1_500);
const MAX_CLAIMS_WITHOUT_PROGRESS: usize = 20;
pub const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(1);
const RATE_LIMIT_WINDOW: Duration = Duration::from_hours(25);
const RATE_LIMIT_MESSAGE: &str = "claims stopped while rows were due, and resumed with the clock a day ahead; \
                                  lift a rate limit for this test, or add `complete` if the rows in flight are limited";
const LEASE_STARVATION_MESSAGE: &str = "leases expired before all rows were claimed, and re-claimed rows starved the others; \
                        lengthen the lease in the claim, or lower --rows";

/// The latency and contention of the claims in one drain.
pub struct ClaimMetrics {
    /// Covers only the claims that returned rows.
    pub latency_us: Histogram<u64>,
    pub lost_race_count: usize,
}

impl Default for ClaimMetrics {
    fn default() -> Self {
        Self { latency_us: Histogram::new(2).expect("2 significant digits are in range"), lost_race_count: 0 }
    }
}

impl ClaimMetrics {
    pub fn get_latency_ms(&self, quantile: f64) -> f64 {
        self.latency_us.value_at_quantile(quantile) as f64 / 1_000.0
    }

    pub fn merge(&mut self, other: &Self) {
        self.latency_us += &other.latency_us;
        self.lost_race_count += other.lost_race_count;
    }

    pub fn record_claim(&mut self, claim: &Claim) {
        self.lost_race_count += claim.lost_race_count;
        if !claim.ids.is_empty() {
            self.latency_us += claim.started_at.elapsed().as_micros() as u64;
        }
    }
}

pub struct DrainResult {
    /// The rows that were claimed within `duration`.
    pub row_count: usize,
    pub duration: Duration,
    pub metrics: ClaimMetrics,
}

/// Ends a drain before the queue is empty.
#[derive(Clone, Copy)]
pub struct DrainLimit {
    /// The rows to leave unclaimed.
    pub backlog_size: usize,
    pub deadline: Option<Instant>,
}

impl DrainLimit {
    fn is_reached(self, checker: &ClaimChecker) -> bool {
        checker.unclaimed_count() <= self.backlog_size
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

pub async fn drain_queue(
    fixture: &TableFixture<'_>,
    workers: Vec<Worker>,
    checker: &Arc<ClaimChecker>,
) -> Result<DrainResult, AuditError> {
    drain_to_limit(fixture, workers, checker, DrainLimit { backlog_size: 0, deadline: None }).await
}

pub async fn drain_to_limit(
    fixture: &TableFixture<'_>,
    workers: Vec<Worker>,
    checker: &Arc<ClaimChecker>,
    limit: DrainLimit,
) -> Result<DrainResult, AuditError> {
    let (started_at, initial_count, worker_count) = (Instant::now(), checker.unclaimed_count(), workers.len());
    let read_progress = || {
        (initial_count - checker.unclaimed_count(), checker.last_progress_at().saturating_duration_since(started_at))
    };
    let mut tasks = JoinSet::new();
    for mut worker in workers {
        worker.set_worker_count(worker_count);
        tasks.spawn(run_worker(worker, checker.clone(), limit));
    }
    let (mut finished_workers, mut metrics, mut ticks) =
        (Vec::new(), ClaimMetrics::default(), interval(Duration::from_millis(200)));
    let mut progress_at_limit = None;
    while !tasks.is_empty() {
        tokio::select! {
            Some(join_result) = tasks.join_next() => {
                let (worker, worker_metrics) = join_result.map_err(|panic| ExecutionError::Server(panic.to_string()))??;
                // The other workers then stop one by one, which would lower the rate.
                progress_at_limit = progress_at_limit.or_else(|| limit.is_reached(checker).then(read_progress));
                finished_workers.push(worker);
                metrics.merge(&worker_metrics);
            }
            _ = ticks.tick() => fixture.report_progress(&format!("{} of {} rows", read_progress().0, initial_count.saturating_sub(limit.backlog_size))),
        }
    }
    let is_cut_short = checker.unclaimed_count() > 0 && limit.is_reached(checker);
    if let Some(worker) = finished_workers.first_mut().filter(|_| !is_cut_short) {
        claim_remaining_rows(worker, checker).await?;
        if fixture.strategy.complete.is_empty() || fixture.strategy.completes_each_claim {
            check_not_rate_limited(worker, checker).await?;
        }
    }
    for worker in finished_workers {
        worker.close().await;
    }
    if !is_cut_short {
        fixture.check_none_left_pending(checker).await?;
        check_all_claimed(fixture, checker, worker_count).await?;
    }
    let (row_count, duration) = progress_at_limit.filter(|(row_count, _)| *row_count > 0).unwrap_or_else(read_progress);
    Ok(DrainResult { row_count, duration, metrics })
}

async fn run_worker(
    mut worker: Worker,
    checker: Arc<ClaimChecker>,
    limit: DrainLimit,
) -> Result<(Worker, ClaimMetrics), AuditError> {
    let (mut metrics, mut no_progress_count) = (ClaimMetrics::default(), 0);
    while !limit.is_reached(&checker) {
        let previous_unclaimed_count = checker.unclaimed_count();
        let claim = claim_once(&mut worker, &checker).await?;
        metrics.record_claim(&claim);
        no_progress_count = if checker.unclaimed_count() < previous_unclaimed_count || checker.is_filling() {
            0
        } else {
            no_progress_count + 1
        };
        if no_progress_count >= MAX_CLAIMS_WITHOUT_PROGRESS && checker.last_progress_at().elapsed() >= IDLE_TIMEOUT {
            break;
        }
        if claim.ids.is_empty() && claim.lost_race_count == 0 {
            sleep(IDLE_POLL_INTERVAL).await;
        }
    }
    worker.complete_with_timeout().await?;
    Ok((worker, metrics))
}

/// Claims, without contention, the rows that concurrent workers left. Further claims must return no duplicate.
async fn claim_remaining_rows(worker: &mut Worker, checker: &ClaimChecker) -> Result<(), AuditError> {
    let (mut no_progress_count, mut was_queue_empty) = (0, false);
    while no_progress_count < if checker.unclaimed_count() > 0 { MAX_CLAIMS_WITHOUT_PROGRESS } else { 2 } {
        let previous_unclaimed_count = checker.unclaimed_count();
        was_queue_empty |= claim_once(worker, checker).await?.ids.is_empty();
        no_progress_count =
            if checker.unclaimed_count() < previous_unclaimed_count { 0 } else { no_progress_count + 1 };
    }
    // Only an empty claim shows that the remaining rows would never have been claimed.
    if checker.unclaimed_count() > 0 && !was_queue_empty {
        return Err(ExecutionError::Server(LEASE_STARVATION_MESSAGE.into()).into());
    }
    Ok(())
}

/// Rows that are claimed once the clock is ahead are not lost, so they give no verdict.
async fn check_not_rate_limited(worker: &mut Worker, checker: &ClaimChecker) -> Result<(), AuditError> {
    if checker.unclaimed_count() == 0 || !checker.has_claimed_row() {
        return Ok(());
    }
    let input = Workload::Operation(QueueOperation::Claim, worker.prepare_claim(RATE_LIMIT_WINDOW));
    let (claim, _) = run_uncontended(worker, input, &StatementTrace::default()).await?;
    let unclaimed_ids = checker.list_unclaimed_ids();
    if claim.ids.iter().any(|id| unclaimed_ids.binary_search(id).is_ok()) {
        return Err(ExecutionError::Server(RATE_LIMIT_MESSAGE.into()).into());
    }
    Ok(())
}

/// Runs one claim and records it in `checker`. It does not time out while other workers make progress.
pub async fn claim_once(worker: &mut Worker, checker: &ClaimChecker) -> Result<Claim, AuditError> {
    let retry_counters = worker.retry_counters();
    let mut claim = pin!(worker.claim_batch(None));
    loop {
        let deadlock_count = retry_counters.load_deadlock_count();
        if let Ok(claim) = timeout(CLAIM_TIMEOUT, &mut claim).await {
            return claim.map_err(AuditError::from).and_then(|claim| checker.record_claim(&claim).map(|()| claim));
        }
        let (idle_period, is_deadlocking) =
            (checker.last_progress_at().elapsed(), retry_counters.load_deadlock_count() > deadlock_count);
        if !is_deadlocking && idle_period >= CLAIM_TIMEOUT {
            return Err(AuditError::from_timeout(CLAIM_TIMEOUT));
        }
        // Another retry policy might succeed, so this is not a violation.
        if idle_period >= DEADLOCK_RETRY_TIMEOUT {
            let seconds = idle_period.as_secs();
            let message = format!("every claim for {seconds} s ended in a deadlock; try a lower --workers");
            return Err(ExecutionError::Server(message).into());
        }
    }
}

async fn check_all_claimed(
    fixture: &TableFixture<'_>,
    checker: &ClaimChecker,
    worker_count: usize,
) -> Result<(), AuditError> {
    let unclaimed_ids = checker.list_unclaimed_ids();
    let Some(first_id) = unclaimed_ids.first() else { return Ok(()) };
    let is_pending = fixture.query_pending_ids().await?.map(|pending| pending.contains(first_id));
    let evidence = is_pending.map(|is_pending| match is_pending {
        true => format!("Row {first_id} is still pending and due, yet claims return no rows."),
        false => format!("Row {first_id} is no longer pending: a claim took it and did not return its id."),
    });
    let error = AuditError::from_violation(
        ViolationKind::NeverClaimed,
        format!("due rows were never claimed: {}", format_ids(&unclaimed_ids)),
    );
    // Completion cannot explain a row that was lost in a race, and a retry with many workers might miss that race.
    Err(error.with_evidence(evidence).with_may_require_completion(is_pending.unwrap_or(worker_count <= 2)))
}
