//! Finds every process that a run has started, also one that has left its process group. Only Linux allows that.
//!
//! Each program gets a [`Tag`] as its soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25. Unlike a process
//! group, a parent or an environment variable, a limit survives `setsid`, a double fork, `env -i` and a new process title.

use std::fmt;
use std::time::Duration;

/// A run's tags are its 12-digit id followed by 4 digits.
const RUN_IDS: std::ops::Range<u64> = 100_000_000_000..1_000_000_000_000;
const TAGS_PER_RUN: u64 = 10_000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Time for the commands of cancelled steps to be killed, so that they are not reported as daemons.
const CANCELLATION_DELAY: Duration = Duration::from_millis(300);

/// Marks the descendants of one `[[process]]`, or of all other commands of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(pub u64);

pub struct Descendant {
    pid: i32,
    name: String,
    tag: Tag,
    /// It has been sent SIGKILL, but has not ended yet.
    is_being_killed: bool,
}

impl fmt::Display for Descendant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` (pid {})", self.name, self.pid)
    }
}

/// The processes of one run. They are killed when this is dropped or hookproof dies.
pub struct Descendants {
    run_id: u64,
    #[cfg(target_os = "linux")]
    _cleanup_guard: hookproof_os::CleanupGuard,
}

impl Descendants {
    pub fn new() -> Self {
        let run_id = getrandom::u64()
            .map_or_else(|_| fastrand::u64(RUN_IDS), |seed| fastrand::Rng::with_seed(seed).u64(RUN_IDS));
        Self {
            run_id,
            #[cfg(target_os = "linux")]
            _cleanup_guard: hookproof_os::CleanupGuard::for_run(run_id),
        }
    }

    pub fn get_command_tag(&self) -> Tag {
        Tag(self.run_id * TAGS_PER_RUN)
    }

    pub fn get_process_tag(&self, process_index: usize) -> Tag {
        Tag(self.run_id * TAGS_PER_RUN + (process_index as u64 + 1).min(TAGS_PER_RUN - 1))
    }

    /// Whether a descendant listens on the TCP `port`. `None` if the platform cannot report that.
    pub fn owns_port(&self, port: u16) -> Option<bool> {
        system::is_any_listening(&self.list_running(), port)
    }

    /// The tag of the descendant that has a TCP connection from `local_port`.
    pub fn find_connection_owner(&self, local_port: u16) -> Option<Tag> {
        system::find_connection_owner(|| self.list_running(), local_port).map(|process| process.tag)
    }

    pub fn set_suspended(&self, tag: Tag, is_suspended: bool) {
        let processes = self.list_running().into_iter().filter(|process| process.tag == tag);
        processes.for_each(|process| system::set_suspended(process.pid, is_suspended));
    }

    /// Kills the descendants with `tag`, and waits up to `timeout` for them to exit.
    pub async fn kill_tagged(&self, tag: Tag, timeout: Duration) {
        self.kill_and_wait(|process| process.tag == tag, timeout).await;
    }

    /// Sends SIGTERM to the descendants with `tag`, and waits for them to exit.
    pub async fn terminate_tagged(&self, tag: Tag) {
        let list_tagged = || Vec::from_iter(self.list_running().into_iter().filter(|process| process.tag == tag));
        list_tagged().iter().for_each(|process| system::terminate(process.pid));
        while !list_tagged().is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Sends SIGTERM to the remaining descendants, and SIGKILL after `grace_period`. Returns each, and whether it
    /// exited.
    pub async fn stop_daemons(&self, grace_period: Duration) -> Vec<(Descendant, bool)> {
        let list_daemons =
            || Vec::from_iter(self.list_running().into_iter().filter(|process| !process.is_being_killed));
        if list_daemons().is_empty() {
            return Vec::new();
        }
        tokio::time::sleep(CANCELLATION_DELAY).await;
        let daemons = list_daemons();
        daemons.iter().for_each(|daemon| system::terminate(daemon.pid));
        let deadline = tokio::time::Instant::now() + grace_period;
        while !self.list_running().is_empty() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.kill_and_wait(|_| true, grace_period).await;
        let remaining_pids: Vec<_> = self.list_running().iter().map(|process| process.pid).collect();
        let with_exit_flag = |daemon: Descendant| {
            let has_exited = !remaining_pids.contains(&daemon.pid);
            (daemon, has_exited)
        };
        daemons.into_iter().map(with_exit_flag).collect()
    }

    /// Lists the processes again before each signal, because one may have forked and a pid may have been reused.
    async fn kill_and_wait(&self, predicate: impl Fn(&Descendant) -> bool, timeout: Duration) {
        let deadline = tokio::time::Instant::now() + timeout;
        while self.kill_matching(&predicate) > 0 && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn kill_matching(&self, predicate: impl Fn(&Descendant) -> bool) -> usize {
        let processes: Vec<_> = self.list_running().into_iter().filter(predicate).collect();
        processes.iter().for_each(|process| system::kill(process.pid));
        processes.len()
    }

    fn list_running(&self) -> Vec<Descendant> {
        system::list_processes(|tag| tag.0 / TAGS_PER_RUN == self.run_id)
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        self.kill_matching(|_| true);
    }
}

#[cfg(target_os = "linux")]
mod system {
    use nix::sys::signal::{self, Signal};
    use nix::unistd::Pid;
    use procfs::net::TcpState;
    use procfs::process::{LimitValue, Process};

    use super::{Descendant, Tag};
    use crate::proc_info;

    pub fn list_processes(is_match: impl Fn(Tag) -> bool) -> Vec<Descendant> {
        let read_process = |process: Process| {
            let LimitValue::Value(limit) = process.limits().ok()?.max_file_locks.soft_limit else { return None };
            let tag = Some(Tag(limit)).filter(|tag| is_match(*tag))?;
            let pending_signals = proc_info::read_status(process.pid).map_or(0, |status| status.shdpnd);
            let stat = process.stat().ok()?;
            let is_being_killed = pending_signals >> (Signal::SIGKILL as u32 - 1) & 1 == 1;
            // A process whose main thread has exited also shows as a zombie.
            let has_ended = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
            (!has_ended).then_some(Descendant { pid: stat.pid, name: stat.comm, tag, is_being_killed })
        };
        procfs::process::all_processes().into_iter().flatten().flatten().filter_map(read_process).collect()
    }

    pub fn is_any_listening(processes: &[Descendant], port: u16) -> Option<bool> {
        let inodes = proc_info::find_listener_inodes(port).ok()?;
        Some(processes.iter().any(|process| proc_info::holds_socket(process.pid, &inodes)))
    }

    pub fn find_connection_owner(
        list_processes: impl FnOnce() -> Vec<Descendant>,
        local_port: u16,
    ) -> Option<Descendant> {
        let inodes = proc_info::find_tcp_inodes(local_port, TcpState::Established).ok()?;
        list_processes().into_iter().find(|process| proc_info::holds_socket(process.pid, &inodes))
    }

    pub fn set_suspended(pid: i32, is_suspended: bool) {
        signal::kill(Pid::from_raw(pid), if is_suspended { Signal::SIGSTOP } else { Signal::SIGCONT }).ok();
    }

    pub fn terminate(pid: i32) {
        signal::kill(Pid::from_raw(pid), Signal::SIGTERM).ok();
    }

    pub fn kill(pid: i32) {
        signal::kill(Pid::from_raw(pid), Signal::SIGKILL).ok();
    }
}

/// No process is ever listed.
#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Descendant, Tag};

    pub fn list_processes(_: impl Fn(Tag) -> bool) -> Vec<Descendant> {
        Vec::new()
    }

    pub fn is_any_listening(_: &[Descendant], _: u16) -> Option<bool> {
        None
    }

    pub fn find_connection_owner(_: impl FnOnce() -> Vec<Descendant>, _: u16) -> Option<Descendant> {
        None
    }

    pub fn set_suspended(_: i32, _: bool) {}

    pub fn terminate(_: i32) {}

    pub fn kill(_: i32) {}
}
