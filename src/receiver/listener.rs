//! Binds the port and accepts connections.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::challenge::ChallengeHandler;
use super::limits::{BACKLOG, MAX_CONNECTIONS, MAX_REJECTED_CONNECTIONS};
use super::listener_control::{CommandReceiver, ListenerCommand, ListenerControl};
use super::peer::Peer;
use super::registry::ConnectionRegistry;
use super::server::ServerState;
use super::tls::TlsServer;
use super::{CertificateError, ConnectionEvent, Limits, RequestError, RequestHandler, TlsIdentity};
use crate::clock::Clock;
use crate::open_files;

/// With no free file descriptor, `accept` fails immediately, so a retry without a delay would busy-loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);
/// In order of preference. macOS has no loopback IPv4 address but 127.0.0.1.
const SECOND_ORIGIN_HOSTS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Debug, thiserror::Error)]
pub enum ReceiverError {
    #[error("cannot listen on {0}: the port is already in use")]
    PortInUse(SocketAddr),
    #[error("cannot listen on {addr}: {cause}")]
    Bind { addr: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Certificate(#[from] CertificateError),
}

/// A bound port. Connections queue on it until it is served.
#[derive(Debug)]
pub struct Receiver {
    port: Port,
    second_port: Option<Port>,
    control: ListenerControl,
    commands: CommandReceiver,
    clock: Clock,
    limits: Limits,
    identity: Option<TlsIdentity>,
    prefers_http2: bool,
    challenge_handler: ChallengeHandler,
}

#[derive(Debug)]
struct Port {
    addr: SocketAddr,
    /// Absent while the port is closed.
    listener: Option<TcpListener>,
}

/// A running receiver. Dropping it closes the listener and every connection.
#[derive(Debug)]
#[must_use = "the receiver stops when this is dropped"]
pub struct ServerHandle {
    accept_task: AbortOnDropHandle<()>,
}

impl ServerHandle {
    /// Returns once the port is free for another receiver, which a drop does not wait for.
    pub async fn stop(self) {
        self.accept_task.abort();
        let _ = self.accept_task.await;
    }
}

impl Receiver {
    /// Must be called within a tokio runtime.
    pub fn bind(addr: SocketAddr, clock: Clock) -> Result<Self, ReceiverError> {
        open_files::raise_limit(MAX_CONNECTIONS + MAX_REJECTED_CONNECTIONS);
        let port = Port::bind(addr).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => ReceiverError::PortInUse(addr),
            _ => ReceiverError::Bind { addr, cause: error },
        })?;
        let (control, commands) = ListenerControl::new();
        Ok(Self {
            port,
            second_port: None,
            control,
            commands,
            clock,
            limits: Limits::default(),
            identity: None,
            prefers_http2: false,
            challenge_handler: ChallengeHandler::default(),
        })
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// If `identity` is set, the receiver accepts only TLS.
    pub fn with_tls(self, identity: Option<TlsIdentity>) -> Self {
        Self { identity, ..self }
    }

    /// Decides the protocol for a sender whose TLS handshake offers both. Any other sender gets the one that it uses.
    pub fn with_http2_preferred(self, prefers_http2: bool) -> Self {
        Self { prefers_http2, ..self }
    }

    pub fn with_challenge_handler(self, challenge_handler: ChallengeHandler) -> Self {
        Self { challenge_handler, ..self }
    }

    /// Also listens on a free port of another loopback address, if one can be bound.
    pub fn with_second_origin(self) -> Self {
        let hosts = SECOND_ORIGIN_HOSTS.into_iter().filter(|host| *host != self.port.addr.ip());
        let second_port = hosts.map(|host| Port::bind((host, 0).into())).find_map(Result::ok);
        Self { second_port, ..self }
    }

    pub fn get_second_origin(&self) -> Option<SocketAddr> {
        self.second_port.as_ref().map(|port| port.addr)
    }

    /// Lists the port of each origin.
    pub fn list_ports(&self) -> Vec<u16> {
        self.second_port.iter().chain([&self.port]).map(|port| port.addr.port()).collect()
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.port.addr
    }

    pub fn get_listener_control(&self) -> ListenerControl {
        self.control.clone()
    }

    pub fn serve<H: RequestHandler>(self, handler: Arc<H>) -> ServerHandle {
        let acceptor = Acceptor {
            port: self.port,
            second_port: self.second_port,
            server: Arc::new(ServerState::new(handler, self.challenge_handler, self.clock, self.limits)),
            tls: self.identity.map(|identity| Arc::new(TlsServer::new(identity, self.prefers_http2))),
            registry: self.control.registry,
            connections: JoinSet::new(),
            rejected_connections: JoinSet::new(),
        };
        ServerHandle { accept_task: AbortOnDropHandle::new(tokio::spawn(acceptor.run(self.commands))) }
    }
}

impl Port {
    fn bind(addr: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        // On Windows this option would let two programs share the port.
        #[cfg(unix)]
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&addr.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from_std(socket.into())?;
        Ok(Self { addr: listener.local_addr()?, listener: Some(listener) })
    }
}

/// The task that accepts connections. It owns them, so they end with it.
struct Acceptor<H> {
    port: Port,
    second_port: Option<Port>,
    server: Arc<ServerState<H>>,
    tls: Option<Arc<TlsServer>>,
    registry: Arc<ConnectionRegistry>,
    connections: JoinSet<()>,
    rejected_connections: JoinSet<()>,
}

impl<H: RequestHandler> Acceptor<H> {
    async fn run(mut self, mut commands: CommandReceiver) {
        loop {
            let second_listener = self.second_port.as_ref().and_then(|port| port.listener.as_ref());
            tokio::select! {
                accepted = accept_with_retry(self.port.listener.as_ref(), &self.server) => {
                    self.spawn_connection(accepted, false);
                }
                accepted = accept_with_retry(second_listener, &self.server) => self.spawn_connection(accepted, true),
                Some((command, result_sender)) = commands.recv() => {
                    let _ = result_sender.send(self.execute(command).await);
                }
            }
        }
    }

