//! Reads the request of one stream, within the same limits as over HTTP/1.

use h2::RecvStream;
use hookproof_checks::request::RawRequest;
use hookproof_checks::time::RunInstant;
use http::HeaderMap;
use http::request::Parts;

use super::exchange::Http2Exchange;
use crate::receiver::http1::decode_text;
use crate::receiver::limits::{MAX_BODY_BYTES, MAX_HEADER_COUNT};
use crate::receiver::memory_budget::MemoryReservation;
use crate::receiver::partial_request::PartialRequestGuard;
use crate::receiver::server::ServerState;
use crate::receiver::{RequestError, RequestHandler, TruncationCause};

/// Converts `:authority` to `host`, as a server does, so that a request is analysed alike in both protocols.
pub fn convert_head(head: &Parts) -> RawRequest {
    let mut request = RawRequest {
        method: head.method.to_string(),
        target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        minor_version: 1,
        is_http2: true,
        headers: convert_fields(&head.headers),
        ..RawRequest::default()
    };
    if head.headers.values().any(|value| value.as_bytes().trim_ascii().len() < value.len()) {
        request.syntax_error = Some("a header's value starts or ends with whitespace, which HTTP/2 forbids");
    }
    if let Some(authority) = head.uri.authority().map(http::uri::Authority::as_str) {
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
        if host != authority {
            request.syntax_error = Some("its :authority has a user name");
        }
        match request.get_header("host") {
            None => request.headers.insert(0, ("host".into(), host.into())),
            Some(other) if other.eq_ignore_ascii_case(host) => {}
            Some(_) => request.syntax_error = Some("its Host differs from its :authority"),
        }
    }
    request
}

fn convert_fields(fields: &HeaderMap) -> Vec<(String, String)> {
    fields.iter().map(|(name, value)| (name.to_string(), decode_text(value.as_bytes()))).collect()
}

/// Completes `request` with its body and trailers. Returns `None` if the runtime is shutting down.
pub async fn read_request<H: RequestHandler>(
    server: &ServerState<H>,
    request: RawRequest,
    mut stream: RecvStream,
    exchange: &mut Http2Exchange<'_>,
    guard: &mut PartialRequestGuard<'_, H>,
) -> Result<Option<RawRequest>, RequestError> {
    let mut reader =
        BodyReader { server, request, reservation: server.budget.reserve(), last_read_at: server.clock.now() };
    reader.check_limits(reader.get_declared_length().unwrap_or_default())?;
    if !stream.is_end_stream() && reader.request.has_header_item("expect", "100-continue") {
        exchange.send_continue();
    }
    let timeout = server.limits.request_timeout;
    // The remaining bytes may depend on a TCP timer, which runs in real time.
    let inhibitor = server.clock.inhibit_jumps();
    match guard.run_with_timeout(Some(timeout), reader.read_body(&mut stream)).await {
        Some(result) => result?,
        None if server.is_still_arriving(reader.last_read_at) => {
            return Err(RequestError::Incomplete { target: Some(reader.request.target), limit: timeout });
        }
        None => return Err(reader.build_truncation_error(TruncationCause::TimedOut(timeout))),
    }
    drop(inhibitor);
    server.decode_body(reader.request, guard).await
}

struct BodyReader<'a, H> {
    server: &'a ServerState<H>,
    request: RawRequest,
    reservation: MemoryReservation<'a>,
    last_read_at: RunInstant,
}

impl<H: RequestHandler> BodyReader<'_, H> {
    async fn read_body(&mut self, stream: &mut RecvStream) -> Result<(), RequestError> {
        let head_bytes: usize = self.request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        loop {
            if !stream.is_end_stream() && !self.reservation.resize(head_bytes + self.request.body.capacity()) {
                let (target, limit) = (Some(self.request.target.clone()), self.server.limits.max_buffered_bytes);
                return Err(RequestError::TooMuchBuffered { target, limit });
            }
            let Some(chunk) = stream.data().await else { break };
            let chunk = chunk.map_err(|error| self.convert_error(&error))?;
            self.check_limits(self.request.body.len() + chunk.len())?;
            self.request.body.extend_from_slice(&chunk);
            self.last_read_at = self.server.clock.now();
            // This fails only for more bytes than were received.
            let _ = stream.flow_control().release_capacity(chunk.len());
        }
        let trailers = stream.trailers().await.map_err(|error| self.convert_error(&error))?;
        self.request.trailers = trailers.as_ref().map(convert_fields).unwrap_or_default();
        self.check_limits(self.request.body.len())
    }

    fn check_limits(&self, body_bytes: usize) -> Result<(), RequestError> {
        let RawRequest { target, headers, trailers, .. } = &self.request;
        if headers.len() + trailers.len() > MAX_HEADER_COUNT {
            Err(RequestError::TooManyHeaders { target: target.clone() })
        } else if body_bytes > MAX_BODY_BYTES {
            Err(RequestError::BodyTooLarge { target: target.clone() })
        } else {
            Ok(())
        }
    }

    fn get_declared_length(&self) -> Option<usize> {
        self.request.get_header("content-length")?.parse().ok()
    }

    fn convert_error(&self, error: &h2::Error) -> RequestError {
        if error.is_reset() && error.is_library() {
            let why = "its body does not match its Content-Length, or is not validly framed for HTTP/2";
            RequestError::Malformed { target: Some(self.request.target.clone()), why }
        } else {
            self.build_truncation_error(TruncationCause::Closed)
        }
    }

    fn build_truncation_error(&self, how: TruncationCause) -> RequestError {
        let (target, received) = (self.request.target.clone(), self.request.body.len());
        RequestError::ShortBody { target, received, declared: self.get_declared_length(), how }
    }
}
