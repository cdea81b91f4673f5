//! Matches each request to its delivery, and answers with the next response of that delivery's script.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::{AttemptEnd, DeliveryId, MAX_STORED_REQUESTS, ObservationKind, ObservationRecord};
use hookproof_checks::request::RawRequest;
use hookproof_checks::scenario::{ResponseVariant, Script, ScriptedResponse};
use hookproof_checks::time::RunInstant;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::command::SubscriptionId;
use super::correlation::{Correlation, Correlator, is_redirected};
use super::faults::EventTracer;
use super::observation::{DeliveryUpdate, Observation, ObservationSender};
use crate::receiver::{ConnectionEvent, ReceivedRequest, RequestHandler, ResponsePlan};

/// Follow-up messages are detected on the deliveries before this one, which are healthy and run alone.
const FIRST_PROBE: DeliveryId = DeliveryId(2);

pub struct RequestRouter {
    correlator: Arc<Correlator>,
    observations: ObservationSender,
    state: Mutex<RouterState>,
}

#[derive(Default)]
struct RouterState {
    cursors: HashMap<DeliveryId, ScriptCursor>,
    /// Pairs of an original delivery and a later one that carries its marker.
    aliases: Vec<(DeliveryId, DeliveryId)>,
    granted_rates: HashMap<SubscriptionId, u32>,
    /// One event causes several messages, so only a request with the same body is a retry.
    sends_follow_ups: bool,
    /// Each request lists earlier events too, so it is an attempt of its newest.
    is_cumulative: bool,
    /// A GET without a body precedes the first attempt.
    sends_pings: bool,
    /// Every complete response leaves its connection open.
    keeps_alive: bool,
}

/// How far one delivery has advanced through its script.
struct ScriptCursor {
    script: Script,
    subscription: SubscriptionId,
    attempt_count: usize,
    is_acknowledged: bool,
    first_request: Option<RequestFingerprint>,
    cancellation: CancellationToken,
    last_attempt_end: watch::Sender<Option<RunInstant>>,
    tracer: Option<Arc<EventTracer>>,
    /// The response to the latest attempt waits for its cancellation.
    response_gate: Option<CancellationToken>,
    /// The sender's port, while a request hangs or is delayed.
    held_peer_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
struct RequestFingerprint {
    body_hash: u64,
    may_be_ping: bool,
}

impl From<&RawRequest> for RequestFingerprint {
    fn from(request: &RawRequest) -> Self {
        let mut hasher = DefaultHasher::new();
        request.get_payload().hash(&mut hasher);
        Self { body_hash: hasher.finish(), may_be_ping: request.may_be_ping() }
    }
}

#[derive(Clone, Copy)]
pub struct AttemptId {
    pub delivery: DeliveryId,
    pub index: usize,
}

impl RequestRouter {
    pub(super) fn new(correlator: Arc<Correlator>, observations: ObservationSender) -> Self {
        Self { correlator, observations, state: Mutex::default() }
    }

    /// With `original`, that delivery's requests at `subscription` count for `delivery` from now on.
    pub(super) fn register_delivery(
        &self,
        delivery: DeliveryId,
        script: Script,
        subscription: SubscriptionId,
        original: Option<DeliveryId>,
    ) {
        let cursor = ScriptCursor {
            script,
            subscription,
            attempt_count: 0,
            is_acknowledged: false,
            first_request: None,
            cancellation: CancellationToken::new(),
            last_attempt_end: watch::Sender::default(),
            tracer: None,
            response_gate: None,
            held_peer_port: None,
        };
        let mut state = self.lock_state();
        state.cursors.insert(delivery, cursor);
        state.aliases.extend(original.map(|original| (original, delivery)));
    }

    pub(super) fn attach_tracer(&self, delivery: DeliveryId, tracer: Arc<EventTracer>) {
        if let Some(cursor) = self.lock_state().cursors.get_mut(&delivery) {
            cursor.tracer = Some(tracer);
        }
    }

