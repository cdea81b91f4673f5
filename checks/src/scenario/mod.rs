//! The scenarios and actions that a check can request.

mod action;
mod certificate_defect;
mod fault;
mod response_variant;
mod script;
mod scripted_response;
mod text_variant;
mod url_variant;

use std::fmt;

pub use action::{Action, ConcurrencyClass, SubscriptionVariant};
pub use certificate_defect::CertificateDefect;
pub use fault::{Fault, FaultKind, FaultPoint, FaultPosition, Fingerprint, StatementKey, StatementOccurrence};
pub use response_variant::{REDIRECT_PATH_SUFFIX, ResponseVariant};
use schemars::JsonSchema;
pub use script::Script;
pub use scripted_response::ScriptedResponse;
use serde::{Deserialize, Serialize};
pub use text_variant::{TEXT_SEPARATOR, TextVariant};
pub use url_variant::{QUERY_PARAMETERS, USERINFO, UrlVariant, list_host_notations};

/// Implements the conversions by which serde stores a type as its `Display` text, and reads it with `FromStr`.
macro_rules! impl_string_conversions {
    ($($name:ty),+) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )+};
}

impl_string_conversions!(Script, ScriptedResponse);

/// One event, and the responses to its attempts. Checks that request equal scenarios share deliveries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Scenario {
    pub script: Script,
    #[serde(default)]
    #[serde(rename = "staging")]
    pub kind: ScenarioKind,
}

/// How the event is scheduled and built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ScenarioKind {
    /// One event on a subscription of its own.
    #[default]
    Plain,
    /// The same, while no other probe is being retried.
    #[serde(rename = "alone")]
    Isolated,
    /// A further healthy event on the first healthy delivery's subscription.
    Canary,
    /// One event whose `{{text}}` has characters that serialisers encode in different ways.
    #[serde(rename = "awkward")]
    EdgeCaseText,
    /// An event that tests the warped clock, and no check reads.
    Control,
    /// An event of a workflow, which only that workflow's check reads.
    #[serde(rename = "staged")]
    Workflow,
}

impl Scenario {
    pub fn plain(script: Script) -> Self {
        Self { script, kind: ScenarioKind::Plain }
    }

    pub fn for_workflow(script: Script) -> Self {
        Self { script, kind: ScenarioKind::Workflow }
    }

    pub fn healthy() -> Self {
        Self::plain(Script::repeat(ScriptedResponse::OK))
    }

    pub fn canary() -> Self {
        Self { kind: ScenarioKind::Canary, ..Self::healthy() }
    }

    pub fn with_edge_case_text() -> Self {
        Self { kind: ScenarioKind::EdgeCaseText, ..Self::healthy() }
    }

    /// One fault, then 200.
    pub fn with_fault(fault: ScriptedResponse) -> Self {
        Self::plain(Script::with_faults([fault]))
    }

    /// `failure_count` responses of 500, then 200.
    pub fn with_failures(failure_count: usize) -> Self {
        Self::plain(Script::with_faults(vec![ScriptedResponse::Status(500); failure_count]))
    }

    /// One 500, then 200: the control that other faults are compared with.
    pub fn one_500() -> Self {
        Self::with_failures(1)
    }

    /// Every attempt gets 500.
    pub fn endless_500() -> Self {
        Self::plain(Script::repeat(ScriptedResponse::Status(500)))
    }

    pub fn into_isolated(self) -> Self {
        Self { kind: ScenarioKind::Isolated, ..self }
    }

    pub fn is_healthy(&self) -> bool {
        *self == Self::healthy() || *self == Self::canary()
    }

    /// Whether a correct producer may react to this scenario by disabling the endpoint.
    pub fn may_disable_endpoint(&self) -> bool {
        let is_permanent = |response| matches!(response, ScriptedResponse::Status(401 | 403 | 404 | 410));
        self.script.is_endless() || self.script.iter_responses().any(is_permanent)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ScenarioKind::Workflow => write!(f, "workflow {}", self.script),
            ScenarioKind::Isolated => write!(f, "{}, alone", Self::plain(self.script.clone())),
            ScenarioKind::Canary => f.write_str("canary"),
            ScenarioKind::EdgeCaseText => f.write_str("edge-case text"),
            ScenarioKind::Control => write!(f, "control {}", self.script),
            ScenarioKind::Plain if self.is_healthy() => f.write_str("healthy"),
            ScenarioKind::Plain if self.script.is_endless() => write!(f, "endless {}", self.script),
            ScenarioKind::Plain => write!(f, "{}", self.script),
        }
    }
}
