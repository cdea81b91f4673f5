//! The seccomp filter: which system calls stop a thread for the supervisor. All others run at full speed.

use nix::libc::{self, c_long};
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule, TargetArch};

use super::syscalls::{FUTEX_OPERATION, SYS_FUTEX_WAIT, SYS_IO_PGETEVENTS};
use super::vdso::FILTER_BYPASS_MAGIC;

const ALWAYS_TRACED_SYSCALLS: [c_long; 35] = [
    libc::SYS_restart_syscall,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
    libc::SYS_utimensat,
    libc::SYS_times,
    libc::SYS_sysinfo,
    libc::SYS_adjtimex,
    libc::SYS_clock_adjtime,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_alarm,
    libc::SYS_getitimer,
    libc::SYS_setitimer,
    libc::SYS_timer_gettime,
    libc::SYS_timer_settime,
    libc::SYS_timer_delete,
    libc::SYS_timerfd_gettime,
    libc::SYS_timerfd_settime,
    libc::SYS_gettimeofday,
    libc::SYS_time,
    libc::SYS_connect,
    libc::SYS_listen,
    libc::SYS_io_uring_setup,
    libc::SYS_futex_waitv,
    SYS_FUTEX_WAIT,
    SYS_IO_PGETEVENTS,
    libc::SYS_io_getevents,
];

/// System calls, each with the argument index of its pointer to a timeout or to a peer address.
const POINTER_SYSCALLS: [(c_long, u8); 10] = [
    (libc::SYS_sendto, 4),
    (libc::SYS_select, 4),
    (libc::SYS_pselect6, 4),
    (libc::SYS_ppoll, 2),
    (libc::SYS_epoll_pwait2, 3),
    (libc::SYS_rt_sigtimedwait, 2),
    (libc::SYS_semtimedop, 3),
    (libc::SYS_recvmmsg, 4),
    (libc::SYS_mq_timedsend, 4),
    (libc::SYS_mq_timedreceive, 4),
];

/// System calls, each with the argument index of its timeout in milliseconds.
const MILLISECOND_TIMEOUT_SYSCALLS: [(c_long, u8); 3] =
    [(libc::SYS_poll, 2), (libc::SYS_epoll_wait, 3), (libc::SYS_epoll_pwait, 3)];

/// `SO_TIMESTAMP`, `SO_TIMESTAMPNS` and `SO_TIMESTAMPING`, in their old and new numbers.
const TIMESTAMP_OPTIONS: [i32; 6] = [29, 35, 37, 63, 64, 65];
/// `SIOCGSTAMP` and `SIOCGSTAMPNS`, likewise.
const TIMESTAMP_IOCTLS: [u64; 4] = [0x8906, 0x8907, 0x8010_8906, 0x8010_8907];

/// Other futex operations use the timeout argument for a different value.
const TIMED_FUTEXES: [i32; 5] =
    [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI, libc::FUTEX_LOCK_PI2, libc::FUTEX_WAIT_REQUEUE_PI];

pub fn compile_filter() -> Result<BpfProgram, BackendError> {
    let build_rule = |conditions: &[_]| {
        let conditions =
            conditions.iter().cloned().map(|(index, size, op, value)| SeccompCondition::new(index, size, op, value));
        SeccompRule::new(conditions.collect::<Result<_, _>>()?)
    };
    let mut rules = Vec::from(ALWAYS_TRACED_SYSCALLS.map(|number| (number, Vec::new())));
    for (number, index) in POINTER_SYSCALLS {
        rules.push((number, vec![build_rule(&[(index, Qword, Ne, 0)])?]));
    }
    for (number, index) in MILLISECOND_TIMEOUT_SYSCALLS {
        rules.push((number, vec![build_rule(&[(index, Dword, Ne, 0), (index, Dword, Ne, u32::MAX.into())])?]));
    }
    let futexes =
        TIMED_FUTEXES.map(|op| build_rule(&[(1, Dword, MaskedEq(FUTEX_OPERATION), op as u64), (3, Qword, Ne, 0)]));
    let socket_options = TIMESTAMP_OPTIONS.into_iter().chain([libc::SO_RCVTIMEO]);
    let socket_options = socket_options
        .map(|option| build_rule(&[(1, Dword, Eq, libc::SOL_SOCKET as u64), (2, Dword, Eq, option as u64)]));
    let ioctls = TIMESTAMP_IOCTLS.into_iter().map(|request| build_rule(&[(1, Dword, Eq, request)]));
    let build_read_rule =
        |index| build_rule(&[(index, Dword, MaskedEq((libc::O_ACCMODE | libc::O_DIRECTORY) as u64), 0)]);
    rules.extend([
        (libc::SYS_futex, futexes.into_iter().collect::<Result<_, _>>()?),
        (libc::SYS_setsockopt, socket_options.collect::<Result<_, _>>()?),
        (libc::SYS_ioctl, ioctls.collect::<Result<_, _>>()?),
        (libc::SYS_open, vec![build_read_rule(1)?]),
        (libc::SYS_openat, vec![build_read_rule(2)?]),
        (libc::SYS_clock_gettime, vec![build_rule(&[(2, Qword, Ne, FILTER_BYPASS_MAGIC.into())])?]),
    ]);
    SeccompFilter::new(rules.into_iter().collect(), SeccompAction::Allow, SeccompAction::Trace(0), TargetArch::x86_64)?
        .try_into()
}
