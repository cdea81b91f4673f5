//! Starts and interrupts tracees, and handles their stops: clone, fork, exec, signal delivery and termination.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use hookproof_checks::history::WarpFailure;
use hookproof_checks::time::RunInstant;
use nix::libc::{self, c_int};
use nix::sys::ptrace;
use nix::unistd::Pid;
use tokio::sync::watch;

use super::super::idle::{ThreadMonitor, ThreadState};
use super::super::launch;
use super::super::process::Process;
use super::super::sys::{self, ResumeMode};
use super::super::timers::TimerKey;
use super::super::wait::{self, TimedWait};
use super::state::{JobState, Thread, Tracer};
use crate::proc_info;
use crate::warp::spawn::TracedChild;

/// Bounds one call of `handle_stops`, so that a busy producer cannot starve the supervisor's other work.
const MAX_STOP_BATCH_SIZE: usize = 64;
const SYSCALL_EXIT_SIGNAL: c_int = libc::SIGTRAP | 0x80;

impl Tracer {
    pub fn launch_program(&mut self, command: Command) -> io::Result<TracedChild> {
        let (id, mut child) = launch::spawn_stopped(command, self.filter.clone())?;
        if let Err(error) = self.register_program(id) {
            return child.kill().and(Err(error));
        }
        let (exit_sender, exit) = watch::channel(None);
        self.exit_senders.insert(id, exit_sender);
        Ok(TracedChild { id: child.id(), stdout: child.stdout.take(), stderr: child.stderr.take(), exit })
    }

    /// Fires the timers and ends the waits that are due at `now`. Returns whether there were any.
    pub fn expire_waits(&mut self, now: RunInstant, get_wakeup_time: impl Fn(&TimedWait) -> RunInstant) -> bool {
        let is_due = |thread: &Thread| thread.get_active_wait().is_some_and(|wait| get_wakeup_time(wait) <= now);
        let due_threads: Vec<_> = self.threads.iter().filter(|(_, thread)| is_due(thread)).map(|(id, _)| *id).collect();
        let mut has_expired = self.timers.fire_due(now);
        for id in due_threads {
            // Ending one wait may have ended another.
            let Some(thread) = self.threads.get_mut(&id).filter(|thread| is_due(thread)) else { continue };
            match thread.monitor.read_state() {
                ThreadState::Sleeping if ptrace::interrupt(id).is_ok() => {
                    thread.job_state = JobState::Running;
                    self.handle_stops_until(id);
                    has_expired = true;
                }
                ThreadState::Busy | ThreadState::Stopped => {}
                ThreadState::Sleeping | ThreadState::Exited => thread.wait = None,
            }
        }
        has_expired
    }

    /// Returns whether any thread had stopped.
    pub fn handle_stops(&mut self) -> bool {
        let stops = std::iter::from_fn(|| sys::wait_for_tracee(None, libc::WNOHANG)).take(MAX_STOP_BATCH_SIZE);
        stops.map(|(id, status)| self.handle_wait_status(id, status)).count() > 0
    }

    /// Handles stops until the thread `expected_id` stops or exits, which it must after being interrupted while
    /// sleeping.
    fn handle_stops_until(&mut self, expected_id: Pid) {
        while let Some((id, status)) = sys::wait_for_tracee(None, 0) {
            self.handle_wait_status(id, status);
            if id == expected_id
                || self.threads.get(&expected_id).is_none_or(|thread| thread.monitor.read_state().is_idle())
            {
                return;
            }
        }
    }

