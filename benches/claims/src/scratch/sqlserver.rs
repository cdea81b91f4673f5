//! SQL Server: a scratch database, or else a scratch schema that is the default of a user with no other permission.

use super::guard::Guard;
use super::orphans::{self, Catalog};
use super::plan::{ScratchPlan, Script, ServerInspection};
use super::{ScratchKind, UNTRACKED_PREFIX, generate_name};
use crate::db::{Address, Database, DbError, SqlserverAddress};
use crate::sql::{Escapes, tokenize};
use crate::{Dialect, Isolation, Strategy};

const DATABASES_QUERY: &str = "SELECT name FROM sys.databases";
const SCHEMAS_QUERY: &str = "SELECT name FROM sys.schemas WHERE name NOT IN (N'sys', N'INFORMATION_SCHEMA')";
const CATALOGS: &[Catalog] = &[
    Catalog { kind: "DATABASE", query: DATABASES_QUERY, drop_option: "" },
    Catalog { kind: "TABLE", query: "SELECT name FROM sys.tables WHERE schema_id = SCHEMA_ID()", drop_option: "" },
    Catalog { kind: "SCHEMA", query: SCHEMAS_QUERY, drop_option: "" },
    Catalog { kind: "USER", query: "SELECT name FROM sys.database_principals", drop_option: "" },
];
/// The options of the user's database that change what a claim reads.
const OPTIONS_QUERY: &str = "SELECT N'READ_COMMITTED_SNAPSHOT' FROM sys.databases \
    WHERE name = DB_NAME() AND is_read_committed_snapshot_on = 1 \
    UNION ALL SELECT N'ALLOW_SNAPSHOT_ISOLATION' FROM sys.databases WHERE name = DB_NAME() AND snapshot_isolation_state = 1";
const SNAPSHOT_OPTION: &str = "ALLOW_SNAPSHOT_ISOLATION";
const EDITION_QUERY: &str = "SELECT CAST(SERVERPROPERTY('EngineEdition') AS nvarchar(10))";
/// Each new database there is billed.
const AZURE_SQL_DATABASE: &str = "5";
const LOGIN_QUERY: &str = "SELECT QUOTENAME(SUSER_SNAME())";

pub async fn inspect_server(
    server: &Database,
    address: &SqlserverAddress,
    strategies: &[Strategy],
) -> Result<ServerInspection, DbError> {
    let mut connection = server.connect().await?;
    let orphans = orphans::find_orphans(&mut connection, CATALOGS, None).await?;
    let other_databases = connection.query_texts(DATABASES_QUERY).await?;
    let other_schemas = connection.query_texts(SCHEMAS_QUERY).await?;
    let mut options = connection.query_texts(OPTIONS_QUERY).await?;
    // Not for every run, as it makes each write keep a row version.
    if strategies.iter().any(uses_snapshot_isolation) && !options.iter().any(|option| option == SNAPSHOT_OPTION) {
        options.push(SNAPSHOT_OPTION.into());
    }
    let is_azure = connection.query_texts(EDITION_QUERY).await? == [AZURE_SQL_DATABASE];
    let login = connection.query_texts(LOGIN_QUERY).await?.concat();
    connection.close().await;

    let (name, guard) = (generate_name(UNTRACKED_PREFIX), Guard { other_databases, ..Guard::new(Dialect::Sqlserver) });
    let mut plans = Vec::new();
    if !is_azure {
        let mut config = address.config.clone();
        config.database(&name);
        let drop_database = Script::new(server, [format_drop_database(&name)]);
        plans.push(ScratchPlan {
            kind: ScratchKind::Database,
            name: name.clone(),
            database: server.with_address(Address::Sqlserver(config.into())),
            guard: guard.clone(),
            setup: Vec::new(),
            prepare_fixture: Script::new(server, format_create_database(&name, &options)),
            clear_fixture: drop_database.clone(),
            teardown: drop_database,
        });
    }
    let impersonating = SqlserverAddress { impersonated_user: Some(name.clone()), ..address.clone() };
    plans.push(ScratchPlan {
        kind: ScratchKind::Schema,
        database: server.with_address(Address::Sqlserver(impersonating)),
        guard: Guard { other_schemas: Some(other_schemas), ..guard.clone() },
        setup: vec![Script::new(server, format_create_schema(&name))],
        prepare_fixture: Script::new(server, []),
        clear_fixture: Script::new(server, [format_clear_schema(&name)]),
        teardown: Script::new(server, format_drop_schema(&name)),
        name,
    });
    plans.push(ScratchPlan::for_table(server, guard));
    let required_grant = match is_azure {
        true => format!("ALTER ROLE db_owner ADD MEMBER {login}"),
        false => format!("GRANT CREATE ANY DATABASE TO {login}"),
    };
    Ok(ServerInspection { owner: None, orphans, plans, required_grant })
}

