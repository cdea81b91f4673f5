//! Handles the system calls that the seccomp filter stops.

use std::time::Duration;

use hookproof_checks::history::WarpFailure;
use hookproof_checks::time::{RunInstant, TimeRange};
use nix::libc::{self, clockid_t};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::super::peers::Peer;
use super::super::process::{Process, RemoteTimePointer};
use super::super::sys;
use super::super::syscalls::{DecodedSyscall, Syscall, TimeOutput, Timeout, TimeoutResult};
use super::super::timers::{Timer, TimerId, TimerKey, TimerNotification};
use super::super::wait::TimedWait;
use super::state::Tracer;

/// A shorter wait is usually part of active work, so it counts as a poller's tick only once the thread has made
/// `MIN_CONSECUTIVE_SHORT_WAITS` of them.
const SHORT_WAIT_THRESHOLD: Duration = Duration::from_millis(40);
const MIN_CONSECUTIVE_SHORT_WAITS: usize = 8;
/// The unit of `times`, which is fixed on x86-64.
const CLOCK_TICK: Duration = Duration::from_millis(10);

impl Tracer {
    pub(super) fn intercept_syscall(&mut self, id: Pid) -> Option<()> {
        let mut registers = ptrace::getregs(id).ok()?;
        registers.rax = self.emulate_syscall(id, Syscall::from_registers(&registers))?.cast_unsigned();
        // For an invalid system call number, the kernel skips the call and returns `rax`.
        registers.orig_rax = u64::MAX;
        ptrace::setregs(id, registers).ok()
    }

