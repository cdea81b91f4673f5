//! The page of `hookproof soak`: its document, with the run drawn over time.

use maud::{Html, html};

use super::blocks;
use super::chart::{self, Axis, Curve, MinMedianMax, Scale, Unit};
use crate::report::Document;
use crate::report::soak::{SoakReport, TimelineSample};

pub fn render_content(soak: &SoakReport, document: &Document) -> Html {
    html! {
        @for (index, section) in blocks::split_sections(&document.blocks).enumerate() {
            (blocks::render_blocks(section))
            @if index == 0 && soak.accepted > 0 { (render_timeline(soak)) }
        }
    }
}

fn render_timeline(soak: &SoakReport) -> Html {
    let time = |sample: &TimelineSample| sample.at.elapsed().as_secs_f64();
    let build_curve = |name: &str, get_range: fn(&TimelineSample) -> Option<MinMedianMax>| Curve {
        name: name.into(),
        points: soak.timeline.iter().filter_map(|sample| Some((time(sample), get_range(sample)?))).collect(),
    };
    let totals = [
        build_curve("accepted", |sample| MinMedianMax::from_samples(vec![sample.accepted as f64])),
        build_curve("delivered", |sample| MinMedianMax::from_samples(vec![sample.delivered as f64])),
    ];
    let latency = [build_curve("median, and the fastest to the slowest", |sample| {
        let latency = sample.latency_seconds?;
        MinMedianMax::from_samples([latency.min, latency.p50, latency.max].map(|time| time.as_secs_f64()).into())
    })];
    let x = Axis { title: "time", scale: Scale::new_linear(Unit::Seconds, soak.timeline.last().map_or(0.0, time)) };
    let count_axis = Axis { title: "Events", scale: Scale::new_linear(Unit::Count, soak.accepted as f64) };
    let latencies = latency[0].points.iter().flat_map(|(_, range)| [range.median, range.max]);
    let latency_axis = Axis { title: "Latency", scale: Scale::from_times(latencies) };
    html! {
        h2 { "Over time" }
        div.columns {
            (chart::render_line_chart("Events so far", &totals, &x, &count_axis))
            (chart::render_line_chart("Latency of the events delivered", &latency, &x, &latency_axis))
        }
    }
}
