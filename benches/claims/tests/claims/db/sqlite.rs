//! The SQLite driver.

use hookproof_claims::db::{Database, ErrorKind};
use hookproof_claims::{Isolation, Scratch};
use tokio_util::sync::CancellationToken;

use super::contract::{self, assert_result, build_id_result, connect_with_table};

const EMPTY_UPDATE: &str = "UPDATE q SET n = 0 WHERE id > 9 RETURNING id";

#[tokio::test]
async fn sqlite_driver_meets_the_contract() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::from_sqlite_path(&directory.path().join("a queue?.db"));
    let server_info = database.query_server_info().await.unwrap();
    assert!(server_info.version.starts_with("SQLite 3."), "{server_info:?}");
    assert_eq!(server_info.durability, "journal_mode=wal, synchronous=full");
    contract::check_driver(
        &database,
        "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x FROM c) SELECT count(*) FROM c",
    )
    .await;

    let mut connection = connect_with_table(&database).await;
    assert_result(&mut connection, EMPTY_UPDATE, build_id_result(&[])).await;
    assert_result(&mut connection, "UPDATE q SET n = 0 WHERE id = 2 RETURNING id", build_id_result(&[2])).await;
    assert_result(&mut connection, "PRAGMA fullfsync", build_id_result(&[1])).await;
    connection.set_isolation(Isolation::Serializable).await.unwrap();
    assert_eq!(connection.set_isolation(Isolation::ReadCommitted).await.unwrap_err().kind, ErrorKind::Sql);
    contract::check_write_conflict(&database, connection).await;
}

#[tokio::test]
async fn sqlite_connection_rejects_attach() {
    let directory = tempfile::tempdir().unwrap();
    let (mut connection, other) = (
        connect_with_table(&Database::from_sqlite_path(&directory.path().join("a.db"))).await,
        directory.path().join("b.db"),
    );
    for sql in [format!("ATTACH '{}' AS other", other.display()), format!("VACUUM INTO '{}'", other.display())] {
        assert_eq!(connection.execute_script(&sql).await.unwrap_err().kind, ErrorKind::Sql, "{sql}");
        assert!(!other.exists(), "{sql}");
    }
}

#[tokio::test]
async fn a_users_sqlite_file_keeps_its_journal_mode() {
    let directory = tempfile::tempdir().unwrap();
    for (name, mode) in [("plain.db", "journal_mode=delete"), ("logged.db", "journal_mode=wal")] {
        let path = directory.path().join(name);
        if name == "logged.db" {
            connect_with_table(&Database::from_sqlite_path(&path)).await.close().await;
        }
        let database = Database::from_url(&format!("sqlite:{}", path.display())).unwrap();
        let scratch = Scratch::create(&database, &[], &CancellationToken::new()).await.unwrap();
        assert!(scratch.server_info.durability.starts_with(mode));
        assert_eq!((scratch.remove().await, path.exists()), (Vec::new(), name == "logged.db"));
    }
}
