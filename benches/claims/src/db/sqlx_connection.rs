//! The sqlx connection that the SQLite, PostgreSQL and MySQL drivers share.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use sqlx::database::HasStatementCache;
use sqlx::error::DatabaseError;
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column, ColumnIndex, Connection, Decode, Either, Encode, Executor, IntoArguments, Row, SqlSafeStr,
    Statement, Type, ValueRef,
};

use super::statement_result::ResultSet;
use super::{ColumnValue, DbError, ErrorKind, KeyColumn, StatementResult, Value};

/// Each length of an id list is a separate statement. MySQL allows about 16,000 over all connections.
pub(super) const STATEMENT_CACHE_CAPACITY: usize = 200;

pub(super) type BoundQuery<'q, E> = Query<'q, E, <E as sqlx::Database>::Arguments>;

/// The behaviour that differs between engines.
pub(super) trait Engine: sqlx::Database {
    /// Whether a prepared statement with several results is a procedure: result sets, and then its status.
    const PROCEDURES_END_IN_STATUS: bool = false;
    /// Returns a row if the last statement had a result set, for an engine whose statement metadata may omit it.
    const HAD_RESULT_SET_QUERY: Option<&str> = None;

    fn is_integer(column: &Self::TypeInfo) -> bool;
    fn read_value(row: &Self::Row, column: usize) -> Result<ColumnValue, sqlx::Error>;
    /// Binds a value that is neither an integer nor text.
    fn bind_other<'q>(query: BoundQuery<'q, Self>, value: &'q ColumnValue) -> BoundQuery<'q, Self>;
    /// The type with which `bind_other` binds `value`, if a statement cannot be prepared without it.
    fn get_other_type(_value: &ColumnValue) -> Option<Self::TypeInfo> {
        None
    }
    fn count_affected_rows(result: &Self::QueryResult) -> u64;
    fn classify_error(error: &dyn DatabaseError) -> ErrorKind;
}

pub(super) fn convert_error<E: Engine>(error: sqlx::Error) -> DbError {
    match error {
        sqlx::Error::Database(error) => {
            DbError { kind: E::classify_error(&*error), message: error.message().to_owned() }
        }
        // The driver counts a statement's placeholders itself.
        sqlx::Error::Protocol(message) if message.contains("parameters") => DbError::new_sql_error(message),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            DbError::new_server_error("the server closed the connection")
        }
        other => DbError::new_server_error(other),
    }
}

pub(super) struct SqlxConnection<E: Engine> {
    connection: E::Connection,
    /// For each statement that has returned no rows, whether it has an id column.
    returns_ids: HashMap<String, bool>,
    /// Whether prepared statements are kept on the server.
    is_persistent: bool,
}

/// What sqlx exposes of a response. An empty result set is indistinguishable from a write that matched no row.
#[derive(Default)]
struct QueryResponse {
    last_result_set: Option<ResultSet>,
    /// The number of results without rows after `last_result_set`.
    rowless_result_count: usize,
    affected_row_count: u64,
}

