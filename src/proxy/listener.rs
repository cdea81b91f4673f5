//! Accepts the connections of one client.

use std::io;
use std::net::{Ipv4Addr, Shutdown};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::{ClientId, ProxyState};

const BACKLOG: u32 = 1024;
/// An error such as `EMFILE` would otherwise recur in a busy loop.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct Listener {
    socket: Arc<TcpListener>,
    task: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn open(port: u16, client: ClientId, state: &Arc<ProxyState>) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        // Earlier connections may still use the port. On Windows the option would let another socket take it over.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let socket = Arc::new(socket.listen(BACKLOG)?);
        let task = tokio::spawn(accept_connections(socket.clone(), client, state.clone()));
        Ok(Self { socket, task: AbortOnDropHandle::new(task) })
    }

    /// When this returns, every accepted connection is registered, and no other will be accepted.
    pub async fn close(self) {
        self.task.abort();
        let _ = self.task.await;
        // A child process shares the socket between its fork and its exec, which would delay the effect of closing it.
        let _ = SockRef::from(&*self.socket).shutdown(Shutdown::Both);
    }
}

async fn accept_connections(socket: Arc<TcpListener>, client: ClientId, state: Arc<ProxyState>) {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => Connection::spawn(stream, client, &state),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
        }
    }
}
