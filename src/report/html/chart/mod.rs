//! Bar charts, line charts and the components of other charts. Colours come from the style sheet.

mod canvas;
mod scale;

pub use canvas::{Canvas, LabelRow};
use maud::{Html, html};
pub use scale::{Scale, Unit};

use crate::report::SanitizedText;

/// How many `series-N` classes the style sheet has.
const COLOR_COUNT: usize = 6;

/// The minimum, median and maximum of several samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MinMedianMax {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl MinMedianMax {
    pub fn from_samples(mut samples: Vec<f64>) -> Option<Self> {
        samples.sort_by(f64::total_cmp);
        let (&min, &max) = samples.first().zip(samples.last())?;
        Some(Self { min, median: samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2]), max })
    }

    pub fn format_range(self, unit: Unit) -> String {
        let [min, median, max] = [self.min, self.median, self.max].map(|value| unit.format_value(value));
        if min == max { median } else { format!("{median} ({min} to {max})") }
    }
}

pub struct Curve {
    pub name: SanitizedText,
    /// From left to right.
    pub points: Vec<(f64, MinMedianMax)>,
}

pub struct Axis<'a> {
    pub title: &'a str,
    pub scale: Scale,
}

/// Draws a line through each curve's medians, with a band from each minimum to its maximum.
pub fn render_line_chart(caption: &str, curves: &[Curve], x: &Axis<'_>, y: &Axis<'_>) -> Html {
    const TOP: f64 = 10.0;
    const BOTTOM: f64 = 200.0;
    let to_y = |value: f64| BOTTOM - y.scale.to_percent(value) / 100.0 * (BOTTOM - TOP);
    let mut canvas = Canvas::new(BOTTOM + 38.0, &format!("{} by {}", y.title, x.title));
    for &tick in &y.scale.ticks {
        canvas.draw_line("grid", (0.0, to_y(tick)), (100.0, to_y(tick)));
        canvas.draw_text("y-tick end", (0.0, to_y(tick)), &y.scale.format_tick(tick));
    }
    canvas.draw_tick_labels(&x.scale, BOTTOM + 17.0);
    canvas.draw_text("title", (50.0, BOTTOM + 34.0), x.title);
    for (index, Curve { name, points }) in curves.iter().enumerate() {
        let class = |mark: &str| format!("{mark} {}", get_series_class(index));
        let to_point = |&(x_value, range): &(f64, MinMedianMax)| (x.scale.to_percent(x_value), to_y(range.median));
        for pair in points.windows(2) {
            canvas.draw_line(&class("line"), to_point(&pair[0]), to_point(&pair[1]));
        }
        for point @ &(x_value, range) in points {
            let x_percent = x.scale.to_percent(x_value);
            canvas.draw_line(&class("band"), (x_percent, to_y(range.min)), (x_percent, to_y(range.max)));
            let tooltip = format!(
                "{name}, {} {}: {}",
                x.title,
                x.scale.unit.format_value(x_value),
                range.format_range(y.scale.unit)
            );
            canvas.draw_dot(&class("dot"), to_point(point), 4.0, &tooltip);
        }
    }
    html! {
        figure.card {
            figcaption { (caption) (y.scale.get_caption_suffix()) }
            div.plot.beside-axis { (canvas) }
            (render_legend(curves.iter().enumerate().map(|(index, curve)| (get_series_class(index), curve.name.as_str()))))
        }
    }
}

/// Draws a bar to each median, with a whisker from the minimum to the maximum.
pub fn render_bar_chart(caption: &str, bars: &[(SanitizedText, MinMedianMax)], unit: Unit) -> Html {
    let scale = Scale::new_linear(unit, bars.iter().map(|(_, range)| range.max).fold(0.0, f64::max));
    let draw_bar = |range: &MinMedianMax| {
        let mut canvas = Canvas::new(22.0, &range.format_range(unit));
        let [min, median, max] = [range.min, range.median, range.max].map(|value| scale.to_percent(value));
        canvas.draw_grid(&scale, 22.0);
        canvas.draw_line("bar series-0", (0.0, 11.0), (median, 11.0));
        canvas.draw_line("whisker", (min, 11.0), (max, 11.0));
        for end in [min, max] {
            canvas.draw_line("whisker", (end, 6.0), (end, 16.0));
        }
        canvas
    };
    html! {
        figure.card {
            figcaption { (caption) }
            div.plot {
                @for (name, range) in bars {
                    p.caption { span.name { (name) } " " span.description { (range.format_range(unit)) } }
                    (draw_bar(range))
                }
                (draw_axis(&scale))
            }
        }
    }
}

/// Draws the tick labels of an axis that is shared by the charts above it.
pub fn draw_axis(scale: &Scale) -> Canvas {
    let mut canvas = Canvas::new(20.0, "Axis");
    canvas.draw_tick_labels(scale, 14.0);
    canvas
}

/// Each of `entries` is `(CSS class, label)`.
pub fn render_legend<'a>(entries: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> Html {
    html! { ul.legend { @for (class, label) in entries { li class=(class.as_ref()) { (label) } } } }
}

fn get_series_class(index: usize) -> String {
    format!("series-{}", index % COLOR_COUNT)
}