impl<E: Engine> SqlxConnection<E>
where
    for<'c> &'c mut E::Connection: Executor<'c, Database = E>,
    for<'q> i64: Encode<'q, E> + Type<E>,
    for<'q> &'q str: Encode<'q, E> + Decode<'q, E> + Type<E>,
    E::Arguments: IntoArguments<E>,
    E: HasStatementCache,
    usize: ColumnIndex<E::Row>,
{
    pub fn new(connection: E::Connection) -> Self {
        Self { connection, returns_ids: HashMap::new(), is_persistent: true }
    }

    pub fn with_persistence(self, is_persistent: bool) -> Self {
        Self { is_persistent, ..self }
    }

    /// The statement is prepared if `values` is `Some`, even if it is empty.
    pub async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError> {
        let response = self.fetch_response(sql, values).await?;
        let has_several_results = response.rowless_result_count > 1;
        let is_empty_id_list = match (response.last_result_set, values) {
            (_, Some(_)) if has_several_results && E::PROCEDURES_END_IN_STATUS => true,
            (Some(rows), _) => return Ok(rows.into()),
            (None, None) if has_several_results => false,
            _ if response.affected_row_count > 0 && !has_several_results => false,
            _ => self.returns_ids(sql, values.unwrap_or_default()).await?,
        };
        Ok(if is_empty_id_list {
            StatementResult { key_column: Some(KeyColumn::default()), ..StatementResult::default() }
        } else {
            StatementResult { affected_row_count: response.affected_row_count, ..StatementResult::default() }
        })
    }

    /// Executes a statement and discards its result.
    pub async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.connection.execute(AssertSqlSafe(sql)).await.map(drop).map_err(convert_error::<E>)
    }

    /// The first row's first `N` columns, as text.
    pub async fn query_text_row<const N: usize>(&mut self, sql: &'static str) -> Result<[String; N], DbError> {
        let row = self.connection.fetch_one(sql).await.map_err(convert_error::<E>)?;
        let mut texts = [const { String::new() }; N];
        for (column, text) in texts.iter_mut().enumerate() {
            let read: Option<&str> = row.try_get_unchecked(column).map_err(convert_error::<E>)?;
            text.push_str(read.unwrap_or("unknown"));
        }
        Ok(texts)
    }

    /// The first column of each row, unprepared.
    pub async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        let rows = self.connection.fetch_all(AssertSqlSafe(sql)).await.map_err(convert_error::<E>)?;
        let read = |row: &E::Row| Ok(row.try_get_unchecked::<Option<&str>, _>(0)?.unwrap_or_default().to_owned());
        rows.iter().map(read).collect::<Result<_, _>>().map_err(convert_error::<E>)
    }

    pub async fn close(self) {
        let _ = self.connection.close().await;
    }

    async fn fetch_response(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<QueryResponse, DbError> {
        let mut results = match values {
            None => self.connection.fetch_many(AssertSqlSafe(sql)),
            Some(values) => {
                let query = values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match *value {
                    Value::Int(number) | Value::Column(&ColumnValue::Int(number)) => query.bind(number),
                    Value::Text(text) => query.bind(text),
                    Value::Column(ColumnValue::Text(text)) => query.bind(text.as_str()),
                    Value::Column(other) => E::bind_other(query, other),
                });
                self.connection.fetch_many(query.persistent(self.is_persistent))
            }
        };
        let mut response = QueryResponse::default();
        let mut current_result_set: Option<ResultSet> = None;
        while let Some(item) = results.try_next().await.map_err(convert_error::<E>)? {
            match item {
                Either::Right(row) => {
                    let result_set = current_result_set.get_or_insert_with(|| Self::create_result_set(&row));
                    result_set.add_row((0..row.len()).map(|column| {
                        E::read_value(&row, column).unwrap_or_else(|error| ColumnValue::Unbindable(error.to_string()))
                    }));
                }
                Either::Left(_) if current_result_set.is_some() => {
                    response = QueryResponse { last_result_set: current_result_set.take(), ..QueryResponse::default() }
                }
                Either::Left(result) => {
                    response.rowless_result_count += 1;
                    response.affected_row_count += E::count_affected_rows(&result);
                }
            }
        }
        Ok(response)
    }

    /// Uses the types of the values, since an expression in SQLite has no declared type.
    fn create_result_set(row: &E::Row) -> ResultSet {
        let is_integer = |index: usize| row.try_get_raw(index).is_ok_and(|value| E::is_integer(&value.type_info()));
        ResultSet::new(row.columns().iter().enumerate().map(|(index, column)| (column.name(), is_integer(index))))
    }

    /// Must be called directly after `sql` has run. The result is cached.
    async fn returns_ids(&mut self, sql: &str, values: &[Value<'_>]) -> Result<bool, DbError> {
        if let Some(&cached) = self.returns_ids.get(sql) {
            return Ok(cached);
        }
        let had_result_set = match E::HAD_RESULT_SET_QUERY {
            Some(query) => self.fetch_response(query, None).await?.last_result_set.is_some(),
            None => false,
        };
        let get_type = |value: &Value<'_>| match value {
            Value::Int(_) | Value::Column(ColumnValue::Int(_)) => <i64 as Type<E>>::type_info(),
            Value::Column(value) if let Some(type_info) = E::get_other_type(value) => type_info,
            Value::Text(_) | Value::Column(_) => <&str as Type<E>>::type_info(),
        };
        let types: Vec<_> = values.iter().map(get_type).collect();
        let prepared = self.connection.prepare_with(AssertSqlSafe(sql).into_sql_str(), &types).await;
        let returns_ids = match prepared.map_err(convert_error::<E>) {
            Ok(statement) if !statement.columns().is_empty() => {
                let columns = statement.columns().iter();
                ResultSet::new(columns.map(|column| (column.name(), E::is_integer(column.type_info())))).has_keys()
            }
            // Some DDL can't be prepared, or not once it has run.
            Ok(_) | Err(DbError { kind: ErrorKind::Sql, .. }) => had_result_set,
            Err(error) => return Err(error),
        };
        if self.returns_ids.len() >= STATEMENT_CACHE_CAPACITY {
            self.returns_ids.clear();
        }
        self.returns_ids.insert(sql.to_owned(), returns_ids);
        Ok(returns_ids)
    }
}
