//! Whether accepted events are delivered after the database has been unreachable.

use std::time::Duration;

use super::event_life::{EventLife, StepPoint};
use super::loss::{LossSearch, RULE_FAIL, RULE_PASS};
use super::{Precondition, find_missing_precondition};
use crate::check::Check;
use crate::context::CheckContext;
use crate::scenario::{FaultKind, FaultPoint, FaultPosition};
use crate::time::HumanDuration;
use crate::verdict::{EvaluationResult, Outcome};

pub const CHECK: Check = Check {
    id: "no-loss-on-database-outage",
    title: "No accepted event is lost in a database outage",
    probe: "Every database connection is reset, and new ones are refused for 2 s: during a trigger, during an attempt \
            that fails, and during backoff.",
    rule: &[
        (Outcome::Pass, RULE_PASS),
        (Outcome::Fail, RULE_FAIL),
        (
            Outcome::NotApplicable,
            "`durable` is not set under `[promises]`, or the target has no `[[process]]` or no `[database]`",
        ),
    ],
    basis: "the producer's documented guarantee",
    advice: "Fail the trigger while the event cannot be stored. Leave a delivery whose result cannot be recorded to a \
             lease that expires, and never drop it.",
    evaluate,
};

const OUTAGE_DURATION: Duration = Duration::from_secs(2);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let preconditions = [Precondition::Durable, Precondition::Process, Precondition::Database];
    if let Some(verdict) = find_missing_precondition(context.history, &preconditions) {
        return Ok(verdict);
    }
    let (life, kind) = (EventLife::trace_event(context)?, FaultKind::Outage(HumanDuration(OUTAGE_DURATION)));
    LossSearch::start(context, CHECK.id, &life, kind, "a database outage")?.search_points(&select_points(&life))
}

/// An outage outlasts several statements, so one point in each phase covers the others.
fn select_points(life: &EventLife<'_>) -> Vec<StepPoint> {
    let points = life.list_points();
    let find_point = |is_match: fn(FaultPosition) -> bool| points.iter().find(|point| is_match(point.point.position));
    let during_trigger = find_point(|position| matches!(position, FaultPosition::BeforeStatement { .. }));
    let during_attempt = find_point(|position| position == FaultPosition::BeforeResponse);
    let after_attempt = find_point(|position| matches!(position, FaultPosition::AfterResponse(_)));
    let during_backoff = after_attempt.zip(life.retry_interval).map(|(point, interval)| {
        // The retry becomes due during the outage.
        let delay = (interval / 2).max(interval.saturating_sub(OUTAGE_DURATION / 2));
        let position = FaultPosition::AfterResponse(HumanDuration(delay));
        StepPoint { point: FaultPoint { position, ..point.point }, ..*point }
    });
    [during_trigger.copied(), during_attempt.copied(), during_backoff].into_iter().flatten().collect()
}
