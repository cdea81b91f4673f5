//! The table of one server's results.

use std::ops::RangeInclusive;

use hookproof_claims::{Sample, StrategyResult, Timing};

use super::{StrategyStatus, remove_duplicates};
use crate::report::document::{Cell, Column, Table};

const EMPTY_CELL: &str = "–";
const SPARKLINE_LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A trend compares the mean of this many samples at each end of a round.
const TREND_SAMPLE_COUNT: usize = 2;
pub const BYTES_PER_MEGABYTE: f64 = 1e6;

type CellFormatter = fn(&StrategyResult) -> Option<String>;

const LOAD_COLUMNS: [(&str, CellFormatter); 3] = [
    ("Workers", |result| Some(result.worker_count.to_string())),
    ("Batch", |result| Some(result.batch_size.to_string())),
    ("Backlog", |result| Some(result.backlog_size.to_string())),
];

const METRIC_COLUMNS: [(&str, CellFormatter); 7] = [
    ("Claims/s", |result| get_timing(result).and(result.claims_per_second).map(format_number)),
    ("Spread", |result| {
        get_rate_range(get_timing(result)?)
            .map(|range| format!("{}–{}", format_number(*range.start()), format_number(*range.end())))
    }),
    ("vs cas", |result| get_timing(result)?.ratio_to_cas.map(format_ratio)),
    ("p50 ms", |result| Some(format_number(get_timing(result)?.p50_ms))),
    ("p99 ms", |result| Some(format_number(get_timing(result)?.p99_ms))),
    ("Lost races", |result| Some(format_number(get_timing(result)?.lost_races_per_row))),
    ("Deadlocks", |result| result.is_correct.map(|_| result.deadlock_count.to_string())),
];

const TREND_COLUMNS: [(&str, CellFormatter); 4] = [
    ("Claims/s over time", |result| format_sparkline(&get_timing(result)?.samples)),
    ("Claims/s", |result| format_trend(result, |sample| Some(sample.claims_per_second))),
    ("p99 ms", |result| format_trend(result, |sample| Some(sample.p99_ms))),
    ("Size MB", |result| format_trend(result, |sample| Some(sample.table_bytes? as f64 / BYTES_PER_MEGABYTE))),
];

pub fn build_table(results: &[&StrategyResult]) -> Table {
    let mut table = build_metric_table(results, &METRIC_COLUMNS);
    table.columns.insert(1, Column::Label("Verdict"));
    for (row, result) in table.rows.iter_mut().zip(results) {
        row.insert(1, build_verdict_cell(result));
    }
    table
}

/// From the start to the end of each strategy's median round. `None` unless the workload was steady.
pub fn build_trend_table(results: &[&StrategyResult]) -> Option<Table> {
    let has_samples = |result: &&StrategyResult| get_timing(result).is_some_and(|timing| !timing.samples.is_empty());
    let sampled: Vec<_> = results.iter().copied().filter(has_samples).collect();
    (!sampled.is_empty()).then(|| build_metric_table(&sampled, &TREND_COLUMNS))
}

fn build_metric_table(results: &[&StrategyResult], metric_columns: &[(&'static str, CellFormatter)]) -> Table {
    let varies = |(_, format_cell): &&(_, CellFormatter)| {
        remove_duplicates(results.iter().map(|result| format_cell(result))).len() > 1
    };
    let columns: Vec<_> = LOAD_COLUMNS.iter().filter(varies).chain(metric_columns).collect();
    let build_row = |result: &&StrategyResult| {
        let cells =
            columns.iter().map(|(_, format_cell)| Cell::plain(format_cell(result).as_deref().unwrap_or(EMPTY_CELL)));
        [Cell::plain(result.strategy.as_str())].into_iter().chain(cells).collect()
    };
    let headings = ["Strategy"].into_iter().chain(columns.iter().map(|(heading, _)| *heading));
    Table { columns: headings.map(Column::Label).collect(), rows: results.iter().map(build_row).collect() }
}

/// The bars run from zero to the highest rate.
fn format_sparkline(samples: &[Sample]) -> Option<String> {
    let rates = samples.iter().map(|sample| sample.claims_per_second);
    let max_rate = rates.clone().reduce(f64::max)?;
    let get_level =
        |rate: f64| ((rate / max_rate * SPARKLINE_LEVELS.len() as f64) as usize).min(SPARKLINE_LEVELS.len() - 1);
    Some(rates.map(|rate| SPARKLINE_LEVELS[get_level(rate)]).collect())
}

fn format_trend(result: &StrategyResult, get_value: fn(&Sample) -> Option<f64>) -> Option<String> {
    let samples = &get_timing(result)?.samples;
    let format_mean = |samples: &[Sample; TREND_SAMPLE_COUNT]| {
        Some(format_number(samples.iter().map(get_value).sum::<Option<f64>>()? / TREND_SAMPLE_COUNT as f64))
    };
    Some(format!("{} → {}", format_mean(samples.first_chunk()?)?, format_mean(samples.last_chunk()?)?))
}

fn build_verdict_cell(result: &StrategyResult) -> Cell {
    let status = StrategyStatus::from_result(result);
    let text = match status {
        StrategyStatus::Incorrect => "INCORRECT",
        StrategyStatus::Warned => "correct, warn",
        StrategyStatus::NotRun | StrategyStatus::Correct => status.as_str(),
    };
    let text = match result.audits_skipped.len() {
        count @ 1.. if result.is_correct == Some(true) => format!("{text}, {count} skipped"),
        _ => text.into(),
    };
    Cell { text: text.into(), severity: status.get_severity() }
}

/// `None` unless the strategy is correct.
pub fn get_timing(result: &StrategyResult) -> Option<&Timing> {
    result.timing.as_ref().filter(|_| result.is_correct == Some(true))
}

/// The rates from the slowest round to the fastest. `None` for a single round.
pub fn get_rate_range(timing: &Timing) -> Option<RangeInclusive<f64>> {
    let rounds = || timing.round_rates.iter().copied();
    (timing.round_rates.len() > 1).then_some(rounds().reduce(f64::min)?..=rounds().reduce(f64::max)?)
}

pub fn format_ratio(ratio: f64) -> String {
    format!("{}×", format_number(ratio))
}

/// Uses no decimals for 0 and from 10, one from 1, and otherwise two.
fn format_number(value: f64) -> String {
    let decimals = match value {
        0.0 | 10.0.. => 0,
        1.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
