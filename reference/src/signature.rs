//! Signing a delivery with HMAC-SHA256.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SignatureScheme {
    /// Signs `id.timestamp.body`.
    StandardWebhooks,
    /// Signs only the body, so a captured request can be replayed indefinitely.
    BodyHmac,
    /// Signs `timestamp.body`.
    TimestampBody,
    None,
}

/// The secrets of a subscription. It has two during the overlap that follows a rotation.
#[derive(Clone, Copy)]
pub struct Secrets<'a> {
    pub current: &'a str,
    pub previous: Option<&'a str>,
}

impl<'a> Secrets<'a> {
    fn iter(self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.current).chain(self.previous)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a secret that starts with `whsec_` must continue with its key in base64")]
pub struct InvalidSecretError;

impl SignatureScheme {
    /// The HMAC key: the secret's text, except that Standard Webhooks decodes what follows `whsec_`.
    pub fn derive_key(self, secret: &str) -> Result<Vec<u8>, InvalidSecretError> {
        match (self, secret.strip_prefix("whsec_")) {
            (Self::StandardWebhooks, Some(encoded)) => {
                BASE64.decode(encoded).ok().filter(|key| !key.is_empty()).ok_or(InvalidSecretError)
            }
            _ => Ok(secret.into()),
        }
    }

    /// Signs with each of `secrets`, the current one first, if the scheme's header can hold several signatures.
    pub fn build_headers(
        self,
        secrets: Secrets,
        id: &str,
        now: Timestamp,
        body: &[u8],
    ) -> Result<Vec<(&'static str, String)>, InvalidSecretError> {
        let macs = secrets.iter().map(|secret| create_mac(&self.derive_key(secret)?)).collect::<Result<Vec<_>, _>>()?;
        let sign = |prefix: String| {
            macs.into_iter().map(move |mac| mac.chain_update(&prefix).chain_update(body).finalize().into_bytes())
        };
        let timestamp = now.as_unix_seconds();
        Ok(match self {
            Self::StandardWebhooks => {
                let signatures = sign(format!("{id}.{timestamp}.")).map(|tag| format!("v1,{}", BASE64.encode(tag)));
                vec![
                    ("webhook-id", id.to_owned()),
                    ("webhook-timestamp", timestamp.to_string()),
                    ("webhook-signature", Vec::from_iter(signatures).join(" ")),
                ]
            }
            Self::BodyHmac => sign(String::new())
                .take(1)
                .map(|tag| ("x-registry-signature", format!("sha256={}", hex::encode(tag))))
                .collect(),
            Self::TimestampBody => {
                let signatures = Vec::from_iter(sign(format!("{timestamp}.")).map(hex::encode)).join(",v1=");
                vec![("x-webhook-signature", format!("t={timestamp},v1={signatures}"))]
            }
            Self::None => Vec::new(),
        })
    }
}

/// Returns whether `header` is the `webhook-challenge-response` to `challenge` under one of `secrets`.
pub fn verify_challenge_response(secrets: Secrets, challenge: &str, header: &str) -> bool {
    let Some(Ok(tag)) = header.strip_prefix("v1,").map(|encoded| BASE64.decode(encoded)) else { return false };
    let verify = |secret| -> Result<bool, InvalidSecretError> {
        let key = SignatureScheme::StandardWebhooks.derive_key(secret)?;
        let verification_key = create_mac(&key)?.chain_update("wev-v1").finalize().into_bytes();
        Ok(create_mac(&verification_key)?.chain_update(challenge).verify_slice(&tag).is_ok())
    };
    secrets.iter().any(|secret| verify(secret).unwrap_or(false))
}

fn create_mac(key: &[u8]) -> Result<Hmac<Sha256>, InvalidSecretError> {
    Hmac::new_from_slice(key).map_err(|_| InvalidSecretError)
}
