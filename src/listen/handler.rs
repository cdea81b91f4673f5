//! The request handler of `listen`, which runs the script separately for each event.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::{AttemptEnd, AttemptEndReason};
use hookproof_checks::request::{Protocol, create_challenge_response};
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::RunInstant;

use super::Settings;
use super::attempt_tracker::{AttemptId, AttemptTracker, MAX_TRACKED_EVENTS};
use super::counters::ListenCounters;
use super::log_format::LogRecord;
use super::printer::PrintQueue;
use crate::event_key::EventKey;
use crate::receiver::{ChallengeHandler, ConnectionEvent, ReceivedRequest, RequestHandler, ResponsePlan};

pub struct ListenHandler {
    settings: Settings,
    tracker: Mutex<AttemptTracker>,
    counters: Arc<ListenCounters>,
    queue: PrintQueue,
}

pub struct AttemptToken {
    key: EventKey,
    attempt_id: AttemptId,
    arrived_at: RunInstant,
    protocol: Protocol,
}

impl ListenHandler {
    pub fn new(settings: Settings, counters: Arc<ListenCounters>, queue: PrintQueue) -> Self {
        Self { settings, tracker: Mutex::new(AttemptTracker::with_capacity(MAX_TRACKED_EVENTS)), counters, queue }
    }

    pub fn into_challenge_handler(self: Arc<Self>) -> ChallengeHandler {
        ChallengeHandler::new(move |challenge, received| {
            let Settings { secret, endpoint_id, .. } = &self.settings;
            self.counters.record_response(ScriptedResponse::OK);
            self.log_record(LogRecord::Handshake(received));
            let create_response = |secret| create_challenge_response(&challenge, secret, endpoint_id.as_deref());
            std::future::ready(secret.as_deref().and_then(create_response))
        })
    }

    fn lock_tracker(&self) -> MutexGuard<'_, AttemptTracker> {
        self.tracker.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn choose_response(&self, received: ReceivedRequest) -> (ScriptedResponse, Option<AttemptToken>) {
        // A sender that uses the CloudEvents handshake delivers nothing until the handshake succeeds.
        if received.request.method == "OPTIONS" {
            self.log_record(LogRecord::Handshake(received));
            return (ScriptedResponse::OK, None);
        }
        let (key, arrived_at) =
            (EventKey::from_request(&received.request, self.settings.event_id.as_ref()), received.at);
        let (attempt_id, retry_interval) = self.lock_tracker().record_start(key, arrived_at);
        if retry_interval.is_none() {
            self.counters.events.increment();
        }
        let response = self.settings.script.get_response(attempt_id.attempt_number - 1);
        let protocol = received.request.get_protocol();
        self.log_record(LogRecord::Attempt { received, attempt_id, retry_interval, response });
        (response, (!self.settings.is_quiet).then_some(AttemptToken { key, attempt_id, arrived_at, protocol }))
    }

    fn log_record(&self, record: LogRecord) {
        if !self.settings.is_quiet {
            self.queue.try_push(record);
        }
    }
}

impl RequestHandler for ListenHandler {
    type Token = AttemptToken;

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<AttemptToken> {
        let (response, token) = self.choose_response(received);
        self.counters.record_response(response);
        ResponsePlan { response, keep_alive: true, token, cancellation: None }
    }

    fn handle_response_end(
        &self,
        AttemptToken { key, attempt_id, arrived_at, protocol }: AttemptToken,
        end: AttemptEnd,
    ) {
        self.lock_tracker().record_end(key, attempt_id, end.at);
        match end.reason {
            AttemptEndReason::SenderClosed => {
                self.log_record(LogRecord::SenderClosed { attempt_id, arrived_at, at: end.at, protocol })
            }
            AttemptEndReason::SenderHalfClosed => {
                self.log_record(LogRecord::SenderHalfClosed { attempt_id, at: end.at })
            }
            AttemptEndReason::SharedConnection => {
                self.log_record(LogRecord::SharedConnection { attempt_id, at: end.at })
            }
            AttemptEndReason::Completed | AttemptEndReason::Cancelled => {}
        }
    }

    fn handle_connection_event(&self, at: RunInstant, event: ConnectionEvent) {
        if let ConnectionEvent::Rejected(error) = event {
            self.counters.rejected.increment();
            self.log_record(LogRecord::Rejected { at, error });
        }
    }
}
