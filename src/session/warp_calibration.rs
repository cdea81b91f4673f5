//! Finds out, before any probe, whether the producer's retries follow the warped clock, and how far it may jump.
//!
//! One retry is timed while the offset is still near zero. Then the clock leaps over the same wait in one step: a
//! producer that compares times retries at once, so its ticks may be skipped, and one that counts its ticks does not.
//! Last, the retry is timed again at full speed and at a larger offset. An interval that depends on either comes from
//! a clock that the warp does not move.

use std::time::Duration;

use hookproof_checks::history::{Delivery, DeliveryId, WarpFailure};
use hookproof_checks::scenario::{Scenario, ScenarioKind};
use hookproof_checks::time::{DisplayDuration, RunInstant};

use super::command::Command;
use super::lifecycle::Session;
use super::preflight::TRIGGER_FAILURE_GRACE;
use crate::clock::{CoalescingLimit, WarpMode};
use crate::progress::Progress;

/// Real first retries come within 100 s.
const MAX_FIRST_INTERVAL: Duration = Duration::from_secs(120);
/// Only ticks of which the timed interval would hold two are shown to be safe to skip, within these bounds.
const MIN_TICK: Duration = Duration::from_millis(60);
const MAX_TICK: Duration = Duration::from_secs(2);
/// For a producer that showed no retry within `MAX_FIRST_INTERVAL`.
const DEFAULT_TICK: Duration = Duration::from_millis(550);
/// Each leap is so many times the interval. Under full jitter, a second wait may be far longer than the first.
const LEAP_FACTORS: [u32; 3] = [3, 10, 30];
/// A producer that needs more ticks than this to send a due retry has none of them skipped.
const MAX_HOP_COUNT: u32 = 4;
/// A retry that comes within this time after a leap has waited for no further tick.
const MAX_SEND_LATENCY: Duration = Duration::from_millis(30);
/// An interval with less skipped time than this is mostly the producer's work, and says nothing about its clock.
const MIN_SKIPPED_TIME: Duration = Duration::from_millis(250);
/// How many samples in a row must deviate. Under full jitter, ten are below half of the first once in 11,000 runs.
const SHORT_SAMPLE_COUNT: usize = 10;
const LONG_SAMPLE_COUNT: usize = 6;
const REAL_TIME_SAMPLE_COUNT: usize = 3;

/// A delivery that has failed `failure_count` times, and whose next attempt will be accepted.
#[derive(Clone, Copy)]
struct Control {
    delivery: DeliveryId,
    failure_count: usize,
    failed_at: RunInstant,
    /// The clock's offset at `failed_at`.
    offset: Duration,
}

/// The interval that followed a control's last failure.
#[derive(Clone, Copy)]
struct Sample {
    control: Control,
    interval: Duration,
    /// The part of `interval` that the clock jumped over.
    skipped_time: Duration,
}

impl Sample {
    fn get_real_time(self) -> Duration {
        self.interval.saturating_sub(self.skipped_time)
    }
}

/// Returns the mode in which the probes may run.
pub async fn calibrate_warp(session: &mut Session, progress: &Progress) -> WarpMode {
    let Some(supervisor) = session.supervisor.clone() else { return WarpMode::Real };
    progress.show_status("calibrating the warp", &[]);
    if !supervisor.has_reached_receiver() {
        supervisor.record_failure(WarpFailure::Sender);
    }
    let lease = session.history().config.guarantees.lease.map(|lease| lease.0).unwrap_or_default();
    let mode = Calibrator { session, progress }.calibrate_warp().await;
    mode.map(|mode| mode.with_steps_for_lease(lease)).unwrap_or_else(|failure| {
        supervisor.record_failure(failure);
        WarpMode::Real
    })
}

struct Calibrator<'a> {
    session: &'a mut Session,
    progress: &'a Progress,
}

