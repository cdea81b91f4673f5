//! Computes the idle period that shows termination, from a guarantee, the warp or an explicit idle timeout.

use std::time::Duration;

use super::TerminationEvidence;
use super::command_exit::describe_non_final_exit;
use crate::context::CheckContext;
use crate::history::{Delivery, DeliveryStatus, History};
use crate::scenario::Scenario;
use crate::setting::Setting;
use crate::time::{DisplayDuration, TimeRange};
use crate::verdict::Inconclusive;

/// An idle period of `duration` establishes `evidence`.
pub(super) struct IdleThreshold {
    pub duration: Duration,
    pub evidence: TerminationEvidence,
}

/// Returns the threshold for `delivery`, or why no idle period within the idle timeout would be evidence.
pub(super) fn compute_idle_threshold(
    context: &CheckContext<'_>,
    delivery: &Delivery,
) -> Result<IdleThreshold, Inconclusive> {
    let history = context.history;
    // The caller has found that this exit is not final. The process that retries for the command runs in real time.
    let has_exited = delivery.exit.is_some_and(|exit| exit.code.is_some()) && !history.config.has_process;
    match get_guaranteed_interval(history, delivery) {
        _ if has_exited && history.warp.is_some() => Err(describe_non_final_exit(history)),
        None if has_exited && history.config.is_bare_command => Err(describe_non_final_exit(history)),
        Some(interval) if history.warp.is_some() => {
            compute_from_guarantee(history, interval).or_else(|_| compute_from_warp(history, delivery))
        }
        None if history.warp.is_some() => compute_from_warp(history, delivery),
        Some(interval) => compute_from_guarantee(history, interval),
        None if history.config.idle_timeout.is_explicit => compute_from_idle_timeout(context, delivery),
        None => Err(describe_unknown_interval(history, delivery, "no maximum retry interval is known")),
    }
}

/// Extends `threshold` by the time for which a dead worker may hold a delivery.
pub(super) fn add_lease(history: &History, threshold: IdleThreshold) -> Result<IdleThreshold, Inconclusive> {
    let (idle_timeout, is_warped) = (history.config.idle_timeout, history.warp.is_some());
    let extend = |lease: Duration, delay: Duration| {
        let duration = threshold.duration + delay;
        let evidence = match threshold.evidence {
            TerminationEvidence::Guarantee { retry_interval, .. } => {
                TerminationEvidence::Lease { retry_interval, lease, idle_period: duration }
            }
            _ => threshold.evidence.clone(),
        };
        Ok(IdleThreshold { duration, evidence })
    };
    match history.config.guarantees.lease.map(|lease| lease.0) {
        Some(lease) if is_warped || lease <= idle_timeout.duration => extend(lease, lease.mul_f64(1.25)),
        Some(lease) => {
            let reason = format!("`[promises]` allows a lease of {}", DisplayDuration(lease));
            Err(Inconclusive::from_long_wait(reason, "Wait for that", lease).with_warp_hint(history))
        }
        None if is_warped || idle_timeout.is_explicit => match threshold.evidence {
            TerminationEvidence::Guarantee { .. } => extend(idle_timeout.duration, idle_timeout.duration),
            _ => Ok(threshold),
        },
        None => Err(Inconclusive::new(
            "the length of a lease is not known",
            "Add `lease` under `[promises]`: the longest time that work held by a dead worker waits.",
        )
        .with_setting(Setting::Lease)
        .with_warp_hint(history)),
    }
}

fn get_max_guaranteed_interval(history: &History) -> Option<Duration> {
    let guarantees = &history.config.guarantees;
    let scheduled = guarantees
        .schedule
        .as_ref()
        .map(|steps| steps.iter().max().map_or(Duration::ZERO, |&step| guarantees.add_max_jitter(step)));
    guarantees.max_retry_interval.map(|interval| interval.0).max(scheduled)
}

/// Returns the longest guaranteed retry interval or, if that exceeds the idle timeout, the scheduled one for this
/// attempt.
fn get_guaranteed_interval(history: &History, delivery: &Delivery) -> Option<Duration> {
    let (longest, guarantees) = (get_max_guaranteed_interval(history)?, &history.config.guarantees);
    let step = guarantees.schedule.as_ref().and_then(|steps| steps.get(delivery.count_attempts().saturating_sub(1)));
    match step {
        Some(&step) if history.add_margin(longest) > history.config.idle_timeout.duration => {
            Some(guarantees.add_max_jitter(step))
        }
        _ => Some(longest),
    }
}

fn compute_from_guarantee(history: &History, interval: Duration) -> Result<IdleThreshold, Inconclusive> {
    let (duration, guaranteed) =
        (history.add_margin(interval), get_max_guaranteed_interval(history).unwrap_or(interval));
    let max_observed = get_max_observed_interval(history);
    if max_observed > history.add_margin(guaranteed) {
        Err(Inconclusive::new(
            format!(
                "a retry interval of {} was observed, so the guaranteed maximum of {} does not hold",
                DisplayDuration(max_observed),
                DisplayDuration(guaranteed)
            ),
            match history.is_serial() {
                true => "Correct `longest_gap` or `schedule` under `[promises]`.",
                false => {
                    "Correct `longest_gap` or `schedule` under `[promises]` or, if retries share a queue, add \
                 `--concurrency 1`."
                }
            },
        ))
    } else if duration > history.config.idle_timeout.duration {
        let reason = format!("`[promises]` allows retry intervals of up to {}", DisplayDuration(interval));
        Err(Inconclusive::from_long_wait(reason, "Wait for that", duration.mul_f64(1.1)).with_warp_hint(history))
    } else {
        Ok(IdleThreshold {
            duration,
            evidence: TerminationEvidence::Guarantee { retry_interval: interval, idle_period: duration },
        })
    }
}

