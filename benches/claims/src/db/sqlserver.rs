//! SQL Server.

use std::net::{self, Shutdown};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tiberius::error::Error;
use tiberius::{Client, ColumnData, ColumnType, Config, QueryItem, QueryStream, SqlBrowser, ToSql};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::driver::{Abort, AbortTarget, Driver, Session};
use super::statement_result::ResultSet;
use super::tsql::{Batch, COUNT_COLUMN, ROW_COUNT_QUERY};
use super::{ColumnValue, DbError, ErrorKind, ServerInfo, StatementResult, Value};
use crate::{Dialect, Isolation};

/// A call takes 2,100 parameters, and two are the statement and its declarations.
const MAX_PARAMETER_COUNT: usize = 2098;

const SERVER_INFO_QUERY: &str = "SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), \
    CASE is_read_committed_snapshot_on WHEN 1 THEN N'on' ELSE N'off' END, LOWER(delayed_durability_desc) \
    FROM sys.databases WHERE name = DB_NAME()";

#[derive(Clone)]
pub(crate) struct SqlserverAddress {
    pub config: Config,
    /// The database user that each session executes as.
    pub impersonated_user: Option<String>,
}

impl From<Config> for SqlserverAddress {
    fn from(config: Config) -> Self {
        Self { config, impersonated_user: None }
    }
}

struct SqlserverSession {
    client: Client<Compat<TcpStream>>,
    socket: Arc<net::TcpStream>,
}

/// The server cancels and rolls back when the socket closes. `KILL` needs a privilege, and session ids are soon reused.
struct SqlserverAbortHandle(Weak<net::TcpStream>);

#[async_trait]
impl Abort for SqlserverAbortHandle {
    async fn abort(&self) {
        if let Some(socket) = self.0.upgrade() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

#[async_trait]
impl Driver for SqlserverAddress {
    async fn open_session(&self, _name: &str) -> Result<(Box<dyn Session>, AbortTarget), DbError> {
        let mut session = SqlserverSession::connect(self.config.clone()).await.map_err(|error| match error {
            // The driver's message goes on to advise on its own API.
            Error::Tls(message) => DbError::new_server_error(format!(
                "{}; to accept a self-signed certificate, add trustServerCertificate=true",
                message.split(". ").next().unwrap_or_default()
            )),
            other => other.into(),
        })?;
        if let Some(user) = &self.impersonated_user {
            session.execute_command(&format!("EXECUTE AS USER = '{user}' WITH NO REVERT")).await?;
        }
        let target = AbortTarget::Local(Arc::new(SqlserverAbortHandle(Arc::downgrade(&session.socket))));
        Ok((Box::new(session), target))
    }
}

impl SqlserverSession {
    async fn connect(mut config: Config) -> Result<Self, Error> {
        config.application_name("hookproof");
        // The caller decides how long a statement may wait for a lock.
        config.command_timeout(None);
        match Self::log_in(config.clone(), TcpStream::connect_named(&config).await?).await {
            // Azure's gateway redirects each client to the node that has its database.
            Err(Error::Routing { host, port }) => {
                config.host(host);
                config.port(port);
                let stream = TcpStream::connect(config.get_addr()).await?;
                Self::log_in(config, stream).await
            }
            result => result,
        }
    }

    async fn log_in(config: Config, stream: TcpStream) -> Result<Self, Error> {
        let socket = stream.into_std()?;
        socket.set_nodelay(true)?;
        let stream = TcpStream::from_std(socket.try_clone()?)?;
        Ok(Self { client: Client::connect(config, stream.compat_write()).await?, socket: Arc::new(socket) })
    }
}

#[async_trait]
impl Session for SqlserverSession {
    /// With `values`, the statement runs through `sp_executesql` where it can, as the server caches those plans.
    async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError> {
        let Batch { mut sql, has_row_count, changes_session } = Batch::parse(sql);
        let Some(values) = values else {
            let result = read_result(self.client.simple_query(sql).await?).await?;
            return match result {
                // The count gets its own batch, or it would become part of a procedure or trigger that is being created.
                None if !has_row_count => read_result(self.client.simple_query(ROW_COUNT_QUERY).await?).await,
                result => Ok(result),
            }
            .map(Option::unwrap_or_default);
        };
        if !has_row_count {
            // The line break ends a trailing comment.
            sql = format!("{sql}\n;{ROW_COUNT_QUERY}");
        }
        let response = if changes_session || values.len() > MAX_PARAMETER_COUNT {
            let declarations: String =
                values.iter().zip(1..).map(|(value, number)| format_declaration(value, number)).collect();
            self.client.simple_query(declarations + &sql).await?
        } else {
            let values: Vec<&dyn ToSql> = values.iter().map(|value| value as &dyn ToSql).collect();
            self.client.query(sql, &values).await?
        };
        Ok(read_result(response).await?.unwrap_or_default())
    }

    /// A plain batch: a transaction or a setting made within `sp_executesql` may not outlive it.
    async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.client.simple_query(sql).await?.into_results().await?;
        Ok(())
    }

    async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        let rows = self.client.simple_query(sql).await?.into_first_result().await?;
        rows.iter().map(|row| Ok(row.try_get::<&str, _>(0)?.unwrap_or_default().to_owned())).collect()
    }

    async fn query_server_info(&mut self) -> Result<ServerInfo, DbError> {
        let row = self.client.simple_query(SERVER_INFO_QUERY).await?.into_row().await?;
        let text = |column: usize| row.as_ref().and_then(|row| row.try_get(column).ok()?).unwrap_or("unknown");
        Ok(ServerInfo {
            dialect: Dialect::Sqlserver,
            version: format!("SQL Server {}", text(0)),
            // Every session starts at this level; the database's option changes what it means.
            isolation: format!("read committed, READ_COMMITTED_SNAPSHOT {}", text(1)),
            durability: format!("delayed_durability={}", text(2)),
        })
    }

