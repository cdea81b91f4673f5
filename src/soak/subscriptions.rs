//! The subscriptions over which a soak spreads its events.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, stream};
use hookproof_checks::history::DeliveryId;
use hookproof_checks::time::DisplayDuration;

use super::RESEND_INTERVAL;
use super::context::{POLL_INTERVAL, SoakContext};
use super::event_store::{EventId, FIRST_DELIVERY_ID};
use crate::producer::{Scope, SubscriptionVariables};
use crate::session::{ORDINARY_TEXT, SubscriptionId};

pub const MAX_SUBSCRIPTION_COUNT: usize = 10_000;
/// Warm-up events have the delivery ids between those of the control events and those of the soak's own.
const FIRST_WARM_UP_ID: usize = FIRST_DELIVERY_ID / 2;

/// Assigns events to subscriptions in round-robin order.
#[derive(Clone, Copy)]
pub struct SubscriptionLayout {
    pub count: NonZeroUsize,
    /// Whether the subscriptions are created with `{{ordered}}` set. The preflight's is then not one of them.
    pub requests_ordering: bool,
}

impl SubscriptionLayout {
    pub fn get_index(self, event: EventId) -> usize {
        event.0 % self.count
    }

    pub fn get_subscription(self, event: EventId) -> SubscriptionId {
        self.get_id(self.get_index(event))
    }

    fn get_id(self, index: usize) -> SubscriptionId {
        SubscriptionId(SubscriptionId::FIRST.0 + usize::from(self.requests_ordering) + index)
    }
}

pub fn is_warm_up_event(delivery: DeliveryId) -> bool {
    (FIRST_WARM_UP_ID..FIRST_DELIVERY_ID).contains(&delivery.0)
}

/// Creates the subscriptions, and returns their scopes by index once each has received an event.
pub async fn prepare_subscriptions(context: &SoakContext) -> Result<Vec<Scope>, String> {
    let (layout, concurrency) = (context.options.subscriptions, context.options.concurrency.get());
    let ids = || (0..layout.count.get()).map(|index| layout.get_id(index));
    // The steps in flight finish after a failure, so that each subscription that exists can be removed.
    let has_failed = AtomicBool::new(false);
    let results: Vec<_> = stream::iter(ids())
        .take_while(|_| std::future::ready(!has_failed.load(Ordering::Relaxed)))
        .map(async |id| {
            create_subscription(context, id).await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        })
        .buffered(concurrency)
        .collect()
        .await;
    let scopes = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    warm_up(context, ids().zip(&scopes).filter(|(id, _)| *id != SubscriptionId::FIRST).collect()).await?;
    Ok(scopes)
}

async fn create_subscription(context: &SoakContext, id: SubscriptionId) -> Result<Scope, String> {
    let executor = &context.executor;
    if id == SubscriptionId::FIRST {
        return Ok(executor.get_subscription_scope(id).unwrap_or_default());
    }
    let (url, topic) = (executor.correlator.build_subscription_url(id), executor.correlator.markers.format_topic(id));
    let is_ordered = context.options.subscriptions.requests_ordering;
    let result = executor.producer.subscribe(SubscriptionVariables { url: &url, topic: &topic, is_ordered }).await;
    result.map_err(|error| format!("a subscription could not be created: {error}"))
}

/// Triggers uncounted events until each of `remaining` has received one. A producer that caches its subscriptions misses
/// the first events of a new one, and those must not count as lost.
async fn warm_up(context: &SoakContext, mut remaining: Vec<(SubscriptionId, &Scope)>) -> Result<(), String> {
    let mut deliveries = (FIRST_WARM_UP_ID..FIRST_DELIVERY_ID).cycle().map(DeliveryId);
    let (mut last_progress_at, mut last_triggered_at, mut trigger_error) = (context.now(), None, None);
    while !remaining.is_empty() {
        if last_triggered_at.is_none_or(|at| context.now() - last_progress_at.max(at) >= RESEND_INTERVAL) {
            let triggers = remaining.iter().zip(&mut deliveries);
            let errors = stream::iter(triggers)
                .map(|((_, scope), delivery)| context.executor.run_trigger(delivery, scope, ORDINARY_TEXT))
                .buffer_unordered(context.options.concurrency.get())
                .map(|result| result.describe_failure());
            trigger_error = errors.fold(None, async |first, error| first.or(error)).await;
            if last_triggered_at.replace(context.now()).is_none() {
                last_progress_at = context.now();
            }
        }
        context.sleep_until_next_poll(POLL_INTERVAL).await;
        let (previous_count, events) = (remaining.len(), context.events.lock());
        remaining.retain(|(id, _)| !events.warm_subscriptions.contains(id));
        if remaining.len() < previous_count {
            last_progress_at = context.now();
        } else if context.now() - last_progress_at >= context.arrival_timeout {
            let cause =
                trigger_error.as_deref().unwrap_or("the trigger must select its subscription, as with `{{topic}}`");
            let timeout = DisplayDuration(context.arrival_timeout);
            return Err(format!("{previous_count} of the subscriptions got no event within {timeout}: {cause}"));
        }
    }
    Ok(())
}
