//! Runs one statement on either database. `Dialect` holds all the SQL that differs between them.

use std::borrow::Cow;

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{
    AssertSqlSafe, Database, Encode, FromRow, PgConnection, PgPool, Result, SqliteConnection, SqlitePool, Type, raw_sql,
};

use super::postgresql;
use crate::time::Timestamp;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgresql,
}

impl Dialect {
    /// A table with one row for each element of the JSON array `$1`, in the column `value`.
    pub fn json_rows(self) -> &'static str {
        match self {
            Self::Sqlite => "json_each($1)",
            Self::Postgresql => "jsonb_array_elements($1::jsonb)",
        }
    }

    /// A condition that matches the rows whose `rowid` is returned by `select`, except those that another transaction
    /// has locked.
    pub fn match_unlocked_rows(self, select: &str) -> String {
        match self {
            // The transaction holds the write lock on the whole database.
            Self::Sqlite => format!("rowid IN ({select})"),
            // With `IN`, the planner may run `select` more than once, and so exceed its `LIMIT`.
            Self::Postgresql => format!("rowid = ANY (ARRAY({select} FOR UPDATE SKIP LOCKED))"),
        }
    }

    /// Makes a `SELECT` lock its rows, without blocking the check of a foreign key. `None` if no lock is needed.
    pub fn row_lock_clause(self) -> Option<&'static str> {
        match self {
            Self::Sqlite => None,
            Self::Postgresql => Some("FOR NO KEY UPDATE"),
        }
    }

    pub fn begin_statement(self) -> &'static str {
        match self {
            // A deferred transaction that reads first fails at once, without waiting, if another process writes.
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgresql => "BEGIN ISOLATION LEVEL READ COMMITTED",
        }
    }
}

pub enum Parameter {
    Text(String),
    Integer(i64),
}

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Parameter {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<serde_json::Value> for Parameter {
    fn from(json: serde_json::Value) -> Self {
        Self::Text(json.to_string())
    }
}

impl From<i64> for Parameter {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<Timestamp> for Parameter {
    fn from(time: Timestamp) -> Self {
        Self::Integer(time.as_unix_millis())
    }
}

/// SQL with its parameters `$1`, `$2` and so on. The SQL is built from constants only.
pub struct Statement {
    sql: Cow<'static, str>,
    parameters: Vec<Parameter>,
}

impl Statement {
    pub fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new() }
    }

    pub fn bind(mut self, parameter: impl Into<Parameter>) -> Self {
        self.parameters.push(parameter.into());
        self
    }

    /// Returns the number of rows changed.
    pub async fn execute(self, db: &mut Connection) -> Result<u64> {
        Ok(match db {
            Connection::Sqlite(db) => self.into_query().execute(db).await?.rows_affected(),
            Connection::Postgresql(db) => self.into_query().execute(db).await?.rows_affected(),
        })
    }

    pub async fn fetch_all<T: Record>(self, db: &mut Connection) -> Result<Vec<T>> {
        match db {
            Connection::Sqlite(db) => self.into_query().fetch_all(db).await?.iter().map(T::from_row).collect(),
            Connection::Postgresql(db) => self.into_query().fetch_all(db).await?.iter().map(T::from_row).collect(),
        }
    }

    pub async fn read_all<T: Record>(self, readers: &ReaderPool) -> Result<Vec<T>> {
        match readers {
            ReaderPool::Sqlite(pool) => self.into_query().fetch_all(pool).await?.iter().map(T::from_row).collect(),
            ReaderPool::Postgresql(pool) => {
                postgresql::with_timeout(self.into_query().fetch_all(pool)).await?.iter().map(T::from_row).collect()
            }
        }
    }

    fn into_query<'q, DB: Database>(self) -> sqlx::query::Query<'q, DB, DB::Arguments>
    where
        String: for<'e> Encode<'e, DB> + Type<DB>,
        i64: for<'e> Encode<'e, DB> + Type<DB>,
    {
        self.parameters.into_iter().fold(sqlx::query(AssertSqlSafe(self.sql)), |query, parameter| match parameter {
            Parameter::Text(text) => query.bind(text),
            Parameter::Integer(number) => query.bind(number),
        })
    }
}

/// A type that can be decoded from a row of either database.
pub trait Record: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>> Record for T {}

pub enum Connection {
    Sqlite(SqliteConnection),
    Postgresql(PgConnection),
}

impl Connection {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgresql(_) => Dialect::Postgresql,
        }
    }

    /// Runs `sql` without preparing it.
    pub async fn execute_raw(&mut self, sql: &'static str) -> Result<()> {
        match self {
            Self::Sqlite(db) => raw_sql(sql).execute(db).await.map(drop),
            Self::Postgresql(db) => raw_sql(sql).execute(db).await.map(drop),
        }
    }
}

#[derive(Clone)]
pub enum ReaderPool {
    Sqlite(SqlitePool),
    Postgresql(PgPool),
}

impl ReaderPool {
    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgresql(pool) => pool.close().await,
        }
    }
}
