//! Formats one log line for each request or connection event.

use anstyle::AnsiColor;
use hookproof_checks::redact::{REDACTED, Redactor, is_sensitive_name};
use hookproof_checks::request::summary::RequestSummary;
use hookproof_checks::request::{AnalysisContext, Envelope, Protocol, RawRequest, Request, RequestOverrides};
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::{DisplayDuration, RunInstant};

use super::Settings;
use super::attempt_tracker::{AttemptId, RetryInterval};
use crate::event_key::EventId;
use crate::receiver::{ReceivedRequest, RequestError};
use crate::report::{SanitizedText, format_count};

/// Upper bounds on the allocator and queue overhead of a record, and of each header.
const RECORD_OVERHEAD_BYTES: usize = 1024;
const HEADER_OVERHEAD_BYTES: usize = 96;
const MAX_ID_CHARS: usize = 64;

pub enum LogRecord {
    Attempt {
        received: ReceivedRequest,
        attempt_id: AttemptId,
        retry_interval: Option<RetryInterval>,
        response: ScriptedResponse,
    },
    Handshake(ReceivedRequest),
    SenderClosed {
        attempt_id: AttemptId,
        arrived_at: RunInstant,
        at: RunInstant,
        protocol: Protocol,
    },
    SenderHalfClosed {
        attempt_id: AttemptId,
        at: RunInstant,
    },
    SharedConnection {
        attempt_id: AttemptId,
        at: RunInstant,
    },
    Rejected {
        at: RunInstant,
        error: RequestError,
    },
}

impl LogRecord {
    /// Returns the record's approximate memory use in bytes.
    pub fn estimate_size(&self) -> usize {
        let heap_bytes = match self {
            Self::Attempt { received, .. } | Self::Handshake(received) => {
                let RawRequest { method, target, headers, body, decompressed_body, .. } = &received.request;
                let head: usize =
                    headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD_BYTES).sum();
                method.len()
                    + target.len()
                    + head
                    + body.capacity()
                    + decompressed_body.as_ref().map_or(0, Vec::capacity)
            }
            Self::Rejected { error, .. } => error.get_target().map_or(0, str::len),
            Self::SenderClosed { .. } | Self::SenderHalfClosed { .. } | Self::SharedConnection { .. } => 0,
        };
        heap_bytes + RECORD_OVERHEAD_BYTES
    }
}

#[derive(serde::Serialize)]
pub struct RedactedId {
    location: String,
    value: String,
}

pub struct LogFormatter {
    settings: Settings,
    overrides: RequestOverrides,
    redactor: Redactor,
}

impl LogFormatter {
    pub fn new(settings: Settings) -> Self {
        let mut redactor = Redactor::default();
        settings.secret.iter().for_each(|secret| redactor.add_secret(secret));
        Self { settings, overrides: RequestOverrides::default(), redactor }
    }

    pub fn format_record(&self, record: &LogRecord) -> String {
        let format_attempt_id =
            |attempt_id: &AttemptId| format!("event {} attempt {}", attempt_id.event_number, attempt_id.attempt_number);
        let (at, text) = match record {
            LogRecord::Attempt { received, attempt_id, retry_interval, response } => {
                let retry_interval = match retry_interval {
                    None => String::new(),
                    Some(RetryInterval::SinceEnd(retry_interval)) => {
                        format!(" after {}", DisplayDuration(*retry_interval))
                    }
                    Some(RetryInterval::SinceStart(retry_interval)) => {
                        format!(" {} after the start of the previous attempt", DisplayDuration(*retry_interval))
                    }
                };
                let style = if response.is_success() { AnsiColor::Green } else { AnsiColor::Yellow }.on_default();
                (
                    received.at,
                    format!(
                        "{}{retry_interval} -> {style}{response}{style:#} | {}",
                        format_attempt_id(attempt_id),
                        self.describe_request(received)
                    ),
                )
            }
            LogRecord::Handshake(received) => {
                (received.at, format!("handshake -> 200 | {}", self.describe_request(received)))
            }
            LogRecord::SenderClosed { attempt_id, arrived_at, at, protocol } => (
                *at,
                format!(
                    "{}: the sender closed the {} after {}",
                    format_attempt_id(attempt_id),
                    if *protocol == Protocol::Http2 { "stream" } else { "connection" },
                    DisplayDuration(*at - *arrived_at)
                ),
            ),
            LogRecord::SenderHalfClosed { attempt_id, at } => (
                *at,
                format!(
                    "{}: the sender half-closed the connection, so a later close cannot be detected",
                    format_attempt_id(attempt_id)
                ),
            ),
            LogRecord::SharedConnection { attempt_id, at } => (
                *at,
                format!(
                    "{}: only its stream was reset, because other requests were using the connection",
                    format_attempt_id(attempt_id)
                ),
            ),
            LogRecord::Rejected { at, error } => {
                (*at, format!("not read: {}", SanitizedText::from(self.describe_rejection(error))))
            }
        };
        format!("{:>9.3}s  {text}", at.elapsed().as_secs_f64())
    }

