//! The result of a check.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::history::{DeliveryId, History};
use crate::setting::Setting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    Warn,
    Inconclusive,
    NotApplicable,
}

impl Outcome {
    pub const ALL: [Self; 5] = [Self::Pass, Self::Fail, Self::Warn, Self::Inconclusive, Self::NotApplicable];

    pub fn is_finding(self) -> bool {
        matches!(self, Self::Fail | Self::Warn)
    }

    /// Whether it is a finding or inconclusive.
    pub fn needs_attention(self) -> bool {
        self.is_finding() || self == Self::Inconclusive
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "FAIL",
            Self::Warn => "warn",
            Self::Inconclusive => "?",
            Self::NotApplicable => "n/a",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub outcome: Outcome,
    pub summary: String,
    pub evidence: Vec<String>,
    /// What to change or, if inconclusive, how to get a conclusive result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// If inconclusive, the settings that `advice` proposes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_settings: Vec<Setting>,
    /// The deliveries used as evidence, as indices into the history's `deliveries`.
    #[serde(default)]
    pub deliveries: Vec<DeliveryId>,
    /// One observed retry schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "gaps_seconds")]
    pub retry_intervals_seconds: Option<Vec<f64>>,
}

impl Verdict {
    fn new(outcome: Outcome, summary: String) -> Self {
        Self {
            outcome,
            summary,
            evidence: Vec::new(),
            advice: None,
            missing_settings: Vec::new(),
            deliveries: Vec::new(),
            retry_intervals_seconds: None,
        }
    }

    pub fn pass(summary: impl Into<String>) -> Self {
        Self::new(Outcome::Pass, summary.into())
    }

    pub fn fail(summary: impl Into<String>) -> Self {
        Self::new(Outcome::Fail, summary.into())
    }

    pub fn warn(summary: impl Into<String>) -> Self {
        Self::new(Outcome::Warn, summary.into())
    }

    pub fn not_applicable(summary: impl Into<String>) -> Self {
        Self::new(Outcome::NotApplicable, summary.into())
    }

    /// The not-applicable verdict of a check that needs `required_setting` in the target.
    pub(crate) fn missing_precondition(reason: &str, required_setting: &str) -> Self {
        Self::not_applicable(format!("{reason}: add {required_setting} to the target"))
    }

    /// Adds a line of `evidence`. A summary of each delivery that the check queried is added automatically.
    pub fn with_evidence(mut self, evidence: impl ToString) -> Self {
        self.evidence.push(evidence.to_string());
        self
    }

    /// Replaces the check's usual advice.
    pub fn with_advice(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    pub fn with_retry_intervals(self, intervals: &[Duration]) -> Self {
        let seconds = intervals.iter().map(|interval| interval.as_millis() as f64 / 1e3).collect();
        Self { retry_intervals_seconds: Some(seconds), ..self }
    }
}

/// There is too little evidence to decide. `hint` is mandatory, and tells the user how to obtain more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inconclusive {
    pub reason: String,
    pub hint: String,
    /// The settings that `hint` proposes.
    pub missing_settings: Vec<Setting>,
    /// True if waiting may yield more evidence.
    pub is_pending: bool,
}

impl Inconclusive {
    pub fn new(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: hint.into(), missing_settings: Vec::new(), is_pending: false }
    }

    /// Records that the hint proposes `setting`.
    pub(crate) fn with_setting(mut self, setting: Setting) -> Self {
        self.missing_settings.push(setting);
        self
    }

    /// Also proposes the warp, if it is off and hookproof starts the producer.
    pub(crate) fn with_warp_hint(mut self, history: &History) -> Self {
        let Some(warp) = Setting::find_warp(history) else { return self };
        self.hint += " Or add `--warp`, which skips the waiting.";
        self.with_setting(warp)
    }

    /// The wait for the evidence is longer than the idle timeout. `action` begins a sentence that names the flag.
    pub(crate) fn from_long_wait(reason: impl Into<String>, action: &str, idle_timeout: Duration) -> Self {
        let setting = Setting::Patience(idle_timeout);
        Self::new(reason, format!("{action} with `{}`.", setting.format_line(idle_timeout))).with_setting(setting)
    }
}

impl From<Inconclusive> for Verdict {
    fn from(inconclusive: Inconclusive) -> Self {
        let Inconclusive { reason, hint, missing_settings, .. } = inconclusive;
        Self { missing_settings, ..Self::new(Outcome::Inconclusive, reason).with_advice(hint) }
    }
}

/// A verdict, or why there is none.
pub type EvaluationResult = Result<Verdict, Inconclusive>;
