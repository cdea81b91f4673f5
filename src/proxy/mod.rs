//! A TCP proxy between a producer and its database. It reports each statement to a [`StatementObserver`], which can
//! hold the statement before the server runs it, or its response before the client gets it.
//!
//! `connection` does the I/O. Each wire protocol is a `Decoder` without I/O, which always follows its connection, so
//! that the proxy can be armed at any time. Only an armed proxy normalises statements.

mod connection;
mod decoder;
mod framing;
mod listener;
mod marker;
mod mysql;
mod observer;
mod postgresql;
mod redis;
mod shape;
mod sql;
mod statement;
#[cfg(test)]
mod test_support;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hookproof_os::ReservedPort;

use connection::Connection;
use listener::Listener;
use marker::Marker;
use observer::{Arming, ArmingId};
pub use observer::{Hold, Release, Statement, StatementObserver, StatementResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Postgresql,
    Mysql,
    Redis,
}

#[derive(Clone, Debug)]
pub struct Upstream {
    pub protocol: Protocol,
    /// `host:port`
    pub address: String,
}

/// The index of the listener, and so of the process, that a connection came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

/// Dropping it closes its listeners and connections.
pub struct Proxy {
    state: Arc<ProxyState>,
    ports: Vec<ReservedPort>,
    /// Empty while connections are refused.
    listeners: tokio::sync::Mutex<Vec<Listener>>,
}

/// What the proxy shares with its tasks.
struct ProxyState {
    upstream: Upstream,
    arming: Mutex<Option<Arc<Arming>>>,
    /// `None` once the proxy is dropped.
    connections: Mutex<Option<HashMap<ConnectionId, Arc<Connection>>>>,
    next_arming_id: AtomicU64,
    next_connection_id: AtomicU64,
    next_sequence_number: AtomicU64,
    undecoded_connection_count: AtomicUsize,
}

impl ProxyState {
    fn get_arming(&self) -> Option<Arc<Arming>> {
        lock_mutex(&self.arming).clone()
    }
}

impl Proxy {
    /// Opens one loopback listener per client. Must be called within a Tokio runtime.
    pub fn start(upstream: Upstream, client_count: usize) -> io::Result<Self> {
        let ports = (0..client_count).map(|_| ReservedPort::reserve()).collect::<io::Result<Vec<_>>>()?;
        let state = Arc::new(ProxyState {
            upstream,
            arming: Mutex::default(),
            connections: Mutex::new(Some(HashMap::new())),
            next_arming_id: AtomicU64::default(),
            next_connection_id: AtomicU64::default(),
            next_sequence_number: AtomicU64::default(),
            undecoded_connection_count: AtomicUsize::default(),
        });
        let listeners = open_listeners(&ports, &state)?.into();
        Ok(Self { state, ports, listeners })
    }

    /// # Panics
    /// If `client` is not below the `client_count` given to [`Self::start`].
    pub fn get_port(&self, client: ClientId) -> u16 {
        self.ports[client.0].number()
    }

    /// Arms the proxy with an observer and the marker to search for in requests and responses. `None` disarms it.
    /// Each call starts a new arming: a statement sent before it has `was_sent_before_arming`.
    pub fn set_observer(&self, observer: Option<(Arc<dyn StatementObserver>, Option<String>)>) {
        let arming = observer.map(|(observer, marker)| {
            let id = ArmingId(self.state.next_arming_id.fetch_add(1, Ordering::Relaxed));
            Arc::new(Arming { id, observer, marker: marker.and_then(Marker::new) })
        });
        // The previous observer is dropped after the lock is released, as it may own this proxy.
        let _previous = std::mem::replace(&mut *lock_mutex(&self.state.arming), arming);
    }

    /// Resets the connections of `client`, or of all clients, and closes their upstream sides. Returns their count.
    /// What they hold is never forwarded, even if its hold is released next.
    pub fn reset_connections(&self, client: Option<ClientId>) -> usize {
        let mut connections = lock_mutex(&self.state.connections);
        let Some(connections) = connections.as_mut() else { return 0 };
        connections
            .extract_if(|_, connection| client.is_none_or(|client| client == connection.client()))
            .inspect(|(_, connection)| connection.reset())
            .count()
    }

    /// While `is_accepting` is false the listeners are closed, so the kernel refuses new connections.
    /// Returns once that is in effect.
    pub async fn set_accepting(&self, is_accepting: bool) -> io::Result<()> {
        let mut listeners = self.listeners.lock().await;
        if !is_accepting {
            for listener in std::mem::take(&mut *listeners) {
                listener.close().await;
            }
        } else if listeners.is_empty() {
            *listeners = open_listeners(&self.ports, &self.state)?;
        }
        Ok(())
    }

    /// Counts the connections, open or closed, that were forwarded without being decoded to their end.
    pub fn count_undecoded_connections(&self) -> usize {
        self.state.undecoded_connection_count.load(Ordering::Relaxed)
    }

    /// Counts the connections other than `except` that await the response to a statement with `fingerprint`.
    pub fn count_in_flight(&self, fingerprint: u32, except: ConnectionId) -> usize {
        let arming = self.state.get_arming();
        let marker = arming.as_ref().and_then(|arming| arming.marker.as_ref());
        let connections: Vec<_> =
            lock_mutex(&self.state.connections).iter().flat_map(HashMap::values).cloned().collect();
        connections
            .iter()
            .filter(|connection| connection.id() != except && connection.has_in_flight(fingerprint, marker))
            .count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let connections = lock_mutex(&self.state.connections).take();
        connections.iter().flat_map(HashMap::values).for_each(|connection| connection.reset());
        self.set_observer(None);
    }
}

fn open_listeners(ports: &[ReservedPort], state: &Arc<ProxyState>) -> io::Result<Vec<Listener>> {
    ports.iter().enumerate().map(|(index, port)| Listener::open(port.number(), ClientId(index), state)).collect()
}

/// Ignores poisoning: no panic in this module leaves locked data inconsistent.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
