//! The SQL Server driver against a stub. This tests the requests and the response parsing, not an engine's behaviour.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hookproof_claims::db::{Connection, Database, ErrorKind, Value};
use hookproof_claims::{Isolation, Scratch, ScratchKind, Strategy};
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls;
use tokio_util::sync::CancellationToken;

use super::contract::{assert_result, build_count_result, build_id_result, summarize_result};
use super::tds_stub::Cell::{Bigint, Int, Text};
use super::tds_stub::{PASSWORD, PASSWORD_IN_URL, Request, Script, Stub, encode_error, encode_result_set};

const ROW_COUNT_QUERY: &str = "SELECT ROWCOUNT_BIG() AS hookproof_affected";

fn build_response(sql: &str) -> Option<Vec<u8>> {
    let columns = [("n", Int(0)), ("Id", Bigint(None))];
    let mut tokens = match sql.lines().next()? {
        "SELECT some" => encode_result_set(&columns, &[&[Int(1), Bigint(Some(1 << 40))], &[Int(2), Bigint(None)]]),
        "SELECT none" => encode_result_set(&columns, &[]),
        "SELECT unnamed" => encode_result_set(&[("word", Text("")), ("", Int(0))], &[&[Text("a"), Int(-7)]]),
        "deadlock" => {
            [encode_result_set(&columns, &[&[Int(1), Bigint(Some(1))]]), encode_error(1205, 13, "victim")].concat()
        }
        "conflict" => encode_error(3960, 16, "update conflict"),
        "moved" => encode_error(601, 12, "data movement"),
        "timeout" => encode_error(1222, 16, "lock request"),
        "duplicate" => encode_error(2627, 14, "violation"),
        "typo" => encode_error(102, 15, "incorrect syntax"),
        "full" => encode_error(9002, 17, "log is full"),
        "WAITFOR DELAY '01:00'" => return None,
        _ if sql.contains("SERVERPROPERTY") => {
            encode_result_set(&[("", Text("")); 3], &[&[Text("16.0.1.2"), Text("on"), Text("disabled")]])
        }
        _ => Vec::new(),
    };
    if sql.ends_with(ROW_COUNT_QUERY) {
        tokens.extend(encode_result_set(&[("hookproof_affected", Bigint(None))], &[&[Bigint(Some(5))]]));
    }
    Some(tokens)
}

async fn connect_to_stub() -> (Stub, Connection) {
    let stub = Stub::start(build_response).await;
    let connection = stub.build_database(PASSWORD_IN_URL).connect().await.unwrap();
    (stub, connection)
}

#[tokio::test]
async fn rejected_login_is_reported_without_the_password() {
    let error = Stub::start(build_response).await.build_database("wr0ng").connect().await.err().unwrap();
    assert_eq!(error.kind, ErrorKind::Server);
    assert!(error.message.ends_with("Login failed for user 'sa'.") && !error.message.contains("wr0ng"), "{error}");
}

#[tokio::test]
async fn server_info_is_parsed() {
    let server_info =
        Stub::start(build_response).await.build_database(PASSWORD_IN_URL).query_server_info().await.unwrap();
    assert_eq!(
        [server_info.version, server_info.isolation, server_info.durability],
        ["SQL Server 16.0.1.2", "read committed, READ_COMMITTED_SNAPSHOT on", "delayed_durability=disabled"]
    );
}

#[tokio::test]
async fn rows_empty_results_and_counts_are_distinguished() {
    let (_stub, mut connection) = connect_to_stub().await;
    assert_result(&mut connection, "SELECT some", (Some(vec![1 << 40]), 2)).await;
    assert_result(&mut connection, "SELECT none", build_id_result(&[])).await;
    assert_result(&mut connection, "SELECT unnamed", build_id_result(&[-7])).await;
    assert_result(&mut connection, "UPDATE", build_count_result(5)).await;
}

#[tokio::test]
async fn errors_are_classified_after_rows_and_leave_the_connection_usable() {
    let (_stub, mut connection) = connect_to_stub().await;
    for (sql, kind) in [
        ("deadlock", ErrorKind::Deadlock),
        ("conflict", ErrorKind::Conflict),
        ("moved", ErrorKind::Conflict),
        ("timeout", ErrorKind::LockTimeout),
        ("duplicate", ErrorKind::Duplicate),
        ("typo", ErrorKind::Sql),
        ("full", ErrorKind::Server),
    ] {
        assert_eq!(connection.execute_prepared(sql, &[]).await.unwrap_err().kind, kind, "{sql}");
        assert_eq!(
            connection.execute_prepared("SELECT unnamed", &[]).await.map(summarize_result).unwrap(),
            build_id_result(&[-7])
        );
    }
}

