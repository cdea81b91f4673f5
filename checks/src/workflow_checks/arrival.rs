//! Decides whether an event that the producer may refuse or drop has arrived.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::{Delivery, DeliveryStatus};
use crate::scenario::{Action, SubscriptionVariant, UrlVariant};
use crate::time::DisplayDuration;
use crate::verdict::Inconclusive;

/// The subscription whose healthy events show that the producer delivers.
pub const CONTROL: &str = "an ordinary URL";
/// How long after a later event an event may still arrive, beyond three latency thresholds.
const REORDERING_MARGIN: Duration = Duration::from_secs(5);

pub enum Arrival<'h> {
    Arrived(&'h Delivery),
    /// The producer reported that it does not send the event, in this way.
    Refused(String),
    /// A later event arrived this long ago.
    Overtaken(Duration),
}

impl Arrival<'_> {
    pub fn describe(&self) -> String {
        match self {
            Self::Arrived(_) => "it arrived".into(),
            Self::Refused(reason) => format!("it was refused: {}", reason.lines().next().unwrap_or_default()),
            Self::Overtaken(delay) => format!("it had not arrived {} after a later event", DisplayDuration(*delay)),
        }
    }
}

/// Waits for the first attempt of `event`. No retry interval bounds that, so later events at [`CONTROL`] are the
/// evidence that it will not come.
pub fn wait_for_first_attempt<'h>(
    context: &CheckContext<'h>,
    event: &'h Delivery,
) -> Result<Arrival<'h>, Inconclusive> {
    if !event.attempts.is_empty() {
        return Ok(Arrival::Arrived(event));
    }
    if let Some(error) = event.get_step_error() {
        return Ok(Arrival::Refused(error.into()));
    }
    if let Some(code) = event.exit.and_then(|exit| exit.code).filter(|code| *code != 0) {
        return Ok(Arrival::Refused(format!("the command exited with code {code}")));
    }
    if context.history.config.has_status {
        context.try_execute_action(Action::PollStatus(context.get_delivery_id(event)))?;
    }
    if let Some(sample) = event.find_final_status().filter(|sample| sample.status == DeliveryStatus::Dead) {
        return Ok(Arrival::Refused(format!("its status is \"{}\"", sample.value)));
    }
    let threshold = context.get_latency_threshold();
    context.wait_for_duration(event.triggered_at, threshold, "the event")?;
    let later = context.deliver_healthy_event(&format!("after event {}", context.get_delivery_id(event).0), CONTROL)?;
    let delay = threshold * 3 + REORDERING_MARGIN;
    context.allow_overlap(context.wait_for_duration(context.wait_for_arrival(later)?, delay, "the event"))?;
    Ok(Arrival::Overtaken(delay))
}

/// Subscribes each of `urls` under its name, and sends one event to it. Removes a subscription that gets none, because
/// its failures could delay other events.
pub fn probe_urls<'h>(
    context: &CheckContext<'h>,
    urls: &[(&str, UrlVariant)],
) -> Result<Vec<Arrival<'h>>, Inconclusive> {
    let mut errors = Vec::new();
    for (name, url) in urls {
        let action = Action::SubscribeVariant { name: (*name).into(), variant: SubscriptionVariant::Url(url.clone()) };
        errors.push(context.try_execute_action(action)?.error.clone());
    }
    // Once a later subscription gets events, a cached list of subscriptions is current, and a refusal was the URL's.
    if context.history.config.can_subscribe {
        context.create_verified_subscription(&format!("{CONTROL}, subscribed after {} others", urls.len()))?;
    }
    let probe_url = |((name, _), error): (&(&str, UrlVariant), Option<String>)| {
        if let Some(error) = error {
            return Ok(Arrival::Refused(error));
        }
        let arrival = wait_for_first_attempt(context, context.try_send_healthy_event(name, name)?.1);
        if !matches!(arrival, Ok(Arrival::Arrived(_)) | Err(Inconclusive { is_pending: true, .. })) {
            context.try_execute_action(Action::Unsubscribe { name: (*name).into() })?;
        }
        arrival
    };
    // Collected first, so that the events are sent concurrently.
    Vec::from_iter(urls.iter().zip(errors).map(probe_url)).into_iter().collect()
}
