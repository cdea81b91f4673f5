//! The record of a run, from which every verdict is computed.

mod attempt;
mod contention;
mod delivery;
mod durability;
mod guarantees;
mod ids;
mod interval_set;
mod observation;
mod run_conditions;
mod status;
mod warp;
mod workflow;

use std::collections::BTreeMap;
use std::time::Duration;

pub use attempt::{Attempt, AttemptEnd, AttemptEndReason};
pub use contention::FirstRetry;
pub use delivery::{Delivery, InvalidationReason, MAX_STORED_ATTEMPTS, MAX_STORED_REQUESTS};
pub use durability::{DatabaseHistory, InjectedFault, MAX_STORED_OCCURRENCES, ProcessRestart, StatementRecord};
pub use guarantees::{Fraction, Guarantees};
pub use ids::{DeliveryId, ProcessId, WorkflowId};
pub use interval_set::IntervalSet;
pub use observation::{ObservationKind, ObservationRecord};
pub(crate) use run_conditions::STEP_FAILURE_HINT;
pub use run_conditions::{
    AbortReason, Attribution, Coupling, IdleTimeout, ProtocolViolation, RejectedRequest, RunConfig, SecondOrigin,
    Splice, SubscriptionCache,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::{CommandExit, DeliveryStatus, StatusSample};
pub use warp::{WarpFailure, WarpStatus};
pub use workflow::{ActionRecord, Handshake, Workflow};

use crate::request::{Protocol, ProtocolUsage};
use crate::scenario::Scenario;
use crate::time::{RunInstant, Seconds, TimeRange};

/// Everything that was observed in one run. Times are seconds since its start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    #[serde(rename = "setup")]
    pub config: RunConfig,
    /// In the order triggered.
    pub deliveries: Vec<Delivery>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "trials")]
    pub workflows: Vec<Workflow>,
    /// The first few handshakes, and the first that was granted a rate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handshakes: Vec<Handshake>,
    pub coupling: Coupling,
    /// True if events also arrived at subscriptions other than their own.
    #[serde(default)]
    #[serde(rename = "broadcasts")]
    pub is_broadcast: bool,
    /// The ranges in which hookproof itself was starved of CPU or suspended.
    #[schemars(with = "Vec<TimeRange>")]
    pub stalls: IntervalSet,
    #[serde(rename = "refused")]
    pub rejected_requests: Vec<RejectedRequest>,
    /// For each partly received request, the time since which its remainder has been awaited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "stragglers")]
    pub partial_requests: Vec<RunInstant>,
    /// The end of the observation: the receiver was listening until this time.
    pub observed_until: RunInstant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "cut_short")]
    pub abort_reason: Option<AbortReason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warp: Option<WarpStatus>,
    /// Present if the target has a `[database]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<DatabaseHistory>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<ProcessRestart>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<ObservationRecord>,
    /// If an exit of the producer ended the run: the history as it went on after a restart, for `no-exit-on-fault` alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_exit: Option<Box<History>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription_cache: Option<SubscriptionCache>,
    /// For each check, the real time in which its probes or its workflow ran.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "check_seconds")]
    pub check_durations: BTreeMap<String, Seconds>,
    /// What the run left behind or failed to clean up, such as subscriptions and daemons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleanup_warnings: Vec<String>,
}

