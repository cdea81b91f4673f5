//! Establishes that no further attempt will arrive. Every check relies on this module for that.
//!
//! First retry intervals range from 0 to 100 s, and real schedules jump from 5 s to 5 minutes, so no multiple of the
//! last interval shows that a sequence has ended.

mod command_exit;
mod idle_threshold;
mod liveness;
mod probe;
mod reported_status;
mod workflow;

use std::fmt;
use std::time::Duration;

use idle_threshold::IdleThreshold;
pub(crate) use liveness::Liveness;
pub(crate) use probe::confirm_termination;
pub use probe::confirm_termination_under_load;
pub(crate) use workflow::IdleWait;

use crate::context::CheckContext;
use crate::history::{Delivery, DeliveryStatus};
use crate::time::{DisplayDuration, RunInstant};
use crate::verdict::Inconclusive;

/// An idle period after which the user is told what would decide it. A shorter one is an ordinary backoff.
const HINT_DELAY: Duration = Duration::from_secs(3);

/// The evidence that no further attempt will arrive.
#[derive(Clone, Debug, PartialEq)]
pub enum TerminationEvidence {
    /// The status step reports a final state.
    Status { state: DeliveryStatus, value: String },
    /// The `delivers` command has exited by itself.
    Exit { code: i32 },
    /// `idle_period` exceeded the guaranteed `retry_interval`, with a margin.
    Guarantee { retry_interval: Duration, idle_period: Duration },
    /// As `Guarantee`, and `idle_period` also covered a `lease`: the guaranteed one, or else the idle timeout.
    Lease { retry_interval: Duration, lease: Duration, idle_period: Duration },
    /// `idle_period` reached an explicit `--patience`, and three times the producer's expected retry interval.
    IdleTimeout { idle_period: Duration },
    /// No attempt arrived within `idle_period` of warped time: the idle timeout, or more if the observed intervals
    /// require it.
    Warp { idle_period: Duration },
}

impl fmt::Display for TerminationEvidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no further attempt: ")?;
        match self {
            Self::Status { value, .. } => write!(f, "its status is final (\"{value}\")"),
            Self::Exit { code } => write!(f, "the command exited with code {code}"),
            Self::Guarantee { retry_interval: interval, idle_period } => {
                write!(
                    f,
                    "an idle period of {} exceeded the guaranteed retry interval of {}",
                    DisplayDuration(*idle_period),
                    DisplayDuration(*interval)
                )
            }
            Self::Lease { retry_interval, lease, idle_period } => {
                let [idle_period, retry_interval, lease] = [*idle_period, *retry_interval, *lease].map(DisplayDuration);
                write!(
                    f,
                    "an idle period of {idle_period} exceeded the guaranteed retry interval of {retry_interval} and a lease of {lease}"
                )
            }
            Self::Warp { idle_period } => {
                write!(f, "none arrived within {} of warped time", DisplayDuration(*idle_period))
            }
            Self::IdleTimeout { idle_period } => {
                write!(
                    f,
                    "an idle period of {} reached the explicit `--patience`, and three times the producer's retry interval",
                    DisplayDuration(*idle_period)
                )
            }
        }
    }
}

/// How probes and workflows each measure the idle period and confirm that the producer is alive.
trait IdleObserver {
    /// Returns the final status or exit code that the producer reports, if it applies to the awaited request.
    fn get_reported_evidence(&self) -> Result<Option<TerminationEvidence>, Inconclusive>;
    fn get_idle_threshold(&self) -> Result<IdleThreshold, Inconclusive>;
    /// Waits until the idle period reaches `duration`, and returns its length.
    fn wait_for_idle_period(&self, duration: Duration, waiting_for: &str) -> Result<Duration, Inconclusive>;
    /// Requires a later healthy event to arrive, which rules out a dead producer and a blocked queue.
    fn confirm_liveness(&self, threshold: &IdleThreshold) -> Result<(), Inconclusive>;
    /// Returns the instant from which a rejected or partial request may have been the awaited one.
    fn get_observation_start(&self) -> RunInstant;
}

/// Returns the evidence that `delivery` will have no further attempt, or what is required to obtain it.
fn establish_termination(
    context: &CheckContext<'_>,
    delivery: &Delivery,
    observer: &impl IdleObserver,
) -> Result<TerminationEvidence, Inconclusive> {
    let (awaited, observation) =
        if delivery.attempts.is_empty() { ("a request", "nothing arrived") } else { ("a retry", "no further attempt") };
    let evidence = match observer.get_reported_evidence()? {
        Some(evidence) => evidence,
        None => match observer.get_idle_threshold() {
            Ok(threshold) => {
                observer.wait_for_idle_period(
                    threshold.duration,
                    &format!("{awaited}, or an idle period of {}", DisplayDuration(threshold.duration)),
                )?;
                observer.confirm_liveness(&threshold)?;
                threshold.evidence
            }
            Err(inconclusive) => {
                let idle_timeout = context.history.config.idle_timeout.duration;
                if context.history.warp.is_none()
                    && context.history.observed_until - observer.get_observation_start() >= HINT_DELAY
                {
                    context.announce_hint(awaited, &inconclusive);
                }
                let idle_period = observer.wait_for_idle_period(
                    idle_timeout,
                    &format!("{awaited}, for up to {}", DisplayDuration(idle_timeout)),
                )?;
                let reason = format!("{observation} in {}, but {}", DisplayDuration(idle_period), inconclusive.reason);
                return Err(Inconclusive { reason, ..inconclusive });
            }
        },
    };
    rule_out_uncounted_retries(context, delivery, observer.get_observation_start())?;
    Ok(evidence)
}

/// Fails if a rejected request, a partial request or a follow-up message after `since` may have been the retry.
fn rule_out_uncounted_retries(
    context: &CheckContext<'_>,
    delivery: &Delivery,
    since: RunInstant,
) -> Result<(), Inconclusive> {
    let observed_range = since..=delivery.cancelled_at.unwrap_or(context.history.observed_until);
    if let Some(rejected) =
        context.history.rejected_requests.iter().find(|rejected| observed_range.contains(&rejected.at))
    {
        return Err(Inconclusive::new(
            format!("a later request, which may have been the retry, was rejected: {}", rejected.reason),
            "Fix the rejected request, or stop other clients from connecting to the receiver's port.",
        ));
    }
    if context.history.partial_requests.iter().any(|since| observed_range.contains(since)) {
        return Err(context.wait_for(delivery, "the rest of a request that may be the retry"));
    }
    let healthy = context.history.deliveries.iter().filter(|other| other.scenario.is_healthy());
    if delivery.follow_up_count > healthy.map(|healthy| healthy.follow_up_count).max().unwrap_or(0) {
        return Err(Inconclusive::new(
            "another message about the event arrived, which may have been a retry with a new body",
            "Add a `[filter]` that admits only one kind of message for each event.",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