    async fn execute(&mut self, command: ListenerCommand) -> io::Result<()> {
        match command {
            ListenerCommand::Open if self.port.listener.is_some() => {}
            ListenerCommand::Open => self.port = Port::bind(self.port.addr)?,
            ListenerCommand::Close => {
                self.port.listener = None;
                self.registry.close_all_connections().await;
            }
            ListenerCommand::SetCertificate(defect) => {
                let tls = self.tls.as_ref().ok_or_else(|| io::Error::other("the receiver does not use TLS"))?;
                self.registry.close_all_connections().await;
                self.connections.shutdown().await;
                tls.set_certificate(defect)?;
            }
        }
        Ok(())
    }

    fn spawn_connection(&mut self, (stream, peer_addr): (TcpStream, SocketAddr), is_second_origin: bool) {
        while self.connections.try_join_next().or_else(|| self.rejected_connections.try_join_next()).is_some() {}
        let (server, registration) = (Arc::clone(&self.server), self.registry.register());
        let peer = Peer::new(peer_addr.port(), is_second_origin, registration);
        server.emit_event(match is_second_origin {
            true => ConnectionEvent::ConnectedToSecondOrigin,
            false => ConnectionEvent::Connected,
        });
        let limit = server.limits.max_connections;
        let error = RequestError::TooManyConnections { limit };
        if self.connections.len() < limit {
            // Two kinds of task, so that a plain connection isn't as large as one under TLS.
            match self.tls.clone() {
                Some(tls) => self.connections.spawn(async move { tls.serve(&server, stream, peer).await }),
                None => self.connections.spawn(async move { _ = server.serve_connection(stream, &peer, || ()).await }),
            };
        } else if self.tls.is_none() && self.rejected_connections.len() < MAX_REJECTED_CONNECTIONS {
            self.rejected_connections.spawn(async move { server.reject_connection(stream, &peer, error).await });
        } else {
            server.report_error(&peer, error);
        }
    }
}

/// Retries until a connection is accepted, and reports only the first error. Never returns without a `listener`.
async fn accept_with_retry<H: RequestHandler>(
    listener: Option<&TcpListener>,
    server: &ServerState<H>,
) -> (TcpStream, SocketAddr) {
    let Some(listener) = listener else { return std::future::pending().await };
    let mut is_reported = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // This fails only if the connection is already gone, which the first read will show.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                if !std::mem::replace(&mut is_reported, true) {
                    server
                        .emit_event(ConnectionEvent::Rejected(RequestError::AcceptFailed { cause: error.to_string() }));
                }
                server.clock.sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}
