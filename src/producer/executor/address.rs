//! Ensures that a `ready` address is served by the run, and not by a pre-existing server.

use std::time::Duration;

use reqwest::{Method, Request, Url};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::context::ExecutionContext;
use super::{Scope, http, proxy};
use crate::producer::file::Process;

/// On Unix, a closed loopback port refuses immediately, so a timeout means that the listen backlog is full.
/// Windows takes seconds to refuse.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(if cfg!(unix) { 2_000 } else { 200 });
const REMOTE_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the port of a killed process may stay open, as it does while a container runtime cleans up.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn get_host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// Whether a server listens at the loopback address of `url`.
pub async fn is_listening(url: &Url) -> bool {
    let connection = timeout(CONNECT_TIMEOUT, TcpStream::connect(get_host_and_port(url))).await;
    connection.map_or(cfg!(unix), |connection| connection.is_ok())
}

pub fn get_ready_url(context: &ExecutionContext, process: &Process, scope: &Scope) -> Result<Option<Url>, String> {
    process.ready.as_ref().map(|url| http::render_url(url, &context.create_renderer(scope))).transpose()
}

/// A remote `url` is probed, because a load balancer accepts connections even without a backend.
pub async fn is_in_use(context: &ExecutionContext, url: &Url) -> bool {
    if proxy::is_loopback(url) {
        is_listening(url).await
    } else {
        matches!(timeout(REMOTE_PROBE_TIMEOUT, probe_readiness(context, url)).await, Ok(Ok(())))
    }
}

/// Returns the `urls` that are in use.
pub async fn filter_in_use(context: &ExecutionContext, urls: Vec<Url>) -> Vec<Url> {
    let mut in_use = Vec::new();
    for url in urls {
        if is_in_use(context, &url).await {
            in_use.push(url);
        }
    }
    in_use
}

/// Waits until nothing but an earlier process of the run serves `url`. Returns false on timeout.
pub async fn wait_for_release(context: &ExecutionContext, url: &Url) -> bool {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    let has_earlier_process = context.target.file.process.len() > 1;
    let is_served_by_run = || {
        let port = url.port_or_known_default().filter(|_| proxy::is_loopback(url));
        has_earlier_process && port.and_then(|port| context.descendants.owns_port(port)).unwrap_or(true)
    };
    while is_in_use(context, url).await && !is_served_by_run() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(RELEASE_POLL_INTERVAL).await;
    }
    true
}

pub async fn probe_readiness(context: &ExecutionContext, url: &Url) -> Result<(), String> {
    if url.scheme() == "tcp" {
        let connected = TcpStream::connect(get_host_and_port(url)).await;
        return connected.map(drop).map_err(|error| format!("failed: {error}"));
    }
    match context.http.send_request(Request::new(Method::GET, url.clone())).await?.status() {
        status if status.as_u16() < 500 => Ok(()),
        status => Err(format!("answered {status}")),
    }
}