    fn handle_wait_status(&mut self, id: Pid, status: c_int) {
        if !libc::WIFSTOPPED(status) {
            return self.handle_exit(id, ExitStatus::from_raw(status));
        }
        // A child's first stop may be reported ahead of its parent's.
        self.register_thread(id);
        let mut mode = ResumeMode::Continue { signal: 0 };
        let stop = (status >> 16, libc::WSTOPSIG(status));
        if let Some(thread) = self.threads.get_mut(&id) {
            thread.job_state = match (stop, thread.job_state) {
                ((libc::PTRACE_EVENT_STOP, signal), _) if signal != libc::SIGTRAP => JobState::Stopped,
                ((libc::PTRACE_EVENT_SECCOMP, _), _) | (_, JobState::Running) => JobState::Running,
                (_, JobState::Stopped | JobState::Continued) => JobState::Continued,
            };
        }
        match stop {
            (libc::PTRACE_EVENT_SECCOMP, _) => {
                self.intercept_syscall(id);
                if self.threads.get(&id).is_some_and(|thread| thread.pending_output.is_some()) {
                    mode = ResumeMode::UntilSyscallExit;
                }
            }
            (0, SYSCALL_EXIT_SIGNAL) => _ = self.convert_output(id),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => _ = self.handle_interruption(id),
            (libc::PTRACE_EVENT_STOP, _) => mode = ResumeMode::Listen,
            (libc::PTRACE_EVENT_EXEC, _) => {
                let result = self.register_program(id);
                self.check_registration(id, result);
            }
            (0, signal) => {
                self.handle_interruption(id);
                mode = ResumeMode::Continue { signal };
            }
            _ => ptrace::getevent(id).into_iter().for_each(|child| self.register_thread(Pid::from_raw(child as i32))),
        }
        sys::resume_thread(id, mode);
        self.last_resumed = Some(id);
    }

    /// Handles an interruption by the tracer or by a signal, which may have occurred during a wait.
    fn handle_interruption(&mut self, id: Pid) -> Option<()> {
        let (mut registers, now) = (ptrace::getregs(id).ok()?, self.clock.now());
        let thread = self.threads.get_mut(&id)?;
        let process = self.processes.get(&thread.process)?;
        match thread.wait.take().filter(|wait| wait.is_interrupted_in(&registers)) {
            Some(wait) if wait.range.to <= now && thread.job_state == JobState::Running => {
                wait.write_timeout_result(process, &mut registers)
            }
            Some(wait) => {
                wait.write_remaining_time(process, now);
                (thread.wait, thread.interrupted_wait) = (Some(wait), Some(wait));
                return None;
            }
            None if wait::hide_interruption(&mut registers) => {}
            None => return None,
        }
        ptrace::setregs(id, registers).ok()
    }

    fn register_thread(&mut self, id: Pid) {
        if self.threads.contains_key(&id) {
            return;
        }
        let Ok(status) = proc_info::read_status(id.as_raw()) else { return };
        // A child can exit and be reaped before its parent's fork is reported.
        if status.tracerpid == 0 {
            return;
        }
        let process = Pid::from_raw(status.tgid);
        let mut result = self.add_thread(process, id);
        if process == id {
            let parent = self.processes.get(&Pid::from_raw(status.ppid));
            let has_socket_timeouts = parent.is_some_and(|parent| parent.has_socket_timeouts);
            result = result.and(Process::open(id, &self.vdso, false, self.warp_state.offset()).map(|mut child| {
                child.has_socket_timeouts = has_socket_timeouts;
                self.processes.insert(id, child);
            }));
        }
        self.check_registration(id, result);
    }

    /// Registers the process `id` after `execve`, when it has exactly one thread.
    fn register_program(&mut self, id: Pid) -> io::Result<()> {
        self.threads.retain(|_, thread| thread.process != id);
        self.timers.remove_matching(id, |timer| matches!(timer, TimerKey::Posix(..)));
        self.add_thread(id, id)?;
        self.processes.insert(id, Process::open(id, &self.vdso, true, self.warp_state.offset())?);
        Ok(())
    }

    fn add_thread(&mut self, process: Pid, id: Pid) -> io::Result<()> {
        let monitor = ThreadMonitor::open(process, id)?;
        let thread = Thread {
            process,
            monitor,
            wait: None,
            interrupted_wait: None,
            pending_output: None,
            short_wait_count: 0,
            job_state: JobState::Running,
        };
        self.threads.insert(id, thread);
        Ok(())
    }

    /// Records a failed `result` as a warp failure, unless the thread has been killed in the meantime.
    fn check_registration(&mut self, id: Pid, result: io::Result<()>) {
        let Err(error) = result else { return };
        let memory = procfs::process::Process::new(id.as_raw()).and_then(|process| process.statm());
        let has_memory = memory.is_ok_and(|memory| memory.size > 0);
        if has_memory || error.raw_os_error() == Some(libc::EMFILE) {
            self.record_failure(WarpFailure::Process(error.to_string()));
        }
    }

    fn handle_exit(&mut self, id: Pid, status: ExitStatus) {
        self.threads.remove(&id);
        self.processes.remove(&id);
        self.timers.remove_matching(id, |_| true);
        if let Some(exit_sender) = self.exit_senders.remove(&id) {
            exit_sender.send_replace(Some(status));
        }
    }
}
