//! The hashes and encodings that signatures are made from.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Digest;

use crate::request::RawRequest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hash {
    #[default]
    Sha256,
    Sha1,
    Sha384,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 4] = [Self::Sha256, Self::Sha1, Self::Sha384, Self::Sha512];

    pub fn get_output_length(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    pub fn compute_digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha1 => sha1::Sha1::digest(message).to_vec(),
            Self::Sha256 => sha2::Sha256::digest(message).to_vec(),
            Self::Sha384 => sha2::Sha384::digest(message).to_vec(),
            Self::Sha512 => sha2::Sha512::digest(message).to_vec(),
        }
    }

    pub fn compute_hmac(self, key: &[u8], message: &[u8]) -> Option<Vec<u8>> {
        fn compute_tag<M: Mac + KeyInit>(key: &[u8], message: &[u8]) -> Option<Vec<u8>> {
            Some(M::new_from_slice(key).ok()?.chain_update(message).finalize().into_bytes().to_vec())
        }
        match self {
            Self::Sha1 => compute_tag::<Hmac<sha1::Sha1>>(key, message),
            Self::Sha256 => compute_tag::<Hmac<sha2::Sha256>>(key, message),
            Self::Sha384 => compute_tag::<Hmac<sha2::Sha384>>(key, message),
            Self::Sha512 => compute_tag::<Hmac<sha2::Sha512>>(key, message),
        }
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sha1 => "HMAC-SHA1",
            Self::Sha256 => "HMAC-SHA256",
            Self::Sha384 => "HMAC-SHA384",
            Self::Sha512 => "HMAC-SHA512",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
    Base64Url,
    Base64Hex,
}

impl Encoding {
    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => STANDARD_PAD_INDIFFERENT.decode(text).ok(),
            Self::Base64Url => URL_SAFE_PAD_INDIFFERENT.decode(text).ok(),
            Self::Base64Hex => hex::decode(Self::Base64.decode(text)?).ok(),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hex => "hex",
            Self::Base64 => "base64",
            Self::Base64Url => "URL-safe base64",
            Self::Base64Hex => "base64 of hex",
        })
    }
}

/// SHA-512 in base64 of hex.
const MAX_ENCODED_DIGEST_BYTES: usize = 172;

/// Decodes text that has the size of a digest.
pub fn decode_digest(text: &str) -> Option<(Encoding, Vec<u8>)> {
    // Try the strictest encoding first, because hex and base64 of hex are both valid base64.
    let encodings = [Encoding::Hex, Encoding::Base64Hex, Encoding::Base64, Encoding::Base64Url];
    let encodings = encodings.into_iter().filter(|_| text.len() <= MAX_ENCODED_DIGEST_BYTES);
    let mut decoded = encodings.filter_map(|encoding| Some((encoding, encoding.decode(text)?)));
    decoded.find(|(_, bytes)| Hash::ALL.iter().any(|hash| hash.get_output_length() == bytes.len()))
}

/// Excludes the length of SHA-384, which is far rarer than a random token of 64 characters.
pub fn is_digest(text: &str) -> bool {
    decode_digest(text).is_some_and(|(_, bytes)| bytes.len() != Hash::Sha384.get_output_length())
}

/// Whether `digest` is an unkeyed digest of the body, before or after compression.
pub fn is_body_digest(raw: &RawRequest, digest: &[u8]) -> bool {
    let hash = Hash::ALL.into_iter().find(|hash| hash.get_output_length() == digest.len());
    hash.is_some_and(|hash| {
        raw.decompressed_body.iter().chain([&raw.body]).any(|body| hash.compute_digest(body) == digest)
    })
}
