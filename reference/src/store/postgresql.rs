//! Connects to a PostgreSQL database, migrates it, and classifies its errors.

use std::io;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, query_scalar, raw_sql};
use tokio::time::{Instant, sleep, timeout};

use super::error::StoreError;
use super::migrations::{POSTGRESQL_MIGRATIONS, build_migrator};
use super::{READER_COUNT, RETRY_INTERVAL};

/// Bounds a connection attempt, a read or a transaction, because a server that has vanished may send no reset.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a starting engine waits for a server that is unreachable.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The pool's reconnection backoff grows to a fifth of this.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);
/// Not sqlx's default, which another program in the same database may use.
const MIGRATION_TABLE: &str = "hookproof_reference_migrations";

/// Migrates the database, and returns the writer's connection and the readers' pool.
pub async fn open(options: &PgConnectOptions) -> Result<(PgConnection, PgPool), StoreError> {
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    let db = loop {
        match with_timeout(connect_and_migrate(options)).await {
            Err(error) if is_connection_error(&error) && Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
            result => break result?.ok_or(StoreError::ForeignTables)?,
        }
    };
    let readers = PgPoolOptions::new().max_connections(READER_COUNT).acquire_timeout(ACQUIRE_TIMEOUT);
    Ok((db, readers.connect_lazy_with(options.clone())))
}

pub async fn connect(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    let mut db = options.connect().await?;
    // A replica that is suspended in a transaction would otherwise keep its row locks for ever.
    raw_sql("SET idle_in_transaction_session_timeout = '5s'").execute(&mut db).await?;
    Ok(db)
}

/// Returns `None`, and changes nothing, if the engine's table names are taken by another program.
async fn connect_and_migrate(options: &PgConnectOptions) -> sqlx::Result<Option<PgConnection>> {
    let mut db = connect(options).await?;
    // In one transaction, so that the migration table exists only together with the others.
    let mut transaction = db.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    raw_sql("SELECT pg_advisory_xact_lock(hashtext('hookproof reference'))").execute(&mut *transaction).await?;
    let tables: Vec<String> =
        query_scalar("SELECT relname::text FROM pg_class WHERE relname = ANY ($1) AND pg_table_is_visible(oid)")
            .bind(["subscriptions", "events", "deliveries", MIGRATION_TABLE])
            .fetch_all(&mut *transaction)
            .await?;
    if !tables.is_empty() && tables.iter().all(|name| name != MIGRATION_TABLE) {
        return Ok(None);
    }
    let mut migrator = build_migrator(POSTGRESQL_MIGRATIONS);
    migrator.set_locking(false).dangerous_set_table_name(MIGRATION_TABLE);
    migrator.run_direct(None, &mut *transaction, false).await.map_err(|error| match error {
        sqlx::migrate::MigrateError::Execute(cause) | sqlx::migrate::MigrateError::ExecuteMigration(cause, _) => cause,
        error => error.into(),
    })?;
    transaction.commit().await?;
    Ok(Some(db))
}

pub async fn with_timeout<T>(operation: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(OPERATION_TIMEOUT, operation).await.map_err(io::Error::from)?
}

/// Whether a transaction that failed with `error` may succeed later. SQLSTATE class 42 is a missing table or privilege.
pub fn is_transient(error: &sqlx::Error) -> bool {
    !(has_sqlstate_class(error, "42") || matches!(error, sqlx::Error::ColumnDecode { .. }))
}

/// SQLSTATE class 57 is a server that is starting or shutting down.
fn is_connection_error(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)) || has_sqlstate_class(error, "57")
}

fn has_sqlstate_class(error: &sqlx::Error, class: &str) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code.starts_with(class))
}
