//! What the router and the executor report to the store.

use hookproof_checks::history::{
    AttemptEnd, CommandExit, DeliveryId, InjectedFault, ObservationKind, ObservationRecord, ProcessRestart,
    StatementRecord, StatusSample,
};
use hookproof_checks::request::RawRequest;
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::RunInstant;
use tokio::sync::mpsc::UnboundedSender;

use super::command::{ActionId, SubscriptionId};
use crate::clock::Clock;
use crate::receiver::{PartialRequestEvent, RequestError};

pub enum Observation {
    Delivery(DeliveryId, DeliveryUpdate),
    Connected,
    /// A request without a marker, described by its request line and content type.
    UnmarkedRequest(String),
    /// A request that the target's `[filter]` excludes.
    FilteredRequest,
    PartialRequest(PartialRequestEvent),
    /// `delivery` and `subscription` are those that the request's URL names.
    RejectedRequest {
        at: RunInstant,
        error: RequestError,
        delivery: Option<DeliveryId>,
        subscription: Option<SubscriptionId>,
    },
    /// A request without a marker whose body is binary, so that it may carry any event.
    UnreadableRequest(RunInstant),
    /// Acknowledged events were found to be followed by other messages about them.
    FollowUpMessagesDetected,
    Handshake {
        at: RunInstant,
        request: RawRequest,
        granted_rate: Option<u32>,
    },
    ActionEnded {
        action: ActionId,
        at: RunInstant,
        error: Option<String>,
    },
    /// It is stored as it is.
    Record(ObservationRecord),
    ProducerKilled(RunInstant),
    ProducerRestarted(RunInstant),
    /// A process exited after a fault, and has been restarted.
    ProcessExited(ProcessRestart),
    /// A statement ran while this delivery was traced or, without one, while the producer was idle.
    Statement(Option<DeliveryId>, StatementRecord),
}

pub enum DeliveryUpdate {
    /// Its subscription exists, and its trigger starts now.
    TriggerStarted(RunInstant),
    /// Its trigger has returned, or its subscribe step has failed.
    TriggerEnded {
        at: RunInstant,
        error: Option<String>,
        exit: Option<CommandExit>,
    },
    RolledBack {
        error: Option<String>,
    },
    Attempt {
        arrived_at: RunInstant,
        response: ScriptedResponse,
        request: Option<RawRequest>,
        is_batched: bool,
    },
    /// The attempt with this index has ended.
    AttemptEnded(usize, AttemptEnd),
    /// The requests so far were pings ahead of the first attempt.
    PingsDetected,
    FollowUpMessage,
    /// It arrived at a subscription other than its own.
    Misrouted(Option<SubscriptionId>),
    /// It arrived after it was cancelled, and was acknowledged.
    Drained(RunInstant),
    Status(StatusSample),
    /// Its fault has begun, or has ended.
    Fault(Box<InjectedFault>),
}

#[derive(Clone)]
pub(super) struct ObservationSender {
    pub channel: UnboundedSender<Observation>,
    pub clock: Clock,
}

impl ObservationSender {
    /// Sends an observation after which a wait worth measuring may begin.
    pub fn send(&self, observation: Observation) {
        self.clock.mark_activity();
        self.send_quietly(observation);
    }

    /// Sends an observation that need not slow a warped clock down.
    pub fn send_quietly(&self, observation: Observation) {
        // The channel closes only when the run is over.
        let _ = self.channel.send(observation);
    }

    pub fn send_record(&self, kind: ObservationKind) {
        self.send(Observation::Record(ObservationRecord { at: self.clock.now(), kind }));
    }

    pub fn send_update(&self, delivery: DeliveryId, update: DeliveryUpdate) {
        self.send(Observation::Delivery(delivery, update));
    }
}
