//! Tests several faults on the successive attempts of one event, because a person sends each event of a manual run.

use super::{CheckContext, RetryOutcome};
use crate::history::Delivery;
use crate::retry_sequence::MIN_INTERVAL_COUNT;
use crate::scenario::ScriptedResponse::{self, ResetAfterStatus, Status, Truncate};
use crate::scenario::{Scenario, Script};
use crate::verdict::Inconclusive;

/// The first is the short sequence that the checks of backoff request too.
const FAULT_CHAINS: [&[ScriptedResponse]; 3] =
    [&[Status(500); MIN_INTERVAL_COUNT], &[Status(503), Status(502), Status(504)], &[Truncate, ResetAfterStatus]];

impl<'h> CheckContext<'h> {
    /// Returns a delivery, and the index of its attempt that decides whether the first fault of `scenario` is retried.
    pub fn locate_fault(&self, scenario: &Scenario) -> Result<(&'h Delivery, usize), Inconclusive> {
        if let Some((chain, fault_index)) = find_chain(scenario).filter(|_| self.history.config.is_manual) {
            let delivery = self.query_without_evidence(|context| context.get_delivery(&chain))?;
            // A later attempt may have been the last that the producer allows, so only its retry is evidence.
            if fault_index == 0 || self.query_without_evidence(|context| context.is_retried(delivery, fault_index))? {
                return Ok((self.add_evidence(delivery), fault_index));
            }
        }
        Ok((self.get_delivery(scenario)?, 0))
    }

    /// Whether the attempt at `attempt_index` arrived and was retried. It is an error only while that is pending.
    fn is_retried(&self, delivery: &'h Delivery, attempt_index: usize) -> Result<bool, Inconclusive> {
        let last_index = attempt_index.min(delivery.attempts.len().saturating_sub(1));
        match self.get_retry_outcome(delivery, last_index) {
            Err(inconclusive) if inconclusive.is_pending => Err(inconclusive),
            outcome => Ok(matches!(outcome, Ok(RetryOutcome::Retried(_)))),
        }
    }
}

/// Returns the chain that has the one fault of `scenario`, and the fault's index in it.
fn find_chain(scenario: &Scenario) -> Option<(Scenario, usize)> {
    FAULT_CHAINS.into_iter().find_map(|faults| {
        let fault_index = faults.iter().position(|&fault| Scenario::with_fault(fault) == *scenario)?;
        Some((Scenario::plain(Script::with_faults(faults)), fault_index))
    })
}
