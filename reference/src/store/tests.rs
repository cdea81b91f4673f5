//! Claims, leases and transactions, against a real database file and a clock that the test moves.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::migrations::{SQLITE_MIGRATIONS, build_migrator};
use super::*;
use crate::time::Timestamp;

const LEASE: Duration = Duration::from_secs(10);

async fn open_store(directory: &TempDir) -> Store {
    Store::open(&DatabaseLocation::from_sqlite_path(directory.path().join("queue.db")), Defects::default())
        .await
        .unwrap()
}

fn build_batch(id: String, created_at: Timestamp) -> Vec<Event> {
    vec![Event { id, event_type: "t".into(), data: "{}".into(), created_at, idempotency_key: None }]
}

/// A queue of `count` deliveries, and the time at which they are due.
async fn create_queue(count: usize) -> (TempDir, Store, Timestamp) {
    let directory = TempDir::new().unwrap();
    let store = open_store(&directory).await;
    let subscription = Subscription {
        id: generate_id("sub"),
        url: "unused".into(),
        secret: "s".into(),
        event_type: "t".into(),
        is_ordered: false,
    };
    store.execute_command(AdminCommand::Subscribe(subscription)).await.unwrap();
    let now = Timestamp::now();
    let mut publishers = JoinSet::new();
    for _ in 0..count {
        let store = store.clone();
        publishers.spawn(async move { store.publish(build_batch(generate_id("evt"), now)).await.unwrap() });
    }
    publishers.join_all().await;
    (directory, store, now)
}

async fn claim_batch(store: &Store, due_by: Timestamp) -> ClaimBatch {
    store.claim(ClaimRequest { due_by, lease: LEASE, limit: 7 }).await.unwrap()
}

/// Records `transition` for `claim`, and returns the resulting status of the row.
async fn record_transition(store: &Store, claim: &Claim, transition: StateTransition) -> Status {
    store.record_result(claim.build_result(transition, String::new())).await.unwrap();
    store.find_delivery(&claim.id).await.unwrap().unwrap().status
}

#[tokio::test]
async fn concurrent_writers_claim_each_row_once() {
    let (directory, store, now) = create_queue(100).await;
    let mut workers = JoinSet::new();
    for store in [store, open_store(&directory).await, open_store(&directory).await] {
        workers.spawn(async move {
            let mut ids = Vec::new();
            for _ in 0..15 {
                let claims = claim_batch(&store, now).await.claims;
                assert!(claims.len() <= 7);
                ids.extend(claims.into_iter().map(|claim| claim.id));
            }
            ids
        });
    }
    let ids = workers.join_all().await.concat();
    assert_eq!((ids.len(), ids.iter().collect::<HashSet<_>>().len()), (100, 100));
}

#[tokio::test]
async fn a_retry_is_not_claimed_before_it_is_due() {
    let (_dir, store, now) = create_queue(1).await;
    let due = now.add_duration(Duration::from_secs(60));
    let first = claim_batch(&store, now).await.claims.remove(0);
    assert_eq!(record_transition(&store, &first, StateTransition::RetryAt(due)).await, Status::Pending);

    let before_due = claim_batch(&store, now.add_duration(Duration::from_millis(59_999))).await;
    assert_eq!((before_due.claims.len(), before_due.next_due), (0, Some(due)));
    assert_eq!(claim_batch(&store, due).await.claims[0].attempts, 2);
}

#[tokio::test]
async fn an_expired_lease_is_reclaimed_and_the_stale_result_is_ignored() {
    let (_dir, store, now) = create_queue(1).await;
    let stale = claim_batch(&store, now).await.claims.remove(0);
    let during_lease = claim_batch(&store, now.add_duration(LEASE / 2)).await;
    assert_eq!((during_lease.claims.len(), during_lease.next_due), (0, Some(now.add_duration(LEASE))));

    let current = claim_batch(&store, now.add_duration(LEASE)).await.claims.remove(0);
    assert_eq!((&current.id, current.attempts), (&stale.id, 2));
    assert_eq!(record_transition(&store, &stale, StateTransition::Dead).await, Status::Delivering);
    assert_eq!(record_transition(&store, &current, StateTransition::Delivered).await, Status::Delivered);
    assert_eq!(record_transition(&store, &stale, StateTransition::RetryAt(now)).await, Status::Delivered);
    assert_eq!(claim_batch(&store, now.add_duration(LEASE * 9)).await.next_due, None);
}

#[tokio::test]
async fn a_failed_write_is_rolled_back_and_the_writer_continues() {
    let (_dir, store, now) = create_queue(0).await;
    store.publish(build_batch("same".into(), now)).await.unwrap();
    assert!(store.publish(build_batch("same".into(), now)).await.is_err());
    assert_eq!(claim_batch(&store, now).await.claims.len(), 1);
}

