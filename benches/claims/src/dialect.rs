//! The supported SQL dialects and isolation levels.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
pub enum Dialect {
    Sqlite,
    Postgresql,
    /// MariaDB too.
    Mysql,
    Sqlserver,
}

impl Dialect {
    pub const ALL: [Self; 4] = [Self::Sqlite, Self::Postgresql, Self::Mysql, Self::Sqlserver];
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().replace([' ', '-', '_'], "").as_str() {
            // SQLite replaces H2, as both are embedded.
            "sqlite" | "sqlite3" | "h2" => Ok(Self::Sqlite),
            "postgresql" | "postgres" | "pg" => Ok(Self::Postgresql),
            "mysql" | "mariadb" => Ok(Self::Mysql),
            "sqlserver" | "mssql" => Ok(Self::Sqlserver),
            _ => Err(format!(
                "there is no dialect `{}`; use sqlite, postgresql, mysql or sqlserver",
                text.escape_debug()
            )),
        }
    }
}

impl TryFrom<String> for Dialect {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A transaction isolation level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from)]
pub enum Isolation {
    #[serde(rename = "read uncommitted")]
    ReadUncommitted,
    #[serde(rename = "read committed")]
    ReadCommitted,
    #[serde(rename = "repeatable read")]
    RepeatableRead,
    #[serde(rename = "serializable")]
    Serializable,
    /// SQL Server only.
    #[serde(rename = "snapshot")]
    Snapshot,
}

impl Isolation {
    const ALL: [Self; 5] =
        [Self::ReadUncommitted, Self::ReadCommitted, Self::RepeatableRead, Self::Serializable, Self::Snapshot];

    /// Its name in SQL, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadUncommitted => "read uncommitted",
            Self::ReadCommitted => "read committed",
            Self::RepeatableRead => "repeatable read",
            Self::Serializable => "serializable",
            Self::Snapshot => "snapshot",
        }
    }
}

impl TryFrom<String> for Isolation {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let normalized = text.to_lowercase().replace([' ', '-', '_'], "");
        let found = Self::ALL.into_iter().find(|level| level.name().replace(' ', "") == normalized);
        found.ok_or_else(|| {
            format!("`{text}` is not an isolation level; use one of: {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
