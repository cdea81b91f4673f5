//! The endpoint verification of Standard Webhooks: the endpoint consents by proving that it holds the secret.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::records::{Claim, generate_id};
use crate::signature::{SignatureScheme, verify_challenge_response};
use crate::time::Timestamp;

const BODY: &str = r#"{"type":"endpoint.verification"}"#;

/// The verification of one subscription. A success is cached until a restart, and a failure is not.
#[derive(Default)]
pub struct Challenge(OnceCell<()>);

impl Challenge {
    /// Returns whether the endpoint of `claim` has passed a challenge, and sends one if it has not yet.
    pub async fn verify_endpoint(&self, client: &Client, claim: &Claim, time_limit: Duration) -> bool {
        let verification = self.0.get_or_try_init(async || send_challenge(client, claim).await.ok_or(()));
        matches!(timeout(time_limit, verification).await, Ok(Ok(())))
    }
}

async fn send_challenge(client: &Client, claim: &Claim) -> Option<()> {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce).ok()?;
    let (challenge, now) = (BASE64.encode(nonce), Timestamp::now());
    let secrets = claim.get_secrets(now);
    let signature_headers =
        SignatureScheme::StandardWebhooks.build_headers(secrets, &generate_id("chl"), now, BODY.as_bytes()).ok()?;
    let request =
        client.post(&claim.url).header(CONTENT_TYPE, "application/json").header("webhook-challenge", &challenge);
    let request = signature_headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let response = request.body(BODY).send().await.ok()?;
    let values: Vec<_> = response.headers().get_all("webhook-challenge-response").iter().collect();
    let [value] = values[..] else { return None };
    (response.status().is_success() && verify_challenge_response(secrets, &challenge, value.to_str().ok()?))
        .then_some(())
}
