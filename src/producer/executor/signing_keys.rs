//! The secret and endpoint id of each subscription, which a challenge needs even before the subscribe steps end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof_checks::request::create_challenge_response;

use super::Scope;
use super::context::ExecutionContext;
use crate::producer::file::Section;
use crate::producer::lock;

const SECRET: &str = "secret";
const ENDPOINT_ID: &str = "endpoint_id";
/// A challenge can arrive before the response from which its key is captured. The waits are bounded, because that
/// response may itself be waiting for the challenge to be answered.
const UNKNOWN_KEY_TIMEOUT: Duration = Duration::from_secs(5);
const PROVISIONAL_KEY_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct SigningKeys {
    /// The progress of each subscription's steps, by its URL.
    subscribe_progress: Mutex<HashMap<String, CompletedSteps>>,
    context: Arc<ExecutionContext>,
}

#[derive(Clone, Default)]
struct CompletedSteps {
    count: usize,
    scope: Scope,
}

impl SigningKeys {
    pub fn new(context: Arc<ExecutionContext>) -> Self {
        Self { subscribe_progress: Mutex::default(), context }
    }

    /// Returns the capture or variable `endpoint_id`, which `v2a` signatures cover.
    pub fn get_endpoint_id(&self, scope: &Scope) -> Option<String> {
        self.get_variable(scope, ENDPOINT_ID)
    }

    /// Returns the response to a challenge that was sent to `subscription_url`, or else to the run's URL.
    pub async fn respond_to_challenge(
        &self,
        challenge: &str,
        subscription_url: Option<&str>,
        get_run_scope: impl Fn() -> Scope,
    ) -> Option<String> {
        let started_at = tokio::time::Instant::now();
        loop {
            let (response, timeout) = self.try_challenge(challenge, subscription_url, get_run_scope());
            if started_at.elapsed() >= timeout {
                return response;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Stores `scope` after a subscribe step has succeeded.
    pub fn record_completed_step(&self, scope: &Scope) {
        if let Some(url) = self.get_variable(scope, "url") {
            let mut progress = lock(&self.subscribe_progress);
            let completed = progress.entry(url).or_default();
            *completed = CompletedSteps { count: completed.count + 1, scope: scope.clone() };
        }
    }

    /// Returns the response computed from the current captures, and the timeout for pending captures that would change
    /// it.
    fn try_challenge(
        &self,
        challenge: &str,
        subscription_url: Option<&str>,
        run_scope: Scope,
    ) -> (Option<String>, Duration) {
        let completed = subscription_url.and_then(|url| lock(&self.subscribe_progress).get(url).cloned());
        let CompletedSteps { count, scope } = completed.unwrap_or(CompletedSteps { count: 0, scope: run_scope });
        let section = if subscription_url.is_some() { Section::Subscribe } else { Section::Setup };
        let is_pending = |name: &str| {
            self.context.target.file.get_steps(section).iter().skip(count).any(|step| step.capture.contains_key(name))
        };
        let endpoint_id = self.get_endpoint_id(&scope);
        let response =
            scope.secret().and_then(|secret| create_challenge_response(challenge, secret, endpoint_id.as_deref()));
        let timeout = match response {
            None if is_pending(SECRET) || (scope.secret().is_some() && is_pending(ENDPOINT_ID)) => UNKNOWN_KEY_TIMEOUT,
            Some(_) if subscription_url.is_some() && is_pending(SECRET) => PROVISIONAL_KEY_TIMEOUT,
            _ => Duration::ZERO,
        };
        (response, timeout)
    }

    fn get_variable(&self, scope: &Scope, name: &str) -> Option<String> {
        Some(self.context.create_renderer(scope).resolve_variable(name).ok()??.to_string())
    }
}
