//! PostgreSQL, and the servers that implement its protocol.

use async_trait::async_trait;
use sqlx::encode::IsNull;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::postgres::types::Oid;
use sqlx::postgres::{
    PgArgumentBuffer, PgConnectOptions, PgDatabaseError, PgQueryResult, PgRow, PgTypeInfo, PgValueFormat,
};
use sqlx::{ConnectOptions, Encode, Postgres, Row, Type, TypeInfo, ValueRef};

use super::driver::{AbortTarget, Driver, Session, format_standard_isolation};
use super::sqlx_connection::{self, BoundQuery, Engine, STATEMENT_CACHE_CAPACITY, convert_error};
use super::{ColumnValue, DbError, ErrorKind, ServerInfo, StatementResult, Value, h2};
use crate::{Dialect, Isolation};

#[derive(Clone)]
pub(crate) struct PostgresqlAddress {
    pub options: PgConnectOptions,
    /// Present behind a pooler: the `SET LOCAL` commands that start each transaction.
    pub transaction_setup: Option<String>,
}

impl PostgresqlAddress {
    pub fn without_pooler(options: PgConnectOptions) -> Self {
        Self { options, transaction_setup: None }
    }
}

/// Behind a pooler, each transaction may get another backend, which other clients use next. So every statement
/// runs in a transaction that carries the settings, and is prepared without a name.
struct PostgresqlSession {
    inner: sqlx_connection::SqlxConnection<Postgres>,
    transaction_setup: Option<String>,
    is_in_transaction: bool,
    is_h2: bool,
}

#[async_trait]
impl Driver for PostgresqlAddress {
    /// A pooler sets `application_name` on the backend that serves this client, and resets it afterwards.
    async fn open_session(&self, name: &str) -> Result<(Box<dyn Session>, AbortTarget), DbError> {
        let is_direct = self.transaction_setup.is_none();
        // PgBouncer rejects an unknown start-up parameter.
        let options = self.options.clone().application_name(name).extra_float_digits(None);
        let options = options.statement_cache_capacity(if is_direct { STATEMENT_CACHE_CAPACITY } else { 0 });
        let connection = options.connect().await.map_err(convert_error::<Postgres>)?;
        let may_be_h2 = connection.server_version_num().is_some_and(|version| version < h2::MIN_POSTGRESQL_VERSION);
        let mut inner = sqlx_connection::SqlxConnection::new(connection).with_persistence(is_direct);
        let is_h2 = may_be_h2 && !inner.query_texts(h2::DETECTION_QUERY).await?.is_empty();
        let name =
            if is_h2 { inner.query_texts(&h2::format_session_name_query()).await?.concat() } else { name.into() };
        let transaction_setup = self.transaction_setup.clone();
        let session = PostgresqlSession { inner, transaction_setup, is_in_transaction: false, is_h2 };
        Ok((Box::new(session), AbortTarget::Named(name)))
    }
}

#[async_trait]
impl Session for PostgresqlSession {
    async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError> {
        if self.is_h2 {
            let result = self.inner.execute(&h2::translate_statement(sql), values).await;
            if result.is_err() {
                // After a failed `Parse`, H2 fails the `Describe` too. This consumes that second error.
                let _ = self.inner.execute_command("SELECT 1").await;
            }
            return result;
        }
        let needs_transaction = self.transaction_setup.is_some() && !self.is_in_transaction;
        if needs_transaction {
            self.begin(None).await?;
        }
        let result = self.inner.execute(sql, values).await;
        if !needs_transaction {
            return result;
        }
        let end_result = if result.is_ok() { self.commit().await } else { self.rollback().await };
        result.and_then(|result| end_result.map(|()| result))
    }

