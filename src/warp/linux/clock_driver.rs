//! Ends the waits that are due, and advances the clock while every thread is idle.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hookproof_checks::history::WarpFailure;
use hookproof_checks::time::RunInstant;
use nix::libc;

use super::file_clock::FileClock;
use super::idle::OwnThreads;
use super::sys;
use super::tracer::Tracer;
use super::wait::TimedWait;
use crate::clock::{Clock, CoalescingLimit, WarpMode, WarpSnapshot, WarpState};

/// A producer that is continuously busy for this long, in real time, fails the warp with `WarpFailure::NeverIdle`.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
/// The minimum real time between jumps in `WarpMode::RateLimited` and `WarpMode::Preflight`.
const MIN_JUMP_INTERVAL: Duration = Duration::from_millis(2);

pub struct ClockDriver {
    clock: Clock,
    warp_state: Arc<WarpState>,
    own_threads: OwnThreads,
    last_jump: Instant,
    /// When the producer was last idle, or the mode was last `WarpMode::Real`, moved forward by the time since then in
    /// which jumps were inhibited.
    busy_since: Instant,
    last_step: Instant,
    /// The producer's CPU time at the last idle scan, and the real time of the first scan that found that value.
    idle_since: (Duration, Duration),
    /// The start of the idle period in which the last jump was made.
    last_idle_period_start: RunInstant,
}

impl ClockDriver {
    pub fn new(clock: Clock, warp_state: Arc<WarpState>) -> Self {
        Self {
            clock,
            warp_state,
            own_threads: OwnThreads::default(),
            last_jump: Instant::now(),
            busy_since: Instant::now(),
            last_step: Instant::now(),
            idle_since: Default::default(),
            last_idle_period_start: RunInstant::START,
        }
    }

    /// Returns whether a wait ended, a timer fired or the clock jumped.
    pub fn run_step(&mut self, tracer: &mut Tracer) -> bool {
        let (mut snapshot, now) = (self.warp_state.get_snapshot(), self.clock.now());
        if tracer.has_failed() {
            (snapshot.mode, snapshot.limit) = (WarpMode::Real, None);
        }
        self.warp_state.wake_sleepers(now);
        let step_duration = std::mem::replace(&mut self.last_step, Instant::now()).elapsed();
        if snapshot.mode == WarpMode::Real {
            self.busy_since = Instant::now();
        } else if snapshot.limit.is_none() {
            self.busy_since = Instant::now().min(self.busy_since + step_duration);
        }
        tracer.expire_waits(now, |wait| get_wakeup_time(wait, snapshot, &self.clock)) || self.try_jump(tracer, snapshot)
    }

    fn try_jump(&mut self, tracer: &mut Tracer, snapshot: WarpSnapshot) -> bool {
        let is_rate_limited = matches!(snapshot.mode, WarpMode::Preflight | WarpMode::RateLimited);
        let is_too_soon = is_rate_limited && self.last_jump.elapsed() < MIN_JUMP_INTERVAL;
        let Some(limit) = snapshot.limit.filter(|_| !is_too_soon) else { return false };
        let Some(cpu_time) = self.confirm_idle(tracer) else { return false };

        let now = self.clock.now();
        if snapshot.mode == WarpMode::Preflight && now - snapshot.last_activity < WarpMode::PREFLIGHT_DELAY {
            return false;
        }
        let mut target = tracer
            .get_next_deadline(|wait| get_wakeup_time(wait, snapshot, &self.clock))
            .map_or(limit, |next| next.min(limit));
        if is_rate_limited {
            target =
                target.min(now + self.last_jump.elapsed().min(MIN_JUMP_INTERVAL * 5) * (WarpMode::MAX_SPEEDUP - 1));
        }
        if target <= now || self.would_shift_file_timestamps(snapshot, now, target) {
            return false;
        }

        let (offset, first_deadline) =
            (self.warp_state.offset() + (target - now), tracer.get_next_deadline(|wait| wait.range.to));
        let mut lateness = match (snapshot.mode, first_deadline) {
            (WarpMode::Coalescing { hop_count, .. }, Some(deadline)) => (target - deadline) * hop_count,
            _ => Duration::ZERO,
        };
        let has_jumped = self.warp_state.advance(snapshot, offset, target, || {
            tracer.set_offset(offset);
            // If an unsupervised source woke a thread after the scan, the whole jump counts as lateness.
            if tracer.read_cpu_time() != cpu_time && first_deadline.is_none_or(|deadline| self.clock.now() < deadline) {
                lateness = lateness.max(target - now);
            }
        });
        if has_jumped {
            // No check reads the intervals of calibration.
            if matches!(snapshot.mode, WarpMode::Exact | WarpMode::Coalescing { .. }) && !lateness.is_zero() {
                tracer.record_timing_error(lateness.div_duration_f64(target - snapshot.last_activity));
            }
            (self.last_jump, self.last_idle_period_start) = (Instant::now(), snapshot.last_activity);
        }
        has_jumped
    }

