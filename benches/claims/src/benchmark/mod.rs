//! The timed rounds: their load, the two workloads, and the conditions that can be added to either.

mod drain_round;
mod latency;
mod snapshot;
mod statistics;
mod steady_round;

use std::time::Duration;

pub use latency::LatencyRelay;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use statistics::RoundStatistics;

use crate::ExecutionError;
use crate::fixture::TableFixture;
use crate::violation::{AuditError, ViolationKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkloadKind {
    /// Workers claim the rows of a table that was filled beforehand.
    #[default]
    Drain,
    /// Inserts, claims, completions and reclaims run together.
    Steady,
}

/// The load of the timed rounds. Each combination of its three lists is a [`LoadPoint`].
#[derive(Clone, Debug)]
pub struct BenchmarkConfig {
    pub workload: WorkloadKind,
    /// The rows after which a drain round ends.
    pub row_count: usize,
    /// The length of a steady round, and the limit on a drain round.
    pub duration: Duration,
    pub worker_counts: Vec<usize>,
    pub batch_sizes: Vec<usize>,
    pub backlog_sizes: Vec<usize>,
    pub round_count: usize,
    /// Whether another session holds a snapshot throughout each round.
    pub holds_snapshot: bool,
    /// What is added to each round trip of a timed worker.
    pub latency: Option<Duration>,
}

impl BenchmarkConfig {
    pub const MAX_ROW_COUNT: usize = 10_000_000;
    pub const MAX_WORKER_COUNT: usize = 256;
    pub const MAX_BATCH_SIZE: usize = 10_000;

    pub(crate) fn list_load_points(&self) -> Vec<LoadPoint> {
        let mut load_points = Vec::new();
        for &worker_count in &self.worker_counts {
            for &batch_size in &self.batch_sizes {
                load_points.extend(self.backlog_sizes.iter().map(|&backlog_size| LoadPoint {
                    worker_count,
                    batch_size,
                    backlog_size,
                }));
            }
        }
        load_points
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadPoint {
    pub worker_count: usize,
    pub batch_size: usize,
    /// The due rows that wait throughout a round.
    pub backlog_size: usize,
}

impl LoadPoint {
    /// The backlog, and a batch for each worker's warm-up claim, which prepares its statements.
    fn get_extra_row_count(self) -> usize {
        self.backlog_size + self.worker_count * self.batch_size
    }
}

/// Times one round on a new table, and checks every claim.
pub async fn run_round(
    fixture: &TableFixture<'_>,
    config: &BenchmarkConfig,
    load_point: LoadPoint,
) -> Result<RoundStatistics, AuditError> {
    let round = match config.workload {
        WorkloadKind::Drain => Box::pin(drain_round::run_round(fixture, config, load_point)).await,
        WorkloadKind::Steady => Box::pin(steady_round::run_round(fixture, config, load_point)).await,
    };
    round.map_err(|error| match error {
        // The claim finished on the audits' small tables, so a timeout on a large table is not a violation.
        AuditError::Violation(violation) if violation.kind == ViolationKind::ClaimTimedOut => {
            ExecutionError::Server(format!("in a timed round, {}; lower --rows or --backlog", violation.summary)).into()
        }
        other => other,
    })
}