    /// Converts the real times in the output of the call that has just returned.
    pub(super) fn convert_output(&mut self, id: Pid) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let (output, process) = (thread.pending_output.take()?, self.processes.get(&thread.process)?);
        let mut registers = ptrace::getregs(id).ok().filter(|registers| registers.rax.cast_signed() >= 0)?;
        match output {
            TimeOutput::FileTimestamps(initial, count) => {
                for address in std::iter::successors(Some(initial), |address| Some(address.next())).take(count) {
                    if let Some(time) =
                        process.read_time(address).and_then(|time| self.file_clock.convert_timestamp(time))
                    {
                        process.write_time(address, time);
                    }
                }
                Some(())
            }
            TimeOutput::Clock(address) => {
                process.write_time(address, process.read_time(address)? + self.warp_state.offset()).then_some(())
            }
            TimeOutput::Uptime(address) => {
                // The kernel rounds up too.
                let seconds = self.read_clock(libc::CLOCK_BOOTTIME)?.as_secs() + 1;
                process.write(address, &seconds.to_le_bytes()).ok()
            }
            TimeOutput::ClockTicks => {
                registers.rax += self.warp_state.offset().div_duration_f64(CLOCK_TICK) as u64;
                ptrace::setregs(id, registers).ok()
            }
        }
    }

    /// Returns the result of `syscall` if it is emulated, or `None` if the kernel should run it.
    fn emulate_syscall(&mut self, id: Pid, syscall: Syscall) -> Option<i64> {
        let owner = self.threads.get(&id)?.process;
        let (process, now) = (self.processes.get(&owner)?, self.clock.now());
        match syscall.decode(process).unwrap_or(DecodedSyscall::Ignored) {
            DecodedSyscall::Wait(timeout, timeout_result) => {
                return self.begin_wait(id, syscall, timeout, timeout_result);
            }
            DecodedSyscall::SetTimer { timer, is_absolute, new, old } => {
                return self.set_timer(owner, timer, is_absolute, new, old);
            }
            DecodedSyscall::GetTimer(timer, address) => {
                // The kernel knows of any other timer that it is disarmed, or does not exist.
                let key = TimerKey::from_id(owner, timer)?;
                let timer = self.timers.get(key);
                if timer.is_some() || matches!(key, TimerKey::Timerfd(_)) {
                    return write_timer_setting(process, address, timer, now).then_some(0);
                }
            }
            DecodedSyscall::Alarm(delay) => {
                let (expires_at, notification) = (now + delay, TimerNotification::Alarm);
                let timer = Timer { process: owner, expires_at, interval: Duration::ZERO, notification };
                let old = self.timers.set(TimerKey::Alarm(owner), (!delay.is_zero()).then_some(timer));
                return Some(old.map_or(0, |old| old.get_remaining_time(now).as_secs_f64().round().max(1.0) as i64));
            }
            DecodedSyscall::ReadSeconds { address } => {
                let seconds = self.read_clock(libc::CLOCK_REALTIME)?.as_secs().cast_signed();
                return (address == 0 || process.write(address, &seconds.to_le_bytes()).is_ok()).then_some(seconds);
            }
            DecodedSyscall::Blocked => return Some((-libc::ENOSYS).into()),
            DecodedSyscall::DeleteTimer(timer) => _ = self.timers.set(TimerKey::from_id(owner, timer)?, None),
            DecodedSyscall::SetSocketTimeout => self.processes.get_mut(&owner)?.has_socket_timeouts = true,
            DecodedSyscall::Listen { fd } => self.peers.record_listener(owner, fd),
            DecodedSyscall::Connect { fd, address, length } => {
                let peer = self.peers.classify_connect(process, fd, address, length, &self.processes);
                self.record_peer(peer);
            }
            DecodedSyscall::SendDatagram { address, length } => {
                let peer = self.peers.classify_send(process, address, length, &self.processes);
                self.record_peer(peer);
            }
            DecodedSyscall::RestartWait => {
                let thread = self.threads.get_mut(&id)?;
                thread.wait = thread.interrupted_wait;
            }
            DecodedSyscall::SetFileTimestamps(timestamps) => {
                timestamps.into_iter().flatten().for_each(|time| self.file_clock.record_explicit_timestamp(time));
            }
            DecodedSyscall::UnwarpedClock(name) => self.record_failure(WarpFailure::Clock(name.into())),
            // Before the first jump, warped time equals real time.
            DecodedSyscall::Output(_) | DecodedSyscall::OpenUptime if self.warp_state.offset().is_zero() => {}
            DecodedSyscall::Output(output) => self.threads.get_mut(&id)?.pending_output = Some(output),
            DecodedSyscall::OpenUptime => self.record_failure(WarpFailure::Clock("/proc/uptime".into())),
            DecodedSyscall::Unsupported(name) => self.record_failure(WarpFailure::Timer(name.into())),
            DecodedSyscall::Ignored => self.threads.get_mut(&id)?.wait = None,
        }
        None
    }

    fn record_peer(&self, peer: Peer) {
        match peer {
            Peer::Receiver => {
                self.status.lock().has_reached_receiver = true;
                self.clock.mark_activity();
            }
            Peer::Unsupervised(address) => self.record_failure(WarpFailure::Peer(address)),
            Peer::Ignored => {}
        }
    }

    fn begin_wait(
        &mut self,
        id: Pid,
        syscall: Syscall,
        timeout: Timeout,
        timeout_result: TimeoutResult,
    ) -> Option<i64> {
        let range = TimeRange { from: self.clock.now(), to: self.get_deadline(timeout)? };
        let thread = self.threads.get_mut(&id)?;
        thread.short_wait_count =
            if range.length() < SHORT_WAIT_THRESHOLD { thread.short_wait_count.saturating_add(1) } else { 0 };
        thread.interrupted_wait = None;
        let is_tick = !(1..MIN_CONSECUTIVE_SHORT_WAITS).contains(&thread.short_wait_count);
        // The kernel ends a zero timeout immediately, but not an absolute deadline that has passed only in warped time.
        thread.wait = (timeout != Timeout::After(Duration::ZERO)).then_some(TimedWait {
            syscall,
            range,
            timeout_result,
            is_tick,
            context_switch_count: None,
        });
        None
    }

    fn set_timer(
        &mut self,
        owner: Pid,
        id: TimerId,
        is_absolute: bool,
        new: RemoteTimePointer,
        old: RemoteTimePointer,
    ) -> Option<i64> {
        let process = self.processes.get(&owner)?;
        let (interval, initial) = match id {
            TimerId::Alarm if new.0 == 0 => (Duration::ZERO, Duration::ZERO),
            _ => (process.read_time(new)?, process.read_time(new.next())?),
        };
        let (key, notification, clock) = match TimerNotification::take_over(owner, id) {
            Ok(timer) => timer?,
            Err(error) => {
                self.record_failure(WarpFailure::Timer(format!("a timer that can't be inspected ({error})")));
                return None;
            }
        };
        let expires_at =
            self.get_deadline(if is_absolute { Timeout::At(clock, initial) } else { Timeout::After(initial) })?;
        let timer = Timer { process: owner, expires_at, interval, notification };
        let previous = self.timers.set(key, (!initial.is_zero()).then_some(timer));
        let is_written = old.0 == 0 || write_timer_setting(process, old, previous, self.clock.now());
        Some(if is_written { 0 } else { (-libc::EFAULT).into() })
    }

    fn read_clock(&self, clock: clockid_t) -> Option<Duration> {
        Some(sys::read_clock(clock)? + self.warp_state.offset())
    }

    /// The deadline is never early: the run's clock is read last, and the margin covers its rounding to microseconds.
    fn get_deadline(&self, timeout: Timeout) -> Option<RunInstant> {
        let length = match timeout {
            Timeout::After(length) => length,
            Timeout::At(clock, time) => time.saturating_sub(self.read_clock(clock)?),
        };
        Some(self.clock.now() + (length + Duration::from_micros(2)))
    }
}

/// Writes the interval and then the remaining time of `timer`. Returns false for an invalid `address`.
fn write_timer_setting(process: &Process, address: RemoteTimePointer, timer: Option<Timer>, now: RunInstant) -> bool {
    let (interval, remaining) = timer.map(|timer| (timer.interval, timer.get_remaining_time(now))).unwrap_or_default();
    process.write_time(address, interval) && process.write_time(address.next(), remaining)
}
