//! Starts and stops the server and its proxy.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use hookproof_checks::time::DisplayDuration;
use hookproof_claims::server::{DatabaseProduct, Server, Spawner};
use tokio::net::TcpStream;

use super::DatabaseUrl;
use crate::producer::file::database::DatabaseDialect;
use crate::producer::lock;
use crate::proxy::{ClientId, Protocol, Proxy, Upstream};
use crate::warp::{ProxyUpstream, Supervisor};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Has neither a server nor a proxy until it is started. Dropping it stops both.
#[derive(Default)]
pub struct Database {
    proxy: OnceLock<(Proxy, DatabaseUrl)>,
    /// `None` for the user's server.
    server: Mutex<Option<Server<()>>>,
}

impl Database {
    /// Starts a temporary server, under `supervisor` if the server is installed. Returns its URL.
    pub async fn start_server(
        &self,
        dialect: DatabaseDialect,
        supervisor: Option<&Supervisor>,
    ) -> Result<DatabaseUrl, String> {
        let product = match dialect {
            DatabaseDialect::Postgresql => DatabaseProduct::Postgresql,
            DatabaseDialect::Mysql => DatabaseProduct::Mysql,
            DatabaseDialect::Redis => DatabaseProduct::Redis,
        };
        let spawner =
            supervisor.map(|supervisor| |command| supervisor.spawn(command).map(|child| (child.id, child.exit)));
        let server = Server::start_for_producer(product, spawner.as_ref().map(|spawner| spawner as &Spawner<'_>)).await;
        let server = server.map_err(|error| format!("give a `url`, as hookproof {error}"))?;
        DatabaseUrl::parse(lock(&self.server).insert(server).url(), Some(dialect))
    }

    /// Checks that the server at `url` accepts connections, then opens `client_count` listeners for it.
    pub async fn start_proxy(
        &self,
        url: DatabaseUrl,
        client_count: usize,
        supervisor: Option<&Supervisor>,
    ) -> Result<(), String> {
        let address = url.get_address();
        check_reachable(&address)
            .await
            .map_err(|error| format!("cannot connect to the server at {address}: {error}"))?;
        let protocol = match url.dialect {
            DatabaseDialect::Postgresql => Protocol::Postgresql,
            DatabaseDialect::Mysql => Protocol::Mysql,
            DatabaseDialect::Redis => Protocol::Redis,
        };
        let proxy = Proxy::start(Upstream { protocol, address: address.clone() }, client_count)
            .map_err(|error| format!("cannot start the proxy: {error}"))?;
        if let Some(supervisor) = supervisor {
            let is_supervised = lock(&self.server).as_ref().is_some_and(|server| !server.is_container());
            let upstream = if is_supervised { ProxyUpstream::Supervised } else { ProxyUpstream::Unsupervised(address) };
            (0..client_count)
                .for_each(|index| supervisor.register_proxy(proxy.get_port(ClientId(index)), upstream.clone()));
        }
        self.proxy.set((proxy, url)).map_err(|_| "the database has already been started".into())
    }

    pub fn get_proxy(&self) -> Option<&Proxy> {
        self.proxy.get().map(|(proxy, _)| proxy)
    }

    /// The attributes of `{{database}}` for `client`. `None` until the proxy has started.
    pub fn list_attributes(&self, client: ClientId) -> Option<impl Iterator<Item = (&'static str, String)>> {
        self.proxy.get().map(|(proxy, url)| url.list_attributes(proxy.get_port(client)))
    }

    /// Describes the exit of a temporary server that has ended by itself.
    pub fn describe_exit(&self) -> Option<String> {
        lock(&self.server).as_mut()?.describe_exit()
    }

    pub async fn stop(&self) {
        if let Some(proxy) = self.get_proxy() {
            // Only opening the listeners can fail.
            proxy.set_accepting(false).await.ok();
            proxy.reset_connections(None);
        }
        let server = lock(&self.server).take();
        if let Some(server) = server {
            server.stop().await;
        }
    }
}

async fn check_reachable(address: &str) -> Result<(), String> {
    match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(connection) => connection.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err(format!("no response within {}", DisplayDuration(CONNECT_TIMEOUT))),
    }
}
