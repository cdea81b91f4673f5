//! Forces a chosen interleaving of two workers' statements, and records the trace.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::claim::{Claim, WorkerId};
use crate::lock_mutex;
use crate::violation::{AuditError, CLAIM_TIMEOUT};
use crate::worker::{QueueOperation, Worker};

/// A worker counts as blocked after this long.
pub const BLOCK_TIMEOUT: Duration = Duration::from_millis(200);
/// A latency spike looks like a lock wait and would leave an interleaving untested, so a wait must recur.
pub const MIN_BLOCKED_COUNT: usize = 2;
const MAX_TRACE_LINES: usize = 60;
/// A distant or loaded server must not look blocked, so a timeout grows by this multiple of the observed latency.
const LATENCY_FACTOR: u32 = 10;
const MAX_LATENCY_MARGIN: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct StatementTrace(Arc<Mutex<Vec<String>>>);

impl StatementTrace {
    pub fn add_line(&self, worker: WorkerId, line: &str) {
        let mut lines = lock_mutex(&self.0);
        if lines.len() < MAX_TRACE_LINES {
            lines.push(format!("{worker}: {line}"));
        }
    }

    pub fn copy_lines(&self) -> Vec<String> {
        lock_mutex(&self.0).clone()
    }
}

/// What a worker runs under a [`StepController`]. Its result is that of the last operation.
pub enum Workload {
    NextClaim,
    Operation(QueueOperation, Claim),
    ReclaimThenClaim { reclaim: Claim, claim: Claim },
}

/// Pauses one claim after `stop_after` steps. A step is a statement or a commit.
pub struct StepController {
    worker: WorkerId,
    stop_after: Option<usize>,
    /// The number of steps begun, and the text of the last one.
    progress: Mutex<(usize, String)>,
    paused: CancellationToken,
    resumed: CancellationToken,
    finished: CancellationToken,
    trace: StatementTrace,
}

impl StepController {
    pub fn new(worker: WorkerId, stop_after: Option<usize>, trace: &StatementTrace) -> Self {
        let finished = CancellationToken::new();
        let (paused, resumed) = (finished.child_token(), CancellationToken::new());
        let (progress, trace) = (Mutex::default(), trace.clone());
        Self { worker, stop_after, progress, paused, resumed, finished, trace }
    }

    pub async fn begin_step(&self, step: &str) {
        if Some(self.get_step_count()) == self.stop_after {
            self.paused.cancel();
            self.resumed.cancelled().await;
        }
        let mut progress = lock_mutex(&self.progress);
        *progress = (progress.0 + 1, step.into());
    }

    pub fn log(&self, line: &str) {
        self.trace.add_line(self.worker, line);
    }

    pub fn get_step_count(&self) -> usize {
        lock_mutex(&self.progress).0
    }

    async fn run_workload(&self, worker: &mut Worker, workload: Workload) -> Result<Claim, AuditError> {
        let claim = match workload {
            Workload::NextClaim => worker.claim_batch(Some(self)).await?,
            Workload::Operation(operation, input) => worker.execute_operation(operation, input, Some(self)).await?,
            Workload::ReclaimThenClaim { reclaim, claim } => {
                worker.execute_operation(QueueOperation::Reclaim, reclaim, Some(self)).await?;
                worker.execute_operation(QueueOperation::Claim, claim, Some(self)).await?
            }
        };
        self.finished.cancel();
        Ok(claim)
    }

    /// Whether `signal` did not fire within `block_timeout`. If so, the blocked step is added to the trace.
    async fn is_blocked_before(&self, signal: &CancellationToken, block_timeout: Duration) -> bool {
        let is_blocked = timeout(block_timeout, signal.cancelled()).await.is_err();
        if is_blocked {
            let step = lock_mutex(&self.progress).1.clone();
            self.log(&format!("{} → waits", if step.is_empty() { "BEGIN" } else { &step }));
        }
        is_blocked
    }
}

/// The first worker runs `first_step_count` steps, then the second `second_step_count`. They finish in that order.
#[derive(Clone, Copy)]
pub struct Interleaving {
    pub first_step_count: usize,
    /// `None` runs the whole claim.
    pub second_step_count: Option<usize>,
    /// A worker that exceeds this, plus a margin for latency, counts as blocked, and the other worker is resumed.
    pub block_timeout: Duration,
}

