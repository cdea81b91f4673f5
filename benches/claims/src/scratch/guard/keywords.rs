//! The commands, objects and functions that the guard recognizes, by their scope.

use crate::Dialect;

/// In a routine body, a command may follow one of these.
pub const COMMAND_PREFIXES: &[&str] = &[";", "begin", "then", "else", "loop", "do", "repeat", "atomic", "row", "for"];
/// MySQL needs no `BEGIN` around a routine body of one command. These words are reserved there.
pub const RESERVED_MYSQL_COMMANDS: &[&str] = &["grant", "revoke", "kill"];

/// The commands that act on the server, its files or the session's identity, besides `CREATE`, `ALTER`, `DROP` and `SET`.
pub fn list_server_commands(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Sqlite => &["attach", "vacuum into", "vacuum main into"],
        Dialect::Postgresql => &[
            "grant",
            "revoke",
            "reassign owned",
            "security label",
            "copy",
            "load",
            "import foreign",
            "discard",
            "prepare transaction",
            "commit prepared",
            "rollback prepared",
        ],
        Dialect::Mysql => &[
            "use",
            "grant",
            "revoke",
            "load",
            "import",
            "install",
            "uninstall",
            "clone",
            "backup",
            "kill",
            "shutdown",
            "restart",
            "flush",
            "purge",
            "change",
            "binlog",
            "stop",
            "start replica",
            "start slave",
            "start all",
            "start group_replication",
            "lock instance",
            "rename user",
            "xa",
        ],
        Dialect::Sqlserver => &[
            "use",
            "grant",
            "revoke",
            "deny",
            "backup",
            "restore",
            "bulk",
            "dbcc",
            "reconfigure",
            "kill",
            "shutdown",
            "setuser",
            "revert",
        ],
    }
}

pub const SERVER_OBJECTS: &[&str] = &[
    "database",
    "role",
    "user",
    "group",
    "login",
    "owned",
    "tablespace",
    "system",
    "server",
    "instance",
    "subscription",
    "event",
    "resource",
    "logfile",
    "undo",
    "reference",
    "credential",
    "endpoint",
    "availability",
    "authorization",
];
/// These belong to a database and to no schema.
pub const DATABASE_OBJECTS: &[&str] =
    &["schema", "extension", "cast", "publication", "language", "transform", "access", "foreign", "default", "large"];
pub const SCHEMA_OBJECTS: &[&str] = &[
    "table",
    "index",
    "view",
    "sequence",
    "function",
    "procedure",
    "proc",
    "routine",
    "trigger",
    "type",
    "domain",
    "rule",
    "policy",
    "statistics",
    "aggregate",
    "operator",
    "collation",
    "column",
    "constraint",
    "prepare",
];
/// Functions and clauses that reach the server's files, its other sessions, or another server.
pub const SERVER_NAME_PREFIXES: &[&str] = &[
    "dblink",
    "pg_terminate_backend",
    "pg_cancel_backend",
    "pg_reload_conf",
    "pg_promote",
    "pg_stat_reset",
    "pg_drop_replication_slot",
    "pg_create_",
    "pg_logical_",
    "pg_replication_",
    "lo_export",
    "openquery",
    "openrowset",
    "opendatasource",
];
pub const SERVER_PHRASES: &[&str] =
    &["into outfile", "into dumpfile", "soname", "engine = federated", "on all server", "on database", "u &"];
/// These may act on the whole database, run a query from a string, or notify the application's listeners.
pub const DATABASE_COMMANDS: &[&str] = &["vacuum", "cluster", "reindex", "notify"];
pub const DATABASE_FUNCTIONS: &[&str] = &[
    "pg_notify",
    "lo_unlink",
    "lo_put",
    "lo_open",
    "lo_create",
    "lo_creat",
    "lo_from_bytea",
    "query_to_xml",
    "query_to_xml_and_xmlschema",
    "ts_stat",
    "ts_rewrite",
];
pub const SESSION_LOCKS: &[&str] =
    &["pg_advisory_lock", "pg_advisory_lock_shared", "pg_try_advisory_lock", "pg_try_advisory_lock_shared"];
pub const APPLICATION_LOCKS: &[&str] = &["sp_getapplock", "sp_releaseapplock"];
pub const IDENTITY_SETTINGS: &[&str] = &["role", "session_authorization", "authorization", "password", "default"];
pub const GLOBAL_SCOPES: &[&str] = &["global", "persist", "persist_only"];
