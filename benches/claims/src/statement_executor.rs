//! A connection that runs a strategy's statements on one scratch table.

use std::collections::HashMap;
use std::time::Duration;

use crate::db::{Connection, DbError, ErrorKind, ResultRow, StatementResult};
use crate::sql::{CLOCK_OFFSET_SETTING, make_clock_adjustable};
use crate::strategy::{Bindings, Statement};
use crate::{Dialect, ExecutionError};

pub struct StatementExecutor {
    pub connection: Connection,
    dialect: Dialect,
    table_name: String,
    /// Whether a setting of the session moves the clock that functions, triggers and defaults read.
    has_session_clock: bool,
    sql_cache: HashMap<(usize, [usize; 3]), String>,
}

impl StatementExecutor {
    pub fn new(connection: Connection, dialect: Dialect, table_name: String, has_session_clock: bool) -> Self {
        Self { connection, dialect, table_name, has_session_clock, sql_cache: HashMap::new() }
    }

    pub async fn set_clock_offset(&mut self, seconds: f64) -> Result<(), StatementError> {
        let sql = match self.dialect {
            _ if !self.has_session_clock => return Ok(()),
            Dialect::Mysql => format!("SET timestamp = UNIX_TIMESTAMP(SYSDATE(6)) + {seconds:.3}"),
            _ => format!("SET {CLOCK_OFFSET_SETTING} = '{seconds:.3}'"),
        };
        Ok(self.connection.execute_command(&sql).await?)
    }

    /// Executes a statement of `schema_file` or `create`.
    pub async fn execute_definition(&mut self, statement: &Statement) -> Result<(), StatementError> {
        let mut sql = statement.template.render_sql(self.dialect, &self.table_name, &Bindings::default());
        if self.has_session_clock && self.dialect == Dialect::Postgresql {
            sql = make_clock_adjustable(&sql);
        }
        self.connection.execute_script(&sql).await.map(drop).map_err(|error| StatementError::new(statement, error))
    }

    /// The lines of the plan for `statement`.
    pub async fn explain_statement(
        &mut self,
        statement: &Statement,
        bindings: &Bindings<'_>,
    ) -> Result<Vec<String>, DbError> {
        let command = if self.dialect == Dialect::Sqlite { "EXPLAIN QUERY PLAN" } else { "EXPLAIN" };
        let sql = format!("{command} {}", statement.template.render_sql(self.dialect, &self.table_name, bindings));
        let values = statement.template.collect_values(bindings).unwrap_or_default();
        let rows = self.connection.execute_prepared(&sql, &values).await?.rows;
        let format_row =
            |row: ResultRow| row.get_value("detail").map_or_else(|| row.format_columns(), ToString::to_string);
        Ok(rows.into_iter().map(format_row).flat_map(|text| Vec::from_iter(text.lines().map(String::from))).collect())
    }

    pub async fn execute(
        &mut self,
        statement: &Statement,
        bindings: &Bindings<'_>,
    ) -> Result<StatementResult, StatementError> {
        // MySQL's setting moves the clock of the statement too.
        let is_shifted = self.has_session_clock && self.dialect == Dialect::Mysql;
        let bindings = if is_shifted { &Bindings { clock_offset: Duration::ZERO, ..*bindings } } else { bindings };
        let values = statement.template.collect_values(bindings);
        let values = values.map_err(|message| StatementError::from_message(statement, &message))?;
        let render = || statement.template.render_sql(self.dialect, &self.table_name, bindings);
        let sql: &String = match statement.template.get_cache_key(bindings) {
            Some(cache_key) => self.sql_cache.entry((statement.span.start, cache_key)).or_insert_with(render),
            None => &render(),
        };
        let result = if statement.is_query {
            self.connection.execute_prepared(sql, &values).await
        } else {
            self.connection.execute_script(sql).await
        };
        result.map_err(|error| StatementError::new(statement, error))
    }

    /// Starts a transaction with the strategy's `opening` statement.
    pub async fn begin_with(&mut self, opening: &Statement, bindings: &Bindings<'_>) -> Result<(), StatementError> {
        let sql = opening.template.render_sql(self.dialect, &self.table_name, bindings);
        self.connection.begin_with(&sql).await.map_err(|error| StatementError::new(opening, error))
    }
}

/// A database error, and the strategy's statement that caused it.
#[derive(Debug)]
pub struct StatementError {
    pub error: DbError,
    /// Its location and text.
    pub statement: Option<String>,
}

impl StatementError {
    pub fn new(statement: &Statement, error: DbError) -> Self {
        Self { error, statement: Some(format!("{}: {}", statement.location, statement.text)) }
    }

    /// An `ErrorKind::Sql` error for a `statement` that breaks the strategy contract, though the server reported no error.
    pub fn from_message(statement: &Statement, message: &str) -> Self {
        Self::new(statement, DbError { kind: ErrorKind::Sql, message: message.into() })
    }
}

impl From<DbError> for StatementError {
    fn from(error: DbError) -> Self {
        Self { error, statement: None }
    }
}

impl From<StatementError> for ExecutionError {
    fn from(StatementError { error, statement }: StatementError) -> Self {
        match statement {
            Some(statement)
                if matches!(
                    error.kind,
                    ErrorKind::Sql | ErrorKind::Raised | ErrorKind::Duplicate | ErrorKind::Permission
                ) =>
            {
                Self::BadSql(format!("{}\n{statement}", error.message))
            }
            _ => Self::Server(error.message),
        }
    }
}
