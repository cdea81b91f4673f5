//! Derives candidate keys from a secret.

use std::fmt;

use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use schemars::JsonSchema;
use serde::Deserialize;

use super::crypto::{Encoding, Hash};
use super::public_key::PublicKey;
use crate::redact::strip_secret_prefix;

/// A manually chosen secret often has trailing bits, which the decoders of most languages accept.
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// How a secret becomes an HMAC key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyForm {
    /// The whole secret, as text.
    #[default]
    Text,
    /// The secret without any `whsec_`, decoded from base64.
    Base64,
    /// The secret without `whsec_`, as text.
    Unprefixed,
    /// The secret without any `whsec_`, decoded from hex.
    Hex,
}

impl fmt::Display for KeyForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "the secret as text",
            Self::Base64 => "the base64-decoded secret",
            Self::Unprefixed => "the secret as text without whsec_",
            Self::Hex => "the hex-decoded secret",
        })
    }
}

/// Every key that can be derived from the secret.
#[derive(Default)]
pub struct Keys {
    pub symmetric: Vec<(KeyForm, Vec<u8>)>,
    pub public: Option<PublicKey>,
    /// The secret has no `whsec_` and is not base64, so that its own bytes are the key under any scheme.
    pub is_plain_text: bool,
    /// The key that every official Standard Webhooks library derives. Absent unless the secret is padded base64.
    pub standard_key: Option<Vec<u8>>,
}

impl Keys {
    pub fn from_secret(secret: Option<&str>) -> Self {
        let Some(secret) = secret else { return Self::default() };
        let public = PublicKey::parse(secret);
        if public.is_some() {
            return Self { public, ..Self::default() };
        }
        let unprefixed_secret = strip_secret_prefix(secret);
        // Libraries differ on what is not standard base64: some read `-` and `_` as URL-safe, and Python's skips them.
        let url_safe = unprefixed_secret.replace('-', "+").replace('_', "/");
        let filtered: String =
            unprefixed_secret.chars().filter(|c| c.is_ascii_alphanumeric() || "+/".contains(*c)).collect();
        let forms = [
            (KeyForm::Text, Some(secret.into())),
            (KeyForm::Base64, LENIENT_BASE64.decode(url_safe).ok()),
            (KeyForm::Base64, LENIENT_BASE64.decode(filtered).ok()),
            (KeyForm::Unprefixed, Some(unprefixed_secret.into())),
            (KeyForm::Hex, Encoding::Hex.decode(unprefixed_secret)),
        ];
        let mut symmetric: Vec<_> = forms.into_iter().filter_map(|(form, key)| Some((form, key?))).collect();
        symmetric.dedup();
        let standard_key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
        let standard_key = standard_key.filter(|key| !key.is_empty());
        Self {
            symmetric,
            public,
            standard_key,
            is_plain_text: unprefixed_secret == secret && LENIENT_BASE64.decode(secret).is_err(),
        }
    }

    /// Returns the form of the key whose HMAC of `message` equals `tag`.
    pub fn find_hmac_key_form(&self, hash: Hash, message: &[u8], tag: &[u8]) -> Option<KeyForm> {
        let is_match = |key| hash.compute_hmac(key, message).is_some_and(|actual| actual == tag);
        self.symmetric.iter().find(|(_, key)| is_match(key)).map(|(form, _)| *form)
    }

    pub fn has_ed25519(&self) -> bool {
        self.public.as_ref().and_then(PublicKey::to_ed25519).is_some()
    }

    pub fn verify_ed25519(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = self.public.as_ref().and_then(PublicKey::to_ed25519);
        key.is_some_and(|key| key.verify_sig(message, signature).is_ok())
    }
}
