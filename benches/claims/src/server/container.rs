//! A container that is removed on drop, even while it is being created.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread::JoinHandle;

use bollard::models::{ContainerCreateBody, HostConfig, PortBinding};
use bollard::query_parameters::{CreateContainerOptions, LogsOptions, RemoveContainerOptions};
use futures_util::StreamExt;
use hookproof_os::CleanupGuard;
use tokio::sync::oneshot;

use super::container_engine::{ContainerEngine, LOOPBACK, describe_error};

const MAX_DISPLAYED_LOG_LINES: usize = 10;

pub struct ContainerSpec {
    /// With its registry, as Podman has no default one.
    pub image: &'static str,
    /// Each is `NAME=value`.
    pub environment: Vec<String>,
    /// `None` for the image's own.
    pub command: Option<Vec<String>>,
    /// The port on which its server listens.
    pub port: u16,
}

pub struct Container {
    engine: ContainerEngine,
    name: String,
    port_key: String,
    /// The thread removes the container when the sender is dropped.
    owner: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

pub enum ContainerState {
    /// The engine may publish the port some time after the start.
    Running {
        published_port: Option<u16>,
    },
    Exited {
        exit_code: i64,
    },
}

impl Container {
    pub(super) async fn start(engine: ContainerEngine, label: &str, spec: ContainerSpec) -> Result<Self, String> {
        engine.pull_if_missing(spec.image).await?;
        let name = format!("hookproof-{label}-{:016x}", fastrand::u64(..));
        let port_key = format!("{}/tcp", spec.port);
        let body = build_create_body(spec, &port_key, engine.remote_host.is_some());
        let (created_sender, created_receiver) = oneshot::channel();
        let (remove_sender, remove_receiver) = mpsc::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let (owner_engine, owner_name) = (engine.clone(), name.clone());
        // An engine completes a request whose client has gone, so the creation must not be cancelled with this future.
        let thread = std::thread::spawn(move || {
            let _cleanup_guard = CleanupGuard::for_container(&owner_name, &owner_engine.endpoint);
            let _ = created_sender.send(runtime.block_on(create_and_start(&owner_engine, &owner_name, body)));
            let _ = remove_receiver.recv();
            let options = RemoveContainerOptions { force: true, v: true, ..RemoveContainerOptions::default() };
            let _ = runtime.block_on(owner_engine.client.remove_container(&owner_name, Some(options)));
        });
        let container = Self { engine, name, port_key, owner: Some((remove_sender, thread)) };
        created_receiver.await.map_err(|error| error.to_string())??;
        Ok(container)
    }

    pub fn get_host(&self) -> &str {
        self.engine.remote_host.as_deref().unwrap_or(LOOPBACK)
    }

    pub async fn query_state(&self) -> Result<ContainerState, String> {
        let details = self.engine.client.inspect_container(&self.name, None).await.map_err(describe_error)?;
        let state = details.state.unwrap_or_default();
        if state.running == Some(false) {
            return Ok(ContainerState::Exited { exit_code: state.exit_code.unwrap_or_default() });
        }
        let bindings = details.network_settings.and_then(|settings| settings.ports?.remove(&self.port_key)?);
        let published_port = bindings.into_iter().flatten().find_map(|binding| binding.host_port?.parse().ok());
        Ok(ContainerState::Running { published_port })
    }

    /// Empty if the engine keeps no log.
    pub async fn read_log_tail(&self) -> String {
        let tail = MAX_DISPLAYED_LOG_LINES.to_string();
        let options = LogsOptions { stdout: true, stderr: true, tail, ..LogsOptions::default() };
        let (mut chunks, mut log) = (self.engine.client.logs(&self.name, Some(options)), String::new());
        while let Some(Ok(chunk)) = chunks.next().await {
            log += &chunk.to_string();
        }
        log
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Some((remove_sender, thread)) = self.owner.take() {
            drop(remove_sender);
            let _ = thread.join();
        }
    }
}

async fn create_and_start(engine: &ContainerEngine, name: &str, body: ContainerCreateBody) -> Result<(), String> {
    let options =
        CreateContainerOptions { name: Some(name.into()), platform: engine.platform.clone().unwrap_or_default() };
    engine.client.create_container(Some(options), body).await.map_err(describe_error)?;
    engine.client.start_container(name, None).await.map(drop).map_err(describe_error)
}

/// The port is published on loopback only, unless the engine's loopback is not this machine's.
fn build_create_body(spec: ContainerSpec, port_key: &str, is_remote: bool) -> ContainerCreateBody {
    // Podman 4 takes 0.0.0.0 for an address to match, so every address is requested by giving none.
    let binding = PortBinding { host_ip: Some(if is_remote { "" } else { LOOPBACK }.into()), host_port: None };
    let port_bindings = Some(HashMap::from([(port_key.to_owned(), Some(vec![binding]))]));
    ContainerCreateBody {
        image: Some(spec.image.into()),
        env: Some(spec.environment),
        cmd: spec.command,
        exposed_ports: Some(vec![port_key.into()]),
        host_config: Some(HostConfig { port_bindings, ..HostConfig::default() }),
        ..ContainerCreateBody::default()
    }
}
