//! Detects a request's signature scheme by verifying the signature.

mod candidates;
mod challenge;
mod components;
mod crypto;
mod declared;
mod jwt;
mod keys;
mod layout;
mod library;
mod message;
mod public_key;
mod recipe;
mod request_url;
mod rfc9421;
mod scheme;
mod search;
mod signature_match;
#[cfg(test)]
mod tests;
mod unverified;
mod validity;

use std::fmt;

pub use challenge::{create_challenge_response, get_challenge};
pub(super) use crypto::is_digest;
pub use declared::DeclaredSignature;
pub use recipe::{SignatureRecipe, TimeUnit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use validity::TimeViolation;
pub(super) use validity::{list_signed_body_times, to_unix_millis};

use super::body::Body;
use super::{AnalysisContext, RawRequest, redaction};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum SignatureStatus {
    #[default]
    None,
    /// A signature's header with no signature in it.
    Empty {
        #[serde(rename = "place")]
        location: String,
    },
    /// A credential that doesn't depend on the request.
    Token {
        #[serde(rename = "place")]
        location: String,
    },
    /// A value that matches a signature pattern, with no identified scheme.
    Unknown {
        #[serde(rename = "place")]
        location: String,
        #[serde(rename = "obstacle")]
        unverifiable_reason: UnverifiableReason,
    },
    /// The header names and format match a known scheme, but verification was not possible.
    Recognised {
        #[serde(rename = "place")]
        location: String,
        scheme: String,
        #[serde(rename = "obstacle")]
        unverifiable_reason: UnverifiableReason,
    },
    /// Verification with the known secret failed.
    Mismatch {
        #[serde(rename = "place")]
        location: String,
        scheme: Option<String>,
        /// The producer's error, if a variant of the scheme reproduces the signature.
        cause: Option<String>,
    },
    /// Standard Webhooks headers that verify only with a key other than the decoded secret.
    #[serde(rename = "keyed-another-way")]
    NonStandardKey {
        #[serde(rename = "proof")]
        signature: VerifiedSignature,
    },
    Verified {
        #[serde(rename = "proofs")]
        verified_signatures: Vec<VerifiedSignature>,
        /// Other signature headers that didn't verify, so that what they cover is unknown.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unverified: Vec<String>,
    },
}

/// Why verification was inconclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnverifiableReason {
    NoSecret,
    NoPublicKey,
    NoEndpointId,
    UnknownScheme,
    Unsupported,
    TooLarge,
    Compressed,
}

/// A signature that verified, and what it covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VerifiedSignature {
    pub header: String,
    /// The scheme's name, if the header is a known scheme's.
    pub scheme: Option<String>,
    /// A description of the algorithm, the signed message and the key.
    #[serde(rename = "recipe")]
    pub description: String,
    /// A time outside the body that can't be changed without breaking the signature.
    pub timestamp: Option<SignedTime>,
    pub covers_body: bool,
    pub covers_query: bool,
    pub covered_headers: Vec<String>,
    /// Present if the signature matches, but the request arrived outside its validity period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_violation: Option<TimeViolation>,
}

impl VerifiedSignature {
    /// Whether it is a `v1a` signature, which Standard Webhooks has replaced with `v2a`.
    pub fn is_obsolete(&self) -> bool {
        self.scheme.as_deref() == Some(scheme::STANDARD_V1A)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignedTime {
    pub header: String,
    /// Absent if it is written in a form that hookproof can't read.
    pub unix_millis: Option<i64>,
}

impl SignatureStatus {
    pub(super) fn from_request(raw: &RawRequest, body: &Body, context: AnalysisContext<'_>) -> Self {
        let mut status = search::detect_signature(raw, body, context);
        status
            .list_untrusted_strings()
            .into_iter()
            .for_each(|text| *text = redaction::redact_label(text, context.redactor));
        status
    }

    /// Returns the verified signatures, including one with a non-standard key.
    pub fn verified_signatures(&self) -> &[VerifiedSignature] {
        match self {
            Self::Verified { verified_signatures, .. } => verified_signatures,
            Self::NonStandardKey { signature } => std::slice::from_ref(signature),
            _ => &[],
        }
    }

    /// Whether there is a signature at all, verified or not.
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::None | Self::Empty { .. } | Self::Token { .. })
    }

    /// Returns a reason and a hint if a signature is present but its coverage is unknown.
    pub fn get_inconclusive_reason(&self) -> Option<(String, &'static str)> {
        match self {
            Self::Unknown { unverifiable_reason: reason, .. }
            | Self::Recognised { unverifiable_reason: reason, .. } => Some((self.to_string(), reason.get_hint())),
            Self::Mismatch { .. } => Some((self.to_string(), "Correct what `signature-verifies` reports first.")),
            Self::Verified { unverified, .. } if !unverified.is_empty() => Some((
                format!("{} could not be verified", unverified.join(", ")),
                UnverifiableReason::UnknownScheme.get_hint(),
            )),
            _ => None,
        }
    }

    /// Returns the location of what looks like a signature, if none verifies.
    pub fn get_unverified_location(&self) -> Option<&str> {
        match self {
            Self::Unknown { location, .. } | Self::Recognised { location, .. } | Self::Mismatch { location, .. } => {
                Some(location)
            }
            _ => None,
        }
    }

