//! PostgreSQL: a scratch database, or else a scratch schema, used under a role that has no other privilege.

use std::time::Duration;

use tokio::time::timeout;

use super::guard::Guard;
use super::orphans::{self, Catalog};
use super::plan::{ScratchPlan, Script, ServerInspection};
use super::{ScratchKind, TRACKED_PREFIX, UNTRACKED_PREFIX, generate_name};
use crate::Dialect;
use crate::db::{Address, Connection, Database, DbError, H2_DETECTION_QUERY, PostgresqlAddress};

const POOL_TIMEOUT: Duration = Duration::from_secs(10);

/// A role can be dropped only after what it owns.
const CATALOGS: &[Catalog] = &[
    Catalog {
        kind: "DATABASE",
        query: "SELECT datname FROM pg_database WHERE datname LIKE 'hookproof%'",
        drop_option: "",
    },
    Catalog {
        kind: "SCHEMA",
        query: "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'hookproof%'",
        drop_option: " CASCADE",
    },
    Catalog { kind: "ROLE", query: "SELECT rolname FROM pg_roles WHERE rolname LIKE 'hookproof%'", drop_option: "" },
    Catalog {
        kind: "TABLE",
        query: "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'hookproof%'",
        drop_option: "",
    },
];
const SCHEMAS_QUERY: &str =
    "SELECT nspname FROM pg_namespace WHERE nspname NOT IN ('pg_catalog', 'information_schema')";
/// The settings of the user's database, such as its default isolation level, apply to the scratch database too.
const SETTINGS_QUERY: &str = "SELECT format('%I = %L', name, setting) FROM pg_settings \
    WHERE source IN ('database', 'database user') AND context = 'user' AND name <> 'search_path'";
const GRANT_QUERY: &str = "SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)";

pub async fn inspect_server(server: &Database, address: &PostgresqlAddress) -> Result<ServerInspection, DbError> {
    let mut connection = server.connect().await?;
    if connection.query_texts(H2_DETECTION_QUERY).await.is_ok_and(|rows| !rows.is_empty()) {
        return inspect_h2(server, connection).await;
    }
    let build_liveness_query =
        |name: &str| format!("SELECT application_name FROM pg_stat_activity WHERE application_name = '{name}'");
    let orphans = orphans::find_orphans(&mut connection, CATALOGS, Some(build_liveness_query)).await?;
    let other_schemas = connection.query_texts(SCHEMAS_QUERY).await?;
    let settings = connection.query_texts(SETTINGS_QUERY).await?;
    let required_grant = connection.query_texts(GRANT_QUERY).await?.concat();

    let tracked_name = generate_name(TRACKED_PREFIX);
    let owner = connect_directly(server, address, &tracked_name).await;
    let is_pooled = owner.is_none();
    if is_pooled {
        check_pool_size(server, &mut connection).await?;
    }
    connection.close().await;

    let name = if is_pooled { generate_name(UNTRACKED_PREFIX) } else { tracked_name };
    let planner = Planner { server, address, name: &name, is_pooled };
    let mut plans = Vec::new();
    if !is_pooled {
        plans.extend([true, false].map(|has_role| planner.plan_database(&settings, has_role)));
    }
    plans.extend([true, false].map(|has_role| planner.plan_schema(&other_schemas, has_role)));
    plans.push(ScratchPlan::for_table(&planner.build_address(None, &[]), planner.build_guard()));
    Ok(ServerInspection { owner, orphans, plans, required_grant })
}

/// H2 has neither roles with settings nor a search path for a session's start, so it gets only a scratch table.
async fn inspect_h2(server: &Database, mut connection: Connection) -> Result<ServerInspection, DbError> {
    let query = "SELECT table_name FROM information_schema.tables WHERE table_schema = CURRENT_SCHEMA";
    let orphans =
        orphans::find_orphans(&mut connection, &[Catalog { kind: "TABLE", query, drop_option: "" }], None).await?;
    connection.close().await;
    let plans = vec![ScratchPlan::for_table(server, Guard::new(Dialect::Postgresql))];
    let required_grant = "use PostgreSQL, as H2 runs only the built-in strategies".into();
    Ok(ServerInspection { owner: None, orphans, plans, required_grant })
}

/// Returns a session named `name`, or `None` behind a pooler, which rejects or drops an unknown start-up option.
async fn connect_directly(server: &Database, address: &PostgresqlAddress, name: &str) -> Option<Connection> {
    let options = address.options.clone().options([("hookproof.run", name)]);
    let marked = server.with_address(Address::Postgresql(PostgresqlAddress::without_pooler(options)));
    let mut connection = marked.connect().await.ok()?;
    if connection.query_texts("SELECT current_setting('hookproof.run', true)").await.ok()? != [name] {
        return None;
    }
    connection.execute_command(&format!("SET application_name = '{name}'")).await.ok()?;
    // The setting is missing before PostgreSQL 14.
    let _ = connection.execute_command("SET idle_session_timeout = 0").await;
    Some(connection)
}

