//! Serialises a response onto an HTTP/1 connection.

use std::future::pending;
use std::io::Write;
use std::time::Duration;

use hookproof_checks::request::RawRequest;
use http::StatusCode;

use crate::receiver::buffered_stream::{BufferedStream, ReadState};
use crate::receiver::exchange::{Exchange, SendResult};
use crate::receiver::response::{EARLY_HINT, Response};
use crate::receiver::transport::Transport;

pub struct Http1Exchange<'a, 'c, T> {
    stream: &'a mut BufferedStream<'c, T>,
    pub keep_alive: bool,
    is_http_1_0: bool,
}

impl<'a, 'c, T: Transport> Http1Exchange<'a, 'c, T> {
    pub fn new(stream: &'a mut BufferedStream<'c, T>, request: &RawRequest) -> Self {
        let is_http_1_0 = request.minor_version == 0;
        let keep_alive = !request.has_header_item("connection", "close")
            && (!is_http_1_0 || request.has_header_item("connection", "keep-alive"));
        Self { stream, keep_alive, is_http_1_0 }
    }

    /// For the response to a request that could not be read.
    pub fn without_request(stream: &'a mut BufferedStream<'c, T>) -> Self {
        Self { stream, keep_alive: false, is_http_1_0: false }
    }
}

impl<T: Transport> Exchange for Http1Exchange<'_, '_, T> {
    const HALF_CLOSE_WINDOW: Option<Duration> = Some(Duration::from_millis(50));

    async fn send_response(&mut self, response: &Response) -> SendResult {
        self.keep_alive &= !(response.is_complete && self.stream.has_overflowed);
        let (keep_alive, is_http_1_0) = (self.keep_alive, self.is_http_1_0);
        self.stream.send(|buffer| write_response(buffer, response, keep_alive, is_http_1_0)).await
    }

    async fn send_data(&mut self, data: &'static [u8], _is_last: bool, timeout: Duration) -> SendResult {
        self.stream.send_with_timeout(timeout, |buffer| buffer.extend_from_slice(data)).await
    }

    async fn send_status(&mut self) -> SendResult {
        self.stream.send(|buffer| write_status_line(buffer, StatusCode::OK, true)).await
    }

    async fn wait_for_sender_close(&mut self) {
        if self.is_half_closed() { pending().await } else { self.stream.wait_for_eof().await }
    }

    fn is_half_closed(&self) -> bool {
        self.stream.read_state == ReadState::Eof
    }

    fn disable_keep_alive(&mut self) {
        self.keep_alive = false;
    }

    async fn wait_for_exclusive_use(&mut self) -> bool {
        true
    }
}

fn write_response(buffer: &mut Vec<u8>, response: &Response, keep_alive: bool, is_http_1_0: bool) {
    // HTTP/1.0 has no interim responses.
    if response.has_early_hints && !is_http_1_0 {
        append_parts(buffer, ["HTTP/1.1 103 Early Hints\r\nLink: ", EARLY_HINT, "\r\n\r\n"]);
    }
    write_status_line(buffer, response.status, response.has_reason_phrase);
    if !keep_alive {
        buffer.extend_from_slice(b"Connection: close\r\n");
    } else if is_http_1_0 {
        buffer.extend_from_slice(b"Connection: keep-alive\r\n");
    }
    for (name, value) in &response.headers {
        append_parts(buffer, [name, ": ", value, "\r\n"]);
    }
    if let Some(content_type) = response.content_type {
        append_parts(buffer, ["Content-Type: ", content_type, "\r\n"]);
    }
    if let Some(length) = response.content_length {
        // Writing to a vector can't fail.
        let _ = write!(buffer, "Content-Length: {length}\r\n");
    }
    buffer.extend_from_slice(b"\r\n");
    buffer.extend_from_slice(&response.body);
}

fn write_status_line(buffer: &mut Vec<u8>, status: StatusCode, has_reason_phrase: bool) {
    let reason = if has_reason_phrase { status.canonical_reason().unwrap_or("Unknown") } else { "" };
    append_parts(buffer, ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"]);
}

fn append_parts<const N: usize>(buffer: &mut Vec<u8>, parts: [&str; N]) {
    parts.iter().for_each(|part| buffer.extend_from_slice(part.as_bytes()));
}
