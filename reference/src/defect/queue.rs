//! Hooks on the API and the queue.

use std::time::Duration;

use super::set::{Defect, Defects};
use crate::records::{AdminCommand, Event};
use crate::store::Store;

impl Defects {
    pub fn alter_idempotency_key(&self, key: Option<String>) -> Option<String> {
        key.filter(|_| !self.is_enabled(Defect::IgnoresIdempotencyKey))
    }

    pub fn alter_subscribers<'a, T>(&self, subscribers: &'a [T]) -> &'a [T] {
        subscribers.get(..1).filter(|_| self.is_enabled(Defect::FirstSubscriberOnly)).unwrap_or(subscribers)
    }

    pub fn filter_command(&self, command: AdminCommand) -> Option<AdminCommand> {
        Some(command).filter(|command| {
            !(matches!(command, AdminCommand::Unsubscribe(_)) && self.is_enabled(Defect::IgnoresUnsubscribe))
        })
    }

    /// Runs with the `valid_events` that precede an invalid one in a batch.
    pub async fn before_batch_rejection(&self, store: &Store, valid_events: Vec<Event>) {
        if self.is_enabled(Defect::SendsBeforeCommit) {
            let _ = store.publish(valid_events).await;
        }
    }

    pub fn alter_drain_timeout(&self, drain_timeout: Duration) -> Duration {
        if self.is_enabled(Defect::DropsOnShutdown) { Duration::ZERO } else { drain_timeout }
    }

    pub fn alter_lease(&self, lease: Duration) -> Duration {
        if self.is_enabled(Defect::NeverReclaims) {
            return Duration::from_hours(365 * 24);
        }
        // An expired lease causes a retry, which would mask the missing deadline.
        if self.is_enabled(Defect::NoBodyDeadline) { lease * 2 } else { lease }
    }
}
