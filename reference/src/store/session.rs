//! The writer's connection, and its recovery after a failed transaction.

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection as _, PgConnection, SqliteConnection};

use super::connection::Connection;
use super::error::StoreError;
use super::{postgresql, sqlite};

pub struct Session {
    /// `None` after a PostgreSQL transaction has failed, until the next one reconnects.
    connection: Option<Connection>,
    /// `None` for SQLite, whose connection cannot be lost.
    server: Option<PgConnectOptions>,
}

impl Session {
    pub fn from_sqlite(db: SqliteConnection) -> Self {
        Self { connection: Some(Connection::Sqlite(db)), server: None }
    }

    pub fn from_postgresql(db: PgConnection, server: PgConnectOptions) -> Self {
        Self { connection: Some(Connection::Postgresql(db)), server: Some(server) }
    }

    /// Returns the connection, and reconnects first if it was lost.
    pub async fn acquire(&mut self) -> Result<&mut Connection, StoreError> {
        if let (None, Some(server)) = (&self.connection, &self.server) {
            let db = postgresql::with_timeout(postgresql::connect(server)).await;
            self.connection = Some(Connection::Postgresql(db.map_err(|error| StoreError::Unreachable(error.into()))?));
        }
        self.connection.as_mut().ok_or(StoreError::Closed)
    }

    /// Ends the transaction that failed with `error`, and classifies the error.
    pub async fn roll_back(&mut self, error: sqlx::Error) -> StoreError {
        if let Some(db @ Connection::Sqlite(_)) = &mut self.connection {
            // This fails if SQLite has already rolled back.
            let _ = db.execute_raw("ROLLBACK").await;
            return error.into();
        }
        // The connection may be in any state. The server rolls back when it closes.
        self.connection = None;
        if postgresql::is_transient(&error) { StoreError::Interrupted(error.into()) } else { error.into() }
    }

    pub async fn close(self) -> Result<(), StoreError> {
        match self.connection {
            Some(Connection::Sqlite(db)) => sqlite::checkpoint_and_close(db).await,
            Some(Connection::Postgresql(db)) => {
                // Everything is committed, so a failure loses nothing.
                let _ = postgresql::with_timeout(db.close()).await;
                Ok(())
            }
            None => Ok(()),
        }
    }
}
