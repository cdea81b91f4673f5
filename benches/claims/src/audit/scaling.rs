//! The work of a claim does not grow with the backlog.
//!
//! The verdict rests on the server's count of examined rows, which unlike a time does not depend on the machine's load.

use std::time::Duration;

use super::{AuditOutcome, limit_batch_size};
use crate::fixture::{TableFixture, generate_due_rows};
use crate::statement_executor::StatementError;
use crate::step_controller::claim_uncontended;
use crate::table::Status;
use crate::violation::AuditError;
use crate::worker::Worker;
use crate::{Dialect, ExecutionError};

const SMALL_BACKLOG: usize = 1_000;
/// On a smaller table the planner may legitimately prefer a scan.
const LARGE_BACKLOG: usize = 10_000;
/// A claim scales badly if it examines at least this many of the added rows.
const MAX_GROWTH: u64 = (LARGE_BACKLOG - SMALL_BACKLOG) as u64 / 4;
const SAMPLE_COUNT: usize = 3;
const MAX_BATCH_SIZE: usize = 10;

/// Counts the rows of sequential scans and the entries of index scans. Lower OIDs belong to the system.
const POSTGRESQL_COUNTER: &str =
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class WHERE oid >= 16384";
const MYSQL_COUNTER: &str = "SHOW SESSION STATUS LIKE 'Handler_read%'";

/// The least of several claims.
struct ClaimCost {
    work: u64,
    duration: Duration,
}

pub async fn run_audit(fixture: &TableFixture<'_>, batch_size: usize) -> Result<AuditOutcome, AuditError> {
    let dialect = fixture.strategy.dialect;
    fixture.fill_table(generate_due_rows(1..=SMALL_BACKLOG)).await?;
    let mut worker = fixture.create_worker(1, limit_batch_size(fixture, MAX_BATCH_SIZE, batch_size)).await?;
    let small = match measure_claim(&mut worker, dialect).await {
        Ok(cost) if cost.work > 0 || dialect == Dialect::Sqlite => cost,
        Ok(_) | Err(AuditError::Execution(ExecutionError::BadSql(_))) => {
            return AuditOutcome::skip_audit(
                "the server does not count the rows that this claim examines; compare with --backlog",
            );
        }
        Err(error) => return Err(error),
    };
    fixture.add_rows(generate_due_rows(SMALL_BACKLOG + 1..=LARGE_BACKLOG), Status::Pending).await?;
    fixture.gather_statistics().await?;
    // A new connection reads the new statistics.
    let mut worker = fixture.create_worker(1, limit_batch_size(fixture, MAX_BATCH_SIZE, batch_size)).await?;
    let large = measure_claim(&mut worker, dialect).await?;
    if large.work < small.work + MAX_GROWTH {
        return Ok(AuditOutcome::Passed);
    }
    let unit = if dialect == Dialect::Sqlite { "steps" } else { "rows read" };
    let describe = |cost: ClaimCost, backlog| {
        format!("{:.1} ms and {} {unit} at {backlog} due rows", cost.duration.as_secs_f64() * 1e3, cost.work)
    };
    let summary = format!(
        "claim time grows with the backlog: {}, {}",
        describe(small, SMALL_BACKLOG),
        describe(large, LARGE_BACKLOG)
    );
    let plan = explain_claim(fixture, &mut worker).await;
    Ok(AuditOutcome::Warned([summary].into_iter().chain(plan).collect::<Vec<_>>().join("\n")))
}

async fn measure_claim(worker: &mut Worker, dialect: Dialect) -> Result<ClaimCost, AuditError> {
    let mut cost = ClaimCost { work: u64::MAX, duration: Duration::MAX };
    for _ in 0..SAMPLE_COUNT {
        // PostgreSQL counts for each transaction. The rollback also keeps the sync of a commit out of the time.
        worker.begin_outer_transaction().await?;
        let work_before = read_work_counter(worker, dialect).await?;
        let (claim, _) = claim_uncontended(worker).await?;
        cost.duration = cost.duration.min(claim.started_at.elapsed());
        cost.work = cost.work.min(read_work_counter(worker, dialect).await?.saturating_sub(work_before));
        worker.roll_back_outer_transaction().await?;
    }
    Ok(cost)
}

/// Always 0 on a server that has no such counter.
async fn read_work_counter(worker: &mut Worker, dialect: Dialect) -> Result<u64, ExecutionError> {
    let connection = &mut worker.executor.connection;
    let query = match dialect {
        Dialect::Postgresql => POSTGRESQL_COUNTER,
        Dialect::Mysql => MYSQL_COUNTER,
        Dialect::Sqlite | Dialect::Sqlserver => return Ok(connection.get_step_count().unwrap_or(0)),
    };
    let result = connection.execute_script(query).await.map_err(|error| match error.kind {
        crate::db::ErrorKind::Server => StatementError::from(error).into(),
        _ => ExecutionError::BadSql(error.message),
    })?;
    Ok(result.rows.iter().filter_map(|row| row.values.last()?.to_string().parse::<u64>().ok()).sum())
}

/// The plans of the statements that select rows. One that the server cannot explain is left out.
async fn explain_claim(fixture: &TableFixture<'_>, worker: &mut Worker) -> Vec<String> {
    let (claim, mut lines) = (worker.prepare_claim(Duration::ZERO), Vec::new());
    for statement in
        fixture.strategy.claim.iter().filter(|statement| statement.accesses_queue_rows && !statement.needs_rows())
    {
        if let Ok(plan) = worker.executor.explain_statement(statement, &claim.to_bindings(&[])).await {
            lines.push(format!("The plan of {}:", statement.location));
            lines.extend(plan);
        }
    }
    lines
}
