//! Finds the container engine, which is Docker or one with its API, and connects to it.

use std::path::PathBuf;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use bollard::{API_DEFAULT_VERSION, Docker, context};
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use url::{Host, Url};

const REQUEST_TIMEOUT_SECONDS: u64 = 120;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
pub(super) const LOOPBACK: &str = "127.0.0.1";

/// The variable that names a directory, if the path is relative, and a socket's path. Docker's come first.
const SOCKET_PATHS: &[(Option<&str>, &str)] = &[
    (None, "/var/run/docker.sock"),
    (Some("XDG_RUNTIME_DIR"), "docker.sock"),
    (Some("XDG_RUNTIME_DIR"), ".docker/run/docker.sock"),
    (Some("HOME"), ".docker/run/docker.sock"),
    (Some("HOME"), ".docker/desktop/docker.sock"),
    (Some("XDG_RUNTIME_DIR"), "podman/podman.sock"),
    (None, "/run/podman/podman.sock"),
    (Some("TMPDIR"), "podman/podman-machine-default-api.sock"),
    (Some("HOME"), ".local/share/containers/podman/machine/podman.sock"),
    (Some("COLIMA_HOME"), "default/docker.sock"),
    (Some("HOME"), ".colima/default/docker.sock"),
    (Some("HOME"), ".config/colima/default/docker.sock"),
    (Some("HOME"), ".rd/docker.sock"),
    (Some("HOME"), ".orbstack/run/docker.sock"),
];
const WINDOWS_PIPES: [&str; 2] = ["npipe:////./pipe/docker_engine", "npipe:////./pipe/podman-machine-default"];

/// The environment variables that choose and configure the container engine.
pub struct EngineEnvironment(Box<VariableReader>);

type VariableReader = dyn Fn(&str) -> Option<String> + Send + Sync;

impl EngineEnvironment {
    pub fn new(get_variable: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Box::new(get_variable))
    }

    pub fn from_process() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    /// As for Docker's client, an empty variable is unset.
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    /// The URLs at which a local engine may listen, in order of preference.
    pub fn list_local_endpoints(&self) -> Vec<String> {
        if cfg!(windows) {
            return WINDOWS_PIPES.map(String::from).into();
        }
        let format_endpoint = |&(variable, path): &(Option<&str>, &str)| match variable {
            Some(variable) => Some(format!("unix://{}/{path}", self.get(variable)?.trim_end_matches('/'))),
            None => Some(format!("unix://{path}")),
        };
        SOCKET_PATHS.iter().filter_map(format_endpoint).collect()
    }

    /// As for Docker's client, any value of either variable asks for TLS.
    fn is_tls_requested(&self) -> bool {
        self.get("DOCKER_TLS_VERIFY").or_else(|| self.get("DOCKER_TLS")).is_some()
    }

    fn get_certificate_directory(&self) -> PathBuf {
        let configured = self.get("DOCKER_CERT_PATH").or_else(|| self.get("DOCKER_CONFIG"));
        configured.map_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
    }
}

#[derive(Clone)]
pub(super) struct ContainerEngine {
    pub client: Docker,
    pub endpoint: String,
    /// The host on which it publishes ports, unless that is this machine's loopback.
    pub remote_host: Option<String>,
    pub platform: Option<String>,
    auth_config: Option<String>,
}

