//! The `[database]` table.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::SpannedTemplate;

/// The name of the variable that the table defines.
pub const DATABASE_VARIABLE: &str = "database";
pub const DATABASE_ATTRIBUTES: [&str; 6] = ["url", "host", "port", "name", "user", "password"];

/// The producer's database, which its processes reach through a proxy at `{{database.url}}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DatabaseTable {
    /// The kind of server. Optional with `url`.
    pub dialect: Option<DatabaseDialect>,
    /// An existing server, which must accept TCP connections without TLS. The default is a temporary server.
    pub url: Option<SpannedTemplate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatabaseDialect {
    Postgresql,
    /// MariaDB too.
    Mysql,
    /// Valkey too.
    Redis,
}

impl fmt::Display for DatabaseDialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
