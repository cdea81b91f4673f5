//! The records of multi-step workflows and of handshakes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DeliveryId;
use crate::request::Request;
use crate::scenario::{Action, ConcurrencyClass};
use crate::time::RunInstant;

/// One check's sequence of actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workflow {
    pub name: String,
    #[serde(rename = "company")]
    pub concurrency_class: ConcurrencyClass,
    #[serde(rename = "began")]
    pub started_at: RunInstant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ended")]
    pub ended_at: Option<RunInstant>,
    #[serde(rename = "deeds")]
    pub actions: Vec<ActionRecord>,
    /// It showed a failure on a warped clock, and was repeated with smaller clock steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "superseded")]
    pub is_superseded: bool,
}

impl Workflow {
    /// Whether it has begun to confirm a finding by itself.
    pub fn has_confirmation(&self) -> bool {
        let is_confirmation =
            |action: &_| matches!(action, Action::Trace { fault: Some(fault), .. } if fault.is_confirmation);
        self.actions.iter().any(|record| is_confirmation(&record.action))
    }

    pub fn new(name: &str, concurrency_class: ConcurrencyClass, started_at: RunInstant) -> Self {
        Self {
            name: name.into(),
            concurrency_class,
            started_at,
            ended_at: None,
            actions: Vec::new(),
            is_superseded: false,
        }
    }
}

/// An executed action and its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActionRecord {
    #[serde(rename = "act")]
    pub action: Action,
    #[serde(rename = "began")]
    pub started_at: RunInstant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ended")]
    pub ended_at: Option<RunInstant>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "failure")]
    pub error: Option<String>,
    /// The deliveries that it created, as indices into the history's `deliveries`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<DeliveryId>,
}

impl ActionRecord {
    /// Returns the end time or, while the action is running, its start time.
    pub fn get_last_activity(&self) -> RunInstant {
        self.ended_at.unwrap_or(self.started_at)
    }
}

/// An `OPTIONS` request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Handshake {
    pub at: RunInstant,
    pub request: Request,
    /// In requests per minute. If absent, any rate was allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_rate: Option<u32>,
}
