//! The producer's documented behaviour: the `[promises]` table of a target.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::HumanDuration;

/// The producer's documented guarantees. They let a check decide that no further attempt will arrive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guarantees {
    /// The maximum retry interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "longest_gap")]
    pub max_retry_interval: Option<HumanDuration>,
    /// The request timeout: the longest time that the producer waits for a response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<HumanDuration>,
    /// The longest time from a delivery's first attempt to its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "gives_up_within")]
    pub max_retry_duration: Option<HumanDuration>,
    /// The retry intervals, in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Vec<HumanDuration>>,
    /// How far a retry interval may deviate from `schedule` either way, as a fraction from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<Fraction>,
    /// A repeated trigger creates one event.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idempotent_ingest: bool,
    /// Accepted events survive a crash.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub durable: bool,
    /// The longest time that work held by a dead worker waits, beyond `longest_gap`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<HumanDuration>,
    /// An event goes to every subscription of its topic.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "fans_out")]
    pub supports_fan_out: bool,
    /// The maximum number of requests per minute to one subscription.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit_per_minute: Option<std::num::NonZeroU32>,
    /// No request goes to a private or loopback address, other than the receiver's own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub blocks_private_addresses: bool,
    /// Accepted events survive SIGTERM.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drains_on_shutdown: bool,
    /// The longest time after `[[rotate]]` until events are signed with the new secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation_delay: Option<HumanDuration>,
    /// The events of one subscription are acknowledged in the order in which they were accepted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ordered: bool,
    /// With `ordered`: each first attempt waits for the one before it, but a later event may overtake a retry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retries_may_reorder: bool,
}

impl Guarantees {
    pub fn has_retry_interval(&self) -> bool {
        self.max_retry_interval.is_some() || self.schedule.is_some()
    }

    /// Returns the longest retry interval that `jitter` allows for `step` of the schedule.
    pub fn add_max_jitter(&self, step: HumanDuration) -> Duration {
        step.0.mul_f64(1.0 + self.jitter.map_or(0.0, f64::from))
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Fraction(f64);

impl TryFrom<f64> for Fraction {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        if (0.0..=1.0).contains(&number) {
            Ok(Self(number))
        } else {
            Err(format!("{number} is not a fraction from 0 to 1; write 20% as 0.2"))
        }
    }
}

impl From<Fraction> for f64 {
    fn from(fraction: Fraction) -> Self {
        fraction.0
    }
}
