//! The supervised processes and threads, and what each is waiting for.

use std::collections::HashMap;
use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use hookproof_checks::history::WarpFailure;
use hookproof_checks::time::RunInstant;
use nix::unistd::Pid;
use seccompiler::BpfProgram;
use tokio::sync::watch;

use super::super::file_clock::FileClock;
use super::super::filter;
use super::super::idle::{ThreadMonitor, ThreadState};
use super::super::peers::PeerClassifier;
use super::super::process::Process;
use super::super::syscalls::TimeOutput;
use super::super::timers::Timers;
use super::super::vdso::PatchedVdso;
use super::super::wait::TimedWait;
use crate::clock::{Clock, WarpState};
use crate::warp::status::SharedStatus;

pub struct Tracer {
    pub(super) clock: Clock,
    pub(super) warp_state: Arc<WarpState>,
    pub(super) status: SharedStatus,
    pub(super) filter: Arc<BpfProgram>,
    pub(super) vdso: PatchedVdso,
    pub(super) processes: HashMap<Pid, Process>,
    pub(super) threads: HashMap<Pid, Thread>,
    pub(super) last_resumed: Option<Pid>,
    pub(super) timers: Timers,
    pub(super) file_clock: FileClock,
    pub(super) peers: PeerClassifier,
    /// The exit status channel of each process that `launch_program` started.
    pub(super) exit_senders: HashMap<Pid, watch::Sender<Option<ExitStatus>>>,
    /// The total CPU time of all processes at the last `find_socket_waits` scan.
    socket_scan_cpu_time: Duration,
}

pub(super) struct Thread {
    pub(super) process: Pid,
    pub(super) monitor: ThreadMonitor,
    pub(super) wait: Option<TimedWait>,
    /// The wait that `restart_syscall` would resume. A second signal may come before it, and clears `wait`.
    pub(super) interrupted_wait: Option<TimedWait>,
    /// What to convert when the current call returns.
    pub(super) pending_output: Option<TimeOutput>,
    /// The number of consecutive waits shorter than `SHORT_WAIT_THRESHOLD`.
    pub(super) short_wait_count: usize,
    pub(super) job_state: JobState,
}

/// A thread's state in job control, which SIGSTOP and SIGCONT change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JobState {
    Running,
    /// In a group stop. Its wait may pass its deadline, but cannot end.
    Stopped,
    /// Continued, but not yet back in its wait. The kernel restarts the call, so that an event that came meanwhile takes
    /// precedence over the timeout.
    Continued,
}

impl Thread {
    /// The wait that ends at its deadline.
    pub(super) fn get_active_wait(&self) -> Option<&TimedWait> {
        self.wait.as_ref().filter(|_| self.job_state != JobState::Stopped)
    }

    fn is_idle(&self) -> bool {
        let state = self.monitor.read_state();
        state.is_idle() || state == ThreadState::Stopped && self.job_state == JobState::Stopped
    }
}

impl Tracer {
    pub fn new(
        clock: Clock,
        warp_state: Arc<WarpState>,
        receiver_ports: Vec<u16>,
        status: SharedStatus,
    ) -> io::Result<Self> {
        Ok(Self {
            clock,
            warp_state,
            status: status.clone(),
            filter: Arc::new(filter::compile_filter().map_err(io::Error::other)?),
            vdso: PatchedVdso::from_current_process()?,
            processes: HashMap::new(),
            threads: HashMap::new(),
            last_resumed: None,
            timers: Timers::default(),
            file_clock: FileClock::default(),
            peers: PeerClassifier::new(receiver_ports, status),
            exit_senders: HashMap::new(),
            socket_scan_cpu_time: Duration::ZERO,
        })
    }

    pub fn get_next_deadline(&self, get_wakeup_time: impl Fn(&TimedWait) -> RunInstant) -> Option<RunInstant> {
        self.threads
            .values()
            .filter_map(Thread::get_active_wait)
            .map(get_wakeup_time)
            .chain(self.timers.get_next_expiry())
            .min()
    }

    pub fn is_sleeping(&self) -> bool {
        // Check the last resumed thread first, as it is the most likely to be running.
        self.last_resumed.and_then(|id| self.threads.get(&id)).is_none_or(Thread::is_idle)
            && self.threads.values().all(Thread::is_idle)
    }

    pub fn is_descheduled(&self) -> bool {
        self.threads.values().all(|thread| thread.monitor.is_descheduled())
    }

    pub fn read_cpu_time(&self) -> Duration {
        self.processes.values().map(Process::read_cpu_time).sum()
    }

    /// Finds the threads that sleep in a read with a timeout.
    pub fn find_socket_waits(&mut self, cpu_time: Duration) {
        if std::mem::replace(&mut self.socket_scan_cpu_time, cpu_time) == cpu_time {
            return;
        }
        let now = self.clock.now();
        for (&id, thread) in &mut self.threads {
            if let Some(process) = self.processes.get(&thread.process).filter(|process| process.has_socket_timeouts)
                && thread.job_state != JobState::Stopped
            {
                thread.wait = TimedWait::from_socket_read(process, id, thread.wait, now).or(thread.wait);
            }
        }
    }

    pub fn set_offset(&mut self, offset: Duration) {
        self.file_clock.record_offset(FileClock::read_coarse_time(), offset);
        // This fails only for a process that is exiting.
        self.processes.values().for_each(|process| _ = process.set_offset(offset));
    }

    pub fn record_failure(&self, failure: WarpFailure) {
        self.status.record_failure(failure);
    }

    pub fn has_failed(&self) -> bool {
        self.status.lock().warp.failure.is_some()
    }

    pub fn record_timing_error(&self, fraction: f64) {
        let error = &mut self.status.lock().warp.error;
        *error = error.max(fraction.min(1.0));
    }
}
