//! The subscriptions of a run, and the choice of one for each probe.

use std::collections::VecDeque;

use hookproof_checks::history::{DeliveryId, History, WorkflowId};
use hookproof_checks::scenario::{Scenario, ScenarioKind};

use super::command::SubscriptionId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionPolicy {
    PerProbe,
    Shared,
}

pub(super) struct SubscriptionTable {
    policy: SubscriptionPolicy,
    /// Indexed by [`SubscriptionId`].
    entries: Vec<Entry>,
    /// Absent after a restart of a producer that may have forgotten it.
    canary_subscription: Option<SubscriptionId>,
    /// Created in advance, and not yet used by a probe.
    spares: VecDeque<SubscriptionId>,
    /// An attempt to create spares has failed, so it is not repeated.
    has_failed_spares: bool,
}

#[derive(Default)]
struct Entry {
    /// The workflow that created it, and the name that it has there.
    name: Option<(WorkflowId, String)>,
    has_url_variant: bool,
    deliveries: Vec<DeliveryId>,
    /// Another subscription's event arrived here, so the producer has it in its list.
    is_known_to_producer: bool,
}

impl SubscriptionTable {
    pub fn new(policy: SubscriptionPolicy) -> Self {
        Self {
            policy,
            entries: Vec::new(),
            canary_subscription: Some(SubscriptionId::FIRST),
            spares: VecDeque::new(),
            has_failed_spares: false,
        }
    }

    /// Returns the subscription for a probe of `scenario`, which is a new one unless it must be shared.
    pub fn choose_for_probe(&mut self, scenario: &Scenario, history: &History) -> SubscriptionId {
        let is_shared = self.policy == SubscriptionPolicy::Shared;
        if scenario.kind == ScenarioKind::Canary && !is_shared && !self.entries.is_empty() {
            let subscription = self.canary_subscription.unwrap_or_else(|| self.add_unassigned());
            return *self.canary_subscription.insert(subscription);
        }
        // A producer that caches its subscriptions misses a new one's first event, and would miss the next new one's too.
        let is_reusable = |entry: &Entry| {
            let has_lost_probe = matches!(entry.deliveries[..], [only] if history[only].was_lost());
            entry.name.is_none() && entry.is_known_to_producer && has_lost_probe
        };
        let existing = self.entries.iter().position(|entry| is_shared || is_reusable(entry));
        existing.map(SubscriptionId).or_else(|| self.spares.pop_front()).unwrap_or_else(|| self.add_unassigned())
    }

    pub fn add_unassigned(&mut self) -> SubscriptionId {
        self.add_entry(Entry::default())
    }

    /// `is_complete` is false if fewer were created than requested, or if the producer was not seen to know them.
    pub fn add_spares(&mut self, spares: Vec<SubscriptionId>, is_complete: bool) {
        self.spares.extend(spares);
        self.has_failed_spares = !is_complete;
    }

    pub fn needs_spares(&self) -> bool {
        self.spares.is_empty() && !self.has_failed_spares
    }

    /// Gives the next canary a new subscription.
    pub fn forget_canary_subscription(&mut self) {
        self.canary_subscription = None;
    }

    pub fn add_named(&mut self, workflow: WorkflowId, name: &str, has_url_variant: bool) -> SubscriptionId {
        self.add_entry(Entry { name: Some((workflow, name.to_owned())), has_url_variant, ..Entry::default() })
    }

    pub fn find_named(&self, workflow: WorkflowId, name: &str) -> Option<SubscriptionId> {
        let has_name = |entry: &Entry| entry.name.as_ref().is_some_and(|own| own.0 == workflow && own.1 == name);
        self.entries.iter().position(has_name).map(SubscriptionId)
    }

    pub fn add_delivery(&mut self, subscription: SubscriptionId, delivery: DeliveryId) {
        self.entries[subscription.0].deliveries.push(delivery);
    }

    /// Empty for an id that a request names, but the run lacks.
    pub fn list_deliveries(&self, subscription: SubscriptionId) -> &[DeliveryId] {
        self.entries.get(subscription.0).map_or(&[], |entry| &entry.deliveries)
    }

    pub fn has_url_variant(&self, subscription: SubscriptionId) -> bool {
        self.entries[subscription.0].has_url_variant
    }

    pub fn is_known_to_producer(&self, subscription: SubscriptionId) -> bool {
        self.entries.get(subscription.0).is_some_and(|entry| entry.is_known_to_producer)
    }

    /// Records that another subscription's event arrived at `subscription`, and returns whether that shows a broadcast.
    /// A workflow's subscriptions share topics on purpose.
    pub fn record_misrouted_event(&mut self, subscription: SubscriptionId) -> bool {
        let entry = self.entries.get_mut(subscription.0).filter(|entry| entry.name.is_none());
        entry.map(|entry| entry.is_known_to_producer = true).is_some()
    }

    fn add_entry(&mut self, entry: Entry) -> SubscriptionId {
        self.entries.push(entry);
        SubscriptionId(self.entries.len() - 1)
    }
}
