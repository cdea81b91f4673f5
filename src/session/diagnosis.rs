//! Explains a preflight that failed: what was observed, and the likely causes.

use std::time::Duration;

use hookproof_checks::history::{DeliveryId, DeliveryStatus};
use hookproof_checks::time::DisplayDuration;

use super::error::SetupError;
use super::executor::Executor;
use super::store::DeliveryStore;
use crate::producer::{Routing, StepError};

/// Most producers have sent the event by now, so the likely causes are shown while the wait goes on.
const ADVICE_DELAY: Duration = Duration::from_secs(5);
const MAX_SAMPLE_CHARS: usize = 200;

const FILTERED_CAUSES: &[&str] = &["the filter's text differs from the body in spacing or case"];
const MISROUTED_CAUSES: &[&str] = &[
    "the producer sends to a URL that was configured elsewhere: use that in place of `[[subscribe]]`",
    "the producer caches its list of subscriptions",
];
const UNMARKED_CAUSES: &[&str] = &[
    "the field that holds `{{marker}}` is not part of the webhook's payload, or is re-encoded in it",
    "those were pings or handshakes, and the event itself was not sent",
];
const NO_REQUEST_CAUSES: &[&str] =
    &["something other than the producer is checking the port", "the producer speaks another protocol than HTTP/1.1"];
const NO_CONNECTION_CAUSES: &[&str] = &[
    "the producer refuses loopback or private addresses, often silently: allow them in its settings, \
     such as Gitea's ALLOWED_HOST_LIST or Svix's whitelist_subnets",
    "the subscription is inactive, or is not for this kind of event: look for a field such as `active` or \
     `events` in the response, which `--verbose` shows",
    "the producer groups or delays events for longer than that: shorten the delay, such as Alertmanager's \
     group_wait, or raise `--patience`",
    "the producer caches its list of subscriptions: shorten the cache, or give it one URL in `[[setup]]`",
    "the producer runs in a container or on another host: use `--listen` with `--advertise`",
    "the producer accepts events but sends no webhooks",
];

/// Adds a hint to a start-up failure if the process's own output shows the cause.
pub fn diagnose_start_failure(error: StepError) -> SetupError {
    let observed = error.to_string();
    if !observed.contains("as root") {
        return error.into();
    }
    let cause = "it refuses to run as root: add `user = \"nobody\"` to its `[[process]]`";
    SetupError::NoDelivery { observed, causes: vec![cause.into()], output: String::new() }
}

/// What is known so far, once the healthy event is late.
pub fn diagnose_late_delivery(store: &DeliveryStore, executor: &Executor) -> Option<String> {
    let (history, trigger) = (store.history(), store.get_trigger(DeliveryId::FIRST)?);
    let timeout = history.config.idle_timeout.duration;
    let waited = history.observed_until - trigger.ended_at.unwrap_or(history[DeliveryId::FIRST].triggered_at);
    if waited < ADVICE_DELAY.min(timeout / 2) {
        return None;
    }
    let (observed, causes) = list_likely_causes(store, executor);
    let (timeout, causes) = (DisplayDuration(timeout), causes.join("\n  - "));
    (!causes.is_empty()).then(|| {
        format!("{observed}. Waiting for up to {timeout}; if nothing comes, the likely causes are:\n  - {causes}")
    })
}

pub fn diagnose_missing_delivery(store: &DeliveryStore, executor: &Executor) -> SetupError {
    let (observed, causes) = list_likely_causes(store, executor);
    // The description of an exit includes the output.
    let output =
        if executor.producer.describe_exit().is_some() { String::new() } else { executor.producer.get_output_tail() };
    SetupError::NoDelivery { observed, causes, output }
}

fn list_likely_causes(store: &DeliveryStore, executor: &Executor) -> (String, Vec<String>) {
    let (mut observed, causes) = describe_observations(store, executor);
    let mut causes: Vec<_> = causes.iter().map(ToString::to_string).collect();
    let lacks_url = executor.correlator.routing == Routing::OneUrl && !executor.producer.target().uses_variable("url");
    if lacks_url && store.unmatched().connection_count == 0 && !causes.is_empty() {
        causes.insert(
            0,
            "the target never gives it `{{url}}`: set `listen` to the address that it already sends to".into(),
        );
    }
    let sample = store.history().deliveries.first().and_then(|healthy| healthy.status_samples.last());
    if let Some(sample) = sample.filter(|sample| sample.status != DeliveryStatus::Unreadable) {
        observed += &format!("\nits own status for the event is \"{}\"", sample.value);
    }
    (observed, causes)
}

fn describe_observations(store: &DeliveryStore, executor: &Executor) -> (String, &'static [&'static str]) {
    let (history, unmatched, trigger) = (store.history(), store.unmatched(), store.get_trigger(DeliveryId::FIRST));
    let triggered_at = history.deliveries.first().map(|healthy| healthy.triggered_at).unwrap_or_default();
    let waited = DisplayDuration(history.observed_until - triggered_at);
    if let Some(rejected) = history.rejected_requests.first() {
        (format!("the receiver had to refuse a request: {}", rejected.reason), &[])
    } else if let Some(error) = [trigger.and_then(|trigger| trigger.error.clone()), executor.producer.describe_exit()]
        .into_iter()
        .flatten()
        .reduce(|step_error, exit| format!("{}\n{exit}", step_error.trim_end()))
    {
        (error.trim_end().to_owned(), &[])
    } else if unmatched.filtered_count > 0 {
        ("the event came, but `[filter]` admitted none of its requests".into(), FILTERED_CAUSES)
    } else if trigger.is_some_and(|trigger| trigger.is_misrouted) {
        ("the event came, but not to the URL that its `[[subscribe]]` step was given".into(), MISROUTED_CAUSES)
    } else if unmatched.unmarked_count > 0 {
        let redactor = executor.producer.redactor();
        let shorten = |sample: &String| redactor.redact(sample).chars().take(MAX_SAMPLE_CHARS).collect::<String>();
        let (count, samples) =
            (unmatched.unmarked_count, Vec::from_iter(unmatched.unmarked_samples.iter().map(shorten)));
        let samples = samples.join("; ");
        (format!("{count} request(s) came in {waited}, but none held the event's marker: {samples}"), UNMARKED_CAUSES)
    } else if unmatched.connection_count > 0 {
        (format!("{} connection(s) came in {waited}, but no request", unmatched.connection_count), NO_REQUEST_CAUSES)
    } else {
        let progress =
            if trigger.is_some_and(|trigger| trigger.ended_at.is_some()) { "succeeded" } else { "has not returned" };
        let url = executor.correlator.build_run_url();
        (format!("the trigger {progress}, but nothing connected to {url} in {waited}"), NO_CONNECTION_CAUSES)
    }
}