    /// Returns a header whose signature is verified in `other` but not in `self`.
    pub fn find_missing_header<'a>(&self, other: &'a Self) -> Option<&'a str> {
        let is_verified = |signature: &&VerifiedSignature| {
            self.verified_signatures().iter().any(|candidate| candidate.header == signature.header)
        };
        other
            .verified_signatures()
            .iter()
            .find(|signature| !is_verified(signature))
            .map(|signature| signature.header.as_str())
    }

    pub fn covers_body(&self) -> bool {
        self.verified_signatures().iter().any(|signature| signature.covers_body)
    }

    /// Returns the time violation of a header that has no currently valid signature.
    pub fn get_time_violation(&self) -> Option<&TimeViolation> {
        let has_valid_signature = |header: &str| {
            self.verified_signatures()
                .iter()
                .any(|signature| signature.header == header && signature.time_violation.is_none())
        };
        self.verified_signatures()
            .iter()
            .find(|signature| !has_valid_signature(&signature.header))?
            .time_violation
            .as_ref()
    }

    pub fn get_signed_time(&self) -> Option<&SignedTime> {
        self.verified_signatures().iter().find_map(|signature| signature.timestamp.as_ref())
    }

    /// Returns every string that contains a name chosen by the producer, for redaction.
    fn list_untrusted_strings(&mut self) -> Vec<&mut String> {
        fn iter_strings(signature: &mut VerifiedSignature) -> impl Iterator<Item = &mut String> {
            let time = signature.timestamp.as_mut().map(|time| &mut time.header);
            [&mut signature.header, &mut signature.description]
                .into_iter()
                .chain(time)
                .chain(&mut signature.covered_headers)
        }
        match self {
            Self::None => Vec::new(),
            Self::Empty { location }
            | Self::Token { location }
            | Self::Unknown { location, .. }
            | Self::Recognised { location, .. }
            | Self::Mismatch { location, .. } => vec![location],
            Self::NonStandardKey { signature } => iter_strings(signature).collect(),
            Self::Verified { verified_signatures, unverified } => {
                verified_signatures.iter_mut().flat_map(iter_strings).chain(unverified).collect()
            }
        }
    }
}

impl fmt::Display for SignatureStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("no signature"),
            Self::Empty { location } => write!(f, "an empty signature in {location}"),
            Self::Token { location } => write!(f, "only a token, in {location}"),
            Self::Unknown { location, unverifiable_reason: reason } => {
                write!(f, "{location} looks like a signature, but {reason}")
            }
            Self::Recognised { location, scheme, unverifiable_reason: reason } => {
                write!(f, "{location} follows {scheme}, but {reason}")
            }
            Self::Mismatch { location, scheme, cause } => {
                write!(f, "{location} does not verify")?;
                scheme.iter().try_for_each(|scheme| write!(f, " under {scheme}"))?;
                cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
            }
            Self::NonStandardKey { signature } => write!(f, "{signature}, which is not the standard's key"),
            Self::Verified { verified_signatures, .. } => {
                verified_signatures.iter().take(1).try_for_each(|signature| signature.fmt(f))?;
                if verified_signatures.len() > 1 {
                    write!(f, " (and {} more)", verified_signatures.len() - 1)
                } else {
                    Ok(())
                }
            }
        }
    }
}

impl fmt::Display for VerifiedSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(violation) = &self.time_violation {
            return write!(f, "{} matches, but a receiver rejects it: {}", self.header, violation.description);
        }
        write!(f, "{} verifies", self.header)?;
        self.scheme.iter().try_for_each(|scheme| write!(f, " ({scheme})"))?;
        write!(f, ": {}", self.description)
    }
}

impl fmt::Display for UnverifiableReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSecret => "the secret is not known",
            Self::NoPublicKey => "the public key is not known",
            Self::NoEndpointId => "the endpoint id that `v2a` signs is not known",
            Self::UnknownScheme => "no scheme that hookproof knows verifies it",
            Self::Unsupported => "hookproof lacks its algorithm or one of its components",
            Self::TooLarge => "the request is too large to search in full",
            Self::Compressed => "it may sign the body before a compression that hookproof cannot decode",
        })
    }
}

impl UnverifiableReason {
    /// Returns the user action that would allow verification.
    pub fn get_hint(self) -> &'static str {
        match self {
            Self::NoSecret => {
                "Give the signing secret with `--secret`, or pass `{{secret}}` to the producer in the target."
            }
            Self::NoPublicKey => {
                "Give the public key as the secret: in PEM or, for Ed25519, as whpk_ and then base64 or hex."
            }
            Self::NoEndpointId => {
                "Add `capture = { endpoint_id = \"$.id\" }` to the step that creates the endpoint, \
                 or `endpoint_id = \"ID\"` under `[vars]`."
            }
            Self::Unsupported => {
                "Make the producer send an `alg` that RFC 9421 registers, or verify the signature with another tool."
            }
            Self::UnknownScheme => "Check the secret, and describe the scheme in the target's `[signature]` table.",
            Self::TooLarge => "Trigger a smaller event.",
            Self::Compressed => {
                "Check the secret, and make the producer send the body uncompressed, or in gzip or deflate."
            }
        }
    }
}
