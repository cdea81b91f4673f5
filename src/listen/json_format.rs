//! Formats one JSON object for each request or connection event.

use hookproof_checks::request::Request;
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::RunInstant;
use serde::Serialize;

use super::attempt_tracker::{AttemptId, RetryInterval};
use super::counters::ListenCounters;
use super::log_format::{LogFormatter, LogRecord, RedactedId};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum JsonLine {
    Attempt {
        #[serde(flatten)]
        header: AttemptHeader,
        event_id: Option<RedactedId>,
        retry_interval_seconds: Option<f64>,
        overlaps_previous_attempt: bool,
        response: ScriptedResponse,
        request: Box<Request>,
    },
    Handshake {
        at: RunInstant,
        request: Box<Request>,
    },
    SenderClosed {
        #[serde(flatten)]
        header: AttemptHeader,
        open_seconds: f64,
    },
    SenderHalfClosed(AttemptHeader),
    SharedConnection(AttemptHeader),
    Rejected {
        at: RunInstant,
        reason: String,
    },
    Summary {
        request_count: usize,
        event_count: usize,
        response_counts: serde_json::Map<String, serde_json::Value>,
        rejected_count: usize,
        dropped_line_count: usize,
    },
}

/// The fields of every line about an attempt.
#[derive(Serialize)]
struct AttemptHeader {
    at: RunInstant,
    event: usize,
    attempt: usize,
}

impl AttemptHeader {
    fn new(at: RunInstant, attempt_id: AttemptId) -> Self {
        Self { at, event: attempt_id.event_number, attempt: attempt_id.attempt_number }
    }
}

pub fn format_record(formatter: &LogFormatter, record: &LogRecord) -> serde_json::Result<String> {
    serde_json::to_string(&match *record {
        LogRecord::Attempt { ref received, attempt_id, retry_interval, response } => JsonLine::Attempt {
            header: AttemptHeader::new(received.at, attempt_id),
            event_id: formatter.find_redacted_id(&received.request),
            retry_interval_seconds: retry_interval.map(
                |(RetryInterval::SinceEnd(interval) | RetryInterval::SinceStart(interval))| interval.as_secs_f64(),
            ),
            overlaps_previous_attempt: matches!(retry_interval, Some(RetryInterval::SinceStart(_))),
            response,
            request: formatter.analyze_request(&received.request).into(),
        },
        LogRecord::Handshake(ref received) => {
            JsonLine::Handshake { at: received.at, request: formatter.analyze_request(&received.request).into() }
        }
        LogRecord::SenderClosed { attempt_id, arrived_at, at, .. } => JsonLine::SenderClosed {
            header: AttemptHeader::new(at, attempt_id),
            open_seconds: (at - arrived_at).as_secs_f64(),
        },
        LogRecord::SenderHalfClosed { attempt_id, at } => {
            JsonLine::SenderHalfClosed(AttemptHeader::new(at, attempt_id))
        }
        LogRecord::SharedConnection { attempt_id, at } => {
            JsonLine::SharedConnection(AttemptHeader::new(at, attempt_id))
        }
        LogRecord::Rejected { at, ref error } => JsonLine::Rejected { at, reason: formatter.describe_rejection(error) },
    })
}

pub fn format_summary(counters: &ListenCounters) -> serde_json::Result<String> {
    let response_counts = counters.iter_response_counts().map(|(response, count)| (response.to_string(), count.into()));
    serde_json::to_string(&JsonLine::Summary {
        request_count: counters.count_requests(),
        event_count: counters.events.get(),
        response_counts: response_counts.collect(),
        rejected_count: counters.rejected.get(),
        dropped_line_count: counters.dropped_lines.get(),
    })
}
