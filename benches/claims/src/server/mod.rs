//! Temporary database servers, so that a run needs no set-up.
//!
//! Each has a random password, and listens on loopback only, unless it is on a remote container engine.

mod binaries;
mod container;
mod container_engine;
mod containerized;
mod installed;
mod login;
mod server_process;
mod settings;
mod storage;

use std::fmt;

use container::Container;
pub use container_engine::EngineEnvironment;
use server_process::ServerProcess;
pub use server_process::Spawner;
use settings::Workload;
pub(crate) use storage::is_memory_backed;

use crate::Dialect;
use crate::db::Database;

/// A server that can be started from installed binaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseProduct {
    Postgresql,
    Mysql,
    Mariadb,
    /// Valkey too.
    Redis,
}

impl DatabaseProduct {
    /// The products that implement this one's protocol, in order of preference.
    fn list_compatible(self) -> &'static [Self] {
        match self {
            Self::Postgresql => &[Self::Postgresql],
            Self::Mysql => &[Self::Mysql, Self::Mariadb],
            Self::Mariadb => &[Self::Mariadb, Self::Mysql],
            Self::Redis => &[Self::Redis],
        }
    }
}

impl fmt::Display for DatabaseProduct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Postgresql => "PostgreSQL",
            Self::Mysql => "MySQL",
            Self::Mariadb => "MariaDB",
            Self::Redis => "Redis",
        })
    }
}

/// Why no server could be started. The first line is a hint, and the others list the failed attempts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ServerStartError(String);

impl ServerStartError {
    fn for_dialect(attempt_errors: &str, dialect: Dialect) -> Self {
        let hint = match dialect {
            Dialect::Sqlite => "set TMPDIR to a writable directory",
            Dialect::Postgresql => {
                "give `--url postgres://USER:PASSWORD@HOST/DB`, install PostgreSQL's server, or start Docker"
            }
            Dialect::Mysql => {
                "give `--url mysql://USER:PASSWORD@HOST/DB`, install MySQL's or MariaDB's server, or start Docker"
            }
            Dialect::Sqlserver => {
                "give `--url sqlserver://USER:PASSWORD@HOST/DB`, or start Docker and give `--accept-eula`"
            }
        };
        Self(format!("cannot start a {dialect} server: {hint}\n{attempt_errors}"))
    }
}

/// A running server. Dropping it stops it and removes its data.
///
/// `Client` is what connects to it from this crate. A producer's server has none.
pub struct Server<Client = Database> {
    client: Client,
    url: String,
    backend: ServerBackend,
}

enum ServerBackend {
    Local(Box<ServerProcess>),
    /// Held for its destructor.
    Container {
        _container: Box<Container>,
    },
}

impl Server<()> {
    /// Starts a server that implements the protocol of `product` and syncs nothing. `spawner` is for a warped clock,
    /// and is not used for a container.
    pub async fn start_for_producer(
        product: DatabaseProduct,
        spawner: Option<&Spawner<'_>>,
    ) -> Result<Self, ServerStartError> {
        Self::launch(product, Workload::Producer, spawner).await.map_err(|attempt_errors| {
            ServerStartError(format!("cannot start a {product} server: install one, or start Docker\n{attempt_errors}"))
        })
    }

    /// Uses installed binaries if there are any, and otherwise a container. The error has a line for each attempt.
    async fn launch(
        product: DatabaseProduct,
        workload: Workload,
        spawner: Option<&Spawner<'_>>,
    ) -> Result<Self, String> {
        let installed_workload = if spawner.is_some() { Workload::WarpedProducer } else { workload };
        let mut attempt_errors = String::new();
        for &product in product.list_compatible() {
            match Self::launch_installed(product, installed_workload, spawner).await {
                Ok(server) => return Ok(server),
                Err(error) => attempt_errors += &(error + "\n"),
            }
        }
        let started = containerized::start(&EngineEnvironment::from_process(), product, workload).await;
        Self::from_container(started).map_err(|error| attempt_errors + &error)
    }

    async fn launch_installed(
        product: DatabaseProduct,
        workload: Workload,
        spawner: Option<&Spawner<'_>>,
    ) -> Result<Self, String> {
        let started = installed::start(product, workload, spawner).await;
        let (process, url) = started.map_err(|error| format!("installed {product}: {error}"))?;
        Ok(Self { client: (), url, backend: ServerBackend::Local(process.into()) })
    }