    /// Truncates each part separately, so that a long part cannot displace the others.
    fn describe_request(&self, received: &ReceivedRequest) -> String {
        let raw = &received.request;
        let request = RequestSummary::new(raw, self.build_analysis_context(&self.get_origin(raw)));
        let id = self.find_redacted_id(raw).map(|RedactedId { location, value }| {
            format!("{location} {}", value.chars().take(MAX_ID_CHARS).collect::<String>())
        });
        let parts = [
            Some(format!("{} {}, {}", request.method, request.target, format_count(request.body_bytes, "byte"))),
            id,
            Some(request.signature_status.to_string()),
            describe_envelope(&request.envelope),
            raw.is_http2.then(|| Protocol::Http2.to_string()),
            raw.get_http2_offer().map(|_| "HTTP/2 offered and declined".into()),
            received.is_connection_reused.then(|| "reused connection".into()),
        ];
        parts.into_iter().flatten().map(|part| SanitizedText::from(part).to_string()).collect::<Vec<_>>().join(" | ")
    }

    /// Analyses and redacts the whole of `raw`, as a report stores it.
    pub fn analyze_request(&self, raw: &RawRequest) -> Request {
        Request::analyze(raw, self.build_analysis_context(&self.get_origin(raw)))
    }

    pub fn find_redacted_id(&self, raw: &RawRequest) -> Option<RedactedId> {
        let id = EventId::find(raw, self.settings.event_id.as_ref())?;
        let value = if is_sensitive_name(id.location) { REDACTED.into() } else { self.redactor.redact_all(&id.value) };
        Some(RedactedId { location: self.redactor.redact(id.location), value })
    }

    pub fn describe_rejection(&self, error: &RequestError) -> String {
        self.redactor.redact(&error.to_string())
    }

    fn build_analysis_context<'a>(&'a self, origin: &'a str) -> AnalysisContext<'a> {
        AnalysisContext {
            secret: self.settings.secret.as_deref(),
            endpoint_id: self.settings.endpoint_id.as_deref(),
            origin,
            marker_prefix: "",
            overrides: &self.overrides,
            redactor: &self.redactor,
        }
    }

    /// Returns the origin that the sender requested, which some schemes sign.
    fn get_origin(&self, raw: &RawRequest) -> String {
        match (self.settings.base_url.split_once("://"), raw.get_header("host")) {
            (Some((scheme, _)), Some(host)) if !self.settings.is_advertised => format!("{scheme}://{host}"),
            _ => self.settings.base_url.clone(),
        }
    }
}

fn describe_envelope(envelope: &Envelope) -> Option<String> {
    match envelope {
        Envelope::Plain => None,
        Envelope::Unparsed { reason } => Some(format!("perhaps a CloudEvent: {reason}")),
        Envelope::CloudEvent(event) => {
            let media_type = event.wrong_media_type.as_ref().map(|_| "the media type is wrong");
            let violations: Vec<_> = event.violations.iter().map(String::as_str).chain(media_type).collect();
            let separator = if violations.is_empty() { "" } else { ", but " };
            Some(format!("{} CloudEvent{separator}{}", event.mode, violations.join("; ")))
        }
    }
}
