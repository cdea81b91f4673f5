//! A tracee's timerfd, whose expirations the supervisor causes.
//!
//! Its real interval is set too long to matter, and holds a tag. The tag identifies it through `dup` and `fork`, and
//! tells it from a later timerfd with the same descriptor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hookproof_checks::time::MAX_DURATION;
use nix::libc::clockid_t;
use nix::unistd::Pid;

use super::process::find_field;
use super::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerfdTag(Duration);

/// A duplicate of the descriptor. A cached one would stay in the program's epoll set after the program closed its own.
pub struct Timerfd {
    fd: OwnedFd,
    interval: Duration,
}

impl Timerfd {
    /// Returns `None` if `fd` is not a timerfd.
    pub fn open(process: Pid, fd: u64) -> io::Result<Option<Self>> {
        let fd = match sys::duplicate_fd(process, fd) {
            Err(error) if error.raw_os_error() == Some(nix::libc::EBADF) => return Ok(None),
            result => result?,
        };
        Ok(sys::get_timerfd_interval(&fd).map(|interval| Self { fd, interval }))
    }

    /// `None` until the supervisor has reset it.
    pub fn get_tag(&self) -> Option<TimerfdTag> {
        (self.interval > MAX_DURATION).then_some(TimerfdTag(self.interval))
    }

    pub fn read_clock(&self) -> Option<clockid_t> {
        self.read_field("clockid")
    }

    /// Clears the expiration count, as every `timerfd_settime` does.
    pub fn reset(&self) -> io::Result<TimerfdTag> {
        static TAG_COUNT: AtomicU64 = AtomicU64::new(0);
        let create_tag =
            || TimerfdTag(MAX_DURATION + Duration::from_nanos(TAG_COUNT.fetch_add(1, Ordering::Relaxed) + 1));
        let tag = self.get_tag().unwrap_or_else(create_tag);
        sys::set_timerfd(&self.fd, MAX_DURATION, tag.0).map(|()| tag)
    }

    /// Adds one to the expiration count.
    pub fn expire(&self) -> io::Result<()> {
        match self.read_field::<u64>("ticks") {
            Some(count @ 1..) => sys::set_timerfd_expiration_count(&self.fd, count + 1),
            _ => {
                sys::set_timerfd(&self.fd, Duration::from_nanos(1), self.interval)?;
                // The timer expires in an interrupt, which must occur before the next idle scan.
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        Ok(())
    }

    fn read_field<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.fd.as_raw_fd())).ok()?;
        find_field(&info, name)?.parse().ok()
    }
}
