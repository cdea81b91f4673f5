//! The status that the supervisor thread shares with its handles.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::{WarpFailure, WarpStatus};

/// The server to which a proxy inside hookproof forwards.
#[derive(Clone)]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), allow(dead_code, reason = "no supervisor reads it"))]
pub enum ProxyUpstream {
    Supervised,
    /// With its address.
    Unsupervised(String),
}

#[derive(Default)]
pub struct SupervisorStatus {
    pub warp: WarpStatus,
    /// A supervised process has connected to the receiver.
    pub has_reached_receiver: bool,
    /// By the proxy's port.
    pub proxy_upstreams: HashMap<u16, ProxyUpstream>,
}

#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<SupervisorStatus>>);

impl SharedStatus {
    pub fn lock(&self) -> MutexGuard<'_, SupervisorStatus> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Disables all further jumps. Only the first `failure` is stored.
    pub fn record_failure(&self, failure: WarpFailure) {
        self.lock().warp.failure.get_or_insert(failure);
    }
}
