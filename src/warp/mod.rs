//! Runs a producer's processes, unmodified, on a clock that jumps while they are all idle.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[allow(unsafe_code, reason = "ptrace and seccomp have no safe interface")]
mod linux;
mod spawn;
mod status;

use std::io;
use std::process::Command;
use std::sync::{Arc, mpsc};

use hookproof_checks::history::{WarpFailure, WarpStatus};

use self::spawn::SpawnRequest;
pub use self::spawn::TracedChild;
pub use self::status::ProxyUpstream;
use self::status::SharedStatus;
use crate::clock::{Clock, WarpState};

#[derive(Debug, thiserror::Error)]
pub enum WarpError {
    #[error("the warp needs Linux on x86-64; run with --no-warp, on a shorter schedule")]
    Platform,
    #[error(
        "--warp has nothing to supervise: the target has no `[[process]]` and no `delivers` command\n\
         Let hookproof start the producer and its database, or run with --no-warp."
    )]
    NothingToSupervise,
    #[error(
        "--warp needs ptrace and seccomp, which were refused: {0}\n\
         In a container, add `--cap-add SYS_PTRACE`. Otherwise check that `kernel.yama.ptrace_scope` is 0 or 1, \
         and that hookproof is not itself being traced."
    )]
    TracingDenied(io::Error),
}

/// A handle on the supervisor thread. When the last handle is dropped, the kernel kills every tracee.
#[derive(Clone)]
pub struct Supervisor {
    spawn_sender: mpsc::Sender<SpawnRequest>,
    status: SharedStatus,
    clock: Clock,
}

impl Supervisor {
    /// `warp_state` must be the one attached to `clock`.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn start(clock: Clock, warp_state: Arc<WarpState>, receiver_ports: Vec<u16>) -> Result<Self, WarpError> {
        let (spawn_sender, spawn_receiver) = mpsc::channel();
        let supervisor = Self { spawn_sender, status: SharedStatus::default(), clock: clock.clone() };
        linux::start_supervisor(clock, warp_state, receiver_ports, spawn_receiver, supervisor.status.clone())
            .map_err(WarpError::TracingDenied)?;
        // Test ptrace now, so that a denial is not reported as an error in the target.
        let mut test_command = Command::new("/bin/sh");
        test_command.args(["-c", ""]);
        supervisor.spawn(test_command).map_err(WarpError::TracingDenied)?;
        Ok(supervisor)
    }

    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    pub fn start(_: Clock, _: Arc<WarpState>, _: Vec<u16>) -> Result<Self, WarpError> {
        Err(WarpError::Platform)
    }

    pub fn spawn(&self, command: Command) -> io::Result<TracedChild> {
        let (result_sender, result_receiver) = mpsc::channel();
        let _inhibitor = self.clock.inhibit_jumps();
        self.spawn_sender.send(SpawnRequest { command, result_sender }).ok();
        result_receiver.recv().map_err(|_| io::Error::other("the supervisor has ended"))?
    }

    /// Makes a connection to hookproof's own loopback `port` count as one to `upstream`.
    pub fn register_proxy(&self, port: u16, upstream: ProxyUpstream) {
        self.status.lock().proxy_upstreams.insert(port, upstream);
    }

    /// Returns the current status of the warp.
    pub fn get_status(&self) -> WarpStatus {
        WarpStatus { real_time: self.clock.get_real_elapsed(), ..self.status.lock().warp.clone() }
    }

    /// Disables all further jumps. Only the first `failure` is stored.
    pub fn record_failure(&self, failure: WarpFailure) {
        self.status.record_failure(failure);
    }

    pub fn has_reached_receiver(&self) -> bool {
        self.status.lock().has_reached_receiver
    }
}
