//! What a driver asks of a session (a [`Command`]), and the I/O that follows from it (a [`Task`]).

use std::time::Duration;

use hookproof_checks::history::{Coupling, DeliveryId, InvalidationReason, SubscriptionCache, WorkflowId};
use hookproof_checks::scenario::{
    Action, CertificateDefect, ConcurrencyClass, Fault, Scenario, TextVariant, UrlVariant,
};

use crate::producer::StopMode;

/// Identifies a subscription, and with it a URL and a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionId(pub usize);

impl SubscriptionId {
    /// The preflight event's subscription, which canaries share.
    pub const FIRST: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActionId {
    pub workflow: WorkflowId,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Trigger(Scenario),
    /// As `Trigger`, at a subscription that exists.
    TriggerAt(Scenario, SubscriptionId),
    /// Stop the delivery's script, and answer 200 from now on.
    Cancel(DeliveryId, Option<InvalidationReason>),
    RecordCoupling(Coupling),
    RecordSubscriptionCache(SubscriptionCache),
    StartWorkflow(&'static str, ConcurrencyClass),
    Execute(WorkflowId, Action),
    EndWorkflow(WorkflowId),
    /// End the workflow and discard its result, so that its check starts it again.
    SupersedeWorkflow(WorkflowId),
}

#[derive(Debug)]
pub enum Task {
    /// Answer the delivery's requests by its script. With `original`, it takes over that delivery's marker.
    Register {
        delivery: DeliveryId,
        scenario: Scenario,
        subscription: SubscriptionId,
        original: Option<DeliveryId>,
    },
    Cancel(DeliveryId),
    /// Create the subscription unless it exists, trigger the event, then poll its status.
    Probe {
        delivery: DeliveryId,
        subscription: SubscriptionId,
        has_edge_case_text: bool,
    },
    /// Record the statements of this delivery or of the idle producer, and inject the fault at its point.
    StartTrace(Option<DeliveryId>, Option<Fault>),
    CancelTrace,
    /// Perform the operation, then send [`super::Observation::ActionEnded`].
    Action(ActionId, Operation),
    /// Perform the operation, which undoes what a workflow that has ended did to the receiver.
    Restore(Operation),
}

/// A workflow's action, with its names resolved to ids.
#[derive(Debug)]
pub enum Operation {
    Subscribe {
        subscription: SubscriptionId,
        topic: SubscriptionId,
        granted_rate: Option<u32>,
        is_ordered: bool,
        url_variant: Option<UrlVariant>,
    },
    Unsubscribe(SubscriptionId),
    /// Trigger each of `deliveries`, `repeat_count` times at once. `copies` are further deliveries of those events.
    Trigger {
        deliveries: Vec<DeliveryId>,
        subscription: SubscriptionId,
        repeat_count: usize,
        copies: Vec<DeliveryId>,
        text: Option<TextVariant>,
    },
    RollBack {
        delivery: DeliveryId,
        subscription: SubscriptionId,
    },
    Rotate(SubscriptionId),
    /// Answer these deliveries with 200 from now on.
    Recover(Vec<DeliveryId>),
    Repeat {
        delivery: DeliveryId,
        subscription: SubscriptionId,
    },
    Replay {
        original: DeliveryId,
        replayed: DeliveryId,
    },
    /// Trigger the delivery, and again if that fails and is safe to repeat.
    TriggerTraced {
        delivery: DeliveryId,
        subscription: SubscriptionId,
    },
    EndFault,
    EndTrace,
    RestartWorkers,
    PollStatus(DeliveryId),
    /// As `PollStatus`, but a final status does not end it.
    WatchStatus(DeliveryId),
    SetPortOpen(bool),
    SetCertificate(Option<CertificateDefect>),
    SetKeepAlive(bool),
    CloseIdleConnections,
    /// Count them after this delay.
    CountConnections(Duration),
    /// Stop the process that sends, and start it again.
    RestartSender(StopMode),
    RestartExited,
    RepeatSetup,
    /// The action needs no I/O, and has this result.
    Complete(Result<(), String>),
}
