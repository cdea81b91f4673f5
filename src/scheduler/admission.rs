//! Chooses the next scenario to trigger. Probes run concurrently only where that has been shown to be safe.

use std::num::NonZeroUsize;
use std::time::Duration;

use hookproof_checks::history::{Coupling, Delivery, History};
use hookproof_checks::scenario::{Scenario, ScenarioKind, ScriptedResponse};
use hookproof_checks::time::RunInstant;

use super::multiplexing::Multiplexing;
use super::requirements::PendingRequirements;
use super::run_state::RunState;

/// On a shared URL a canary follows this many failures, because a circuit breaker may be counting them.
const MAX_CONSECUTIVE_FAULTS: usize = 3;
const MIN_CANARY_INTERVAL: Duration = Duration::from_secs(1);
const MIN_CANARY_RESEND_DELAY: Duration = Duration::from_secs(5);

/// The order in which probes start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StartPriority {
    /// First, because whether it blocks other events decides how the rest run.
    Hang,
    BriefHold,
    Ordinary,
    /// May block a queue, or have the endpoint disabled.
    Endless,
    /// Confirms a finding.
    Isolated,
    /// A 401, 403 or 404, which some producers treat as a 410.
    ClientError,
    /// A 410, which asks for the endpoint to be disabled.
    Gone,
}

impl From<&Scenario> for StartPriority {
    fn from(scenario: &Scenario) -> Self {
        match scenario.script.get_response(0) {
            _ if scenario.kind == ScenarioKind::Isolated => Self::Isolated,
            _ if scenario.script.is_endless() => Self::Endless,
            ScriptedResponse::Status(410) => Self::Gone,
            _ if scenario.may_disable_endpoint() => Self::ClientError,
            ScriptedResponse::Hang => Self::Hang,
            first if first.holds_connection() => Self::BriefHold,
            _ => Self::Ordinary,
        }
    }
}

/// A probe that could crash the producer waits until the others have their verdicts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RiskClass {
    Safe,
    MayCrashProducer,
    MayDisableOnlyEndpoint,
}

enum Admission {
    Allowed,
    Deferred,
    AfterCanary,
}

/// A correct producer may react to these statuses by disabling the endpoint. If that is the only one, the workflows need it first.
pub(super) fn must_follow_workflows(history: &History, scenario: &Scenario) -> bool {
    !history.config.has_per_probe_urls && StartPriority::from(scenario) >= StartPriority::ClientError
}

pub(super) fn choose_scenario(
    state: RunState<'_>,
    requirements: &PendingRequirements,
    needs_canary: bool,
    max_concurrency: Option<NonZeroUsize>,
) -> Option<Scenario> {
    let active = state.list_active_probes();
    let candidate = find_next_scenario(state.history, requirements);
    match candidate.map(|scenario| (scenario, admit_scenario(state, requirements, &active, scenario, max_concurrency)))
    {
        Some((scenario, Admission::Allowed)) => Some(scenario.clone()),
        Some((_, Admission::AfterCanary)) => choose_canary(state, true),
        _ => choose_canary(state, needs_canary || is_periodic_canary_due(state, &active)),
    }
}

/// The queued scenario that starts first.
pub(super) fn find_next_scenario<'r>(history: &History, requirements: &'r PendingRequirements) -> Option<&'r Scenario> {
    let queued = requirements.triggers.iter().map(|(scenario, _)| scenario);
    let multiplexing = Multiplexing::from(history);
    queued.min_by_key(|&scenario| {
        (
            !scenario.is_healthy(),
            classify_risk(history, scenario),
            multiplexing.must_run_alone(scenario),
            StartPriority::from(scenario),
        )
    })
}

/// Sends one canary at a time, and another after a long wait, in case the producer drops events.
pub fn choose_canary(state: RunState<'_>, is_required: bool) -> Option<Scenario> {
    let last_trigger = state.history.deliveries.last().map(|delivery| delivery.triggered_at).unwrap_or_default();
    let is_overdue = state.get_unresponsive_since().is_some_and(|since| {
        let delay = (state.get_latency_threshold() * 3).max(MIN_CANARY_RESEND_DELAY).max((state.now() - since) / 2);
        state.now() - last_trigger.max(since) > delay
    });
    (is_overdue || (is_required && !is_healthy_event_pending(state))).then(Scenario::canary)
}

fn is_healthy_event_pending(state: RunState<'_>) -> bool {
    state.iter_unattempted().any(|(_, delivery, _)| delivery.scenario.is_healthy())
}

fn classify_risk(history: &History, scenario: &Scenario) -> RiskClass {
    if scenario.script.is_risky() {
        RiskClass::MayCrashProducer
    } else if scenario.may_disable_endpoint() && !history.config.has_per_probe_urls {
        RiskClass::MayDisableOnlyEndpoint
    } else {
        RiskClass::Safe
    }
}

