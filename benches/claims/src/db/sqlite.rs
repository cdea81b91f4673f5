//! SQLite, in this process.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{
    LockedSqliteHandle, SqliteConnectOptions, SqliteJournalMode, SqliteQueryResult, SqliteRow, SqliteSynchronous,
    SqliteTypeInfo,
};
use sqlx::{ConnectOptions, Row, Sqlite, TypeInfo, ValueRef};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::driver::{Abort, AbortTarget, Driver, Session};
use super::sqlx_connection::{self, BoundQuery, Engine, STATEMENT_CACHE_CAPACITY, convert_error};
use super::{ColumnValue, DbError, ErrorKind, ServerInfo, StatementResult, Value};
use crate::{Dialect, Isolation};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const STEPS_BETWEEN_ABORT_CHECKS: u16 = 1_000;

pub(super) fn build_file_options(path: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(path);
    options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full)
}

/// `location` is the URL after `sqlite:`. The journal mode is stored in the file, so it is not changed.
pub(super) fn parse_location(location: &str) -> Result<SqliteConnectOptions, String> {
    let parsed = format!("sqlite:{location}").parse::<SqliteConnectOptions>();
    let options =
        parsed.map_err(|_| "a SQLite URL is sqlite:PATH, with only the options mode, cache, immutable and vfs")?;
    if options.get_filename().as_os_str().is_empty() {
        return Err("name the file, as in sqlite:queue.db".to_owned());
    }
    if location.contains(":memory:") || location.contains("mode=memory") {
        return Err("workers can't compete for a SQLite database in memory as they do for a file; \
                    name one, as in sqlite:queue.db"
            .to_owned());
    }
    Ok(options)
}

/// `ATTACH`, and `VACUUM INTO` which uses it, are the only ways from SQL to another file.
#[allow(unsafe_code, reason = "sqlx has no safe interface to sqlite3_limit")]
fn forbid_attach(handle: &mut LockedSqliteHandle<'_>) {
    // SAFETY: the pointer is an open connection, which the lock keeps sqlx's thread from using meanwhile.
    unsafe { libsqlite3_sys::sqlite3_limit(handle.as_raw_handle().as_ptr(), libsqlite3_sys::SQLITE_LIMIT_ATTACHED, 0) };
}

/// No server can end the transaction, so a [`SqliteAbortHandle`] must be able to close the connection itself.
type SharedConnection = Mutex<Option<sqlx_connection::SqlxConnection<Sqlite>>>;

struct SqliteSession {
    shared: Arc<SharedConnection>,
    is_aborted: Arc<AtomicBool>,
    step_count: Arc<AtomicU64>,
}

struct SqliteAbortHandle {
    shared: Weak<SharedConnection>,
    is_aborted: Arc<AtomicBool>,
}

#[async_trait]
impl Driver for SqliteConnectOptions {
    async fn open_session(&self, _name: &str) -> Result<(Box<dyn Session>, AbortTarget), DbError> {
        // Switching a new file to a write-ahead log fails at once if another connection is doing the same.
        static OPENING: Mutex<()> = Mutex::const_new(());
        let _guard = OPENING.lock().await;
        // On macOS, a plain `fsync` leaves the data in the drive's cache. Other systems ignore the pragma.
        let options = self.clone().pragma("fullfsync", "ON").create_if_missing(true).busy_timeout(BUSY_TIMEOUT);
        let options = options.statement_cache_capacity(STATEMENT_CACHE_CAPACITY).disable_statement_logging();
        let mut connection = options.connect().await.map_err(convert_error::<Sqlite>)?;
        let is_aborted = Arc::new(AtomicBool::new(false));
        let step_count = Arc::new(AtomicU64::new(0));
        let (abort_flag, step_counter) = (Arc::clone(&is_aborted), Arc::clone(&step_count));
        let should_continue = move || {
            step_counter.fetch_add(STEPS_BETWEEN_ABORT_CHECKS.into(), Ordering::Relaxed);
            !abort_flag.load(Ordering::Relaxed)
        };
        {
            let mut handle = connection.lock_handle().await.map_err(convert_error::<Sqlite>)?;
            handle.set_progress_handler(STEPS_BETWEEN_ABORT_CHECKS.into(), should_continue);
            forbid_attach(&mut handle);
        }
        let shared = Arc::new(Mutex::new(Some(sqlx_connection::SqlxConnection::new(connection))));
        let session = SqliteSession { shared, is_aborted, step_count };
        let target = AbortTarget::Local(Arc::new(session.create_abort_handle()));
        Ok((Box::new(session), target))
    }
}

