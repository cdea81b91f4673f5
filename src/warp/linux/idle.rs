//! Detects idle threads from their scheduler state in `/proc`.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::unistd::Pid;

use super::sys;

/// The name of the supervisor thread, which `OwnThreads` excludes.
pub const THREAD_NAME: &str = "warp";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadState {
    Sleeping,
    /// Running, ready to run, or waiting for a disk.
    Busy,
    /// In a ptrace stop or a group stop, which `/proc` does not distinguish.
    Stopped,
    Exited,
}

impl ThreadState {
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Sleeping | Self::Exited)
    }
}

/// A thread's files under `/proc`, which are read at every step. procfs would reopen each and parse all its fields.
pub struct ThreadMonitor {
    stat: File,
    /// Absent if the process is not dumpable.
    syscall: Option<File>,
}

impl ThreadMonitor {
    pub fn open(process: impl Display, thread: impl Display) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{process}/task/{thread}/{name}"));
        Ok(Self { stat: open("stat")?, syscall: open("syscall").ok() })
    }

    pub fn read_state(&self) -> ThreadState {
        let mut prefix = [0; 48];
        let Ok(length) = self.stat.read_at(&mut prefix, 0) else { return ThreadState::Exited };
        // `ID (NAME) STATE`, where the name may hold brackets.
        let name_end = prefix[..length].iter().rposition(|byte| *byte == b')').unwrap_or(0);
        match prefix.get(name_end + 2) {
            Some(b'S') => ThreadState::Sleeping,
            Some(b't' | b'T') => ThreadState::Stopped,
            Some(b'Z' | b'X') => ThreadState::Exited,
            _ => ThreadState::Busy,
        }
    }

    /// Whether the thread is off the run queue.
    ///
    /// A thread enters the state `S` before it tests its wake-up condition, and can be preempted in between, as in
    /// `wait4`. The kernel answers a read of `syscall` only once the thread has blocked or has become runnable.
    pub fn is_descheduled(&self) -> bool {
        let mut prefix = [0; 7];
        !self.syscall.as_ref().is_some_and(|file| file.read_at(&mut prefix, 0).is_ok() && prefix == *b"running")
    }
}

/// hookproof's own threads. One is runnable while the receiver has unread bytes or a channel has an unread message.
#[derive(Default)]
pub struct OwnThreads {
    /// `None` for a supervisor's thread.
    threads: HashMap<Pid, Option<ThreadMonitor>>,
    /// The CPU time of the threads when they were last listed.
    listed_cpu_time: Option<Duration>,
}

impl OwnThreads {
    pub fn are_sleeping(&self) -> bool {
        self.threads.values().flatten().all(|monitor| monitor.read_state().is_idle() && monitor.is_descheduled())
    }

    pub fn read_cpu_time(&self) -> Duration {
        let workers = self.threads.iter().filter(|(_, monitor)| monitor.is_some());
        workers.filter_map(|(id, _)| sys::read_thread_cpu_time(*id)).sum()
    }

    /// Lists the threads again if any has run, as it may have started another. Returns their CPU time.
    pub fn refresh_list(&mut self) -> Duration {
        let cpu_time = self.read_cpu_time();
        if self.listed_cpu_time.replace(cpu_time) == Some(cpu_time) {
            return cpu_time;
        }
        let mut previous_threads = std::mem::take(&mut self.threads);
        // This runs before most jumps, and procfs would open the directory of every thread.
        for task in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
            let Some(id) = task.file_name().to_str().and_then(|id| id.parse().ok()).map(Pid::from_raw) else {
                continue;
            };
            let monitor = previous_threads.remove(&id).or_else(|| {
                let is_supervisor = std::fs::read_to_string(task.path().join("comm")).ok()?.trim_end() == THREAD_NAME;
                if is_supervisor { Some(None) } else { ThreadMonitor::open("self", id).ok().map(Some) }
            });
            self.threads.extend(monitor.map(|monitor| (id, monitor)));
        }
        cpu_time
    }
}
