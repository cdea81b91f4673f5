//! Policies that limit how far the warped clock may jump.

use std::time::Duration;

use hookproof_checks::time::{RunInstant, TimeRange};

/// A *tick* is a short wait, such as a poller's. Waking a thread for every tick is the main cost of a warp.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WarpMode {
    /// No jumps.
    #[default]
    Real,
    /// As `RateLimited`, once an idle period has lasted [`Self::PREFLIGHT_DELAY`]. Calibration then starts at offset
    /// zero.
    Preflight,
    /// Every wait ends on time, and the clock runs at no more than [`Self::MAX_SPEEDUP`] times real time.
    RateLimited,
    /// Every wait ends on time.
    Exact,
    /// Waits of up to `tick` are extended within `limit`, which grows with the idle period. A due retry passes through
    /// `hop_count` such waits.
    Coalescing { tick: Duration, limit: CoalescingLimit, hop_count: u32 },
    /// `count` jumps of `length`, starting at `from`. Waits of up to `tick` last until the end of the current jump.
    JumpSeries { tick: Duration, from: RunInstant, length: Duration, count: u32 },
}

/// The limit on how far a tick may be extended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoalescingLimit {
    /// The step as a fraction of the current idle period. This bounds the error in a measured retry interval.
    pub idle_fraction: f64,
    /// The maximum step. Delaying a heartbeat any longer could let a lease expire.
    pub max_step: Duration,
}

impl CoalescingLimit {
    pub const COARSE: Self = Self { idle_fraction: 0.01, max_step: Duration::from_secs(10) };

    /// Returns the first step boundary after `idle_period`. All threads share the boundaries, so one jump wakes them
    /// all.
    fn get_next_boundary(self, idle_period: Duration) -> Duration {
        let (idle_period, max_step, growth) =
            (idle_period.as_secs_f64(), self.max_step.as_secs_f64(), 1.0 + self.idle_fraction);
        Duration::from_secs_f64(if idle_period * self.idle_fraction >= max_step {
            ((idle_period / max_step).floor() + 1.0) * max_step
        } else {
            growth.powf(idle_period.log(growth).floor() + 1.0)
        })
    }
}

impl WarpMode {
    pub const MAX_SPEEDUP: u32 = 10;
    pub const PREFLIGHT_DELAY: Duration = Duration::from_millis(1500);

    /// Returns this mode with smaller steps, with which a finding needs no confirmation.
    pub fn with_fine_steps(self) -> Self {
        self.map_limit(|limit| CoalescingLimit {
            idle_fraction: limit.idle_fraction / 10.0,
            max_step: limit.max_step / 5,
        })
    }

    /// Returns this mode with steps of up to a hundredth of `lease`, if that is longer.
    pub fn with_steps_for_lease(self, lease: Duration) -> Self {
        self.map_limit(|limit| CoalescingLimit { max_step: limit.max_step.max(lease / 100), ..limit })
    }

    fn map_limit(self, map: impl FnOnce(CoalescingLimit) -> CoalescingLimit) -> Self {
        match self {
            Self::Coalescing { tick, limit, hop_count } => Self::Coalescing { tick, limit: map(limit), hop_count },
            mode => mode,
        }
    }

    /// Returns when the tick `wait` ends, in an idle period that began at `last_activity`.
    pub fn get_wakeup_time(self, wait: TimeRange, last_activity: RunInstant) -> RunInstant {
        match self {
            Self::Coalescing { tick, limit, .. } if wait.length() <= tick => {
                wait.to.max(last_activity + limit.get_next_boundary(wait.from - last_activity))
            }
            Self::JumpSeries { tick, from, length, count } if wait.length() <= tick => {
                let jump_index = (wait.from - from).div_duration_f64(length) as u32;
                wait.to.max(from + length * jump_index.saturating_add(1).min(count))
            }
            _ => wait.to,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_wakeup_seconds(mode: WarpMode, from: u64, length: u64) -> u64 {
        let to_instant = |seconds| RunInstant::from_elapsed(Duration::from_secs(seconds));
        mode.get_wakeup_time(TimeRange { from: to_instant(from), to: to_instant(from + length) }, RunInstant::START)
            .elapsed()
            .as_secs()
    }

    #[test]
    fn only_ticks_in_a_long_idle_period_are_delayed() {
        let coalescing =
            WarpMode::Coalescing { tick: Duration::from_secs(2), limit: CoalescingLimit::COARSE, hop_count: 1 };
        assert_eq!(get_wakeup_seconds(coalescing, 50, 1), 51);
        assert_eq!((get_wakeup_seconds(coalescing, 500, 1), get_wakeup_seconds(coalescing, 501, 1)), (502, 502));
        assert_eq!(get_wakeup_seconds(coalescing, 503, 1), 507);
        assert_eq!(get_wakeup_seconds(coalescing, 0, 0), 0);
        assert_eq!(get_wakeup_seconds(coalescing, 50_000, 1), 50_010);
        assert_eq!(get_wakeup_seconds(coalescing, 50_000, 3), 50_003);
        assert_eq!(get_wakeup_seconds(WarpMode::Exact, 50_000, 1), 50_001);
    }

    #[test]
    fn a_tick_lasts_until_the_end_of_the_current_jump() {
        let (tick, length) = (Duration::from_secs(2), Duration::from_secs(100));
        let jump_series = WarpMode::JumpSeries { tick, from: RunInstant::START, length, count: 2 };
        assert_eq!([0, 100, 200].map(|from| get_wakeup_seconds(jump_series, from, 1)), [100, 200, 201]);
        assert_eq!(get_wakeup_seconds(jump_series, 0, 3), 3);
    }
}