    /// The sender's port for the newest delivery whose request is held.
    pub(super) fn find_held_peer_port(&self) -> Option<u16> {
        let state = self.lock_state();
        let held = state.cursors.iter().filter_map(|(delivery, cursor)| Some((delivery, cursor.held_peer_port?)));
        held.max().map(|(_, port)| port)
    }

    pub(super) fn cancel_delivery(&self, delivery: DeliveryId) {
        self.lock_state().cursors.get(&delivery).inspect(|cursor| cursor.cancellation.cancel());
    }

    pub(super) fn cancel_all(&self) {
        self.lock_state().cursors.values().for_each(|cursor| cursor.cancellation.cancel());
    }

    /// Replaces the rest of the delivery's script with 200.
    pub(super) fn recover_delivery(&self, delivery: DeliveryId) {
        if let Some(cursor) = self.lock_state().cursors.get_mut(&delivery) {
            cursor.script = Script::repeat(ScriptedResponse::OK);
        }
    }

    pub(super) fn set_keep_alive(&self, keeps_alive: bool) {
        self.lock_state().keeps_alive = keeps_alive;
    }

    pub(super) fn grant_rate(&self, subscription: SubscriptionId, rate: u32) {
        self.lock_state().granted_rates.insert(subscription, rate);
    }

    /// The delivery's cancellation, and the time at which its latest attempt ended.
    pub(super) fn watch_delivery(
        &self,
        delivery: DeliveryId,
    ) -> Option<(CancellationToken, watch::Receiver<Option<RunInstant>>)> {
        let state = self.lock_state();
        state.cursors.get(&delivery).map(|cursor| (cursor.cancellation.clone(), cursor.last_attempt_end.subscribe()))
    }

    /// Records a request and chooses its response, unless the caller has chosen `forced_response` for the whole batch.
    pub fn route_request(
        &self,
        received: &ReceivedRequest,
        correlation: Correlation,
        forced_response: Option<ScriptedResponse>,
    ) -> ResponsePlan<Vec<AttemptId>> {
        let (request, state) = (&received.request, &mut *self.lock_state());
        if request.method == "OPTIONS" {
            let granted_rate = self.find_granted_rate(state, request);
            self.observations.send(Observation::Handshake { at: received.at, request: request.clone(), granted_rate });
        }
        let correlation = match correlation {
            Correlation::Unmarked => self.match_empty_retry(state, request).unwrap_or(Correlation::Unmarked),
            correlation => correlation,
        };
        let deliveries = match correlation {
            Correlation::Matched { deliveries, subscription } => {
                self.resolve_deliveries(state, deliveries, subscription)
            }
            Correlation::Filtered => {
                self.observations.send(Observation::FilteredRequest);
                Vec::new()
            }
            Correlation::Unmarked => {
                self.observations.send(Observation::UnmarkedRequest(describe_request(request)));
                Vec::new()
            }
        };
        let fingerprint = RequestFingerprint::from(request);
        let attempted = self.select_attempted(state, deliveries, received, fingerprint);
        // Libraries silently repeat a request that dies on a reused connection, and that must not count as a retry.
        let unmatched = ResponsePlan {
            response: ScriptedResponse::OK,
            keep_alive: state.keeps_alive,
            token: None,
            cancellation: None,
        };
        self.advance_scripts(state, &attempted, received, fingerprint, forced_response).unwrap_or(unmatched)
    }

    pub fn record_unreadable_request(&self, at: RunInstant) {
        self.observations.send(Observation::UnreadableRequest(at));
    }

    fn lock_state(&self) -> MutexGuard<'_, RouterState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find_granted_rate(&self, state: &RouterState, handshake: &RawRequest) -> Option<u32> {
        state.granted_rates.get(&self.correlator.markers.find_subscription(&handshake.target)?).copied()
    }