#[tokio::test]
async fn transactions_and_settings_are_sent_as_plain_batches() {
    let (stub, mut connection) = connect_to_stub().await;
    connection.set_isolation(Isolation::Snapshot).await.unwrap();
    connection.begin().await.unwrap();
    connection
        .execute_prepared("UPDATE q SET a = @P1, b = @P2 -- note", &[Value::Int(1), Value::Text("w")])
        .await
        .unwrap();
    connection.commit().await.unwrap();
    connection.rollback().await.unwrap();
    let batch_size = |sql: &str| Request::Batch(sql.to_owned());
    assert_eq!(
        stub.requests(),
        [
            batch_size("SET TRANSACTION ISOLATION LEVEL SNAPSHOT"),
            batch_size("BEGIN TRANSACTION"),
            Request::Call(format!("UPDATE q SET a = @P1, b = @P2 -- note\n;{ROW_COUNT_QUERY}")),
            batch_size("COMMIT"),
            batch_size("IF @@TRANCOUNT > 0 ROLLBACK"),
        ]
    );
}

#[tokio::test]
async fn abort_ends_a_hung_statement() {
    let (stub, mut connection) = connect_to_stub().await;
    let handle = connection.abort_handle();
    let task = tokio::spawn(async move { connection.execute_prepared("WAITFOR DELAY '01:00'", &[]).await });
    sleep(Duration::from_millis(100)).await;
    stub.build_database(PASSWORD_IN_URL).abort(&[handle]).await;
    let result = timeout(Duration::from_secs(30), task).await.unwrap().unwrap();
    assert_eq!(result.unwrap_err().kind, ErrorKind::Server);
}

/// Returns the kind of scratch that a server with `script` gets, and the batches that it received.
async fn create_scratch(script: Script) -> (ScratchKind, Vec<String>) {
    create_scratch_for(script, &[]).await
}

async fn create_scratch_for(script: Script, strategies: &[Strategy]) -> (ScratchKind, Vec<String>) {
    let stub = Stub::start(script).await;
    let scratch =
        Scratch::create(&stub.build_database(PASSWORD_IN_URL), strategies, &CancellationToken::new()).await.unwrap();
    let kind = scratch.kind();
    assert_eq!(scratch.remove().await, [""; 0]);
    (kind, stub.requests().into_iter().map(|(Request::Batch(sql) | Request::Call(sql))| sql).collect())
}

#[tokio::test]
async fn the_scratch_is_a_database_or_else_a_schema_or_else_a_table() {
    fn deny_statement(sql: &str, prefix: &str) -> Option<Vec<u8>> {
        Some(if sql.starts_with(prefix) { encode_error(262, 14, "permission denied") } else { Vec::new() })
    }
    fn build_text_response(sql: &str, keyword: &str, text: &'static str) -> Option<Vec<u8>> {
        Some(if sql.contains(keyword) { encode_result_set(&[("", Text(""))], &[&[Text(text)]]) } else { Vec::new() })
    }
    let has_batch = |batches: &[String], part: &str| batches.iter().any(|batch_size| batch_size.contains(part));

    let (kind, batches) =
        create_scratch(|sql| build_text_response(sql, "snapshot_isolation_state", "READ_COMMITTED_SNAPSHOT")).await;
    assert_eq!(kind, ScratchKind::Database);
    assert!(has_batch(&batches, "SET READ_COMMITTED_SNAPSHOT ON") && batches.last().unwrap().contains("DROP DATABASE"));

    let (kind, batches) = create_scratch(|sql| deny_statement(sql, "CREATE DATABASE")).await;
    assert_eq!(kind, ScratchKind::Schema);
    assert!(has_batch(&batches, "EXECUTE AS USER") && batches.last().unwrap().starts_with("DROP USER"));

    let (kind, batches) = create_scratch(|sql| build_text_response(sql, "EngineEdition", "5")).await;
    assert_eq!((kind, has_batch(&batches, "CREATE DATABASE")), (ScratchKind::Schema, false));

    assert_eq!(create_scratch(|sql| deny_statement(sql, "CREATE")).await.0, ScratchKind::Table);
}

#[tokio::test]
async fn the_scratch_database_allows_snapshot_isolation_if_a_strategy_needs_it() {
    for (keys, is_expected) in [
        ("claim = ['SELECT id FROM {{table}}']", false),
        ("claim = ['SELECT id FROM {{table}}']\nisolation = 'snapshot'", true),
        ("claim = ['SET TRANSACTION ISOLATION LEVEL SNAPSHOT; SELECT id FROM {{table}}']", true),
    ] {
        let strategy = Strategy::parse("ours.toml", &format!("name = 'ours'\ndialect = 'sqlserver'\n{keys}")).unwrap();
        let (_, batches) = create_scratch_for(|_| Some(Vec::new()), &[strategy]).await;
        assert_eq!(batches.iter().any(|sql| sql.ends_with("SET ALLOW_SNAPSHOT_ISOLATION ON")), is_expected, "{keys}");
    }
}

