//! The single clock of a run. Under `--warp`, the supervisor advances it through a shared [`WarpState`].

mod warp_mode;
mod warp_state;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hookproof_checks::time::RunInstant;
pub use warp_mode::{CoalescingLimit, WarpMode};
pub use warp_state::{JumpInhibitor, WarpSnapshot, WarpState};

const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1800);

/// The run's clock. Clones return the same time.
#[derive(Clone, Debug)]
pub struct Clock {
    started_at: Instant,
    start_system_time: SystemTime,
    warp_state: Option<Arc<WarpState>>,
}

impl Clock {
    pub fn start() -> Self {
        Self { started_at: Instant::now(), start_system_time: SystemTime::now(), warp_state: None }
    }

    /// Attaches `warp_state`. The clock follows real time until [`Self::set_warp_mode`] is called.
    pub fn with_warp_state(self, warp_state: Arc<WarpState>) -> Self {
        Self { warp_state: Some(warp_state), ..self }
    }

    pub fn is_warped(&self) -> bool {
        self.warp_state.is_some()
    }

    pub fn now(&self) -> RunInstant {
        RunInstant::from_elapsed(self.started_at.elapsed() + self.get_offset())
    }

    /// How far the clock is ahead of real time.
    pub fn get_offset(&self) -> Duration {
        self.warp_state.as_ref().map_or(Duration::ZERO, |warp_state| warp_state.offset())
    }

    /// Unwarped time, for monitoring hookproof itself and not for measuring the producer.
    pub fn get_real_time() -> Instant {
        Instant::now()
    }

    pub fn get_real_elapsed(&self) -> Duration {
        self.started_at.elapsed()
    }

    /// Converts `instant` to wall-clock time, for dates in headers.
    pub fn to_system_time(&self, instant: RunInstant) -> SystemTime {
        self.start_system_time + instant.elapsed()
    }

    /// A warped clock does not jump past `instant`.
    pub async fn sleep_until(&self, instant: RunInstant) {
        let Some(warp_state) = &self.warp_state else { return tokio::time::sleep(instant - self.now()).await };
        let deadline_guard = warp_state.register_deadline(instant);
        while self.now() < instant {
            tokio::select! {
                () = tokio::time::sleep(instant - self.now()) => {}
                () = deadline_guard.wait_for_notification() => {}
            }
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// Inhibits jumps until the guard is dropped, for work whose progress the supervisor cannot observe.
    pub fn inhibit_jumps(&self) -> Option<JumpInhibitor> {
        self.warp_state.as_ref().map(WarpState::inhibit_jumps)
    }

    /// Starts a new idle period, which resets the step size of a warped clock, as a measured interval may begin now.
    pub fn mark_activity(&self) {
        if let Some(warp_state) = &self.warp_state {
            warp_state.mark_activity(self.now());
        }
    }

    /// Returns `min_interval`, or on a warped clock a quarter of the current idle period if that is longer. The latter
    /// is capped at `MAX_POLL_INTERVAL`.
    pub fn get_poll_interval(&self, min_interval: Duration) -> Duration {
        let idle_period = self
            .warp_state
            .as_ref()
            .map_or(Duration::ZERO, |warp_state| self.now() - warp_state.get_snapshot().last_activity);
        (idle_period / 4).clamp(min_interval, MAX_POLL_INTERVAL.max(min_interval))
    }

    pub fn set_warp_mode(&self, mode: WarpMode) {
        if let Some(warp_state) = &self.warp_state {
            warp_state.set_mode(mode);
        }
    }
}
