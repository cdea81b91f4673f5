//! The commands that create, empty and remove a scratch database or schema on a server.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::ScratchKind;
use super::guard::Guard;
use super::orphans::OrphanedObject;
use crate::db::{Connection, Database, DbError, ErrorKind, ServerInfo};

/// `DROP DATABASE` waits for a checkpoint in PostgreSQL.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// The state of a server before anything is created.
pub struct ServerInspection {
    /// A connection that carries the name of this run, where the server can show that to other runs.
    pub owner: Option<Connection>,
    pub orphans: Vec<OrphanedObject>,
    /// The strongest separation comes first.
    pub plans: Vec<ScratchPlan>,
    /// The statement with which an administrator lets this login run strategy files.
    pub required_grant: String,
}

#[derive(Clone)]
pub struct ScratchPlan {
    pub kind: ScratchKind,
    /// The name of the database or schema, and of its role.
    pub name: String,
    /// Where strategies connect.
    pub database: Database,
    pub guard: Guard,
    pub setup: Vec<Script>,
    pub prepare_fixture: Script,
    pub clear_fixture: Script,
    /// Also valid after a partial `setup`.
    pub teardown: Script,
}

impl ScratchPlan {
    /// The final fallback, which needs no command beyond those for the table.
    pub fn for_table(database: &Database, guard: Guard) -> Self {
        let empty = Script::new(database, []);
        Self {
            kind: ScratchKind::Table,
            name: String::new(),
            database: database.clone(),
            guard,
            setup: Vec::new(),
            prepare_fixture: empty.clone(),
            clear_fixture: empty.clone(),
            teardown: empty,
        }
    }

    /// Runs `setup`, `prepare_fixture` and `clear_fixture`, and undoes them if one fails.
    pub async fn apply(&self) -> Result<ServerInfo, DbError> {
        let applied = async {
            for script in self.setup.iter().chain([&self.prepare_fixture]) {
                script.run().await?;
            }
            let server_info = self.database.query_server_info().await?;
            self.clear_fixture.run().await.map(|()| server_info)
        };
        let applied = applied.await;
        if applied.is_err() {
            // A login that may not create an object may not drop it either. A later run reports anything that is left.
            for command in &self.teardown.commands {
                let _ = Script::new(&self.teardown.database, [command.clone()]).run().await;
            }
        }
        applied
    }
}

/// Commands that run in order on a new connection.
#[derive(Clone)]
pub struct Script {
    database: Database,
    pub commands: Vec<String>,
}

impl Script {
    pub fn new(database: &Database, commands: impl IntoIterator<Item = String>) -> Self {
        Self { database: database.clone(), commands: commands.into_iter().collect() }
    }

    pub async fn run(&self) -> Result<(), DbError> {
        if self.commands.is_empty() {
            return Ok(());
        }
        let mut connection = self.database.connect_with_retry().await?;
        let run_commands = async {
            for command in &self.commands {
                // SQL Server creates one database at a time, and fails the others.
                while let Err(error) = connection.execute_command(command).await {
                    if error.kind != ErrorKind::Conflict {
                        return Err(error);
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
            Ok(())
        };
        let result = timeout(COMMAND_TIMEOUT, run_commands).await;
        connection.close().await;
        result.unwrap_or_else(|_| {
            Err(DbError::new_server_error(format!("timed out after {} s", COMMAND_TIMEOUT.as_secs())))
        })
    }
}
