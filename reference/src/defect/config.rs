//! Hooks on the delivery configuration and the retry schedule.

use std::time::Duration;

use super::set::{Defect, Defects};
use crate::config::DeliveryConfig;
use crate::jitter::Jitter;
use crate::signature::SignatureScheme;

impl Defects {
    /// Returns the configuration that the engine applies, given the `config` that its policy declares.
    pub fn alter_config(&self, mut config: DeliveryConfig) -> DeliveryConfig {
        for defect in self.enabled.iter() {
            match defect {
                Defect::Unsigned => config.signature = SignatureScheme::None,
                Defect::TimestampUnsigned => config.signature = SignatureScheme::BodyHmac,
                Defect::NoBackoff => config.schedule.fill(Duration::ZERO),
                Defect::IgnoresRetryAfter => config.honour_retry_after = false,
                Defect::NoJitter => config.jitter = Jitter::None,
                Defect::OmitsLastRetry => drop(config.schedule.pop()),
                _ => {}
            }
        }
        config
    }

    /// Returns the interval before the next attempt. `None` means that `schedule` is exhausted.
    pub fn alter_retry_interval(&self, schedule: &[Duration], interval: Option<Duration>) -> Option<Duration> {
        interval.or(schedule.last().copied().filter(|_| self.is_enabled(Defect::RetriesForever)))
    }
}