impl Calibrator<'_> {
    fn trigger_event(&mut self, scenario: Scenario) -> DeliveryId {
        let delivery = self.session.history().get_next_delivery_id();
        self.session.execute(Command::Trigger(scenario));
        delivery
    }

    async fn calibrate_warp(&mut self) -> Result<WarpMode, WarpFailure> {
        // The second event measures the producer's polling, so nothing may come before it.
        let canary = self.trigger_event(Scenario::canary());
        self.wait_until(canary, MAX_FIRST_INTERVAL, |canary| !canary.attempts.is_empty()).await;

        let Some(mut baseline) = self.sample_first_retry().await? else {
            return Ok(build_coalescing_mode(DEFAULT_TICK, 1));
        };
        if baseline.interval < MAX_TICK * 2 {
            let second = self.sample_retry(2, MAX_FIRST_INTERVAL, |_| WarpMode::RateLimited).await;
            baseline = second.filter(|second| second.interval > baseline.interval).unwrap_or(baseline);
        }
        let mode = self.choose_mode(baseline).await?;
        if baseline.skipped_time >= MIN_SKIPPED_TIME {
            self.verify_clock(baseline, mode).await?;
        }
        Ok(mode)
    }

    /// Returns `None` for a producer that retries neither in warped time nor in real time.
    async fn sample_first_retry(&mut self) -> Result<Option<Sample>, WarpFailure> {
        let Some(control) = self.start_control(1).await else { return Ok(None) };
        let config = &self.session.history().config;
        let idle_timeout = config
            .guarantees
            .max_retry_interval
            .map_or(Duration::MAX, |interval| interval.0 * 2)
            .min(config.idle_timeout.duration);
        let mut sample = self.await_retry(control, MAX_FIRST_INTERVAL, WarpMode::RateLimited).await;
        if sample.is_none() {
            sample = self.await_retry(control, idle_timeout, build_coalescing_mode(DEFAULT_TICK, 1)).await;
        }
        // On a clock that the warp does not move, only the real time has passed so far.
        let real_timeout = self.session.clock().get_offset() - control.offset + idle_timeout.min(MAX_FIRST_INTERVAL);
        if sample.is_none() && !self.session.history()[control.delivery].has_ended() {
            self.progress.log(&format!(
                "A 500 was not retried in {} of warped time. Waiting {} of real time, in case retries follow another clock.",
                DisplayDuration(idle_timeout),
                DisplayDuration(idle_timeout.min(MAX_FIRST_INTERVAL))
            ));
        }
        let follows_real_time =
            sample.is_none() && self.await_retry(control, real_timeout, WarpMode::Real).await.is_some();
        self.finish_control(control).await;
        if follows_real_time { Err(WarpFailure::RealTime) } else { Ok(sample) }
    }

    async fn choose_mode(&mut self, baseline: Sample) -> Result<WarpMode, WarpFailure> {
        let Sample { interval, control: Control { failure_count, .. }, .. } = baseline;
        let tick = if interval > MAX_FIRST_INTERVAL { DEFAULT_TICK } else { (interval / 2).clamp(MIN_TICK, MAX_TICK) };
        for factor in LEAP_FACTORS {
            let length = interval * factor + Duration::from_secs(1);
            let margin = interval / 4 + Duration::from_millis(250);
            let leap = |count| move |from| WarpMode::JumpSeries { tick, from, length, count };
            let Some(sample) = self.sample_retry(failure_count, length + margin, leap(1)).await else { continue };
            if sample.interval <= length + MAX_SEND_LATENCY {
                return Ok(build_coalescing_mode(tick, 1));
            }
            // With one leap for each tick, the interval shows how many ticks a due retry passes through.
            match self.sample_retry(failure_count, length * MAX_HOP_COUNT + margin, leap(MAX_HOP_COUNT + 1)).await {
                Some(sample) => {
                    return Ok(build_coalescing_mode(tick, sample.interval.div_duration_f64(length) as u32));
                }
                None => break,
            }
        }
        // A wait in real time read ten times too long under the rate-limited mode, and reads far longer at full speed.
        let sample = self.sample_retry(failure_count, interval * 5 + Duration::from_secs(5), |_| WarpMode::Exact).await;
        sample.map(|_| WarpMode::Exact).ok_or(WarpFailure::RealTime)
    }

    /// Fails if the retry that `baseline` timed depends on the clock's offset or on its speed.
    async fn verify_clock(&mut self, baseline: Sample, mode: WarpMode) -> Result<(), WarpFailure> {
        let failure_count = baseline.control.failure_count;
        let (mut short_count, mut long_count) = (0, 0);
        let sample = loop {
            let Some(control) = self.start_control(failure_count).await else { return Ok(()) };
            // A real timestamp that is subtracted from a warped one, or the reverse, is wrong by the whole offset.
            let long_interval = baseline.interval + (control.offset - baseline.control.offset) / 2;
            let sample = self.await_retry(control, long_interval * 3 + MAX_FIRST_INTERVAL, mode).await;
            let has_ended = self.session.history()[control.delivery].has_ended();
            self.finish_control(control).await;
            match sample {
                Some(sample) if sample.interval < baseline.skipped_time / 2 && long_count == 0 => short_count += 1,
                Some(sample) if sample.interval <= long_interval || short_count > 0 => break sample,
                None if has_ended => return Ok(()),
                _ => long_count += 1,
            }
            if short_count == SHORT_SAMPLE_COUNT || long_count == LONG_SAMPLE_COUNT {
                return Err(WarpFailure::Offset);
            }
        };
        if sample.get_real_time() < baseline.get_real_time() / 2 {
            return Ok(());
        }
        // Either the warp is slow for this producer, or the retry takes the same real time at any speed.
        let timeout = (baseline.interval / 2).min(baseline.get_real_time() * 3 / 2);
        for _ in 0..REAL_TIME_SAMPLE_COUNT {
            if self.sample_retry(failure_count, timeout, |_| WarpMode::Real).await.is_none() {
                return Ok(());
            }
        }
        Err(WarpFailure::RealTime)
    }

    /// Times one retry, under the mode that `get_mode` returns for the time of the failure.
    async fn sample_retry(
        &mut self,
        failure_count: usize,
        timeout: Duration,
        get_mode: impl Fn(RunInstant) -> WarpMode,
    ) -> Option<Sample> {
        let control = self.start_control(failure_count).await?;
        let sample = self.await_retry(control, timeout, get_mode(control.failed_at)).await;
        self.finish_control(control).await;
        sample
    }

    async fn start_control(&mut self, failure_count: usize) -> Option<Control> {
        let delivery =
            self.trigger_event(Scenario { kind: ScenarioKind::Control, ..Scenario::with_failures(failure_count) });
        let get_failure_time = |control: &Delivery| Some(control.attempts.get(failure_count - 1)?.end?.at);
        let timeout = MAX_FIRST_INTERVAL * failure_count as u32;
        self.wait_until(delivery, timeout, |control| get_failure_time(control).is_some() || control.has_ended()).await;
        let failed_at = get_failure_time(&self.session.history()[delivery]);
        if failed_at.is_none() {
            self.session.execute(Command::Cancel(delivery, None));
        }
        Some(Control { delivery, failure_count, failed_at: failed_at?, offset: self.session.clock().get_offset() })
    }

    /// Returns `None` unless the retry arrives within `timeout` of the failure.
    async fn await_retry(&mut self, control: Control, timeout: Duration, mode: WarpMode) -> Option<Sample> {
        let get_interval = |delivery: &Delivery| delivery.get_interval_after(control.failure_count - 1);
        let remaining = control.failed_at + timeout - self.session.clock().now();
        self.session.clock().set_warp_mode(mode);
        self.wait_until(control.delivery, remaining, |control| get_interval(control).is_some() || control.has_ended())
            .await;
        self.session.clock().set_warp_mode(WarpMode::RateLimited);
        let interval = get_interval(&self.session.history()[control.delivery])?;
        let skipped_time = (self.session.clock().get_offset() - control.offset).min(interval);
        (interval <= timeout).then_some(Sample { control, interval, skipped_time })
    }

    async fn finish_control(&mut self, control: Control) {
        let has_ended =
            |control: &Delivery| control.has_ended() && control.attempts.iter().all(|attempt| attempt.end.is_some());
        let timeout = control.failed_at + MAX_FIRST_INTERVAL - self.session.clock().now();
        self.wait_until(control.delivery, timeout.max(MAX_TICK), has_ended).await;
        self.session.execute(Command::Cancel(control.delivery, None));
    }

    /// Ends early if the warp fails, as there is then nothing to calibrate.
    async fn wait_until(&mut self, delivery: DeliveryId, timeout: Duration, is_done: impl Fn(&Delivery) -> bool) {
        let deadline = self.session.clock().now() + timeout;
        while !is_done(&self.session.history()[delivery])
            && self.session.clock().now() < deadline
            && self.session.history().get_warp_failure().is_none()
            && self.session.ensure_producer_is_running().is_ok()
            && !self.was_refused(delivery)
        {
            self.session.wait_for_activity().await;
        }
    }

    /// Whether the trigger failed, and no attempt followed it.
    fn was_refused(&self, delivery: DeliveryId) -> bool {
        let history = self.session.history();
        let failed_trigger = self.session.store().get_trigger(delivery).filter(|trigger| trigger.error.is_some());
        let failed_at = failed_trigger.and_then(|trigger| trigger.ended_at);
        history[delivery].attempts.is_empty()
            && failed_at.is_some_and(|at| history.observed_until - at > TRIGGER_FAILURE_GRACE)
    }
}

fn build_coalescing_mode(tick: Duration, hop_count: u32) -> WarpMode {
    WarpMode::Coalescing { tick, limit: CoalescingLimit::COARSE, hop_count: hop_count.max(1) }
}
