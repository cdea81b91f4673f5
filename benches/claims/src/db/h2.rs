//! Where H2's PostgreSQL server (`-pg`) differs from PostgreSQL.

use std::borrow::Cow;

use crate::Dialect;
use crate::db::ServerInfo;

/// H2 reports PostgreSQL 8.2, so a server with this version or a later one needs no further check.
pub(super) const MIN_POSTGRESQL_VERSION: u32 = 90_000;
/// Returns a row only on H2.
pub(crate) const DETECTION_QUERY: &str = "SELECT 'h2' WHERE version() LIKE '% using H2 %'";
pub(super) const SERVER_INFO_QUERY: &str =
    "SELECT H2VERSION(), isolation_level FROM information_schema.sessions WHERE session_id = SESSION_ID()";
/// H2 has no `application_name`, and its session ids start again when a database is reopened.
const SESSION_NAME: &str = "CONCAT(session_id, ' ', session_start)";

pub(super) fn format_session_name_query() -> String {
    format!("SELECT {SESSION_NAME} FROM information_schema.sessions WHERE session_id = SESSION_ID()")
}

pub(super) fn format_end_session(name: &str) -> String {
    format!("SELECT ABORT_SESSION(session_id) FROM information_schema.sessions WHERE {SESSION_NAME} = '{name}'")
}

pub(super) fn build_server_info([version, isolation]: [String; 2]) -> ServerInfo {
    ServerInfo {
        dialect: Dialect::Postgresql,
        version: format!("H2 {version}"),
        isolation: isolation.to_lowercase(),
        durability: "a commit does not wait for the disk".into(),
    }
}

/// Translates hookproof's own `ANALYZE table`.
pub(super) fn translate_statement(sql: &str) -> Cow<'_, str> {
    match sql.strip_prefix("ANALYZE ") {
        Some(table) if !table.contains(' ') => format!("ANALYZE TABLE {table}").into(),
        _ => sql.into(),
    }
}
