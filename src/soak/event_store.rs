//! The state of each event of a soak. Its attempts are stored only until it is acknowledged.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hookproof_checks::history::{Attempt, AttemptEnd, CommandExit, Delivery, DeliveryId, StatusSample};
use hookproof_checks::scenario::{Scenario, ScenarioKind, ScriptedResponse};
use hookproof_checks::time::RunInstant;

use super::faults::{FaultGenerator, MAX_FAULT_COUNT};
use crate::producer::{Scope, TriggerResult};
use crate::session::SubscriptionId;

/// The delivery ids below this are those of control and warm-up events.
pub const FIRST_DELIVERY_ID: usize = 10_000_000;
/// A marker has eight digits.
pub const MAX_TRIGGER_COUNT: usize = 90_000_000;
const MAX_COUNTEREXAMPLE_COUNT: usize = 32;

/// Counts the triggers of a soak from 0, those that failed included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId(pub usize);

impl EventId {
    /// Returns `None` for a control event.
    pub fn from_delivery(delivery: DeliveryId) -> Option<Self> {
        delivery.0.checked_sub(FIRST_DELIVERY_ID).map(Self)
    }

    pub fn to_delivery(self) -> DeliveryId {
        DeliveryId(FIRST_DELIVERY_ID + self.0)
    }
}

pub struct SharedEventStore(Mutex<EventStore>);

