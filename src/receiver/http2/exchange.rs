//! Sends a response on an HTTP/2 stream.

use std::borrow::Cow;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use hookproof_checks::history::{AttemptEnd, AttemptEndReason};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LINK};

use super::stream_tracker::OpenStream;
use crate::clock::Clock;
use crate::receiver::exchange::{Exchange, SendResult};
use crate::receiver::limits::WRITE_TIMEOUT;
use crate::receiver::response::{EARLY_HINT, Response};

/// Enough for a burst of other requests to be answered, and too short to reach a sender's timeout.
const EXCLUSIVE_USE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Http2Exchange<'a> {
    clock: &'a Clock,
    open_stream: OpenStream<'a>,
    responder: SendResponse<Bytes>,
    /// Present once the head is sent.
    body: Option<SendStream<Bytes>>,
    /// No other frame may follow an incomplete head, so it is written only as the connection ends.
    pub has_deferred_status: bool,
}

impl<'a> Http2Exchange<'a> {
    pub fn new(clock: &'a Clock, open_stream: OpenStream<'a>, responder: SendResponse<Bytes>) -> Self {
        Self { clock, open_stream, responder, body: None, has_deferred_status: false }
    }

    pub fn get_stream_id(&self) -> u32 {
        self.responder.stream_id().into()
    }

    pub fn send_reset(&mut self, reason: Reason) {
        self.responder.send_reset(reason);
    }

    /// If the stream is already reset, the next operation on it fails.
    pub fn send_continue(&mut self) {
        let mut head = http::Response::new(());
        *head.status_mut() = StatusCode::CONTINUE;
        let _ = self.responder.send_informational(head);
    }

    /// Returns `None` if the stream is reset.
    fn send_head(&mut self, response: &Response, ends_stream: bool) -> Option<SendStream<Bytes>> {
        if response.has_early_hints {
            let hints = http::Response::builder().status(StatusCode::EARLY_HINTS).header(LINK, EARLY_HINT);
            self.responder.send_informational(hints.body(()).ok()?).ok()?;
        }
        let mut head = http::Response::builder().status(response.status);
        for (name, value) in &response.headers {
            head = head.header(*name, value);
        }
        if let Some(content_type) = response.content_type {
            head = head.header(CONTENT_TYPE, content_type);
        }
        if let Some(length) = response.content_length {
            head = head.header(CONTENT_LENGTH, length);
        }
        self.responder.send_response(head.body(()).ok()?, ends_stream).ok()
    }

    /// Queues no more than flow control allows, so that a sender that does not read is noticed.
    async fn send_bytes(&mut self, mut data: Bytes, is_last: bool, timeout: Duration) -> SendResult {
        let clock = self.clock;
        let write = async {
            let body = self.body.as_mut()?;
            while !data.is_empty() {
                body.reserve_capacity(data.len());
                while body.capacity() == 0 {
                    poll_fn(|context| body.poll_capacity(context)).await?.ok()?;
                }
                let chunk = data.split_to(body.capacity().min(data.len()));
                body.send_data(chunk, is_last && data.is_empty()).ok()?;
            }
            Some(clock.now())
        };
        let reason = tokio::select! {
            biased;
            written_at = write => match written_at {
                Some(written_at) => return Ok(written_at),
                None => AttemptEndReason::SenderClosed,
            },
            () = clock.sleep(timeout) => AttemptEndReason::Cancelled,
        };
        Err(AttemptEnd { at: clock.now(), reason })
    }
}

impl Exchange for Http2Exchange<'_> {
    const HALF_CLOSE_WINDOW: Option<Duration> = None;

    async fn send_response(&mut self, response: &Response) -> SendResult {
        self.body = self.send_head(response, response.is_complete && response.body.is_empty());
        let data = match &response.body {
            Cow::Borrowed(body) => Bytes::from_static(body),
            Cow::Owned(body) => Bytes::copy_from_slice(body),
        };
        self.send_bytes(data, response.is_complete, WRITE_TIMEOUT).await
    }

    async fn send_data(&mut self, data: &'static [u8], is_last: bool, timeout: Duration) -> SendResult {
        self.send_bytes(Bytes::from_static(data), is_last, timeout).await
    }

    async fn send_status(&mut self) -> SendResult {
        self.has_deferred_status = true;
        Ok(self.clock.now())
    }

    /// Returns on RST_STREAM, and at the end of the connection.
    async fn wait_for_sender_close(&mut self) {
        let _ = poll_fn(|context| match &mut self.body {
            Some(body) => body.poll_reset(context),
            None => self.responder.poll_reset(context),
        })
        .await;
    }

    fn is_half_closed(&self) -> bool {
        false
    }

    fn disable_keep_alive(&mut self) {}

    async fn wait_for_exclusive_use(&mut self) -> bool {
        tokio::select! {
            biased;
            () = self.open_stream.0.wait_until_idle(1) => true,
            () = self.clock.sleep(EXCLUSIVE_USE_TIMEOUT) => false,
        }
    }
}
