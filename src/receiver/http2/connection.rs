//! The loop of one HTTP/2 connection. Its streams run in the connection's own task, so that none can start between a
//! fault's decision to disconnect and the disconnect.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::{Connection, SendResponse};
use h2::{Reason, RecvStream};

use super::exchange::Http2Exchange;
use super::frame_observer::{ObservedTransport, RejectedStreams};
use super::stream_tracker::StreamTracker;
use super::{frames, request};
use crate::receiver::buffered_stream::BufferedStream;
use crate::receiver::exchange::{Disconnect, Ending, Exchange};
use crate::receiver::limits::{MAX_HEAD_BYTES, MAX_STREAMS, MIB};
use crate::receiver::peer::Peer;
use crate::receiver::response::Response;
use crate::receiver::server::ServerState;
use crate::receiver::transport::Transport;
use crate::receiver::{RequestError, RequestHandler};

const STREAM_WINDOW_BYTES: u32 = MIB as u32;
const CONNECTION_WINDOW_BYTES: u32 = 4 * STREAM_WINDOW_BYTES;
/// Never reached, because a sender would then queue requests behind those that hang, which is not its fault. It is still
/// advertised, because httpx opens only one stream otherwise.
const ADVERTISED_MAX_STREAMS: u32 = 2 * MAX_STREAMS as u32;

type IncomingStream = (http::Request<RecvStream>, SendResponse<Bytes>);

/// The last frames of a connection, and how it then ends.
struct ConnectionEnd {
    frames: Vec<u8>,
    is_reset: bool,
}

/// Serves `stream`, from which the first line of the preface has been consumed.
pub async fn serve_connection<H: RequestHandler, T: Transport>(
    server: &ServerState<H>,
    mut stream: BufferedStream<'_, T>,
    peer: &Peer,
) {
    let prefix = stream.consume(|unread| [frames::PREFACE_LINE, unread].concat());
    stream.clear_buffer();
    let (rejected, tracker) = (RejectedStreams::default(), StreamTracker::new(&server.clock));
    let context = ConnectionContext { server, peer, tracker: &tracker, rejected: &rejected };
    let mut open_streams = FuturesUnordered::new();
    let mut end = None;
    // `h2` only borrows the transport, which can therefore be reset without any further frame.
    let transport = ObservedTransport::new(stream.get_transport(), &prefix, &rejected);
    if let Some(mut connection) = context.run_handshake(transport).await {
        let (mut is_reused, mut is_closing) = (false, false);
        end = loop {
            peer.registration.set_idle(open_streams.is_empty());
            tokio::select! {
                biased;
                Some(end) = open_streams.next() => if let Some(end) = end { break Some(end) },
                incoming = poll_fn(|task| context.poll_accept(&mut connection, task)) => {
                    let Some(incoming) = incoming else { break None };
                    open_streams.push(context.serve_stream(incoming, std::mem::replace(&mut is_reused, true)));
                }
                () = context.wait_until_closable(), if !is_closing && open_streams.is_empty() => {
                    // A graceful shutdown would wait for the answer to a PING, which an idle client may not read.
                    connection.abrupt_shutdown(Reason::NO_ERROR);
                    is_closing = true;
                }
            }
        };
    }
    let ConnectionEnd { frames, is_reset } = end.unwrap_or(ConnectionEnd { frames: Vec::new(), is_reset: false });
    let disconnect = async {
        if stream.send(|buffer| buffer.extend(frames)).await.is_ok() {
            if is_reset { stream.reset() } else { stream.close().await }
        }
        peer.registration.mark_closed();
    };
    // The streams that remain now see the end of the connection, and report it.
    tokio::join!(disconnect, open_streams.count());
}

struct ConnectionContext<'a, H> {
    server: &'a ServerState<H>,
    peer: &'a Peer,
    tracker: &'a StreamTracker<'a>,
    rejected: &'a RejectedStreams,
}

