//! Timers that are independent of any wait: `setitimer` and `alarm`, POSIX timers and timerfds.
//!
//! Their settings never reach the kernel. The supervisor stores them, and emulates each expiry.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use hookproof_checks::time::RunInstant;
use nix::libc::{self, c_int, clockid_t};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::process::find_field;
use super::timerfd::{Timerfd, TimerfdTag};
use super::{sys, vdso};

/// How a system call names a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimerId {
    Alarm,
    Posix(u64),
    Descriptor(u64),
}

/// Identifies a timer among those of all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimerKey {
    Alarm(Pid),
    Posix(Pid, u64),
    Timerfd(TimerfdTag),
}

impl TimerKey {
    /// Returns `None` for a descriptor that is not an emulated timerfd.
    pub fn from_id(process: Pid, id: TimerId) -> Option<Self> {
        Some(match id {
            TimerId::Alarm => Self::Alarm(process),
            TimerId::Posix(timer) => Self::Posix(process, timer),
            TimerId::Descriptor(fd) => Self::Timerfd(Timerfd::open(process, fd).ok()??.get_tag()?),
        })
    }
}

/// How a timer notifies its process on expiry.
#[derive(Clone, Copy)]
pub enum TimerNotification {
    /// `SIGEV_NONE`: the process reads the remaining time.
    None,
    Alarm,
    Signal {
        timer: u64,
        signal: c_int,
        value: u64,
        thread: Option<Pid>,
    },
    Descriptor(u64, TimerfdTag),
}

#[derive(Clone, Copy)]
pub struct Timer {
    /// The process that set it.
    pub process: Pid,
    pub expires_at: RunInstant,
    /// Zero if it fires once.
    pub interval: Duration,
    pub notification: TimerNotification,
}

impl Timer {
    /// Never zero, which would mean that it is disarmed.
    pub fn get_remaining_time(&self, now: RunInstant) -> Duration {
        (self.expires_at - now).max(Duration::from_micros(1))
    }
}

#[derive(Default)]
pub struct Timers(HashMap<TimerKey, Timer>);

impl Timers {
    pub fn get(&self, key: TimerKey) -> Option<Timer> {
        self.0.get(&key).copied()
    }

    /// Returns the previous setting. A `timer` of `None` disarms it.
    pub fn set(&mut self, key: TimerKey, timer: Option<Timer>) -> Option<Timer> {
        match timer {
            Some(timer) => self.0.insert(key, timer),
            None => self.0.remove(&key),
        }
    }

    pub fn remove_matching(&mut self, process: Pid, predicate: impl Fn(TimerKey) -> bool) {
        self.0.retain(|key, timer| timer.process != process || !predicate(*key));
    }

    pub fn get_next_expiry(&self) -> Option<RunInstant> {
        self.0.values().map(|timer| timer.expires_at).min()
    }

    pub fn fire_due(&mut self, now: RunInstant) -> bool {
        let is_any_due = self.get_next_expiry().is_some_and(|expiry| expiry <= now);
        self.0.retain(|_, timer| {
            if timer.expires_at > now {
                return true;
            }
            timer.expires_at = (timer.expires_at + timer.interval).max(now + timer.interval / 2);
            timer.notification.send(timer.process) && !timer.interval.is_zero()
        });
        is_any_due
    }
}

impl TimerNotification {
    /// Prepares to emulate the timer `id`, and returns its key, notification and clock. Returns `None` if the kernel
    /// should handle the call.
    pub fn take_over(process: Pid, id: TimerId) -> io::Result<Option<(TimerKey, Self, clockid_t)>> {
        Ok(match id {
            TimerId::Alarm => Some((TimerKey::Alarm(process), Self::Alarm, libc::CLOCK_MONOTONIC)),
            TimerId::Posix(timer) => {
                let entry = parse_posix_timer(timer, &std::fs::read_to_string(format!("/proc/{process}/timers"))?);
                entry.map(|(notification, clock)| (TimerKey::Posix(process, timer), notification, clock))
            }
            TimerId::Descriptor(fd) => {
                let Some(timerfd) = Timerfd::open(process, fd)? else { return Ok(None) };
                let clock = timerfd.read_clock().ok_or_else(|| io::Error::other("its clock is unknown"))?;
                let tag = timerfd.reset()?;
                Some((TimerKey::Timerfd(tag), Self::Descriptor(fd, tag), clock))
            }
        })
    }

    /// Returns whether the timer still exists.
    fn send(self, process: Pid) -> bool {
        match self {
            Self::None => true,
            Self::Alarm => kill(process, Signal::SIGALRM).is_ok(),
            Self::Signal { timer, signal, value, thread } => {
                sys::send_timer_signal(process, thread, signal, timer, value);
                true
            }
            Self::Descriptor(fd, tag) => {
                let timerfd = Timerfd::open(process, fd).ok().flatten();
                timerfd.is_some_and(|timerfd| timerfd.get_tag() == Some(tag) && timerfd.expire().is_ok())
            }
        }
    }
}

/// Reads a timer's entry in `/proc/PID/timers`.
fn parse_posix_timer(timer: u64, proc_timers: &str) -> Option<(TimerNotification, clockid_t)> {
    let entry = &proc_timers[proc_timers.find(&format!("ID: {timer}\nsignal"))?..];
    let (signal, value) = find_field(entry, "signal")?.split_once('/')?;
    let (notify_kind, target) = find_field(entry, "notify")?.split_once('/')?;
    let thread = target.strip_prefix("tid.").and_then(|id| id.parse().ok()).map(Pid::from_raw);
    let notification = TimerNotification::Signal {
        timer,
        signal: signal.parse().ok()?,
        value: u64::from_str_radix(value, 16).ok()?,
        thread,
    };
    let clock = vdso::parse_warped_clock(find_field(entry, "ClockID")?.parse().ok()?)?;
    Some((if notify_kind == "none" { TimerNotification::None } else { notification }, clock))
}
