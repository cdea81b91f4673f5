//! The flags that shape the timed rounds.

use std::time::Duration;

use hookproof_claims::{BenchmarkConfig, Dialect, WorkloadKind};

use super::selection::Job;
use crate::cli::flags::numbers::{parse_count, parse_list_item};
use crate::cli::flags::parse_positive_duration;

const MAX_ROUND_COUNT: usize = 100;
const DEFAULT_ROW_COUNT: usize = 10_000;
/// A slow query gets its rate from the rows that it claimed by then.
const DEFAULT_DRAIN_DURATION: Duration = Duration::from_secs(1);
const DRAIN_DURATION_WITH_ROW_COUNT: Duration = Duration::from_mins(1);
const DEFAULT_STEADY_DURATION: Duration = Duration::from_secs(5);
const DEFAULT_STEADY_BACKLOG: usize = 1_000;
const MAX_DURATION: Duration = Duration::from_hours(24);
/// A claim of several round trips must finish well within its timeout.
const MAX_LATENCY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Workload {
    /// Claim the rows of a table that was filled beforehand
    Drain,
    /// Run inserts, claims, completions and reclaims together
    Steady,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// What each timed round does
    #[arg(long, value_enum, ignore_case = true, default_value = "drain")]
    workload: Workload,
    /// The number of rows after which a drain round ends [default: 10000]
    #[arg(long = "rows", value_name = "N", value_parser = parse_count::<usize, { BenchmarkConfig::MAX_ROW_COUNT }>)]
    row_count: Option<usize>,
    /// The length of a steady round, or the limit on a drain round [default: 5s for steady; 1s for drain, or 1m with --rows]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_duration_up_to(text, MAX_DURATION))]
    duration: Option<Duration>,
    /// The number of concurrent workers. Each value of a list is benchmarked
    #[arg(long = "workers", value_name = "N,N", default_value = "8", value_delimiter = ',', value_parser = parse_list_item::<1, { BenchmarkConfig::MAX_WORKER_COUNT }>)]
    worker_counts: Vec<usize>,
    /// The maximum number of rows in one claim. Each value of a list is benchmarked
    #[arg(long = "batch", value_name = "N,N", default_value = "10", value_delimiter = ',', value_parser = parse_list_item::<1, { BenchmarkConfig::MAX_BATCH_SIZE }>)]
    batch_sizes: Vec<usize>,
    /// The due rows that wait throughout a round. Each value of a list is benchmarked [default: 0 for drain, 1000 for steady]
    #[arg(long = "backlog", value_name = "N,N", value_delimiter = ',', value_parser = parse_list_item::<0, { BenchmarkConfig::MAX_ROW_COUNT }>)]
    backlog_sizes: Option<Vec<usize>>,
    /// The number of timed rounds for each strategy
    #[arg(long = "rounds", value_name = "N", default_value = "3", value_parser = parse_count::<usize, MAX_ROUND_COUNT>)]
    round_count: usize,
    /// Keep a snapshot open in another session during each round, as a long transaction does
    #[arg(long = "hold-snapshot")]
    holds_snapshot: bool,
    /// Add this to each round trip between a timed worker and the server, such as 2ms
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_duration_up_to(text, MAX_LATENCY))]
    latency: Option<Duration>,
}

impl LoadFlags {
    /// The error names a flag that one of `jobs` cannot honour.
    pub fn build_config(self, jobs: &[Job]) -> Result<BenchmarkConfig, String> {
        if self.latency.is_some() && jobs.iter().any(|job| job.dialect == Dialect::Sqlite) {
            return Err(
                "`--latency` needs a server, and SQLite is embedded; pass `--dialects postgresql`, for example".into(),
            );
        }
        let (workload, default_duration, default_backlog) = match (self.workload, self.row_count) {
            (Workload::Drain, None) => (WorkloadKind::Drain, DEFAULT_DRAIN_DURATION, 0),
            (Workload::Drain, Some(_)) => (WorkloadKind::Drain, DRAIN_DURATION_WITH_ROW_COUNT, 0),
            (Workload::Steady, None) => (WorkloadKind::Steady, DEFAULT_STEADY_DURATION, DEFAULT_STEADY_BACKLOG),
            (Workload::Steady, Some(_)) => {
                return Err(
                    "`--rows` is for `--workload drain`; size a steady round with `--duration` and `--backlog`".into(),
                );
            }
        };
        let mut strategies = jobs.iter().flat_map(|job| &job.strategies);
        if let Some(strategy) = strategies.find(|strategy| workload == WorkloadKind::Steady && !strategy.can_add_rows())
        {
            return Err(format!(
                "`--workload steady` inserts rows throughout, but the `seed` of `{}` fills the table once; write it for one {{{{id}}}}",
                strategy.name
            ));
        }
        let sort_distinct = |mut values: Vec<usize>| {
            values.sort_unstable();
            values.dedup();
            values
        };
        Ok(BenchmarkConfig {
            workload,
            row_count: self.row_count.unwrap_or(DEFAULT_ROW_COUNT),
            duration: self.duration.unwrap_or(default_duration),
            worker_counts: sort_distinct(self.worker_counts),
            batch_sizes: sort_distinct(self.batch_sizes),
            backlog_sizes: sort_distinct(self.backlog_sizes.unwrap_or(vec![default_backlog])),
            round_count: self.round_count,
            holds_snapshot: self.holds_snapshot,
            latency: self.latency,
        })
    }
}

fn parse_duration_up_to(text: &str, limit: Duration) -> Result<Duration, String> {
    let duration = parse_positive_duration(text)?;
    if duration > limit { Err(format!("the limit is {}", humantime::format_duration(limit))) } else { Ok(duration) }
}
