//! The delivery status and exit code that the producer reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::RunInstant;

/// One result of the target's status step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StatusSample {
    /// When the step started.
    #[serde(rename = "asked")]
    pub requested_at: RunInstant,
    #[serde(rename = "answered")]
    pub responded_at: RunInstant,
    #[serde(rename = "state")]
    pub status: DeliveryStatus,
    /// The status as the producer spells it or, if it is unreadable, the error.
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryStatus {
    Delivered,
    Dead,
    /// Any value that the target lists as neither.
    Pending,
    /// The step failed, or its output lacked the field.
    Unreadable,
}

impl DeliveryStatus {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Delivered | Self::Dead)
    }
}

/// The end of a `delivers` command and of all its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommandExit {
    pub at: RunInstant,
    /// Absent if a signal ended it, which is not an exit by itself.
    pub code: Option<i32>,
}
