//! The producer's liveness, as shown by canaries.

use crate::context::{CheckContext, Requirement};
use crate::history::{Delivery, History, STEP_FAILURE_HINT};
use crate::scenario::Scenario;
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

/// The number of missing canaries at which the producer counts as down.
const MAX_MISSING_CANARIES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    Alive,
    Down,
    Unknown,
}

impl Liveness {
    /// Gives an error if the canaries could not be triggered, which says nothing about the producer's deliveries.
    pub fn from_canaries_since(history: &History, since: RunInstant) -> Result<Self, Inconclusive> {
        // Any new event serves as the canary, which saves the user from sending one.
        let mut first_attempts = history.deliveries.iter().filter_map(|delivery| delivery.attempts.first());
        if history.config.is_manual && first_attempts.any(|first| first.arrived_at >= since) {
            return Ok(Self::Alive);
        }
        let canaries: Vec<_> =
            history.iter_scenario(&Scenario::canary()).filter(|canary| canary.triggered_at >= since).collect();
        if canaries.iter().any(|canary| !canary.attempts.is_empty()) {
            return Ok(Self::Alive);
        }
        if canaries.iter().filter(|canary| canary.cancelled_at.is_some()).count() < MAX_MISSING_CANARIES {
            return Ok(Self::Unknown);
        }
        match canaries.iter().find_map(|canary| canary.get_step_error()) {
            Some(error) => {
                Err(Inconclusive::new(format!("no healthy event could be triggered: {error}"), STEP_FAILURE_HINT))
            }
            None => Ok(Self::Down),
        }
    }

    /// Requests a canary, and keeps the run active for `delivery`.
    pub fn request_canary(context: &CheckContext<'_>, delivery: &Delivery) -> Inconclusive {
        context.add_requirement(Requirement::Canary);
        context.wait_for(delivery, "a healthy event to show that the producer is alive")
    }
}
