//! The drivers against real servers.

use hookproof_claims::Isolation;
use hookproof_claims::db::{Database, ErrorKind};
use hookproof_claims::server::{DatabaseProduct, Server};

use super::contract::{self, assert_result, build_count_result, build_id_result, connect_with_table, summarize_result};
use super::url_logins::{check_mysql_urls, check_postgresql_urls, log_in_if_child_process};

const EMPTY_UPDATE: &str = "UPDATE q SET n = 0 WHERE id > 9 RETURNING id";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgresql_driver_meets_the_contract() {
    if log_in_if_child_process().await {
        return;
    }
    let server = Server::start_installed(DatabaseProduct::Postgresql).await.unwrap();
    let database = server.database();
    let server_info = database.query_server_info().await.unwrap();
    assert!(server_info.version.strip_prefix("PostgreSQL ").unwrap().parse::<f32>().is_ok(), "{server_info:?}");
    assert_eq!(
        (&*server_info.isolation, &*server_info.durability),
        ("read committed", "fsync=on, synchronous_commit=on")
    );
    check_postgresql_urls(&server).await;
    contract::check_driver(database, "SELECT pg_sleep(600)").await;
    contract::check_lock_errors(database).await;

    let mut connection = connect_with_table(database).await;
    assert_result(&mut connection, EMPTY_UPDATE, build_id_result(&[])).await;
    assert_result(&mut connection, "UPDATE q SET n = 0 WHERE id = 2 RETURNING id::int4", build_id_result(&[2])).await;
    assert_eq!(connection.set_isolation(Isolation::Snapshot).await.unwrap_err().kind, ErrorKind::Sql);
    connection.set_isolation(Isolation::RepeatableRead).await.unwrap();
    contract::check_write_conflict(database, connection).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn mysql_driver_meets_the_contract() {
    let server = Server::start_installed(DatabaseProduct::Mysql).await.unwrap();
    assert!(server.database().query_server_info().await.unwrap().durability.ends_with("log_bin=1, sync_binlog=1"));
    check_mysql_driver(server.database(), "MySQL ").await;
    check_mysql_urls(&server).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_driver_meets_the_contract() {
    let server = Server::start_installed(DatabaseProduct::Mariadb).await.unwrap();
    let database = server.database();
    check_mysql_driver(database, "MariaDB ").await;

    let mut connection = connect_with_table(database).await;
    assert_result(&mut connection, "DELETE FROM q WHERE id > 9 RETURNING id", build_id_result(&[])).await;
    assert_eq!(
        connection
            .execute_prepared("DELETE FROM q WHERE id = 2 RETURNING id", &[])
            .await
            .map(summarize_result)
            .unwrap(),
        build_id_result(&[2])
    );
    assert_eq!(
        connection
            .execute_prepared("DELETE FROM q WHERE id = 2 RETURNING id", &[])
            .await
            .map(summarize_result)
            .unwrap(),
        build_id_result(&[])
    );
    connection.execute_script("SET innodb_snapshot_isolation = ON").await.unwrap();
    contract::check_write_conflict(database, connection).await;
}

async fn check_mysql_driver(database: &Database, product: &str) {
    let server_info = database.query_server_info().await.unwrap();
    assert!(server_info.version.starts_with(product), "{server_info:?}");
    assert_eq!(server_info.isolation, "repeatable read");
    assert!(server_info.durability.starts_with("innodb_flush_log_at_trx_commit=1, "), "{server_info:?}");
    contract::check_driver(database, "SELECT SLEEP(600)").await;
    contract::check_lock_errors(database).await;

    let mut connection = connect_with_table(database).await;
    assert_result(&mut connection, "SELECT CAST(1 << 40 AS UNSIGNED)", build_id_result(&[1 << 40])).await;
    for procedure in [
        "CREATE PROCEDURE above(low int) BEGIN SELECT id FROM q WHERE id > low; UPDATE q SET n = 0; END",
        "CREATE PROCEDURE touch() UPDATE q SET n = 0 WHERE id > 9",
    ] {
        assert_eq!(connection.execute_script(procedure).await.map(summarize_result).unwrap(), build_count_result(0));
    }
    for (call, result) in [
        ("CALL above(2)", build_id_result(&[3])),
        ("CALL above(9)", build_id_result(&[])),
        ("CALL touch()", build_count_result(0)),
    ] {
        assert_eq!(connection.execute_prepared(call, &[]).await.map(summarize_result).unwrap(), result, "{call}");
    }

    let mut writer = database.connect().await.unwrap();
    writer.begin().await.unwrap();
    writer.execute_prepared("DELETE FROM q", &[]).await.unwrap();
    assert_result(&mut connection, "SELECT count(*) FROM q", build_id_result(&[3])).await;
    connection.set_isolation(Isolation::ReadUncommitted).await.unwrap();
    assert_result(&mut connection, "SELECT count(*) FROM q", build_id_result(&[0])).await;
    writer.rollback().await.unwrap();
}