#[tokio::test]
async fn a_version_1_database_migrates_without_data_loss() {
    let directory = TempDir::new().unwrap();
    let options = SqliteConnectOptions::new().filename(directory.path().join("queue.db")).create_if_missing(true);
    let mut connection = options.connect().await.unwrap();
    build_migrator(&SQLITE_MIGRATIONS[..1]).run_direct(None, &mut connection, false).await.unwrap();
    let rows = "
        INSERT INTO subscriptions VALUES ('s', 'unused', 'secret', 't');
        INSERT INTO events VALUES ('e1', 't', '[1]', 1), ('e2', 't', '[1]', 1);
        INSERT INTO deliveries VALUES
            ('d1', 'e1', 's', 'pending', 1, 5, NULL, NULL, 'HTTP 500'),
            ('d2', 'e1', 's', 'delivering', 2, 5, 'token', 9, NULL),
            ('d3', 'e2', 's', 'delivered', 1, NULL, NULL, NULL, 'HTTP 200'),
            ('d4', 'e2', 's', 'dead', 5, NULL, NULL, NULL, 'HTTP 500')";
    sqlx::raw_sql(rows).execute(&mut connection).await.unwrap();
    sqlx::Connection::close(connection).await.unwrap();

    let (store, now) = (open_store(&directory).await, Timestamp::now());
    assert_eq!(
        serde_json::json!(store.read_counters().await.unwrap()),
        serde_json::json!({"subscriptions": 1, "events": 2, "pending": 1, "delivering": 1, "delivered": 1, "dead": 1})
    );
    assert!(store.execute_command(AdminCommand::Replay("d4".into(), now)).await.unwrap());
    let claims = claim_batch(&store, now).await.claims;
    assert!(claims.iter().all(|claim| claim.subscribed && claim.secret == "secret" && claim.data == "[1]"));
    let attempts = HashSet::from_iter(claims.iter().map(|claim| (claim.id.as_str(), claim.attempts)));
    assert_eq!(HashSet::from([("d1", 2), ("d2", 3), ("d4", 1)]), attempts);
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_a_new_database() {
    use std::os::unix::fs::PermissionsExt;

    let (directory, _store, _) = create_queue(1).await;
    for name in ["queue.db", "queue.db-wal", "queue.db-shm"] {
        assert_eq!(directory.path().join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

fn read_files(directory: &TempDir) -> std::collections::BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    // Every reader of a write-ahead log updates its shared-memory index.
    let paths = paths.filter(|path| !path.ends_with("queue.db-shm"));
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[tokio::test]
async fn a_foreign_database_is_rejected_and_unchanged() {
    for (sql, is_in_use) in [
        ("CREATE TABLE orders (id)", false),
        ("CREATE TABLE events (id)", false),
        ("PRAGMA application_id = 7", false),
        ("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)", false),
        ("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)", true),
        ("CREATE TABLE _sqlx_migrations (version, checksum); INSERT INTO _sqlx_migrations VALUES (1, x'00')", false),
    ] {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("queue.db");
        let mut owner = SqliteConnectOptions::new().filename(&path).create_if_missing(true).connect().await.unwrap();
        sqlx::raw_sql(sql).execute(&mut owner).await.unwrap();
        if !is_in_use {
            sqlx::Connection::close(owner).await.unwrap();
        }
        let expected = read_files(&directory);
        let result = Store::open(&DatabaseLocation::from_sqlite_path(path), Defects::default()).await;
        assert!(matches!(result, Err(StoreError::Foreign)), "{sql}");
        assert!(read_files(&directory) == expected, "{sql}");
    }
}

#[tokio::test]
async fn a_database_whose_first_migration_never_ran_is_opened() {
    let directory = TempDir::new().unwrap();
    let options = SqliteConnectOptions::new().filename(directory.path().join("queue.db")).create_if_missing(true);
    let mut connection = options.journal_mode(SqliteJournalMode::Wal).connect().await.unwrap();
    build_migrator(&[]).run_direct(None, &mut connection, false).await.unwrap();
    sqlx::Connection::close(connection).await.unwrap();
    assert!(open_store(&directory).await.list_dead_letters("", 1).await.unwrap().is_empty());
}

#[tokio::test]
async fn connections_use_fullfsync() {
    let directory = TempDir::new().unwrap();
    let store = open_store(&directory).await;
    assert_eq!(Statement::new("PRAGMA fullfsync").read_all::<(i64,)>(&store.readers).await.unwrap(), [(1,)]);
}
