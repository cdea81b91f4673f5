//! Finds the steps that every event goes through, and so the fault points, by tracing a few events without a fault.

use std::time::Duration;

use crate::context::{CheckContext, RetryOutcome};
use crate::history::{Delivery, MAX_STORED_OCCURRENCES, StatementRecord};
use crate::scenario::{
    Action, ConcurrencyClass, FaultPoint, FaultPosition, Scenario, Script, ScriptedResponse, StatementKey,
    StatementOccurrence,
};
use crate::time::{HumanDuration, RunInstant};
use crate::verdict::Inconclusive;

const WORKFLOW_NAME: &str = "statement-trace";
const TRACE_COUNT: usize = 3;
/// A statement of fewer traces than this is maintenance that happened to run.
const MIN_TRACE_COUNT: usize = 2;
/// Time for the producer to record an attempt's result.
pub const PERSIST_DELAY: Duration = Duration::from_millis(300);
const MIN_IDLE_DURATION: Duration = Duration::from_secs(1);

pub struct EventLife<'h> {
    /// In the order in which they happen.
    pub steps: Vec<Step<'h>>,
    /// A traced event, if the target has a database.
    pub example: Option<&'h Delivery>,
    /// `None` if the producer does not retry.
    pub retry_interval: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Step<'h> {
    Statement(StatementStep<'h>),
    /// The attempt with this number, counted from 1.
    Attempt(usize),
}

#[derive(Clone, Copy)]
pub struct StatementStep<'h> {
    pub record: &'h StatementRecord,
    pub occurrence: StatementOccurrence,
    /// The latest statement since the last attempt that precedes this one in every trace.
    previous: Option<StatementOccurrence>,
    /// It was sent before the last attempt or the trigger, and waited for the event.
    is_blocking: bool,
    /// The latest end among this statement and those sent during it, as a blocking read may end before the write that
    /// woke it. It is no earlier than that of `previous`.
    order: (RunInstant, bool),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// One side of one step.
#[derive(Clone, Copy)]
pub struct StepPoint {
    pub step_index: usize,
    pub side: Side,
    pub point: FaultPoint,
}

impl<'h> EventLife<'h> {
    /// Runs the workflow that all durability checks share.
    pub fn trace_event(context: &CheckContext<'h>) -> Result<Self, Inconclusive> {
        let first_retry =
            context.query_without_evidence(|context| context.get_first_retry_outcome(&Scenario::one_500()))?;
        let retry_interval = if let RetryOutcome::Retried(interval) = first_retry { Some(interval) } else { None };
        let mut life = Self { steps: Vec::new(), example: None, retry_interval };
        let script = life.build_script(1);
        let mut statements = Vec::new();
        if let Some(database) = &context.history.database {
            let traces = record_traces(context, &script)?;
            statements = find_statement_steps(&traces, &database.idle_statements);
            if statements.is_empty() {
                return Err(describe_missing_statements(database.undecoded_connection_count));
            }
            life.example = traces.first().copied();
        }
        for attempt_count in 0..=script.iter_responses().count() {
            life.steps.extend((attempt_count > 0).then_some(Step::Attempt(attempt_count)));
            let current = statements.iter().filter(|step| step.record.attempt_count == attempt_count);
            life.steps.extend(current.copied().map(Step::Statement));
        }
        Ok(life)
    }

    /// Returns the shortest script with which an event reaches the steps that follow `attempt_count` attempts.
    pub fn build_script(&self, attempt_count: usize) -> Script {
        let has_failure = attempt_count > 0 && self.retry_interval.is_some();
        Script::with_faults(Vec::from_iter(has_failure.then_some(ScriptedResponse::Status(500))))
    }

    /// Lists both sides of each statement and of the first response. The point after the response is last: the producer
    /// runs on while that fault is injected, so it would be blamed for a gap between the next statements.
    pub fn list_points(&self) -> Vec<StepPoint> {
        let mut points = Vec::new();
        for (step_index, step) in self.steps.iter().enumerate() {
            let (attempt_count, before, after) = match *step {
                Step::Statement(StatementStep { record, occurrence, previous, is_blocking, .. }) => {
                    let before = FaultPosition::BeforeStatement { fingerprint: record.key.fingerprint, previous };
                    (
                        record.attempt_count,
                        (!is_blocking).then_some(before),
                        FaultPosition::AfterStatement { statement: occurrence, previous },
                    )
                }
                Step::Attempt(1) => {
                    let after = FaultPosition::AfterResponse(HumanDuration(Duration::ZERO));
                    (1, Some(FaultPosition::BeforeResponse), after)
                }
                Step::Attempt(_) => continue,
            };
            let positions = before.map(|before| (Side::Before, before)).into_iter().chain([(Side::After, after)]);
            points.extend(positions.map(|(side, position)| StepPoint {
                step_index,
                side,
                point: FaultPoint { attempt_count, position },
            }));
        }
        points.sort_by_key(|point| matches!(point.point.position, FaultPosition::AfterResponse(_)));
        points
    }

