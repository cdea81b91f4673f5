//! MySQL and MariaDB: a scratch database, used under an account that has no other privilege.

use sqlx::mysql::MySqlConnectOptions;

use super::guard::Guard;
use super::orphans::{self, Catalog};
use super::plan::{ScratchPlan, Script, ServerInspection};
use super::{ScratchKind, TRACKED_PREFIX, UNTRACKED_PREFIX, generate_name};
use crate::db::{Address, Database, DbError};
use crate::sql::ObjectKind;
use crate::{Dialect, Strategy, server};

const DATABASES_QUERY: &str =
    "SELECT schema_name FROM information_schema.schemata WHERE schema_name <> 'information_schema'";
const CATALOGS: &[Catalog] = &[
    Catalog { kind: "DATABASE", query: DATABASES_QUERY, drop_option: "" },
    Catalog { kind: "USER", query: "SELECT user FROM mysql.user WHERE user LIKE 'hookproof%'", drop_option: "" },
    Catalog {
        kind: "TABLE",
        query: "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE 'hookproof%'",
        drop_option: "",
    },
];
/// Returns a row if only an account with `SUPER` may create a trigger or a function.
const BINARY_LOG_QUERY: &str =
    "SELECT 'restricted' FROM DUAL WHERE @@log_bin AND NOT @@log_bin_trust_function_creators";

pub async fn inspect_server(
    server: &Database,
    options: &MySqlConnectOptions,
    strategies: &[Strategy],
) -> Result<ServerInspection, DbError> {
    let mut connection = server.connect().await?;
    let build_liveness_query =
        |name: &str| format!("SELECT 'alive' FROM DUAL WHERE IS_USED_LOCK('{name}') IS NOT NULL");
    let orphans = orphans::find_orphans(&mut connection, CATALOGS, Some(build_liveness_query)).await?;
    let guard = Guard { other_databases: connection.query_texts(DATABASES_QUERY).await?, ..Guard::new(Dialect::Mysql) };
    let collation = connection.query_texts("SELECT @@collation_database").await?.concat();
    let account = connection.query_texts("SELECT CURRENT_USER()").await?.concat();
    let mut objects = strategies.iter().flat_map(|strategy| &strategy.created_objects);
    let needs_super = objects.any(|object| matches!(object.kind, ObjectKind::Trigger | ObjectKind::Function))
        && !connection.query_texts(BINARY_LOG_QUERY).await?.is_empty();

    let mut name = generate_name(TRACKED_PREFIX);
    // Some clusters have no named locks.
    if connection.execute_command(&format!("DO GET_LOCK('{name}', 0)")).await.is_err() {
        name = generate_name(UNTRACKED_PREFIX);
    }
    // The lock must last as long as the run, whatever the server's limit on idle sessions.
    let _ = connection.execute_command("SET SESSION wait_timeout = 604800").await;

    let options = options.clone().database(&name);
    let drop_database = Script::new(server, [format!("DROP DATABASE IF EXISTS {name}")]);
    let database_plan = ScratchPlan {
        kind: ScratchKind::Database,
        database: server.with_address(Address::Mysql(options.clone())),
        guard: guard.clone(),
        setup: Vec::new(),
        prepare_fixture: Script::new(server, [format!("CREATE DATABASE IF NOT EXISTS {name} COLLATE {collation}")]),
        clear_fixture: drop_database.clone(),
        teardown: drop_database,
        name,
    };
    let account_plan = if needs_super { None } else { Some(add_account(database_plan.clone(), server, options)?) };
    let plans = account_plan.into_iter().chain([database_plan, ScratchPlan::for_table(server, guard)]).collect();
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let required_grant = format!(r"GRANT ALL ON `hookproof\_%`.* TO '{user}'@'{host}'");
    Ok(ServerInspection { owner: Some(connection), orphans, plans, required_grant })
}

fn add_account(mut plan: ScratchPlan, server: &Database, options: MySqlConnectOptions) -> Result<ScratchPlan, DbError> {
    // The punctuation is for `validate_password`.
    let (name, password) = (&plan.name, server::generate_password().map_err(DbError::new_server_error)? + "_");
    let commands =
        [format!("CREATE USER {name} IDENTIFIED BY '{password}'"), format!("GRANT ALL ON {name}.* TO {name}")];
    plan.setup.push(Script::new(server, commands));
    plan.teardown.commands.push(format!("DROP USER IF EXISTS {name}"));
    plan.database = server.with_address(Address::Mysql(options.username(name).password(&password)));
    plan.guard.allows_dynamic_sql = true;
    Ok(plan)
}
