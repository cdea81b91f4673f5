//! The records that the queue accepts and returns.

use std::time::Duration;

use serde::de::IntoDeserializer;
use serde::de::value::Error as ValueError;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use crate::columns::{impl_column, impl_from_row};
use crate::signature::Secrets;
use crate::time::Timestamp;

/// The `last_outcome` of a delivery whose subscription was deleted before it finished.
pub const UNSUBSCRIBED: &str = "unsubscribed";

/// Ids are ordered by time, so that inserts append to the last page of each index.
pub fn generate_id(prefix: &str) -> String {
    format!("{prefix}_{}", Uuid::now_v7().simple())
}

pub struct Subscription {
    pub id: String,
    pub url: String,
    pub secret: String,
    pub event_type: String,
    pub is_ordered: bool,
}

pub enum AdminCommand {
    /// Frees the rows whose lease ends by this time.
    Reclaim {
        expired_by: Timestamp,
    },
    Subscribe(Subscription),
    Unsubscribe(String),
    /// Replaces the secret of the subscription `id`. The replaced one also signs until `overlap_ends_at`.
    RotateSecret {
        id: String,
        secret: String,
        overlap_ends_at: Timestamp,
    },
    /// Restarts the retry schedule of the dead delivery with this id, at this time.
    Replay(String, Timestamp),
}

pub struct Event {
    pub id: String,
    pub event_type: String,
    /// JSON text.
    pub data: String,
    pub created_at: Timestamp,
    pub idempotency_key: Option<String>,
}

/// The result for a batch of events, with a receipt for each.
pub enum PublishResult {
    /// At least one event is new.
    New(Vec<Receipt>),
    /// For each event, an earlier one has the same idempotency key and content.
    Duplicate(Vec<Receipt>),
    /// An earlier event has the same idempotency key and different content. Nothing was stored.
    KeyConflict,
}

#[derive(Clone, Serialize)]
pub struct Receipt {
    pub id: String,
    pub deliveries: Vec<NewDelivery>,
}

#[derive(Serialize)]
pub struct Counters {
    subscriptions: i64,
    events: i64,
    pending: i64,
    delivering: i64,
    delivered: i64,
    dead: i64,
}

impl_from_row!(Counters { subscriptions, events, pending, delivering, delivered, dead });

#[derive(Clone, Serialize)]
pub struct NewDelivery {
    pub id: String,
    pub subscription_id: String,
}

impl_from_row!(NewDelivery { id, subscription_id });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Delivering,
    Delivered,
    Dead,
}

impl_column!(Status as String, |name| Ok(Self::deserialize(IntoDeserializer::<ValueError>::into_deserializer(name))?));

#[derive(Serialize)]
pub struct Delivery {
    pub id: String,
    pub event_id: String,
    pub subscription_id: String,
    pub status: Status,
    /// The number of attempts started, including one in flight and excluding interrupted ones. A replay resets it.
    pub attempts: u32,
    pub replays: u32,
    #[serde(serialize_with = "serialize_rfc3339")]
    pub next_attempt_at: Option<Timestamp>,
    pub last_outcome: Option<String>,
}

impl_from_row!(Delivery {
    id, event_id, subscription_id, status, next_attempt_at, last_outcome; attempts, replays
});

fn serialize_rfc3339<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(Timestamp::to_rfc3339).serialize(serializer)
}

pub struct ClaimRequest {
    /// Rows that are due by this time, or whose lease has expired by then, may be claimed.
    pub due_by: Timestamp,
    pub lease: Duration,
    pub limit: usize,
}

pub struct ClaimBatch {
    pub claims: Vec<Claim>,
    /// When the next row is due or the next lease expires.
    pub next_due: Option<Timestamp>,
}

/// A leased delivery, with the data needed for one attempt.
pub struct Claim {
    pub id: String,
    pub lease_token: String,
    pub lease_expires_at: Timestamp,
    /// The number of attempts, including this one.
    pub attempts: u32,
    pub replays: u32,
    /// The delivery's row id, starting at 1.
    pub serial: i64,
    pub next_attempt_at: Timestamp,
    pub subscription_id: String,
    pub subscribed: bool,
    pub is_ordered: bool,
    pub url: String,
    pub secret: String,
    pub previous_secret: Option<String>,
    pub previous_secret_expires_at: Option<Timestamp>,
    pub event_id: String,
    pub event_type: String,
    pub data: String,
    pub created_at: Timestamp,
}

impl_from_row!(Claim {
    id, lease_token, lease_expires_at, serial, next_attempt_at, subscription_id, subscribed, is_ordered, url,
    secret, previous_secret, previous_secret_expires_at, event_id, event_type, data, created_at; attempts, replays
});

impl Claim {
    pub fn get_secrets(&self, now: Timestamp) -> Secrets<'_> {
        let is_in_overlap = self.previous_secret_expires_at.is_some_and(|expires_at| now < expires_at);
        Secrets { current: &self.secret, previous: self.previous_secret.as_deref().filter(|_| is_in_overlap) }
    }

    pub fn build_result(&self, transition: StateTransition, outcome: String) -> AttemptResult {
        let ordered_subscription_id = self.is_ordered.then(|| self.subscription_id.clone());
        AttemptResult {
            id: self.id.clone(),
            lease_token: self.lease_token.clone(),
            ordered_subscription_id,
            transition,
            outcome,
        }
    }
}

#[derive(Clone)]
pub struct AttemptResult {
    pub id: String,
    pub lease_token: String,
    pub ordered_subscription_id: Option<String>,
    pub transition: StateTransition,
    pub outcome: String,
}

#[derive(Clone, Copy)]
pub enum StateTransition {
    Delivered,
    RetryAt(Timestamp),
    /// The rate limit, the descriptor limit or the lease allowed no attempt, so none is counted.
    DeferredUntil(Timestamp),
    Dead,
}
