//! An SVG that scales to any width while its text and marks keep their size.

use maud::{Output, ToHtml};
use svg::Node;
use svg::node::element::{Circle, Line, SVG, Text, Title};

use super::Scale;

/// `x` in percent of the width, and `y` in pixels from the top.
pub type Point = (f64, f64);

pub struct Canvas(SVG);

impl Canvas {
    /// `description` is the label for screen readers.
    pub fn new(height: f64, description: &str) -> Self {
        Self(SVG::new().set("width", "100%").set("height", height).set("role", "img").set("aria-label", description))
    }

    pub fn draw_line(&mut self, class: &str, from: Point, to: Point) {
        let line = Line::new()
            .set("x1", format_x(from))
            .set("y1", format_y(from))
            .set("x2", format_x(to))
            .set("y2", format_y(to));
        self.0.append(line.set("class", class));
    }

    pub fn draw_dot(&mut self, class: &str, point: Point, radius: f64, tooltip: &str) {
        let dot = Circle::new().set("cx", format_x(point)).set("cy", format_y(point)).set("r", radius);
        self.0.append(dot.set("class", class).add(Title::new(tooltip)));
    }

    /// Centres `text` on `point`, unless `class` includes `start` or `end`.
    pub fn draw_text(&mut self, class: &str, point: Point, text: &str) {
        self.0.append(Text::new(text).set("x", format_x(point)).set("y", format_y(point)).set("class", class));
    }

    /// Draws a vertical line at each tick, from the top to `bottom`.
    pub fn draw_grid(&mut self, scale: &Scale, bottom: f64) {
        for &tick in &scale.ticks {
            self.draw_line("grid", (scale.to_percent(tick), 0.0), (scale.to_percent(tick), bottom));
        }
    }

    pub fn draw_tick_labels(&mut self, scale: &Scale, baseline: f64) {
        for &tick in &scale.ticks {
            self.draw_text("tick", (scale.to_percent(tick), baseline), &scale.format_tick(tick));
        }
    }
}

impl ToHtml for Canvas {
    fn append_html_to(&self, output: &mut Output) {
        // The library has escaped every text and attribute.
        output.push_already_escaped(&self.0.to_string());
    }
}

fn format_x((x, _): Point) -> String {
    format!("{x:.1}%")
}

fn format_y((_, y): Point) -> String {
    format!("{y:.1}")
}

/// A row of labels, added from left to right. An overlapping label is omitted, or displayed only on wide screens.
pub struct LabelRow {
    baseline: f64,
    /// The right edge of the last label, in pixels, for each of `LAYOUT_WIDTHS`.
    right_edges: [f64; 2],
}

impl LabelRow {
    /// The minimum chart width in each layout of the style sheet, and the class of labels that first fit in it.
    const LAYOUT_WIDTHS: [(f64, &str); 2] = [(270.0, "always"), (560.0, "wide")];
    const CHAR_WIDTH: f64 = 6.5;

    pub fn new(baseline: f64) -> Self {
        Self { baseline, right_edges: [f64::NEG_INFINITY; 2] }
    }

    pub fn draw_label(&mut self, canvas: &mut Canvas, class: &str, x: f64, text: &str) {
        let text_width = text.chars().count() as f64 * Self::CHAR_WIDTH;
        // Anchors a long label near an edge so that it extends inwards.
        let (anchor, anchor_offset) = match x {
            ..10.0 if text_width > 40.0 => ("start", 0.0),
            90.0.. if text_width > 40.0 => ("end", text_width),
            _ => ("middle", text_width / 2.0),
        };
        let get_left_edge = |layout: usize| Self::LAYOUT_WIDTHS[layout].0 * x / 100.0 - anchor_offset;
        let layouts = 0..Self::LAYOUT_WIDTHS.len();
        let fits_from = |first_layout: &usize| {
            (*first_layout..layouts.end).all(|layout| get_left_edge(layout) > self.right_edges[layout])
        };
        let Some(first_layout) = layouts.clone().find(fits_from) else { return };
        for (layout, right_edge) in self.right_edges.iter_mut().enumerate().skip(first_layout) {
            *right_edge = get_left_edge(layout) + text_width + 2.0;
        }
        canvas.draw_text(
            &format!("{class} {anchor} {}", Self::LAYOUT_WIDTHS[first_layout].1),
            (x, self.baseline),
            text,
        );
    }
}
