//! Answers the requests of a soak's events, and passes all others to the session's router.

use std::sync::Arc;

use hookproof_checks::history::AttemptEnd;
use hookproof_checks::time::RunInstant;

use super::context::SoakContext;
use super::event_store::{EventId, SharedEventStore};
use super::subscriptions::{SubscriptionLayout, is_warm_up_event};
use crate::clock::Clock;
use crate::receiver::{ConnectionEvent, ListenerControl, ReceivedRequest, RequestHandler, ResponsePlan};
use crate::session::{AttemptId, Correlation, Correlator, RequestRouter, Session};

pub struct SoakHandler {
    correlator: Arc<Correlator>,
    router: Arc<RequestRouter>,
    events: Arc<SharedEventStore>,
    subscriptions: SubscriptionLayout,
    listener: ListenerControl,
    clock: Clock,
}

impl SoakHandler {
    pub fn new(context: &SoakContext, session: &Session) -> Self {
        Self {
            correlator: context.executor.correlator.clone(),
            router: session.router.clone(),
            events: context.events.clone(),
            subscriptions: context.options.subscriptions,
            listener: context.listener.clone(),
            clock: session.clock().clone(),
        }
    }
}

impl RequestHandler for SoakHandler {
    type Token = Vec<AttemptId>;

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<Self::Token> {
        let correlation = self.correlator.correlate_request(&received.request);
        let (events, has_control_event) = match &correlation {
            Correlation::Matched { deliveries, subscription } => {
                if deliveries.iter().copied().any(is_warm_up_event) {
                    self.clock.mark_activity();
                    self.events.lock().warm_subscriptions.extend(*subscription);
                }
                let is_expected = |&event: &EventId| {
                    self.correlator.matches_subscription(self.subscriptions.get_subscription(event), *subscription)
                };
                let events: Vec<_> =
                    deliveries.iter().copied().filter_map(EventId::from_delivery).filter(is_expected).collect();
                let has_control_event = deliveries.iter().any(|&delivery| EventId::from_delivery(delivery).is_none());
                (events, has_control_event)
            }
            // A producer may compress only its larger batches, with a coding that the receiver does not decode.
            Correlation::Unmarked if str::from_utf8(received.request.get_payload()).is_err() => {
                self.router.record_unreadable_request(received.at);
                (Vec::new(), false)
            }
            _ => (Vec::new(), false),
        };
        let mut store = self.events.lock();
        let may_be_ping = received.request.may_be_ping();
        if events.is_empty() || (may_be_ping && store.sends_payloads) {
            store.sends_payloads |= has_control_event && !may_be_ping;
            return self.router.route_request(&received, correlation, None);
        }
        store.sends_payloads |= !may_be_ping;
        self.clock.mark_activity();
        let response = store.choose_response(&events);
        let record_attempt = |event: EventId| {
            Some(AttemptId {
                delivery: event.to_delivery(),
                index: store.record_attempt(event, received.at, response)?,
            })
        };
        let mut attempts: Vec<_> = events.into_iter().filter_map(record_attempt).collect();
        if has_control_event {
            attempts
                .extend(self.router.route_request(&received, correlation, Some(response)).token.into_iter().flatten());
        }
        ResponsePlan {
            response,
            keep_alive: true,
            token: (!attempts.is_empty()).then_some(attempts),
            cancellation: None,
        }
    }

    fn handle_response_end(&self, attempts: Self::Token, end: AttemptEnd) {
        for attempt in attempts {
            match EventId::from_delivery(attempt.delivery) {
                Some(event) => self.events.lock().record_attempt_end(event, attempt.index, end),
                None => self.router.handle_response_end(vec![attempt], end),
            }
        }
    }

    fn handle_connection_event(&self, at: RunInstant, event: ConnectionEvent) {
        if matches!(event, ConnectionEvent::Connected) {
            let (open_count, mut events) = (self.listener.count_open_connections(), self.events.lock());
            events.peak_connection_count = events.peak_connection_count.max(open_count);
        }
        self.router.handle_connection_event(at, event);
    }
}
