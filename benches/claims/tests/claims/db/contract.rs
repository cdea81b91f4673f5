//! What every real engine's driver must do.

use std::time::Duration;

use hookproof_claims::Dialect;
use hookproof_claims::db::{Connection, Database, ErrorKind, StatementResult, Value, format_placeholder};
use tokio::time::{sleep, timeout};

/// The ids and the affected row count of a result.
pub type Summary = (Option<Vec<i64>>, u64);

pub fn summarize_result(result: StatementResult) -> Summary {
    (result.list_ids(), result.affected_row_count)
}

pub fn build_id_result(ids: &[i64]) -> Summary {
    (Some(ids.to_vec()), ids.len() as u64)
}

pub fn build_count_result(affected_row_count: u64) -> Summary {
    (None, affected_row_count)
}

/// A connection, and a new table `q` with the ids 1 to 3.
pub async fn connect_with_table(database: &Database) -> Connection {
    let mut connection = database.connect().await.unwrap();
    let sql = "DROP TABLE IF EXISTS q; CREATE TABLE q (id bigint PRIMARY KEY, n smallint, word varchar(9))";
    assert_eq!(connection.execute_script(sql).await.unwrap().key_column, None);
    let seeded = connection.execute_script("INSERT INTO q VALUES (1, 7, 'a'), (2, NULL, 'b'), (3, -9, 'b')").await;
    assert_eq!(seeded.map(summarize_result).unwrap(), build_count_result(3));
    connection
}

/// Runs `sql` prepared twice, to cover the statement cache, and then unprepared.
pub async fn assert_result(connection: &mut Connection, sql: &str, result: Summary) {
    for _ in 0..2 {
        assert_eq!(
            connection.execute_prepared(sql, &[]).await.map(summarize_result).unwrap(),
            result,
            "prepared: {sql}"
        );
    }
    assert_eq!(connection.execute_script(sql).await.map(summarize_result).unwrap(), result, "unprepared: {sql}");
}

pub async fn check_driver(database: &Database, endless_statement: &'static str) {
    check_results(database).await;
    check_returned_values_can_be_bound(database).await;
    check_errors_and_transactions(database).await;
    check_abort(database, endless_statement).await;
}

async fn check_results(database: &Database) {
    let mut connection = connect_with_table(database).await;
    for (sql, result) in [
        ("SELECT n, id AS \"ID\" FROM q ORDER BY 2", build_id_result(&[1, 2, 3])),
        ("SELECT word, n FROM q ORDER BY id", (Some(vec![7, -9]), 3)),
        ("SELECT count(*) FROM q", build_id_result(&[3])),
        ("SELECT max(id) FROM q WHERE id > 9", (Some(vec![]), 1)),
        ("SELECT id FROM q WHERE id > 9", build_id_result(&[])),
        ("SELECT id + 1 FROM q WHERE id > 9;", build_id_result(&[])),
        ("SELECT word FROM q", build_count_result(3)),
        ("SELECT word FROM q WHERE id > 9", build_count_result(0)),
        ("UPDATE q SET word = 'b' WHERE word = 'b'", build_count_result(2)),
        ("UPDATE q SET word = 'b' WHERE id > 9", build_count_result(0)),
        ("DELETE FROM q WHERE id > 9", build_count_result(0)),
    ] {
        assert_result(&mut connection, sql, result).await;
    }
    let [first, second] = [1, 2].map(|position| format_placeholder(database.dialect(), position));
    let sql = format!("SELECT id FROM q WHERE word = {first} ORDER BY id LIMIT {second}");
    assert_eq!(
        connection.execute_prepared(&sql, &[Value::Text("'"), Value::Int(1)]).await.map(summarize_result).unwrap(),
        build_id_result(&[])
    );
    assert_eq!(
        connection.execute_prepared(&sql, &[Value::Text("b"), Value::Int(1)]).await.map(summarize_result).unwrap(),
        build_id_result(&[2])
    );
    connection.close().await;
}

async fn check_returned_values_can_be_bound(database: &Database) {
    let mut connection = database.connect().await.unwrap();
    let columns: &[_] = match database.dialect() {
        Dialect::Postgresql => &[
            ("uuid", "gen_random_uuid()"),
            ("timestamptz", "clock_timestamp()"),
            ("int2", "-7"),
            ("bool", "true"),
            ("varchar(9)", "'é'"),
        ],
        Dialect::Mysql => &[
            ("binary(16)", "UNHEX('ff00ff00ff00ff00ff00ff00ff00ff00')"),
            ("datetime(6)", "'2031-02-03 04:05:06.000789'"),
            ("timestamp", "'2031-02-03 00:00:00'"),
            ("bigint unsigned", "18446744073709551615"),
            ("double", "0.1"),
            ("varchar(9)", "'é'"),
        ],
        _ => &[("blob", "x'6162'"), ("real", "0.1"), ("text", "'é'")],
    };
    for (column_type, literal) in columns {
        let create = format!("DROP TABLE IF EXISTS typed; CREATE TABLE typed (id bigint, value {column_type})");
        connection.execute_script(&format!("{create}; INSERT INTO typed VALUES (5, {literal})")).await.unwrap();
        // The comment keeps the prepared statements of different types apart.
        let read = connection.execute_prepared(&format!("SELECT * FROM typed -- {column_type}"), &[]).await.unwrap();
        let placeholder = format_placeholder(database.dialect(), 1);
        let sql = format!("SELECT id FROM typed WHERE value = {placeholder} -- {column_type}");
        let found = connection.execute_prepared(&sql, &[Value::Column(read.rows[0].get_value("VALUE").unwrap())]).await;
        assert_eq!(found.unwrap().list_ids(), Some(vec![5]), "{column_type}");
    }
}

