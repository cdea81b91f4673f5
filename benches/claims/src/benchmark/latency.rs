//! A loopback relay that delays each request to a server, as a network would.
//!
//! It uses threads, because the runtime's timers round up to a millisecond. It reads nothing, so TLS passes through.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::ExecutionError;
use crate::db::Database;

/// Holds the largest request, so that it is delayed once.
const BUFFER_BYTES: usize = 256 << 10;

pub struct LatencyRelay {
    /// The database, as reached through the relay.
    pub database: Database,
    _acceptor: AbortOnDropHandle<()>,
}

impl LatencyRelay {
    pub async fn start(database: &Database, latency: Duration) -> Result<Self, ExecutionError> {
        let to_error =
            |error: io::Error| ExecutionError::Server(format!("--latency: could not listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(to_error)?;
        let (upstream, database) = database.redirect_to(listener.local_addr().map_err(to_error)?).ok_or_else(|| {
            ExecutionError::Server(format!("--latency needs a server that is reached by TCP, and {database} is not"))
        })?;
        let accept = async move {
            while let Ok(client) = listener.accept().await.and_then(|(client, _)| client.into_std()) {
                let upstream = upstream.clone();
                // A failure closes the client's connection, which reports it.
                let _ = thread::Builder::new().spawn(move || relay_connection(&client, &upstream, latency));
            }
        };
        Ok(Self { database, _acceptor: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }
}

fn relay_connection(client: &TcpStream, upstream: &str, latency: Duration) -> io::Result<()> {
    let server = &TcpStream::connect(upstream)?;
    client.set_nonblocking(false)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || forward_bytes(server, client, Duration::ZERO))?;
        forward_bytes(client, server, latency)
    })
}

fn forward_bytes(mut source: &TcpStream, mut destination: &TcpStream, delay: Duration) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        thread::sleep(delay);
        if destination.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    destination.shutdown(Shutdown::Both)
}