/// With one server connection, the pooler would serialize all claims and hide every race.
async fn check_pool_size(server: &Database, first: &mut Connection) -> Result<(), DbError> {
    let mut second = server.connect().await?;
    let overlap_transactions = async {
        first.execute_command("BEGIN; SELECT 1").await?;
        second.execute_command("SELECT 1").await?;
        first.execute_command("ROLLBACK").await
    };
    timeout(POOL_TIMEOUT, overlap_transactions).await.unwrap_or_else(|_| {
        Err(DbError::new_server_error(format!(
            "the connection pooler gave no second server connection within {} s, so no race can be tested; \
             raise its pool size, or give the server's direct address as --url",
            POOL_TIMEOUT.as_secs()
        )))
    })
}

struct Planner<'a> {
    server: &'a Database,
    address: &'a PostgresqlAddress,
    name: &'a str,
    is_pooled: bool,
}

impl Planner<'_> {
    fn plan_database(&self, settings: &[String], has_role: bool) -> ScratchPlan {
        let name = self.name;
        let database = self.build_address(Some(name), &self.list_settings("public", has_role));
        let mut setup = Vec::from_iter(has_role.then(|| self.format_create_role()));
        setup.push(format!("CREATE DATABASE {name} TEMPLATE template0"));
        setup.extend(has_role.then(|| format!("GRANT ALL ON DATABASE {name} TO {name}")));
        setup.extend(settings.iter().map(|setting| format!("ALTER DATABASE {name} SET {setting}")));
        // The condition on the database's name holds even if a proxy routes the connection elsewhere.
        let drop_schemas = format!(
            "DO $$ DECLARE schema_name text; BEGIN \
             IF current_database() <> '{name}' THEN RAISE 'the connection did not reach {name}'; END IF; \
             FOR schema_name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$' LOOP \
             EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', schema_name); END LOOP; END $$"
        );
        let clear_fixture = Script::new(&self.build_address(Some(name), &[]), [drop_schemas]);
        ScratchPlan {
            kind: ScratchKind::Database,
            name: name.into(),
            guard: Guard { allows_dynamic_sql: true, ..self.build_guard() },
            setup: vec![Script::new(self.server, setup), clear_fixture.clone()],
            prepare_fixture: Script::new(&database, ["CREATE SCHEMA public".into()]),
            clear_fixture,
            teardown: self.build_teardown(format!("DROP DATABASE IF EXISTS {name}"), has_role),
            database,
        }
    }

    fn plan_schema(&self, other_schemas: &[String], has_role: bool) -> ScratchPlan {
        let name = self.name;
        let authorization = if has_role { format!(" AUTHORIZATION {name}") } else { String::new() };
        let drop_schema = format!("DROP SCHEMA IF EXISTS {name} CASCADE");
        ScratchPlan {
            kind: ScratchKind::Schema,
            name: name.into(),
            database: self.build_address(None, &self.list_settings(name, has_role)),
            guard: Guard { other_schemas: Some(other_schemas.to_vec()), ..self.build_guard() },
            setup: vec![Script::new(self.server, has_role.then(|| self.format_create_role()))],
            prepare_fixture: Script::new(self.server, [format!("CREATE SCHEMA IF NOT EXISTS {name}{authorization}")]),
            clear_fixture: Script::new(self.server, [drop_schema.clone()]),
            teardown: self.build_teardown(drop_schema, has_role),
        }
    }

    fn build_guard(&self) -> Guard {
        Guard { is_pooled: self.is_pooled, ..Guard::new(Dialect::Postgresql) }
    }

    fn format_create_role(&self) -> String {
        format!("CREATE ROLE {0} NOLOGIN; GRANT {0} TO SESSION_USER", self.name)
    }

    fn build_teardown(&self, drop_command: String, has_role: bool) -> Script {
        let drop_role = has_role.then(|| format!("DROP ROLE IF EXISTS {}", self.name));
        Script::new(self.server, [drop_command].into_iter().chain(drop_role))
    }

    fn list_settings<'s>(&'s self, schema: &'s str, has_role: bool) -> Vec<(&'static str, &'s str)> {
        [("search_path", schema)].into_iter().chain(has_role.then_some(("role", self.name))).collect()
    }

    /// An address whose sessions, or behind a pooler whose transactions, have `settings`.
    fn build_address(&self, database_name: Option<&str>, settings: &[(&str, &str)]) -> Database {
        let mut options = self.address.options.clone();
        if let Some(database_name) = database_name {
            options = options.database(database_name);
        }
        self.server.with_address(Address::Postgresql(if self.is_pooled {
            let setup = settings.iter().map(|(name, value)| format!("SET LOCAL {name} = {value}; ")).collect();
            PostgresqlAddress { options, transaction_setup: Some(setup) }
        } else if settings.is_empty() {
            PostgresqlAddress::without_pooler(options)
        } else {
            PostgresqlAddress::without_pooler(options.options(settings.iter().copied()))
        }))
    }
}
