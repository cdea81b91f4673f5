//! Detects a producer that sends every event twice, whose duplicates would otherwise count as retries.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::{AttemptEndReason, Delivery};
use crate::scenario::{Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::Inconclusive;

/// One duplicate may be at-least-once delivery or a timeout under load, so this many canaries must be duplicated too.
const CANARY_COUNT: usize = 2;
const INTERVAL_TOLERANCE: Duration = Duration::from_millis(250);

/// Returns the delay of the first duplicate, if the healthy event and the canaries were each sent again after a
/// complete 200.
pub fn find_duplicate_delay(context: &CheckContext<'_>) -> Result<Option<Duration>, Inconclusive> {
    let history = context.history;
    let Some((healthy, delay)) = find_duplicated_healthy_event(context) else { return Ok(None) };
    context.add_evidence(healthy);
    for canary in context.get_timed_deliveries(&Scenario::canary(), CANARY_COUNT)? {
        if get_duplicate_delay(canary).is_some() {
            continue;
        }
        let observed_duration = history.get_observed_duration(canary, canary.attempts[0].get_last_activity());
        let may_be_duplicated = canary.attempts.len() == 1 && canary.cancelled_at.is_none();
        if may_be_duplicated && observed_duration < history.add_margin(delay) {
            return Err(context.wait_for(canary, "a duplicate"));
        }
        return Ok(None);
    }
    Ok(Some(delay))
}

/// Gives an error if an attempt that `delivery`'s script counts as a retry may be such a duplicate.
pub fn rule_out_duplicates(context: &CheckContext<'_>, delivery: &Delivery) -> Result<(), Inconclusive> {
    let script = &delivery.scenario.script;
    if script.iter_responses().all(|response| response == ScriptedResponse::OK) {
        return Ok(());
    }
    let Some((_, delay)) = find_duplicated_healthy_event(context) else { return Ok(()) };
    let retry_count =
        script.iter_responses().position(ScriptedResponse::is_success).map_or(usize::MAX, |index| index.max(1));
    let is_near_delay = |interval: Duration| interval.abs_diff(delay) <= delay / 4 + INTERVAL_TOLERANCE;
    // A duplicate may be timed from the first attempt, or follow a whole sequence of retries.
    let mut pairs = delivery.attempts.array_windows().take(retry_count);
    let is_ambiguous = pairs.any(|[previous, attempt]| {
        is_near_delay(attempt.arrived_at - previous.get_last_activity())
            || is_near_delay(attempt.arrived_at - delivery.attempts[0].arrived_at)
    });
    if is_ambiguous && context.query_without_evidence(find_duplicate_delay)?.is_some() {
        return Err(Inconclusive::new(
            format!(
                "a retry can't be distinguished from the duplicate that follows every event after {}",
                DisplayDuration(delay)
            ),
            "Stop the producer from sending acknowledged events twice, or exclude the duplicates with `[filter]`.",
        ));
    }
    Ok(())
}

fn find_duplicated_healthy_event<'h>(context: &CheckContext<'h>) -> Option<(&'h Delivery, Duration)> {
    let healthy = context.history.iter_scenario(&Scenario::healthy()).find(|healthy| !healthy.attempts.is_empty())?;
    Some((healthy, get_duplicate_delay(healthy)?))
}

fn get_duplicate_delay(healthy: &Delivery) -> Option<Duration> {
    let was_abandoned = healthy.attempts.first()?.end.is_some_and(|end| end.reason == AttemptEndReason::SenderClosed);
    healthy.get_interval_after(0).filter(|_| !was_abandoned)
}

#[cfg(test)]
mod tests {
    use crate::core::retries_on_429::CHECK;
    use crate::history::{Delivery, History};
    use crate::registry;
    use crate::scenario::Scenario;
    use crate::testing::*;
    use crate::verdict::Outcome;

    fn build_history(canary_intervals: &[f64], probes: impl IntoIterator<Item = Delivery>) -> History {
        let canary = || build_scenario_delivery(Scenario::canary(), canary_intervals);
        build_run([build_delivery("200", &[0.1]), canary(), canary()].into_iter().chain(probes))
    }

    #[test]
    fn duplicate_of_every_event_is_not_a_retry() {
        let history = build_history(&[0.1], [build_delivery("429,200", &[0.1])]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "duplicate");
        assert_verdict(&CHECK, &build_history(&[0.1], [build_delivery("429,200", &[5.0, 0.1])]), Outcome::Pass, "5 s");
    }

    #[test]
    fn single_duplicate_does_not_hide_a_retry() {
        assert_verdict(&CHECK, &build_history(&[], [build_delivery("429,200", &[0.1])]), Outcome::Pass, "retried");
    }

    #[test]
    fn duplicates_give_one_finding_among_all_checks() {
        let sequences = (0..5).map(|_| build_delivery("500", &[1.0, 2.0, 4.0, 0.1, 1.0, 2.0, 4.0]).with_dead_status());
        let mut history = build_history(
            &[0.1],
            sequences.chain([build_delivery("410,200", &[0.1]), build_delivery("204,200", &[0.1])]),
        );
        history.config.guarantees.schedule = Some([1.0, 2.0, 4.0].map(to_human_duration).into());
        let findings: Vec<_> =
            registry::list_all().filter(|check| check.get_verdict(&history).outcome.is_finding()).collect();
        assert_eq!(Vec::from_iter(findings.iter().map(|check| check.id)), ["idempotency-key"]);
        assert_verdict(findings[0], &history, Outcome::Fail, "every event is sent twice");
    }
}
