//! The content of each response, apart from its serialisation.

use std::borrow::Cow;

use hookproof_checks::request::RawRequest;
use hookproof_checks::scenario::ResponseVariant;
use http::StatusCode;

use super::RequestError;

/// The `Link` of a 103 response.
pub const EARLY_HINT: &str = "</style.css>; rel=preload";
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const PARTIAL_BODY: &str = r#"{"ok":t"#;
const PARTIAL_LENGTH: usize = 100;
/// The number of bytes that can follow a partial response without completing it.
pub const MAX_DRIP_BYTES: usize = PARTIAL_LENGTH - PARTIAL_BODY.len() - 1;

/// A name, spelled as in HTTP/1, and a value.
pub type Header = (&'static str, String);

pub struct Response {
    pub status: StatusCode,
    /// Whether a 103 response precedes it.
    pub has_early_hints: bool,
    pub has_reason_phrase: bool,
    pub headers: Vec<Header>,
    pub content_type: Option<&'static str>,
    pub content_length: Option<usize>,
    pub body: Cow<'static, [u8]>,
    /// False if `body` is only a prefix of the declared body.
    pub is_complete: bool,
}

impl Response {
    /// Has `error` in the body, so that it may appear in the sender's log.
    pub fn from_error(error: &RequestError) -> Self {
        let options = ResponseOptions::default();
        let body = format!("hookproof: {error}\n").into_bytes();
        options.add_content(options.build_head(error.get_status()), "text/plain", body.len(), body.into())
    }
}

/// The properties of a request that determine the content of its response.
#[derive(Clone, Copy, Default)]
pub struct ResponseOptions {
    is_head: bool,
    is_options: bool,
    /// Whether the request is a CloudEvents abuse-protection handshake.
    is_handshake: bool,
    allowed_rate: Option<u32>,
}

impl ResponseOptions {
    pub fn from_request(request: &RawRequest) -> Self {
        let is_options = request.method == "OPTIONS";
        Self {
            is_head: request.method == "HEAD",
            is_options,
            is_handshake: is_options && request.get_header("webhook-request-origin").is_some(),
            allowed_rate: None,
        }
    }

    pub fn with_allowed_rate(self, rate: impl FnOnce() -> Option<u32>) -> Self {
        Self { allowed_rate: self.is_handshake.then(rate).flatten(), ..self }
    }

    /// Builds a complete response with the additional `headers`.
    pub fn build_complete(self, status: u16, headers: Vec<Header>, variant: Option<ResponseVariant>) -> Response {
        let mut head = Response {
            has_early_hints: variant == Some(ResponseVariant::EarlyHints),
            has_reason_phrase: variant != Some(ResponseVariant::NoReason),
            ..self.build_head(status)
        };
        head.headers.extend(headers);
        let (content_type, body): (_, Cow<'_, [u8]>) = match variant {
            _ if matches!(status, 204 | 304) => return head,
            _ if status == 205 || variant == Some(ResponseVariant::Empty) => {
                return Response { content_length: Some(0), ..head };
            }
            Some(ResponseVariant::Text) => (TEXT, b"Thanks!".into()),
            Some(ResponseVariant::Nul) => (TEXT, b"o\0k".into()),
            Some(ResponseVariant::BadUtf8) => (JSON, b"{\"ok\":\"caf\xe9 \xff\xc3\"}".into()),
            Some(ResponseVariant::Large) => {
                (JSON, format!(r#"{{"ok":"{}"}}"#, "\u{1f680}".repeat(75_000)).into_bytes().into())
            }
            _ => (JSON, b"{}".into()),
        };
        self.add_content(head, content_type, body.len(), body)
    }

    /// Builds a complete head and a prefix of the declared body.
    pub fn build_partial(self, status: u16) -> Response {
        self.add_content(self.build_head(status), JSON, PARTIAL_LENGTH, PARTIAL_BODY.as_bytes().into())
    }

    /// Builds the head of a 200 response whose `Content-Length` is `length`.
    pub fn build_streaming(self, length: usize) -> Response {
        self.add_content(self.build_head(200), TEXT, length, b"".into())
    }

    fn build_head(self, status: u16) -> Response {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut headers = Vec::new();
        if self.allowed_rate == Some(0) {
            // Omitting `WebHook-Allowed-Origin` rejects the handshake, regardless of the status.
            headers.push(("Allow", "OPTIONS".into()));
        } else if self.is_options && status.is_success() {
            headers.push(("Allow", "POST".into()));
            if self.is_handshake {
                let rate = self.allowed_rate.map_or("*".to_owned(), |rate| rate.to_string());
                headers.extend([("WebHook-Allowed-Origin", "*".into()), ("WebHook-Allowed-Rate", rate)]);
            }
        }
        Response {
            status,
            has_early_hints: false,
            has_reason_phrase: true,
            headers,
            content_type: None,
            content_length: None,
            body: b"".into(),
            is_complete: true,
        }
    }

    fn add_content(
        self,
        head: Response,
        content_type: &'static str,
        length: usize,
        body: Cow<'static, [u8]>,
    ) -> Response {
        Response {
            content_type: Some(content_type),
            content_length: Some(length),
            is_complete: body.len() == length,
            body: if self.is_head { b"".into() } else { body },
            ..head
        }
    }
}
