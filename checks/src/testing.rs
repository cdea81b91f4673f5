//! Builders of histories, and assertions, for unit tests.

use std::time::Duration;

use crate::check::Check;
use crate::history::{
    AbortReason, Attempt, AttemptEnd, AttemptEndReason, CommandExit, Delivery, DeliveryStatus, History, IdleTimeout,
    RunConfig, StatusSample,
};
use crate::request::Request;
use crate::scenario::Scenario;
use crate::time::{HumanDuration, RunInstant};
use crate::verdict::Outcome;

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn at(seconds: f64) -> RunInstant {
    RunInstant::from_elapsed(secs(seconds))
}

pub fn to_human_duration(seconds: f64) -> HumanDuration {
    HumanDuration(secs(seconds))
}

/// Builds a delivery of `script` with a first attempt at 1 s, and a retry after each of `intervals`. Attempts take no
/// time.
pub fn build_delivery(script: &str, intervals: &[f64]) -> Delivery {
    build_scenario_delivery(Scenario::plain(script.parse().unwrap()), intervals)
}

pub fn build_scenario_delivery(scenario: Scenario, intervals: &[f64]) -> Delivery {
    let mut delivery = Delivery::new(scenario, "hpmarker".into(), at(1.0));
    let mut now = 1.0;
    for (index, interval) in [0.0].iter().chain(intervals).enumerate() {
        now += interval;
        let end = Some(AttemptEnd { at: at(now), reason: AttemptEndReason::Completed });
        delivery.record_attempt(Attempt {
            arrived_at: at(now),
            response: delivery.scenario.script.get_response(index),
            end,
            request: None,
        });
    }
    delivery
}

/// Builds a canary that is triggered, and arrives, at `seconds`.
pub fn build_canary(seconds: f64) -> Delivery {
    build_scenario_delivery(Scenario::canary(), &[]).delayed_by(seconds - 1.0)
}

/// Builds a finished run of `deliveries`, with per-probe URLs and the default idle timeout, observed for 1,000 s.
pub fn build_run(deliveries: impl IntoIterator<Item = Delivery>) -> History {
    let config = RunConfig { has_per_probe_urls: true, ..RunConfig::default() };
    History { config, deliveries: deliveries.into_iter().collect(), observed_until: at(1_000.0), ..History::default() }
}

impl Delivery {
    /// Assigns `requests` to the attempts, in order.
    pub fn with_requests(mut self, requests: impl IntoIterator<Item = Request>) -> Self {
        for (attempt, request) in self.attempts.iter_mut().zip(requests) {
            attempt.request = Some(Box::new(request));
        }
        self
    }

    /// Adds a sample of `status`, just after the last attempt.
    pub fn with_status(mut self, state: DeliveryStatus) -> Self {
        let now = self.attempts.last().unwrap().get_last_activity() + secs(0.05);
        self.status_samples.push(StatusSample {
            requested_at: now,
            responded_at: now,
            status: state,
            value: format!("{state:?}").to_lowercase(),
        });
        self
    }

    pub fn with_dead_status(self) -> Self {
        self.with_status(DeliveryStatus::Dead)
    }

    /// Makes the command exit with `code`, just after the last attempt.
    pub fn with_exit_code(mut self, code: i32) -> Self {
        self.exit =
            Some(CommandExit { at: self.attempts.last().unwrap().get_last_activity() + secs(0.01), code: Some(code) });
        self
    }

    /// Keeps the first attempt open for `seconds`, and ends it with `end_reason`.
    pub fn with_first_attempt_held(mut self, seconds: f64, end_reason: AttemptEndReason) -> Self {
        let first = self.attempts.remove(0);
        self = Self { triggered_at: self.triggered_at, ..self.delayed_by(seconds) };
        self.attempts.insert(
            0,
            Attempt { end: Some(AttemptEnd { at: first.arrived_at + secs(seconds), reason: end_reason }), ..first },
        );
        self
    }

    /// Delays the trigger and the attempts by `seconds`.
    pub fn delayed_by(mut self, seconds: f64) -> Self {
        self.triggered_at = self.triggered_at + secs(seconds);
        for attempt in &mut self.attempts {
            attempt.arrived_at = attempt.arrived_at + secs(seconds);
            attempt.end = attempt.end.map(|end| AttemptEnd { at: end.at + secs(seconds), ..end });
        }
        self
    }
}

impl History {
    pub fn observed_to(self, seconds: f64) -> Self {
        Self { observed_until: at(seconds), ..self }
    }

    pub fn with_max_retry_interval(mut self, seconds: f64) -> Self {
        self.config.guarantees.max_retry_interval = Some(to_human_duration(seconds));
        self
    }

    pub fn with_idle_timeout(mut self, seconds: f64) -> Self {
        self.config.idle_timeout = IdleTimeout { duration: secs(seconds), is_explicit: true };
        self
    }

    /// Adds the control which shows that the command is the sender.
    pub fn with_command_producer(mut self) -> Self {
        self.config.is_command_producer = true;
        self.deliveries.push(
            build_delivery("slow+400ms,200", &[])
                .with_first_attempt_held(0.4, AttemptEndReason::Completed)
                .with_exit_code(0),
        );
        self
    }
}

/// Asserts `outcome`, and that the summary, evidence or advice contains `expected_text`.
#[track_caller]
pub fn assert_verdict(check: &Check, history: &History, outcome: Outcome, expected_text: &str) {
    let verdict = check.get_verdict(history);
    let text =
        format!("{} {} {}", verdict.summary, verdict.evidence.join(" "), verdict.advice.as_deref().unwrap_or(""));
    assert!(
        verdict.outcome == outcome && text.contains(expected_text),
        "expected {outcome} with {expected_text:?}, got {verdict:#?}"
    );
}

#[track_caller]
pub fn assert_no_finding_if_aborted(check: &Check, history: &History) {
    let verdict = check.get_verdict(&History { abort_reason: Some(AbortReason::Interrupted), ..history.clone() });
    assert!(!verdict.outcome.is_finding(), "{}: {verdict:#?}", check.id);
}

pub fn serialize_round_trip(history: &History) -> History {
    serde_json::from_str(&serde_json::to_string(history).unwrap()).unwrap()
}
