//! A chart of the deliveries that are a verdict's evidence: one lane for each, which expands to its requests.

use std::time::Duration;

use hookproof_checks::history::{Attempt, Delivery, DeliveryId, DeliveryStatus, History, StatusSample};
use hookproof_checks::time::{DisplayDuration, RunInstant};
use maud::{Html, html};

use super::chart::{self, Canvas, LabelRow, Scale};
use super::requests;
use crate::report::SanitizedText;
use crate::report::formatting::format_count;

const MAX_DISPLAYED_LANES: usize = 10;
/// The bytes of requests that one timeline may add to the page.
const MAX_REQUEST_BYTES: usize = 80_000;
/// Attempts nearer than this, in percent of the width, share a mark.
const MIN_MARK_SPACING: f64 = 0.8;
const TRACK_Y: f64 = 22.0;
const RETRY_AFTER_TRACK_Y: f64 = 52.0;

pub fn render_timeline(history: &History, delivery_ids: &[DeliveryId]) -> Html {
    let mut deliveries: Vec<_> = delivery_ids.iter().filter_map(|&id| history.get_delivery(id)).collect();
    let omitted_count = deliveries.len().saturating_sub(MAX_DISPLAYED_LANES);
    // Control deliveries come first and the probes under test last, so those in the middle are omitted.
    if omitted_count > 0 {
        deliveries.drain(MAX_DISPLAYED_LANES / 2..MAX_DISPLAYED_LANES / 2 + omitted_count);
    }
    if deliveries.is_empty() {
        return Html::default();
    }
    let scale = Scale::from_times(
        deliveries.iter().flat_map(|delivery| iter_time_offsets(delivery)).map(|time| time.as_secs_f64()),
    );
    let mut legend =
        vec![("success", "accepted"), ("error ring", "error status or fault"), ("series-0 stroke", "wait taken")];
    let attempts = || deliveries.iter().flat_map(|delivery| &delivery.attempts);
    legend.extend(
        attempts()
            .any(|attempt| attempt.response.get_retry_after().is_some())
            .then_some(("warning stroke", "wait asked for")),
    );
    legend.extend(
        attempts().any(|attempt| attempt.response.holds_connection()).then_some(("muted stroke", "request held open")),
    );
    html! {
        figure.timeline {
            figcaption { "Time since each event's first attempt" (scale.get_caption_suffix()) }
            div.plot {
                @for delivery in &deliveries {
                    details.lane {
                        summary {
                            span.caption {
                                span.name { (SanitizedText::from(delivery.scenario.to_string())) } " "
                                span.description { (describe_outcome(history, delivery)) } " "
                                span.toggle { "requests" }
                            }
                            (draw_lane(delivery, &scale))
                        }
                        (requests::render_attempts(delivery, MAX_REQUEST_BYTES / deliveries.len()))
                    }
                }
                (chart::draw_axis(&scale))
            }
            (chart::render_legend(legend))
            @if omitted_count > 0 { p.footnote { "Not drawn: " (format_count(omitted_count, "more event")) ", which " code { "--json" } " keeps." } }
        }
    }
}

fn get_time_since_first_attempt(delivery: &Delivery, instant: RunInstant) -> Duration {
    delivery.attempts.first().map_or(Duration::ZERO, |first| instant - first.arrived_at.min(instant))
}

/// The durations that the axis must cover: each retry interval, and the end of the last mark.
fn iter_time_offsets(delivery: &Delivery) -> impl Iterator<Item = Duration> {
    let get_end_offset = |attempt: &Attempt| {
        get_time_since_first_attempt(delivery, attempt.get_last_activity())
            .saturating_add(attempt.response.get_retry_after().unwrap_or_default())
    };
    delivery.get_retry_intervals().into_iter().chain(delivery.attempts.iter().map(get_end_offset).max())
}

/// Describes what was observed, without claiming that no further attempt follows.
fn describe_outcome(history: &History, delivery: &Delivery) -> SanitizedText {
    let mut parts = vec![format_count(delivery.count_attempts(), "attempt")];
    if let Some(last) = delivery.attempts.last().filter(|last| last.end.is_some() && !delivery.is_acknowledged()) {
        let last_sample =
            delivery.status_samples.last().filter(|sample| sample.requested_at >= last.get_last_activity());
        parts.push(match (last_sample, delivery.exit.and_then(|exit| exit.code)) {
            (Some(StatusSample { status: DeliveryStatus::Dead | DeliveryStatus::Delivered, value, .. }), _) => {
                format!("then its status was {value}")
            }
            (_, Some(code)) => format!("then it exited with {code}"),
            _ => format!(
                "then observed for {}",
                DisplayDuration(history.get_observed_duration(delivery, last.get_last_activity()))
            ),
        });
    }
    parts.extend(delivery.invalidation.as_ref().map(|reason| format!("but {reason}")));
    parts.join(", ").into()
}

