//! Times the claims on a table that was filled beforehand.

use std::sync::Arc;
use std::time::Instant;

use super::snapshot::hold_snapshot;
use super::{BenchmarkConfig, LoadPoint, RoundStatistics};
use crate::claim_checker::ClaimChecker;
use crate::drain::{DrainLimit, DrainResult, claim_once, drain_to_limit};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::violation::AuditError;

pub async fn run_round(
    fixture: &TableFixture<'_>,
    config: &BenchmarkConfig,
    load_point: LoadPoint,
) -> Result<RoundStatistics, AuditError> {
    let LoadPoint { worker_count, batch_size, backlog_size } = load_point;
    let seeded_count = config.row_count + load_point.get_extra_row_count();
    fixture.fill_table(generate_due_rows(1..=seeded_count)).await?;
    let (checker, mut workers) =
        (Arc::new(ClaimChecker::new(seeded_count)), fixture.create_workers(worker_count, batch_size).await?);
    for worker in &mut workers {
        claim_once(worker, &checker).await?;
    }
    let conflict_count = fixture.retry_counters.load_conflict_count();
    let drain = async {
        let limit = DrainLimit { backlog_size, deadline: Some(Instant::now() + config.duration) };
        drain_to_limit(fixture, workers, &checker, limit).await
    };
    let DrainResult { row_count, duration, metrics } = hold_snapshot(fixture, config.holds_snapshot, drain).await?;
    let conflict_count = fixture.retry_counters.load_conflict_count() - conflict_count;
    Ok(RoundStatistics::from_round(row_count, duration, conflict_count, metrics, Vec::new()))
}
