//! The actions that a workflow can request, and the workflows that may run concurrently.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CertificateDefect, Fault, Script, TextVariant, UrlVariant};
use crate::history::DeliveryId;
use crate::time::HumanDuration;

/// One step of a workflow. It refers to subscriptions by name, and to deliveries by their index in the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Creates a subscription. It may share another's topic, and its handshake may be granted a rate in requests per
    /// minute.
    Subscribe {
        name: String,
        #[serde(rename = "topic_of")]
        shares_topic_with: Option<String>,
        granted_rate: Option<u32>,
    },
    /// Creates a subscription with a topic of its own and one unusual property.
    SubscribeVariant {
        name: String,
        variant: SubscriptionVariant,
    },
    Unsubscribe {
        name: String,
    },
    /// Triggers `count` events concurrently.
    Send {
        #[serde(rename = "role")]
        label: String,
        #[serde(rename = "to")]
        recipient: String,
        script: Script,
        count: usize,
    },
    /// Triggers one healthy event with this `{{text}}`.
    SendText {
        recipient: String,
        text: TextVariant,
    },
    /// Runs the rollback steps. Their marker is recorded as a delivery, and gets 200.
    RollBack {
        recipient: String,
    },
    /// Runs the rotate steps for this subscription.
    Rotate {
        name: String,
    },
    /// Answers this subscription's deliveries with 200 from now on, and goes on recording their attempts.
    Recover {
        name: String,
    },
    /// Triggers one event, and expects it at each of these subscriptions.
    FanOut {
        #[serde(rename = "role")]
        label: String,
        #[serde(rename = "to")]
        recipients: Vec<(String, Script)>,
    },
    /// Runs one event's trigger twice concurrently.
    Race {
        #[serde(rename = "role")]
        label: String,
        #[serde(rename = "to")]
        recipient: String,
    },
    /// Runs this delivery's trigger again.
    Repeat(DeliveryId),
    /// Runs the replay steps. The replayed event is recorded as a new delivery, and gets 200.
    Replay(DeliveryId),
    /// Polls this delivery's status from now on.
    #[serde(rename = "follow")]
    PollStatus(DeliveryId),
    /// Cancels this delivery's script, so that further attempts get 200.
    #[serde(rename = "release")]
    Cancel(DeliveryId),
    ClosePort,
    OpenPort,
    /// Closes every connection, and presents a certificate with this defect, or the valid one.
    SetCertificate(Option<CertificateDefect>),
    /// Leaves the connection open after each complete response, until the workflow ends.
    KeepConnectionsAlive,
    CloseIdleConnections,
    /// Records the number of open connections after `delay`, which is real time.
    CountConnections {
        label: String,
        delay: HumanDuration,
    },
    /// As `Crash`, but with SIGTERM and a grace period.
    Shutdown,
    /// Starts each process that has exited by itself again, and records that.
    RestartExited {
        label: String,
    },
    RepeatSetup,
    /// Kills the `[[process]]` that holds a request, or else the last one, and starts it again.
    Crash {
        #[serde(rename = "role")]
        label: String,
    },
    /// Triggers one event, records the producer's statements, and injects `fault` when the event reaches its point.
    /// With `idempotent_ingest`, a trigger that fails is repeated.
    Trace {
        label: String,
        recipient: String,
        script: Script,
        fault: Option<Fault>,
    },
    /// Records the statements of the producer while it has no event.
    TraceIdlePeriod,
    /// Ends the trace of this delivery or of the idle period, and a fault that is in progress.
    EndTrace(Option<DeliveryId>),
    /// Ends the fault of this delivery, whose trace goes on.
    EndFault(DeliveryId),
    /// Kills each process that has run a statement or had a fault, and starts it again.
    Restart {
        label: String,
    },
    /// Polls this delivery's status from now on, even after it is final.
    WatchStatus(DeliveryId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SubscriptionVariant {
    /// `{{ordered}}` is true.
    Ordered,
    Url(UrlVariant),
}

/// What a workflow may run concurrently with. Workflows start in this order, after all other probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ConcurrencyClass {
    /// Runs concurrently with other shared workflows, unless deliveries block one another.
    Shared,
    /// Runs beside shared workflows only while each of them just waits.
    BesideIdle,
    #[serde(rename = "alone")]
    Exclusive,
    /// It may leave a backlog.
    #[serde(rename = "flooding")]
    Burst,
    /// It may leave the producer broken.
    Last,
    /// It may get the endpoint disabled, which no restart undoes.
    Final,
}