impl SharedEventStore {
    pub fn new(faults: FaultGenerator) -> Self {
        Self(Mutex::new(EventStore { faults, ..EventStore::default() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, EventStore> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct EventStore {
    faults: FaultGenerator,
    /// Indexed by [`EventId`].
    pub records: Vec<EventRecord>,
    /// The events that are being triggered or were accepted, and are not acknowledged yet.
    pub pending: BTreeMap<EventId, PendingEvent>,
    /// How many of `pending` have had no attempt.
    pub unattempted_count: usize,
    pub accepted_count: usize,
    /// How many accepted events were acknowledged.
    pub delivered_count: usize,
    pub fault_count: usize,
    pub failed_trigger_count: usize,
    pub last_trigger_error: Option<String>,
    pub last_attempt_at: RunInstant,
    pub last_accepted_at: RunInstant,
    pub kills: Vec<RunInstant>,
    pub resets: Vec<RunInstant>,
    /// The end of the latest kill or reset, since which a lease may be running.
    pub last_restart: Option<RunInstant>,
    /// Why triggering ended before all events were accepted.
    pub abort_message: Option<String>,
    /// The status of a control event, which is read only while another event's is unreadable.
    pub control_status: Option<StatusSample>,
    /// An event has arrived as more than a GET without a body, so such requests are pings.
    pub sends_payloads: bool,
    /// The subscriptions at which a warm-up event has arrived.
    pub warm_subscriptions: HashSet<SubscriptionId>,
    pub peak_connection_count: usize,
    /// Events that were attempted after a final status or an exit.
    contradictions: Vec<Delivery>,
    contradiction_count: usize,
    max_retry_interval: Duration,
    /// The event that showed `max_retry_interval`, until it is taken.
    slowest_event: Option<Delivery>,
}

#[derive(Clone, Copy, Default)]
pub struct EventRecord {
    /// When it should have been triggered.
    pub scheduled_at: RunInstant,
    pub accepted_at: Option<RunInstant>,
    pub acknowledged_at: Option<RunInstant>,
    /// How many requests carried it after `acknowledged_at`.
    pub duplicate_count: u32,
    /// How many events had been accepted before its trigger started.
    pub predecessor_count: u32,
    /// How many events had been accepted before it was.
    pub acceptance_index: u32,
}

pub struct PendingEvent {
    pub delivery: Delivery,
    /// What the status step needs, once the event is accepted.
    pub scope: Option<Scope>,
}

impl EventStore {
    /// Adds an event that is about to be triggered.
    pub fn add_event(&mut self, scheduled_at: RunInstant) -> EventId {
        let event = EventId(self.records.len());
        self.records.push(EventRecord {
            scheduled_at,
            predecessor_count: self.accepted_count as u32,
            ..EventRecord::default()
        });
        // With this kind it is never taken for a healthy event, nor for the control event of the same script.
        let scenario = Scenario { script: self.faults.generate_script(event.0), kind: ScenarioKind::Control };
        self.pending.insert(
            event,
            PendingEvent { delivery: Delivery::new(scenario, String::new(), scheduled_at), scope: None },
        );
        self.unattempted_count += 1;
        event
    }

    /// Returns whether the producer accepted the event.
    pub fn record_trigger_result(&mut self, event: EventId, at: RunInstant, result: TriggerResult) -> bool {
        let was_attempted = self.pending.get(&event).is_none_or(|pending| !pending.delivery.attempts.is_empty());
        // A `delivers` command that sent the event had accepted it, whatever its exit code.
        let was_sent_by_command = was_attempted && result.exit.is_some() && result.outcome.is_ok();
        if let Some(error) = result.describe_failure().filter(|_| !was_sent_by_command) {
            self.pending.remove(&event);
            self.unattempted_count -= usize::from(!was_attempted);
            self.failed_trigger_count += 1;
            self.last_trigger_error = Some(error);
            return false;
        }
        self.records[event.0].accepted_at = Some(at);
        self.records[event.0].acceptance_index = self.accepted_count as u32;
        self.accepted_count += 1;
        self.last_accepted_at = self.last_accepted_at.max(at);
        match self.pending.get_mut(&event) {
            Some(pending) => {
                pending.delivery.exit = result.exit.map(|code| CommandExit { at, code });
                pending.scope = Some(result.scope);
            }
            None => self.delivered_count += 1,
        }
        true
    }

    /// The events of a batch share the response, so it is a fault only while each of them may get another.
    pub fn choose_response(&self, events: &[EventId]) -> ScriptedResponse {
        let deliveries = || events.iter().filter_map(|event| Some(&self.pending.get(event)?.delivery));
        let mut responses =
            deliveries().map(|delivery| delivery.scenario.script.get_response(delivery.count_attempts()));
        let may_fail = deliveries().all(|delivery| delivery.count_attempts() < MAX_FAULT_COUNT);
        let is_allowed =
            |response: &ScriptedResponse| *response != ScriptedResponse::OK && (may_fail || response.is_success());
        responses.find(is_allowed).unwrap_or(ScriptedResponse::OK)
    }

    /// Returns the attempt's index if the event is still pending after it.
    pub fn record_attempt(
        &mut self,
        event: EventId,
        arrived_at: RunInstant,
        response: ScriptedResponse,
    ) -> Option<usize> {
        let Some(PendingEvent { delivery, .. }) = self.pending.get_mut(&event) else {
            let record = self.records.get_mut(event.0)?;
            match record.acknowledged_at {
                Some(_) => record.duplicate_count = record.duplicate_count.saturating_add(1),
                None => record.acknowledged_at = response.is_success().then_some(arrived_at),
            }
            return None;
        };
        delivery.record_attempt(Attempt { arrived_at, response, end: None, request: None });
        let attempt_index = delivery.attempts.len() - 1;
        self.unattempted_count -= usize::from(attempt_index == 0);
        self.last_attempt_at = self.last_attempt_at.max(arrived_at);
        self.store_if_counterexample(event);
        if !response.is_success() {
            self.fault_count += 1;
            return Some(attempt_index);
        }
        self.pending.remove(&event);
        let record = &mut self.records[event.0];
        record.acknowledged_at = Some(arrived_at);
        self.delivered_count += usize::from(record.accepted_at.is_some());
        None
    }

    pub fn record_attempt_end(&mut self, event: EventId, attempt_index: usize, end: AttemptEnd) {
        if let Some(attempt) =
            self.pending.get_mut(&event).and_then(|pending| pending.delivery.attempts.get_mut(attempt_index))
        {
            attempt.end = Some(end);
        }
    }

    /// The events since the last call whose retry came late, or after the event was reported to have ended.
    pub fn take_counterexamples(&mut self) -> Vec<Delivery> {
        self.contradictions.drain(..).chain(self.slowest_event.take()).collect()
    }

    fn store_if_counterexample(&mut self, event: EventId) {
        let Some(PendingEvent { delivery, .. }) = self.pending.get(&event) else { return };
        let had_ended =
            delivery.exit.is_some() || delivery.status_samples.iter().any(|sample| sample.status.is_final());
        if had_ended && self.contradiction_count < MAX_COUNTEREXAMPLE_COUNT {
            self.contradiction_count += 1;
            self.contradictions.push(delivery.clone());
        }
        let [.., failed, retry] = &delivery.attempts[..] else { return };
        let interval = retry.arrived_at - failed.get_last_activity();
        if failed.response.is_error_status() && interval > self.max_retry_interval {
            (self.max_retry_interval, self.slowest_event) = (interval, Some(delivery.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the request was acknowledged.
    fn receive_request(store: &mut EventStore, numbers: &[usize]) -> bool {
        let events: Vec<_> = numbers.iter().copied().map(EventId).collect();
        let response = store.choose_response(&events);
        events.iter().for_each(|&event| _ = store.record_attempt(event, RunInstant::START, response));
        response.is_success()
    }

    #[test]
    fn batch_never_gives_an_event_a_third_fault() {
        let mut store =
            EventStore { faults: FaultGenerator { seed: 1, rate: 1.0, response_delay: None }, ..EventStore::default() };
        (0..3).for_each(|_| _ = store.add_event(RunInstant::START));
        let acknowledged = [&[0][..], &[0, 1], &[0, 1, 2], &[2]].map(|events| receive_request(&mut store, events));
        assert_eq!(acknowledged, [false, false, true, true]);
        assert_eq!(Vec::from_iter(store.records.iter().map(|record| record.duplicate_count)), [0, 0, 1]);
        assert!(store.pending.is_empty());
    }

    #[test]
    fn acknowledged_event_takes_at_most_64_bytes() {
        assert!(size_of::<EventRecord>() <= 64);
    }
}
