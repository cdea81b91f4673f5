//! Decodes the system calls that involve time or a peer address.

use std::mem::offset_of;
use std::path::Path;
use std::time::Duration;

use nix::libc::{self, c_int, c_long, clockid_t, user_regs_struct};

use super::process::Unit::{Microseconds, Nanoseconds};
use super::process::{Process, RemoteTimePointer};
use super::timers::TimerId;
use super::vdso::parse_warped_clock;

pub const SYS_IO_PGETEVENTS: c_long = 333;
pub const SYS_FUTEX_WAIT: c_long = 455;
pub const FUTEX_OPERATION: u64 = 0x7f;
/// In `struct statx`, whose timestamps have the layout of a `timespec`. libc lacks the type on musl.
const STATX_ATIME_OFFSET: usize = 64;

/// A system call and its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    pub number: c_long,
    pub args: [u64; 6],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    After(Duration),
    /// An absolute time on this clock, including the warp offset.
    At(clockid_t, Duration),
}

/// What a system call returns to its caller when it times out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeoutResult {
    pub errno: c_int,
    /// Where the kernel writes the remaining time.
    pub remaining_time_pointer: Option<RemoteTimePointer>,
    /// What a sleep's `rem` held before the call. Only a sleep that a signal ends may change it.
    pub original_remaining_time: Option<[u8; 16]>,
    /// `select` clears its descriptor sets.
    pub clears_fd_sets: bool,
}

/// Real times in the output of a call, which are converted when it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeOutput {
    /// The address of the first of several consecutive file timestamps, and their count.
    FileTimestamps(RemoteTimePointer, usize),
    /// The address of a clock's reading.
    Clock(RemoteTimePointer),
    /// The address of the seconds since boot.
    Uptime(u64),
    /// The return value counts clock ticks.
    ClockTicks,
}

