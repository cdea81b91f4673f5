//! A thread's timed wait, and how it is ended early.
//!
//! The system call's arguments are not modified, so the kernel's own timeout can only be late. At the warped deadline
//! the thread is interrupted, and the result is replaced by the call's normal timeout result. No wake-up is spurious.

use std::time::Duration;

use hookproof_checks::time::{RunInstant, TimeRange};
use nix::libc::{self, user_regs_struct};
use nix::unistd::Pid;

use super::process::{Process, find_field};
use super::sys;
use super::syscalls::{Syscall, TimeoutResult};

/// The kernel-internal `ERESTART*` results of a system call that will be restarted.
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
/// `ERESTARTNOHAND`: restart the call, or fail with `EINTR` if a signal handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;

/// System call exits are not traced, so the thread may already have left this wait.
#[derive(Clone, Copy, Debug)]
pub struct TimedWait {
    pub syscall: Syscall,
    pub range: TimeRange,
    pub timeout_result: TimeoutResult,
    /// The wait may be coalesced, and so end late.
    pub is_tick: bool,
    /// For a read under `SO_RCVTIMEO`: the thread's voluntary context switches, which distinguish consecutive reads.
    pub context_switch_count: Option<u64>,
}

impl TimedWait {
    /// Whether `registers` show that the thread was interrupted in this system call.
    pub fn is_interrupted_in(&self, registers: &user_regs_struct) -> bool {
        let (syscall, result) = (Syscall::from_registers(registers), registers.rax.cast_signed());
        syscall.args == self.syscall.args
            && [self.syscall.number, libc::SYS_restart_syscall].contains(&syscall.number)
            && (RESTART_CODES.contains(&result) || result == -i64::from(libc::EINTR))
    }

    pub fn write_timeout_result(&self, process: &Process, registers: &mut user_regs_struct) {
        match self.timeout_result.remaining_time_pointer.zip(self.timeout_result.original_remaining_time) {
            // The kernel wrote it when the tracer interrupted the sleep.
            Some((pointer, original)) => _ = process.write(pointer.0, &original),
            None => self.write_remaining_time(process, self.range.to),
        }
        if self.timeout_result.clears_fd_sets {
            let [count, sets @ .., _, _] = self.syscall.args;
            let empty = vec![0; usize::from(count as u16).div_ceil(64) * 8];
            sets.into_iter().for_each(|set| _ = process.write(set, &empty));
        }
        registers.rax = i64::from(-self.timeout_result.errno).cast_unsigned();
    }

    /// Overwrites the remaining time, from which the kernel has subtracted only real time.
    pub fn write_remaining_time(&self, process: &Process, now: RunInstant) {
        if let Some(pointer) = self.timeout_result.remaining_time_pointer {
            process.write_time(pointer, self.range.to - now);
        }
    }

    /// Returns the wait of `thread` if it is blocked reading a socket with `SO_RCVTIMEO`. Tracing every read would be
    /// too slow.
    pub fn from_socket_read(process: &Process, thread: Pid, previous: Option<Self>, now: RunInstant) -> Option<Self> {
        const READ_SYSCALLS: [i64; 6] = [
            libc::SYS_read,
            libc::SYS_readv,
            libc::SYS_recvfrom,
            libc::SYS_recvmsg,
            libc::SYS_accept,
            libc::SYS_accept4,
        ];
        // This runs for each thread before a jump, and procfs would parse all of `status` for one field.
        let read_proc_file = |file: &str| {
            std::fs::read(format!("/proc/{thread}/task/{thread}/{file}")).ok().map(String::from_utf8_lossy_owned)
        };
        let line = read_proc_file("syscall")?;
        let mut words = line.split(' ');
        let number = words.next()?.parse().ok().filter(|number| READ_SYSCALLS.contains(number))?;
        let args: Option<Vec<_>> = words.take(6).map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect();
        let syscall = Syscall { number, args: args?.try_into().ok()? };
        let context_switch_count = find_field(&read_proc_file("status")?, "voluntary_ctxt_switches")?.parse().ok();
        if previous.is_some_and(|previous| {
            previous.syscall == syscall && previous.context_switch_count == context_switch_count
        }) {
            return previous;
        }
        let timeout: Duration =
            socket2::Socket::from(sys::duplicate_fd(process.id, syscall.args[0]).ok()?).read_timeout().ok()??;
        let timeout_result = TimeoutResult { errno: libc::EAGAIN, ..TimeoutResult::default() };
        Some(Self {
            syscall,
            range: TimeRange { from: now, to: now + timeout },
            timeout_result,
            is_tick: true,
            context_switch_count,
        })
    }
}

/// Some system calls fail with `EINTR` on a ptrace stop. Makes them restart, and returns whether `registers` changed.
pub fn hide_interruption(registers: &mut user_regs_struct) -> bool {
    let is_interrupted =
        registers.orig_rax.cast_signed() >= 0 && registers.rax.cast_signed() == -i64::from(libc::EINTR);
    if is_interrupted {
        registers.rax = RESTART_UNLESS_HANDLED.cast_unsigned();
    }
    is_interrupted
}
