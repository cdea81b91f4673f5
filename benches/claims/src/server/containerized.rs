//! Starts a server in a container.

use std::time::{Duration, Instant};

use super::container::{Container, ContainerSpec, ContainerState};
use super::container_engine::{ContainerEngine, EngineEnvironment};
use super::settings::{self, Workload};
use super::{DatabaseProduct, generate_password, login};
use crate::db::Database;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// On its command line, every user of the engine's machine could read the password.
const REDIS_COMMAND: &str =
    r#"printf %s "$REDIS_CONFIG" >/etc/hookproof.conf && exec docker-entrypoint.sh redis-server /etc/hookproof.conf"#;

/// Returns the running container, and its server's URL.
pub async fn start(
    environment: &EngineEnvironment,
    product: DatabaseProduct,
    workload: Workload,
) -> Result<(Container, String), String> {
    let engine = ContainerEngine::connect(environment).await?;
    let password = generate_password().map_err(|error| error.to_string())?;
    let spec = build_spec(product, workload, &password);
    let container = Container::start(engine, &product.to_string().to_lowercase(), spec).await?;
    // An image initialises with networking off, so a successful login means that the final server is up.
    let log_in = |address: String| {
        let url = settings::format_url(product, &password, &address);
        async move { login::log_in(&url).await.map(|()| url) }
    };
    let url = wait_until_ready(&container, &password, log_in).await?;
    Ok((container, url))
}

pub async fn start_sqlserver(
    environment: &EngineEnvironment,
    accept_eula: bool,
) -> Result<(Container, String), String> {
    if !accept_eula {
        return Err("not tried, as Microsoft's image needs you to accept its licence with `--accept-eula`".into());
    }
    let engine = ContainerEngine::connect(environment).await?;
    let password = generate_password().map_err(|error| error.to_string())?;
    let spec = ContainerSpec {
        image: "mcr.microsoft.com/mssql/server:2022-latest",
        environment: vec!["ACCEPT_EULA=Y".into(), format!("MSSQL_SA_PASSWORD={password}")],
        command: None,
        port: 1433,
    };
    let container = Container::start(engine, "sqlserver", spec).await?;
    // The server accepts a login while its start-up still locks `model`, which `CREATE DATABASE` copies (error 1807).
    let create_and_log_in = |address: String| {
        let [master_url, url] = ["master", "hookproof"]
            .map(|database| format!("sqlserver://sa:{password}@{address}/{database}?trustServerCertificate=true"));
        async move {
            create_database(&master_url).await?;
            login::log_in(&url).await.map(|()| url)
        }
    };
    let url = wait_until_ready(&container, &password, create_and_log_in).await?;
    Ok((container, url))
}

/// Calls `log_in` with the published `host:port` until it returns a URL.
async fn wait_until_ready<F: Future<Output = Result<String, String>>>(
    container: &Container,
    password: &str,
    log_in: impl Fn(String) -> F,
) -> Result<String, String> {
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    loop {
        let error = match container.query_state().await? {
            ContainerState::Exited { exit_code } => {
                let log = container.read_log_tail().await.replace(password, "…");
                let hint = "it may need more memory, or another CPU architecture";
                return Err(format!("the container exited with code {exit_code}; {hint}\n{log}").trim_end().into());
            }
            ContainerState::Running { published_port: None } => "the engine published no port".into(),
            ContainerState::Running { published_port: Some(port) } => {
                match log_in(format!("{}:{port}", container.get_host())).await {
                    Ok(url) => return Ok(url),
                    Err(error) => error,
                }
            }
        };
        if Instant::now() > deadline {
            return Err(format!(
                "the server accepted no login on {} within {}: {error}\n\
                 if the engine publishes its ports on another host, name it in TESTCONTAINERS_HOST_OVERRIDE",
                container.get_host(),
                humantime::format_duration(STARTUP_TIMEOUT)
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn build_spec(product: DatabaseProduct, workload: Workload, password: &str) -> ContainerSpec {
    let options = settings::list_options(product, workload);
    match product {
        DatabaseProduct::Postgresql => ContainerSpec {
            image: "docker.io/library/postgres:18",
            environment: vec![format!("POSTGRES_PASSWORD={password}")],
            command: Some(std::iter::once("postgres".to_owned()).chain(options).collect()),
            port: 5432,
        },
        DatabaseProduct::Mysql | DatabaseProduct::Mariadb => ContainerSpec {
            image: "docker.io/library/mysql:8.4",
            environment: vec![format!("MYSQL_ROOT_PASSWORD={password}"), "MYSQL_DATABASE=hookproof".into()],
            command: Some(options),
            port: 3306,
        },
        DatabaseProduct::Redis => ContainerSpec {
            image: "docker.io/library/redis:8",
            environment: vec![format!("REDIS_CONFIG={}", settings::format_redis_config(password))],
            command: Some(["sh", "-c", REDIS_COMMAND].map(String::from).into()),
            port: 6379,
        },
    }
}

/// SQL Server's image starts with only its system databases, whose options differ from a user's.
async fn create_database(master_url: &str) -> Result<(), String> {
    let mut connection = Database::from_url(master_url)?.connect().await.map_err(|error| error.to_string())?;
    let created = connection.execute_command("IF DB_ID(N'hookproof') IS NULL CREATE DATABASE hookproof").await;
    created.map_err(|error| error.to_string())
}
