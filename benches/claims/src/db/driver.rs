//! What a dialect implements. [`Address::get_driver`] is the registry of dialects.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Address, DbError, ServerInfo, StatementResult, Value};
use crate::Isolation;

impl Address {
    pub(super) fn get_driver(&self) -> &dyn Driver {
        match self {
            Self::Sqlite(driver) => driver,
            Self::Postgresql(driver) => driver,
            Self::Mysql(driver) => driver,
            Self::Sqlserver(driver) => driver,
        }
    }
}

/// The address of a database in one dialect.
#[async_trait]
pub(super) trait Driver: Sync {
    /// `name` is unique, and identifies the session to a server that can record it.
    async fn open_session(&self, name: &str) -> Result<(Box<dyn Session>, AbortTarget), DbError>;
}

/// One session. [`Connection`](super::Connection) documents the methods that it forwards.
#[async_trait]
pub(super) trait Session: Send + Sync {
    /// The statement is prepared if `values` is `Some`, even if it is empty.
    async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError>;
    async fn execute_command(&mut self, sql: &str) -> Result<(), DbError>;
    async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError>;
    async fn query_server_info(&mut self) -> Result<ServerInfo, DbError>;
    async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError>;
    async fn close(self: Box<Self>);

    /// `opening` is the strategy's own statement, if it has one.
    async fn begin(&mut self, opening: Option<&str>) -> Result<(), DbError> {
        self.execute_command(opening.unwrap_or("BEGIN")).await
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.execute_command("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<(), DbError> {
        self.execute_command("ROLLBACK").await
    }

    fn get_step_count(&self) -> Option<u64> {
        None
    }

    /// Ends the session of [`AbortTarget::Named`].
    async fn end_other_session(&mut self, _name: &str) -> Result<(), DbError> {
        Err(DbError::new_server_error("this dialect has no named sessions"))
    }
}

/// How a session is ended from another task.
#[derive(Clone)]
pub(super) enum AbortTarget {
    Local(Arc<dyn Abort>),
    /// The session's name, which is looked up over a second connection.
    Named(String),
}

/// Ends a session without a second connection.
#[async_trait]
pub(super) trait Abort: Send + Sync {
    async fn abort(&self);
}

/// The SQL name of `level`, which must be one of the standard's four.
pub(super) fn format_standard_isolation(level: Isolation) -> Result<String, DbError> {
    match level {
        Isolation::Snapshot => {
            Err(DbError::new_sql_error("only SQL Server has the isolation level snapshot; try repeatable read"))
        }
        _ => Ok(level.name().to_uppercase()),
    }
}