async fn check_errors_and_transactions(database: &Database) {
    let mut connection = connect_with_table(database).await;
    for (sql, kind, expected_message) in [
        ("SELECT missing FROM q", ErrorKind::Sql, "missing"),
        ("INSERT INTO q (id) VALUES (1)", ErrorKind::Duplicate, ""),
    ] {
        connection.begin().await.unwrap();
        connection.execute_prepared("DELETE FROM q WHERE id = 3", &[]).await.unwrap();
        let error = connection.execute_prepared(sql, &[]).await.unwrap_err();
        assert!(error.kind == kind && error.message.contains(expected_message), "{sql}: {error:?}");
        connection.rollback().await.unwrap();
        connection.rollback().await.unwrap();
    }
    connection.begin().await.unwrap();
    connection.execute_prepared("DELETE FROM q WHERE id = 1", &[]).await.unwrap();
    let mut other = database.connect().await.unwrap();
    assert_result(&mut other, "SELECT id FROM q ORDER BY id", build_id_result(&[1, 2, 3])).await;
    connection.commit().await.unwrap();
    assert_result(&mut other, "SELECT id FROM q ORDER BY id", build_id_result(&[2, 3])).await;
}

async fn check_abort(database: &Database, endless_statement: &'static str) {
    for statement_is_running in [false, true] {
        let mut other_connection = connect_with_table(database).await;
        let mut aborted_connection = database.connect().await.unwrap();
        let handles = [aborted_connection.abort_handle()];
        aborted_connection.begin().await.unwrap();
        aborted_connection.execute_prepared("DELETE FROM q", &[]).await.unwrap();
        let aborted_connection = tokio::spawn(async move {
            if statement_is_running {
                let _ = aborted_connection.execute_prepared(endless_statement, &[]).await;
            }
            aborted_connection
        });
        sleep(Duration::from_millis(200)).await;
        database.abort(&handles).await;
        let check_locks_released = async {
            let mut aborted_connection = aborted_connection.await.unwrap();
            assert_eq!(
                other_connection.execute_script("DELETE FROM q").await.map(summarize_result).unwrap(),
                build_count_result(3)
            );
            assert_eq!(aborted_connection.commit().await.unwrap_err().kind, ErrorKind::Server);
        };
        timeout(Duration::from_secs(30), check_locks_released).await.unwrap();
        database.abort(&handles).await;
        other_connection.execute_script("DROP TABLE q").await.unwrap();
    }
}

/// For the engines that lock rows.
pub async fn check_lock_errors(database: &Database) {
    let (mut first_connection, mut second_connection) =
        (connect_with_table(database).await, database.connect().await.unwrap());
    let updates = ["UPDATE q SET n = 1 WHERE id = 1", "UPDATE q SET n = 2 WHERE id = 2"];
    for (connection, sql) in [&mut first_connection, &mut second_connection].into_iter().zip(updates) {
        connection.begin().await.unwrap();
        connection.execute_prepared(sql, &[]).await.unwrap();
    }
    let mut third_connection = database.connect().await.unwrap();
    let result = third_connection.execute_prepared("SELECT id FROM q WHERE id = 1 FOR UPDATE NOWAIT", &[]).await;
    assert_eq!(result.unwrap_err().kind, ErrorKind::LockTimeout);
    let (first, second) = tokio::join!(
        first_connection.execute_prepared(updates[1], &[]),
        second_connection.execute_prepared(updates[0], &[])
    );
    assert_eq!(first.and(second).unwrap_err().kind, ErrorKind::Deadlock);
    first_connection.rollback().await.unwrap();
    second_connection.rollback().await.unwrap();
    let sql = format!("SELECT id FROM q WHERE id = {}", format_placeholder(database.dialect(), 1));
    assert_eq!(
        first_connection.execute_prepared(&sql, &[Value::Int(1)]).await.map(summarize_result).unwrap(),
        build_id_result(&[1])
    );
    assert_eq!(first_connection.execute_prepared(&sql, &[]).await.unwrap_err().kind, ErrorKind::Sql);
}

/// One connection reads, another writes the same row and commits, and then the first tries to.
pub async fn check_write_conflict(database: &Database, mut reader: Connection) {
    let mut writer = connect_with_table(database).await;
    reader.begin().await.unwrap();
    reader.execute_prepared("SELECT id FROM q", &[]).await.unwrap();
    writer.execute_prepared("UPDATE q SET n = 0", &[]).await.unwrap();
    assert_eq!(reader.execute_prepared("UPDATE q SET n = 1", &[]).await.unwrap_err().kind, ErrorKind::Conflict);
    reader.rollback().await.unwrap();
}