impl History {
    pub fn iter_scenario<'h>(&'h self, scenario: &Scenario) -> impl Iterator<Item = &'h Delivery> {
        self.deliveries.iter().filter(move |delivery| delivery.scenario == *scenario)
    }

    /// Iterates over the deliveries outside workflows. A crash, a replay or a burst distorts the timing of the others.
    pub fn iter_probes(&self) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().filter(|delivery| !delivery.is_in_workflow())
    }

    /// Returns the index and the workflow called `name` that is not superseded.
    pub fn find_workflow(&self, name: &str) -> Option<(WorkflowId, &Workflow)> {
        self.iter_workflows().find(|(_, workflow)| workflow.name == name && !workflow.is_superseded)
    }

    /// Returns the longest delivery latency among the healthy events that preceded every fault.
    pub fn get_baseline_latency(&self) -> Duration {
        // The latency of a manual event is mostly the user's.
        if self.config.is_manual {
            return Duration::ZERO;
        }
        let uncontended = self.deliveries.iter().take_while(|delivery| delivery.scenario.is_healthy());
        uncontended.filter_map(Delivery::get_delivery_latency).max().unwrap_or_default()
    }

    /// Returns how long `delivery` has been observed since `from`, excluding stalls.
    pub fn get_observed_duration(&self, delivery: &Delivery, from: RunInstant) -> Duration {
        self.get_unstalled_duration(TimeRange { from, to: delivery.cancelled_at.unwrap_or(self.observed_until) })
    }

    /// Returns the length of `range`, excluding the time in which hookproof was stalled.
    pub fn get_unstalled_duration(&self, range: TimeRange) -> Duration {
        range.length().saturating_sub(self.stalls.get_overlap(range))
    }

    /// Whether a stall overlaps the start or the end of an attempt of `delivery`, so that its time was recorded late.
    pub fn is_timing_disturbed(&self, delivery: &Delivery) -> bool {
        // Buffered requests are read just after the stall ends.
        const RECOVERY_TIME: Duration = Duration::from_millis(20);
        let is_late = |instant| {
            self.stalls.find_latest_started_by(instant).is_some_and(|stall| instant <= stall.to + RECOVERY_TIME)
        };
        let mut attempts = delivery.attempts.iter().take(MAX_STORED_REQUESTS);
        attempts.any(|attempt| is_late(attempt.arrived_at) || is_late(attempt.get_last_activity()))
    }

    /// Returns `guaranteed` plus the delay that a correct producer may add: 25% and 1 s for load, and its polling
    /// interval.
    pub fn add_margin(&self, guaranteed: Duration) -> Duration {
        guaranteed.mul_f64(1.25) + Duration::from_secs(1) + self.estimate_polling_interval()
    }

    /// Returns how long after its first attempt a delivery that always fails is cancelled.
    pub fn get_max_retry_duration(&self) -> Duration {
        self.config
            .guarantees
            .max_retry_duration
            .map_or(self.config.idle_timeout.duration, |guaranteed| self.add_margin(guaranteed.0))
    }

    pub fn has_attempts(&self) -> bool {
        self.deliveries.iter().any(|delivery| !delivery.attempts.is_empty())
    }

    pub fn get_protocol_usage(&self) -> Option<ProtocolUsage> {
        ProtocolUsage::from_requests(self.deliveries.iter().flat_map(Delivery::iter_requests))
    }

    pub fn uses_http2(&self) -> bool {
        let mut first_requests = self.deliveries.iter().filter_map(Delivery::get_first_request);
        first_requests.any(|request| request.protocol == Some(Protocol::Http2))
    }

    /// Whether probes run one at a time.
    pub fn is_serial(&self) -> bool {
        self.config.is_serial || self.coupling.is_serial()
    }

    /// Describes each observed dependency between deliveries, and how the run handled it.
    pub fn describe_couplings(&self) -> impl Iterator<Item = &str> {
        let has_follow_ups = self.deliveries.iter().any(|delivery| delivery.follow_up_count > 0);
        let other_couplings = [
            has_follow_ups
                .then_some("Events were followed by other messages about them, which were not counted as retries."),
            self.is_broadcast
                .then_some("Events also arrived at subscriptions other than their own, and were accepted there."),
            self.config
                .is_manual
                .then_some("Events were sent manually, so delayed first attempts could not be observed."),
        ];
        [self.coupling.get_description()].into_iter().chain(other_couplings.into_iter().flatten())
    }

    pub fn get_warp_failure(&self) -> Option<&WarpFailure> {
        self.warp.as_ref()?.failure.as_ref()
    }

    /// Returns the largest fraction by which the warp may have lengthened a retry interval.
    pub fn get_warp_error(&self) -> f64 {
        self.warp.as_ref().map_or(0.0, |warp| warp.error)
    }

    /// Estimates the producer's polling interval as the range of the canaries' delivery latencies.
    pub fn estimate_polling_interval(&self) -> Duration {
        if self.config.is_command_producer || self.config.is_manual {
            return Duration::ZERO;
        }
        let canary = Scenario::canary();
        let precedes_workflows =
            |canary: &&Delivery| self.workflows.first().is_none_or(|first| canary.triggered_at <= first.started_at);
        let mut latencies: Vec<_> =
            self.iter_scenario(&canary).filter(precedes_workflows).filter_map(Delivery::get_delivery_latency).collect();
        // With coupling, later canaries are delayed by the probes. The first canary waited for one whole polling
        // interval.
        if self.coupling != Coupling::NotObserved {
            return latencies.first().copied().unwrap_or_default();
        }
        latencies.sort();
        // One slow canary among several is noise.
        if latencies.len() > 3 {
            latencies.pop();
        }
        latencies.first().zip(latencies.last()).map_or(Duration::ZERO, |(min, max)| *max - *min)
    }
}
