//! Tracks the open connections of a receiver, so that they can be counted and closed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// Bounds the wait for a connection on which a request is in progress.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct ConnectionRegistry {
    next_id: AtomicU64,
    connections: Mutex<HashMap<u64, Arc<ConnectionSignals>>>,
}

#[derive(Debug, Default)]
struct ConnectionSignals {
    is_idle: AtomicBool,
    close_requested: CancellationToken,
    closed: CancellationToken,
}

/// A connection counts as open until this is dropped or marked as closed.
pub struct Registration {
    registry: Arc<ConnectionRegistry>,
    id: u64,
    signals: Arc<ConnectionSignals>,
}

impl ConnectionRegistry {
    pub fn register(self: &Arc<Self>) -> Registration {
        let (id, signals) = (self.next_id.fetch_add(1, Ordering::Relaxed), Arc::<ConnectionSignals>::default());
        self.lock_connections().insert(id, signals.clone());
        Registration { registry: self.clone(), id, signals }
    }

    pub fn count_connections(&self) -> usize {
        self.lock_connections().len()
    }

    pub async fn close_idle_connections(&self) {
        self.close_matching(|signals| signals.is_idle.load(Ordering::Relaxed)).await;
    }

    /// A connection with a request in progress closes after its response, which may be after this returns.
    pub async fn close_all_connections(&self) {
        self.close_matching(|_| true).await;
    }

    async fn close_matching(&self, predicate: impl Fn(&ConnectionSignals) -> bool) {
        let matching: Vec<_> = self.lock_connections().values().filter(|signals| predicate(signals)).cloned().collect();
        matching.iter().for_each(|signals| signals.close_requested.cancel());
        let all_closed = futures_util::future::join_all(matching.iter().map(|signals| signals.closed.cancelled()));
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, all_closed).await;
    }

    fn lock_connections(&self) -> MutexGuard<'_, HashMap<u64, Arc<ConnectionSignals>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Registration {
    /// A connection is idle while it has no request in progress.
    pub fn set_idle(&self, is_idle: bool) {
        self.signals.is_idle.store(is_idle, Ordering::Relaxed);
    }

    pub fn is_close_requested(&self) -> bool {
        self.signals.close_requested.is_cancelled()
    }

    pub async fn wait_for_close_request(&self) {
        self.signals.close_requested.cancelled().await;
    }

    /// Called when either side has closed the connection, though its socket may still be drained.
    pub fn mark_closed(&self) {
        if !self.signals.closed.is_cancelled() {
            self.registry.lock_connections().remove(&self.id);
            self.signals.closed.cancel();
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.mark_closed();
    }
}
