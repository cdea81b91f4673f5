//! The requests of one delivery, as the history keeps them: already redacted.

use hookproof_checks::history::{Attempt, AttemptEndReason, Delivery};
use hookproof_checks::request::Request;
use hookproof_checks::time::DisplayDuration;
use maud::{Html, html};

use crate::report::escape_control_characters;
use crate::report::formatting::format_count;

const MAX_PART_CHARS: usize = 2_000;

/// Renders the attempts of `delivery` in order, until the markup reaches `max_bytes`.
pub fn render_attempts(delivery: &Delivery, max_bytes: usize) -> Html {
    let mut total_bytes = 0;
    let rendered_attempts =
        delivery.attempts.iter().enumerate().map(|(index, attempt)| render_attempt(index + 1, attempt));
    let fits_limit = |markup: &Html| {
        let is_within_limit = total_bytes < max_bytes;
        total_bytes += markup.clone().into_string().len();
        is_within_limit
    };
    let displayed: Vec<_> =
        rendered_attempts.take(hookproof_checks::history::MAX_STORED_REQUESTS).take_while(fits_limit).collect();
    let omitted_count = delivery.count_attempts() - displayed.len();
    html! {
        div.requests {
            @for markup in displayed { (markup) }
            @if omitted_count > 0 { p.footnote { "… and " (format_count(omitted_count, "more attempt")) } }
        }
    }
}

fn render_attempt(number: usize, attempt: &Attempt) -> Html {
    let end_description = match attempt.end.map(|end| end.reason) {
        Some(AttemptEndReason::Completed) => "",
        Some(AttemptEndReason::SharedConnection) => "; only its stream was reset, as the connection had others",
        Some(AttemptEndReason::SenderClosed) => "; the sender closed first",
        Some(AttemptEndReason::SenderHalfClosed) => "; the sender had shut its writing side",
        Some(AttemptEndReason::Cancelled) => "; hookproof cancelled the response",
        None => "; still open when the run ended",
    };
    html! {
        p {
            strong { "Attempt " (number) } ", " (DisplayDuration(attempt.arrived_at.elapsed())) " into the run, got "
            code { (attempt.response) } (end_description)
        }
        @if let Some(request) = &attempt.request { (render_request(request)) }
    }
}

fn render_request(request: &Request) -> Html {
    let headers = request.headers.iter().map(|(name, value)| format!("\n{name}: {value}"));
    let head = format!("{} {}{}", request.method, request.target, headers.collect::<String>());
    html! {
        pre { span.description { (truncate_part(&head)) } "\n\n" (truncate_part(&request.body)) }
        p.footnote { "The whole body has " (format_count(request.body_bytes, "byte")) "." }
    }
}

fn truncate_part(raw: &str) -> String {
    let mut displayed = escape_control_characters(raw);
    if let Some((end, _)) = displayed.char_indices().nth(MAX_PART_CHARS) {
        displayed.replace_range(end.., "…");
    }
    displayed
}
