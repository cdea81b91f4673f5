//! The request handler of a manual run. It finds each request's delivery, and leaves the response to the router.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::AttemptEnd;
use hookproof_checks::request::{RawRequest, Selector};
use hookproof_checks::time::RunInstant;

use super::matcher::{EventMatcher, RequestKeys, RequestMatch};
use crate::receiver::{ConnectionEvent, ReceivedRequest, RequestHandler, ResponsePlan};
use crate::scheduler::manual::EventIdentity;
use crate::session::{AttemptId, Correlation, Correlator, RUN_PATH, RequestRouter, Session, describe_request};

pub struct ManualHandler {
    router: Arc<RequestRouter>,
    correlator: Arc<Correlator>,
    event_id: Option<Selector>,
    state: Mutex<HandlerState>,
}

#[derive(Default)]
pub struct HandlerState {
    pub matcher: EventMatcher,
    /// The requests that the driver has not read yet.
    pub requests: Vec<ClassifiedRequest>,
}

pub struct ClassifiedRequest {
    /// Not redacted.
    pub description: String,
    /// An error is the reason why the request is no event.
    pub class: Result<RequestMatch, &'static str>,
    pub was_prompt_open: bool,
}

impl ManualHandler {
    pub fn new(session: &Session) -> Self {
        Self {
            router: session.router.clone(),
            correlator: session.executor.correlator.clone(),
            event_id: session.executor.producer.target().overrides.event_id.clone(),
            state: Mutex::default(),
        }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, HandlerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A public URL also gets the requests of scanners and browsers, which must not be taken as the producer's.
    fn compute_keys(&self, request: &RawRequest) -> Result<RequestKeys, &'static str> {
        let path = request.target.split('?').next().unwrap_or_default();
        if matches!(request.method.as_str(), "OPTIONS" | "HEAD") || request.may_be_ping() {
            Err("it is a handshake or a ping")
        } else if !format!("{path}/").contains(&format!("{RUN_PATH}/")) {
            Err("its path is not that of the URL above")
        } else if !self.correlator.filter.matches(request) {
            Err("`[filter]` excludes it")
        } else {
            Ok(RequestKeys::new(request, self.event_id.as_ref()))
        }
    }
}

impl RequestHandler for ManualHandler {
    type Token = Vec<AttemptId>;

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<Self::Token> {
        // The URL of a redirect has a marker.
        if let correlation @ Correlation::Matched { .. } = self.correlator.correlate_request(&received.request) {
            return self.router.route_request(&received, correlation, None);
        }
        let (keys, description) = (self.compute_keys(&received.request), describe_request(&received.request));
        let mut state = self.lock_state();
        let was_prompt_open = state.matcher.is_prompt_open();
        let class = keys.map(|keys| state.matcher.match_request(keys));
        state.requests.push(ClassifiedRequest { description, class, was_prompt_open });
        // Without a stable id, the user may have answered the prompt with an earlier event's body.
        let may_be_repeated_by_user = was_prompt_open && state.matcher.get_identity() != EventIdentity::StableId;
        let delivery = match class {
            Ok(RequestMatch::NewEvent(delivery) | RequestMatch::Retry(delivery)) => delivery,
            Ok(RequestMatch::Duplicate(delivery)) if !may_be_repeated_by_user => delivery,
            _ => return self.router.route_request(&received, Correlation::Unmarked, None),
        };
        let correlation = Correlation::Matched { deliveries: vec![delivery], subscription: None };
        let plan = self.router.route_request(&received, correlation, None);
        if plan.response.is_success() {
            state.matcher.record_acknowledgement(delivery);
        }
        plan
    }

    fn get_redirect_url(&self, attempts: &Self::Token) -> Option<String> {
        self.router.get_redirect_url(attempts)
    }

    fn handle_response_end(&self, attempts: Self::Token, end: AttemptEnd) {
        self.router.handle_response_end(attempts, end);
    }

    fn handle_connection_event(&self, at: RunInstant, event: ConnectionEvent) {
        self.router.handle_connection_event(at, event);
    }
}
