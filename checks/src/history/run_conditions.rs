//! The conditions of a run: its configuration, coupling between deliveries, rejected requests and abort reason.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DeliveryId, Guarantees, ProcessId, WarpFailure};
use crate::scenario::CertificateDefect;
use crate::time::{DisplayDuration, RunInstant, seconds};

/// The capabilities of the target and the options of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunConfig {
    #[serde(rename = "promises")]
    pub guarantees: Guarantees,
    #[serde(rename = "patience")]
    pub idle_timeout: IdleTimeout,
    /// Each probe has its own URL, so disabling one endpoint affects no other probe.
    #[serde(rename = "own_urls")]
    pub has_per_probe_urls: bool,
    /// hookproof starts the producer, as a process or as a `delivers` command.
    pub starts_producer: bool,
    #[serde(rename = "delivers")]
    pub is_command_producer: bool,
    /// The producer is a `-- COMMAND` without `--delivers`, so nothing declares that it makes its own retries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare_command: bool,
    /// Each probe subscribes its URL.
    #[serde(default)]
    #[serde(rename = "subscribes")]
    pub can_subscribe: bool,
    #[serde(default)]
    pub can_unsubscribe: bool,
    #[serde(default)]
    pub can_replay: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_rotate: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_roll_back: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_setup: bool,
    #[serde(default)]
    pub has_status: bool,
    #[serde(default)]
    pub has_process: bool,
    /// The `name` of each `[[process]]`, or `process N`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub process_names: Vec<String>,
    /// True if `--concurrency 1` was passed.
    #[serde(rename = "one_at_a_time")]
    pub is_serial: bool,
    /// How the trigger passes `{{text}}` on, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_splice: Option<Splice>,
    /// How a probe's own `{{url}}` is passed on, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_splice: Option<Splice>,
    /// The defective certificates that the receiver can present.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificate_defects: Vec<CertificateDefect>,
    /// The target gives the producer `{{ca_file}}` to trust.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_ca_file: bool,
    /// `--advertise` was passed, so a tunnel or a proxy may be between the producer and the receiver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_advertised: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_origin: Option<SecondOrigin>,
    /// A process that exits does not end the run. It stays down until a workflow restarts it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts_exited_processes: bool,
    /// `--manual` was passed. A delivery's `triggered` is when the user was asked for its event.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_manual: bool,
}

/// A further loopback address on which the receiver listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecondOrigin {
    pub address: SocketAddr,
    /// The receiver's usual address.
    pub first_address: SocketAddr,
}

impl RunConfig {
    pub fn get_process_name(&self, process: ProcessId) -> &str {
        self.process_names.get(process.0).map_or("a process", String::as_str)
    }
}

/// How a target's template places a variable's value in its text, from the least safe to the safest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Splice {
    /// With a path, a query or a fragment appended to it.
    Extended,
    /// As it is, in a script, a URL or a body.
    Bare,
    /// As it is, between quotes, so that `&` is safe and a quote is not.
    Quoted,
    /// Serialised, or as a whole value, so that any character is safe.
    Escaped,
}

/// The longest time to wait for an attempt: `--patience`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleTimeout {
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    #[serde(rename = "limit")]
    pub duration: Duration,
    /// True if `--patience` was passed. The default timeout never yields a FAIL.
    #[serde(rename = "given")]
    pub is_explicit: bool,
}

impl IdleTimeout {
    /// The default on a warped clock, where waiting costs little.
    pub const WARPED: Self = Self { duration: Duration::from_secs(48 * 3600), is_explicit: false };

    /// Extends a default timeout to 1.5 times the guaranteed `longest_gap`, unless that exceeds 5 minutes.
    pub fn extend_for(self, guarantees: &Guarantees) -> Self {
        const MAX_EXTENDED_TIMEOUT: Duration = Duration::from_mins(5);
        let required = guarantees.max_retry_interval.map(|interval| interval.0.saturating_add(interval.0 / 2));
        let required = required.filter(|required| !self.is_explicit && *required <= MAX_EXTENDED_TIMEOUT);
        Self { duration: self.duration.max(required.unwrap_or_default()), ..self }
    }
}

impl Default for IdleTimeout {
    fn default() -> Self {
        Self { duration: Duration::from_secs(120), is_explicit: false }
    }
}

/// How much one delivery was observed to block others, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Coupling {
    #[default]
    #[serde(rename = "none-seen")]
    NotObserved,
    /// A hanging request blocked a healthy event.
    #[serde(rename = "behind-hangs")]
    BlockedByHangs,
    /// Healthy events are not blocked, but retries share a queue.
    #[serde(rename = "behind-retries")]
    SharedRetryQueue,
    /// Failing deliveries blocked a healthy event.
    #[serde(rename = "behind-failures")]
    BlockedByFailures,
    /// Several events arrived in one request.
    Batches,
}

impl Coupling {
    /// Whether failing probes must run one at a time.
    pub fn is_serial(self) -> bool {
        self >= Self::SharedRetryQueue
    }

