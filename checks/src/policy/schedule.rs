//! The retries of events whose attempts got 500.

use std::time::Duration;

use super::{EndEvidence, EvaluatedRun};
use crate::context::CheckContext;
use crate::core::{backoff_jitter, backoff_shape, gives_up_eventually};
use crate::duplicates::rule_out_duplicates;
use crate::history::Delivery;
use crate::http_checks::schedule_as_promised;
use crate::retry_sequence::{SequenceOutcome, group_by_attempt, wait_for_outcome};
use crate::scenario::{ScenarioKind, ScriptedResponse};

/// The least and the greatest of the values observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds<T> {
    pub min: T,
    pub max: T,
}

impl<T: Ord + Copy> Bounds<T> {
    pub fn from_values(values: impl IntoIterator<Item = T>) -> Option<Self> {
        let singletons = values.into_iter().map(|value| Self { min: value, max: value });
        singletons.reduce(|left, right| Self { min: left.min.min(right.min), max: left.max.max(right.max) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetrySchedule {
    /// One for each retry, in order.
    pub steps: Vec<RetryStep>,
    /// The most attempts that one event had. It may exceed those that `steps` covers.
    pub max_attempt_count: usize,
    /// The longest time from an event's first attempt to its latest.
    pub max_duration: Duration,
    /// Absent unless the termination rule showed that the retries end.
    pub end: Option<ScheduleEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryStep {
    /// From the end of the previous attempt.
    pub interval: Bounds<Duration>,
    /// From the arrival of the first attempt.
    pub offset: Bounds<Duration>,
    pub sample_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduleEnd {
    pub attempt_count: Bounds<usize>,
    /// From the first attempt to the last.
    pub duration: Bounds<Duration>,
    /// How many events were observed to their end.
    pub event_count: usize,
    pub evidence: EndEvidence,
}

pub(super) fn observe_schedule(run: &EvaluatedRun<'_>) -> Option<RetrySchedule> {
    let end_checks = [&gives_up_eventually::CHECK, &schedule_as_promised::CHECK];
    let is_end_decided = end_checks.iter().any(|check| run.get_decided_outcome(check).is_some());
    if !is_end_decided {
        [&backoff_shape::CHECK, &backoff_jitter::CHECK].iter().find_map(|check| run.get_decided_outcome(check))?;
    }
    let context = &run.context;
    let sequences: Vec<_> = context.history.iter_probes().filter(|delivery| is_sample(context, delivery)).collect();
    let get_offsets = |delivery: &&Delivery| {
        let retries = delivery.attempts.iter().skip(1).take(count_retries(delivery));
        retries.map(|retry| retry.arrived_at - delivery.get_attempt_range().from).collect()
    };
    let get_intervals =
        |delivery: &&Delivery| delivery.get_retry_intervals().into_iter().take(count_retries(delivery)).collect();
    let intervals = group_by_attempt(&Vec::from_iter(sequences.iter().map(get_intervals)));
    let offsets = group_by_attempt(&Vec::from_iter(sequences.iter().map(get_offsets)));
    let get_bounds = |seconds: &[f64]| Bounds::from_values(seconds.iter().copied().map(Duration::from_secs_f64));
    let steps = intervals.iter().zip(&offsets).filter_map(|(intervals, offsets)| {
        Some(RetryStep {
            interval: get_bounds(intervals)?,
            offset: get_bounds(offsets)?,
            sample_count: intervals.len(),
        })
    });
    let steps: Vec<_> = steps.collect();
    let last_step = steps.last()?;
    let endless: Vec<_> = sequences.into_iter().filter(|delivery| delivery.scenario.script.is_endless()).collect();
    Some(RetrySchedule {
        max_attempt_count: endless.iter().map(|delivery| delivery.count_attempts()).fold(steps.len() + 1, usize::max),
        max_duration: endless.iter().map(|delivery| delivery.get_duration()).fold(last_step.offset.max, Duration::max),
        end: is_end_decided.then(|| observe_end(context, &endless)).flatten(),
        steps,
    })
}

/// Whether `delivery` got 500 until any 200, and its timing is evidence.
fn is_sample(context: &CheckContext<'_>, delivery: &Delivery) -> bool {
    let (script, failure) = (&delivery.scenario.script, ScriptedResponse::Status(500));
    matches!(delivery.scenario.kind, ScenarioKind::Plain | ScenarioKind::Isolated)
        && script.get_response(0) == failure
        && script.iter_responses().all(|response| [failure, ScriptedResponse::OK].contains(&response))
        && !delivery.attempts.is_empty()
        && context.has_valid_timing(delivery)
        && rule_out_duplicates(context, delivery).is_ok()
}

/// Counts the stored retries. An attempt after a 200 is a duplicate.
fn count_retries(delivery: &Delivery) -> usize {
    let failure_count = delivery.attempts.iter().take_while(|attempt| !attempt.response.is_success()).count();
    failure_count.min(delivery.get_retry_intervals().len())
}

fn observe_end(context: &CheckContext<'_>, endless: &[&Delivery]) -> Option<ScheduleEnd> {
    let ended = endless.iter().filter_map(|&delivery| match wait_for_outcome(context, delivery) {
        Ok(SequenceOutcome::Stopped(evidence)) => Some((delivery, EndEvidence::from(evidence))),
        _ => None,
    });
    let (ended, evidence): (Vec<_>, Vec<_>) = ended.unzip();
    let end = ScheduleEnd {
        attempt_count: Bounds::from_values(ended.iter().map(|delivery| delivery.count_attempts()))?,
        duration: Bounds::from_values(ended.iter().map(|delivery| delivery.get_duration()))?,
        event_count: ended.len(),
        evidence: evidence.into_iter().reduce(EndEvidence::select_weaker)?,
    };
    // An unfinished event with more attempts shows that this is not the limit.
    endless.iter().all(|delivery| delivery.count_attempts() <= end.attempt_count.max).then_some(end)
}