    /// A retry that has lost its body has lost the marker too, but its URL may belong to a single failing delivery.
    fn match_empty_retry(&self, state: &RouterState, request: &RawRequest) -> Option<Correlation> {
        let is_empty = request.get_payload().is_empty() && matches!(request.method.as_str(), "POST" | "PUT");
        let subscription = self.correlator.markers.find_subscription(&request.target).filter(|_| is_empty)?;
        let mut candidates = state.cursors.iter().filter(|(_, cursor)| cursor.subscription == subscription);
        let (&delivery, cursor) = candidates.next().filter(|_| candidates.next().is_none())?;
        (cursor.attempt_count > 0 && !cursor.is_acknowledged)
            .then(|| Correlation::Matched { deliveries: vec![delivery], subscription: Some(subscription) })
    }

    /// Follows aliases, and keeps the registered deliveries that are expected at `subscription`.
    fn resolve_deliveries(
        &self,
        state: &RouterState,
        mut deliveries: Vec<DeliveryId>,
        subscription: Option<SubscriptionId>,
    ) -> Vec<DeliveryId> {
        let is_expected =
            |id: &DeliveryId| self.correlator.matches_subscription(state.cursors[id].subscription, subscription);
        deliveries.retain(|delivery| state.cursors.contains_key(delivery));
        deliveries.retain_mut(|delivery| {
            let alias = state.aliases.iter().rfind(|(original, alias)| original == delivery && is_expected(alias));
            *delivery = alias.map_or(*delivery, |(_, alias)| *alias);
            if !is_expected(delivery) {
                self.observations.send_update(*delivery, DeliveryUpdate::Misrouted(subscription));
            }
            is_expected(delivery)
        });
        deliveries
    }

    /// Of the deliveries that a request names, those of which it is an attempt.
    fn select_attempted(
        &self,
        state: &mut RouterState,
        mut deliveries: Vec<DeliveryId>,
        received: &ReceivedRequest,
        fingerprint: RequestFingerprint,
    ) -> Vec<DeliveryId> {
        let RouterState { cursors, sends_follow_ups, is_cumulative, sends_pings, .. } = state;
        *is_cumulative |= deliveries.len() > 1 && deliveries.iter().any(|delivery| cursors[delivery].is_acknowledged);
        if *is_cumulative {
            for earlier in deliveries.drain(..deliveries.len().saturating_sub(1)) {
                if !cursors[&earlier].is_acknowledged {
                    self.observations.send_update(earlier, DeliveryUpdate::FollowUpMessage);
                }
            }
        }
        deliveries.retain(|&delivery| {
            let Some(cursor) = cursors.get_mut(&delivery) else { return false };
            if cursor.cancellation.is_cancelled() {
                self.observations.send_update(delivery, DeliveryUpdate::Drained(received.at));
                return false;
            }
            if is_redirected(&received.request) {
                return true;
            }
            let follows_ping = cursor.first_request.is_some_and(|first| first.may_be_ping) && !fingerprint.may_be_ping;
            let has_other_body = cursor.first_request.is_some_and(|first| first != fingerprint);
            if delivery == DeliveryId::FIRST && follows_ping {
                (*sends_pings, cursor.attempt_count, cursor.first_request) = (true, 0, None);
                self.observations.send_update(delivery, DeliveryUpdate::PingsDetected);
            } else if has_other_body && (*sends_follow_ups || (cursor.is_acknowledged && delivery < FIRST_PROBE)) {
                if !std::mem::replace(sends_follow_ups, true) {
                    self.observations.send(Observation::FollowUpMessagesDetected);
                }
                self.observations.send_update(delivery, DeliveryUpdate::FollowUpMessage);
                return false;
            }
            !(*sends_pings && fingerprint.may_be_ping)
        });
        deliveries
    }

