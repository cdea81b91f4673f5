//! Converts file timestamps, which the kernel writes in real time, to warped time.

use std::collections::HashSet;
use std::time::Duration;

use nix::libc;

use super::sys;

#[derive(Default)]
pub struct FileClock {
    /// The offset that applies from each real time on, in ascending order.
    offsets: Vec<(Duration, Duration)>,
    /// Timestamps that a supervised process set explicitly, which are already in warped time.
    explicit_timestamps: HashSet<Duration>,
}

impl FileClock {
    /// The timestamp of a file that is written now. It advances once for each kernel tick.
    pub fn read_coarse_time() -> Duration {
        sys::read_clock(libc::CLOCK_REALTIME_COARSE).unwrap_or_default()
    }

    /// All writes within one kernel tick get the last offset of that tick, so that no file looks older than it is.
    pub fn record_offset(&mut self, coarse_time: Duration, offset: Duration) {
        self.offsets.pop_if(|(start, _)| *start == coarse_time);
        self.offsets.push((coarse_time, offset));
    }

    pub fn record_explicit_timestamp(&mut self, timestamp: Duration) {
        self.explicit_timestamps.insert(timestamp);
    }

    /// Returns `None` if `timestamp` needs no conversion.
    pub fn convert_timestamp(&self, timestamp: Duration) -> Option<Duration> {
        let index = self.offsets.partition_point(|(start, _)| *start <= timestamp).checked_sub(1)?;
        (!self.explicit_timestamps.contains(&timestamp)).then(|| timestamp + self.offsets[index].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_gets_the_offset_at_the_time_of_the_write() {
        let (mut clock, seconds) = (FileClock::default(), Duration::from_secs);
        for (coarse_time, offset) in [(10, 100), (20, 200), (20, 300)] {
            clock.record_offset(seconds(coarse_time), seconds(offset));
        }
        clock.record_explicit_timestamp(seconds(25));
        let converted = [9, 10, 19, 20, 25].map(|timestamp| clock.convert_timestamp(seconds(timestamp)));
        assert_eq!(converted, [None, Some(110), Some(119), Some(320), None].map(|expected| expected.map(seconds)));
    }
}