    /// Time for the statements that follow an event's acknowledgement.
    pub fn get_completion_delay(&self) -> Duration {
        let acknowledged_at = self.example.and_then(Delivery::get_acknowledgement_time).unwrap_or_default();
        let own_steps = self
            .example
            .iter()
            .flat_map(|example| &example.statements)
            .filter(|record| self.iter_statements().any(|step| is_same_step(step.record, record)));
        let duration = own_steps.map(|record| record.ended_at - acknowledged_at).max().unwrap_or_default();
        (duration * 2).min(PERSIST_DELAY)
    }

    pub fn iter_statements(&self) -> impl Iterator<Item = &StatementStep<'h>> {
        self.steps.iter().filter_map(|step| if let Step::Statement(statement) = step { Some(statement) } else { None })
    }
}

/// Traces the events, then the idle producer for as long as the longest of them took.
fn record_traces<'h>(context: &CheckContext<'h>, script: &Script) -> Result<Vec<&'h Delivery>, Inconclusive> {
    context.start_workflow(WORKFLOW_NAME, ConcurrencyClass::Exclusive)?;
    let healthy = context.create_verified_subscription("A")?;
    context.wait_for_duration(context.wait_for_response(healthy)?, PERSIST_DELAY, "the delivery to be recorded")?;
    let (mut traces, mut idle_duration) = (Vec::new(), MIN_IDLE_DURATION);
    for number in 1..=TRACE_COUNT {
        let (label, script) = (format!("trace {number}"), script.clone());
        let record = context.execute_action(Action::Trace { label, recipient: "A".into(), script, fault: None })?;
        let [event] = context.get_delivery_array(record)?;
        let acknowledged_at = context.wait_until(event.get_acknowledgement_time(), event.triggered_at, "a retry")?;
        context.wait_for_duration(acknowledged_at, PERSIST_DELAY, "the delivery to be recorded")?;
        context.execute_action(Action::EndTrace(Some(context.get_delivery_id(event))))?;
        idle_duration = idle_duration.max(acknowledged_at - event.triggered_at + PERSIST_DELAY);
        traces.push(event);
    }
    let started_at = context.execute_action(Action::TraceIdlePeriod)?.get_last_activity();
    context.wait_for_duration(started_at, idle_duration, "the statements of the idle producer")?;
    context.execute_action(Action::EndTrace(None))?;
    context.end_workflow(WORKFLOW_NAME);
    Ok(traces)
}

/// Returns the statements that most of `traces` have, except those that also run while the producer is idle.
fn find_statement_steps<'h>(traces: &[&'h Delivery], idle_statements: &[StatementRecord]) -> Vec<StatementStep<'h>> {
    let mut steps: Vec<StatementStep<'_>> = Vec::new();
    for trace in traces {
        let mut earlier: Vec<(&StatementRecord, StatementOccurrence)> = Vec::new();
        for record in &trace.statements {
            let count = earlier.iter().filter(|(other, _)| is_same_step(other, record)).count() + 1;
            let is_idle = idle_statements.iter().any(|idle| idle.key == record.key);
            let is_repeated_poll = is_polled(traces, record.key)
                && (count > 1
                    || steps.iter().any(|step| step.record.key == record.key && !is_same_step(step.record, record)));
            if is_idle || is_repeated_poll || count > count_common_occurrences(traces, record) {
                continue;
            }
            let occurrence = StatementOccurrence { key: record.key, count };
            if !steps.iter().any(|step| is_same_step(step.record, record) && step.occurrence == occurrence) {
                let previous = earlier.iter().rfind(|(other, other_occurrence)| {
                    other.attempt_count == record.attempt_count
                        && traces.iter().all(|trace| {
                            let first = find_occurrence(trace, other, other_occurrence.count);
                            let pair = first.zip(find_occurrence(trace, record, count));
                            pair.is_none_or(|(first, second)| Some(first.ended_at) <= second.sent_at)
                        })
                });
                let last_attempt = record.attempt_count.checked_sub(1).and_then(|index| trace.attempts.get(index));
                let is_blocking = record.sent_at.is_none() || record.sent_at < last_attempt.map(|last| last.arrived_at);
                let overlapping = trace
                    .statements
                    .iter()
                    .filter(|other| record.sent_at < other.sent_at && other.sent_at < Some(record.ended_at));
                let order = overlapping.map(|other| (other.ended_at, true)).fold((record.ended_at, false), Ord::max);
                let previous_step = previous.and_then(|(other, other_occurrence)| {
                    steps.iter().find(|step| is_same_step(step.record, other) && step.occurrence == *other_occurrence)
                });
                let order = previous_step.map_or(order, |step| step.order.max(order));
                steps.push(StatementStep {
                    record,
                    occurrence,
                    previous: previous.map(|pair| pair.1),
                    is_blocking,
                    order,
                });
            }
            earlier.push((record, occurrence));
        }
    }
    steps.sort_by_key(|step| step.order);
    steps
}

