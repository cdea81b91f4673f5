//! The HTML page of `hookproof claims`: its document, with charts under each server's tables.

use std::collections::{BTreeMap, BTreeSet};

use hookproof_claims::{Sample, StrategyResult};
use maud::{Html, html};

use super::blocks;
use super::chart::{self, Axis, Curve, MinMedianMax, Scale, Unit};
use crate::report::claims::{BYTES_PER_MEGABYTE, ClaimsReport, describe_load_point};
use crate::report::document::{Block, Document};

type TimedResult<'c> = (&'c StrategyResult, MinMedianMax);
type Setting = (&'static str, fn(&StrategyResult) -> usize);
type Series = (&'static str, Unit, fn(&Sample) -> Option<f64>);

const SETTINGS: [Setting; 3] = [
    ("workers", |result| result.worker_count),
    ("batch", |result| result.batch_size),
    ("backlog", |result| result.backlog_size),
];
const SERIES: [Series; 3] = [
    ("Rows claimed a second", Unit::Count, |sample| Some(sample.claims_per_second)),
    ("p99 of one claim", Unit::Seconds, |sample| Some(sample.p99_ms / 1_000.0)),
    ("Size of the tables in MB", Unit::Count, |sample| Some(sample.table_bytes? as f64 / BYTES_PER_MEGABYTE)),
];

pub fn render_content(claims: &ClaimsReport, document: &Document) -> Html {
    // The document opens with a section for each server, in order.
    html! {
        @for (server_index, section) in blocks::split_sections(&document.blocks).enumerate() {
            @let last_table = section.iter().rposition(|block| matches!(block, Block::Table(_)));
            @for (index, block) in section.iter().enumerate() {
                (blocks::render_block(block))
                @if Some(index) == last_table { (render_charts(claims, server_index)) }
            }
        }
    }
}

fn render_charts(claims: &ClaimsReport, server_index: usize) -> Html {
    let server_results = claims.results.iter().filter(|indexed| indexed.server_index == server_index);
    let timed: Vec<_> =
        server_results.filter_map(|indexed| Some((&indexed.result, get_rate_summary(&indexed.result)?))).collect();
    html! { (render_rate_charts(&timed)) (render_time_series(&timed)) }
}

/// Plots the rate over the first setting that varies.
fn render_rate_charts(timed: &[TimedResult<'_>]) -> Html {
    let varies = |(_, get_value): &&Setting| timed.windows(2).any(|pair| get_value(pair[0].0) != get_value(pair[1].0));
    if let Some(setting) = SETTINGS.iter().find(varies) {
        render_sweep(timed, setting)
    } else if timed.is_empty() {
        Html::default()
    } else {
        let bars: Vec<_> = timed.iter().map(|(result, rate)| (result.strategy.as_str().into(), *rate)).collect();
        chart::render_bar_chart(
            "Rows claimed a second: the median round, and the slowest to the fastest",
            &bars,
            Unit::Count,
        )
    }
}

/// `None` unless the strategy is correct.
fn get_rate_summary(result: &StrategyResult) -> Option<MinMedianMax> {
    let timing = result.timing.as_ref().filter(|_| result.is_correct == Some(true))?;
    Some(MinMedianMax { median: result.claims_per_second?, ..MinMedianMax::from_samples(timing.round_rates.clone())? })
}

/// One plot over the setting for each combination of the others, all with the same axes and colours.
fn render_sweep(timed: &[TimedResult<'_>], &(title, get_x): &Setting) -> Html {
    let other_settings = SETTINGS.iter().filter(|(name, _)| *name != title);
    let get_group = |result| Vec::from_iter(other_settings.clone().map(|(name, get_value)| (*name, get_value(result))));
    let strategies: BTreeSet<_> = timed.iter().map(|(result, _)| result.strategy.as_str()).collect();
    let x_values: BTreeSet<_> = timed.iter().map(|(result, _)| get_x(result)).collect();
    let x_values: Vec<_> = x_values.into_iter().map(|setting| setting as f64).collect();
    let max_rate = timed.iter().map(|(_, rate)| rate.max).fold(0.0, f64::max);
    let x = Axis { title, scale: Scale::from_counts(&x_values) };
    let y = Axis { title: "Rows claimed a second", scale: Scale::new_linear(Unit::Count, max_rate) };
    let mut plots = BTreeMap::<_, Vec<_>>::new();
    for entry in timed {
        plots.entry(get_group(entry.0)).or_default().push(entry);
    }
    let curve = |entries: &[&TimedResult<'_>], strategy: &str| {
        let strategy_entries = entries.iter().filter(|(result, _)| result.strategy == strategy);
        let mut points: Vec<_> = strategy_entries.map(|(result, rate)| (get_x(result) as f64, *rate)).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Curve { name: strategy.into(), points }
    };
    html! {
        div.columns {
            @for (group, entries) in &plots {
                @let setting = group.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(" and ");
                @let curves = strategies.iter().map(|strategy| curve(entries, strategy)).collect::<Vec<_>>();
                (chart::render_line_chart(&format!("{}, with {setting}", y.title), &curves, &x, &y))
            }
        }
    }
}

/// For each load point of a steady workload, one plot of each of `SERIES` over the median round.
fn render_time_series(timed: &[TimedResult<'_>]) -> Html {
    let mut plots = BTreeMap::<_, Vec<_>>::new();
    for (result, _) in timed {
        if let Some(timing) = result.timing.as_ref().filter(|timing| !timing.samples.is_empty()) {
            plots.entry(result.load_point()).or_default().push((result.strategy.as_str(), &timing.samples));
        }
    }
    let render_plot = |caption: String, entries: &[(&str, &Vec<Sample>)], (title, unit, get_value): Series| {
        let to_point = |sample: &Sample| Some((sample.seconds, MinMedianMax::from_samples(vec![get_value(sample)?])?));
        let build_curve = |&(name, samples): &(&str, &Vec<Sample>)| Curve {
            name: name.into(),
            points: samples.iter().filter_map(to_point).collect(),
        };
        let curves: Vec<_> = entries.iter().map(build_curve).collect();
        let points = curves.iter().flat_map(|curve| &curve.points);
        let (max_seconds, max_value) =
            points.fold((0f64, 0f64), |(x, y), (seconds, value)| (x.max(*seconds), y.max(value.max)));
        // The last sample is taken just after a round number of seconds.
        let x = Axis { title: "time", scale: Scale::new_linear(Unit::Seconds, max_seconds * 0.99) };
        chart::render_line_chart(&caption, &curves, &x, &Axis { title, scale: Scale::new_linear(unit, max_value) })
    };
    html! {
        @for (&load_point, entries) in &plots {
            div.columns {
                @for series in SERIES { (render_plot(format!("{}, with {}", series.0, describe_load_point(load_point)), entries, series)) }
            }
        }
    }
}
