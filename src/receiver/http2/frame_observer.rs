//! Detects the requests that `h2` rejects by itself, which it does not report. One of them may be a retry that a check is
//! waiting for.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{self, FrameHeader};
use crate::receiver::RequestError;

const MALFORMED_HEADERS: RequestError = RequestError::Malformed {
    target: None,
    why: "its headers are not valid in HTTP/2, which forbids upper-case names, Connection and Transfer-Encoding",
};

/// The streams that were answered before they were accepted.
#[derive(Default)]
pub struct RejectedStreams(Mutex<RejectionState>);

#[derive(Default)]
struct RejectionState {
    /// The highest stream id at the last call of `take_errors`.
    last_known_id: u32,
    last_accepted_id: u32,
    errors: BTreeMap<u32, RequestError>,
}

impl RejectedStreams {
    /// `h2` also yields a stream that it reset because of its body, whose error is then reported with its target.
    pub fn record_accepted(&self, stream_id: u32) {
        let mut state = self.lock_state();
        state.errors.remove(&stream_id);
        state.last_accepted_id = stream_id;
    }

    /// Must be called only after every pending stream has been accepted.
    pub fn take_errors(&self) -> impl Iterator<Item = RequestError> + use<> {
        let mut state = self.lock_state();
        let errors = std::mem::take(&mut state.errors);
        state.last_known_id = errors.keys().copied().fold(state.last_known_id.max(state.last_accepted_id), u32::max);
        errors.into_values()
    }

    fn record_sent_frame(&self, header: &FrameHeader) {
        let error = match header.frame_type {
            // The only response that `h2` sends by itself is 431.
            frames::HEADERS => RequestError::HeadTooLarge { target: None },
            frames::RST_STREAM => MALFORMED_HEADERS,
            _ => return,
        };
        let mut state = self.lock_state();
        if header.stream_id > state.last_known_id.max(state.last_accepted_id) {
            state.errors.entry(header.stream_id).or_insert(error);
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, RejectionState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A transport that reads `prefix` first, and passes the header of each frame that is written to `rejected`.
pub struct ObservedTransport<'a, T> {
    transport: &'a mut T,
    prefix: &'a [u8],
    rejected: &'a RejectedStreams,
    partial_header: Vec<u8>,
    remaining_payload_bytes: usize,
}

impl<'a, T> ObservedTransport<'a, T> {
    pub fn new(transport: &'a mut T, prefix: &'a [u8], rejected: &'a RejectedStreams) -> Self {
        Self { transport, prefix, rejected, partial_header: Vec::new(), remaining_payload_bytes: 0 }
    }

    fn observe_output(&mut self, mut output: &[u8]) {
        while !output.is_empty() {
            let payload_bytes = self.remaining_payload_bytes.min(output.len());
            self.remaining_payload_bytes -= payload_bytes;
            output = &output[payload_bytes..];
            let (header, rest) = output.split_at((frames::HEADER_BYTES - self.partial_header.len()).min(output.len()));
            self.partial_header.extend_from_slice(header);
            output = rest;
            if let Some(header) = self.partial_header.first_chunk().copied().map(FrameHeader::from) {
                self.partial_header.clear();
                self.remaining_payload_bytes = header.payload_bytes;
                self.rejected.record_sent_frame(&header);
            }
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ObservedTransport<'_, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.prefix.is_empty() {
            Pin::new(&mut self.transport).poll_read(context, buffer)
        } else {
            Pin::new(&mut self.prefix).poll_read(context, buffer)
        }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ObservedTransport<'_, T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, output: &[u8]) -> Poll<io::Result<usize>> {
        let written_bytes = ready!(Pin::new(&mut self.transport).poll_write(context, output))?;
        self.observe_output(&output[..written_bytes]);
        Poll::Ready(Ok(written_bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    /// The owner of the transport closes it.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
