//! Holds a snapshot open, as a long report or a backup does. The server must then keep every version of each row.

use crate::fixture::TableFixture;
use crate::statement_executor::StatementError;
use crate::violation::AuditError;
use crate::{Dialect, ExecutionError, Isolation};

/// Runs `action`, under a snapshot of another session if `is_enabled`.
pub async fn hold_snapshot<T>(
    fixture: &TableFixture<'_>,
    is_enabled: bool,
    action: impl Future<Output = Result<T, AuditError>>,
) -> Result<T, AuditError> {
    if !is_enabled {
        return action.await;
    }
    let mut connection = fixture.open_executor().await?.connection;
    let read_table =
        format!("SELECT COUNT(*) FROM {}", fixture.list_tables().await?.first().unwrap_or(&fixture.table.name));
    // Where the server allows it, the snapshot is taken without a lock on the table.
    let (isolation, opening, read) = match fixture.strategy.dialect {
        Dialect::Sqlite => (Isolation::Serializable, "BEGIN", read_table.as_str()),
        Dialect::Postgresql => (Isolation::RepeatableRead, "BEGIN", "SELECT 1"),
        Dialect::Mysql => (Isolation::RepeatableRead, "START TRANSACTION WITH CONSISTENT SNAPSHOT", "SELECT 1"),
        Dialect::Sqlserver => (Isolation::Snapshot, "BEGIN TRANSACTION", read_table.as_str()),
    };
    let take_snapshot = async {
        connection.set_isolation(isolation).await?;
        connection.begin_with(opening).await?;
        connection.execute_script(read).await
    };
    let to_error = |error| {
        ExecutionError::Server(format!("--hold-snapshot: {}", ExecutionError::from(StatementError::from(error))))
    };
    take_snapshot.await.map_err(to_error)?;
    if fixture.strategy.dialect == Dialect::Sqlite
        && connection.query_texts("PRAGMA journal_mode").await.map_err(to_error)? != ["wal"]
    {
        return Err(ExecutionError::Server(
            "--hold-snapshot needs a SQLite file in WAL mode, or it blocks every writer".into(),
        )
        .into());
    }
    let value = action.await?;
    // This fails if the server ended the session, as `idle_in_transaction_session_timeout` does.
    connection.commit().await.map_err(to_error)?;
    connection.close().await;
    Ok(value)
}
