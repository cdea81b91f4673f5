//! Tracks the subscriptions of a run, removes them at its end, and reports those that remain.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hookproof_checks::time::DisplayDuration;
use reqwest::Url;

use super::context::ExecutionContext;
use super::signing_keys::SigningKeys;
use super::{Scope, StepError, address, http, proxy, step};
use crate::producer::file::Section;
use crate::producer::file::variable_analysis::ORDERED_VARIABLE;
use crate::producer::lock;
use crate::report::format_count;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);
const TOTAL_REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DISPLAYED_URLS: usize = 3;
/// The scope key of a subscription's URL. The space keeps templates from referencing it.
const URL_VARIABLE: &str = "subscription url";

/// The variables of one subscription.
#[derive(Clone, Copy, Default)]
pub struct SubscriptionVariables<'a> {
    pub url: &'a str,
    pub topic: &'a str,
    pub is_ordered: bool,
}

/// The subscriptions that may exist.
pub struct Subscriptions {
    by_url: Mutex<BTreeMap<String, Subscription>>,
    context: Arc<ExecutionContext>,
}

struct Subscription {
    scope: Scope,
    /// False if a subscribe step failed, timed out or was cancelled.
    is_complete: bool,
}

/// Why subscriptions remain after [`Subscriptions::remove_all`].
pub struct RemovalFailure {
    error: StepError,
    /// At least one of them is known to exist.
    is_certain: bool,
}

impl Subscriptions {
    pub fn new(context: Arc<ExecutionContext>) -> Self {
        Self { by_url: Mutex::default(), context }
    }

    /// Runs the subscribe steps, if any, and returns the probe's scope.
    pub async fn subscribe(
        &self,
        mut scope: Scope,
        SubscriptionVariables { url, topic, is_ordered }: SubscriptionVariables<'_>,
        keys: &SigningKeys,
    ) -> Result<Scope, StepError> {
        let _trace_guard = self.context.guard_trace(Section::Subscribe);
        for (name, value) in [("url", url), ("topic", topic), (URL_VARIABLE, url)] {
            scope.set(name, value);
        }
        if !self.context.target.defines_variable(ORDERED_VARIABLE) {
            scope.set(ORDERED_VARIABLE, &is_ordered.to_string());
        }
        let steps = &self.context.target.file.subscribe;
        for (index, step) in steps.iter().enumerate() {
            // Recorded first, as the step may take effect although it times out or is cancelled.
            self.record_subscription(url, &scope, false);
            let completed = step::execute_step(&self.context, Section::Subscribe, step, &scope).await;
            let had_no_effect =
                completed.as_ref().map_or_else(|error| !error.is_timeout, |completed| !completed.is_success());
            let outcome = completed.and_then(|completed| completed.check_and_capture(&mut scope));
            if index == 0 && had_no_effect {
                lock(&self.by_url).remove(url);
            } else {
                self.record_subscription(url, &scope, outcome.is_ok() && index + 1 == steps.len());
            }
            outcome?;
            keys.record_completed_step(&scope);
        }
        scope.unset("url");
        Ok(scope)
    }

    pub async fn unsubscribe(&self, probe: &Scope) -> Result<(), StepError> {
        step::run_section(&self.context, Section::Unsubscribe, &mut probe.clone()).await?;
        if let Some(url) = probe.get(URL_VARIABLE).filter(|_| self.context.target.can_unsubscribe()) {
            lock(&self.by_url).remove(url);
        }
        Ok(())
    }

    fn record_subscription(&self, url: &str, scope: &Scope, is_complete: bool) {
        let mut scope = scope.clone();
        scope.unset("url");
        lock(&self.by_url).insert(url.to_owned(), Subscription { scope, is_complete });
    }

    /// Runs the unsubscribe steps for each remaining subscription, until one times out.
    pub async fn remove_all(&self) -> Option<RemovalFailure> {
        let subscriptions = lock(&self.by_url)
            .values()
            .map(|subscription| (subscription.scope.clone(), subscription.is_complete))
            .collect::<Vec<_>>();
        let deadline = Instant::now() + TOTAL_REMOVAL_TIMEOUT;
        let mut failure: Option<RemovalFailure> = None;
        for (scope, is_certain) in subscriptions.into_iter().filter(|_| self.context.target.can_unsubscribe()) {
            let timeout = REMOVAL_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()));
            match tokio::time::timeout(timeout, self.unsubscribe(&scope)).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) if failure.as_ref().is_some_and(|first| first.is_certain) => {}
                Ok(Err(error)) => failure = Some(RemovalFailure { error, is_certain }),
                Err(_) => {
                    let limit = if timeout < REMOVAL_TIMEOUT { TOTAL_REMOVAL_TIMEOUT } else { REMOVAL_TIMEOUT };
                    let error = self
                        .context
                        .create_error(&format!("[[unsubscribe]] timed out after {}", DisplayDuration(limit)));
                    return Some(RemovalFailure { error, is_certain: true });
                }
            }
        }
        failure
    }

    /// Describes the subscriptions that outlive the run. Call it after the processes have stopped.
    pub async fn describe_remaining(&self, failure: Option<RemovalFailure>) -> Option<StepError> {
        let remaining = std::mem::take(&mut *lock(&self.by_url));
        let (url, first) = remaining.first_key_value()?;
        let mut scope = first.scope.clone();
        scope.set("url", url);
        if !failure.as_ref().is_some_and(|failure| failure.is_certain) && !outlives_run(&self.context, &scope).await {
            return None;
        }
        let mut urls: Vec<_> = remaining.keys().take(MAX_DISPLAYED_URLS).map(String::as_str).collect();
        urls.extend((remaining.len() > MAX_DISPLAYED_URLS).then_some("..."));
        let is_certain = remaining.values().any(|subscription| subscription.is_complete)
            && self.context.target.file.teardown.is_empty();
        let reason = failure
            .map_or_else(|| "the target has no [[unsubscribe]] step".into(), |failure| failure.error.to_string());
        Some(self.context.create_error(&format!(
            "{} {} at the producer ({}): {reason}",
            format_count(remaining.len(), "subscription"),
            match (is_certain, remaining.len()) {
                (false, _) => "may remain",
                (true, 1) => "remains",
                (true, _) => "remain",
            },
            urls.join(", ")
        )))
    }
}

/// Whether the server with the subscription of `scope` is still running after the target's processes have stopped.
async fn outlives_run(context: &ExecutionContext, scope: &Scope) -> bool {
    let has_lasting_database = context.target.file.database.as_ref().is_some_and(|table| table.url.is_some());
    if !context.target.has_processes() || has_lasting_database {
        return true;
    }
    let templates = context.target.file.subscribe.iter().flat_map(|step| step.iter_requests()).map(|(_, url)| url);
    let urls: Vec<Url> =
        templates.filter_map(|url| http::render_url(url, &context.create_renderer(scope)).ok()).collect();
    for url in &urls {
        if !proxy::is_loopback(url) || address::is_listening(url).await {
            return true;
        }
    }
    false
}
