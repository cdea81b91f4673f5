//! Classifies an accepted event that the receiver has not acknowledged.

use std::collections::HashMap;

use hookproof_checks::history::{Delivery, DeliveryStatus, History, StatusSample};
use hookproof_checks::time::{DisplayDuration, RunInstant, TimeRange};
use hookproof_checks::{Inconclusive, Requirement, TerminationEvidence, confirm_termination_under_load};

use super::event_store::{EventId, EventStore};
use super::subscriptions::SubscriptionLayout;

pub enum EventOutcome {
    /// The producer reports that it gave up.
    DeadLettered(TerminationEvidence),
    Lost(TerminationEvidence),
    Undecided(Inconclusive),
}

/// The outcome as far as it is known, and the control events that would decide it.
pub fn classify_event(history: &History, events: &EventStore, event: &Delivery) -> (EventOutcome, Vec<Requirement>) {
    use TerminationEvidence::{Exit, Status};
    let (termination, requirements) = confirm_termination_under_load(history, event, get_idle_start(history, events));
    let outcome = match termination {
        Ok(evidence @ (Status { state: DeliveryStatus::Dead, .. } | Exit { code: ..=-1 | 1.. })) => {
            EventOutcome::DeadLettered(evidence)
        }
        Ok(evidence @ Status { .. }) => EventOutcome::Lost(evidence),
        Ok(_) if let Some(failure) = history.get_warp_failure() => {
            EventOutcome::Undecided(Inconclusive::new(format!("the warp was disabled: {failure}"), failure.get_hint()))
        }
        Ok(evidence) => confirm_loss(history, events, event, &evidence)
            .map_or_else(EventOutcome::Undecided, |()| EventOutcome::Lost(evidence)),
        Err(inconclusive) => EventOutcome::Undecided(inconclusive),
    };
    (outcome, requirements)
}

/// On ordered subscriptions, an event without an attempt may be queued behind an undecided one, and is then not lost.
pub fn revise_blocked_outcomes(outcomes: &mut [(EventId, &Delivery, EventOutcome)], layout: SubscriptionLayout) {
    let mut undecided_by_subscription = HashMap::new();
    for (event, _, outcome) in outcomes.iter() {
        if let EventOutcome::Undecided(inconclusive) = outcome {
            undecided_by_subscription.entry(layout.get_index(*event)).or_insert_with(|| inconclusive.clone());
        }
    }
    for (event, delivery, outcome) in outcomes {
        if let Some(undecided) = undecided_by_subscription.get(&layout.get_index(*event))
            && delivery.attempts.is_empty()
            && matches!(outcome, EventOutcome::Lost(evidence) if !matches!(evidence, TerminationEvidence::Status { .. }))
        {
            let reason = "it may be queued behind an undecided event of its subscription".into();
            *outcome = EventOutcome::Undecided(Inconclusive { reason, ..undecided.clone() });
        }
    }
}

/// When the producer was last seen to have work in progress.
fn get_idle_start(history: &History, events: &EventStore) -> RunInstant {
    // An attempt in flight at a kill cannot be retried before the guaranteed timeout has elapsed since the restart.
    let timeout = history.config.guarantees.timeout.map(|timeout| timeout.0).unwrap_or_default();
    let recovered_at = events.last_restart.map(|restart| restart + timeout).unwrap_or_default();
    events.last_attempt_at.max(events.last_accepted_at).max(recovered_at)
}

