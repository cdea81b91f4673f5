//! Times inserts, claims, completions and reclaims together. Each worker replaces the rows that it claims, so the
//! backlog stays the same. Memory does not depend on the length of the round.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::snapshot::hold_snapshot;
use super::{BenchmarkConfig, LoadPoint, RoundStatistics};
use crate::claim::{Claim, WorkerId};
use crate::claim_checker::{MIN_LEASE_DURATION, check_batch_size, check_no_duplicates};
use crate::drain::{ClaimMetrics, IDLE_POLL_INTERVAL};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::retry::Backoff;
use crate::seeder::Seeder;
use crate::table::Status;
use crate::violation::{AuditError, CLAIM_TIMEOUT};
use crate::worker::Worker;
use crate::{ExecutionError, Sample, lock_mutex};

const SAMPLE_COUNT: u32 = 20;
const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough not to affect the rate.
const INVARIANT_INTERVAL: Duration = Duration::from_millis(250);

struct SharedState {
    seeder: Arc<Seeder>,
    last_id: AtomicUsize,
    recorder: Mutex<ClaimRecorder>,
    stop: CancellationToken,
}

pub async fn run_round(
    fixture: &TableFixture<'_>,
    config: &BenchmarkConfig,
    load_point: LoadPoint,
) -> Result<RoundStatistics, AuditError> {
    let LoadPoint { worker_count, batch_size, .. } = load_point;
    let seeded_count = load_point.get_extra_row_count();
    fixture.fill_table(generate_due_rows(1..=seeded_count)).await?;
    let state = Arc::new(SharedState {
        seeder: fixture.seeder.clone(),
        last_id: AtomicUsize::new(seeded_count),
        recorder: Mutex::new(ClaimRecorder::new()),
        stop: CancellationToken::new(),
    });
    let mut workers = fixture.create_workers(worker_count, batch_size).await?;
    for worker in &mut workers {
        worker.enable_completion();
        worker.set_worker_count(worker_count);
        timeout(CLAIM_TIMEOUT, process_batch(worker, &state))
            .await
            .map_err(|_| AuditError::from_timeout(CLAIM_TIMEOUT))??;
    }
    let reclaimer = fixture.create_worker(0, batch_size).await?;
    let run = fixture.watch_invariants(INVARIANT_INTERVAL, run_workers(fixture, workers, &state, config.duration));
    hold_snapshot(fixture, config.holds_snapshot, reclaimer.reclaim_during(RECLAIM_INTERVAL, run)).await
}

async fn run_workers(
    fixture: &TableFixture<'_>,
    workers: Vec<Worker>,
    state: &Arc<SharedState>,
    duration: Duration,
) -> Result<RoundStatistics, AuditError> {
    let (tables, conflict_count) = (fixture.list_tables().await?, fixture.retry_counters.load_conflict_count());
    lock_mutex(&state.recorder).take_interval();
    let (started_at, mut tasks) = (Instant::now(), JoinSet::new());
    for worker in workers {
        tasks.spawn(run_worker(worker, state.clone()));
    }
    let take_samples = async {
        let (mut samples, mut total, mut elapsed) = (Vec::new(), Interval::default(), Duration::ZERO);
        for index in 1..=SAMPLE_COUNT {
            sleep_until((started_at + duration * index / SAMPLE_COUNT).into()).await;
            let (interval, interval_start) = (lock_mutex(&state.recorder).take_interval(), elapsed);
            elapsed = started_at.elapsed();
            total.row_count += interval.row_count;
            total.metrics.merge(&interval.metrics);
            fixture.report_progress(&format!("{} rows in {:.0} s", total.row_count, elapsed.as_secs_f64()));
            samples.push(Sample {
                seconds: elapsed.as_secs_f64(),
                claims_per_second: interval.row_count as f64 / (elapsed - interval_start).as_secs_f64().max(1e-6),
                p50_ms: interval.metrics.get_latency_ms(0.5),
                p99_ms: interval.metrics.get_latency_ms(0.99),
                table_bytes: fixture.measure_size(&tables).await,
            });
        }
        let conflict_count = fixture.retry_counters.load_conflict_count() - conflict_count;
        RoundStatistics::from_round(total.row_count, elapsed, conflict_count, total.metrics, samples)
    };
    let mut join_workers = std::pin::pin!(async {
        while let Some(join_result) = tasks.join_next().await {
            join_result.map_err(|panic| ExecutionError::Server(panic.to_string()))??;
        }
        Ok::<_, AuditError>(())
    });
    let statistics = tokio::select! {
        statistics = take_samples => statistics,
        // Until `stop`, a worker ends only with an error.
        Err(error) = &mut join_workers => return Err(error),
    };
    state.stop.cancel();
    timeout(CLAIM_TIMEOUT, join_workers).await.map_err(|_| AuditError::from_timeout(CLAIM_TIMEOUT))??;
    Ok(statistics)
}

