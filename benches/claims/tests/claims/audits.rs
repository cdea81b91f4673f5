//! On each applicable engine, every faulty strategy is reported for its defect, and no correct one has a violation.

use std::assert_matches;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hookproof_claims::db::Database;
use hookproof_claims::server::{DatabaseProduct, Server};
use hookproof_claims::{
    AuditVerdict, BenchmarkConfig, Dialect, ExecutionError, Scratch, Strategy, StrategyResult, WorkloadKind,
    evaluate_strategies,
};
use tokio_util::sync::CancellationToken;

use crate::fixtures::Engine::{self, Mariadb, Mysql, Postgresql, Sqlite};
use crate::fixtures::Expected::{self, Correct, NoWarnings, Passes, PassesLeaseAudits, Skips, Violation, Warning};
use crate::fixtures::FIXTURES;

async fn start_server(engine: Engine) -> Server {
    match engine {
        Sqlite => Server::start(Dialect::Sqlite, false).await,
        Postgresql => Server::start_installed(DatabaseProduct::Postgresql).await,
        Mysql => Server::start_installed(DatabaseProduct::Mysql).await,
        Mariadb => Server::start_installed(DatabaseProduct::Mariadb).await,
    }
    .unwrap()
}

pub fn load_fixture(name: &str, dialect: Dialect) -> Strategy {
    let path = format!("{}/tests/fixtures/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let mut strategy = Strategy::parse(&path, &std::fs::read_to_string(&path).unwrap()).unwrap();
    strategy.dialect = dialect;
    strategy
}

async fn evaluate_strategy(database: &Database, strategy: Strategy, interrupt: &CancellationToken) -> StrategyResult {
    evaluate_with_config(database, strategy, &build_small_config(), interrupt).await
}

pub fn build_small_config() -> BenchmarkConfig {
    BenchmarkConfig {
        workload: WorkloadKind::Drain,
        row_count: 200,
        duration: Duration::from_mins(1),
        worker_counts: vec![4],
        batch_sizes: vec![10],
        backlog_sizes: vec![0],
        round_count: 1,
        holds_snapshot: false,
        latency: None,
    }
}

async fn evaluate_with_config(
    database: &Database,
    strategy: Strategy,
    config: &BenchmarkConfig,
    interrupt: &CancellationToken,
) -> StrategyResult {
    let strategies = [strategy];
    let scratch = Scratch::create(database, &strategies, interrupt).await.unwrap();
    let result = evaluate_strategies(&scratch, &strategies, config, &|_| {}, interrupt).await.remove(0);
    scratch.remove().await;
    result
}

fn matches_expected(result: &StrategyResult, expected: Expected) -> bool {
    let contains = |texts: &[String], fragment| texts.iter().any(|text| text.contains(fragment));
    let is_timed = result.is_correct == Some(true) && result.claims_per_second > Some(0.0);
    let has_outcome = |id, outcome| result.audits.iter().any(|audit| audit.id == id && audit.outcome == outcome);
    match expected {
        Violation(fragment) => {
            result.is_correct == Some(false) && result.timing.is_none() && contains(&result.violations, fragment)
        }
        Warning(fragment) => is_timed && contains(&result.warnings, fragment),
        Correct => is_timed,
        PassesLeaseAudits => {
            is_timed && result.audits_passed.iter().filter(|title| title.contains("lease")).count() == 5
        }
        Passes(id) => is_timed && has_outcome(id, AuditVerdict::Pass),
        Skips(id) => is_timed && has_outcome(id, AuditVerdict::Skipped),
        NoWarnings => is_timed && result.warnings.is_empty(),
    }
}

async fn list_scratch_objects(server: &Server) -> Vec<String> {
    let sql = match server.database().dialect() {
        Dialect::Sqlite => {
            let directory = std::path::Path::new(server.url().strip_prefix("sqlite://").unwrap()).parent().unwrap();
            let names =
                std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
            return names.filter(|name| name.starts_with("hookproof_")).collect();
        }
        Dialect::Postgresql => {
            "SELECT datname FROM pg_database UNION SELECT rolname FROM pg_roles UNION SELECT nspname FROM pg_namespace UNION SELECT tablename FROM pg_tables"
        }
        _ => "SELECT schema_name FROM information_schema.schemata",
    };
    let mut names = server.database().connect().await.unwrap().query_texts(sql).await.unwrap();
    names.retain(|name| name.starts_with("hookproof_"));
    names
}

async fn assert_no_scratch_objects(server: &Server) {
    assert_eq!(list_scratch_objects(server).await, [""; 0]);
}

/// `FIXTURE_RUNS=20` repeats each fixture 20 times, to check that the verdicts are deterministic.
async fn check_fixtures(engine: Engine, is_selected: fn(Expected) -> bool) {
    let run_count = std::env::var("FIXTURE_RUNS").map_or(1, |run_count| run_count.parse().unwrap());
    let server = start_server(engine).await;
    let dialect = server.database().dialect();
    let fixtures = FIXTURES.iter().filter(|(_, engines, _)| engines.contains(&engine));
    let mut cases: Vec<_> = fixtures.map(|&(name, _, expected)| (load_fixture(name, dialect), expected)).collect();
    cases.extend(Strategy::list_built_in(dialect).into_iter().map(|strategy| (strategy, NoWarnings)));
    cases.retain(|(_, expected)| is_selected(*expected));
    let checks = stream::iter(cases.iter().cycle().take(cases.len() * run_count)).map(async |(strategy, expected)| {
        let result = evaluate_strategy(server.database(), strategy.clone(), &CancellationToken::new()).await;
        (!matches_expected(&result, *expected)).then(|| format!("expected {expected:?} of {result:#?}"))
    });
    let mismatches: Vec<_> = checks.buffer_unordered(4).filter_map(async |mismatch| mismatch).collect().await;
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert_no_scratch_objects(&server).await;
}

#[tokio::test]
async fn violations_on_sqlite() {
    check_fixtures(Sqlite, |expected| matches!(expected, Violation(_))).await;
}

#[tokio::test]
async fn invalid_sql_is_an_error_without_a_verdict() {
    let server = start_server(Sqlite).await;
    for (lines, expected) in [
        (
            "claim = [\n'SELECT id FROM {{table}} WHERE stauts = 1']",
            "stauts\nours.toml:3: SELECT id FROM {{table}} WHERE",
        ),
        ("claim = ['UPDATE {{table}} SET claimed_by = 1']", "no statement returned a column `id`"),
        ("claim = ['SELECT next_retry_at FROM {{table}} LIMIT 1']", "is no row's id"),
        ("claim = ['SELECT id FROM {{table}}']\ncreate = ['CREATE TABLE {{table}} (id INT)']", "its own `seed`"),
        ("claim = ['SELECT id FROM {{table}}']\nseed = ['SELECT {{rows}}']", "add 43 row(s)"),
        ("claim = ['SELECT 1 AS tries, id AS job FROM {{table}} LIMIT 2']", "several columns that may hold"),
        (
            "claim = ['SELECT id FROM {{table}} LIMIT 1', 'DELETE FROM {{table}} WHERE id = {{row.key}}']",
            "returns no column `key`",
        ),
        (
            "claim = ['DELETE FROM {{table}} WHERE id = (SELECT MIN(id) FROM {{table}}) RETURNING id']\n\
             invariants.few = 'SELECT COUNT(*) FROM {{table}}'",
            "before any claim, the invariant `few`",
        ),
        (
            "claim = ['SELECT id FROM {{table}} WHERE ready']\ncreate = ['CREATE TABLE {{table}} (id INT, ready INT)']\n\
             seed = ['INSERT INTO {{table}} (id) VALUES ({{id}})']",
            "takes none of the rows that `seed` adds",
        ),
    ] {
        let strategy = Strategy::parse("ours.toml", &format!("dialect = 'sqlite'\n{lines}")).unwrap();
        let result = evaluate_strategy(server.database(), strategy, &CancellationToken::new()).await;
        assert_matches!(&result.error, Some(ExecutionError::BadSql(message)) if message.contains(expected), "{result:#?}");
        assert_eq!(result.is_correct, None);
    }
    assert_no_scratch_objects(&server).await;
}

#[tokio::test]
async fn a_rate_limit_gives_no_verdict() {
    let text = r#"dialect = "sqlite"
        claim = ["""UPDATE {{table}} SET status = 'claimed', next_retry_at = {{now}} WHERE id = (SELECT MIN(id) FROM {{table}}
          WHERE status = 'pending' AND (SELECT COUNT(*) FROM {{table}} WHERE next_retry_at > {{now}} - 300000) < 20) RETURNING id"""]"#;
    let (server, strategy) = (start_server(Sqlite).await, Strategy::parse("ours.toml", text).unwrap());
    let result = evaluate_strategy(server.database(), strategy, &CancellationToken::new()).await;
    assert_matches!(&result.error, Some(ExecutionError::Server(reason)) if reason.contains("rate limit"), "{result:#?}");
    assert_eq!(result.is_correct, None);
}

#[tokio::test]
async fn an_interrupted_audit_gives_no_verdict_and_drops_its_table() {
    let (server, interrupt) = (start_server(Sqlite).await, CancellationToken::new());
    let strategies = [load_fixture("faulty/endless", Dialect::Sqlite)];
    let scratch = Scratch::create(server.database(), &strategies, &interrupt).await.unwrap();
    let cancel_after_seeding = |line: &str| {
        if line.contains("rows added") {
            interrupt.cancel();
        }
    };
    let result = evaluate_strategies(&scratch, &strategies, &build_small_config(), &cancel_after_seeding, &interrupt)
        .await
        .remove(0);
    assert_eq!(scratch.remove().await, [""; 0]);
    assert_eq!((result.is_correct, result.error), (None, Some(ExecutionError::Interrupted)));
    assert_no_scratch_objects(&server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn lease_expiry_during_a_drain_gives_no_verdict() {
    let text = r#"dialect = "postgresql"
        claim = ["SELECT pg_sleep(0.03)",
          "SELECT id FROM {{table}} WHERE next_retry_at <= {{now}} ORDER BY id LIMIT {{batch}} FOR UPDATE SKIP LOCKED",
          "UPDATE {{table}} SET next_retry_at = {{now}} + 3000 WHERE id IN ({{ids}})"]"#;
    let (server, strategy) = (start_server(Postgresql).await, Strategy::parse("ours.toml", text).unwrap());
    let config = BenchmarkConfig { row_count: 5_000, worker_counts: vec![1], ..build_small_config() };
    let result = evaluate_with_config(server.database(), strategy, &config, &CancellationToken::new()).await;
    assert_matches!(&result.error, Some(ExecutionError::Server(reason)) if reason.contains("lengthen the lease"), "{result:#?}");
    assert_eq!(result.is_correct, None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn claim_blocked_by_another_client_is_not_a_violation() {
    let server = start_server(Postgresql).await;
    // An advisory lock belongs to one database, so this login gets a scratch schema in the same one.
    let mut other = server.database().connect().await.unwrap();
    other.execute_script("CREATE USER app PASSWORD 'app'; GRANT CREATE ON DATABASE postgres TO app").await.unwrap();
    other.execute_script("SELECT pg_advisory_lock(7)").await.unwrap();
    let database =
        Database::from_url(&format!("postgres://app:app@{}", server.url().split_once('@').unwrap().1)).unwrap();
    let text = r#"dialect = "postgresql"
        claim = ["SELECT pg_advisory_xact_lock_shared(7)",
          "SELECT id FROM {{table}} WHERE status = 'pending' LIMIT {{batch}} FOR UPDATE SKIP LOCKED",
          "DELETE FROM {{table}} WHERE id IN ({{ids}})"]"#;
    let (strategy, interrupt) = (Strategy::parse("ours.toml", text).unwrap(), CancellationToken::new());
    let (result, ()) = tokio::join!(evaluate_strategy(&database, strategy, &interrupt), async {
        // Releases the lock once a second session waits, which is after the first has timed out.
        let mut waiters = std::collections::HashSet::new();
        while waiters.len() < 2 {
            waiters.extend(
                other.execute_script("SELECT pid FROM pg_locks WHERE NOT granted").await.unwrap().list_ids().unwrap(),
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        other.close().await;
    });
    assert!(matches_expected(&result, Warning("not when the audit was repeated")), "{result:#?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connection_limit_or_missing_privilege_gives_no_verdict_and_leaves_no_table() {
    let server = start_server(Postgresql).await;
    let mut admin = server.database().connect().await.unwrap();
    admin.execute_script("CREATE USER few PASSWORD 'few' CONNECTION LIMIT 4").await.unwrap();
    let limited_database =
        Database::from_url(&format!("postgres://few:few@{}", server.url().split_once('@').unwrap().1)).unwrap();
    for (grant, expected) in [
        ("REVOKE CREATE ON SCHEMA public FROM PUBLIC", "GRANT CREATE ON DATABASE postgres TO few"),
        ("GRANT CREATE ON DATABASE postgres TO few", "too many connections"),
    ] {
        admin.execute_script(grant).await.unwrap();
        let result = evaluate_strategy(
            &limited_database,
            load_fixture("correct/own-table", Dialect::Postgresql),
            &CancellationToken::new(),
        )
        .await;
        assert_matches!(&result.error, Some(ExecutionError::Server(reason)) if reason.contains(expected), "{result:#?}");
        assert_eq!(result.is_correct, None);
        assert_no_scratch_objects(&server).await;
    }
}

/// Each takes minutes, as every audit creates its tables.
mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "takes minutes"]
    async fn other_fixtures_on_sqlite() {
        check_fixtures(Sqlite, |expected| !matches!(expected, Violation(_))).await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn fixtures_on_postgresql() {
        check_fixtures(Postgresql, |_| true).await;
    }

    #[tokio::test]
    #[ignore = "needs MySQL"]
    async fn fixtures_on_mysql() {
        check_fixtures(Mysql, |_| true).await;
    }

    #[tokio::test]
    #[ignore = "needs MariaDB"]
    async fn fixtures_on_mariadb() {
        check_fixtures(Mariadb, |_| true).await;
    }
}
