//! Detects when hookproof itself is starved of CPU or suspended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hookproof_checks::time::{RunInstant, TimeRange};
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Clock;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(25);
/// A shorter delay is within the noise that every check allows for.
const MIN_STALL: Duration = Duration::from_millis(150);

/// Runs a heartbeat task for as long as it lives. A late heartbeat is a stall.
pub struct StallDetector {
    state: Arc<Mutex<HeartbeatState>>,
    _heartbeat: AbortOnDropHandle<()>,
}

struct HeartbeatState {
    clock: Clock,
    last_heartbeat: Instant,
    unreported_stalls: Vec<TimeRange>,
}

impl StallDetector {
    pub fn start(clock: Clock) -> Self {
        let state = HeartbeatState { clock, last_heartbeat: Clock::get_real_time(), unreported_stalls: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let task_state = state.clone();
        let heartbeat = tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                let mut state = lock(&task_state);
                state.last_heartbeat = state.detect_stall();
            }
        });
        Self { state, _heartbeat: AbortOnDropHandle::new(heartbeat) }
    }

    /// Returns the stalls since the last call, one in progress included. Call it after reading the clock and before
    /// evaluating: after a suspension, the caller may run before the heartbeat task does.
    pub fn take_stalls(&self) -> Vec<TimeRange> {
        let mut state = lock(&self.state);
        state.detect_stall();
        std::mem::take(&mut state.unreported_stalls)
    }
}

impl HeartbeatState {
    /// Records a stall if the heartbeat is overdue, and returns the real time at which it looked.
    fn detect_stall(&mut self) -> Instant {
        let real_time = Clock::get_real_time();
        let delay = (real_time - self.last_heartbeat).saturating_sub(HEARTBEAT_INTERVAL);
        if delay > MIN_STALL {
            // A warped clock does not jump while hookproof waits for the CPU, so any jumps came before the stall.
            let to = self.clock.now();
            self.unreported_stalls
                .push(TimeRange { from: RunInstant::from_elapsed(to.elapsed().saturating_sub(delay)), to });
        }
        real_time
    }
}

fn lock(state: &Mutex<HeartbeatState>) -> MutexGuard<'_, HeartbeatState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stall_is_recorded_before_the_heartbeat_task_runs_again() {
        let detector = StallDetector::start(Clock::start());
        // Blocks the only runtime thread, as a suspension would.
        std::thread::sleep(Duration::from_millis(400));
        let stalls = detector.take_stalls();
        assert!(stalls[0].length() >= Duration::from_millis(370), "{stalls:?}");
    }
}
