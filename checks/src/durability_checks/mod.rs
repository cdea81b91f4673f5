//! Checks that inject a fault at each point in an event's life: between two of the producer's statements, and on either
//! side of the receiver's response.
//!
//! `event_life` finds the points. `fault_probe` sends one event for a point, `recovery` observes what became of it,
//! `loss` searches the points for a confirmed loss, and `finding` formats the evidence.

mod canaries;
mod coverage;
mod event_life;
mod exclusive_claim;
mod fault_probe;
mod finding;
mod loss;
mod no_loss_on_crash;
mod no_loss_on_database_outage;
mod no_loss_on_disconnect;
mod recovery;
mod stale_worker_is_fenced;
#[cfg(test)]
mod tests;

use crate::check::Check;
use crate::history::History;
use crate::verdict::Verdict;

pub const CHECKS: &[&Check] = &[
    &no_loss_on_crash::CHECK,
    &no_loss_on_disconnect::CHECK,
    &no_loss_on_database_outage::CHECK,
    &exclusive_claim::CHECK,
    &stale_worker_is_fenced::CHECK,
];

#[derive(Clone, Copy)]
enum Precondition {
    Durable,
    Process,
    Database,
}

/// Returns the not-applicable verdict for the first of `preconditions` that the target lacks.
fn find_missing_precondition(history: &History, preconditions: &[Precondition]) -> Option<Verdict> {
    preconditions.iter().find_map(|precondition| {
        let (is_met, reason, setting) = match precondition {
            Precondition::Durable => (
                history.config.guarantees.durable,
                "durability is not guaranteed",
                "`durable = true` under `[promises]`",
            ),
            Precondition::Process => {
                (history.config.has_process, "hookproof faults only a producer that it started", "`[[process]]`")
            }
            Precondition::Database => {
                (history.database.is_some(), "the producer's statements are not observed", "`[database]`")
            }
        };
        (!is_met).then(|| Verdict::missing_precondition(reason, setting))
    })
}