/// Rules out that an event with no further attempt is dead-lettered, or is only waiting for a lease to expire.
fn confirm_loss(
    history: &History,
    events: &EventStore,
    event: &Delivery,
    evidence: &TerminationEvidence,
) -> Result<(), Inconclusive> {
    // A lease may outlast the longest retry interval.
    let may_be_leased = match (evidence, history.config.guarantees.lease) {
        (TerminationEvidence::Guarantee { idle_period, .. }, Some(lease)) => {
            let duration = *idle_period + lease.0.mul_f64(1.25);
            if history.get_observed_duration(event, get_idle_start(history, events)) < duration {
                return Err(create_pending(format!("it may be leased for up to {}", DisplayDuration(lease.0))));
            }
            false
        }
        (evidence, _) => matches!(evidence, TerminationEvidence::Guarantee { .. }),
    };
    match event.status_samples.last() {
        Some(sample) if sample.status == DeliveryStatus::Unreadable => confirm_missing_record(events, event, sample),
        Some(sample) if sample.status == DeliveryStatus::Pending && may_be_leased => {
            wait_for_pending_status(history, event, sample, get_idle_start(history, events))
        }
        None if history.config.has_status => Err(create_pending("its status has not been read yet".into())),
        None if may_be_leased => wait_for_lease(history, event, events.last_restart),
        _ => Ok(()),
    }
}

fn create_pending(reason: String) -> Inconclusive {
    Inconclusive { is_pending: true, ..Inconclusive::new(reason, "Let the soak run to its end.") }
}

/// An unreadable status means that the producer has no record only if that repeats, and a control's status is readable.
fn confirm_missing_record(events: &EventStore, event: &Delivery, sample: &StatusSample) -> Result<(), Inconclusive> {
    let reason = format!("its status could not be read: {}", sample.value);
    let is_repeated =
        matches!(&event.status_samples[..], [.., previous, _] if previous.status == DeliveryStatus::Unreadable);
    match events.control_status.as_ref().filter(|control| is_repeated && control.requested_at >= sample.requested_at) {
        Some(control) if control.status == DeliveryStatus::Unreadable => {
            Err(Inconclusive::new(reason, "Fix the `[status]` step, and run the soak again."))
        }
        Some(_) => Ok(()),
        None => Err(create_pending(reason)),
    }
}

fn wait_for_pending_status(
    history: &History,
    event: &Delivery,
    sample: &StatusSample,
    idle_start: RunInstant,
) -> Result<(), Inconclusive> {
    let idle_timeout = history.config.idle_timeout;
    let is_pending = history.get_observed_duration(event, idle_start) < idle_timeout.duration;
    if idle_timeout.is_explicit && !is_pending {
        return Ok(());
    }
    let reason = format!("its status is still \"{}\"", sample.value);
    Err(Inconclusive {
        is_pending,
        ..Inconclusive::new(reason, "Give a `--patience` that is longer than the producer's lease.")
    })
}

