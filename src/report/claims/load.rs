//! The load of a run's timed rounds, and its description.

use std::time::Duration;

use hookproof_claims::{BenchmarkConfig, WorkloadKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::formatting::format_count;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadSummary {
    #[serde(default)]
    pub workload: WorkloadKind,
    /// The rows after which a drain round ended.
    #[serde(rename = "rows")]
    pub row_count: usize,
    #[serde(rename = "rounds")]
    pub round_count: usize,
    /// The length of a steady round, or the limit on a drain round.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub duration: Option<Duration>,
    /// Whether another session held a snapshot during each round.
    #[serde(default, rename = "hold_snapshot", skip_serializing_if = "std::ops::Not::not")]
    pub holds_snapshot: bool,
    /// What was added to each round trip.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub latency: Option<Duration>,
}

impl From<&BenchmarkConfig> for LoadSummary {
    fn from(
        &BenchmarkConfig { workload, row_count, round_count, duration, holds_snapshot, latency, .. }: &BenchmarkConfig,
    ) -> Self {
        Self { workload, row_count, round_count, duration: Some(duration), holds_snapshot, latency }
    }
}

impl LoadSummary {
    pub fn describe_rounds(&self) -> String {
        let (rows, rounds) = (format_count(self.row_count, "row"), format_count(self.round_count, "round"));
        let method = match (self.workload, self.duration.map(humantime::format_duration)) {
            (WorkloadKind::Steady, Some(duration)) => format!(
                "in {rounds} of {duration}. Each worker claimed rows, completed them and inserted as many, while `reclaim` ran each second"
            ),
            (_, Some(duration)) => format!("in {rounds}, each of which ended after {rows} or {duration}"),
            (_, None) => format!("on {rows} in {rounds}"),
        };
        let snapshot = if self.holds_snapshot { " Another session held a snapshot throughout each round." } else { "" };
        let latency = self
            .latency
            .map(|latency| format!(" {} was added to each round trip.", humantime::format_duration(latency)));
        format!("Each strategy was audited, then timed {method}.{snapshot}{}", latency.unwrap_or_default())
    }
}
