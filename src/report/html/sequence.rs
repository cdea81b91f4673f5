//! A sequence diagram of a traced event, with a lane for each process, the database and the receiver.

use hookproof_checks::history::{Delivery, DeliveryId, History, InjectedFault};
use hookproof_checks::scenario::FaultKind;
use hookproof_checks::time::{DisplayDuration, RunInstant};
use maud::{Html, html};

use super::chart::Canvas;
use crate::report::SanitizedText;
use crate::report::formatting::format_count;

const MAX_DISPLAYED_ROWS: usize = 40;
const ROW_HEIGHT: f64 = 16.0;

struct Row {
    at: RunInstant,
    class: &'static str,
    /// A line runs from the first lane to the second, which gets a dot.
    lanes: (usize, usize),
    text: String,
}

/// Draws the first of `delivery_ids` that was traced, if there is one.
pub fn render_sequence(history: &History, delivery_ids: &[DeliveryId]) -> Html {
    let mut deliveries = delivery_ids.iter().filter_map(|&id| history.get_delivery(id));
    let Some(event) = deliveries.find(|event| event.fault.is_some() || !event.statements.is_empty()) else {
        return Html::default();
    };
    let process_names = history.config.process_names.iter().map(String::as_str);
    let lane_names: Vec<_> =
        process_names.chain(history.database.as_ref().map(|_| "database")).chain(["receiver"]).collect();
    let to_x = |lane: usize| (lane.min(lane_names.len() - 1) as f64 + 0.5) * 100.0 / lane_names.len() as f64;
    let mut header = Canvas::new(ROW_HEIGHT, "Lanes");
    for (lane, name) in lane_names.iter().enumerate() {
        header.draw_text("series-5", (to_x(lane), 12.0), SanitizedText::from(*name).as_str());
    }
    let draw_row = |row: &Row| {
        let (mut canvas, y) = (Canvas::new(ROW_HEIGHT, "Step"), ROW_HEIGHT / 2.0);
        for lane in 0..lane_names.len() {
            canvas.draw_line("lifeline", (to_x(lane), 0.0), (to_x(lane), ROW_HEIGHT));
        }
        canvas.draw_line(&format!("line {}", row.class), (to_x(row.lanes.0), y), (to_x(row.lanes.1), y));
        let tooltip = DisplayDuration(row.at - event.triggered_at).to_string();
        canvas.draw_dot(&format!("dot {}", row.class), (to_x(row.lanes.1), y), 5.0, &tooltip);
        canvas
    };
    let rows = list_rows(history, event, lane_names.len() - 1);
    html! {
        figure.sequence {
            figcaption { "One event, from its trigger" }
            div.step { span {} (header) }
            @for row in rows.iter().take(MAX_DISPLAYED_ROWS) {
                div class=(format!("step {}", row.class)) {
                    p.caption {
                        span.description { (DisplayDuration(row.at - event.triggered_at).to_string()) } " "
                        span.name { (SanitizedText::from(row.text.as_str())) }
                    }
                    (draw_row(row))
                }
            }
            @if rows.len() > MAX_DISPLAYED_ROWS {
                p.footnote { "Not drawn: " (format_count(rows.len() - MAX_DISPLAYED_ROWS, "more step")) "." }
            }
        }
    }
}

/// Lists the event's statements, attempts and fault in order, without the statements of an idle producer.
fn list_rows(history: &History, event: &Delivery, receiver_lane: usize) -> Vec<Row> {
    let database_lane = history.config.process_names.len();
    let idle_statements = history.database.iter().flat_map(|database| &database.idle_statements);
    let statements = event.statements.iter().filter(|own| idle_statements.clone().all(|idle| idle.key != own.key));
    let mut rows: Vec<_> = statements
        .map(|statement| Row {
            at: statement.ended_at,
            class: "series-0",
            lanes: (statement.process.0, database_lane),
            text: statement.text.clone(),
        })
        .collect();
    rows.extend(event.attempts.iter().zip(1..).map(|(attempt, number)| Row {
        at: attempt.arrived_at,
        class: if attempt.response.is_success() { "success" } else { "warning" },
        lanes: (receiver_lane, receiver_lane),
        text: format!("attempt {number} arrives, and gets {}", attempt.response),
    }));
    rows.extend(event.fault.as_deref().map(|injected: &InjectedFault| {
        let process_lane = injected.process.map_or(database_lane, |process| process.0);
        let is_process_fault = matches!(injected.fault.kind, FaultKind::Crash | FaultKind::Suspend);
        let lanes = (process_lane, if is_process_fault { process_lane } else { database_lane });
        Row { at: injected.started_at, class: "error", lanes, text: injected.describe(&history.config) }
    }));
    rows.sort_by_key(|row| row.at);
    rows.dedup_by(|later, earlier| (later.lanes, &later.text) == (earlier.lanes, &earlier.text));
    rows
}
