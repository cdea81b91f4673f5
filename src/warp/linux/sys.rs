//! The supervisor's system calls. Those that call libc directly are missing from nix and rustix.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::libc::{self, c_int};
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, WaitOptions};
use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec};

/// Returns the next state change of a child or tracee of this thread, as a raw wait status. nix's `waitpid` would drop
/// a stop for a real-time signal, which C libraries use between threads.
pub fn wait_for_tracee(pid: Option<Pid>, flags: c_int) -> Option<(Pid, c_int)> {
    let options = WaitOptions::from_bits_retain((flags | libc::__WALL | libc::__WNOTHREAD).cast_unsigned());
    let result = rustix::io::retry_on_intr(|| match pid {
        Some(pid) => rustix::process::waitpid(Some(convert_pid(pid)?), options),
        None => rustix::process::wait(options),
    });
    result.ok()?.map(|(thread, status)| (Pid::from_raw(thread.as_raw_pid()), status.as_raw()))
}

fn convert_pid(pid: Pid) -> rustix::io::Result<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.as_raw()).ok_or(rustix::io::Errno::SRCH)
}

/// The ptrace requests that resume a stopped thread.
#[derive(Clone, Copy)]
pub enum ResumeMode {
    /// `PTRACE_CONT`, delivering `signal` unless it is 0.
    Continue { signal: c_int },
    /// `PTRACE_SYSCALL`: stop again when the current system call returns.
    UntilSyscallExit,
    /// `PTRACE_LISTEN`: stay in the group stop, and report the next event.
    Listen,
}

/// Unlike nix, accepts real-time signals. Fails only if `thread` was killed, which `wait_for_tracee` reports.
pub fn resume_thread(thread: Pid, mode: ResumeMode) {
    let (request, signal) = match mode {
        ResumeMode::Continue { signal } => (libc::PTRACE_CONT, signal),
        ResumeMode::UntilSyscallExit => (libc::PTRACE_SYSCALL, 0),
        ResumeMode::Listen => (libc::PTRACE_LISTEN, 0),
    };
    // SAFETY: none of these three requests dereferences its arguments.
    unsafe { libc::ptrace(request, thread.as_raw(), 0usize, signal as usize) };
}

/// A copy of another process's file descriptor.
pub fn duplicate_fd(process: Pid, fd: u64) -> io::Result<OwnedFd> {
    // The kernel reads only the low 32 bits of `fd`. rustix may panic on a negative descriptor.
    let fd = c_int::try_from(fd as u32).map_err(|_| rustix::io::Errno::BADF)?;
    let pidfd = rustix::process::pidfd_open(convert_pid(process)?, PidfdFlags::empty())?;
    Ok(rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())?)
}

/// Reads the clock `id`, without the warp offset.
pub fn read_clock(id: libc::clockid_t) -> Option<Duration> {
    ClockId::from_raw(id).now().ok().map(Duration::from)
}

/// The CPU time of one of hookproof's own threads.
pub fn read_thread_cpu_time(thread: Pid) -> Option<Duration> {
    // The clock id that `pthread_getcpuclockid` builds: CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED.
    read_clock(!thread.as_raw() << 3 | 6)
}

/// Sets `timer` to expire after `delay`, and then at each `interval`. This resets its expiration count.
pub fn set_timerfd(timer: &OwnedFd, delay: Duration, interval: Duration) -> io::Result<()> {
    let convert = |duration: Duration| Timespec::try_from(duration).map_err(io::Error::other);
    let setting = Itimerspec { it_interval: convert(interval)?, it_value: convert(delay)? };
    rustix::time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &setting)?;
    Ok(())
}

/// Returns `None` if `timer` is not a timerfd.
pub fn get_timerfd_interval(timer: &OwnedFd) -> Option<Duration> {
    rustix::time::timerfd_gettime(timer).ok()?.it_interval.try_into().ok()
}

/// Sets the count that a read of `timer` returns. It has no effect on a kernel without checkpoint and restore.
pub fn set_timerfd_expiration_count(timer: &OwnedFd, count: u64) {
    const TFD_IOC_SET_TICKS: u32 = 0x4008_5400;
    // SAFETY: this request reads one `u64`, which outlives the call.
    unsafe { libc::ioctl(timer.as_raw_fd(), TFD_IOC_SET_TICKS as _, &raw const count) };
}

/// Sends the signal that a POSIX timer would, to one thread or to the whole process.
pub fn send_timer_signal(process: Pid, thread: Option<Pid>, signal: c_int, timer: u64, value: u64) {
    // A `siginfo_t`: the signal and errno, the code, the timer's id and overrun, its value.
    let mut info = [0; 16];
    info[..4].copy_from_slice(&[signal as u64, libc::SI_TIMER.cast_unsigned().into(), timer, value]);
    // SAFETY: `info` is as large as a `siginfo_t`, and outlives the call.
    unsafe {
        match thread {
            Some(thread) => {
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, process.as_raw(), thread.as_raw(), signal, info.as_ptr())
            }
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, process.as_raw(), signal, info.as_ptr()),
        }
    };
}

/// The default timer slack extends each sleep of this thread by up to 50 µs, which is as long as a whole step.
pub fn minimize_timer_slack() {
    nix::sys::prctl::set_timerslack(1).ok();
}
