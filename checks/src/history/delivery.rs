//! One event and its attempts.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, AttemptEndReason, CommandExit, InjectedFault, StatementRecord, StatusSample};
use crate::request::Request;
use crate::scenario::{Scenario, ScenarioKind};
use crate::time::{DisplayDuration, RunInstant, TimeRange};

/// Bounds memory if a producer retries in a tight loop. Past this count, each attempt replaces the last stored one.
pub const MAX_STORED_ATTEMPTS: usize = 2_000;
/// How many of a delivery's attempts keep their request.
pub const MAX_STORED_REQUESTS: usize = 12;
const MAX_DISPLAYED_ATTEMPTS: usize = 12;

/// One triggered event, with its attempts and status samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub scenario: Scenario,
    /// The name that a workflow gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "role")]
    pub label: Option<String>,
    pub marker: String,
    /// Its URL has a query, userinfo or another host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_url_variant: bool,
    #[serde(rename = "triggered")]
    pub triggered_at: RunInstant,
    pub attempts: Vec<Attempt>,
    /// The number of attempts before the last one that were counted but not stored.
    #[serde(default)]
    #[serde(rename = "omitted")]
    pub omitted_attempt_count: usize,
    /// The number of requests with its marker that were different messages, such as a second notification.
    #[serde(default)]
    #[serde(rename = "echoes")]
    pub follow_up_count: usize,
    /// The results of the status step that differ from the previous one or follow a new attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "readings")]
    pub status_samples: Vec<StatusSample>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<CommandExit>,
    /// If `[[rollback]]` ran in place of a trigger: the error of its first step that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_error: Option<String>,
    /// When hookproof cancelled the script and began to respond with 200, so that the producer's queue drains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "released")]
    pub cancelled_at: Option<RunInstant>,
    /// When the first attempt after the cancellation arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "drained")]
    pub drained_at: Option<RunInstant>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "spoiled")]
    pub invalidation: Option<InvalidationReason>,
    /// The producer's statements while this event was traced, in the order in which they ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statements: Vec<StatementRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Box<InjectedFault>>,
}

/// Why a delivery is not valid evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InvalidationReason {
    /// Other probes blocked the producer's queue during it.
    #[serde(rename = "queue")]
    Contention,
    /// It shared a request with another probe, and got that probe's response.
    Batch,
    /// A follow-up message may have been counted as a retry.
    #[serde(rename = "echo")]
    FollowUpMessage,
    /// Its fault was injected on a connection that another probe had left open.
    #[serde(rename = "reused")]
    ReusedConnection,
    /// Its fault was not injected, because other requests were using its HTTP/2 connection.
    SharedConnection,
    /// It never reached the receiver, for this reason.
    Lost(String),
    /// Its subscribe or trigger step failed with this error, and it never reached the receiver.
    StepFailed(String),
    /// It was attempted while one of the producer's clocks disagreed with the warped one.
    ClockSkew,
    /// It was sent to test the warped clock.
    Calibration,
    /// It showed a failure on a warped clock, and was run again with smaller steps.
    CoarseSteps,
    /// In a manual run, a request that nobody asked for may have been its retry or another event.
    AmbiguousRequest,
}

impl fmt::Display for InvalidationReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Contention => f.write_str("other probes blocked the producer's queue"),
            Self::Batch => f.write_str("it shared a request with another probe"),
            Self::FollowUpMessage => f.write_str("another message about the event may have been counted as a retry"),
            Self::ReusedConnection => f.write_str("it came on a connection that another probe had left open"),
            Self::SharedConnection => {
                f.write_str("its fault would have failed other requests on its HTTP/2 connection")
            }
            Self::Lost(error) => write!(f, "it never arrived: {error}"),
            Self::StepFailed(error) => write!(f, "its step failed: {error}"),
            Self::ClockSkew => f.write_str("one of the producer's clocks did not follow the warp"),
            Self::Calibration => f.write_str("it calibrated the warp"),
            Self::CoarseSteps => f.write_str("it was repeated with smaller steps of the clock"),
            Self::AmbiguousRequest => f.write_str("an unexpected request may have been its retry or another event"),
        }
    }
}

impl Delivery {
    pub fn new(scenario: Scenario, marker: String, triggered_at: RunInstant) -> Self {
        Self {
            scenario,
            label: None,
            marker,
            has_url_variant: false,
            triggered_at,
            attempts: Vec::new(),
            omitted_attempt_count: 0,
            follow_up_count: 0,
            status_samples: Vec::new(),
            exit: None,
            rollback_error: None,
            cancelled_at: None,
            drained_at: None,
            invalidation: None,
            statements: Vec::new(),
            fault: None,
        }
    }

    /// Adds an attempt, within [`MAX_STORED_ATTEMPTS`].
    pub fn record_attempt(&mut self, attempt: Attempt) {
        if self.attempts.len() >= MAX_STORED_ATTEMPTS {
            self.attempts.pop();
            self.omitted_attempt_count += 1;
        }
        self.attempts.push(attempt);
    }