    fn from_container(started: Result<(Container, String), String>) -> Result<Self, String> {
        let (container, url) = started.map_err(|error| format!("a container: {error}"))?;
        Ok(Self { client: (), url, backend: ServerBackend::Container { _container: container.into() } })
    }

    fn attach_client(self) -> Result<Server, String> {
        let is_in_memory = matches!(&self.backend, ServerBackend::Local(process) if is_memory_backed(process.path()));
        let client = Database::from_url(&self.url)?.with_memory_backing(is_in_memory);
        Ok(Server { client, url: self.url, backend: self.backend })
    }
}

/// These servers sync every commit, as they would in production.
impl Server {
    /// Uses installed binaries if there are any, and otherwise a container.
    pub async fn start(dialect: Dialect, accept_eula: bool) -> Result<Self, ServerStartError> {
        let launch = async |product| Server::launch(product, Workload::Benchmark, None).await?.attach_client();
        let server = match dialect {
            Dialect::Sqlite => Self::start_embedded().map_err(|error| error.to_string()),
            Dialect::Postgresql => launch(DatabaseProduct::Postgresql).await,
            Dialect::Mysql => launch(DatabaseProduct::Mysql).await,
            Dialect::Sqlserver => Self::start_container(dialect, accept_eula).await.map_err(|error| error.0),
        };
        server.map_err(|attempt_errors| ServerStartError::for_dialect(&attempt_errors, dialect))
    }

    /// `product` must be a SQL server. [`Server::start_for_producer`] starts Redis.
    pub async fn start_installed(product: DatabaseProduct) -> Result<Self, ServerStartError> {
        let server = Server::launch_installed(product, Workload::Benchmark, None).await;
        server.and_then(Server::attach_client).map_err(ServerStartError)
    }

    pub async fn start_container(dialect: Dialect, accept_eula: bool) -> Result<Self, ServerStartError> {
        Self::start_on_engine(&EngineEnvironment::from_process(), dialect, accept_eula).await
    }

    /// Starts a container on the engine that `environment` names.
    pub async fn start_on_engine(
        environment: &EngineEnvironment,
        dialect: Dialect,
        accept_eula: bool,
    ) -> Result<Self, ServerStartError> {
        let started = match dialect {
            Dialect::Sqlite => Err("SQLite is embedded, and needs no container".into()),
            Dialect::Postgresql => {
                containerized::start(environment, DatabaseProduct::Postgresql, Workload::Benchmark).await
            }
            Dialect::Mysql => containerized::start(environment, DatabaseProduct::Mysql, Workload::Benchmark).await,
            Dialect::Sqlserver => containerized::start_sqlserver(environment, accept_eula).await,
        };
        Server::from_container(started).and_then(Server::attach_client).map_err(ServerStartError)
    }

    fn start_embedded() -> std::io::Result<Self> {
        let process = ServerProcess::new()?;
        let file = process.path().join("queue.db");
        let url = format!("sqlite://{}", file.display());
        Ok(Self { client: Database::from_sqlite_path(&file), url, backend: ServerBackend::Local(process.into()) })
    }

    pub fn database(&self) -> &Database {
        &self.client
    }
}

impl<Client> Server<Client> {
    /// Includes the password.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn is_container(&self) -> bool {
        matches!(self.backend, ServerBackend::Container { .. })
    }

    /// If an installed server has exited, describes that with the end of its log.
    pub fn describe_exit(&mut self) -> Option<String> {
        let ServerBackend::Local(process) = &mut self.backend else { return None };
        let status = process.poll_exit_status().ok()??;
        Some(process.build_error(&format!("the server has ended ({status})")).to_string())
    }

    /// Equivalent to dropping the server, without blocking the runtime.
    pub async fn stop(self) {
        let backend = self.backend;
        let _ = tokio::task::spawn_blocking(|| drop(backend)).await;
    }
}

/// Has the three character classes that SQL Server requires, and no character that SQL or a URL must escape.
pub(crate) fn generate_password() -> std::io::Result<String> {
    let random = || getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()));
    Ok(format!("Hp0{:016x}{:016x}", random()?, random()?))
}