    async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError> {
        self.execute_command(&format!("SET TRANSACTION ISOLATION LEVEL {}", level.name().to_uppercase())).await
    }

    async fn begin(&mut self, opening: Option<&str>) -> Result<(), DbError> {
        self.execute_command(opening.unwrap_or("BEGIN TRANSACTION")).await
    }

    async fn rollback(&mut self) -> Result<(), DbError> {
        self.execute_command("IF @@TRANCOUNT > 0 ROLLBACK").await
    }

    async fn close(self: Box<Self>) {
        let _ = self.client.close().await;
    }
}

/// Declares the parameter `number` as a variable, with the type that the driver would bind.
fn format_declaration(value: &Value<'_>, number: usize) -> String {
    let (sql_type, literal) = match value.to_sql() {
        ColumnData::I64(Some(integer)) => ("bigint", integer.to_string()),
        ColumnData::String(Some(text)) => {
            let sql_type = if text.len() <= 4000 { "nvarchar(4000)" } else { "nvarchar(max)" };
            (sql_type, format!("N'{}'", text.replace('\'', "''")))
        }
        ColumnData::Binary(Some(bytes)) => (
            if bytes.len() <= 8000 { "varbinary(8000)" } else { "varbinary(max)" },
            format!("0x{}", hex::encode(bytes)),
        ),
        _ => ("nvarchar(4000)", "NULL".into()),
    };
    format!("DECLARE @P{number} {sql_type} = {literal}; ")
}

/// Returns the last result set, else the first row count as JDBC does, if either was received.
async fn read_result(mut response: QueryStream<'_>) -> Result<Option<StatementResult>, DbError> {
    let (mut rows, mut row_count) = (None, None);
    let mut is_count_result = false;
    while let Some(item) = response.try_next().await? {
        match item {
            QueryItem::Metadata(metadata) => {
                is_count_result = matches!(metadata.columns(), [column] if column.name() == COUNT_COLUMN);
                if !is_count_result {
                    let columns = metadata.columns().iter();
                    rows =
                        Some(ResultSet::new(columns.map(|column| (column.name(), is_integer(column.column_type())))));
                }
            }
            QueryItem::Row(row) if is_count_result => {
                row_count = row_count.or(row.cells().next().and_then(|(_, data)| read_value(data).to_integer()))
            }
            QueryItem::Row(row) => {
                if let Some(rows) = &mut rows {
                    rows.add_row(row.cells().map(|(_, data)| read_value(data)));
                }
            }
        }
    }
    Ok(rows.map(StatementResult::from).or(row_count.map(|row_count| StatementResult {
        affected_row_count: row_count.unsigned_abs(),
        ..StatementResult::default()
    })))
}

fn is_integer(column: ColumnType) -> bool {
    matches!(column, ColumnType::Int1 | ColumnType::Int2 | ColumnType::Int4 | ColumnType::Int8 | ColumnType::Intn)
}

fn read_value(data: &ColumnData<'_>) -> ColumnValue {
    let value = match data {
        ColumnData::Bit(bit) => bit.map(i64::from).map(ColumnValue::Int),
        ColumnData::U8(number) => number.map(i64::from).map(ColumnValue::Int),
        ColumnData::I16(number) => number.map(i64::from).map(ColumnValue::Int),
        ColumnData::I32(number) => number.map(i64::from).map(ColumnValue::Int),
        ColumnData::I64(number) => number.map(ColumnValue::Int),
        ColumnData::String(text) => text.as_deref().map(|text| ColumnValue::Text(text.into())),
        ColumnData::Guid(guid) => guid.map(|guid| ColumnValue::Text(guid.to_string())),
        ColumnData::Binary(bytes) => bytes.as_deref().map(|bytes| ColumnValue::Bytes(bytes.into())),
        other => Some(ColumnValue::Unbindable(format!("{other:?}"))),
    };
    value.unwrap_or(ColumnValue::Null)
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> ColumnData<'_> {
        match *self {
            Self::Int(number) | Self::Column(&ColumnValue::Int(number)) => ColumnData::I64(Some(number)),
            Self::Text(text) => ColumnData::String(Some(text.into())),
            Self::Column(ColumnValue::Text(text)) => ColumnData::String(Some(text.into())),
            Self::Column(ColumnValue::Bytes(bytes)) => ColumnData::Binary(Some(bytes.into())),
            Self::Column(_) => ColumnData::String(None),
        }
    }
}

impl From<Error> for DbError {
    fn from(error: Error) -> Self {
        let Error::Server(error) = error else { return Self::new_server_error(error) };
        let kind = match error.code() {
            1205 => ErrorKind::Deadlock,
            // An update conflict under snapshot isolation, and its equivalents for memory-optimised tables.
            3960 | 41301 | 41302 | 41305 | 41325 | 41839 => ErrorKind::Conflict,
            // A `NOLOCK` scan lost its position; `CREATE DATABASE` found `model` locked.
            601 | 1807 => ErrorKind::Conflict,
            1222 => ErrorKind::LockTimeout,
            2601 | 2627 => ErrorKind::Duplicate,
            // Read-only; shutting down; Azure's limits and failovers.
            3906 | 6005 | 10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920 => ErrorKind::Server,
            // `THROW` and `RAISERROR`.
            50000.. => ErrorKind::Raised,
            // The user lacks a permission.
            229 | 262 => ErrorKind::Permission,
            // Severities up to 16 are user errors.
            _ if error.class() > 16 => ErrorKind::Server,
            _ => ErrorKind::Sql,
        };
        Self { kind, message: error.message().to_owned() }
    }
}
