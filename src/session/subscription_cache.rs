//! Detects a producer that caches its subscriptions, and creates the probes' subscriptions in advance for it.
//!
//! Such a producer misses the first events of a new subscription, and each probe has a new one.

use std::time::Duration;

use hookproof_checks::history::{DeliveryId, InvalidationReason, SubscriptionCache};
use hookproof_checks::scenario::Scenario;

use super::command::{Command, SubscriptionId};
use super::lifecycle::Session;
use crate::producer::Routing;
use crate::progress::Progress;

/// Longer than most pollers take to send an event.
const MIN_RESEND_INTERVAL: Duration = Duration::from_secs(5);
/// How long after a later event an earlier one may still arrive, beyond twice the usual latency.
const REORDERING_MARGIN: Duration = Duration::from_secs(2);
/// For the probes that a check requires only once it has seen the first ones.
const EXTRA_SPARE_COUNT: usize = 12;

/// The interval at which the preflight repeats its event, because the first subscription may be missed too.
pub fn get_resend_interval(session: &Session) -> Option<Duration> {
    (session.executor.correlator.routing == Routing::Subscriptions).then_some(MIN_RESEND_INTERVAL * 2)
}

/// Tests a new subscription after the preflight. `probe_count` probes are waiting for one.
pub async fn detect_cache(session: &mut Session, probe_count: usize, progress: &Progress) {
    if session.executor.correlator.routing != Routing::Subscriptions {
        return;
    }
    let mut cache = None;
    if session.history()[DeliveryId::FIRST].attempts.is_empty() {
        let delay = session.history().observed_until - session.history()[DeliveryId::FIRST].triggered_at;
        cache = cancel_missed_events(session).await.then_some(SubscriptionCache { delay, was_refreshed: true });
    }
    if cache.is_none() && probe_count > 0 {
        progress.show_status("testing a second subscription", &[]);
        // The second event measures the producer's polling, so it must not wait for a subscribe step.
        session.execute(Command::Trigger(Scenario::canary()));
        cache = create_spares(session, 0).await;
    }
    let Some(cache) = cache else { return };
    session.execute(Command::RecordSubscriptionCache(cache));
    progress.log(&cache.to_string());
    if cache.was_refreshed {
        create_spares(session, probe_count + EXTRA_SPARE_COUNT).await;
    }
}

/// Creates further subscriptions in advance, if `probe_count` probes are queued and a caching producer knows of none.
pub async fn replenish_spares(session: &mut Session, probe_count: usize) {
    let is_cached = session.history().subscription_cache.is_some_and(|cache| cache.was_refreshed);
    if is_cached && probe_count > 0 && session.get_subscriptions_mut().needs_spares() {
        create_spares(session, probe_count + EXTRA_SPARE_COUNT).await;
    }
}

/// Creates up to `count` subscriptions and one more, to which it sends canaries until one arrives. Returns what showed a
/// cache. No probe gets that last one, because a malformed request is attributed by a URL that one event has.
async fn create_spares(session: &mut Session, count: usize) -> Option<SubscriptionCache> {
    let mut spares = Vec::new();
    while spares.len() <= count {
        let subscription = session.get_subscriptions_mut().add_unassigned();
        // A probe runs the steps again, and reports their error.
        if session.executor.subscribe(subscription, subscription, false).await.is_err() {
            break;
        }
        spares.push(subscription);
    }
    session.synchronize();
    let started_at = session.history().observed_until;
    let was_refreshed = match spares.pop() {
        Some(last) => wait_for_canary(session, last).await,
        None => false,
    };
    let delay = session.history().observed_until - started_at;
    let is_complete = was_refreshed && spares.len() == count;
    session.get_subscriptions_mut().add_spares(spares, is_complete);
    if !was_refreshed && delay < session.arrival_timeout {
        return None;
    }
    // Otherwise the producer is not delivering at all, or is blocked, which the scheduler finds out.
    let is_delivering = was_refreshed || wait_for_canary(session, SubscriptionId::FIRST).await;
    (is_delivering && cancel_missed_events(session).await).then_some(SubscriptionCache { delay, was_refreshed })
}

/// Returns false if no canary arrives at `subscription` within the timeout, or if one can't be triggered.
async fn wait_for_canary(session: &mut Session, subscription: SubscriptionId) -> bool {
    let (started_at, mut canaries) = (session.history().observed_until, Vec::<DeliveryId>::new());
    loop {
        let (history, now) = (session.history(), session.history().observed_until);
        if canaries.iter().any(|&canary| !history[canary].attempts.is_empty()) {
            return true;
        }
        let has_failed =
            |&canary: &DeliveryId| session.store().get_trigger(canary).is_some_and(|trigger| trigger.error.is_some());
        if now - started_at >= session.arrival_timeout
            || canaries.iter().any(has_failed)
            || session.ensure_producer_is_running().is_err()
        {
            return false;
        }
        let interval = MIN_RESEND_INTERVAL.max(history.get_baseline_latency() * 3).max((now - started_at) / 4);
        if canaries.last().is_none_or(|&last| now - history[last].triggered_at >= interval) {
            canaries.push(history.get_next_delivery_id());
            session.execute(Command::TriggerAt(Scenario::canary(), subscription));
        }
        session.wait_for_activity().await;
    }
}

/// Waits for the accepted healthy events of new subscriptions that a later one has overtaken. Returns whether any did not arrive.
async fn cancel_missed_events(session: &mut Session) -> bool {
    let deadline = session.history().observed_until + session.history().get_baseline_latency() * 2 + REORDERING_MARGIN;
    loop {
        let (store, history) = (session.store(), session.history());
        let latest_arrived = history.deliveries.iter().rposition(|event| !event.attempts.is_empty());
        let missing = history.iter_deliveries().take(latest_arrived.unwrap_or_default()).filter(|(id, event)| {
            // A subscription that has had an event is in the cache, so a loss there has another cause.
            let was_known = |subscription| {
                let mut events = store.list_subscription_deliveries(subscription).iter();
                events.any(|&other| {
                    history[other].attempts.first().is_some_and(|first| first.arrived_at <= event.triggered_at)
                })
            };
            let may_be_missed = store
                .get_trigger(*id)
                .is_some_and(|trigger| trigger.error.is_none() && !was_known(trigger.subscription));
            may_be_missed && event.scenario.is_healthy() && event.attempts.is_empty() && event.cancelled_at.is_none()
        });
        let missing = Vec::from_iter(missing.map(|(id, _)| id));
        if missing.is_empty() || history.observed_until >= deadline {
            let reason = InvalidationReason::Lost("the producer did not know its subscription yet".into());
            missing.iter().for_each(|&id| session.execute(Command::Cancel(id, Some(reason.clone()))));
            return !missing.is_empty();
        }
        session.wait_for_activity().await;
    }
}
