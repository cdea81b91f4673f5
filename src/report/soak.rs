//! The report of `hookproof soak`. Its times are seconds since the first event was due.

mod findings;
mod layout;

use std::time::Duration;

use hookproof_checks::history::{AbortReason, ProcessRestart, WarpStatus};
use hookproof_checks::request::ProtocolUsage;
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::{HumanDuration, RunInstant, seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RunMetadata, Schema};

/// The outcome of each accepted event: `accepted` is `delivered + dead_lettered + lost + undecided`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoakReport {
    pub(crate) schema: Schema,
    #[serde(flatten)]
    pub metadata: RunMetadata,
    pub settings: SoakSettings,
    /// The HTTP versions of the requests. Absent in a run that was stored before they were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<ProtocolUsage>,
    pub accepted: usize,
    pub delivered: usize,
    pub dead_lettered: usize,
    pub lost: usize,
    pub undecided: usize,
    /// Copies of events that had already been acknowledged.
    pub duplicates: usize,
    /// The delivered events that had such copies.
    #[serde(rename = "duplicated")]
    pub duplicated_event_count: usize,
    /// Present if the producer guarantees the order of the soak's subscriptions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<OrderSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<ConnectionCounts>,
    /// The longest stall of hookproof itself, if the producer may have timed out during it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_seconds: Option<f64>,
    /// Attempts that got a fault as their response.
    pub faults: usize,
    /// When the producer was killed.
    #[serde(rename = "kills")]
    pub kill_times: Vec<RunInstant>,
    /// When the database connections were reset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "resets")]
    pub reset_times: Vec<RunInstant>,
    /// The exits of processes after a reset, each of which hookproof restarted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<ProcessRestart>,
    /// Present under `--warp`, where all times are warped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warp: Option<WarpStatus>,
    pub failed_triggers: FailedTriggers,
    /// From the first event until all events are classified.
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub seconds: Duration,
    pub accepted_per_second: Option<f64>,
    /// Up to the last delivery, retries included.
    pub delivered_per_second: Option<f64>,
    /// From each delivered event's intended send time to the attempt that was acknowledged.
    pub latency_seconds: Option<Latency>,
    /// Why triggering ended before all events were accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "gave_up")]
    pub abort_message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "cut_short")]
    pub abort_reason: Option<AbortReason>,
    /// Whether `--strict` was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
    pub lost_events: Vec<UndeliveredEvent>,
    pub dead_lettered_events: Vec<UndeliveredEvent>,
    pub undecided_events: Vec<UndeliveredEvent>,
    pub timeline: Vec<TimelineSample>,
    /// What the run left behind or failed to clean up, such as subscriptions and daemons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleanup_warnings: Vec<String>,
}

/// The requested parameters of the soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoakSettings {
    #[serde(rename = "events")]
    pub event_count: usize,
    /// Events per second. Null if the rate was unlimited.
    pub rate: Option<f64>,
    pub fault_rate: f64,
    pub seed: u64,
    pub concurrency: usize,
    /// Absent if all events shared one subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "subscriptions")]
    pub subscription_count: Option<usize>,
    /// The length of each event's `{{text}}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload_bytes: Option<usize>,
    /// The delay of a slow response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slow_response: Option<HumanDuration>,
    /// The kills sent SIGTERM, not SIGKILL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_graceful: bool,
}

/// An event's predecessors are the events of its subscription that were accepted before its trigger started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrderSummary {
    /// The delivered events that have a delivered predecessor.
    pub compared: usize,
    /// Those that were acknowledged before a predecessor.
    pub reordered: usize,
    /// The first 100 of them.
    pub examples: Vec<ReorderedEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReorderedEvent {
    pub marker: String,
    pub predecessor_marker: String,
}

/// The connections that were open at the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionCounts {
    pub peak: usize,
    /// After the last event was classified, and before the producer was stopped.
    pub at_end: usize,
}

/// Triggers that failed. Their events are excluded from all other counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedTriggers {
    pub count: usize,
    #[serde(rename = "arrived_anyway")]
    pub delivered_count: usize,
    /// The error message of the last failed trigger.
    #[serde(rename = "last")]
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub min: Duration,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub p50: Duration,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub p90: Duration,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub p99: Duration,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub p999: Duration,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub max: Duration,
}

/// The totals at one time, and the latency of what was delivered since the sample before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineSample {
    pub at: RunInstant,
    pub accepted: usize,
    pub delivered: usize,
    pub latency_seconds: Option<Latency>,
}

/// An accepted event that the receiver never acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UndeliveredEvent {
    pub number: usize,
    /// Identifies the event in the producer's own records.
    pub marker: String,
    #[serde(rename = "sent")]
    pub sent_at: RunInstant,
    pub attempts: Vec<FailedAttempt>,
    /// The evidence that no further attempt follows or, if there is none, what was observed.
    #[serde(rename = "ground")]
    pub evidence: String,
    /// How to get a verdict, if the event is undecided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "remedy")]
    pub hint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedAttempt {
    pub at: RunInstant,
    #[serde(rename = "reply")]
    pub response: ScriptedResponse,
}

impl From<(RunInstant, ScriptedResponse)> for FailedAttempt {
    fn from((at, response): (RunInstant, ScriptedResponse)) -> Self {
        Self { at, response }
    }
}

impl SoakReport {
    pub fn was_interrupted(&self) -> bool {
        self.abort_reason == Some(AbortReason::Interrupted)
    }

    pub fn is_untested(&self) -> bool {
        self.undecided == self.accepted
    }

    /// Advice for a soak that ended, for `abort_reason`, before all events were classified.
    pub fn get_completion_hint(abort_reason: Option<&AbortReason>) -> &'static str {
        match abort_reason {
            Some(AbortReason::Interrupted) => "Run it again, to the end.",
            Some(AbortReason::MaxTime) => "Raise `--max-time`, or send fewer events.",
            Some(_) => "Find out why the producer ended.",
            None => "Raise `--patience`, or find out why the producer stopped working.",
        }
    }
}