/// Returns the longest observed retry interval, excluding stalls and the delay that `Retry-After` requested.
fn get_max_observed_interval(history: &History) -> Duration {
    let undisturbed = history.iter_probes().filter(|delivery| delivery.invalidation.is_none());
    let retries = undisturbed.flat_map(|delivery| {
        delivery.attempts.iter().zip(delivery.attempts.iter().skip(1)).take(delivery.get_retry_intervals().len())
    });
    let intervals = retries.filter(|(failed, _)| failed.response.is_error_status()).map(|(failed, next)| {
        history.get_unstalled_duration(TimeRange {
            from: failed.get_last_activity() + failed.response.get_retry_after().unwrap_or_default(),
            to: next.arrived_at,
        })
    });
    intervals.max().unwrap_or_default()
}

/// An unbounded schedule outgrows any idle timeout, so the threshold also covers twice the extrapolated interval.
fn compute_from_warp(history: &History, delivery: &Delivery) -> Result<IdleThreshold, Inconclusive> {
    if let Some(reason) = history.get_warp_failure() {
        return Err(Inconclusive::new(format!("the warp was disabled: {reason}"), reason.get_hint()));
    }
    let extrapolated = extrapolate_next_interval(delivery).unwrap_or_default().saturating_mul(2);
    let duration = history
        .config
        .idle_timeout
        .duration
        .max(extrapolated)
        .max(get_max_observed_interval(history).saturating_mul(3));
    Ok(IdleThreshold { duration, evidence: TerminationEvidence::Warp { idle_period: duration } })
}

fn compute_from_idle_timeout(context: &CheckContext<'_>, delivery: &Delivery) -> Result<IdleThreshold, Inconclusive> {
    let history = context.history;
    let expected_interval = if delivery.scenario.script.is_endless() {
        extrapolate_next_interval(delivery)
    } else {
        measure_control_interval(context, delivery)?
    };
    let Some(expected_interval) = expected_interval else {
        let reason = "there were too few retries to estimate the next retry interval";
        return Err(describe_unknown_interval(history, delivery, reason));
    };
    let (duration, required) = (history.config.idle_timeout.duration, expected_interval.saturating_mul(3));
    if required > duration {
        let reason = format!(
            "the producer's retry interval at this attempt would be about {}",
            DisplayDuration(expected_interval)
        );
        return Err(Inconclusive::from_long_wait(reason, "Wait three times that", required.mul_f64(1.1))
            .with_warp_hint(history));
    }
    Ok(IdleThreshold { duration, evidence: TerminationEvidence::IdleTimeout { idle_period: duration } })
}

/// Measures the producer's retry interval after a plain 500, at the attempt that `delivery` has reached.
fn measure_control_interval(context: &CheckContext<'_>, delivery: &Delivery) -> Result<Option<Duration>, Inconclusive> {
    let failure_count = delivery.attempts.len().max(1);
    let control = context.get_delivery(&Scenario::with_failures(failure_count))?;
    let interval = control.get_interval_after(failure_count.saturating_sub(1));
    let idle_period =
        control.attempts.last().map(|last| context.history.get_observed_duration(control, last.get_last_activity()));
    if interval.is_none() && idle_period < Some(context.history.config.idle_timeout.duration) {
        return Err(context.wait_for(control, "a retry to compare with"));
    }
    Ok(interval)
}

/// Returns the longest interval so far, multiplied by the recent growth factor. Requires three intervals.
fn extrapolate_next_interval(delivery: &Delivery) -> Option<Duration> {
    let intervals = delivery.get_retry_intervals();
    let [.., before, _, last] = intervals[..] else { return None };
    let growth_factor = (last.as_secs_f64() / before.as_secs_f64().max(0.01)).sqrt().clamp(1.0, 10.0);
    intervals.iter().max().map(|longest| longest.mul_f64(growth_factor))
}

fn describe_unknown_interval(history: &History, delivery: &Delivery, reason: &str) -> Inconclusive {
    let setting = "the `longest_gap` from the producer's documentation under `[promises]` in a target file";
    let hint = match delivery.status_samples.last() {
        Some(sample) if sample.status == DeliveryStatus::Unreadable => {
            format!("Fix the `[status]` step ({}), or add {setting}.", sample.value)
        }
        Some(sample) if sample.status == DeliveryStatus::Pending => {
            format!(
                "The delivery's status is \"{}\": if that is final, list it under `dead` or `delivered` in \
                 `[status]`. Otherwise add {setting}.",
                sample.value
            )
        }
        Some(sample) => format!(
            "The status \"{}\" was followed by a retry, so it is not final: fix `[status]`, or add {setting}.",
            sample.value
        ),
        None if history.config.is_manual => format!("Add {setting}."),
        None => format!("Add {setting}, or a `[status]` step."),
    };
    Inconclusive::new(reason, hint)
        .with_setting(Setting::LongestGap(get_max_observed_interval(history)))
        .with_warp_hint(history)
}
