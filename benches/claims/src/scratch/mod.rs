//! The database or schema that a run works in, apart from the user's data.
//!
//! It is emptied after each audit and timed round, and removed at the end of the run.

mod guard;
mod mysql;
mod orphans;
mod plan;
mod postgresql;
mod sqlite;
mod sqlserver;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use sqlserver::list_sample_sql as list_sqlserver_sql;
use tokio_util::sync::CancellationToken;

use crate::db::{Address, Connection, Database, DbError, ServerInfo};
use crate::statement_executor::StatementError;
use crate::table::Table;
use crate::{ExecutionError, Strategy};
use guard::Guard;
use plan::{ScratchPlan, Script, ServerInspection};
use sqlite::ScratchDirectory;

/// The prefix of objects whose run holds a lock or a session under that name, by which a later run knows if it is alive.
const TRACKED_PREFIX: &str = "hookproof_scratch_";
const UNTRACKED_PREFIX: &str = "hookproof_";
const NAME_DIGITS: usize = 12;

/// What separates a run from the user's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ScratchKind {
    Database,
    /// A schema in the user's database, alone on the search path.
    Schema,
    /// A table in the user's schema. Only built-in strategies run.
    Table,
}

/// Must be ended with [`remove`](Self::remove).
pub struct Scratch {
    pub server_info: ServerInfo,
    /// What earlier runs left on the server, and what was done about it.
    notices: Vec<String>,
    backend: Backend,
}

enum Backend {
    Sqlite(Box<ScratchDirectory>),
    Server(Box<ServerScratch>),
}

struct ServerScratch {
    plan: ScratchPlan,
    /// The connection that shows other runs that this one is alive.
    owner: Option<Connection>,
    /// Why no plan with stronger isolation worked, and the grant that would allow one.
    fallback_reason: String,
}

impl Scratch {
    /// Takes the strongest separation that the login's privileges allow.
    pub async fn create(
        server: &Database,
        strategies: &[Strategy],
        interrupt: &CancellationToken,
    ) -> Result<Self, ExecutionError> {
        let inspection = async {
            match server.address() {
                Address::Sqlite(_) => Ok(None),
                Address::Postgresql(address) => postgresql::inspect_server(server, address).await.map(Some),
                Address::Mysql(options) => mysql::inspect_server(server, options, strategies).await.map(Some),
                Address::Sqlserver(address) => sqlserver::inspect_server(server, address, strategies).await.map(Some),
            }
        };
        // The inspection creates nothing, so it can be cancelled at any point.
        let inspection =
            interrupt.run_until_cancelled(Box::pin(inspection)).await.ok_or(ExecutionError::Interrupted)?;
        let created = match inspection.map_err(StatementError::from)? {
            Some(inspection) => Box::pin(Self::create_on_server(server, inspection)).await,
            None => Self::create_beside_file(server).await,
        };
        created.map_err(|error| ExecutionError::Server(error.message))
    }

    async fn create_beside_file(database: &Database) -> Result<Self, DbError> {
        let (directory, notices) = ScratchDirectory::create(database)?;
        let server_info = directory.allocate_database().query_server_info().await?;
        Ok(Self { server_info, notices, backend: Backend::Sqlite(Box::new(directory)) })
    }

    async fn create_on_server(server: &Database, inspection: ServerInspection) -> Result<Self, DbError> {
        let ServerInspection { owner, orphans, plans, required_grant } = inspection;
        let notices = orphans::remove_or_report(server, orphans).await;
        let mut last_error = DbError::new_server_error("the server allows no scratch database or schema");
        for plan in plans {
            match plan.apply().await {
                Ok(server_info) => {
                    let fallback_reason = format!("{last_error}\nTo allow it: {required_grant}");
                    let backend = Backend::Server(Box::new(ServerScratch { plan, owner, fallback_reason }));
                    return Ok(Self { server_info, notices, backend });
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    pub fn kind(&self) -> ScratchKind {
        match &self.backend {
            Backend::Sqlite(_) => ScratchKind::Database,
            Backend::Server(server) => server.plan.kind,
        }
    }

    /// Whether the server is behind a connection pooler.
    pub fn is_pooled(&self) -> bool {
        matches!(&self.backend, Backend::Server(server) if server.plan.guard.is_pooled)
    }

    /// Rejects a strategy that could reach the user's data, before any of its statements has run.
    pub(crate) fn check_strategy(&self, strategy: &Strategy) -> Result<(), ExecutionError> {
        let guard = match &self.backend {
            Backend::Sqlite(_) => &Guard::new(strategy.dialect),
            Backend::Server(server) if server.plan.kind == ScratchKind::Table && !strategy.is_built_in => {
                return Err(ExecutionError::Server(format!(
                    "a strategy file needs a scratch database or schema, and this login cannot create one: {}",
                    server.fallback_reason
                )));
            }
            Backend::Server(server) => &server.plan.guard,
        };
        strategy.iter_statements().try_for_each(|statement| {
            let checked = guard.check(&statement.template.render_sample(strategy.dialect));
            checked.map_err(|reason| StatementError::from_message(statement, &reason).into())
        })
    }

    /// The address for the connections of the next fixture.
    pub(crate) fn allocate_database(&self) -> Database {
        match &self.backend {
            Backend::Sqlite(directory) => directory.allocate_database(),
            Backend::Server(server) => server.plan.database.clone(),
        }
    }

    pub(crate) async fn prepare_fixture(&self) -> Result<(), DbError> {
        match &self.backend {
            Backend::Sqlite(_) => Ok(()),
            Backend::Server(server) => server.plan.prepare_fixture.run().await,
        }
    }

    /// Drops every object that a fixture created. The error names what is left.
    pub(crate) async fn clear_fixture(&self, table: &Table) -> Result<(), String> {
        match &self.backend {
            Backend::Sqlite(directory) => {
                directory.delete_databases();
                Ok(())
            }
            Backend::Server(server) if server.plan.kind == ScratchKind::Table => {
                let dropped = Script::new(&server.plan.database, [table.format_drop()]).run().await;
                dropped.map_err(|error| format!("could not drop the table {}: {error}", table.name))
            }
            Backend::Server(server) => {
                let cleared = server.plan.clear_fixture.run().await;
                cleared.map_err(|error| format!("could not empty {}: {error}", server.plan.name))
            }
        }
    }

    /// Returns a notice for each object of an earlier run that was found, and for each of this run that is left.
    pub async fn remove(self) -> Vec<String> {
        let failure = match self.backend {
            Backend::Sqlite(directory) => directory.remove().err(),
            Backend::Server(server) => {
                let ServerScratch { plan, owner, .. } = *server;
                let removed = plan.teardown.run().await;
                if let Some(owner) = owner {
                    owner.close().await;
                }
                let commands = plan.teardown.commands.join("; ");
                removed.err().map(|error| format!("could not remove {}: {error}. To remove it: {commands}", plan.name))
            }
        };
        self.notices.into_iter().chain(failure).collect()
    }
}

fn generate_name(prefix: &str) -> String {
    format!("{prefix}{:0NAME_DIGITS$x}", fastrand::u64(..1 << (4 * NAME_DIGITS)))
}

pub(crate) fn generate_table_name() -> String {
    generate_name(UNTRACKED_PREFIX)
}

fn is_generated_name(name: &str, prefix: &str) -> bool {
    let is_suffix = |suffix: &str| suffix.len() == NAME_DIGITS && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix(prefix).is_some_and(is_suffix)
}
