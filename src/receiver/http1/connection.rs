//! The loop of one connection: read a request and respond to it. Every connection starts here, and moves to HTTP/2 if it
//! begins with that protocol's preface.

use hookproof_checks::request::RawRequest;
use hookproof_checks::time::RunInstant;

use super::exchange::Http1Exchange;
use super::parser::RequestParser;
use crate::receiver::buffered_stream::{BufferedStream, ReadState};
use crate::receiver::exchange::{Disconnect, Ending, Exchange};
use crate::receiver::partial_request::PartialRequestGuard;
use crate::receiver::peer::Peer;
use crate::receiver::response::Response;
use crate::receiver::server::ServerState;
use crate::receiver::transport::Transport;
use crate::receiver::{RequestError, RequestHandler, TruncationCause, http2};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// Whether a connection carried any part of a request.
pub enum ConnectionUsage {
    Used,
    Unused,
}

impl<H: RequestHandler> ServerState<H> {
    /// Serves `transport` until it closes. Calls `on_first_use` after the first request or the HTTP/2 preface.
    pub async fn serve_connection(
        &self,
        transport: impl Transport,
        peer: &Peer,
        on_first_use: impl Fn(),
    ) -> ConnectionUsage {
        let mut stream = self.create_stream(transport, peer);
        let mut is_connection_reused = false;
        loop {
            let mut guard = self.create_partial_request_guard();
            let (at, mut request) = match self.read_request(&mut stream, peer, &mut guard).await {
                Ok(Some(arrival)) => arrival,
                Ok(None) => {
                    stream.close().await;
                    return if is_connection_reused { ConnectionUsage::Used } else { ConnectionUsage::Unused };
                }
                Err(RequestError::Http2Preface) if !is_connection_reused => {
                    drop(guard);
                    on_first_use();
                    // Boxed, so that an HTTP/1 connection isn't as large as one of HTTP/2.
                    break Box::pin(http2::serve_connection(self, stream, peer)).await;
                }
                Err(error) => {
                    self.report_error(peer, error.clone());
                    drop(guard);
                    break send_error(stream, &error).await;
                }
            };
            if !is_connection_reused {
                on_first_use();
            }
            request.is_connection_reused = is_connection_reused;
            let mut exchange = Http1Exchange::new(&mut stream, &request);
            match self.respond(&mut exchange, peer, (at, request), guard).await {
                Ending::Complete if exchange.keep_alive => is_connection_reused = true,
                // The connection is the only stream.
                Ending::ResetStream | Ending::Disconnect(Disconnect::Reset) => break stream.reset(),
                Ending::Complete
                | Ending::Cancel
                | Ending::RefuseStream
                | Ending::Disconnect(Disconnect::Close | Disconnect::GoAway) => break stream.close().await,
            }
        }
        ConnectionUsage::Used
    }

    /// Responds with `error` without reading from `transport`.
    pub async fn reject_connection(&self, transport: impl Transport, peer: &Peer, error: RequestError) {
        self.report_error(peer, error.clone());
        send_error(self.create_stream(transport, peer), &error).await;
    }

    /// Returns the next request and the time of its first byte, or `None` if the connection is to be closed.
    async fn read_request(
        &self,
        stream: &mut BufferedStream<'_, impl Transport>,
        peer: &Peer,
        guard: &mut PartialRequestGuard<'_, H>,
    ) -> Result<Option<(RunInstant, RawRequest)>, RequestError> {
        let mut parser = RequestParser::default();
        let (started_at, request) = loop {
            let started_at = stream.read_at;
            match stream.consume(|bytes| parser.feed(bytes))? {
                Some(request) => break (started_at, request),
                None if !parser.is_idle() => {
                    break (started_at, self.wait_for_remainder(stream, &mut parser, guard).await?);
                }
                None if stream.read_state != ReadState::Open => return Ok(None),
                None => {
                    stream.clear_buffer();
                    if peer.run_while_idle(stream.fill_buffer()).await.is_none() {
                        return Ok(None);
                    }
                }
            }
        };
        let request = self.decode_body(request, guard).await?;
        stream.reserve_memory(0);
        Ok(request.map(|request| (started_at, request)))
    }

    /// The timeout starts now, not at the first byte, because a pipelined request may have been queued behind a slow
    /// response.
    async fn wait_for_remainder(
        &self,
        stream: &mut BufferedStream<'_, impl Transport>,
        parser: &mut RequestParser,
        guard: &mut PartialRequestGuard<'_, H>,
    ) -> Result<RawRequest, RequestError> {
        let timeout = self.limits.request_timeout;
        // The remaining bytes may depend on a TCP timer, which runs in real time.
        let _inhibitor = self.clock.inhibit_jumps();
        match guard.run_with_timeout(Some(timeout), self.read_remainder(stream, parser)).await {
            Some(result) => result,
            None if self.is_still_arriving(stream.read_at) => {
                Err(RequestError::Incomplete { target: parser.get_target(), limit: timeout })
            }
            None => Err(parser.build_truncation_error(TruncationCause::TimedOut(timeout))),
        }
    }

    async fn read_remainder(
        &self,
        stream: &mut BufferedStream<'_, impl Transport>,
        parser: &mut RequestParser,
    ) -> Result<RawRequest, RequestError> {
        loop {
            if !stream.reserve_memory(parser.get_buffered_bytes()) {
                return Err(RequestError::TooMuchBuffered {
                    target: parser.get_target(),
                    limit: self.limits.max_buffered_bytes,
                });
            }
            if stream.read_state != ReadState::Open
                || (parser.take_continue() && stream.send(|buffer| buffer.extend_from_slice(CONTINUE)).await.is_err())
            {
                return Err(parser.build_truncation_error(TruncationCause::Closed));
            }
            stream.fill_buffer().await;
            if let Some(request) = stream.consume(|bytes| parser.feed(bytes))? {
                return Ok(request);
            }
        }
    }
}

async fn send_error(mut stream: BufferedStream<'_, impl Transport>, error: &RequestError) {
    // Freed before the response is written, because the sender may retry as soon as it has read it.
    stream.clear_buffer();
    if Http1Exchange::without_request(&mut stream).send_response(&Response::from_error(error)).await.is_ok() {
        stream.close().await;
    }
}
