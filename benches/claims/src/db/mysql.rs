//! MySQL and MariaDB.

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlQueryResult, MySqlRow, MySqlTypeInfo};
use sqlx::{ConnectOptions, MySql, Row, Type, TypeInfo, ValueRef};

use super::driver::{AbortTarget, Driver, Session, format_standard_isolation};
use super::sqlx_connection::{BoundQuery, Engine, STATEMENT_CACHE_CAPACITY, SqlxConnection, convert_error};
use super::{ColumnValue, DbError, ErrorKind, ServerInfo, StatementResult, Value};
use crate::{Dialect, Isolation};

const TLS_LOGIN_HINT: &str = "the account's authentication plugin (caching_sha2_password or sha256_password) needs TLS \
    for this login; use `ssl-mode=required` in place of `ssl-mode=disabled` or `useSSL=false`, on a server that has TLS";

struct MysqlSession(SqlxConnection<MySql>);

#[async_trait]
impl Driver for MySqlConnectOptions {
    /// The session holds the lock `name`, which identifies it on the server for exactly its lifetime.
    async fn open_session(&self, name: &str) -> Result<(Box<dyn Session>, AbortTarget), DbError> {
        // The driver would otherwise redefine `||` from OR to CONCAT, which changes the meaning of the user's query.
        let options = self.clone().pipes_as_concat(false).statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
        let mut connection = SqlxConnection::new(options.connect().await.map_err(|error| match error {
            // The options have been validated, which leaves the driver's lack of an RSA key exchange.
            sqlx::Error::Configuration(_) => DbError::new_server_error(TLS_LOGIN_HINT),
            other => convert_error::<MySql>(other),
        })?);
        connection.execute_command("SET autocommit = 1").await?;
        // Some clusters have no named locks. Their sessions can't be aborted, but work otherwise.
        let _ = connection.execute_command(&format!("DO GET_LOCK('{name}', 0)")).await;
        Ok((Box::new(MysqlSession(connection)), AbortTarget::Named(name.into())))
    }
}

#[async_trait]
impl Session for MysqlSession {
    async fn execute(&mut self, sql: &str, values: Option<&[Value<'_>]>) -> Result<StatementResult, DbError> {
        self.0.execute(sql, values).await
    }

    async fn execute_command(&mut self, sql: &str) -> Result<(), DbError> {
        self.0.execute_command(sql).await
    }

    async fn query_texts(&mut self, sql: &str) -> Result<Vec<String>, DbError> {
        self.0.query_texts(sql).await
    }

    async fn query_server_info(&mut self) -> Result<ServerInfo, DbError> {
        query_server_info(&mut self.0).await
    }

    async fn set_isolation(&mut self, level: Isolation) -> Result<(), DbError> {
        let level = format_standard_isolation(level)?;
        self.0.execute_command(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}")).await
    }

    async fn end_other_session(&mut self, name: &str) -> Result<(), DbError> {
        match self.0.query_texts(&format!("SELECT IS_USED_LOCK('{name}')")).await?.concat().parse::<u64>() {
            Ok(id) => self.0.execute_command(&format!("KILL CONNECTION {id}")).await,
            Err(_) => Ok(()),
        }
    }

    async fn close(self: Box<Self>) {
        self.0.close().await;
    }
}

async fn query_server_info(session: &mut SqlxConnection<MySql>) -> Result<ServerInfo, DbError> {
    let [banner, flush, log_bin, sync_binlog] =
        session.query_text_row("SELECT VERSION(), @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog").await?;
    // The variable was renamed in MySQL 8 and in MariaDB 11.1.
    let [_, isolation] = session
        .query_text_row("SHOW VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')")
        .await?;
    let version = match banner.split_once("-MariaDB") {
        Some((number, _)) => format!("MariaDB {number}"),
        None => format!("MySQL {banner}"),
    };
    Ok(ServerInfo {
        dialect: Dialect::Mysql,
        version,
        isolation: isolation.to_lowercase().replace('-', " "),
        durability: format!("innodb_flush_log_at_trx_commit={flush}, log_bin={log_bin}, sync_binlog={sync_binlog}"),
    })
}

impl Engine for MySql {
    const PROCEDURES_END_IN_STATUS: bool = true;
    // MariaDB names the columns of `DELETE … RETURNING` only as it runs.
    const HAD_RESULT_SET_QUERY: Option<&str> = Some("SELECT 1 FROM DUAL WHERE ROW_COUNT() = -1");

