//! What the SQL Server driver sends for T-SQL of several statements. A stub receives it, and no engine runs it.

use hookproof_claims::db::Value;

use super::tds_stub::Cell::Bigint;
use super::tds_stub::{PASSWORD_IN_URL, Request, Stub, encode_result_set};

const ROW_COUNT_QUERY: &str = "SELECT ROWCOUNT_BIG() AS hookproof_affected";

/// `<` and `>` enclose each write whose count must be read before the next statement resets it.
pub const COUNTED_WRITES: &[&str] = &[
    "<UPDATE q SET n = 1 WHERE id = @P1>; SET @n = 0",
    "BEGIN TRAN <UPDATE q WITH (ROWLOCK) SET n = CASE WHEN id = 1 THEN 1 ELSE @end END> COMMIT",
    "SET NOCOUNT ON; <WITH a (id) AS (SELECT 1), b AS (SELECT 2 AS n) DELETE TOP (1) FROM q> SET NOCOUNT OFF",
    "IF @P1 = 1 <UPDATE q SET n = 1>; ELSE <DELETE q> -- note",
    "<INSERT INTO q SELECT 1 UNION ALL SELECT 2> SELECT @n = 1",
    "<INSERT q VALUES ('; COMMIT')> <UPDATE q SET [end] = 1>; WITH a AS (SELECT 1 AS n) SELECT n FROM a",
    "<MERGE q USING r ON q.id = r.id WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED THEN INSERT VALUES (1)>; COMMIT",
    "INSERT @ids VALUES (1); <UPDATE q SET n = 1 FROM q INNER MERGE JOIN r ON q.id = r.id>; DELETE FROM #ids",
    "BEGIN TRY <DELETE q> END TRY BEGIN CATCH THROW END CATCH",
];
pub const COUNT_READER: &str = "UPDATE q SET n = 1 IF @@ROWCOUNT = 0 ROLLBACK";
pub const TEMPORARY_TABLE: &str = "SELECT id INTO #ids FROM q WHERE w = @P2";

async fn capture_request(sql: &str, values: &[Value<'_>]) -> Request {
    let stub = Stub::start(|_| Some(Vec::new())).await;
    let mut connection = stub.build_database(PASSWORD_IN_URL).connect().await.unwrap();
    connection.execute_prepared(sql, values).await.unwrap();
    stub.requests().remove(0)
}

#[tokio::test]
async fn the_row_count_is_read_directly_after_each_write() {
    let collapse = |sql: &str| sql.split_whitespace().collect::<Vec<_>>().join(" ");
    for sample in COUNTED_WRITES {
        let (Request::Batch(sent) | Request::Call(sent)) = capture_request(&sample.replace(['<', '>'], ""), &[]).await;
        let expected = sample.replace('<', " BEGIN ").replace('>', &format!("; {ROW_COUNT_QUERY} END "));
        assert_eq!(collapse(&sent), collapse(&expected));
    }
    let (Request::Batch(sent) | Request::Call(sent)) = capture_request(COUNT_READER, &[]).await;
    assert!(
        sent.contains("SELECT TOP (@hookproof_count)") && sent.ends_with("END  IF @@ROWCOUNT = 0 ROLLBACK"),
        "{sent}"
    );
}

#[tokio::test]
async fn the_first_of_several_row_counts_is_the_result() {
    let stub = Stub::start(|_| {
        let encode = |count| encode_result_set(&[("hookproof_affected", Bigint(None))], &[&[Bigint(Some(count))]]);
        Some([encode(0), encode(1)].concat())
    })
    .await;
    let mut connection = stub.build_database(PASSWORD_IN_URL).connect().await.unwrap();
    let result = connection.execute_prepared("UPDATE q SET n = 1; INSERT log VALUES (1)", &[]).await.unwrap();
    assert_eq!(result.affected_row_count, 0);
}

#[tokio::test]
async fn a_routine_is_sent_unchanged() {
    let stub = Stub::start(|_| Some(Vec::new())).await;
    let sql = "CREATE OR ALTER PROCEDURE p AS CREATE TABLE #t (id int) UPDATE q SET n = 1 COMMIT";
    stub.build_database(PASSWORD_IN_URL).connect().await.unwrap().execute_script(sql).await.unwrap();
    assert_eq!(stub.requests()[0], Request::Batch(sql.into()));
}

#[tokio::test]
async fn what_would_end_with_sp_executesql_is_sent_as_a_batch() {
    let values = [Value::Int(-1), Value::Text("it's")];
    let declarations = "DECLARE @P1 bigint = -1; DECLARE @P2 nvarchar(4000) = N'it''s'; ";
    assert_eq!(
        capture_request(TEMPORARY_TABLE, &values).await,
        Request::Batch(format!("{declarations}DROP TABLE IF EXISTS #ids; {TEMPORARY_TABLE}\n;{ROW_COUNT_QUERY}"))
    );
    for (sql, is_batch) in [
        ("CREATE TABLE #ids (id bigint); INSERT #ids VALUES (@P1)", true),
        ("BEGIN TRANSACTION; SELECT id FROM q WITH (UPDLOCK)", true),
        ("UPDATE q SET n = 1; COMMIT", true),
        ("SET LOCK_TIMEOUT 0; SELECT id FROM q", true),
        ("INSERT INTO #ids SELECT id FROM q", false),
        ("UPDATE q SET n = 1 OUTPUT inserted.id INTO #ids", false),
        ("SELECT id INTO ##shared FROM q", false),
        ("DECLARE @commit int; SET @commit = 1; UPDATE q SET note = 'BEGIN TRAN'", false),
    ] {
        assert_eq!(matches!(capture_request(sql, &values).await, Request::Batch(_)), is_batch, "{sql}");
    }
}

#[tokio::test]
async fn values_beyond_the_parameter_limit_are_declared_as_variables() {
    let values = vec![Value::Int(7); 2099];
    assert!(matches!(capture_request("SELECT @P1", &values[1..]).await, Request::Call(_)));
    let request = capture_request("SELECT @P2099", &values).await;
    assert!(matches!(request, Request::Batch(sql) if sql.contains("DECLARE @P2099 bigint = 7; SELECT @P2099")));
}

#[test]
fn no_statistics_update_turns_automatic_updates_on_again() {
    let mut updates = hookproof_claims::list_sample_sql(hookproof_claims::Dialect::Sqlserver);
    updates.retain(|sql| sql.contains("UPDATE STATISTICS"));
    assert!(updates.len() >= 2 && updates.iter().all(|sql| sql.contains("WITH NORECOMPUTE")), "{updates:?}");
}
