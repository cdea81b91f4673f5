//! The TOML form of a policy. Each value is validated during deserialisation, so that its error has a line number.

use std::time::Duration;

use reqwest::header::HeaderName;
use serde::Deserialize;

use super::built_in;
use crate::config::DeliveryConfig;
use crate::defect::Defects;
use crate::envelope::Envelope;
use crate::jitter::Jitter;
use crate::signature::SignatureScheme;

const MAX_DURATION: Duration = Duration::from_hours(30 * 24);
const DEFAULT_MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const DEFAULT_LEASE_MARGIN: Duration = Duration::from_secs(5);
/// An attempt starts only if its claim took less than the margin.
const MIN_LEASE_MARGIN: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyFile {
    /// The version of the file's format, which its loader validates.
    schema: Option<u32>,
    extends: Option<BasePolicy>,
    #[serde(rename = "models")]
    pub model_note: Option<String>,
    signature: Option<SignatureScheme>,
    envelope: Option<Envelope>,
    id_header: Option<IdHeader>,
    schedule: Option<Vec<BoundedDuration>>,
    jitter: Option<Jitter>,
    timeout: Option<Timeout>,
    lease_margin: Option<LeaseMargin>,
    honour_retry_after: Option<bool>,
    max_retry_after: Option<BoundedDuration>,
    handshake: Option<bool>,
    require_consent: Option<bool>,
    challenge: Option<bool>,
    pub defects: Option<Defects>,
}

impl PolicyFile {
    /// Applies the defaults, and fails if a required key is missing.
    pub fn into_config(self) -> Result<DeliveryConfig, String> {
        let describe_missing = |key| {
            format!("`{key}` is missing; set it, or start from a built-in policy with `extends = \"recommended\"`")
        };
        if self.require_consent == Some(true) && self.handshake != Some(true) {
            return Err("`require_consent` needs `handshake = true`".to_owned());
        }
        if self.challenge == Some(true) && !matches!(self.signature, Some(SignatureScheme::StandardWebhooks)) {
            return Err("`challenge` needs `signature = \"standard-webhooks\"`".to_owned());
        }
        Ok(DeliveryConfig {
            signature: self.signature.ok_or_else(|| describe_missing("signature"))?,
            envelope: self.envelope.ok_or_else(|| describe_missing("envelope"))?,
            id_header: self.id_header.map(|header| header.0),
            schedule: self
                .schedule
                .ok_or_else(|| describe_missing("schedule"))?
                .into_iter()
                .map(|interval| interval.0)
                .collect(),
            jitter: self.jitter.unwrap_or(Jitter::None),
            timeout: self.timeout.ok_or_else(|| describe_missing("timeout"))?.0,
            lease_margin: self.lease_margin.map_or(DEFAULT_LEASE_MARGIN, |margin| margin.0),
            honour_retry_after: self.honour_retry_after.unwrap_or(true),
            max_retry_after: self.max_retry_after.map_or(DEFAULT_MAX_RETRY_AFTER, |duration| duration.0),
            handshake: self.handshake.unwrap_or(false),
            require_consent: self.require_consent.unwrap_or(false),
            challenge: self.challenge.unwrap_or(false),
        })
    }

    /// Takes each key that is not set from the policy that `extends` names.
    pub fn merge_base(self) -> Self {
        let Some(BasePolicy(base)) = self.extends else { return self };
        Self {
            schema: self.schema,
            extends: None,
            model_note: self.model_note.or(base.model_note),
            signature: self.signature.or(base.signature),
            envelope: self.envelope.or(base.envelope),
            id_header: self.id_header.or(base.id_header),
            schedule: self.schedule.or(base.schedule),
            jitter: self.jitter.or(base.jitter),
            timeout: self.timeout.or(base.timeout),
            lease_margin: self.lease_margin.or(base.lease_margin),
            honour_retry_after: self.honour_retry_after.or(base.honour_retry_after),
            max_retry_after: self.max_retry_after.or(base.max_retry_after),
            handshake: self.handshake.or(base.handshake),
            require_consent: self.require_consent.or(base.require_consent),
            challenge: self.challenge.or(base.challenge),
            defects: self.defects.or(base.defects),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct BasePolicy(Box<PolicyFile>);

impl TryFrom<String> for BasePolicy {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match built_in::get_source(&name) {
            Some(text) => {
                Ok(Self(toml::from_str::<PolicyFile>(text).map_err(|error| error.to_string())?.merge_base().into()))
            }
            None => Err(format!("cannot extend {name:?}; the built-in policies are {}", built_in::NAMES.join(", "))),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct IdHeader(HeaderName);

impl TryFrom<String> for IdHeader {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let header: HeaderName = name.parse().map_err(|_| format!("{name:?} is not a header name"))?;
        match header.as_str() {
            "host" | "connection" | "content-length" | "content-type" | "transfer-encoding" => {
                Err(format!("{name:?} frames the request, so it cannot carry an id"))
            }
            _ => Ok(Self(header)),
        }
    }
}

/// A duration of at most `MAX_DURATION`, so that sums cannot overflow.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct BoundedDuration(Duration);

impl TryFrom<String> for BoundedDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().ends_with('M') {
            return Err(format!("{text:?} could mean minutes or months; write `m` for minutes"));
        }
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if duration <= MAX_DURATION => Ok(Self(duration)),
            Ok(_) => Err(format!("{text:?} is longer than {}", humantime::format_duration(MAX_DURATION))),
            Err(error) => Err(format!("{text:?} is not a duration: {error}")),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "BoundedDuration")]
struct Timeout(Duration);

impl TryFrom<BoundedDuration> for Timeout {
    type Error = &'static str;

    fn try_from(BoundedDuration(duration): BoundedDuration) -> Result<Self, Self::Error> {
        if duration.is_zero() { Err("the timeout must be longer than zero") } else { Ok(Self(duration)) }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "BoundedDuration")]
struct LeaseMargin(Duration);

impl TryFrom<BoundedDuration> for LeaseMargin {
    type Error = String;

    fn try_from(BoundedDuration(duration): BoundedDuration) -> Result<Self, String> {
        if duration < MIN_LEASE_MARGIN {
            return Err(format!("lease_margin must be at least {}", humantime::format_duration(MIN_LEASE_MARGIN)));
        }
        Ok(Self(duration))
    }
}