pub struct InterleavingResult {
    pub claims: [Claim; 2],
    pub was_second_blocked: bool,
    pub trace: Vec<String>,
}

impl Interleaving {
    pub async fn run_claims(self, first: &mut Worker, second: &mut Worker) -> Result<InterleavingResult, AuditError> {
        first.complete_with_timeout().await?;
        second.complete_with_timeout().await?;
        self.run_workloads((first, Workload::NextClaim), (second, Workload::NextClaim), &StatementTrace::default())
            .await
    }

    pub async fn run_workloads(
        self,
        (first, first_workload): (&mut Worker, Workload),
        (second, second_workload): (&mut Worker, Workload),
        trace: &StatementTrace,
    ) -> Result<InterleavingResult, AuditError> {
        let first_controller = StepController::new(first.id(), Some(self.first_step_count), trace);
        let second_controller = StepController::new(second.id(), self.second_step_count, trace);
        let run_second = async {
            first_controller.paused.cancelled().await;
            second_controller.run_workload(second, second_workload).await
        };
        let coordinate = async {
            let started_at = Instant::now();
            first_controller.paused.cancelled().await;
            let block_timeout = self.block_timeout + (started_at.elapsed() * LATENCY_FACTOR).min(MAX_LATENCY_MARGIN);
            let was_second_blocked =
                second_controller.is_blocked_before(&second_controller.paused, block_timeout).await;
            first_controller.resumed.cancel();
            first_controller.is_blocked_before(&first_controller.finished, block_timeout).await;
            second_controller.resumed.cancel();
            Ok(was_second_blocked)
        };
        // A server may take several seconds to detect a deadlock.
        let total_timeout = 2 * (CLAIM_TIMEOUT + self.block_timeout + MAX_LATENCY_MARGIN);
        let result = timeout(total_timeout, async {
            tokio::try_join!(first_controller.run_workload(first, first_workload), run_second, coordinate)
        })
        .await;
        let (first_claim, second_claim, was_second_blocked) =
            result.map_err(|_| AuditError::from_timeout(total_timeout).with_evidence(trace.copy_lines()))??;
        Ok(InterleavingResult { claims: [first_claim, second_claim], was_second_blocked, trace: trace.copy_lines() })
    }
}

/// Calls `run` with each interleaving of two workloads that have `step_counts` steps.
///
/// `run` returns whether the second worker was blocked, or `None` if it cannot go on. Returns false in that case.
pub async fn explore_interleavings(
    step_counts: [usize; 2],
    mut run: impl AsyncFnMut(Interleaving) -> Result<Option<bool>, AuditError>,
) -> Result<bool, AuditError> {
    for first_step_count in 1..step_counts[0] {
        'second: for second_step_count in (1..step_counts[1]).map(Some).chain([None]) {
            for _ in 0..MIN_BLOCKED_COUNT {
                match run(Interleaving { first_step_count, second_step_count, block_timeout: BLOCK_TIMEOUT }).await? {
                    Some(true) => {}
                    Some(false) => continue 'second,
                    None => return Ok(false),
                }
            }
            // With more steps, the second worker would block at the same statement.
            break;
        }
    }
    Ok(true)
}

/// Runs one claim without contention. Returns it and its step count.
pub async fn claim_uncontended(worker: &mut Worker) -> Result<(Claim, usize), AuditError> {
    run_uncontended(worker, Workload::NextClaim, &StatementTrace::default()).await
}

/// Returns the result of `workload` and its step count.
pub async fn run_uncontended(
    worker: &mut Worker,
    workload: Workload,
    trace: &StatementTrace,
) -> Result<(Claim, usize), AuditError> {
    let controller = StepController::new(worker.id(), None, trace);
    let claim = timeout(CLAIM_TIMEOUT, controller.run_workload(worker, workload)).await.map_err(|_| {
        controller.log(&format!("{} → no answer", lock_mutex(&controller.progress).1));
        AuditError::from_timeout(CLAIM_TIMEOUT).with_evidence(trace.copy_lines())
    })??;
    Ok((claim, controller.get_step_count()))
}
