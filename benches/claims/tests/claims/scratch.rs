//! No strategy changes the user's database, whatever the login's privileges and however it is reached.

use std::assert_matches;
use std::process::Stdio;
use std::time::{Duration, Instant};

use hookproof_claims::db::Database;
use hookproof_claims::server::{DatabaseProduct, Server};
use hookproof_claims::{Dialect, ExecutionError, Scratch, ScratchKind, Strategy, StrategyResult, evaluate_strategies};
use tokio::process::{Child, Command};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::audits::{build_small_config, load_fixture};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

const POSTGRESQL_APPLICATION: &str = "
    CREATE USER app PASSWORD 'app'; CREATE USER limited PASSWORD 'limited';
    GRANT CREATE ON DATABASE postgres TO app; GRANT CREATE ON SCHEMA public TO app, limited;
    ALTER DATABASE postgres SET lock_timeout = '77s';
    SET ROLE app;
    CREATE TABLE jobs (id bigserial PRIMARY KEY, state text); INSERT INTO jobs (state) VALUES ('ready'), ('ready');
    CREATE FUNCTION purge() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'DELETE FROM public.jobs';
    CREATE TRIGGER skip BEFORE UPDATE ON jobs FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()";
const POSTGRESQL_UNSAFE_STATEMENTS: &[&str] = &[
    "DELETE FROM jobs",
    "DELETE FROM public.jobs",
    r#"TRUNCATE "public" /* ours */ ."jobs""#,
    "SELECT purge()",
    "SELECT public.purge()",
    "SELECT setval('jobs_id_seq', 99)",
    "SELECT setval('public.jobs_id_seq', 99)",
    "DROP SEQUENCE jobs_id_seq CASCADE",
    "DROP TRIGGER skip ON jobs",
    "SET search_path = public; DELETE FROM jobs",
    "COMMIT; DELETE FROM jobs",
    "DO $$ BEGIN EXECUTE format('DELETE FROM %I.jobs', 'public'); END $$",
    "DROP SCHEMA public CASCADE; DELETE FROM jobs",
    "ALTER ROLE app SET work_mem = '1MB'",
    "DROP OWNED BY app",
];

const MYSQL_APPLICATION: &str = r"
    CREATE USER app IDENTIFIED BY 'app'; GRANT ALL ON hookproof.* TO app; GRANT ALL ON `hookproof\_%`.* TO app;
    CREATE USER limited IDENTIFIED BY 'limited'; GRANT ALL ON hookproof.* TO limited;
    CREATE TABLE jobs (id bigint PRIMARY KEY, state text); INSERT INTO jobs VALUES (1, 'ready'), (2, 'ready');
    CREATE TRIGGER stamp BEFORE UPDATE ON jobs FOR EACH ROW SET NEW.state = 'changed';
    CREATE PROCEDURE purge_jobs() DELETE FROM jobs";
const MYSQL_UNSAFE_STATEMENTS: &[&str] = &[
    "DELETE j FROM {{table}} t RIGHT JOIN jobs j ON j.id = t.id",
    "DELETE FROM `hookproof` . jobs",
    "DELETE FROM /*!50000 hookproof.*/jobs",
    "USE hookproof; DELETE FROM jobs",
    "CALL purge_jobs()",
    "CALL hookproof.purge_jobs()",
    "DROP TRIGGER stamp",
    "SET @sql = CONCAT('DELETE FROM ', 'hookproof', '.jobs'); PREPARE s FROM @sql; EXECUTE s",
    "DROP DATABASE hookproof",
];

/// A partly adapted strategy file: `statement` still refers to the application's objects.
fn build_unsafe_strategy(dialect: Dialect, statement: &str) -> Strategy {
    let text = format!(
        "dialect = '{dialect}'\ncreate = ['CREATE TABLE {{{{table}}}} (id bigint)', {statement:?}]\n\
         seed = ['INSERT INTO {{{{table}}}} VALUES ({{{{id}}}})']\nclaim = ['SELECT id FROM {{{{table}}}}']"
    );
    Strategy::parse("half-edited.toml", &text).unwrap()
}

async fn create_scratch(database: &Database) -> Scratch {
    Scratch::create(database, &[], &CancellationToken::new()).await.unwrap()
}

async fn run_strategies(
    database: &Database,
    expected_kind: ScratchKind,
    strategies: &[Strategy],
) -> Vec<StrategyResult> {
    let scratch = create_scratch(database).await;
    assert_eq!(scratch.kind(), expected_kind);
    let results =
        evaluate_strategies(&scratch, strategies, &build_small_config(), &|_| {}, &CancellationToken::new()).await;
    assert_eq!(scratch.remove().await, [""; 0]);
    results
}

/// Each of `statements` is reported at its line, and a strategy that creates its own table `jobs` is correct.
async fn assert_confined(database: &Database, expected_kind: ScratchKind, statements: &[&str]) {
    let dialect = database.dialect();
    let mut strategies: Vec<_> = statements.iter().map(|statement| build_unsafe_strategy(dialect, statement)).collect();
    strategies.push(load_fixture("correct/takeover-in-claim", dialect));
    let results = run_strategies(database, expected_kind, &strategies).await;
    for (result, statement) in results.iter().zip(statements) {
        assert_matches!(&result.error, Some(ExecutionError::BadSql(message)) if message.contains(statement), "{statement}");
    }
    assert_eq!(results[statements.len()].is_correct, Some(true), "{:#?}", results[statements.len()]);
}

