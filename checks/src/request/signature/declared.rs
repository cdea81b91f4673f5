//! The `[signature]` table of a target file.

use schemars::JsonSchema;
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::crypto::{Encoding, Hash};
use super::keys::KeyForm;
use super::layout::{self, PLACEHOLDERS};
use crate::request::{Selector, is_token_byte};

/// A scheme that the search would miss.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclaredSignature {
    /// The header that carries the signature, such as `X-Signature`.
    #[serde(deserialize_with = "deserialize_header_name")]
    pub(super) header: String,
    /// What comes just before the signature, such as `v1=`.
    #[serde(default)]
    pub(super) prefix: String,
    /// Where `{timestamp}` comes from, as `header:NAME`. Without it, every time in the headers is tried.
    #[serde(default, deserialize_with = "deserialize_header_selector")]
    pub(super) timestamp: Option<String>,
    /// Where `{id}` comes from, as `header:NAME`. Without it, every header is tried.
    #[serde(default, deserialize_with = "deserialize_header_selector")]
    pub(super) id: Option<String>,
    /// The signed text, made of `{body}`, `{timestamp}`, `{id}`, `{url}`, `{path}`, `{method}` and `{fields}`.
    #[serde(default = "get_default_layout", deserialize_with = "deserialize_layout")]
    pub(super) signed: String,
    #[serde(default, deserialize_with = "deserialize_normalized")]
    pub(super) hash: Hash,
    #[serde(default, deserialize_with = "deserialize_normalized")]
    pub(super) encoding: Encoding,
    #[serde(default, deserialize_with = "deserialize_normalized")]
    pub(super) key: KeyForm,
}

fn get_default_layout() -> String {
    layout::BODY.to_owned()
}

/// Accepts `HMAC-SHA256` and `SHA-256` as `sha256`.
fn deserialize_normalized<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    let word = String::deserialize(deserializer)?.to_lowercase().replace(['-', '_', ' '], "");
    T::deserialize(word.strip_prefix("hmac").unwrap_or(&word).to_owned().into_deserializer())
}

fn validate_header_name<E: Error>(name: &str) -> Result<String, E> {
    if name.is_empty() || !name.bytes().all(is_token_byte) {
        return Err(E::custom(format!("`{name}` is not a header's name, such as X-Signature")));
    }
    Ok(name.to_lowercase())
}

fn deserialize_header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    validate_header_name(&String::deserialize(deserializer)?)
}

fn deserialize_header_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.clone().try_into() {
        Ok(Selector::Header(name)) => validate_header_name(&name).map(Some),
        _ => Err(D::Error::custom(format!("`{text}` is not of the form header:NAME"))),
    }
}

fn deserialize_layout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let placeholders = PLACEHOLDERS.join(", ");
    let unknown =
        layout::split_segments(&text).find(|segment| segment.contains(['{', '}']) && !PLACEHOLDERS.contains(segment));
    if let Some(segment) = unknown {
        return Err(D::Error::custom(format!("`{segment}` is not one of {placeholders}, each in single braces")));
    }
    if !text.contains('{') {
        return Err(D::Error::custom(format!("`{text}` signs nothing of the request: use some of {placeholders}")));
    }
    Ok(text)
}
