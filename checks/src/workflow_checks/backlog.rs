//! Waits for several events at once.

use crate::context::CheckContext;
use crate::history::{AttemptEndReason, Delivery};
use crate::termination::TerminationEvidence;
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

/// Events that will not complete.
pub struct Loss<'h> {
    pub events: Vec<&'h Delivery>,
    /// For the first of them.
    pub evidence: TerminationEvidence,
}

/// When the first complete 2xx response to `event` was sent.
pub fn get_completion_time(event: &Delivery) -> Option<RunInstant> {
    let ends = event.attempts.iter().filter(|attempt| attempt.response.is_success()).filter_map(|attempt| attempt.end);
    ends.filter(|end| end.reason == AttemptEndReason::Completed).map(|end| end.at).next()
}

pub fn is_delivered(event: &Delivery) -> bool {
    get_completion_time(event).is_some()
}

/// Waits until each of `events` `is_complete`. Once they have all been idle, `confirm_termination` gets one that is
/// not, and the time of their last activity, which is no earlier than `since`.
pub fn find_loss<'h>(
    context: &CheckContext<'h>,
    events: &[&'h Delivery],
    since: RunInstant,
    is_complete: impl Fn(&Delivery) -> bool,
    confirm_termination: impl FnOnce(&'h Delivery, RunInstant) -> Result<TerminationEvidence, Inconclusive>,
) -> Result<Option<Loss<'h>>, Inconclusive> {
    let missing: Vec<_> = events.iter().copied().filter(|event| !is_complete(event)).collect();
    if missing.is_empty() {
        return Ok(None);
    }
    let last_attempts = events.iter().filter_map(|event| event.attempts.last());
    let idle_since = last_attempts.clone().map(|attempt| attempt.get_last_activity()).fold(since, RunInstant::max);
    let are_all_closed = last_attempts.clone().all(|attempt| attempt.end.is_some());
    context.wait_until(are_all_closed.then_some(()), idle_since, "a response to end")?;
    context.wait_for_duration(idle_since, context.get_latency_threshold(), "the remaining events")?;
    // An event that got another one's response in a batch can be awaited, but is no evidence.
    let valid = missing.iter().copied().find(|event| event.invalidation.is_none());
    let first = context.wait_until(valid, idle_since, "the remaining events")?;
    let evidence = confirm_termination(first, idle_since)?;
    context.add_evidence(first);
    Ok(Some(Loss { events: missing, evidence }))
}
