//! Reads and writes a tracee's memory, including `timespec` and `timeval` values.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use hookproof_checks::time::MAX_DURATION;
use nix::libc;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::sys;
use super::vdso::{self, PatchedVdso};

pub struct Process {
    pub id: Pid,
    memory: File,
    offset_address: u64,
    cpu_clock: Option<libc::clockid_t>,
    /// The process has set `SO_RCVTIMEO` on a socket.
    pub has_socket_timeouts: bool,
}

/// The unit of the sub-second field of a `timespec` or `timeval`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds = 1,
    Microseconds = 1_000,
}

/// The address of a `timespec` or a `timeval`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteTimePointer(pub u64, pub Unit);

impl RemoteTimePointer {
    /// The next structure in memory, such as the second field of an `itimerspec`.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(16), self.1)
    }
}

impl Process {
    /// Patches the vDSO if `is_new_program`. A forked process inherits its parent's patch.
    pub fn open(id: Pid, vdso: &PatchedVdso, is_new_program: bool, offset: Duration) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{id}/mem"))?;
        let base = vdso::find_base_address(id)?;
        if is_new_program {
            vdso.install(&memory, base)?;
        }
        let (offset_address, cpu_clock) =
            (base + vdso.stubs_offset, ClockId::pid_cpu_clock_id(id).ok().map(ClockId::as_raw));
        let process = Self { id, memory, offset_address, cpu_clock, has_socket_timeouts: false };
        process.set_offset(offset)?;
        Ok(process)
    }

    pub fn set_offset(&self, offset: Duration) -> io::Result<()> {
        self.write(self.offset_address, &(offset.as_nanos() as u64).to_le_bytes())
    }

    pub fn read_cpu_time(&self) -> Duration {
        self.cpu_clock.and_then(sys::read_clock).unwrap_or_default()
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.memory.read_exact_at(buffer, address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// Returns `None` for a path of 64 bytes or more.
    pub fn read_short_path(&self, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; 64];
        let length = self.memory.read_at(&mut bytes, address).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_str().ok()?.into())
    }

    /// Returns `None` for a value that the kernel would reject.
    pub fn read_time(&self, pointer: RemoteTimePointer) -> Option<Duration> {
        self.read_time_fields(pointer)
            .filter(|(_, fraction)| fraction.as_secs() == 0)
            .map(|(seconds, fraction)| seconds + fraction)
    }

    /// As [`Self::read_time`], but a `timeval` may have a million microseconds or more, as `select` allows.
    pub fn read_unnormalized_time(&self, pointer: RemoteTimePointer) -> Option<Duration> {
        match pointer.1 {
            Unit::Nanoseconds => self.read_time(pointer),
            Unit::Microseconds => self.read_time_fields(pointer).map(|(seconds, fraction)| seconds + fraction),
        }
    }

    fn read_time_fields(&self, RemoteTimePointer(address, unit): RemoteTimePointer) -> Option<(Duration, Duration)> {
        let mut fields = [[0; 8]; 2];
        self.read(address, fields.as_flattened_mut()).ok()?;
        let [seconds, fraction] = fields.map(|field| u64::try_from(i64::from_le_bytes(field)).ok());
        let nanoseconds = fraction?.checked_mul(unit as u64)?;
        // The cap allows absolute dates, and prevents overflow.
        let seconds = Duration::from_secs(seconds?).min(MAX_DURATION * 20);
        Some((seconds, Duration::from_nanos(nanoseconds)))
    }

    /// Returns false for a null or invalid `address`.
    pub fn write_time(&self, RemoteTimePointer(address, unit): RemoteTimePointer, time: Duration) -> bool {
        let fields = [time.as_secs(), u64::from(time.subsec_nanos()) / unit as u64].map(u64::to_le_bytes);
        self.write(address, fields.as_flattened()).is_ok()
    }
}

/// The value of a `Name: value` line, as in many files under `/proc`.
pub fn find_field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}
