//! The results of each strategy, as they appear in the JSON report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Dialect, LoadPoint, Strategy};

/// One strategy on one server, at one number of workers, batch size and backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StrategyResult {
    pub dialect: Dialect,
    /// The server's product and version. Null if no server was available.
    pub server: Option<String>,
    pub strategy: String,
    /// The `note` of the strategy file, such as a trade-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The strategy's isolation level. Null if it uses the server's default.
    pub isolation: Option<crate::Isolation>,
    #[serde(rename = "workers")]
    pub worker_count: usize,
    #[serde(rename = "batch")]
    pub batch_size: usize,
    /// The due rows that waited throughout each round.
    #[serde(default, rename = "backlog")]
    pub backlog_size: usize,
    /// Null if it could not run.
    #[serde(rename = "correct")]
    pub is_correct: Option<bool>,
    /// Each starts with a line that says what happened. Further lines are its evidence, such as an interleaving.
    pub violations: Vec<String>,
    pub warnings: Vec<String>,
    /// Why it could not run, or not to the end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ExecutionError>,
    /// The outcome of each audit that the run reached.
    #[serde(default)]
    pub audits: Vec<AuditResult>,
    /// The measured lease. Absent if none expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_seconds: Option<f64>,
    /// The titles of the audits that it passed.
    pub audits_passed: Vec<String>,
    /// The audits that were skipped, each with the reason.
    pub audits_skipped: Vec<String>,
    /// The total over all audits and rounds. Each was retried.
    #[serde(rename = "deadlocks")]
    pub deadlock_count: u64,
    /// Rows claimed in a second, in the median round. Null unless correct.
    pub claims_per_second: Option<f64>,
    /// Null unless correct.
    pub timing: Option<Timing>,
    /// The time taken by this load point's rounds, and by an equal share of the strategy's audits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl StrategyResult {
    pub fn load_point(&self) -> LoadPoint {
        LoadPoint { worker_count: self.worker_count, batch_size: self.batch_size, backlog_size: self.backlog_size }
    }

    pub(crate) fn new(strategy: &Strategy, LoadPoint { worker_count, batch_size, backlog_size }: LoadPoint) -> Self {
        Self {
            dialect: strategy.dialect,
            server: None,
            strategy: strategy.name.clone(),
            note: strategy.note.clone(),
            isolation: strategy.isolation,
            worker_count,
            batch_size,
            backlog_size,
            is_correct: None,
            audits: Vec::new(),
            lease_seconds: None,
            violations: Vec::new(),
            warnings: Vec::new(),
            error: None,
            audits_passed: Vec::new(),
            audits_skipped: Vec::new(),
            deadlock_count: 0,
            claims_per_second: None,
            timing: None,
            seconds: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    /// Rows claimed in a second, in each round.
    #[serde(rename = "rounds")]
    pub round_rates: Vec<f64>,
    /// The median latency of a claim that returned rows, including its retries.
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// For each row claimed, how many were selected but then won by another worker.
    pub lost_races_per_row: f64,
    /// Claims that were retried after a serialisation failure or a busy database.
    #[serde(rename = "conflicts")]
    pub conflict_count: u64,
    /// Its throughput divided by that of `cas` on the same server, with the same load.
    pub ratio_to_cas: Option<f64>,
    /// The median round over time. Only for the steady workload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
}

/// One interval of a steady round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// From the start of the round to the end of the interval.
    pub seconds: f64,
    pub claims_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The tables with their indexes. Null if the server did not report it.
    pub table_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditResult {
    pub id: String,
    pub outcome: AuditVerdict,
    /// Why it was skipped or does not apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AuditVerdict {
    Pass,
    Warn,
    /// It found a violation.
    Fail,
    /// The property was not tested.
    Skipped,
    /// The strategy cannot have the defect.
    NotApplicable,
}

/// An error that prevents a verdict on a strategy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(tag = "kind", content = "message", rename_all = "kebab-case")]
pub enum ExecutionError {
    /// The strategy's SQL is invalid. The message has the statement, its location in the file and the server's error.
    #[error("{0}")]
    BadSql(String),
    /// The server was unavailable, failed, or timed out.
    #[error("{0}")]
    Server(String),
    #[error("the run was interrupted")]
    Interrupted,
}