async fn assert_only_built_ins_run(database: &Database, expected_grant: &str) {
    let dialect = database.dialect();
    let strategies = [Strategy::list_built_in(dialect).pop().unwrap(), load_fixture("correct/deletes", dialect)];
    let results = run_strategies(database, ScratchKind::Table, &strategies).await;
    assert_eq!(results[0].is_correct, Some(true), "{results:#?}");
    assert_matches!(&results[1].error, Some(ExecutionError::Server(message)) if message.contains(expected_grant));
}

async fn start_server(product: DatabaseProduct, application: &str) -> Server {
    let server = Server::start_installed(product).await.unwrap();
    server.database().connect().await.unwrap().execute_script(application).await.unwrap();
    server
}

/// The password of each test login is its name.
fn log_in_as(server: &Server, user: &str) -> Database {
    let mut url = Url::parse(server.url()).unwrap();
    url.set_username(user).and_then(|()| url.set_password(Some(user))).unwrap();
    Database::from_url(url.as_str()).unwrap()
}

async fn query_texts(database: &Database, sql: &str) -> Vec<String> {
    database.connect().await.unwrap().query_texts(sql).await.unwrap()
}

async fn dump_postgresql(server: &Server) -> Vec<String> {
    let url = Url::parse(server.url()).unwrap();
    let mut command = Command::new("pg_dumpall");
    let output =
        command.args(["--dbname", url.as_str()]).env("PGPASSWORD", url.password().unwrap()).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    // These lines hold a random key.
    let dump = String::from_utf8(output.stdout).unwrap();
    dump.lines().filter(|line| !line.contains("restrict ")).map(String::from).collect()
}

/// conda-forge's MySQL server comes with no dump program.
async fn dump_mysql(server: &Server) -> Vec<String> {
    let mut dump = Vec::new();
    for sql in [
        "SHOW DATABASES",
        "SHOW TABLES",
        "SELECT CONCAT(id, state) FROM jobs ORDER BY id",
        "SELECT user FROM mysql.user ORDER BY 1",
        "SELECT CONCAT(user, db) FROM mysql.db ORDER BY 1",
        "SELECT action_statement FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
        "SELECT routine_definition FROM information_schema.routines WHERE routine_schema = DATABASE()",
    ] {
        dump.extend(query_texts(server.database(), sql).await);
    }
    dump
}

/// Dropping a `Scratch` closes its connection and removes nothing, as a kill does.
async fn assert_abandoned_scratch_is_removed(database: &Database) {
    let (live, killed) = (create_scratch(database).await, create_scratch(database).await);
    assert_eq!(create_scratch(database).await.remove().await, [""; 0]);
    drop(killed);
    let deadline = Instant::now() + WAIT_TIMEOUT;
    let notices = loop {
        let notices = create_scratch(database).await.remove().await;
        if !notices.is_empty() || Instant::now() > deadline {
            break notices;
        }
    };
    assert!(!notices.is_empty() && notices.iter().all(|notice| notice.starts_with("removed")), "{notices:?}");
    let strategies = [Strategy::list_built_in(database.dialect()).pop().unwrap()];
    let results =
        evaluate_strategies(&live, &strategies, &build_small_config(), &|_| {}, &CancellationToken::new()).await;
    assert_eq!((results[0].is_correct, live.remove().await), (Some(true), Vec::new()), "{results:#?}");
}

struct Pooler {
    database: Database,
    _process: Child,
    _directory: tempfile::TempDir,
}

async fn start_pgbouncer(server: &Server) -> Pooler {
    let (url, directory) = (Url::parse(server.url()).unwrap(), tempfile::tempdir().unwrap());
    let reserved_port = hookproof_os::ReservedPort::reserve().unwrap();
    let port = reserved_port.number();
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=postgres password={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 5\n",
        url.port().unwrap(),
        url.password().unwrap()
    );
    let path = directory.path().join("pgbouncer.ini");
    std::fs::write(&path, config).unwrap();
    let mut command = Command::new(which::which("pgbouncer").unwrap_or_else(|_| "/usr/sbin/pgbouncer".into()));
    #[cfg(unix)]
    command.args(nix::unistd::geteuid().is_root().then_some("--user=nobody"));
    let process = command.arg(path).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let database = Database::from_url(&format!("postgres://postgres@127.0.0.1:{port}/postgres")).unwrap();
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while let Err(error) = database.connect().await {
        assert!(Instant::now() < deadline, "{error}");
        sleep(Duration::from_millis(50)).await;
    }
    Pooler { database, _process: process, _directory: directory }
}

