//! Where the queue is stored.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sqlx::postgres::PgConnectOptions;

/// A SQLite file or a PostgreSQL database. Neither `Display` nor `Debug` shows any part of a URL, because a password
/// with an unescaped character is parsed as other parts.
#[derive(Clone)]
pub struct DatabaseLocation(pub(super) Backend);

#[derive(Clone)]
pub(super) enum Backend {
    Sqlite(PathBuf),
    Postgresql(Box<PgConnectOptions>),
}

/// Why a text is not a [`DatabaseLocation`].
#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error("a database URL must start with postgres:// or postgresql://; for SQLite, give a file path")]
    UnsupportedScheme,
    #[error("the PostgreSQL URL is invalid; the form is postgres://USER:PASSWORD@HOST:PORT/DB, percent-encoded")]
    InvalidUrl,
}

impl DatabaseLocation {
    pub fn from_sqlite_path(path: impl Into<PathBuf>) -> Self {
        Self(Backend::Sqlite(path.into()))
    }

    /// Parses a PostgreSQL URL. An `argument` that is not a URL is the path of a SQLite file.
    pub fn parse(argument: &Path) -> Result<Self, LocationError> {
        let text = argument.to_string_lossy();
        let url = text.trim();
        match url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            None => Ok(Self::from_sqlite_path(argument)),
            Some("postgres" | "postgresql") => match PgConnectOptions::from_str(url) {
                Ok(options) => Ok(Self(Backend::Postgresql(options.into()))),
                Err(_) => Err(LocationError::InvalidUrl),
            },
            Some(_) => Err(LocationError::UnsupportedScheme),
        }
    }
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Backend::Sqlite(path) => write!(f, "the database {}", path.display()),
            Backend::Postgresql(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

impl fmt::Debug for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
