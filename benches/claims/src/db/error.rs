//! Database errors, classified by how the caller can handle them.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DbError {
    pub kind: ErrorKind,
    /// The server's error message, if it sent one.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Deadlock,
    /// A serialisation failure or a busy database: the transaction may be tried again.
    Conflict,
    LockTimeout,
    /// A unique constraint was violated.
    Duplicate,
    /// The statement is invalid.
    Sql,
    /// A function or trigger raised an error of its own.
    Raised,
    /// The login or role lacks a privilege.
    Permission,
    /// The connection was lost, or the server is out of resources or shutting down.
    Server,
}

impl DbError {
    pub(super) fn new_sql_error(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Sql, message: message.to_string() }
    }

    pub(crate) fn new_server_error(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Server, message: message.to_string() }
    }
}