impl SqliteSession {
    fn create_abort_handle(&self) -> SqliteAbortHandle {
        SqliteAbortHandle { shared: Arc::downgrade(&self.shared), is_aborted: Arc::clone(&self.is_aborted) }
    }

    async fn lock(&self) -> Result<MappedMutexGuard<'_, sqlx_connection::SqlxConnection<Sqlite>>, DbError> {
        let guard = MutexGuard::try_map(self.shared.lock().await, Option::as_mut);
        guard.map_err(|_| DbError::new_server_error("the connection was aborted"))
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError> {
        self.lock().await?.execute(sql, values).await
    }

    async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.lock().await?.execute_command(sql).await
    }

    async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        self.lock().await?.query_texts(sql).await
    }

    fn get_step_count(&self) -> Option<u64> {
        Some(self.step_count.load(Ordering::Relaxed))
    }

    async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError> {
        match level {
            Isolation::Serializable => Ok(()),
            _ => Err(DbError::new_sql_error("SQLite's only isolation level is serializable")),
        }
    }

    async fn rollback(&mut self) -> Result<(), DbError> {
        match self.execute_command("ROLLBACK").await {
            // The only SQL error that `ROLLBACK` can return is that no transaction is open.
            Err(DbError { kind: ErrorKind::Sql, .. }) => Ok(()),
            other => other,
        }
    }

    async fn query_server_info(&mut self) -> Result<ServerInfo, DbError> {
        let sql = "SELECT sqlite_version(), journal_mode, \
                   CASE synchronous WHEN 0 THEN 'off' WHEN 1 THEN 'normal' WHEN 2 THEN 'full' ELSE 'extra' END \
                   FROM pragma_journal_mode, pragma_synchronous";
        let [version, journal_mode, synchronous] = self.lock().await?.query_text_row(sql).await?;
        Ok(ServerInfo {
            dialect: Dialect::Sqlite,
            version: format!("SQLite {version}"),
            isolation: "serializable".to_owned(),
            durability: format!("journal_mode={journal_mode}, synchronous={synchronous}"),
        })
    }

    async fn close(self: Box<Self>) {
        self.create_abort_handle().abort().await;
    }
}

impl Drop for SqliteSession {
    /// Interrupts a statement that is still running on the driver's thread.
    fn drop(&mut self) {
        self.is_aborted.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Abort for SqliteAbortHandle {
    async fn abort(&self) {
        self.is_aborted.store(true, Ordering::Relaxed);
        let Some(shared) = self.shared.upgrade() else { return };
        let connection = shared.lock().await.take();
        if let Some(connection) = connection {
            connection.close().await;
        }
    }
}

impl Engine for Sqlite {
    /// An expression has no type until it has a value.
    fn is_integer(column: &SqliteTypeInfo) -> bool {
        matches!(column.name(), "INTEGER" | "NULL")
    }

    fn read_value(row: &SqliteRow, column: usize) -> Result<ColumnValue, sqlx::Error> {
        let value = row.try_get_raw(column)?;
        Ok(match value.type_info().name() {
            _ if value.is_null() => ColumnValue::Null,
            "INTEGER" => ColumnValue::Int(row.try_get_unchecked(column)?),
            "REAL" => ColumnValue::Text(row.try_get_unchecked::<f64, _>(column)?.to_string()),
            "BLOB" => ColumnValue::Bytes(row.try_get_unchecked(column)?),
            _ => ColumnValue::from_bytes(row.try_get_unchecked(column)?),
        })
    }

    fn bind_other<'q>(query: BoundQuery<'q, Self>, value: &'q ColumnValue) -> BoundQuery<'q, Self> {
        query.bind(if let ColumnValue::Bytes(bytes) = value { Some(&bytes[..]) } else { None })
    }

    fn count_affected_rows(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }

    fn classify_error(error: &dyn DatabaseError) -> ErrorKind {
        let extended: u32 = error.code().and_then(|code| code.parse().ok()).unwrap_or_default();
        match (extended & 0xff, extended) {
            // BUSY and LOCKED.
            (5 | 6, _) => ErrorKind::Conflict,
            // CONSTRAINT_PRIMARYKEY, _UNIQUE and _ROWID.
            (_, 1555 | 2067 | 2579) => ErrorKind::Duplicate,
            // CONSTRAINT_TRIGGER.
            (_, 1811) => ErrorKind::Raised,
            // ERROR, TOOBIG, CONSTRAINT, MISMATCH and RANGE.
            (1 | 18 | 19 | 20 | 25, _) => ErrorKind::Sql,
            _ => ErrorKind::Server,
        }
    }
}