fn uses_snapshot_isolation(strategy: &Strategy) -> bool {
    let sets_level = |sql: &str| {
        let tokens = tokenize(sql, Dialect::Sqlserver, Escapes::Standard);
        tokens.array_windows().any(|[first, second]| first.is("level") && second.is("snapshot"))
    };
    strategy.isolation == Some(Isolation::Snapshot)
        || strategy.iter_statements().any(|statement| sets_level(&statement.text))
}

fn format_create_database(name: &str, options: &[String]) -> Vec<String> {
    let enable_options = options.iter().map(|option| format!("ALTER DATABASE {name} SET {option} ON"));
    [format!("CREATE DATABASE {name}")].into_iter().chain(enable_options).collect()
}

fn format_drop_database(name: &str) -> String {
    format!(
        "IF DB_ID(N'{name}') IS NOT NULL BEGIN \
         ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {name}; END"
    )
}

fn format_create_schema(name: &str) -> [String; 3] {
    [
        format!("CREATE USER {name} WITHOUT LOGIN WITH DEFAULT_SCHEMA = {name}"),
        format!("CREATE SCHEMA {name} AUTHORIZATION {name}"),
        format!("GRANT CREATE TABLE, CREATE VIEW, CREATE PROCEDURE, CREATE FUNCTION, CREATE TYPE TO {name}"),
    ]
}

/// T-SQL has no `CASCADE`: foreign keys go first, then the objects from the newest to the oldest, then types.
fn format_clear_schema(name: &str) -> String {
    let is_in_schema = format!("schema_id = SCHEMA_ID(N'{name}')");
    format!(
        "DECLARE @sql nvarchar(max) = (SELECT command + N';' FROM (\
         SELECT 0 AS phase, create_date, N'ALTER TABLE {name}.' + QUOTENAME(OBJECT_NAME(parent_object_id)) \
         + N' DROP CONSTRAINT ' + QUOTENAME(name) AS command FROM sys.foreign_keys WHERE {is_in_schema} \
         UNION ALL SELECT 1, create_date, N'DROP ' + CASE type WHEN 'U' THEN N'TABLE' WHEN 'V' THEN N'VIEW' \
         WHEN 'P' THEN N'PROCEDURE' WHEN 'SO' THEN N'SEQUENCE' ELSE N'FUNCTION' END + N' {name}.' + QUOTENAME(name) \
         FROM sys.objects WHERE {is_in_schema} AND type IN ('U', 'V', 'P', 'SO', 'FN', 'IF', 'TF') \
         UNION ALL SELECT 2, NULL, N'DROP TYPE {name}.' + QUOTENAME(name) FROM sys.types WHERE {is_in_schema}\
         ) AS commands ORDER BY phase, create_date DESC FOR XML PATH(''), TYPE).value('.', 'nvarchar(max)'); \
         IF @sql IS NOT NULL EXEC (@sql)"
    )
}

fn format_drop_schema(name: &str) -> [String; 3] {
    [format_clear_schema(name), format!("DROP SCHEMA IF EXISTS {name}"), format!("DROP USER IF EXISTS {name}")]
}

/// Every statement of this module, for Microsoft's parser.
pub fn list_sample_sql() -> Vec<String> {
    let name = generate_name(UNTRACKED_PREFIX);
    let queries = CATALOGS.iter().map(|catalog| catalog.query).chain([OPTIONS_QUERY, EDITION_QUERY, LOGIN_QUERY]);
    let mut statements: Vec<_> = queries.map(String::from).collect();
    statements.extend(format_create_database(&name, &["READ_COMMITTED_SNAPSHOT".into()]));
    statements.push(format_drop_database(&name));
    statements.extend(format_create_schema(&name).into_iter().chain(format_drop_schema(&name)));
    statements
}