#[tokio::test]
async fn create_database_is_retried_while_model_is_locked() {
    static IS_LOCKED: AtomicBool = AtomicBool::new(true);
    let (kind, _) = create_scratch(|sql| {
        let is_rejected = sql.starts_with("CREATE DATABASE") && IS_LOCKED.swap(false, Ordering::Relaxed);
        Some(if is_rejected { encode_error(1807, 16, "could not obtain exclusive lock") } else { Vec::new() })
    })
    .await;
    assert_eq!(kind, ScratchKind::Database);
}

#[tokio::test]
async fn a_strategy_may_use_a_temporary_table() {
    let text = "name = 'ours'\ndialect = 'sqlserver'\nclaim = ['CREATE TABLE #ids (id bigint)', \
                'UPDATE {{table}} SET claimed_by = {{worker}} OUTPUT inserted.id INTO #ids', 'SELECT id FROM #ids', 'DROP TABLE #ids']";
    let (strategies, interrupt) = ([Strategy::parse("ours.toml", text).unwrap()], CancellationToken::new());
    let stub = Stub::start(|sql| {
        Some(if sql.contains("CREATE TABLE #ids") { encode_error(102, 15, "was sent") } else { Vec::new() })
    })
    .await;
    let scratch = Scratch::create(&stub.build_database(PASSWORD_IN_URL), &strategies, &interrupt).await.unwrap();
    let config = hookproof_claims::BenchmarkConfig {
        row_count: 200,
        worker_counts: vec![4],
        batch_sizes: vec![10],
        ..crate::audits::build_small_config()
    };
    let results = hookproof_claims::evaluate_strategies(&scratch, &strategies, &config, &|_| {}, &interrupt).await;
    assert!(format!("{results:?}").contains("was sent"), "{results:#?}");
    scratch.remove().await;
}

#[tokio::test]
async fn each_form_of_connection_string_reaches_its_port_with_its_password() {
    let port = Stub::start(build_response).await.port;
    for text in [
        format!("Server=127.0.0.1, {port};User ID=sa;Password={PASSWORD};Encrypt=disable"),
        format!("Data Source=TCP:127.0.0.1\\OTHER,{port};UID=sa;PWD='{PASSWORD}' ;Encrypt=disable;"),
        format!("jdbc:sqlserver://127.0.0.1;portNumber={port};user=sa;password={{{PASSWORD}}};encrypt=disable"),
        format!("jdbc:sqlserver://;serverName=127.0.0.1;port={port};user=sa;password={PASSWORD};encrypt=disable"),
        format!("mssql+pyodbc://sa:{PASSWORD_IN_URL}@127.0.0.1:{port}/q?driver=ODBC+Driver+18&Encrypt=disable"),
    ] {
        assert_eq!(Database::from_url(&text).unwrap().connect().await.err().map(|error| error.message), None, "{text}");
    }
}

/// SQL Server Browser's port is fixed, so the stub takes a loopback address of its own, which only Linux has.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_named_instance_is_resolved_by_sql_server_browser() {
    let host = format!("127.1.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
    let browser = tokio::net::UdpSocket::bind((host.as_str(), 1434)).await.unwrap();
    let stub = Stub::start_on(&host, build_response).await;
    let details = format!("ServerName;DB;InstanceName;JOBS;IsClustered;No;Version;16.0.1.2;tcp;{};;", stub.port);
    for location in [format!("Server={host}\\JOBS"), format!("jdbc:sqlserver://{host};instanceName=JOBS")] {
        let database = Database::from_url(&format!("{location};user=sa;password={PASSWORD};encrypt=disable")).unwrap();
        let respond = async {
            let mut request = [0; 64];
            let (length, client) = browser.recv_from(&mut request).await.unwrap();
            assert!(request[..length].starts_with(b"\x04JOBS"));
            browser.send_to(&[&[5, details.len() as u8, 0], details.as_bytes()].concat(), client).await.unwrap();
        };
        let (connection, _) = tokio::join!(database.connect(), timeout(Duration::from_secs(30), respond));
        assert_eq!(connection.err().map(|error| error.message), None);
    }
}

#[tokio::test]
async fn a_rejected_certificate_gets_a_short_hint() {
    let key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let private_key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![key.cert.der().clone()], private_key.into()).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("sqlserver://sa:s3cret@{}/q?encrypt=strict", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config));
        acceptor.accept(listener.accept().await.unwrap().0).await.map(drop)
    });
    let message = Database::from_url(&url).unwrap().connect().await.err().unwrap().message;
    assert!(
        message.contains("certificate was rejected") && message.ends_with("trustServerCertificate=true"),
        "{message}"
    );
    assert!(message.len() < 300 && !message.contains("::"), "{message}");
}
