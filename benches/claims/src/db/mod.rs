//! A common interface to all engines: execute a statement, and get its rows or its affected row count.

mod address;
mod column_value;
mod connection;
mod driver;
mod error;
mod h2;
mod mysql;
mod postgresql;
mod sqlite;
mod sqlserver;
mod sqlserver_address;
mod sqlx_connection;
mod statement_result;
mod tsql;
mod url_options;
mod url_spellings;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::Dialect;
pub(crate) use address::Address;
pub use column_value::ColumnValue;
pub use connection::{AbortHandle, Connection};
pub use error::{DbError, ErrorKind};
pub(crate) use h2::DETECTION_QUERY as H2_DETECTION_QUERY;
pub(crate) use postgresql::PostgresqlAddress;
pub(crate) use sqlserver::SqlserverAddress;
pub use statement_result::{KeyColumn, ResultRow, StatementResult};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The address of a database. `Display` and `Debug` never show a password.
#[derive(Clone)]
pub struct Database {
    address: Arc<Address>,
    label: String,
    /// Whether its files are known to be on a file system in memory.
    is_memory_backed: bool,
}

/// The version and settings that a server reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerInfo {
    pub dialect: Dialect,
    /// The product and its version.
    pub version: String,
    /// The default isolation level.
    pub isolation: String,
    /// The settings that decide what a commit waits for.
    pub durability: String,
}

/// A value bound to a placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Int(i64),
    Text(&'a str),
    /// A value that an earlier statement returned.
    Column(&'a ColumnValue),
}

impl Database {
    /// The error never contains `text`, which may hold a password.
    pub fn from_url(text: &str) -> Result<Self, String> {
        let (address, label) = address::parse_url(text.trim())?;
        Ok(Self { address: Arc::new(address), label, is_memory_backed: false })
    }

    /// A file that hookproof owns: created if missing, with a write-ahead log and durable commits.
    pub fn from_sqlite_path(path: &Path) -> Self {
        let address = Arc::new(Address::Sqlite(sqlite::build_file_options(path)));
        Self { address, label: format!("sqlite:{}", path.display()), is_memory_backed: false }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Another database, login or configuration on the same server, with the same `label`.
    pub(crate) fn with_address(&self, address: Address) -> Self {
        Self { address: Arc::new(address), ..self.clone() }
    }

    pub(crate) fn with_memory_backing(self, is_memory_backed: bool) -> Self {
        Self { is_memory_backed, ..self }
    }

    /// Returns its `host:port`, and the same database at `relay`. `None` unless it is reached by TCP.
    pub(crate) fn redirect_to(&self, relay: SocketAddr) -> Option<(String, Self)> {
        let (host, port) = (relay.ip().to_string(), relay.port());
        let (upstream, address) = match &*self.address {
            Address::Postgresql(address @ PostgresqlAddress { options, .. })
                if options.get_socket().is_none() && !options.get_host().starts_with('/') =>
            {
                let upstream = format!("{}:{}", options.get_host(), options.get_port());
                (
                    upstream,
                    Address::Postgresql(PostgresqlAddress {
                        options: options.clone().host(&host).port(port),
                        ..address.clone()
                    }),
                )
            }
            Address::Mysql(options) if options.get_socket().is_none() => (
                format!("{}:{}", options.get_host(), options.get_port()),
                Address::Mysql(options.clone().host(&host).port(port)),
            ),
            // The address of a named instance is that of the SQL Server Browser, on UDP.
            Address::Sqlserver(address) if !address.config.get_addr().ends_with(":1434") => {
                let mut redirected = address.clone();
                redirected.config.host(host);
                redirected.config.port(port);
                (address.config.get_addr(), Address::Sqlserver(redirected))
            }
            _ => return None,
        };
        Some((upstream, self.with_address(address)))
    }

    pub fn dialect(&self) -> Dialect {
        match *self.address {
            Address::Sqlite(_) => Dialect::Sqlite,
            Address::Postgresql(_) => Dialect::Postgresql,
            Address::Mysql(_) => Dialect::Mysql,
            Address::Sqlserver(_) => Dialect::Sqlserver,
        }
    }

    /// Every failure is of the kind [`ErrorKind::Server`].
    pub async fn connect(&self) -> Result<Connection, DbError> {
        let result = run_with_timeout(Box::pin(Connection::open(self))).await;
        result.map_err(|error| DbError::new_server_error(format!("could not connect to {self}: {error}")))
    }

    /// Retries for `RECONNECT_TIMEOUT`, as the server may be restarting or may still count closed connections.
    pub(crate) async fn connect_with_retry(&self) -> Result<Connection, DbError> {
        let deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            match self.connect().await {
                Err(_) if Instant::now() < deadline => sleep(RECONNECT_TIMEOUT / 30).await,
                result => return result,
            }
        }
    }

    pub async fn query_server_info(&self) -> Result<ServerInfo, DbError> {
        let mut connection = self.connect().await?;
        let server_info = run_with_timeout(connection.query_server_info()).await;
        connection.close().await;
        let mut server_info = server_info
            .map_err(|error| DbError::new_server_error(format!("could not read the settings of {self}: {error}")))?;
        if self.is_memory_backed {
            server_info.durability += ", but its files are in memory (tmpfs), so no commit is synced to a disk";
        }
        Ok(server_info)
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.label)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.label).finish()
    }
}

/// How a statement refers to a bound value. `?` has no number, so bind one value for each use, in order.
pub fn format_placeholder(dialect: Dialect, one_based_index: usize) -> String {
    match dialect {
        Dialect::Postgresql => format!("${one_based_index}"),
        Dialect::Sqlite | Dialect::Mysql => "?".to_owned(),
        Dialect::Sqlserver => format!("@P{one_based_index}"),
    }
}

async fn run_with_timeout<T>(future: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
    let to_timeout_error =
        |_| Err(DbError::new_server_error(format!("no response within {} s", RESPONSE_TIMEOUT.as_secs())));
    timeout(RESPONSE_TIMEOUT, future).await.unwrap_or_else(to_timeout_error)
}

/// A unique session name. The server's own session ids are reused, and poolers hide them.
fn generate_session_name() -> String {
    format!("hookproof-{:032x}", fastrand::u128(..))
}