async fn run_worker(mut worker: Worker, state: Arc<SharedState>) -> Result<(), AuditError> {
    while !state.stop.is_cancelled() {
        process_batch(&mut worker, &state).await?;
    }
    worker.close().await;
    Ok(())
}

async fn process_batch(worker: &mut Worker, state: &SharedState) -> Result<(), AuditError> {
    let claim = worker.claim_batch(None).await?;
    lock_mutex(&state.recorder).record_claim(&claim)?;
    if claim.ids.is_empty() {
        if claim.lost_race_count == 0 {
            sleep(IDLE_POLL_INTERVAL).await;
        }
        return Ok(());
    }
    worker.complete_last_claim().await?;
    let previous_id = state.last_id.fetch_add(claim.ids.len(), Ordering::Relaxed);
    let rows = Vec::from_iter(generate_due_rows(previous_id + 1..=previous_id + claim.ids.len()));
    let mut backoff = Backoff::new(&worker.retry_counters());
    while let Err(failure) = state.seeder.commit_rows(&mut worker.executor, &rows, Status::Pending).await {
        // A rollback error is ignored, because the first error is the cause.
        let _ = worker.executor.connection.rollback().await;
        backoff.wait_for_retry(failure).await.map_err(ExecutionError::from)?;
    }
    Ok(())
}

#[derive(Default)]
struct Interval {
    row_count: usize,
    metrics: ClaimMetrics,
}

/// Remembers only recent claims, as a row that is claimed again later may have had an expired lease.
struct ClaimRecorder {
    /// The newer generation first.
    owners: [HashMap<i64, (WorkerId, Instant)>; 2],
    rotated_at: Instant,
    interval: Interval,
}

impl ClaimRecorder {
    fn new() -> Self {
        Self { owners: Default::default(), rotated_at: Instant::now(), interval: Interval::default() }
    }

    fn take_interval(&mut self) -> Interval {
        std::mem::take(&mut self.interval)
    }

    fn record_claim(&mut self, claim: &Claim) -> Result<(), AuditError> {
        let now = Instant::now();
        if now - self.rotated_at >= MIN_LEASE_DURATION {
            self.owners.swap(0, 1);
            self.owners[0].clear();
            self.rotated_at = now;
        }
        self.interval.row_count += claim.ids.len();
        self.interval.metrics.record_claim(claim);
        let [newer, older] = &mut self.owners;
        let find_duplicate = |&id: &i64| {
            let (owner, claimed_at) = newer.insert(id, (claim.worker, now)).or_else(|| older.get(&id).copied())?;
            (claim.started_at.saturating_duration_since(claimed_at) < MIN_LEASE_DURATION).then_some((id, owner))
        };
        check_no_duplicates(claim, &claim.ids.iter().filter_map(find_duplicate).collect::<Vec<_>>())?;
        check_batch_size(claim)
    }
}