    /// Describes the coupling and its effect on scheduling, in one sentence.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::NotObserved => "No delivery was observed to block another.",
            Self::BlockedByHangs => {
                "A healthy event did not pass a hanging one, so probes that hold a request ran alone."
            }
            Self::SharedRetryQueue => {
                "Retries were late while hookproof ran several probes at once, so probes then ran one at a time. That \
                 is not a finding: a queue that retries share can cause it."
            }
            Self::BlockedByFailures => {
                "An event was late while hookproof ran several probes at once, so probes then ran one at a time. That \
                 is not a finding: one queue, a small pool, a rate limit or a circuit breaker can cause it."
            }
            Self::Batches => "The producer puts several events in one request, so probes ran one at a time.",
        }
    }
}

/// A new subscription missed events that the producer had accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionCache {
    /// From the subscription to its first delivery or, without one, to the end of the wait.
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub delay: Duration,
    /// Whether a later event arrived at it.
    #[serde(rename = "refreshed")]
    pub was_refreshed: bool,
}

impl fmt::Display for SubscriptionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let delay = DisplayDuration(self.delay);
        match self.was_refreshed {
            true => write!(
                f,
                "The producer seems to cache its subscriptions: a new one missed its first event, and got a later \
                 one after {delay}. The probes' subscriptions were therefore created in advance."
            ),
            false => write!(
                f,
                "The producer seems to cache its subscriptions: a new one got no event in {delay}, while the first \
                 one did. Shorten that cache, or give the producer one URL in `[[setup]]` in place of `[[subscribe]]`."
            ),
        }
    }
}

/// A request that the receiver rejected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RejectedRequest {
    pub at: RunInstant,
    #[serde(rename = "cause")]
    pub reason: String,
    /// Present if the request violates the protocol and its URL shows that the producer sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "blame")]
    pub attribution: Option<Attribution>,
}

/// Ties a rejected request to the producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    #[serde(rename = "breakage")]
    pub violation: ProtocolViolation,
    /// The index of its delivery, if its URL belongs to exactly one.
    pub delivery: Option<DeliveryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProtocolViolation {
    Malformed,
    /// The body is shorter than declared. A sender that is killed during a write also causes this.
    ShortBody,
}

/// Why a run ended before the requirements of every check were met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AbortReason {
    Interrupted,
    MaxTime,
    /// A process of the producer exited by itself. The string describes the exit.
    ProducerExited(String),
    /// Healthy events no longer arrive.
    #[serde(rename = "producer-silent")]
    ProducerUnresponsive,
    /// No further event can be triggered, because a step of the target fails with this error.
    StepFailed(String),
    /// The warp was disabled, and the remaining probes would take too long in real time.
    Warp(WarpFailure),
    /// In a manual run, a new event was identical to an earlier one.
    IdenticalEvents,
    /// In a manual run, requests that nobody asked for could not be classified as retries or as other events.
    AmbiguousRequests,
}

pub(crate) const STEP_FAILURE_HINT: &str =
    "Fix that step. If it uses a credential that expires, capture it in `[[login]]`, which runs again after a 401.";

impl AbortReason {
    pub fn get_hint(&self) -> &'static str {
        match self {
            Self::Interrupted => "Repeat the run without interrupting it.",
            Self::MaxTime => "Raise `--max-time`, or run fewer checks with `--checks`.",
            Self::ProducerExited(_) => "Find out why the producer ended, then run this check alone with `--checks`.",
            Self::ProducerUnresponsive => {
                "An earlier probe may have disabled the endpoint. Run this check alone with `--checks`."
            }
            Self::StepFailed(_) => STEP_FAILURE_HINT,
            Self::Warp(failure) => failure.get_hint(),
            Self::IdenticalEvents => "Send events whose bodies differ, or name their id with `--event-id`.",
            Self::AmbiguousRequests => {
                "Send one event for each prompt, and exclude other events with `[filter]`. If the body changes on a \
                 retry, name a value that does not with `--event-id`."
            }
        }
    }
}

impl fmt::Display for AbortReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::MaxTime => f.write_str("the run reached --max-time"),
            Self::ProducerExited(_) => f.write_str("the producer's process ended"),
            Self::ProducerUnresponsive => f.write_str("the producer stopped delivering healthy events"),
            Self::StepFailed(error) => write!(f, "a step failed ({})", error.lines().next().unwrap_or_default()),
            Self::Warp(failure) => write!(f, "{failure}, so the warp was disabled"),
            Self::IdenticalEvents => f.write_str("identical events made retries unrecognisable"),
            Self::AmbiguousRequests => f.write_str("unexpected requests made retries unrecognisable"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{secs, to_human_duration};

    #[test]
    fn only_a_default_idle_timeout_is_extended_and_at_most_to_5_minutes() {
        let extend = |idle_timeout: IdleTimeout, interval| {
            idle_timeout.extend_for(&Guarantees {
                max_retry_interval: Some(to_human_duration(interval)),
                ..Guarantees::default()
            })
        };
        assert_eq!(extend(IdleTimeout::default(), 160.0), IdleTimeout { duration: secs(240.0), is_explicit: false });
        let explicit = IdleTimeout { duration: secs(10.0), is_explicit: true };
        for (idle_timeout, interval) in [
            (IdleTimeout::default(), 8.0),
            (IdleTimeout::default(), 3600.0),
            (explicit, 160.0),
            (IdleTimeout::WARPED, 160.0),
        ] {
            assert_eq!(extend(idle_timeout, interval), idle_timeout);
        }
    }
}