impl<'a, H: RequestHandler> ConnectionContext<'a, H> {
    async fn run_handshake<'t, T: Transport>(
        &self,
        transport: ObservedTransport<'t, T>,
    ) -> Option<Connection<ObservedTransport<'t, T>, Bytes>> {
        let limits = self.server.limits;
        let handshake = h2::server::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_concurrent_streams(ADVERTISED_MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_pending_accept_reset_streams(limits.max_streams)
            .handshake(transport);
        let mut guard = self.server.create_partial_request_guard();
        let _inhibitor = self.server.clock.inhibit_jumps();
        let error = match guard.run_with_timeout(Some(limits.request_timeout), handshake).await {
            Some(Ok(connection)) => return Some(connection),
            // A sender may close a spare connection at any time.
            Some(Err(error)) if error.is_io() => return None,
            Some(Err(_)) => RequestError::Malformed { target: None, why: "its HTTP/2 preface is not valid" },
            None => RequestError::Incomplete { target: None, limit: limits.request_timeout },
        };
        self.server.report_error(self.peer, error);
        None
    }

    /// Drives the connection, and reports what `h2` has rejected. Returns `None` once the connection has ended.
    fn poll_accept<T: Transport>(
        &self,
        connection: &mut Connection<ObservedTransport<'_, T>, Bytes>,
        task: &mut Context<'_>,
    ) -> Poll<Option<IncomingStream>> {
        let result = match connection.poll_accept(task) {
            Poll::Ready(Some(Ok(incoming))) => {
                self.rejected.record_accepted(incoming.1.stream_id().into());
                return Poll::Ready(Some(incoming));
            }
            Poll::Ready(Some(Err(error))) if error.is_library() => {
                let why = "its connection violated HTTP/2's framing, header compression or limits";
                self.server.report_error(self.peer, RequestError::Malformed { target: None, why });
                Poll::Ready(None)
            }
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        };
        self.rejected.take_errors().for_each(|error| self.server.report_error(self.peer, error));
        result
    }

    async fn wait_until_closable(&self) {
        self.peer.registration.wait_for_close_request().await;
        self.tracker.wait_until_idle(0).await;
    }

    /// The stream counts as open from this call, not from the first poll.
    fn serve_stream(
        &self,
        (request, responder): IncomingStream,
        is_connection_reused: bool,
    ) -> impl Future<Output = Option<ConnectionEnd>> + Send + use<'a, H> {
        let Self { server, peer, tracker, .. } = *self;
        let (at, (head, body)) = (server.clock.now(), request.into_parts());
        let mut request = request::convert_head(&head);
        request.is_connection_reused = is_connection_reused;
        let mut exchange = Http2Exchange::new(&server.clock, tracker.open_stream(), responder);
        async move {
            let (mut guard, slot) = (server.create_partial_request_guard(), server.stream_slots.try_acquire());
            let result = match slot {
                Ok(_) => request::read_request(server, request, body, &mut exchange, &mut guard).await,
                Err(_) => {
                    Err(RequestError::TooManyStreams { target: request.target, limit: server.limits.max_streams })
                }
            };
            match result.transpose()? {
                Ok(request) => {
                    let ending = server.respond(&mut exchange, peer, (at, request), guard).await;
                    apply_ending(exchange, ending)
                }
                Err(error) => {
                    server.report_error(peer, error.clone());
                    drop(guard);
                    let _ = exchange.send_response(&Response::from_error(&error)).await;
                    None
                }
            }
        }
    }
}

/// Ends the stream, or returns how the connection must end.
fn apply_ending(mut exchange: Http2Exchange<'_>, ending: Ending) -> Option<ConnectionEnd> {
    match ending {
        Ending::Complete => {}
        Ending::Cancel => exchange.send_reset(Reason::CANCEL),
        Ending::RefuseStream => exchange.send_reset(Reason::REFUSED_STREAM),
        Ending::ResetStream => exchange.send_reset(Reason::INTERNAL_ERROR),
        Ending::Disconnect(disconnect) => {
            let mut frames = Vec::new();
            if exchange.has_deferred_status {
                frames::write_incomplete_headers(&mut frames, exchange.get_stream_id());
            } else if disconnect == Disconnect::GoAway {
                frames::write_goaway(&mut frames, exchange.get_stream_id());
            }
            return Some(ConnectionEnd { frames, is_reset: disconnect == Disconnect::Reset });
        }
    }
    None
}
