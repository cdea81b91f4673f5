//! One request for an event, and how it ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::scenario::ScriptedResponse;
use crate::time::RunInstant;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// When its first byte was read.
    #[serde(rename = "arrived")]
    pub arrived_at: RunInstant,
    #[serde(rename = "reply")]
    pub response: ScriptedResponse,
    /// Absent while the attempt is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<AttemptEnd>,
    /// Stored only for the first attempts of a delivery, to bound memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Request>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptEnd {
    pub at: RunInstant,
    #[serde(rename = "how")]
    pub reason: AttemptEndReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AttemptEndReason {
    /// The receiver sent the whole scripted response.
    #[serde(rename = "played")]
    Completed,
    /// The sender closed or reset the connection, or its HTTP/2 stream, first.
    SenderClosed,
    /// The sender half-closed the connection after the request, so its full close is unobservable.
    SenderHalfClosed,
    /// hookproof closed a request that it was holding open.
    #[serde(rename = "released")]
    Cancelled,
    /// The fault would have ended an HTTP/2 connection that other requests were using, so only its stream was reset.
    SharedConnection,
}

impl Attempt {
    /// Returns the end time or, while the attempt is open, its arrival time.
    pub fn get_last_activity(&self) -> RunInstant {
        self.end.map_or(self.arrived_at, |end| end.at)
    }
}