/// Without the guarantee `lease`, a killed worker's lease is given the whole idle timeout, as in `survives-crash`.
fn wait_for_lease(history: &History, event: &Delivery, last_restart: Option<RunInstant>) -> Result<(), Inconclusive> {
    let last_activity = event.attempts.last().map_or(event.triggered_at, |attempt| attempt.arrived_at);
    let timeout = history.config.idle_timeout.duration;
    match last_restart.filter(|restart| last_activity <= *restart) {
        Some(from) if history.get_unstalled_duration(TimeRange { from, to: history.observed_until }) < timeout => Err(
            create_pending(format!("it may be leased to the killed process for up to {}", DisplayDuration(timeout))),
        ),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use DeliveryStatus::{Dead, Delivered, Pending, Unreadable};
    use hookproof_checks::history::Attempt;
    use hookproof_checks::scenario::{Scenario, ScriptedResponse};
    use hookproof_checks::time::HumanDuration;

    use super::*;

    fn at(seconds: u64) -> RunInstant {
        RunInstant::from_elapsed(Duration::from_secs(seconds))
    }

    fn build_sample(status: DeliveryStatus, seconds: u64) -> StatusSample {
        StatusSample { requested_at: at(seconds), responded_at: at(seconds), status, value: "401 Unauthorized".into() }
    }

    /// A guaranteed retry interval of 4 s, and a canary at 30 s.
    fn build_history(observed_seconds: u64) -> History {
        let mut canary = Delivery::new(Scenario::canary(), String::new(), at(30));
        canary.record_attempt(Attempt { arrived_at: at(30), response: ScriptedResponse::OK, end: None, request: None });
        let mut history =
            History { deliveries: vec![canary], observed_until: at(observed_seconds), ..History::default() };
        history.config.guarantees.max_retry_interval = Some(HumanDuration(Duration::from_secs(4)));
        history
    }

    fn build_store(last_attempt_seconds: u64) -> EventStore {
        let mut events = EventStore::default();
        events.last_attempt_at = at(last_attempt_seconds);
        events
    }

    /// Classifies an event that had no attempt, and these statuses at 1 s.
    fn classify(history: &History, events: &EventStore, statuses: &[DeliveryStatus]) -> &'static str {
        let status_samples = statuses.iter().map(|&status| build_sample(status, 1)).collect();
        let event = Delivery { status_samples, ..Delivery::new(Scenario::one_500(), String::new(), at(0)) };
        match classify_event(history, events, &event).0 {
            EventOutcome::DeadLettered(_) => "dead",
            EventOutcome::Lost(_) => "lost",
            EventOutcome::Undecided(Inconclusive { is_pending: true, .. }) => "pending",
            EventOutcome::Undecided(_) => "undecided",
        }
    }

    #[test]
    fn final_status_decides_and_an_idle_period_alone_does_not() {
        let history = History { observed_until: at(1_000), ..History::default() };
        let outcomes = [&[Delivered][..], &[Dead], &[]].map(|statuses| classify(&history, &build_store(0), statuses));
        assert_eq!(outcomes, ["lost", "dead", "undecided"]);
    }

    #[test]
    fn guarantee_counts_from_the_end_of_the_backlog() {
        assert_eq!(
            [20, 29].map(|seconds| classify(&build_history(31), &build_store(seconds), &[])),
            ["lost", "pending"]
        );
    }

    #[test]
    fn pending_event_is_lost_only_after_an_explicit_idle_timeout() {
        assert_eq!(classify(&build_history(31), &build_store(20), &[Pending]), "pending");
        let mut history = build_history(200);
        assert_eq!(classify(&history, &build_store(20), &[Pending]), "undecided");
        history.config.idle_timeout.is_explicit = true;
        assert_eq!(classify(&history, &build_store(20), &[Pending]), "lost");
    }

    #[test]
    fn event_from_before_a_kill_is_given_the_idle_timeout() {
        let mut events = build_store(0);
        events.last_restart = Some(at(2));
        assert_eq!(
            [31, 121, 122].map(|seconds| classify(&build_history(seconds), &events, &[])),
            ["pending", "pending", "lost"]
        );
    }

    #[test]
    fn event_behind_a_leased_one_is_lost_only_on_another_subscription() {
        let (history, mut events) = (build_history(31), build_store(0));
        events.last_restart = Some(at(2));
        let deliveries = [0, 3, 3].map(|seconds| Delivery::new(Scenario::one_500(), String::new(), at(seconds)));
        let mut outcomes = [0, 1, 2]
            .map(|index| (EventId(index), &deliveries[index], classify_event(&history, &events, &deliveries[index]).0));
        revise_blocked_outcomes(
            &mut outcomes,
            SubscriptionLayout { count: 2.try_into().unwrap(), requests_ordering: true },
        );
        assert_eq!(outcomes.map(|(.., outcome)| matches!(outcome, EventOutcome::Lost(_))), [false, true, false]);
    }

    #[test]
    fn unreadable_status_is_a_loss_only_if_the_step_works_for_a_control() {
        for (statuses, control_status, expected) in [
            (&[Unreadable, Unreadable][..], Some(Delivered), "lost"),
            (&[Unreadable, Unreadable], Some(Unreadable), "undecided"),
            (&[Unreadable, Unreadable], None, "pending"),
            (&[Pending, Unreadable], Some(Delivered), "pending"),
            (&[], Some(Delivered), "pending"),
        ] {
            let (mut history, mut events) = (build_history(31), build_store(0));
            history.config.has_status = true;
            events.control_status = control_status.map(|status| build_sample(status, 31));
            assert_eq!(classify(&history, &events, statuses), expected, "{statuses:?} {control_status:?}");
        }
    }
}
