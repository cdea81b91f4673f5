//! Parses every statement that hookproof sends to SQL Server with ScriptDom, Microsoft's parser.

use std::path::Path;
use std::process::Command;

use hookproof_claims::Isolation::{ReadCommitted, ReadUncommitted, RepeatableRead, Serializable, Snapshot};
use hookproof_claims::db::Value;

use super::tds_stub::{PASSWORD_IN_URL, Request, Stub};
use super::tsql::{COUNT_READER, COUNTED_WRITES, TEMPORARY_TABLE};

const INVALID_TSQL: [&str; 4] = [
    "SELECT id FROM q WITH (UPDLOCK, READPASS) ORDER BY id",
    "SELECT id FROM q ORDER BY id LIMIT 10",
    "SELECT id FROM q ORDER BY id FOR UPDATE SKIP LOCKED",
    "UPDATE q SET status = 'claimed' RETURNING id",
];

fn collect_parse_errors(batches: &[String]) -> Vec<Option<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, batches).unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/claims/db/parse_tsql.ps1");
    let mut pwsh = Command::new("pwsh");
    pwsh.envs([("POWERSHELL_TELEMETRY_OPTOUT", "1"), ("POWERSHELL_UPDATECHECK", "Off")]);
    let output = pwsh.args(["-NoProfile", "-File"]).arg(script).arg(file.path()).output().expect("PowerShell");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let parse_errors: Vec<_> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(parse_errors.len(), batches.len());
    parse_errors
}

/// Returns `statements` as the server receives them, together with the driver's own.
async fn capture_sent_sql(statements: &[String]) -> Vec<String> {
    let stub = Stub::start(|_| Some(Vec::new())).await;
    let database = stub.build_database(PASSWORD_IN_URL);
    database.query_server_info().await.unwrap();
    let mut connection = database.connect().await.unwrap();
    for level in [ReadUncommitted, ReadCommitted, RepeatableRead, Serializable, Snapshot] {
        connection.set_isolation(level).await.unwrap();
    }
    connection.begin().await.unwrap();
    for sql in statements {
        // It must be alone in its batch, and hookproof never prepares it.
        if !sql.starts_with("CREATE SCHEMA") {
            connection.execute_prepared(sql, &[Value::Int(-1), Value::Text("it's")]).await.unwrap();
        }
        connection.execute_script(sql).await.unwrap();
    }
    connection.commit().await.unwrap();
    connection.rollback().await.unwrap();
    stub.requests().into_iter().map(|(Request::Batch(sql) | Request::Call(sql))| sql).collect()
}

#[tokio::test]
#[ignore = "needs PowerShell, and ScriptDom at $SCRIPTDOM_DLL"]
async fn scriptdom_accepts_generated_sql_and_rejects_other_dialects() {
    let mut samples = hookproof_claims::list_sample_sql(hookproof_claims::Dialect::Sqlserver);
    samples.extend(["SELECT 1;", "SELECT 1 -- note", COUNT_READER, TEMPORARY_TABLE].map(String::from));
    samples.extend(COUNTED_WRITES.iter().map(|sample| sample.replace(['<', '>'], "")));
    let sent_sql = capture_sent_sql(&samples).await;
    assert!(sent_sql.len() > 2 * samples.len());
    for (sql, parse_error) in sent_sql.iter().zip(collect_parse_errors(&sent_sql)) {
        assert_eq!(parse_error, None, "{sql}");
    }
    for (sql, parse_error) in INVALID_TSQL.iter().zip(collect_parse_errors(&INVALID_TSQL.map(String::from))) {
        assert!(parse_error.is_some(), "{sql}");
    }
}
