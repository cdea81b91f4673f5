//! Hooks that keep state for each subscription.

use std::sync::PoisonError;

use super::set::{Defect, Defects};
use crate::outcome::Disposition;
use crate::records::Claim;

/// More than the attempts of one delivery, so that only an outage reaches it.
const MAX_CONSECUTIVE_FAILURES: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct SubscriptionState {
    cached_secret: Option<String>,
    consecutive_failure_count: u32,
}

impl Defects {
    pub fn alter_claim(&self, mut claim: Claim) -> Claim {
        if self.is_enabled(Defect::StaleSecret) {
            claim.secret =
                self.update_state(&claim, |state| state.cached_secret.get_or_insert(claim.secret.clone()).clone());
            claim.previous_secret = None;
        }
        if self.is_enabled(Defect::DropsBacklog) {
            claim.subscribed &=
                self.update_state(&claim, |state| state.consecutive_failure_count < MAX_CONSECUTIVE_FAILURES);
        }
        claim
    }

    /// Runs after each attempt.
    pub fn record_disposition(&self, claim: &Claim, disposition: Disposition) {
        if self.is_enabled(Defect::DropsBacklog) {
            self.update_state(claim, |SubscriptionState { consecutive_failure_count: count, .. }| {
                if *count < MAX_CONSECUTIVE_FAILURES {
                    *count = if disposition == Disposition::Retry { *count + 1 } else { 0 };
                }
            });
        }
    }

    fn update_state<T>(&self, claim: &Claim, update: impl FnOnce(&mut SubscriptionState) -> T) -> T {
        let mut states = self.subscription_states.lock().unwrap_or_else(PoisonError::into_inner);
        update(states.entry(claim.subscription_id.clone()).or_default())
    }
}