fn admit_scenario(
    state: RunState<'_>,
    requirements: &PendingRequirements,
    active: &[&Delivery],
    scenario: &Scenario,
    max_concurrency: Option<NonZeroUsize>,
) -> Admission {
    let history = state.history;
    // Triggers run one at a time, so that many starting commands do not disturb the timing.
    if state.iter_unattempted().any(|(_, _, trigger)| trigger.ended_at.is_none()) {
        return Admission::Deferred;
    }
    if scenario.is_healthy() {
        return if is_healthy_event_pending(state) { Admission::Deferred } else { Admission::Allowed };
    }
    if max_concurrency.is_some_and(|limit| active.len() >= limit.get())
        || conflicts_with_others(state, requirements, active, scenario)
    {
        return Admission::Deferred;
    }
    let Some(latest) = state.iter_fault_probes().next_back() else {
        // A canary that is sent just as the first event arrives waits a poller's whole interval, which sets the baseline.
        let needs_baseline =
            requirements.count_queued_probes() > 1 && !state.has_canary_arrived_since(RunInstant::START);
        return if needs_baseline { Admission::AfterCanary } else { Admission::Allowed };
    };
    let needs_canary = if history.is_serial() {
        !latest.is_acknowledged() || latest.invalidation.is_some()
    } else {
        let unconfirmed =
            state.iter_fault_probes().rev().take_while(|probe| !state.has_canary_arrived_since(probe.triggered_at));
        state.find_initial_hang().is_some_and(|hang| std::ptr::eq(hang, latest))
            || (!history.config.has_per_probe_urls && unconfirmed.count() >= MAX_CONSECUTIVE_FAULTS)
    };
    // The canary shows that the producer has moved on from the latest probe.
    match latest.cancelled_at.or(latest.attempts.first().map(|first| first.arrived_at)) {
        _ if !needs_canary => Admission::Allowed,
        None => Admission::Deferred,
        Some(since) if state.has_canary_arrived_since(since) => Admission::Allowed,
        Some(_) => Admission::AfterCanary,
    }
}

/// Whether `scenario` must wait for a workflow, for a probe that a check awaits, or for an `active` one.
pub(super) fn conflicts_with_others(
    state: RunState<'_>,
    requirements: &PendingRequirements,
    active: &[&Delivery],
    scenario: &Scenario,
) -> bool {
    let (history, priority) = (state.history, StartPriority::from(scenario));
    let is_any_awaited =
        |predicate: &dyn Fn(&Scenario) -> bool| requirements.awaited.keys().any(|&id| predicate(&history[id].scenario));
    let shares_endpoint = priority >= StartPriority::Endless && !history.config.has_per_probe_urls;
    let needs_empty_queue = priority == StartPriority::Isolated || history.coupling == Coupling::SharedRetryQueue;
    let needs_exclusivity = needs_empty_queue || shares_endpoint || history.is_serial();
    let holds_request = |probe: &Delivery| StartPriority::from(&probe.scenario) <= StartPriority::BriefHold;
    let conflicts_with_hold = |probe: &&Delivery| match holds_request(probe) {
        true => probe.attempts.first().is_none_or(|first| first.end.is_none()),
        false => priority <= StartPriority::BriefHold,
    };
    let multiplexing = Multiplexing::from(history);
    let conflicts_on_connection =
        |probe: &&Delivery| multiplexing.must_run_alone(scenario) || multiplexing.must_run_alone(&probe.scenario);
    (must_follow_workflows(history, scenario) && !requirements.workflows.is_empty())
        || (needs_exclusivity && !active.is_empty())
        || active.iter().any(conflicts_on_connection)
        || (multiplexing.must_run_alone(scenario)
            && history.iter_probes().any(|probe| multiplexing.is_stream_held(probe)))
        || (needs_empty_queue && state.is_draining())
        || (history.coupling == Coupling::BlockedByHangs && active.iter().any(conflicts_with_hold))
        || is_any_awaited(&|other| other.kind == ScenarioKind::Isolated)
        || (shares_endpoint && is_any_awaited(&|other| StartPriority::from(other) < priority))
        || (scenario.script.is_risky() && is_any_awaited(&|other| classify_risk(history, other) == RiskClass::Safe))
}

/// While probes run concurrently, periodic canaries detect a queue that has backed up.
fn is_periodic_canary_due(state: RunState<'_>, active: &[&Delivery]) -> bool {
    let history = state.history;
    let ([oldest, _, ..], Some(latest)) = (active, history.deliveries.last()) else { return false };
    // Each canary resets the warp's step size, so they are rarer under `--warp`.
    let share = if history.warp.is_some() { 0.6 } else { 0.25 };
    let interval = MIN_CANARY_INTERVAL
        .max(history.get_baseline_latency() * 2)
        .max((state.now() - oldest.triggered_at).mul_f64(share));
    !history.is_serial() && !history.config.is_command_producer && state.now() - latest.triggered_at > interval
}
