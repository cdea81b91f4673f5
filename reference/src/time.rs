//! Wall-clock timestamps as the queue stores them, so that a schedule persists across restarts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::columns::impl_column;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Timestamp(i64);

impl_column!(Timestamp as i64, |milliseconds| Ok(Self(milliseconds)));

impl Timestamp {
    pub fn now() -> Self {
        Self(get_unix_time().as_millis() as i64)
    }

    /// The time `delay` from now, rounded up so that the wait is never shorter than `delay`.
    pub fn from_delay(delay: Duration) -> Self {
        Self((get_unix_time() + delay).as_nanos().div_ceil(1_000_000) as i64)
    }

    pub fn add_duration(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_millis() as i64)
    }

    /// Returns the time until this timestamp, or zero if it has passed.
    pub fn get_remaining(self) -> Duration {
        self.as_duration().saturating_sub(get_unix_time())
    }

    pub fn as_unix_millis(self) -> i64 {
        self.0
    }

    pub fn as_unix_seconds(self) -> u64 {
        self.as_duration().as_secs()
    }

    pub fn to_rfc3339(self) -> String {
        humantime::format_rfc3339_millis(UNIX_EPOCH + self.as_duration()).to_string()
    }

    fn as_duration(self) -> Duration {
        Duration::from_millis(self.0.try_into().unwrap_or(0))
    }
}

fn get_unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