impl ContainerEngine {
    /// Uses `DOCKER_HOST`, or else the first local engine that responds.
    pub async fn connect(environment: &EngineEnvironment) -> Result<Self, String> {
        if let Some(endpoint) = environment.get("DOCKER_HOST") {
            return Self::connect_to(endpoint, environment).await;
        }
        // A remote context has TLS settings of its own, which the client does not read.
        let context_endpoint =
            context::current_context_name().and_then(|name| context::host_for_context(&name, "").ok());
        let configured = [context_endpoint, environment.get("CONTAINER_HOST")].into_iter().flatten();
        let mut first_error = None;
        for endpoint in configured.chain(environment.list_local_endpoints()).filter(|endpoint| is_present(endpoint)) {
            match Self::connect_to(endpoint, environment).await {
                Ok(engine) => return Ok(engine),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            "found no socket of Docker, Podman (`podman system service`) or Colima, and DOCKER_HOST is not set".into()
        }))
    }

    async fn connect_to(endpoint: String, environment: &EngineEnvironment) -> Result<Self, String> {
        let describe_failure = |reason: String| format!("cannot use the container engine at {endpoint}: {reason}");
        let (client, engine_host) = build_client(&endpoint, environment).map_err(describe_failure)?;
        let client = match tokio::time::timeout(CONNECT_TIMEOUT, client.negotiate_version()).await {
            Ok(negotiated) => negotiated.map_err(|error| describe_failure(describe_error(error)))?,
            Err(_) => return Err(describe_failure(format!("no response within {} s", CONNECT_TIMEOUT.as_secs()))),
        };
        let host = match environment.get("TESTCONTAINERS_HOST_OVERRIDE") {
            Some(host) => Some(Host::parse(&host).map_err(|_| "TESTCONTAINERS_HOST_OVERRIDE is not a host name")?),
            None => engine_host,
        };
        let is_remote = |host: &String| !["localhost", LOOPBACK, "[::1]", "0.0.0.0"].contains(&host.as_str());
        Ok(Self {
            client,
            endpoint,
            remote_host: host.map(|host| host.to_string()).filter(is_remote),
            platform: environment.get("DOCKER_DEFAULT_PLATFORM"),
            auth_config: environment.get("DOCKER_AUTH_CONFIG"),
        })
    }

    pub async fn pull_if_missing(&self, image: &str) -> Result<(), String> {
        match self.client.inspect_image(image, None::<InspectImageOptions>).await {
            Err(Error::DockerResponseServerError { status_code: 404, .. }) => {}
            result => return result.map(drop).map_err(describe_error),
        }
        let options = CreateImageOptions {
            from_image: Some(image.into()),
            platform: self.platform.clone().unwrap_or_default(),
            ..CreateImageOptions::default()
        };
        let progress = self.client.create_image(Some(options), None, self.find_credentials(image).await);
        let pulled = progress.try_for_each(|_| std::future::ready(Ok(()))).await;
        pulled.map_err(|error| format!("cannot pull {image}: {}", describe_error(error)))
    }

    /// The login of `docker login`, which raises Docker Hub's limit on pulls. `image` starts with its registry.
    async fn find_credentials(&self, image: &str) -> Option<DockerCredentials> {
        let registry = match image.split_once('/')?.0 {
            "docker.io" => DOCKER_HUB.to_owned(),
            registry => registry.to_owned(),
        };
        let credentials = DockerCredentials { serveraddress: Some(registry.clone()), ..DockerCredentials::default() };
        let auth_config = self.auth_config.clone();
        // A credential helper is another program.
        let lookup = tokio::task::spawn_blocking(move || match auth_config {
            Some(config) => docker_credential::get_credential_from_reader(config.as_bytes(), &registry),
            None => docker_credential::get_credential(&registry),
        });
        Some(match lookup.await.ok()?.ok()? {
            DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..credentials },
            DockerCredential::UsernamePassword(username, password) => {
                DockerCredentials { username: Some(username), password: Some(password), ..credentials }
            }
        })
    }
}

/// Whether `endpoint` is a socket that exists, or a named pipe.
fn is_present(endpoint: &str) -> bool {
    endpoint.starts_with("npipe://")
        || endpoint.strip_prefix("unix://").is_some_and(|path| PathBuf::from(path).exists())
}

/// Also returns the engine's host, if it is reached over TCP.
fn build_client(endpoint: &str, environment: &EngineEnvironment) -> Result<(Docker, Option<Host>), String> {
    let (scheme, location) = endpoint.split_once("://").unwrap_or(("tcp", endpoint));
    let is_tls = match scheme {
        "unix" | "npipe" => {
            let client = Docker::connect_with_socket(endpoint, REQUEST_TIMEOUT_SECONDS, API_DEFAULT_VERSION);
            return Ok((client.map_err(describe_error)?, None));
        }
        "tcp" | "http" => environment.is_tls_requested(),
        "https" => true,
        _ => return Err("DOCKER_HOST must start with unix://, npipe:// or tcp://".into()),
    };
    let url = Url::parse(&format!("tcp://{location}")).map_err(|error| error.to_string())?;
    let host = url.host().ok_or("DOCKER_HOST names no host")?.to_owned();
    let address = format!("{host}:{}", url.port().unwrap_or(if is_tls { 2376 } else { 2375 }));
    let client = if is_tls {
        let directory = environment.get_certificate_directory();
        let [key, certificate, authority] = ["key.pem", "cert.pem", "ca.pem"].map(|name| directory.join(name));
        Docker::connect_with_ssl(&address, &key, &certificate, &authority, REQUEST_TIMEOUT_SECONDS, API_DEFAULT_VERSION)
    } else {
        Docker::connect_with_http(&address, REQUEST_TIMEOUT_SECONDS, API_DEFAULT_VERSION)
    };
    Ok((client.map_err(describe_error)?, Some(host)))
}

/// The client's own message for a failed connection does not name the cause.
pub(super) fn describe_error(error: Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().unwrap_or(&error).to_string()
}
