//! A set of disjoint time ranges, such as those in which hookproof was stalled.

use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::{RunInstant, TimeRange};

/// Sorted, disjoint ranges. A CPU-starved run has thousands, so lookups use binary search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<TimeRange>", into = "Vec<TimeRange>")]
pub struct IntervalSet {
    ranges: Vec<TimeRange>,
    /// For each range, the total length of the ranges before it.
    preceding_lengths: Vec<Duration>,
}

impl IntervalSet {
    /// Adds `range`, which must not start before the last range does.
    pub fn push(&mut self, range: TimeRange) {
        match self.ranges.last_mut() {
            _ if range.length().is_zero() => {}
            Some(last) if range.from <= last.to => last.to = last.to.max(range.to),
            _ => {
                self.preceding_lengths.push(self.get_length_until(range.from));
                self.ranges.push(range);
            }
        }
    }

    /// Returns how much of `range` the set covers.
    pub fn get_overlap(&self, range: TimeRange) -> Duration {
        self.get_length_until(range.to).saturating_sub(self.get_length_until(range.from))
    }

    /// Returns the last range that starts no later than `instant`.
    pub fn find_latest_started_by(&self, instant: RunInstant) -> Option<TimeRange> {
        Some(self.ranges[self.find_index_started_by(instant)?])
    }

    /// Returns the instant at which `length` has elapsed since `from`, not counting the time inside the set.
    pub fn skip_duration(&self, from: RunInstant, length: Duration) -> RunInstant {
        self.ranges
            .iter()
            .fold(from + length, |to, range| if range.from < to { to + (range.to - range.from.max(from)) } else { to })
    }

    fn find_index_started_by(&self, instant: RunInstant) -> Option<usize> {
        self.ranges.partition_point(|range| range.from <= instant).checked_sub(1)
    }

    fn get_length_until(&self, instant: RunInstant) -> Duration {
        let get_length = |index: usize| {
            self.preceding_lengths[index] + (self.ranges[index].to.min(instant) - self.ranges[index].from)
        };
        self.find_index_started_by(instant).map_or(Duration::ZERO, get_length)
    }
}

impl Deref for IntervalSet {
    type Target = [TimeRange];

    fn deref(&self) -> &[TimeRange] {
        &self.ranges
    }
}

impl From<Vec<TimeRange>> for IntervalSet {
    fn from(mut ranges: Vec<TimeRange>) -> Self {
        ranges.sort_by_key(|range| range.from);
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.push(range));
        set
    }
}

impl From<IntervalSet> for Vec<TimeRange> {
    fn from(set: IntervalSet) -> Self {
        set.ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, secs};

    #[test]
    fn queries_match_a_brute_force_count() {
        let build_range = |from: u32, to: u32| TimeRange { from: at(from.into()), to: at(to.into()) };
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let bounds: Vec<_> = (0..rng.u32(0..8)).map(|_| (rng.u32(0..40), rng.u32(0..8))).collect();
            let ranges = Vec::from_iter(bounds.iter().map(|&(from, length)| build_range(from, from + length)));
            let is_covered = |second: &u32| bounds.iter().any(|&(from, length)| (from..from + length).contains(second));
            let (set, from, length) = (IntervalSet::from(ranges), rng.u32(0..40), rng.u32(1..20));

            let covered = (from..from + length).filter(is_covered).count();
            assert_eq!(set.get_overlap(build_range(from, from + length)), secs(covered as f64), "seed {seed}");
            let last_free = (from..).filter(|second| !is_covered(second)).nth(length as usize - 1).unwrap();
            let end = set.skip_duration(at(from.into()), secs(length.into()));
            assert_eq!(end, at((last_free + 1).into()), "seed {seed}");
        }
    }
}
