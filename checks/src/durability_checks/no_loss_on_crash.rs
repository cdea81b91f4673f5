//! Whether accepted events are delivered, wherever in their life the process is killed.

use super::event_life::EventLife;
use super::loss::{LossSearch, RULE_FAIL, RULE_PASS};
use super::{Precondition, find_missing_precondition};
use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::FaultKind;
use crate::verdict::{EvaluationResult, Outcome};

pub const CHECK: Check = Check {
    id: "no-loss-on-crash",
    title: "No accepted event is lost in a crash between two statements",
    probe: "At each fault point, the process that reached it is killed and started again.",
    rule: &[
        (Outcome::Pass, RULE_PASS),
        (Outcome::Fail, RULE_FAIL),
        (Outcome::NotApplicable, "`durable` is not set under `[promises]`, or hookproof did not start the producer"),
    ],
    basis: "the producer's documented guarantee",
    advice: "Commit an event and its deliveries in one transaction, before responding to the trigger. Take the lease in \
             the transaction that claims a delivery, keep the delivery until it succeeds, and reclaim expired leases.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if let Some(verdict) = find_missing_precondition(context.history, &[Precondition::Durable, Precondition::Process]) {
        return Ok(verdict);
    }
    let life = EventLife::trace_event(context)?;
    LossSearch::start(context, CHECK.id, &life, FaultKind::Crash, "a crash")?.search_points(&life.list_points())
}
