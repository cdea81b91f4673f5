//! The defects, and the set of them that a policy enables.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use tokio::sync::watch;

use super::subscription::SubscriptionState;
use crate::time::Timestamp;

/// The event id of each delivery in flight, by `Claim::serial`.
type InFlightQueue = watch::Sender<BTreeMap<i64, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Defect {
    Unsigned,
    #[serde(rename = "signs-other-bytes")]
    ReformatsAfterSigning,
    TimestampUnsigned,
    EventWithoutSource,
    NewIdEachAttempt,
    /// Only a 503, because other checks need a retried 500 as their control.
    #[serde(rename = "drops-5xx")]
    Drops5xx,
    /// Only without `Retry-After`, so that the check for that header can still be evaluated.
    #[serde(rename = "drops-429")]
    Drops429,
    #[serde(rename = "retries-410")]
    Retries410,
    DropsResets,
    #[serde(rename = "trusts-status-line")]
    AcceptsTruncatedResponse,
    NoBackoff,
    IgnoresRetryAfter,
    NoJitter,
    #[serde(rename = "never-gives-up")]
    RetriesForever,
    DropsTimeouts,
    #[serde(rename = "retries-204")]
    Retries204,
    EscapesAfterSigning,
    LateRetriesUnsigned,
    StaleTimestamp,
    FollowsRedirects,
    #[serde(rename = "fans-out-in-turn")]
    FansOutSerially,
    NoBodyDeadline,
    #[serde(rename = "chokes-on-nul")]
    FailsOnNulByte,
    ReadsWholeResponse,
    RetryAfterSecondsOnly,
    DropsCloses,
    DropsRefused,
    #[serde(rename = "resends-slow-answers")]
    RetriesSlowResponses,
    #[serde(rename = "one-retry-short")]
    OmitsLastRetry,
    WrongHost,
    IgnoresAllowedRate,
    IgnoresIdempotencyKey,
    FirstSubscriberOnly,
    ReplaysUnderNewId,
    NeverReclaims,
    IgnoresUnsubscribe,
    IgnoresRateLimit,
    DropsOneInAThousand,
    CommitsEventFirst,
    DropsOnDisconnect,
    AcceptsWithoutStoring,
    ClaimsWithoutLock,
    CompletesWithoutToken,
    UnescapedJson,
    DropsUrlQuery,
    SendsSecret,
    SkipsTlsVerification,
    ForwardsCredentials,
    GuardLiteralOnly,
    #[serde(rename = "drops-408")]
    Drops408,
    LeaksConnections,
    DropsBacklog,
    ExitsOnReset,
    DropsOnShutdown,
    StaleSecret,
    UnorderedRetries,
    SendsBeforeCommit,
    DropsGoaway,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<Defect>")]
pub struct Defects {
    pub(super) enabled: Arc<[Defect]>,
    /// The state of `fans-out-in-turn`.
    pub(super) in_flight: Arc<InFlightQueue>,
    /// The state of `stale-secret` and `drops-backlog`, by subscription id.
    pub(super) subscription_states: Arc<Mutex<HashMap<String, SubscriptionState>>>,
    /// `commits-event-first` takes the events created since then for this process's own.
    pub(super) loaded_at: Timestamp,
}

impl Default for Defects {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<Defect>> for Defects {
    fn from(defects: Vec<Defect>) -> Self {
        Self {
            enabled: defects.into(),
            in_flight: Arc::default(),
            subscription_states: Arc::default(),
            loaded_at: Timestamp::now(),
        }
    }
}

impl Defects {
    pub(super) fn is_enabled(&self, defect: Defect) -> bool {
        self.enabled.contains(&defect)
    }
}