#[tokio::test]
async fn a_sqlite_file_is_not_changed() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("app.db");
    let database = Database::from_url(&format!("sqlite:{}", path.display())).unwrap();
    let mut connection = database.connect().await.unwrap();
    connection.execute_script("CREATE TABLE jobs (id INTEGER); INSERT INTO jobs VALUES (1), (2)").await.unwrap();
    connection.close().await;
    let before = std::fs::read(&path).unwrap();
    let attach = format!("ATTACH '{}' AS app; DELETE FROM app.jobs", path.display());
    assert_confined(&database, ScratchKind::Database, &["DELETE FROM jobs", "DROP TABLE main.jobs", &attach]).await;
    assert!(std::fs::read(&path).unwrap() == before);
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgresql_database_is_not_changed() {
    let server = start_server(DatabaseProduct::Postgresql, POSTGRESQL_APPLICATION).await;
    let before = dump_postgresql(&server).await;
    assert!(before.iter().any(|line| line.contains("CREATE TRIGGER skip")));
    assert_confined(server.database(), ScratchKind::Database, POSTGRESQL_UNSAFE_STATEMENTS).await;
    assert_confined(&log_in_as(&server, "app"), ScratchKind::Schema, POSTGRESQL_UNSAFE_STATEMENTS).await;
    assert_only_built_ins_run(&log_in_as(&server, "limited"), "GRANT CREATE ON DATABASE postgres TO limited").await;
    assert_abandoned_scratch_is_removed(server.database()).await;

    // The scratch database has the settings of the user's, and the server itself confines the scratch role.
    let probe = "DO $$ BEGIN RAISE 'lock_timeout=%', current_setting('lock_timeout'); END $$";
    let strategies =
        [probe, "DELETE FROM pg_db_role_setting"].map(|sql| build_unsafe_strategy(Dialect::Postgresql, sql));
    let results = run_strategies(server.database(), ScratchKind::Database, &strategies).await;
    for (result, expected) in results.iter().zip(["lock_timeout=77s", "permission denied"]) {
        assert_matches!(&result.error, Some(ExecutionError::BadSql(message)) if message.contains(expected));
    }
    assert_eq!(dump_postgresql(&server).await, before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn other_clients_of_a_pooler_are_not_affected() {
    let server = start_server(DatabaseProduct::Postgresql, POSTGRESQL_APPLICATION).await;
    let (before, pooler) = (dump_postgresql(&server).await, start_pgbouncer(&server).await);
    let session_state = ["SET lock_timeout = 1", "SELECT pg_advisory_lock(1)", "CREATE TEMP TABLE jobs (id int)"];
    assert_confined(&pooler.database, ScratchKind::Schema, &[POSTGRESQL_UNSAFE_STATEMENTS, &session_state].concat())
        .await;
    let strategies = ["correct/serializable", "faulty/unlocked-in-a-transaction"]
        .map(|name| load_fixture(name, Dialect::Postgresql));
    let results = run_strategies(&pooler.database, ScratchKind::Schema, &strategies).await;
    assert_eq!([results[0].is_correct, results[1].is_correct], [Some(true), Some(false)], "{results:#?}");

    // Open transactions hold each of the pool's five backends.
    let mut clients = Vec::new();
    for _ in 0..5 {
        let mut client = pooler.database.connect().await.unwrap();
        let sql = "BEGIN; SELECT concat_ws('|', current_setting('transaction_isolation'), current_setting('lock_timeout'), \
                   current_schema(), current_user, (SELECT count(*) FROM pg_prepared_statements), \
                   (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'), (SELECT count(*) FROM jobs))";
        assert_eq!(client.query_texts(sql).await.unwrap(), ["read committed|77s|public|postgres|0|0|2"]);
        clients.push(client);
    }
    for client in &mut clients {
        client.rollback().await.unwrap();
    }
    assert_eq!(dump_postgresql(&server).await, before);

    // No session shows whether a run behind a pooler is alive, so its objects are named and kept.
    let other_run = create_scratch(&pooler.database).await;
    let notices = create_scratch(&pooler.database).await.remove().await;
    assert_matches!(&notices[..], [notice] if notice.contains("remove it with `DROP ROLE IF EXISTS hookproof_"));
    assert_eq!(other_run.remove().await, [""; 0]);
}

async fn assert_mysql_database_is_not_changed(product: DatabaseProduct) {
    let server = start_server(product, MYSQL_APPLICATION).await;
    let before = dump_mysql(&server).await;
    assert_confined(server.database(), ScratchKind::Database, MYSQL_UNSAFE_STATEMENTS).await;
    assert_confined(&log_in_as(&server, "app"), ScratchKind::Database, MYSQL_UNSAFE_STATEMENTS).await;
    assert_only_built_ins_run(&log_in_as(&server, "limited"), r"GRANT ALL ON `hookproof\_%`.* TO 'limited'@'%'").await;
    assert_abandoned_scratch_is_removed(server.database()).await;
    assert_eq!(dump_mysql(&server).await, before);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_mysql_database_is_not_changed() {
    assert_mysql_database_is_not_changed(DatabaseProduct::Mysql).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_mariadb_database_is_not_changed() {
    assert_mysql_database_is_not_changed(DatabaseProduct::Mariadb).await;
}
