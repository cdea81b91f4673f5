//! One delivery attempt: serialise the event, sign it, send it, and choose the state transition.

mod challenge;
mod handshake;
mod rate_limiter;
mod transport;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Request};

use crate::config::DeliveryConfig;
use crate::defect::Defects;
use crate::envelope::Message;
use crate::outcome::{AttemptOutcome, Disposition, TransportError};
use crate::policy::Policy;
use crate::records::{AttemptResult, Claim, StateTransition, UNSUBSCRIBED};
use crate::settings::Settings;
use crate::signature::{InvalidSecretError, SignatureScheme};
use crate::time::Timestamp;
use handshake::Consent;
pub use transport::build_client;

/// How long a worker sleeps after `TransportError::NoDescriptor`.
const DESCRIPTOR_RETRY_DELAY: Duration = Duration::from_millis(500);

/// A claim could not be converted to a request. The error is permanent.
#[derive(Debug, thiserror::Error)]
enum BuildRequestError {
    #[error("the event cannot be serialised: {0}")]
    Body(#[from] serde_json::Error),
    #[error(transparent)]
    Secret(#[from] InvalidSecretError),
    #[error("the subscription's url is invalid")]
    Url,
}

/// The in-memory state of a subscription, shared by its attempts.
#[derive(Default)]
struct EndpointState {
    handshake: handshake::Handshake,
    challenge: challenge::Challenge,
    rate_limiter: rate_limiter::RateLimiter,
}

pub struct DeliveryClient {
    client: Client,
    config: DeliveryConfig,
    defects: Defects,
    settings: Settings,
    endpoints: Mutex<HashMap<String, Arc<EndpointState>>>,
}

impl DeliveryClient {
    pub fn new(policy: Policy, mut settings: Settings) -> reqwest::Result<Self> {
        settings.address_guard = policy.defects.filter_delivery_guard(settings.address_guard);
        Ok(Self {
            client: build_client(&settings, &policy.defects)?,
            config: policy.defects.alter_config(policy.config),
            defects: policy.defects,
            settings,
            endpoints: Mutex::default(),
        })
    }

    pub fn defects(&self) -> &Defects {
        &self.defects
    }

    pub fn get_lease(&self) -> Duration {
        self.defects.alter_lease(self.config.get_lease())
    }

    pub fn scheme(&self) -> SignatureScheme {
        self.config.signature
    }

    pub async fn run_attempt(&self, claim: Claim) -> AttemptResult {
        let claim = self.defects.alter_claim(claim);
        let (transition, outcome) = self.deliver_claim(&claim).await;
        claim.build_result(transition, outcome)
    }

    async fn deliver_claim(&self, claim: &Claim) -> (StateTransition, String) {
        // The delivery was in flight when its subscription was deleted.
        if !claim.subscribed {
            return (StateTransition::Dead, UNSUBSCRIBED.to_owned());
        }
        let rate_per_minute = match self.request_consent(claim).await {
            Ok(Consent::Granted { rate_per_minute }) => rate_per_minute,
            Ok(Consent::Denied) => return (StateTransition::Dead, "the endpoint rejected the handshake".to_owned()),
            Err(error) => return (self.choose_transition(&error.into(), claim.attempts), error.to_string()),
        };
        if let Err(retry_at) = self.wait_for_rate_limit(claim, rate_per_minute).await {
            return (StateTransition::DeferredUntil(retry_at), String::new());
        }
        // Otherwise another worker could reclaim the row, and send it too, while this attempt runs.
        if claim.lease_expires_at.get_remaining() < self.config.timeout {
            return (StateTransition::DeferredUntil(Timestamp::now()), String::new());
        }
        match self.build_request(claim) {
            Ok(request) => {
                let client = self.defects.alter_client(&self.client, &self.settings, request.url());
                let exchange = transport::send_request(&client, request, self.config.timeout, &self.defects);
                let outcome = self.defects.wrap_exchange(claim, exchange).await;
                if outcome.error == Some(TransportError::NoDescriptor) {
                    // The worker keeps its slot meanwhile, so the dispatcher does not spin through the backlog.
                    tokio::time::sleep(DESCRIPTOR_RETRY_DELAY).await;
                    return (StateTransition::DeferredUntil(Timestamp::now()), String::new());
                }
                self.defects.record_disposition(claim, outcome.get_disposition());
                (self.choose_transition(&outcome, claim.attempts), outcome.to_string())
            }
            Err(error) => (StateTransition::Dead, error.to_string()),
        }
    }

    /// Runs the guard and the handshakes of the policy. An error counts as a failed attempt.
    async fn request_consent(&self, claim: &Claim) -> Result<Consent, TransportError> {
        // The subscription may be older than the guard or its allowlist.
        if let Some(guard) = &self.settings.address_guard
            && let Ok(url) = claim.url.parse()
        {
            guard.check_literal(&url).map_err(|_| TransportError::AddressBlocked)?;
        }
        let (endpoint, rate) = (self.get_endpoint(&claim.subscription_id), self.settings.rate_limit);
        // A failure must be recorded before the lease expires.
        let time_limit = handshake::HANDSHAKE_TIMEOUT.min(self.config.timeout);
        let consent = if self.config.require_consent {
            let consent = endpoint.handshake.require_consent(&self.client, &claim.url, rate, time_limit).await;
            consent.ok_or(TransportError::NoConsent)?
        } else if self.config.handshake {
            endpoint.handshake.request_consent(&self.client, &claim.url, rate).await
        } else {
            Consent::UNLIMITED
        };
        if self.config.challenge
            && matches!(consent, Consent::Granted { .. })
            && !endpoint.challenge.verify_endpoint(&self.client, claim, time_limit).await
        {
            return Err(TransportError::ChallengeFailed);
        }
        Ok(consent)
    }

    /// Applies the lower of `Settings::rate_limit` and `allowed_rate`. The error is the time to defer the delivery to.
    async fn wait_for_rate_limit(&self, claim: &Claim, allowed_rate: Option<NonZeroU32>) -> Result<(), Timestamp> {
        let endpoint = self.get_endpoint(&claim.subscription_id);
        match self
            .defects
            .alter_rate_limits(claim, [self.settings.rate_limit, allowed_rate])
            .into_iter()
            .flatten()
            .min()
        {
            Some(rate) => endpoint.rate_limiter.acquire(rate).await,
            None => Ok(()),
        }
    }

    fn get_endpoint(&self, subscription_id: &str) -> Arc<EndpointState> {
        let mut endpoints = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner);
        endpoints.entry(subscription_id.to_owned()).or_default().clone()
    }

    /// Called for each attempt, because receivers reject a stale signed timestamp.
    fn build_request(&self, claim: &Claim) -> Result<Request, BuildRequestError> {
        let message = self.defects.alter_message(claim, Message::from_claim(claim)?);
        let body = self.defects.alter_serialized_body(self.config.envelope.serialize_message(&message)?);
        let mut request = self.client.post(&claim.url).header(CONTENT_TYPE, self.config.envelope.get_content_type());
        if self.config.handshake {
            request = request.header(handshake::ORIGIN_HEADER, handshake::ORIGIN);
        }
        let now = self.defects.alter_signing_time(claim, Timestamp::now());
        let signature_headers =
            self.config.signature.build_headers(claim.get_secrets(Timestamp::now()), &message.id, now, &body)?;
        if let Some(name) = &self.config.id_header
            && signature_headers.iter().all(|(signature_header, _)| name != signature_header)
        {
            request = request.header(name, &message.id);
        }
        for (name, value) in signature_headers {
            request = request.header(name, value);
        }
        let request = request.body(self.defects.alter_body(body)?).build().map_err(|_| BuildRequestError::Url)?;
        Ok(self.defects.alter_request(claim, request))
    }

    fn choose_transition(&self, outcome: &AttemptOutcome, attempt_count: u32) -> StateTransition {
        match self.defects.alter_disposition(outcome, outcome.get_disposition()) {
            Disposition::Success => StateTransition::Delivered,
            Disposition::Final => StateTransition::Dead,
            Disposition::Retry => match self.get_retry_delay(attempt_count, outcome.retry_after) {
                Some(delay) => StateTransition::RetryAt(Timestamp::from_delay(delay)),
                None => StateTransition::Dead,
            },
        }
    }

    /// Returns the delay after `attempt_count` attempts, or `None` if the schedule is exhausted.
    fn get_retry_delay(&self, attempt_count: u32, retry_after: Option<Duration>) -> Option<Duration> {
        let DeliveryConfig { schedule, jitter, honour_retry_after, max_retry_after, .. } = &self.config;
        let interval = self
            .defects
            .alter_retry_interval(schedule, schedule.get(attempt_count.saturating_sub(1) as usize).copied())?;
        let requested_delay = retry_after.filter(|_| *honour_retry_after).unwrap_or_default().min(*max_retry_after);
        // Apply jitter first, so that it never shortens the delay below `Retry-After`.
        Some(jitter.apply(interval).max(requested_delay))
    }
}