    async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.inner.execute_command(sql).await
    }

    async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        self.inner.query_texts(sql).await
    }

    async fn query_server_info(&mut self) -> Result<ServerInfo, DbError> {
        if self.is_h2 {
            return self.inner.query_text_row(h2::SERVER_INFO_QUERY).await.map(h2::build_server_info);
        }
        let sql = "SELECT version(), current_setting('default_transaction_isolation'), \
                   current_setting('fsync', true), current_setting('synchronous_commit', true)";
        let [banner, isolation, fsync, synchronous_commit] = self.inner.query_text_row(sql).await?;
        // The banner is the product and its version, then the platform.
        let end =
            [" (", " on ", ","].iter().filter_map(|separator| banner.find(separator)).min().unwrap_or(banner.len());
        Ok(ServerInfo {
            dialect: Dialect::Postgresql,
            version: banner[..end].to_owned(),
            isolation,
            durability: format!("fsync={fsync}, synchronous_commit={synchronous_commit}"),
        })
    }

    async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError> {
        let level = format_standard_isolation(level)?;
        let Some(setup) = &mut self.transaction_setup else {
            return self
                .execute_command(&format!("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL {level}"))
                .await;
        };
        *setup += &format!("SET TRANSACTION ISOLATION LEVEL {level}; ");
        Ok(())
    }

    /// The commands of one message share a transaction, which `opening` then keeps open.
    async fn begin(&mut self, opening: Option<&str>) -> Result<(), DbError> {
        let opening = opening.unwrap_or("BEGIN");
        match &self.transaction_setup {
            Some(setup) => self.inner.execute_command(&format!("{setup}{opening}")).await?,
            None => self.inner.execute_command(opening).await?,
        }
        self.is_in_transaction = true;
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.is_in_transaction = false;
        self.inner.execute_command("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<(), DbError> {
        self.is_in_transaction = false;
        self.inner.execute_command("ROLLBACK").await
    }

    async fn end_other_session(&mut self, name: &str) -> Result<(), DbError> {
        if self.is_h2 {
            return self.execute_command(&h2::format_end_session(name)).await;
        }
        // An idle backend of a pooler keeps the name of its last client, and is no longer that client's.
        let condition = if self.transaction_setup.is_some() { "state <> 'idle'" } else { "true" };
        // The scratch role may not signal the backends of the login.
        let command = format!(
            "SET LOCAL ROLE NONE; \
             SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{name}' AND {condition}"
        );
        self.execute_command(&command).await
    }

    async fn close(self: Box<Self>) {
        self.inner.close().await;
    }
}

impl Engine for Postgres {
    fn is_integer(column: &PgTypeInfo) -> bool {
        matches!(column.name(), "INT2" | "INT4" | "INT8")
    }

    fn read_value(row: &PgRow, column: usize) -> Result<ColumnValue, sqlx::Error> {
        let value = row.try_get_raw(column)?;
        let (type_info, bytes) = (value.type_info(), value.as_bytes().ok());
        // The result of an unprepared statement is text, and its types may have no name yet.
        Ok(match (value.format(), type_info.oid(), bytes) {
            (_, _, Some(_)) if type_info.name() == "INT8" => ColumnValue::Int(row.try_get_unchecked(column)?),
            (PgValueFormat::Binary, Some(Oid(type_oid)), _) => {
                ColumnValue::Postgresql { type_oid, bytes: bytes.map(Vec::from) }
            }
            (_, _, None) => ColumnValue::Null,
            _ if Self::is_integer(&type_info) => ColumnValue::Int(row.try_get_unchecked(column)?),
            _ if type_info.name() == "BOOL" => ColumnValue::Int(row.try_get::<bool, _>(column)?.into()),
            (_, _, Some(bytes)) => ColumnValue::from_bytes(bytes),
        })
    }

    fn bind_other<'q>(query: BoundQuery<'q, Self>, value: &'q ColumnValue) -> BoundQuery<'q, Self> {
        query.bind(value)
    }

    fn get_other_type(value: &ColumnValue) -> Option<PgTypeInfo> {
        match value {
            ColumnValue::Postgresql { type_oid, .. } => Some(PgTypeInfo::with_oid(Oid(*type_oid))),
            _ => None,
        }
    }

    fn count_affected_rows(result: &PgQueryResult) -> u64 {
        result.rows_affected()
    }

    fn classify_error(error: &dyn DatabaseError) -> ErrorKind {
        let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else { return ErrorKind::Server };
        match error.code() {
            "40P01" => ErrorKind::Deadlock,
            // The second of each is H2's.
            "40001" | "90131" => ErrorKind::Conflict,
            "55P03" | "HYT00" => ErrorKind::LockTimeout,
            "23505" => ErrorKind::Duplicate,
            // More placeholders than values.
            "08P01" if error.routine() == Some("exec_bind_message") => ErrorKind::Sql,
            // Read-only; ended for idling or lasting too long; outcome unknown; prepared statements mixed up by a pooler.
            "25006" | "25P03" | "25P04" | "40003" | "26000" | "42P05" => ErrorKind::Server,
            _ if error.routine() == Some("exec_stmt_raise") => ErrorKind::Raised,
            "42501" => ErrorKind::Permission,
            // Connection, login, resources, operator intervention, system, internal.
            code if matches!(code.get(..2), Some("08" | "28" | "53" | "57" | "58" | "XX")) => ErrorKind::Server,
            _ => ErrorKind::Sql,
        }
    }
}

impl Type<Postgres> for ColumnValue {
    fn type_info() -> PgTypeInfo {
        <&str as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for ColumnValue {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let (Self::Postgresql { bytes: Some(bytes), .. } | Self::Bytes(bytes)) = self else { return Ok(IsNull::Yes) };
        buffer.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Postgres::get_other_type(self)
    }
}