fn is_same_step(a: &StatementRecord, b: &StatementRecord) -> bool {
    (a.attempt_count, a.key) == (b.attempt_count, b.key)
}

fn find_occurrence<'h>(trace: &'h Delivery, record: &StatementRecord, count: usize) -> Option<&'h StatementRecord> {
    trace.statements.iter().filter(|other| is_same_step(other, record)).nth(count - 1)
}

fn count_occurrences(trace: &Delivery, record: &StatementRecord) -> usize {
    trace.statements.iter().filter(|other| is_same_step(other, record)).count()
}

/// How many occurrences of `record` at least `MIN_TRACE_COUNT` traces have.
fn count_common_occurrences(traces: &[&Delivery], record: &StatementRecord) -> usize {
    let mut counts: Vec<_> = traces.iter().map(|trace| count_occurrences(trace, record)).collect();
    counts.sort_unstable();
    counts.into_iter().nth_back(MIN_TRACE_COUNT - 1).unwrap_or_default()
}

/// Whether a loop runs the statement while an event is pending: it is repeated often, or a varying number of times.
/// Only its first occurrence is a step.
fn is_polled(traces: &[&Delivery], key: StatementKey) -> bool {
    let mut records = traces.iter().flat_map(|trace| &trace.statements).filter(|record| record.key == key);
    records.any(|record| {
        let counts = || traces.iter().map(|trace| count_occurrences(trace, record));
        let max_count = counts().max().unwrap_or_default();
        max_count >= MAX_STORED_OCCURRENCES || (max_count > 1 && counts().any(|count| count != max_count))
    })
}

fn describe_missing_statements(undecoded_connection_count: usize) -> Inconclusive {
    match undecoded_connection_count {
        0 => Inconclusive::new(
            "events were delivered, but none of their statements reached the database proxy",
            "Pass `{{database.url}}` to each `[[process]]` as the address of its queue.",
        ),
        count => Inconclusive::new(
            format!("no statement of an event was seen, and {count} of the database connections could not be decoded"),
            "Turn off TLS and compression in the producer's database client.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::ProcessId;
    use crate::scenario::Fingerprint;
    use crate::testing::{at, build_delivery};

    #[test]
    fn a_statement_stays_after_the_blocking_read_that_it_follows() {
        // The worker pops the event and marks it before the response to the push has passed the proxy.
        let statements = [("pop", 0.0, 2.0), ("mark", 3.0, 4.0), ("push", 1.0, 5.0)];
        let build_record = |(index, (text, sent_at, ended_at)): (u32, (&str, f64, f64))| StatementRecord {
            key: StatementKey { fingerprint: Fingerprint(index), result_shape: 0, has_marker: false },
            text: text.into(),
            process: ProcessId(0),
            attempt_count: 0,
            sent_at: Some(at(sent_at)),
            ended_at: at(ended_at),
        };
        let mut trace = build_delivery("200", &[]);
        trace.statements = (0..).zip(statements).map(build_record).collect();
        let steps = find_statement_steps(&[&trace, &trace], &[]);
        assert_eq!(steps.iter().map(|step| step.record.text.as_str()).collect::<Vec<_>>(), ["push", "pop", "mark"]);
    }
}
