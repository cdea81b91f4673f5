//! Compares the claims harness with pgbench on the same statements, and portable `cas-batch` with `skip-locked`.

use std::error::Error;
use std::process::Command;

use hookproof_claims::server::{DatabaseProduct, Server};
use serde_json::Value;

const ROW_COUNT: usize = 64_000;
const WORKER_COUNT: usize = 8;
const BATCH_SIZE: usize = 10;
/// Many short rounds, as the speed of a disk drifts.
const ROUND_COUNT: usize = 9;
const BACKLOG_SIZE: usize = 10_000;
const STEADY_SECONDS: u32 = 2;

/// The built-in `single-statement`, with pgbench's variables.
const CLAIM_SQL: &str = "WITH due AS MATERIALIZED (
    SELECT id FROM queue WHERE status = 'pending' AND next_retry_at <= :now ORDER BY next_retry_at
    LIMIT 10 FOR UPDATE SKIP LOCKED)
  UPDATE queue AS q SET status = 'claimed', claimed_by = :worker FROM due WHERE q.id = due.id RETURNING q.id";

/// The steady workload. pgbench can pass the ids on only as an array.
const STEADY_SQL: &str = "{claim} SELECT array_agg(id) AS ids FROM claimed \\gset
  DELETE FROM queue WHERE id = ANY(:ids);
  \\set id :id + 10
  INSERT INTO queue (id, status, next_retry_at, payload) VALUES {values}";

type BenchResult<T> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> BenchResult<()> {
    let server = Server::start_installed(DatabaseProduct::Postgresql).await?;
    let mut ratios: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUND_COUNT {
        let transactions = format!("-t {}", ROW_COUNT / WORKER_COUNT / BATCH_SIZE);
        let pgbench_drain = measure_pgbench(&server, ROW_COUNT, CLAIM_SQL, &transactions).await?;
        let drain = measure_hookproof(&server, &format!("--strategies single-statement --rows {ROW_COUNT}"))?[0];
        let seeded_count = BACKLOG_SIZE + WORKER_COUNT * BATCH_SIZE;
        let pgbench_steady =
            measure_pgbench(&server, seeded_count, &format_steady_script(), &format!("-T {STEADY_SECONDS}")).await?;
        let steady_flags = format!("--workload steady --backlog {BACKLOG_SIZE} --duration {STEADY_SECONDS}s");
        let steady = measure_hookproof(&server, &format!("--strategies single-statement {steady_flags}"))?[0];
        let rates =
            measure_hookproof(&server, &format!("--strategies cas-batch,skip-locked --rows {}", ROW_COUNT / 4))?;
        println!(
            "rows/s: drain {drain:.0}, pgbench {pgbench_drain:.0}; steady {steady:.0}, pgbench {pgbench_steady:.0}; \
             cas-batch {:.0}, skip-locked {:.0}",
            rates[0], rates[1]
        );
        for (ratios, ratio) in
            ratios.iter_mut().zip([drain / pgbench_drain, steady / pgbench_steady, rates[0] / rates[1]])
        {
            ratios.push(ratio);
        }
    }
    server.stop().await;
    let [drain, steady, portable] = ratios.map(compute_median);
    println!("drain: {drain:.2}x pgbench; steady: {steady:.2}x pgbench (goal: 0.95x)");
    println!("cas-batch: {portable:.2}x skip-locked (goal: 0.7x)");
    Ok(())
}

/// Each client numbers its own rows, and they fall due in the order of their insertion.
fn format_steady_script() -> String {
    let format_row = |index| {
        format!("((:client_id::bigint + 1) * 1000000000 + :id + {index}, 'pending', :id, '{}')", "x".repeat(200))
    };
    STEADY_SQL
        .replace("{claim}", &format!("{})", CLAIM_SQL.replacen("SKIP LOCKED)", "SKIP LOCKED), claimed AS (", 1)))
        .replace("{values}", &(0..BATCH_SIZE).map(format_row).collect::<Vec<_>>().join(", "))
}

fn compute_median(mut ratios: Vec<f64>) -> f64 {
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

/// Rows claimed in a second, by each strategy.
fn measure_hookproof(server: &Server, flags: &str) -> BenchResult<Vec<f64>> {
    let flags = format!("{flags} --workers {WORKER_COUNT} --batch {BATCH_SIZE} --rounds 1 --json -");
    let mut command = Command::new(env!("CARGO_BIN_EXE_hookproof"));
    let report: Value = serde_json::from_slice(
        &command.args(["claims", "--url", server.url()]).args(flags.split(' ')).output()?.stdout,
    )?;
    let results = report["results"].as_array().ok_or("no results")?;
    results
        .iter()
        .map(|result| result["claims_per_second"].as_f64().ok_or(format!("not timed: {result}").into()))
        .collect()
}

/// `limit` is the flag that ends the run.
async fn measure_pgbench(server: &Server, row_count: usize, sql: &str, limit: &str) -> BenchResult<f64> {
    let mut connection = server.database().connect().await?;
    for sql in [
        "CREATE TABLE queue (id BIGINT PRIMARY KEY, status TEXT NOT NULL, next_retry_at BIGINT NOT NULL, \
         claimed_by TEXT, payload TEXT NOT NULL)",
        "CREATE INDEX ON queue (status, next_retry_at)",
        &format!(
            "INSERT INTO queue SELECT n, 'pending', n, NULL, repeat('x', 200) FROM generate_series(1, {row_count}) n"
        ),
        "ANALYZE queue",
    ] {
        connection.execute_script(sql).await?;
    }
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, sql)?;
    let flags = format!(
        "-n -M prepared -c {WORKER_COUNT} -j 1 {limit} -D now={} -D id={row_count} -D worker=worker-1",
        i64::MAX
    );
    let output =
        Command::new("pgbench").args(flags.split(' ')).arg("-f").arg(script.path()).arg(server.url()).output()?;
    let stdout = String::from_utf8(output.stdout)?;
    let tps = stdout.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next()).filter(|_| output.status.success());
    let tps: f64 = tps.ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())?.parse()?;
    connection.execute_script("DROP TABLE queue").await?;
    Ok(tps * BATCH_SIZE as f64)
}
