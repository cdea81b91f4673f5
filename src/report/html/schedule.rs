//! Retry schedules: the wait before each retry, and how far it varies between events.

use hookproof_checks::history::{Delivery, History};
use hookproof_checks::scenario::ScriptedResponse;
use maud::{Html, html};

use super::blocks;
use super::chart::{self, Axis, Curve, MinMedianMax, Scale, Unit};

/// A longer schedule is sampled evenly, from its first retry to its last.
const MAX_DISPLAYED_RETRIES: usize = 40;

/// One chart and one table for all `runs`. Empty if none has a retry sequence.
pub fn render_chart(runs: &[(String, &History)]) -> Html {
    let schedules: Vec<_> = runs.iter().map(|(_, history)| collect_interval_sequences(history)).collect();
    let max_retry_count = schedules.iter().flatten().map(Vec::len).max().unwrap_or(0);
    if max_retry_count == 0 {
        return Html::default();
    }
    let retries: Vec<_> = (1..max_retry_count)
        .step_by(max_retry_count.div_ceil(MAX_DISPLAYED_RETRIES))
        .chain([max_retry_count])
        .collect();
    let get_interval_range = |sequences: &[Vec<f64>], retry: usize| {
        MinMedianMax::from_samples(sequences.iter().filter_map(|intervals| intervals.get(retry - 1)).copied().collect())
    };
    let build_curve = |((name, _), sequences): (&(String, _), &Vec<Vec<f64>>)| Curve {
        name: name.as_str().into(),
        points: retries
            .iter()
            .filter_map(|&retry| Some((retry as f64, get_interval_range(sequences, retry)?)))
            .collect(),
    };
    let curves: Vec<_> = runs.iter().zip(&schedules).map(build_curve).collect();
    let intervals = curves.iter().flat_map(|curve| &curve.points).flat_map(|(_, range)| [range.median, range.max]);
    let retry_numbers: Vec<_> = retries.iter().map(|&retry| retry as f64).collect();
    let x = Axis { title: "retry", scale: Scale::from_counts(&retry_numbers) };
    let y = Axis { title: "Wait", scale: Scale::from_times(intervals) };
    let table = html! {
        thead { tr { th scope="col" { "Retry" } @for curve in &curves { th scope="col" { (curve.name) } } } }
        tbody {
            @for &retry in &retries {
                tr {
                    th scope="row" { (retry) }
                    @for sequences in &schedules {
                        td { (get_interval_range(sequences, retry).map_or("–".into(), |range| range.format_range(Unit::Seconds))) }
                    }
                }
            }
        }
    };
    html! {
        h2 { "Retry schedule" }
        div.columns { (chart::render_line_chart("Wait before each retry of a 500", &curves, &x, &y)) (blocks::render_scrollable_table(table)) }
        p.footnote { "Each point is the median over the events probed. Its band runs from the shortest wait to the longest." }
    }
}

/// The retry intervals, in seconds, of each delivery that has valid timing and whose script starts with two 500s.
fn collect_interval_sequences(history: &History) -> Vec<Vec<f64>> {
    let is_eligible = |delivery: &&Delivery| {
        let starts_with_500s =
            (0..2).all(|attempt| delivery.scenario.script.get_response(attempt) == ScriptedResponse::Status(500));
        starts_with_500s && delivery.invalidation.is_none() && !history.is_timing_disturbed(delivery)
    };
    let get_intervals = |delivery: &Delivery| {
        let after_500 = delivery.get_retry_intervals().into_iter().zip(&delivery.attempts);
        after_500
            .take_while(|(_, failed)| failed.response == ScriptedResponse::Status(500))
            .map(|(interval, _)| interval.as_secs_f64())
            .collect()
    };
    history.deliveries.iter().filter(is_eligible).map(get_intervals).collect()
}