    /// Returns the producer's CPU time if no thread, supervised or hookproof's own, has work to do.
    fn confirm_idle(&mut self, tracer: &mut Tracer) -> Option<Duration> {
        // If no thread uses the CPU during the scan, they were all asleep at the same instant.
        let cpu_time = tracer.read_cpu_time();
        if !tracer.is_sleeping() {
            if self.busy_since.elapsed() > BUSY_TIMEOUT {
                tracer.record_failure(WarpFailure::NeverIdle);
            }
            return None;
        }
        self.busy_since = Instant::now();
        let own_cpu_time = self.own_threads.refresh_list();
        tracer.find_socket_waits(cpu_time);
        let is_idle = self.own_threads.are_sleeping()
            && tracer.is_descheduled()
            // A parent learns that a traced child has exited only once the tracer has reaped that child.
            && !tracer.handle_stops()
            && tracer.read_cpu_time() == cpu_time
            && self.own_threads.read_cpu_time() == own_cpu_time;
        if is_idle && self.idle_since.0 != cpu_time {
            self.idle_since = (cpu_time, sys::read_clock(libc::CLOCK_REALTIME)?);
        }
        is_idle.then_some(cpu_time)
    }

    /// A file that was written in the current kernel tick would seem written after the jump. So the first jump after
    /// a request waits for the next tick, and so does one that is long for its idle period.
    fn would_shift_file_timestamps(&self, snapshot: WarpSnapshot, now: RunInstant, target: RunInstant) -> bool {
        let max_length = (now - snapshot.last_activity)
            .mul_f64(2.0 * CoalescingLimit::COARSE.idle_fraction)
            .max(CoalescingLimit::COARSE.max_step);
        let is_significant = snapshot.last_activity != self.last_idle_period_start || target - now > max_length;
        is_significant && FileClock::read_coarse_time() < self.idle_since.1
    }
}

fn get_wakeup_time(wait: &TimedWait, snapshot: WarpSnapshot, clock: &Clock) -> RunInstant {
    match snapshot.mode {
        _ if !wait.is_tick => wait.range.to,
        // An event loop has one wait for all its timers, and a cron library drops a job whose timer fires late.
        mode @ WarpMode::Coalescing { .. } => {
            let next_minute = wait.range.to + get_time_to_next_minute(clock.to_system_time(wait.range.to));
            mode.get_wakeup_time(wait.range, snapshot.last_activity).min(next_minute)
        }
        mode => mode.get_wakeup_time(wait.range, snapshot.last_activity),
    }
}

/// Returns the time from `time` until just after the next full minute, when that minute's timers are due.
fn get_time_to_next_minute(time: SystemTime) -> Duration {
    const MARGIN: Duration = Duration::from_millis(50);
    const MINUTE_NANOS: u128 = Duration::from_mins(1).as_nanos();
    let nanos = time.duration_since(SystemTime::UNIX_EPOCH + MARGIN).unwrap_or_default().as_nanos();
    Duration::from_nanos((nanos.next_multiple_of(MINUTE_NANOS) - nanos) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tick_ends_just_after_the_next_full_minute() {
        let get_millis =
            |millis| get_time_to_next_minute(SystemTime::UNIX_EPOCH + Duration::from_millis(millis)).as_millis();
        assert_eq!([119_000, 120_000, 120_050, 120_051].map(get_millis), [1_050, 50, 0, 59_999]);
    }
}