fn draw_lane(delivery: &Delivery, scale: &Scale) -> Canvas {
    let has_retry_after = delivery.attempts.iter().any(|attempt| attempt.response.get_retry_after().is_some());
    let height = if has_retry_after { RETRY_AFTER_TRACK_Y + 24.0 } else { TRACK_Y + 24.0 };
    let mut canvas = Canvas::new(height, SanitizedText::from(delivery.to_string()).as_str());
    canvas.draw_grid(scale, height);
    let to_x_after = |instant: RunInstant, delay: Duration| {
        scale.to_percent(get_time_since_first_attempt(delivery, instant).saturating_add(delay).as_secs_f64())
    };
    let to_x = |instant: RunInstant| to_x_after(instant, Duration::ZERO);

    // Of a cluster of attempts, the first and the last are drawn, because the visible interval follows the last.
    let is_last_in_cluster = |index: usize, attempt: &Attempt| {
        delivery
            .attempts
            .get(index + 1)
            .is_none_or(|next| to_x(next.arrived_at) - to_x(attempt.arrived_at) >= MIN_MARK_SPACING)
    };
    let mut visible_attempts: Vec<_> = delivery.attempts.iter().enumerate().collect();
    visible_attempts.dedup_by(|(index, later), (_, earlier)| {
        to_x(later.arrived_at) - to_x(earlier.arrived_at) < MIN_MARK_SPACING && !is_last_in_cluster(*index, later)
    });
    visible_attempts.truncate((200.0 / MIN_MARK_SPACING) as usize + 2);

    let (mut interval_labels, mut response_labels, mut retry_after_labels) =
        (LabelRow::new(TRACK_Y - 8.0), LabelRow::new(TRACK_Y + 19.0), LabelRow::new(RETRY_AFTER_TRACK_Y + 18.0));
    let intervals = delivery.get_retry_intervals();
    for &(index, attempt) in &visible_attempts {
        let (start_x, end_x) = (to_x(attempt.arrived_at), to_x(attempt.get_last_activity()));
        if attempt.response.holds_connection() {
            canvas.draw_line("band muted", (start_x, TRACK_Y), (end_x, TRACK_Y));
            let hold_duration = attempt.get_last_activity() - attempt.arrived_at.min(attempt.get_last_activity());
            if end_x - start_x > 15.0 {
                interval_labels.draw_label(
                    &mut canvas,
                    "muted",
                    start_x.midpoint(end_x),
                    &format!("held {}", DisplayDuration(hold_duration)),
                );
            }
        }
        if let Some(&interval) = intervals.get(index) {
            let next = to_x_after(attempt.get_last_activity(), interval);
            canvas.draw_line("line series-0", (end_x, TRACK_Y), (next, TRACK_Y));
            let verb = if attempt.response.get_retry_after().is_some() { "waited " } else { "" };
            interval_labels.draw_label(
                &mut canvas,
                "series-0",
                end_x.midpoint(next),
                &format!("{verb}{}", DisplayDuration(interval)),
            );
        }
        if let Some(retry_after) = attempt.response.get_retry_after() {
            let due_x = to_x_after(attempt.get_last_activity(), retry_after);
            canvas.draw_line("band warning", (end_x, RETRY_AFTER_TRACK_Y), (due_x, RETRY_AFTER_TRACK_Y));
            canvas.draw_line("line warning", (due_x, RETRY_AFTER_TRACK_Y - 4.5), (due_x, RETRY_AFTER_TRACK_Y + 4.5));
            retry_after_labels.draw_label(
                &mut canvas,
                "warning",
                end_x.midpoint(due_x),
                &format!("asked for {}", DisplayDuration(retry_after)),
            );
        }
    }
    for &(_, attempt) in &visible_attempts {
        let (class, response) =
            (if attempt.response.is_success() { "success" } else { "error" }, attempt.response.to_string());
        let tooltip =
            format!("{response} at {}", DisplayDuration(get_time_since_first_attempt(delivery, attempt.arrived_at)));
        canvas.draw_dot(&format!("dot {class}"), (to_x(attempt.arrived_at), TRACK_Y), 5.0, &tooltip);
        response_labels.draw_label(&mut canvas, class, to_x(attempt.arrived_at), &response);
    }
    canvas
}
