//! Starts a server from installed binaries, on an empty data directory.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use hookproof_os::StopSignal;

use super::binaries::{self, ServerBinaries};
use super::server_process::{ServerProcess, Spawner};
use super::settings::{self, Workload};
use super::{DatabaseProduct, generate_password, login};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Matched in the server's log, as another process may be listening on the port.
const READY_PHRASES: [&str; 3] =
    ["ready to accept connections", "Ready to accept connections", "ready for connections"];
const LOGIN_FILE: &str = "login";

/// Returns the running server's process and its URL. `spawner` spawns the server, but not its initializer.
pub async fn start(
    product: DatabaseProduct,
    workload: Workload,
    spawner: Option<&Spawner<'_>>,
) -> io::Result<(ServerProcess, String)> {
    let binaries = binaries::find_binaries(product).await?;
    let launch_config = LaunchConfig { product, workload, binaries, password: generate_password()? };
    let mut process = ServerProcess::new()?;
    std::fs::write(process.path().join(LOGIN_FILE), launch_config.format_login_file())?;
    if product == DatabaseProduct::Postgresql {
        process.drop_privileges()?;
    }
    let started = initialize_and_serve(&mut process, &launch_config, spawner).await;
    // A server may quote the login file when it fails.
    started.map_err(|error| io::Error::other(error.to_string().replace(&launch_config.password, "…")))?;
    let url = settings::format_url(product, &launch_config.password, &format!("127.0.0.1:{}", process.port()));
    if product == DatabaseProduct::Mysql {
        // Until `caching_sha2_password` has cached one login, it demands TLS or an RSA key exchange, which JDBC
        // refuses by default and for which PyMySQL needs another package.
        login::log_in(&url).await.map_err(io::Error::other)?;
    }
    Ok((process, url))
}

async fn initialize_and_serve(
    process: &mut ServerProcess,
    launch_config: &LaunchConfig,
    spawner: Option<&Spawner<'_>>,
) -> io::Result<()> {
    let stop_signal = launch_config.get_stop_signal();
    if let Some(command) = launch_config.build_init_command(process.path()) {
        process.spawn(command, stop_signal, None)?;
        if !matches!(wait_for_process(process, &[]).await?, ProcessState::Finished) {
            return Err(process.build_error("could not initialise the data directory"));
        }
    }
    process.spawn(launch_config.build_server_command(process.path(), process.port()), stop_signal, spawner)?;
    match wait_for_process(process, &READY_PHRASES).await? {
        ProcessState::Ready => Ok(()),
        ProcessState::Finished | ProcessState::Failed => Err(process.build_error("the server did not start")),
    }
}

enum ProcessState {
    Ready,
    Finished,
    Failed,
}

/// Waits until the process exits, or logs one of `ready_phrases`.
async fn wait_for_process(process: &mut ServerProcess, ready_phrases: &[&str]) -> io::Result<ProcessState> {
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    while Instant::now() < deadline {
        match process.poll_exit_status()? {
            Some(status) => return Ok(if status.success() { ProcessState::Finished } else { ProcessState::Failed }),
            None if has_logged(process, ready_phrases) => return Ok(ProcessState::Ready),
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
    Err(process.build_error(&format!("the server was not ready after {}", humantime::format_duration(STARTUP_TIMEOUT))))
}

fn has_logged(process: &ServerProcess, phrases: &[&str]) -> bool {
    let log = process.log();
    phrases.iter().any(|phrase| log.contains(phrase))
}

/// Builds the commands that initialise and start one product.
struct LaunchConfig {
    product: DatabaseProduct,
    workload: Workload,
    binaries: ServerBinaries,
    password: String,
}

impl LaunchConfig {
    /// The content of the file that sets the password. On a command line, every user could read it.
    fn format_login_file(&self) -> String {
        match self.product {
            DatabaseProduct::Postgresql => self.password.clone(),
            DatabaseProduct::Mysql | DatabaseProduct::Mariadb => format!(
                "ALTER USER root@localhost IDENTIFIED BY '{}';\nCREATE DATABASE IF NOT EXISTS hookproof;\n",
                self.password
            ),
            DatabaseProduct::Redis => settings::format_redis_config(&self.password),
        }
    }

    fn build_init_command(&self, directory: &Path) -> Option<Command> {
        let mut command = self.build_command(self.binaries.initializer.as_ref()?, directory);
        match self.product {
            DatabaseProduct::Postgresql => command
                .args(["--username=postgres", "--auth=password", "--no-sync", "--no-locale", "--encoding=UTF8"])
                .args(["--pwfile", LOGIN_FILE]),
            DatabaseProduct::Mysql => command.arg("--initialize-insecure"),
            DatabaseProduct::Mariadb => command.args(["--auth-root-authentication-method=socket", "--skip-test-db"]),
            DatabaseProduct::Redis => return None,
        };
        if self.product != DatabaseProduct::Postgresql {
            command.args(settings::list_options(self.product, self.workload));
        }
        Some(command)
    }

    fn build_server_command(&self, directory: &Path, port: u16) -> Command {
        let mut command = self.build_command(&self.binaries.server, directory);
        command.args(settings::list_options(self.product, self.workload));
        match self.product {
            DatabaseProduct::Postgresql => {
                command.arg(format!("--port={port}")).args(["-h", "127.0.0.1", "--unix-socket-directories="])
            }
            DatabaseProduct::Mysql | DatabaseProduct::Mariadb => command
                // The socket's path is relative to the data directory, as an absolute one may exceed the length limit.
                .args([&format!("--port={port}"), "--bind-address=127.0.0.1", "--socket=socket", "--console"])
                .arg(format!("--init-file={}", directory.join(LOGIN_FILE).display()))
                .args((self.product == DatabaseProduct::Mysql).then_some("--mysqlx=OFF")),
            DatabaseProduct::Redis => command.args(["--port", &port.to_string(), "--bind", "127.0.0.1"]),
        };
        command
    }

    fn build_command(&self, program: &Path, directory: &Path) -> Command {
        let mut command = Command::new(program);
        // Servers that share a temporary directory remove each other's files when they start.
        command.env("TMPDIR", directory).env("LC_ALL", "C");
        match self.product {
            DatabaseProduct::Postgresql => _ = command.args(["-D", "data"]),
            DatabaseProduct::Mysql | DatabaseProduct::Mariadb => {
                // MariaDB's initialiser is a script that splits paths at spaces, so it gets a relative one.
                let data =
                    if self.product == DatabaseProduct::Mariadb { "./data".into() } else { directory.join("data") };
                command.arg("--no-defaults").arg(format!("--datadir={}", data.display()));
                #[cfg(unix)]
                command.args(nix::unistd::geteuid().is_root().then_some("--user=root"));
            }
            DatabaseProduct::Redis => _ = command.arg(LOGIN_FILE),
        }
        command
    }

    fn get_stop_signal(&self) -> StopSignal {
        if self.product == DatabaseProduct::Postgresql { StopSignal::Quit } else { StopSignal::Kill }
    }
}
