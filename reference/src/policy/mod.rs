//! A policy: the engine's behaviour, as data.

mod built_in;
mod file;

use std::time::Duration;

use serde::Deserialize;

use crate::config::DeliveryConfig;
use crate::defect::Defects;
use file::PolicyFile;

/// How an [`Engine`](crate::Engine) serialises, signs and retries its deliveries.
///
/// The accessors return the declared values. Defects change the engine's behaviour, but never these values. A policy
/// file is read by deserializing it from TOML.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "PolicyFile")]
pub struct Policy {
    model_note: Option<String>,
    pub(crate) config: DeliveryConfig,
    pub(crate) defects: Defects,
}

impl TryFrom<PolicyFile> for Policy {
    type Error = String;

    fn try_from(file: PolicyFile) -> Result<Self, String> {
        let mut file = file.merge_base();
        Ok(Self {
            model_note: file.model_note.take().filter(|note| !note.is_empty()),
            defects: file.defects.take().unwrap_or_default(),
            config: file.into_config()?,
        })
    }
}

impl Policy {
    /// The names of the policies that are compiled in.
    pub const BUILT_IN: &[&str] = built_in::NAMES;

    /// The built-in policy with this `name`, which is case-insensitive.
    pub fn from_built_in(name: &str) -> Option<Self> {
        toml::from_str(built_in::get_source(name)?).ok()
    }

    /// The sentence for reports to print when this policy models another system instead of measuring it.
    pub fn model_note(&self) -> Option<&str> {
        self.model_note.as_deref()
    }

    /// The deadline for one attempt, from connecting to the end of the response.
    pub fn timeout(&self) -> Duration {
        self.config.timeout
    }

    /// How long a claimed delivery is withheld from other workers.
    pub fn get_lease(&self) -> Duration {
        self.config.get_lease()
    }

    /// The retry intervals, before jitter.
    pub fn schedule(&self) -> Vec<Duration> {
        self.config.schedule.clone()
    }

    /// The maximum jitter as a fraction of a retry interval: 0 for none, 1 for full jitter.
    pub fn jitter_fraction(&self) -> f64 {
        self.config.jitter.get_fraction()
    }

    /// The maximum retry interval, including jitter, unless `Retry-After` requests a longer one.
    pub fn get_max_retry_interval(&self) -> Duration {
        self.iter_max_intervals().max().unwrap_or_default()
    }

    /// The maximum duration of a delivery without `Retry-After`: every interval at its maximum, and every attempt
    /// timing out.
    pub fn get_max_retry_duration(&self) -> Duration {
        self.iter_max_intervals().map(|interval| interval + self.timeout()).sum::<Duration>() + self.timeout()
    }

    fn iter_max_intervals(&self) -> impl Iterator<Item = Duration> {
        self.config.schedule.iter().map(|&interval| self.config.jitter.get_upper_bound(interval))
    }
}