    pub fn count_attempts(&self) -> usize {
        self.attempts.len().saturating_add(self.omitted_attempt_count)
    }

    pub fn get_first_request(&self) -> Option<&Request> {
        self.attempts.first()?.request.as_deref()
    }

    /// Iterates over the stored requests, in order.
    pub fn iter_requests(&self) -> impl Iterator<Item = &Request> {
        self.attempts.iter().filter_map(|attempt| attempt.request.as_deref())
    }

    /// The time from the trigger to the first attempt.
    pub fn get_delivery_latency(&self) -> Option<Duration> {
        Some(self.attempts.first()?.arrived_at - self.triggered_at)
    }

    /// Returns the retry intervals, each from the end of one attempt to the arrival of the next.
    pub fn get_retry_intervals(&self) -> Vec<Duration> {
        let contiguous_count = self.attempts.len().saturating_sub(usize::from(self.omitted_attempt_count > 0));
        (0..contiguous_count.saturating_sub(1)).filter_map(|index| self.get_interval_after(index)).collect()
    }

    pub fn get_interval_after(&self, attempt_index: usize) -> Option<Duration> {
        let (failed, next) = (self.attempts.get(attempt_index)?, self.attempts.get(attempt_index + 1)?);
        Some(next.arrived_at - failed.get_last_activity().min(next.arrived_at))
    }

    /// From the first attempt to the latest.
    pub fn get_attempt_range(&self) -> TimeRange {
        let get_arrival = |attempt: Option<&Attempt>| attempt.map_or(self.triggered_at, |attempt| attempt.arrived_at);
        TimeRange { from: get_arrival(self.attempts.first()), to: get_arrival(self.attempts.last()) }
    }

    pub fn get_duration(&self) -> Duration {
        self.get_attempt_range().length()
    }

    pub fn is_in_workflow(&self) -> bool {
        self.scenario.kind == ScenarioKind::Workflow
    }

    /// The latest status sample, if it is final and was requested after the last attempt.
    pub fn find_final_status(&self) -> Option<&StatusSample> {
        let last_activity = self.attempts.last().map(Attempt::get_last_activity);
        self.status_samples
            .last()
            .filter(|sample| sample.status.is_final() && Some(sample.requested_at) >= last_activity)
    }

    /// Whether it was acknowledged, or the producer reports that it has finished with it.
    pub fn has_ended(&self) -> bool {
        self.is_acknowledged() || self.exit.is_some() || self.find_final_status().is_some()
    }

    pub fn was_lost(&self) -> bool {
        matches!(self.invalidation, Some(InvalidationReason::Lost(_) | InvalidationReason::StepFailed(_)))
    }

    /// The error of the step that should have caused it, if that is why it never arrived.
    pub fn get_step_error(&self) -> Option<&str> {
        if let Some(InvalidationReason::StepFailed(error)) = &self.invalidation { Some(error) } else { None }
    }

    /// When the first attempt that got a 2xx response arrived.
    pub fn get_acknowledgement_time(&self) -> Option<RunInstant> {
        self.attempts.iter().find(|attempt| attempt.response.is_success()).map(|attempt| attempt.arrived_at)
    }

    /// Whether the last attempt got a complete 2xx response.
    pub fn is_acknowledged(&self) -> bool {
        self.attempts.last().is_some_and(|attempt| attempt.response.is_success())
    }
}

/// A one-line summary: `500 → 1.01 s → 200`.
impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(label) = &self.label {
            write!(f, "{label}: {}", if self.attempts.is_empty() { "no attempt" } else { "" })?;
        } else if self.attempts.is_empty() {
            write!(f, "{}: no attempt", self.scenario)?;
        } else if self.scenario.is_healthy() || self.scenario == Scenario::with_edge_case_text() {
            write!(f, "{}: ", self.scenario)?;
        }
        for (index, attempt) in self.attempts.iter().enumerate().take(MAX_DISPLAYED_ATTEMPTS) {
            if let Some(interval) =
                index.checked_sub(1).and_then(|previous_index| self.get_interval_after(previous_index))
            {
                write!(f, " → {} → ", DisplayDuration(interval))?;
            }
            write!(f, "{}", attempt.response)?;
            if let Some(end) = attempt.end.filter(|end| end.reason == AttemptEndReason::SenderClosed) {
                write!(f, " (sender closed after {})", DisplayDuration(end.at - attempt.arrived_at))?;
            }
        }
        if self.count_attempts() > MAX_DISPLAYED_ATTEMPTS {
            write!(f, " … {} attempts in {}", self.count_attempts(), DisplayDuration(self.get_duration()))?;
        }
        if self.attempts.len() == 1 && !self.is_acknowledged() {
            f.write_str(" → no retry seen")?;
        }
        match &self.invalidation {
            Some(reason) => write!(f, " ({reason})"),
            None => Ok(()),
        }
    }
}
