//! The state that all connections share, and the handling of a request that is the same for every protocol.

use std::sync::Arc;

use hookproof_checks::request::{RawRequest, get_challenge};
use hookproof_checks::time::RunInstant;
use tokio::sync::Semaphore;

use super::buffered_stream::BufferedStream;
use super::decompression::CodingChain;
use super::exchange::{Ending, Exchange};
use super::fault_injection::send_scripted_response;
use super::limits::MAX_CONCURRENT_DECOMPRESSIONS;
use super::memory_budget::MemoryBudget;
use super::partial_request::PartialRequestGuard;
use super::peer::Peer;
use super::response::ResponseOptions;
use super::transport::Transport;
use super::{ChallengeHandler, ConnectionEvent, Limits, ReceivedRequest, RequestError, RequestHandler};
use crate::clock::Clock;

pub struct ServerState<H> {
    handler: Arc<H>,
    challenge_handler: ChallengeHandler,
    pub clock: Clock,
    pub limits: Limits,
    pub budget: MemoryBudget,
    /// One for each open HTTP/2 stream.
    pub stream_slots: Semaphore,
    decompression_slots: Semaphore,
}

impl<H: RequestHandler> ServerState<H> {
    pub fn new(handler: Arc<H>, challenge_handler: ChallengeHandler, clock: Clock, limits: Limits) -> Self {
        Self {
            handler,
            challenge_handler,
            clock,
            limits,
            budget: MemoryBudget::new(limits.max_buffered_bytes),
            stream_slots: Semaphore::new(limits.max_streams),
            decompression_slots: Semaphore::new(MAX_CONCURRENT_DECOMPRESSIONS),
        }
    }

    pub fn emit_event(&self, event: ConnectionEvent) {
        self.handler.handle_connection_event(self.clock.now(), event);
    }

    /// A sender is not meant to reach the second origin, so an error there is not a rejected delivery.
    pub fn report_error(&self, peer: &Peer, error: RequestError) {
        if !peer.is_second_origin {
            self.emit_event(ConnectionEvent::Rejected(error));
        }
    }

    pub fn create_partial_request_guard(&self) -> PartialRequestGuard<'_, H> {
        PartialRequestGuard::new(&*self.handler, &self.clock)
    }

    pub fn create_stream<'a, T: Transport>(&'a self, transport: T, peer: &'a Peer) -> BufferedStream<'a, T> {
        BufferedStream::new(transport, &self.clock, self.budget.reserve(), &peer.registration)
    }

    /// Passes a request that began to arrive `at` to the handler, and sends the response. Drops `guard` only after
    /// that call, so that the handler always knows of the request.
    pub async fn respond(
        &self,
        exchange: &mut impl Exchange,
        peer: &Peer,
        (at, mut request): (RunInstant, RawRequest),
        guard: PartialRequestGuard<'_, H>,
    ) -> Ending {
        request.received_at = Some(self.clock.to_system_time(at));
        request.has_http2_alpn = peer.offers_http2;
        let received =
            ReceivedRequest { at, is_connection_reused: request.is_connection_reused, request, peer_port: peer.port };
        if let Some(challenge) = get_challenge(&received.request).map(str::to_owned) {
            drop(guard);
            // Boxed, so that this rare path does not enlarge every connection.
            return Box::pin(self.respond_to_challenge(exchange, challenge, received)).await;
        }
        let options = ResponseOptions::from_request(&received.request)
            .with_allowed_rate(|| self.handler.get_allowed_rate(&received.request));
        let plan = self.handler.handle_request(received);
        drop(guard);
        send_scripted_response(exchange, &*self.handler, &self.clock, plan, options).await
    }

    async fn respond_to_challenge(
        &self,
        exchange: &mut impl Exchange,
        challenge: String,
        received: ReceivedRequest,
    ) -> Ending {
        // The first attempt of a delivery must not reuse the connection.
        exchange.disable_keep_alive();
        // The handler may wait in real time for a step to capture the key.
        let _inhibitor = self.clock.inhibit_jumps();
        let header = self.challenge_handler.create_header(challenge, received).await;
        let response = ResponseOptions::default().build_complete(200, Vec::from_iter(header), None);
        exchange.send_response(&response).await.map_or(Ending::Cancel, |_| Ending::Complete)
    }

    /// Decompresses on a blocking thread, so that a large body cannot delay other connections. Returns `None` if the
    /// runtime is shutting down.
    pub async fn decode_body(
        &self,
        request: RawRequest,
        guard: &mut PartialRequestGuard<'_, H>,
    ) -> Result<Option<RawRequest>, RequestError> {
        let Some(codings) = CodingChain::from_request(&request) else { return Ok(Some(request)) };
        let decompress = async {
            let _inhibitor = self.clock.inhibit_jumps();
            let _permit = self.decompression_slots.acquire().await;
            tokio::task::spawn_blocking(move || codings.decode(request)).await.ok()
        };
        guard.run_with_timeout(None, Box::pin(decompress)).await.flatten().transpose()
    }

    /// Whether a request that timed out received bytes recently, and so has hit the receiver's limit and is not a short
    /// body.
    pub fn is_still_arriving(&self, last_read_at: RunInstant) -> bool {
        self.clock.now() - last_read_at < self.limits.request_timeout / 2
    }
}
