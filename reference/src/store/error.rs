//! Errors of the durable queue.

use std::sync::Arc;

/// Why the queue could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Database(Arc<sqlx::Error>),
    #[error("the transaction was interrupted: {0}")]
    Interrupted(Arc<sqlx::Error>),
    #[error("the database server is unreachable: {0}")]
    Unreachable(Arc<sqlx::Error>),
    #[error("the database writer has stopped")]
    Closed,
    #[error("the file belongs to another program, and was not changed")]
    Foreign,
    #[error("a table named subscriptions, events or deliveries belongs to another program, and was not changed")]
    ForeignTables,
    #[error("another connection blocked the checkpoint, so the latest commits are only in the `-wal` file")]
    CheckpointBlocked,
}

impl StoreError {
    /// Whether the same write may succeed later. It may also have been committed already.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::Unreachable(_))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}
