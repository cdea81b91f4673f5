//! The state that hookproof's tasks share with the supervisor, which decides whether and how far the clock may jump.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hookproof_checks::time::RunInstant;
use tokio::sync::Notify;

use super::warp_mode::WarpMode;

/// Jumps are inhibited this long after activity, as the kernel may still have packets queued while every thread sleeps.
const PACKET_DRAIN_TIME: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub struct WarpState {
    /// How far the clock is ahead of real time, in nanoseconds. It never decreases.
    offset: AtomicU64,
    state: Mutex<LockedState>,
}

#[derive(Debug, Default)]
struct LockedState {
    deadlines: BTreeMap<(RunInstant, u64), Arc<Notify>>,
    last_deadline_id: u64,
    inhibitor_count: usize,
    mode: WarpMode,
    last_activity: RunInstant,
    inhibited_until: Option<Instant>,
}

impl LockedState {
    fn take_snapshot(&self) -> WarpSnapshot {
        let can_jump =
            self.mode != WarpMode::Real && self.inhibitor_count == 0 && self.inhibited_until < Some(Instant::now());
        let next_deadline = self.deadlines.keys().next().map(|(deadline, _)| *deadline);
        WarpSnapshot { mode: self.mode, last_activity: self.last_activity, limit: next_deadline.filter(|_| can_jump) }
    }

    fn notify_expired_deadlines(&self, now: RunInstant) {
        self.deadlines.range(..=(now, u64::MAX)).for_each(|(_, notify)| notify.notify_one());
    }
}

/// A consistent copy of the state that the supervisor reads.
#[derive(Clone, Copy, PartialEq)]
pub struct WarpSnapshot {
    pub mode: WarpMode,
    /// The start of the current idle period.
    pub last_activity: RunInstant,
    /// hookproof's next deadline, which no jump may pass. `None` while jumps are not allowed.
    pub limit: Option<RunInstant>,
}

impl WarpState {
    pub fn offset(&self) -> Duration {
        Duration::from_nanos(self.offset.load(Ordering::Acquire))
    }

    pub fn get_snapshot(&self) -> WarpSnapshot {
        self.lock_state().take_snapshot()
    }

    /// Sets `offset`, which makes the time `now`, if the snapshot still equals `expected`. Returns whether it did.
    /// `publish` runs under the lock, so no inhibitor or deadline can be added while it propagates the offset.
    pub fn advance(&self, expected: WarpSnapshot, offset: Duration, now: RunInstant, publish: impl FnOnce()) -> bool {
        let state = self.lock_state();
        if state.take_snapshot() != expected {
            return false;
        }
        publish();
        self.offset.store(offset.as_nanos().try_into().unwrap_or(u64::MAX), Ordering::Release);
        state.notify_expired_deadlines(now);
        true
    }

    /// Wakes the tasks whose deadline is at or before `now`. Their own timers use real time, and would fire late.
    pub fn wake_sleepers(&self, now: RunInstant) {
        self.lock_state().notify_expired_deadlines(now);
    }

    pub(super) fn register_deadline(&self, deadline: RunInstant) -> DeadlineGuard<'_> {
        let (mut state, notify) = (self.lock_state(), Arc::new(Notify::new()));
        state.last_deadline_id += 1;
        let key = (deadline, state.last_deadline_id);
        state.deadlines.insert(key, notify.clone());
        DeadlineGuard { warp_state: self, key, notify }
    }

    pub(super) fn inhibit_jumps(self: &Arc<Self>) -> JumpInhibitor {
        self.lock_state().inhibitor_count += 1;
        JumpInhibitor(self.clone())
    }

    pub(super) fn mark_activity(&self, now: RunInstant) {
        let mut state = self.lock_state();
        (state.last_activity, state.inhibited_until) = (now, Some(Instant::now() + PACKET_DRAIN_TIME));
    }

    pub(super) fn set_mode(&self, mode: WarpMode) {
        self.lock_state().mode = mode;
    }

    fn lock_state(&self) -> MutexGuard<'_, LockedState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a deadline registered until it is dropped.
pub(super) struct DeadlineGuard<'a> {
    warp_state: &'a WarpState,
    key: (RunInstant, u64),
    notify: Arc<Notify>,
}

impl DeadlineGuard<'_> {
    pub async fn wait_for_notification(&self) {
        self.notify.notified().await;
    }
}

impl Drop for DeadlineGuard<'_> {
    fn drop(&mut self) {
        self.warp_state.lock_state().deadlines.remove(&self.key);
    }
}

/// Inhibits clock jumps until it is dropped.
#[must_use]
pub struct JumpInhibitor(Arc<WarpState>);

impl Drop for JumpInhibitor {
    fn drop(&mut self) {
        self.0.lock_state().inhibitor_count -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::super::Clock;
    use super::*;

    #[tokio::test]
    async fn jumps_stop_at_the_next_deadline_and_are_blocked_while_inhibited() {
        let warp_state = Arc::new(WarpState::default());
        let clock = Clock::start().with_warp_state(warp_state.clone());
        let tomorrow = RunInstant::from_elapsed(Duration::from_secs(86_400));
        let mut sleep = Box::pin(clock.sleep_until(tomorrow));
        assert!(futures_util::poll!(&mut sleep).is_pending());
        assert_eq!(warp_state.get_snapshot().limit, None);

        clock.set_warp_mode(WarpMode::Exact);
        let inhibitor = clock.inhibit_jumps();
        assert_eq!(warp_state.get_snapshot().limit, None);
        drop(inhibitor);
        assert_eq!(warp_state.get_snapshot().limit, Some(tomorrow));

        let (snapshot, inhibitor) = (warp_state.get_snapshot(), clock.inhibit_jumps());
        assert!(!warp_state.advance(snapshot, tomorrow.elapsed(), tomorrow, || ()));
        drop(inhibitor);
        assert!(warp_state.advance(snapshot, tomorrow.elapsed(), tomorrow, || ()));
        sleep.await;
        assert!(clock.now() >= tomorrow);
        assert_eq!(warp_state.get_snapshot().limit, None);
    }
}
