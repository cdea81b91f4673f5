//! A connection to any engine.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::driver::{AbortTarget, Session};
use super::{Database, DbError, ServerInfo, StatementResult, Value, run_with_timeout};
use crate::Isolation;

/// Longer than SQLite's busy timeout, which cannot be interrupted.
const ABORT_TIMEOUT: Duration = Duration::from_secs(8);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One session, in autocommit until [`begin`](Self::begin).
pub struct Connection {
    session: Box<dyn Session>,
    abort_handle: AbortHandle,
}

impl Connection {
    pub(super) async fn open(database: &Database) -> Result<Self, DbError> {
        let (session, target) = database.address.get_driver().open_session(&super::generate_session_name()).await?;
        Ok(Self { session, abort_handle: AbortHandle(target) })
    }

    /// Executes one statement, which is prepared on its first use and cached.
    pub async fn execute_prepared(&mut self, sql: &str, values: &[Value<'_>]) -> Result<StatementResult, DbError> {
        self.session.execute(sql, Some(values)).await
    }

    /// Executes DDL or several statements, unprepared. Among several, an empty result set may not be detected.
    pub async fn execute_script(&mut self, sql: &str) -> Result<StatementResult, DbError> {
        self.session.execute(sql, None).await
    }

    /// Sets the level of all later transactions, statements in autocommit included.
    pub async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError> {
        self.session.set_isolation(level).await
    }

    pub async fn begin(&mut self) -> Result<(), DbError> {
        self.session.begin(None).await
    }

    /// `opening` is a statement that starts a transaction, such as `BEGIN IMMEDIATE`.
    pub async fn begin_with(&mut self, opening: &str) -> Result<(), DbError> {
        self.session.begin(Some(opening)).await
    }

    pub async fn commit(&mut self) -> Result<(), DbError> {
        self.session.commit().await
    }

    /// Runs a short query unprepared, and returns the first column of each row.
    pub async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        run_with_timeout(self.session.query_texts(sql)).await
    }

    /// Succeeds even if the server has already rolled back.
    pub async fn rollback(&mut self) -> Result<(), DbError> {
        self.session.rollback().await
    }

    /// The steps that SQLite's virtual machine has run, to the nearest thousand. `None` for a server.
    pub fn get_step_count(&self) -> Option<u64> {
        self.session.get_step_count()
    }

    pub fn abort_handle(&self) -> AbortHandle {
        self.abort_handle.clone()
    }

    pub async fn close(self) {
        // If the server does not acknowledge in time, the socket is closed instead.
        let _ = timeout(CLOSE_TIMEOUT, self.session.close()).await;
    }

    pub(super) async fn query_server_info(&mut self) -> Result<ServerInfo, DbError> {
        self.session.query_server_info().await
    }

    /// Runs hookproof's own SQL unprepared, and outside the settings of a pooled transaction.
    pub(crate) async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.session.execute_command(sql).await
    }
}

/// Aborts a [`Connection`] from another task.
#[derive(Clone)]
pub struct AbortHandle(AbortTarget);

impl Database {
    /// Ends the statement, transaction and connection of each of `handles`, within `ABORT_TIMEOUT`.
    /// It never affects another session, even if these have already ended.
    pub async fn abort(&self, handles: &[AbortHandle]) {
        let _ = timeout(ABORT_TIMEOUT, self.try_abort(handles)).await;
    }

    async fn try_abort(&self, handles: &[AbortHandle]) -> Result<(), DbError> {
        let (mut local_aborts, mut names) = (Vec::new(), Vec::new());
        for AbortHandle(handle) in handles {
            match handle {
                AbortTarget::Local(handle) => local_aborts.push(handle.abort()),
                AbortTarget::Named(name) => names.push(name),
            }
        }
        // Concurrently, as one may be waiting for another's lock.
        join_all(local_aborts).await;
        if names.is_empty() {
            return Ok(());
        }
        // One connection for all sessions, as the server may be near its connection limit.
        let mut admin_connection = self.connect_with_retry().await?;
        for name in names {
            // The session may already have ended.
            let _ = admin_connection.session.end_other_session(name).await;
        }
        admin_connection.close().await;
        Ok(())
    }
}
