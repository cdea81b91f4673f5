//! The records of the producer's statements, of the faults between them, and of its restarts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ProcessId, RunConfig};
use crate::scenario::{Fault, FaultKind, FaultPosition, StatementKey};
use crate::time::{DisplayDuration, RunInstant};

/// How many statements with one key are stored between two attempts. More than that shows a polling loop.
pub const MAX_STORED_OCCURRENCES: usize = 4;

/// A statement that returned or changed a row, or committed one that did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatementRecord {
    pub key: StatementKey,
    /// With each literal replaced by `?`.
    pub text: String,
    pub process: ProcessId,
    /// How many attempts of the event had arrived when it ended.
    pub attempt_count: usize,
    /// Absent if it was sent before the recording began, as a blocking read is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<RunInstant>,
    pub ended_at: RunInstant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InjectedFault {
    pub fault: Fault,
    /// The process that reached the point, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessId>,
    /// The statement at the point, with each literal replaced by `?`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    pub started_at: RunInstant,
    /// When the process was ready again, or the database was reachable again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<RunInstant>,
    /// Another worker ran the same statement while this one's response was delayed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_competitor: bool,
    /// Why hookproof could not inject or end it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl InjectedFault {
    pub fn describe(&self, config: &RunConfig) -> String {
        let process = self.process.map_or("the process", |id| config.get_process_name(id));
        let action = match self.fault.kind {
            FaultKind::Crash => format!("{process} was killed, and started again"),
            FaultKind::Disconnect if self.is_at_receiver() => {
                format!("the database connections of {process} were reset")
            }
            FaultKind::Disconnect => format!("the database connection of {process} was reset"),
            FaultKind::Outage(duration) => format!("the database was unreachable for {}", DisplayDuration(duration.0)),
            FaultKind::Delay(duration) => format!("{process} waited {} for the response", DisplayDuration(duration.0)),
            FaultKind::Suspend => format!("{process} was suspended"),
        };
        let position = match self.fault.point.position {
            FaultPosition::BeforeStatement { .. } => "the next statement was not forwarded".into(),
            FaultPosition::AfterStatement { .. } => "the statement had run, and its response was withheld".into(),
            FaultPosition::BeforeResponse => "the receiver had not responded".into(),
            FaultPosition::AfterResponse(delay) if delay.0.is_zero() => "the receiver had just responded".into(),
            FaultPosition::AfterResponse(delay) => {
                format!("the receiver had responded {} before", DisplayDuration(delay.0))
            }
        };
        format!("FAULT: {position}; {action}")
    }

    pub fn is_at_receiver(&self) -> bool {
        matches!(self.fault.point.position, FaultPosition::BeforeResponse | FaultPosition::AfterResponse(_))
    }
}

/// A process exited after a fault, and hookproof started it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessRestart {
    pub process: ProcessId,
    /// When it was ready again.
    pub at: RunInstant,
    /// SIGKILL had ended it, and not one that hookproof sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_killed: bool,
}

/// What the database proxy observed outside any event's life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DatabaseHistory {
    /// The statements that ran while no event was in progress: polls, heartbeats and maintenance.
    pub idle_statements: Vec<StatementRecord>,
    /// How many connections were forwarded without being decoded.
    pub undecoded_connection_count: usize,
}