    fn advance_scripts(
        &self,
        state: &mut RouterState,
        deliveries: &[DeliveryId],
        received: &ReceivedRequest,
        fingerprint: RequestFingerprint,
        forced_response: Option<ScriptedResponse>,
    ) -> Option<ResponsePlan<Vec<AttemptId>>> {
        // In a batch, the oldest delivery that still has a fault decides.
        let get_next_response = |cursor: &ScriptCursor| cursor.script.get_response(cursor.attempt_count);
        let cursors = deliveries.iter().map(|delivery| &state.cursors[delivery]);
        let deciding = cursors.min_by_key(|cursor| get_next_response(cursor).is_success())?;
        let response = forced_response.unwrap_or(get_next_response(deciding));
        let cancellation = Some(deciding.cancellation.clone());
        let attempts = deliveries.iter().filter_map(|&delivery| {
            let cursor = state.cursors.get_mut(&delivery)?;
            let request = (cursor.attempt_count < MAX_STORED_REQUESTS).then(|| received.request.clone());
            let is_batched = deliveries.len() > 1;
            let update = DeliveryUpdate::Attempt { arrived_at: received.at, response, request, is_batched };
            self.observations.send_update(delivery, update);
            cursor.first_request.get_or_insert(fingerprint);
            cursor.is_acknowledged |= response.is_success();
            cursor.attempt_count += 1;
            cursor.held_peer_port =
                matches!(response, ScriptedResponse::Hang | ScriptedResponse::Slow(_)).then_some(received.peer_port);
            cursor.response_gate = cursor.tracer.as_ref().and_then(|tracer| tracer.handle_attempt(received.peer_port));
            Some(AttemptId { delivery, index: cursor.attempt_count - 1 })
        });
        Some(ResponsePlan {
            response,
            token: Some(attempts.collect()),
            keep_alive: response.keeps_alive() || state.keeps_alive,
            cancellation,
        })
    }
}

pub fn describe_request(request: &RawRequest) -> String {
    let path = request.target.split('?').next().unwrap_or_default();
    let content_type = request.get_header("content-type").unwrap_or("no content type");
    format!("{} {path} with {} bytes of {content_type}", request.method, request.get_payload().len())
}

impl RequestHandler for RequestRouter {
    type Token = Vec<AttemptId>;

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<Self::Token> {
        self.route_request(&received, self.correlator.correlate_request(&received.request), None)
    }

    fn get_redirect_url(&self, attempts: &Self::Token) -> Option<String> {
        let (state, &AttemptId { delivery, index }) = (self.lock_state(), attempts.first()?);
        let cursor = state.cursors.get(&delivery)?;
        let is_cross_origin =
            matches!(cursor.script.get_response(index), ScriptedResponse::Variant(_, ResponseVariant::OtherOrigin));
        Some(self.correlator.build_redirect_url(cursor.subscription, delivery, is_cross_origin))
    }

    fn get_allowed_rate(&self, handshake: &RawRequest) -> Option<u32> {
        self.find_granted_rate(&self.lock_state(), handshake)
    }

    fn get_response_gate(&self, attempts: &Self::Token) -> Option<CancellationToken> {
        let mut state = self.lock_state();
        attempts.iter().find_map(|attempt| state.cursors.get_mut(&attempt.delivery)?.response_gate.take())
    }

    fn handle_response_end(&self, attempts: Self::Token, end: AttemptEnd) {
        for AttemptId { delivery, index } in attempts {
            self.observations.send_update(delivery, DeliveryUpdate::AttemptEnded(index, end));
            if let Some(cursor) = self.lock_state().cursors.get_mut(&delivery) {
                cursor.held_peer_port = None;
                cursor.last_attempt_end.send_replace(Some(end.at));
            }
        }
    }

    fn handle_connection_event(&self, at: RunInstant, event: ConnectionEvent) {
        let record = |kind| Observation::Record(ObservationRecord { at, kind });
        self.observations.send(match event {
            ConnectionEvent::Connected => Observation::Connected,
            ConnectionEvent::ConnectedToSecondOrigin => record(ObservationKind::ConnectedToSecondOrigin),
            ConnectionEvent::CertificateRefused(defect) => record(ObservationKind::CertificateRefused(defect)),
            ConnectionEvent::PartialRequest(event) => Observation::PartialRequest(event),
            ConnectionEvent::Rejected(error) => {
                let (markers, target) = (&self.correlator.markers, error.get_target().unwrap_or_default());
                let delivery = markers.find_deliveries(target.as_bytes()).next();
                let subscription = markers.find_subscription(target);
                Observation::RejectedRequest { at, error, delivery, subscription }
            }
        });
    }
}
