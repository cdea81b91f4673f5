//! A Unix process group.

use hookproof_os::{CleanupGuard, StopSignal};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// The group is killed when this is dropped or hookproof is killed.
pub struct UnixProcessGroup {
    id: Pid,
    has_ended: bool,
    _cleanup_guard: CleanupGuard,
}

impl UnixProcessGroup {
    pub fn new(leader: u32) -> Self {
        Self {
            id: Pid::from_raw(leader.cast_signed()),
            has_ended: false,
            _cleanup_guard: CleanupGuard::for_group(leader, StopSignal::Kill),
        }
    }

    pub fn send_signal(&self, signal: Signal) {
        killpg(self.id, signal).ok();
    }

    pub fn has_live_process(&mut self) -> bool {
        self.has_ended = killpg(self.id, None).is_err() || self.has_only_zombies();
        !self.has_ended
    }

    /// In a container with no init, orphans are never reaped, and stay in their group for ever.
    fn has_only_zombies(&self) -> bool {
        let id = self.id.to_string();
        let is_live_member = |stat: String| {
            let fields: Vec<_> = stat.rsplit(") ").next().unwrap_or_default().splitn(4, ' ').collect();
            matches!(fields[..], [state, _, group, _] if group == id && state != "Z")
        };
        let stat = |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("stat")).ok();
        cfg!(target_os = "linux")
            && std::fs::read_dir("/proc").is_ok_and(|entries| !entries.flatten().filter_map(stat).any(is_live_member))
    }
}

impl Drop for UnixProcessGroup {
    fn drop(&mut self) {
        if !self.has_ended {
            self.send_signal(Signal::SIGKILL);
        }
    }
}
