//! Randomises retry intervals, so that deliveries that failed together are not retried together.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Jitter {
    None,
    /// Plus or minus at most this fraction of the interval.
    Proportional(f64),
    /// Uniform between zero and the interval.
    Full,
}

impl Jitter {
    pub fn apply(self, interval: Duration) -> Duration {
        match self {
            Self::None => interval,
            Self::Proportional(fraction) => interval.mul_f64(1.0 + fraction * (2.0 * fastrand::f64() - 1.0)),
            Self::Full => interval.mul_f64(fastrand::f64()),
        }
    }

    pub fn get_upper_bound(self, interval: Duration) -> Duration {
        match self {
            Self::None | Self::Full => interval,
            Self::Proportional(fraction) => interval.mul_f64(1.0 + fraction),
        }
    }

    pub fn get_fraction(self) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Proportional(fraction) => fraction,
            Self::Full => 1.0,
        }
    }
}

impl TryFrom<toml::Value> for Jitter {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(keyword) if keyword == "none" => Ok(Self::None),
            toml::Value::String(keyword) if keyword == "full" => Ok(Self::Full),
            toml::Value::Integer(integer @ 0..=1) => Ok(Self::Proportional(integer as f64)),
            toml::Value::Float(fraction @ 0.0..=1.0) => Ok(Self::Proportional(fraction)),
            _ => Err("jitter must be \"none\", \"full\" or a fraction from 0 to 1"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jittered_intervals_cover_their_range_and_stay_in_bounds() {
        let interval = Duration::from_secs(10);
        for (jitter, low, high) in [(Jitter::Proportional(0.3), 7.0, 13.0), (Jitter::Full, 0.0, 10.0)] {
            let mut intervals: Vec<_> = (0..2000).map(|_| jitter.apply(interval).as_secs_f64()).collect();
            intervals.sort_by(f64::total_cmp);
            assert!((low..low + 0.5).contains(&intervals[0]) && (high - 0.5..=high).contains(&intervals[1999]));
            assert_eq!(jitter.get_upper_bound(interval).as_secs_f64(), high);
        }
    }
}