    fn is_integer(column: &MySqlTypeInfo) -> bool {
        <i64 as Type<Self>>::compatible(column) || <u64 as Type<Self>>::compatible(column)
    }

    fn read_value(row: &MySqlRow, column: usize) -> Result<ColumnValue, sqlx::Error> {
        let value = row.try_get_raw(column)?;
        let type_info = value.type_info();
        Ok(match type_info.name() {
            _ if value.is_null() => ColumnValue::Null,
            _ if <u64 as Type<Self>>::compatible(&type_info) => {
                let unsigned: u64 = row.try_get(column)?;
                unsigned.try_into().map_or_else(|_| ColumnValue::Text(unsigned.to_string()), ColumnValue::Int)
            }
            _ if Self::is_integer(&type_info) => ColumnValue::Int(row.try_get(column)?),
            "FLOAT" | "DOUBLE" => ColumnValue::Text(row.try_get_unchecked::<f64, _>(column)?.to_string()),
            name => match row.try_get_unchecked::<&[u8], _>(column)? {
                // The binary format starts with its length, and the text format with a digit.
                [0..=11, fields @ ..] if matches!(name, "DATE" | "DATETIME" | "TIMESTAMP") => {
                    ColumnValue::Text(format_datetime(fields))
                }
                bytes => ColumnValue::from_bytes(bytes),
            },
        })
    }

    fn bind_other<'q>(query: BoundQuery<'q, Self>, value: &'q ColumnValue) -> BoundQuery<'q, Self> {
        query.bind(if let ColumnValue::Bytes(bytes) = value { Some(&bytes[..]) } else { None })
    }

    fn count_affected_rows(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }

    fn classify_error(error: &dyn DatabaseError) -> ErrorKind {
        let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() else { return ErrorKind::Server };
        match error.number() {
            // 3058 is a deadlock on named locks.
            1213 | 3058 => ErrorKind::Deadlock,
            // The row changed since it was read; group replication's and TiDB's write conflicts.
            1020 | 3101 | 9007 => ErrorKind::Conflict,
            // The table's definition changed under a transaction or a prepared statement.
            1412 | 1615 => ErrorKind::Conflict,
            // 3572 is for NOWAIT.
            1205 | 3572 => ErrorKind::LockTimeout,
            1022 | 1062 | 1169 | 1586 => ErrorKind::Duplicate,
            // `SIGNAL`.
            1644 => ErrorKind::Raised,
            // Out of disk, memory, locks, connections or prepared statements; a storage engine's failure.
            1021 | 1030 | 1037 | 1038 | 1041 | 1114 | 1180 | 1203 | 1206 | 1226 | 1461 => ErrorKind::Server,
            // A file could not be written; out of threads, binary log or undo slots; the disk is full.
            3 | 1004 | 1026 | 1135 | 1197 | 1598 | 1637 | 3675 => ErrorKind::Server,
            // The user lacks a privilege.
            1044 | 1142 | 1143 | 1227 | 1370 | 1419 => ErrorKind::Permission,
            // Read-only; interrupted, killed or timed out.
            1290 | 1792 | 1836 | 1317 | 1927 | 1969 | 3024 | 4031 => ErrorKind::Server,
            _ if error.code().is_some_and(|state| state.starts_with("08")) => ErrorKind::Server,
            _ => ErrorKind::Sql,
        }
    }
}

/// `fields` is a date and time in the binary protocol, which omits trailing zeros.
fn format_datetime(fields: &[u8]) -> String {
    let [y0, y1, month, day, hour, minute, second, micros @ ..]: [u8; 11] =
        std::array::from_fn(|index| fields.get(index).copied().unwrap_or(0));
    let (year, micros) = (u16::from_le_bytes([y0, y1]), u32::from_le_bytes(micros));
    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}")
}
