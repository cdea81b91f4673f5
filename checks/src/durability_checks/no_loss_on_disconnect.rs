//! Whether accepted events are delivered, wherever in their life the database connection is reset.

use super::event_life::EventLife;
use super::loss::{LossSearch, RULE_FAIL, RULE_PASS};
use super::{Precondition, find_missing_precondition};
use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::FaultKind;
use crate::verdict::{EvaluationResult, Outcome};

pub const CHECK: Check = Check {
    id: "no-loss-on-disconnect",
    title: "No accepted event is lost when a database connection is reset",
    probe: "At each fault point, the database connection of the process that reached it is reset.",
    rule: &[
        (Outcome::Pass, RULE_PASS),
        (Outcome::Fail, RULE_FAIL),
        (
            Outcome::NotApplicable,
            "`durable` is not set under `[promises]`, or the target has no `[[process]]` or no `[database]`",
        ),
    ],
    basis: "the producer's documented guarantee",
    advice: "Fail the trigger if its commit fails. Treat a failed statement as one that may have run: leave the \
             delivery to a lease that expires, and never drop it.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let preconditions = [Precondition::Durable, Precondition::Process, Precondition::Database];
    if let Some(verdict) = find_missing_precondition(context.history, &preconditions) {
        return Ok(verdict);
    }
    let life = EventLife::trace_event(context)?;
    LossSearch::start(context, CHECK.id, &life, FaultKind::Disconnect, "a disconnect")?
        .search_points(&life.list_points())
}
