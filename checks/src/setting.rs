//! The settings that would decide an inconclusive check.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::history::History;
use crate::time::{DisplayDuration, format_as_argument, seconds};

const MIN_PROPOSED_INTERVAL: Duration = Duration::from_secs(5);
/// A `longest_gap` is proposed only if the idle period was this many times longer.
const MIN_IDLE_FACTOR: u32 = 8;

/// A guarantee or a flag that the run lacked. `LongestGap` has the longest retry interval that was observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Warp,
    Delivers,
    Patience(
        #[serde(with = "seconds")]
        #[schemars(with = "f64")]
        Duration,
    ),
    LongestGap(
        #[serde(with = "seconds")]
        #[schemars(with = "f64")]
        Duration,
    ),
    Timeout,
    GivesUpWithin,
    Lease,
    RotationDelay,
}

impl Setting {
    pub fn is_guarantee(self) -> bool {
        !matches!(self, Self::Warp | Self::Delivers | Self::Patience(_))
    }

    /// Returns `Warp` if that is off, and could be turned on.
    pub(crate) fn find_warp(history: &History) -> Option<Self> {
        (history.warp.is_none() && history.config.starts_producer && !history.config.is_manual).then_some(Self::Warp)
    }

    /// Returns a flag, or a line of `[promises]`. A wrong guarantee gives wrong verdicts, so the line has a placeholder
    /// unless an idle period of `idle_timeout` supports a value.
    pub fn format_line(self, idle_timeout: Duration) -> String {
        let format_placeholder = |key: &str, meaning: &str| format!("{key} = \"DURATION\" # {meaning}");
        match self {
            Self::Warp => "--warp".into(),
            Self::Delivers => "--delivers".into(),
            Self::Patience(duration) => format!("--patience {}", format_as_argument(duration)),
            Self::LongestGap(observed) => {
                let proposal = observed.mul_f64(1.25).max(MIN_PROPOSED_INTERVAL);
                if proposal.saturating_mul(MIN_IDLE_FACTOR) > idle_timeout {
                    return format_placeholder("longest_gap", "the longest wait before a retry");
                }
                let (proposal, idle_timeout) = (format_as_argument(proposal), DisplayDuration(idle_timeout));
                format!(
                    "longest_gap = \"{proposal}\" # true unless a retry can take longer than the {idle_timeout} waited"
                )
            }
            Self::Timeout => format_placeholder("timeout", "the longest wait for a response"),
            Self::GivesUpWithin => format_placeholder("gives_up_within", "from the first attempt to the last"),
            Self::Lease => format_placeholder("lease", "the longest that a dead worker's work waits"),
            Self::RotationDelay => format_placeholder("rotation_delay", "how long the old secret may still be used"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longest_gap_is_proposed_only_after_a_far_longer_idle_period() {
        for (observed_seconds, idle_seconds, expected_value) in
            [(0, 120, "5s"), (8, 120, "10s"), (30, 120, "DURATION"), (0, 10, "DURATION")]
        {
            let setting = Setting::LongestGap(Duration::from_secs(observed_seconds));
            let line = setting.format_line(Duration::from_secs(idle_seconds));
            assert!(line.starts_with(&format!("longest_gap = \"{expected_value}\" #")), "{line}");
        }
    }
}