#[derive(Debug, PartialEq, Eq)]
pub enum DecodedSyscall {
    /// The kernel resumes the wait that was last interrupted.
    RestartWait,
    Output(TimeOutput),
    /// A file's access time and modification time. `None` stands for one that is not given explicitly.
    SetFileTimestamps([Option<Duration>; 2]),
    /// Reads the named clock, which follows real time.
    UnwarpedClock(&'static str),
    /// Opens `/proc/uptime`.
    OpenUptime,
    SendDatagram {
        address: u64,
        length: u64,
    },
    Wait(Timeout, TimeoutResult),
    /// `new` and `old` each point to an interval followed by an initial expiry.
    SetTimer {
        timer: TimerId,
        is_absolute: bool,
        new: RemoteTimePointer,
        old: RemoteTimePointer,
    },
    GetTimer(TimerId, RemoteTimePointer),
    Alarm(Duration),
    DeleteTimer(TimerId),
    ReadSeconds {
        address: u64,
    },
    SetSocketTimeout,
    Connect {
        fd: u64,
        address: u64,
        length: u64,
    },
    Listen {
        fd: u64,
    },
    /// Fails with `ENOSYS`. Programs have a fallback for kernels that lack this call, and the fallback can be warped.
    Blocked,
    /// The named wait follows real time, and cannot be warped.
    Unsupported(&'static str),
    Ignored,
}

impl Syscall {
    pub fn from_registers(registers: &user_regs_struct) -> Self {
        let user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = *registers;
        Self { number: orig_rax.cast_signed(), args: [rdi, rsi, rdx, r10, r8, r9] }
    }

    /// Returns `None` if an argument cannot be read, or is one that the kernel handles alone.
    pub fn decode(self, process: &Process) -> Option<DecodedSyscall> {
        let args = self.args;
        let timespec_arg = |index: usize| RemoteTimePointer(args[index], Nanoseconds);
        let read_timeout = |pointer| process.read_time(pointer).map(Timeout::After);
        let decode_milliseconds =
            |index: usize| Some(Timeout::After(Duration::from_millis((args[index] as i32).try_into().ok()?)));
        let success = TimeoutResult::default();
        let fail_with = |errno| TimeoutResult { errno, ..success };
        let with_remaining_time = |pointer| TimeoutResult { remaining_time_pointer: Some(pointer), ..success };
        let decode_sleep = |request, remaining: RemoteTimePointer| {
            let mut bytes = [0; 16];
            let original_remaining_time = process.read(remaining.0, &mut bytes).ok().map(|()| bytes);
            let result = TimeoutResult { original_remaining_time, ..with_remaining_time(remaining) };
            Some(DecodedSyscall::Wait(read_timeout(request)?, result))
        };
        let decode_select = |pointer| {
            Some(DecodedSyscall::Wait(
                Timeout::After(process.read_unnormalized_time(pointer)?),
                TimeoutResult { clears_fd_sets: true, ..with_remaining_time(pointer) },
            ))
        };
        let set_timer = |timer| DecodedSyscall::SetTimer {
            timer,
            is_absolute: args[1] & 1 != 0,
            new: timespec_arg(2),
            old: timespec_arg(3),
        };
        let read_timestamps = |index: usize, offset: usize, count| {
            let first = RemoteTimePointer(args[index].wrapping_add(offset as u64), Nanoseconds);
            DecodedSyscall::Output(TimeOutput::FileTimestamps(first, count))
        };
        let set_timestamps = |first: RemoteTimePointer| {
            DecodedSyscall::SetFileTimestamps([first, first.next()].map(|address| process.read_time(address)))
        };

        Some(match self.number {
            libc::SYS_restart_syscall => DecodedSyscall::RestartWait,
            libc::SYS_nanosleep => decode_sleep(timespec_arg(0), timespec_arg(1))?,
            libc::SYS_clock_nanosleep => match (parse_warped_clock(args[0])?, args[1] as c_int & libc::TIMER_ABSTIME) {
                (_, 0) => decode_sleep(timespec_arg(2), timespec_arg(3))?,
                (clock, _) => DecodedSyscall::Wait(Timeout::At(clock, process.read_time(timespec_arg(2))?), success),
            },
            libc::SYS_poll => DecodedSyscall::Wait(decode_milliseconds(2)?, success),
            libc::SYS_ppoll => {
                DecodedSyscall::Wait(read_timeout(timespec_arg(2))?, with_remaining_time(timespec_arg(2)))
            }
            libc::SYS_select => decode_select(RemoteTimePointer(args[4], Microseconds))?,
            libc::SYS_pselect6 => decode_select(timespec_arg(4))?,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => DecodedSyscall::Wait(decode_milliseconds(3)?, success),
            libc::SYS_epoll_pwait2 => DecodedSyscall::Wait(read_timeout(timespec_arg(3))?, success),
            libc::SYS_io_getevents | SYS_IO_PGETEVENTS => DecodedSyscall::Wait(read_timeout(timespec_arg(4))?, success),
            libc::SYS_rt_sigtimedwait => DecodedSyscall::Wait(read_timeout(timespec_arg(2))?, fail_with(libc::EAGAIN)),
            libc::SYS_semtimedop => DecodedSyscall::Wait(read_timeout(timespec_arg(3))?, fail_with(libc::EAGAIN)),
            libc::SYS_futex => match (args[1] & FUTEX_OPERATION) as c_int {
                libc::FUTEX_WAIT => DecodedSyscall::Wait(read_timeout(timespec_arg(3))?, fail_with(libc::ETIMEDOUT)),
                libc::FUTEX_WAIT_BITSET => {
                    let is_realtime = args[1] as c_int & libc::FUTEX_CLOCK_REALTIME != 0;
                    let clock = if is_realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
                    DecodedSyscall::Wait(
                        Timeout::At(clock, process.read_time(timespec_arg(3))?),
                        fail_with(libc::ETIMEDOUT),
                    )
                }
                _ => DecodedSyscall::Unsupported("a priority-inheritance futex"),
            },

            libc::SYS_timerfd_settime => set_timer(TimerId::Descriptor(args[0])),
            libc::SYS_timer_settime => set_timer(TimerId::Posix(args[0])),
            libc::SYS_timerfd_gettime => DecodedSyscall::GetTimer(TimerId::Descriptor(args[0]), timespec_arg(1)),
            libc::SYS_timer_gettime => DecodedSyscall::GetTimer(TimerId::Posix(args[0]), timespec_arg(1)),
            libc::SYS_getitimer if args[0] as c_int == libc::ITIMER_REAL => {
                DecodedSyscall::GetTimer(TimerId::Alarm, RemoteTimePointer(args[1], Microseconds))
            }
            libc::SYS_timer_delete => DecodedSyscall::DeleteTimer(TimerId::Posix(args[0])),
            libc::SYS_setitimer if args[0] as c_int == libc::ITIMER_REAL => DecodedSyscall::SetTimer {
                timer: TimerId::Alarm,
                is_absolute: false,
                new: RemoteTimePointer(args[1], Microseconds),
                old: RemoteTimePointer(args[2], Microseconds),
            },
            libc::SYS_alarm => DecodedSyscall::Alarm(Duration::from_secs((args[0] as u32).into())),

            libc::SYS_clock_gettime => {
                parse_warped_clock(args[0]).map(|_| DecodedSyscall::Output(TimeOutput::Clock(timespec_arg(1))))?
            }
            libc::SYS_gettimeofday => {
                DecodedSyscall::Output(TimeOutput::Clock(RemoteTimePointer(args[0], Microseconds)))
            }
            libc::SYS_time => DecodedSyscall::ReadSeconds { address: args[0] },

            libc::SYS_times => DecodedSyscall::Output(TimeOutput::ClockTicks),
            libc::SYS_sysinfo => DecodedSyscall::Output(TimeOutput::Uptime(args[0])),
            libc::SYS_adjtimex | libc::SYS_clock_adjtime => DecodedSyscall::UnwarpedClock("the result of adjtimex"),
            libc::SYS_open => is_uptime_path(process, libc::AT_FDCWD, args[0]).then_some(DecodedSyscall::OpenUptime)?,
            libc::SYS_openat => {
                is_uptime_path(process, args[0] as c_int, args[1]).then_some(DecodedSyscall::OpenUptime)?
            }

            libc::SYS_stat | libc::SYS_lstat | libc::SYS_fstat => {
                read_timestamps(1, offset_of!(libc::stat, st_atime), 3)
            }
            libc::SYS_newfstatat => read_timestamps(2, offset_of!(libc::stat, st_atime), 3),
            libc::SYS_statx => read_timestamps(4, STATX_ATIME_OFFSET, 4),
            libc::SYS_utimensat => set_timestamps(timespec_arg(2)),
            libc::SYS_utimes => set_timestamps(RemoteTimePointer(args[1], Microseconds)),
            libc::SYS_futimesat => set_timestamps(RemoteTimePointer(args[2], Microseconds)),
            libc::SYS_utime => DecodedSyscall::SetFileTimestamps(
                [0, 8].map(|offset| process.read_word(args[1].wrapping_add(offset)).map(Duration::from_secs)),
            ),

            libc::SYS_setsockopt if args[2] as c_int == libc::SO_RCVTIMEO => DecodedSyscall::SetSocketTimeout,
            libc::SYS_setsockopt | libc::SYS_ioctl => DecodedSyscall::UnwarpedClock("a socket's packet timestamp"),
            libc::SYS_sendto => DecodedSyscall::SendDatagram { address: args[4], length: args[5] },
            // A `msghdr` starts with the address and its 32-bit length.
            libc::SYS_sendmsg | libc::SYS_sendmmsg => DecodedSyscall::SendDatagram {
                address: process.read_word(args[1]).filter(|address| *address != 0)?,
                length: (process.read_word(args[1].wrapping_add(8))? as u32).into(),
            },
            libc::SYS_connect => DecodedSyscall::Connect { fd: args[0], address: args[1], length: args[2] },
            libc::SYS_listen => DecodedSyscall::Listen { fd: args[0] },
            libc::SYS_io_uring_setup | libc::SYS_futex_waitv | SYS_FUTEX_WAIT => DecodedSyscall::Blocked,
            libc::SYS_recvmmsg => DecodedSyscall::Unsupported("recvmmsg"),
            libc::SYS_mq_timedsend | libc::SYS_mq_timedreceive => DecodedSyscall::Unsupported("a POSIX message queue"),
            _ => DecodedSyscall::Ignored,
        })
    }
}

fn is_uptime_path(process: &Process, directory_fd: c_int, address: u64) -> bool {
    let Some(path) = process.read_short_path(address).filter(|path| path.ends_with("uptime")) else { return false };
    let directory = if directory_fd == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{directory_fd}") };
    let path = Path::new(&format!("/proc/{}/{directory}", process.id)).join(path);
    path.canonicalize().is_ok_and(|path| path == Path::new("/proc/uptime"))
}
