//! Decides which event the user is asked for next. No decision depends on how long the user takes.

use std::num::NonZeroUsize;
use std::time::Duration;

use hookproof_checks::history::{Delivery, DeliveryId, History};
use hookproof_checks::manual::count_deferred_events;
use hookproof_checks::scenario::Scenario;
use hookproof_checks::time::RunInstant;
use hookproof_checks::{Check, Requirement, confirm_termination_under_load};

use super::requirements::{FinishedCheckCache, PendingRequirements};
use super::{RunState, admission, contention, monitor};
use crate::session::{Command, DeliveryStore};

/// Lets an event's duplicates arrive before the next prompt, and a time in whole seconds in the body advance.
const MIN_SERIAL_EVENT_INTERVAL: Duration = Duration::from_secs(1);

/// How a retry is told from a new event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventIdentity {
    /// A retry has been seen to keep its event's id, so probes may overlap.
    StableId,
    /// Events have ids, but no retry has been seen yet.
    UnconfirmedId,
    /// No id is usable, so a request is a retry if its content is the same.
    Content,
}

pub struct ManualScheduler {
    pub checks: Vec<&'static Check>,
    pub max_concurrency: Option<NonZeroUsize>,
}

pub struct ManualDecision {
    pub commands: Vec<Command>,
    pub is_completed: bool,
    /// The events that have been asked for, and those that are known to be needed.
    pub expected_event_count: usize,
    pub requirements: PendingRequirements,
}

impl ManualScheduler {
    pub fn decide_commands(&self, store: &DeliveryStore, identity: EventIdentity) -> ManualDecision {
        let state = RunState::new(store);
        let requirements =
            PendingRequirements::from_checks(&self.checks, state.history, &mut FinishedCheckCache::new());
        let is_completed = state.history.has_attempts() && requirements.is_empty() && !requirements.needs_canary;
        let commands = if is_completed { Vec::new() } else { self.choose_commands(state, &requirements, identity) };
        let expected_event_count = self.count_expected_events(state.history, &requirements);
        ManualDecision { commands, is_completed, expected_event_count, requirements }
    }

    fn choose_commands(
        &self,
        state: RunState<'_>,
        requirements: &PendingRequirements,
        identity: EventIdentity,
    ) -> Vec<Command> {
        let history = state.history;
        let Some((latest_id, latest)) = history.iter_deliveries().next_back() else {
            return vec![Command::Trigger(Scenario::healthy())];
        };
        let mut commands = contention::detect_shared_retry_queue(history);
        commands.extend(monitor::cancel_finished_probes(state, requirements));
        let is_deferred = !commands.is_empty()
            || state.iter_unattempted().next().is_some()
            || (identity != EventIdentity::StableId && !has_settled(state, latest_id))
            || is_request_held(latest);
        if is_deferred {
            return commands;
        }
        let active = state.list_active_probes();
        let is_admitted = |scenario: &&Scenario| {
            self.max_concurrency.is_none_or(|limit| active.len() < limit.get())
                && !admission::conflicts_with_others(state, requirements, &active, scenario)
        };
        let probe = admission::find_next_scenario(history, requirements).filter(is_admitted).cloned();
        let Some(scenario) = probe.or_else(|| requirements.needs_canary.then(Scenario::canary)) else {
            return commands;
        };
        // If the user sends the same content again, that must not count as a late retry.
        if identity == EventIdentity::Content && latest.cancelled_at.is_none() && !latest.is_acknowledged() {
            commands.push(Command::Cancel(latest_id, None));
        }
        commands.push(Command::Trigger(scenario));
        commands
    }

    fn count_expected_events(&self, history: &History, requirements: &PendingRequirements) -> usize {
        let is_unfinished = |check: &&Check| requirements.finished_checks.iter().all(|(other, _)| other.id != check.id);
        let triggered = history.deliveries.iter().map(|delivery| &delivery.scenario);
        let scenarios = triggered.chain(requirements.triggers.iter().map(|(scenario, _)| scenario));
        history.deliveries.len()
            + requirements.triggers.iter().map(|(_, count)| count).sum::<usize>()
            + count_deferred_events(self.checks.iter().copied().filter(is_unfinished), scenarios)
    }
}

/// Whether no further attempt of the delivery is expected, so that the next request can be taken as a new event.
fn has_settled(state: RunState<'_>, id: DeliveryId) -> bool {
    let delivery = &state.history[id];
    let is_retry_awaited = || {
        let (_, requirements) = confirm_termination_under_load(state.history, delivery, RunInstant::START);
        let awaits_delivery =
            |requirement: &_| matches!(requirement, Requirement::Await { delivery, .. } if *delivery == id);
        requirements.iter().any(awaits_delivery) && !requirements.contains(&Requirement::Canary)
    };
    state.get_time_since(delivery.get_attempt_range().from) > MIN_SERIAL_EVENT_INTERVAL
        && (delivery.is_acknowledged() || !is_retry_awaited())
}

/// Without the latency of first attempts, nothing would show that a held request blocks other events.
fn is_request_held(delivery: &Delivery) -> bool {
    let is_held = delivery.attempts.last().is_some_and(|last| last.end.is_none() && last.response.holds_connection());
    is_held && delivery.cancelled_at.is_none()
}
