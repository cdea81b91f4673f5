//! The `OPTIONS` handshake of CloudEvents' HTTP webhook specification, §4.

use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::header::{ALLOW, HeaderMap};
use reqwest::{Client, Method, Response};
use tokio::sync::OnceCell;
use tokio::time::timeout;

pub const ORIGIN_HEADER: &str = "webhook-request-origin";
pub const ORIGIN: &str = "reference.hookproof.invalid";
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// The cached handshake of one subscription. It runs before the first attempt, and again after a restart.
#[derive(Default)]
pub struct Handshake(OnceCell<Consent>);

#[derive(Clone, Copy)]
pub enum Consent {
    /// Also the default for an endpoint that does not implement the handshake.
    Granted {
        rate_per_minute: Option<NonZeroU32>,
    },
    Denied,
}

impl Consent {
    pub const UNLIMITED: Self = Self::Granted { rate_per_minute: None };

    /// An endpoint denies consent by omitting `WebHook-Allowed-Origin` and omitting POST from `Allow`.
    fn from_headers(headers: &HeaderMap) -> Self {
        let mut methods = headers.get_all(ALLOW).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
        let excludes_post = headers.contains_key(ALLOW) && !methods.any(|method| method.trim() == "POST");
        if excludes_post && !headers.contains_key("webhook-allowed-origin") {
            return Self::Denied;
        }
        Self::from_grant(headers)
    }

    fn from_grant(headers: &HeaderMap) -> Self {
        let rate = headers.get("webhook-allowed-rate");
        Self::Granted { rate_per_minute: rate.and_then(|rate| rate.to_str().ok()?.parse().ok()) }
    }
}

async fn send_options(client: &Client, url: &str, requested_rate: Option<NonZeroU32>) -> reqwest::Result<Response> {
    let mut request = client.request(Method::OPTIONS, url).header(ORIGIN_HEADER, ORIGIN);
    if let Some(rate) = requested_rate {
        request = request.header("webhook-request-rate", rate.get());
    }
    request.send().await
}

impl Handshake {
    /// Returns `None` unless the endpoint has allowed the engine's origin. Only a grant is cached.
    pub async fn require_consent(
        &self,
        client: &Client,
        url: &str,
        requested_rate: Option<NonZeroU32>,
        time_limit: Duration,
    ) -> Option<Consent> {
        let fetch_grant = async || {
            let response = send_options(client, url, requested_rate).await.map_err(drop)?;
            let origin = response.headers().get("webhook-allowed-origin").ok_or(())?.as_bytes();
            let is_allowed = origin == b"*" || origin.eq_ignore_ascii_case(ORIGIN.as_bytes());
            is_allowed.then(|| Consent::from_grant(response.headers())).ok_or(())
        };
        timeout(time_limit, self.0.get_or_try_init(fetch_grant)).await.ok()?.ok().copied()
    }

    /// Assumes consent unless the endpoint denies it.
    pub async fn request_consent(&self, client: &Client, url: &str, requested_rate: Option<NonZeroU32>) -> Consent {
        let fetch_consent = async || {
            match send_options(client, url, requested_rate).await {
                Ok(response) => Ok(Consent::from_headers(response.headers())),
                // The request was not sent, so the next attempt repeats the handshake.
                Err(error) if error.is_connect() => Err(error),
                Err(_) => Ok(Consent::UNLIMITED),
            }
        };
        match timeout(HANDSHAKE_TIMEOUT, self.0.get_or_try_init(fetch_consent)).await {
            Ok(result) => result.copied().unwrap_or(Consent::UNLIMITED),
            // Most endpoints do not implement the handshake. Cache the timeout, so that it does not delay every
            // attempt.
            Err(_) => {
                let _ = self.0.set(Consent::UNLIMITED);
                Consent::UNLIMITED
            }
        }
    }
}
