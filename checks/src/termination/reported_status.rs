//! Termination evidence that the producer reports: a final status, or the exit of a `delivers` command.

use super::TerminationEvidence;
use super::command_exit::is_exit_final;
use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::verdict::Inconclusive;

pub(super) fn find_reported_evidence(
    context: &CheckContext<'_>,
    delivery: &Delivery,
) -> Result<Option<TerminationEvidence>, Inconclusive> {
    let sample = delivery.find_final_status();
    if let Some(sample) = sample.filter(|sample| !was_followed_by_attempt(context.history, &sample.value)) {
        return Ok(Some(TerminationEvidence::Status { state: sample.status, value: sample.value.clone() }));
    }
    match delivery.exit.and_then(|exit| exit.code) {
        Some(code) if is_exit_final(context)? => Ok(Some(TerminationEvidence::Exit { code })),
        _ => Ok(None),
    }
}

/// An attempt after the status `value` shows that this status is not final, for any delivery.
fn was_followed_by_attempt(history: &History, value: &str) -> bool {
    history.iter_probes().filter(|delivery| !delivery.scenario.is_healthy()).any(|delivery| {
        let first_sample = delivery.status_samples.iter().find(|sample| sample.value == value);
        first_sample.zip(delivery.attempts.last()).is_some_and(|(sample, last)| last.arrived_at > sample.responded_at)
    })
}
