//! Instants, ranges and durations. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A point on the run's clock, in seconds since the run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RunInstant(
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    Duration,
);

impl RunInstant {
    /// The beginning of the run.
    pub const START: Self = Self(Duration::ZERO);

    /// Rounds to the microsecond, so that a saved run reads back exactly.
    pub fn from_elapsed(elapsed: Duration) -> Self {
        Self(Duration::new(elapsed.as_secs(), elapsed.subsec_micros() * 1_000))
    }

    pub fn elapsed(self) -> Duration {
        self.0
    }
}

impl Add<Duration> for RunInstant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_elapsed(self.0.saturating_add(duration))
    }
}

/// The time from `earlier` to `self`, or zero if it wasn't earlier.
impl Sub for RunInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A range on the run's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TimeRange {
    pub from: RunInstant,
    pub to: RunInstant,
}

impl TimeRange {
    pub fn length(self) -> Duration {
        self.to - self.from
    }

    pub fn contains(self, instant: RunInstant) -> bool {
        self.from <= instant && instant <= self.to
    }
}

/// The longest duration that a flag, a file or a saved run may hold: ten years.
/// It keeps all arithmetic on durations far from overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// Parses a duration such as `500ms`, `1.5s`, `2m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // A capital M is rejected: humantime parses it as months, but users often mean minutes.
    if text.ends_with('M') {
        return Err(format!("`{text}` could mean minutes or months; write `m` for minutes"));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("`{text}` is longer than the limit of ten years")),
        Err(error) => Err(format!("`{text}` is not a duration such as 500ms, 1.5s or 2m ({error})")),
    }
}

/// Displays a duration in a report: `12 ms`, `1.04 s`, `5 m 3 s`, `27 h 35 m`.
#[derive(Clone, Copy, Debug)]
pub struct DisplayDuration(pub Duration);

impl fmt::Display for DisplayDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total_seconds = self.0.as_secs_f64();
        let mut write_two_units = |count: u64, unit: &str, smaller_unit: &str| match count % 60 {
            0 => write!(f, "{} {unit}", count / 60),
            remainder => write!(f, "{} {unit} {remainder} {smaller_unit}", count / 60),
        };
        if total_seconds >= 3_600.0 {
            write_two_units((total_seconds / 60.0).round() as u64, "h", "m")
        } else if total_seconds >= 119.5 {
            write_two_units(total_seconds.round() as u64, "m", "s")
        } else if self.0.subsec_nanos() == 0 {
            write!(f, "{total_seconds} s")
        } else if total_seconds >= 10.0 {
            write!(f, "{total_seconds:.1} s")
        } else if total_seconds >= 0.1 {
            write!(f, "{total_seconds:.2} s")
        } else {
            write!(f, "{:.0} ms", total_seconds * 1e3)
        }
    }
}

/// Formats `duration` as the value of a flag or a TOML key, rounded up to a whole second.
pub fn format_as_argument(duration: Duration) -> String {
    let rounded = Duration::from_secs(duration.as_secs_f64().ceil().max(1.0) as u64);
    humantime::format_duration(rounded).to_string().replace(' ', "")
}

/// A duration that is saved as a number of seconds, where a field's attribute can't say so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Seconds(
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub Duration,
);

/// A duration in a saved run: a number of seconds.
pub mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_micros() as f64 / 1e6)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let seconds = f64::deserialize(deserializer)?;
        if (0.0..=super::MAX_DURATION.as_secs_f64()).contains(&seconds) {
            Ok(Duration::from_micros((seconds * 1e6).round() as u64))
        } else {
            Err(D::Error::custom(format!("{seconds} is not a possible number of seconds")))
        }
    }
}

/// A duration that is serialised as text, such as `"1.5s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(#[schemars(with = "String")] pub Duration);

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        humantime::format_duration(duration.0).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_duration_accepts_common_spellings() {
        for (text, millis) in [("1.5s", 1_500), (" 2 m ", 120_000), ("500MS", 500), ("1h 30m", 5_400_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["5", "2M", "soon", "-1s", "11years"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn display_precision_depends_on_magnitude() {
        let formatted = [12, 1_040, 5_000, 30_040, 303_000, 99_305_000]
            .map(|ms| DisplayDuration(Duration::from_millis(ms)).to_string());
        assert_eq!(formatted, ["12 ms", "1.04 s", "5 s", "30.0 s", "5 m 3 s", "27 h 35 m"]);
    }
}
