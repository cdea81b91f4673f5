//! Whether two workers can both claim one delivery when one of them is slow between two statements.

use std::time::Duration;

use super::coverage::Coverage;
use super::event_life::{EventLife, PERSIST_DELAY, StepPoint};
use super::fault_probe::{FaultProbe, MAX_TRY_COUNT, describe_unreached_point, format_label};
use super::finding::{add_database_notes, add_stack_trace, confirm_finding, describe_point};
use super::{Precondition, find_missing_precondition};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{AttemptEndReason, Delivery, History};
use crate::scenario::{ConcurrencyClass, Fault, FaultKind, FaultPosition};
use crate::time::{DisplayDuration, HumanDuration};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "exclusive-claim",
    title: "One worker claims each delivery",
    probe: "The response to each statement of an event's life is delayed while other workers run: by 1 s, or by a \
            third of a shorter `lease` or `timeout`. If no other worker runs in that time, the delay is raised to a \
            third of them, up to 10 s.",
    rule: &[
        (Outcome::Pass, "another worker ran the same statement during a delay, and no event was sent twice"),
        (Outcome::Fail, "twice at one point, an event that got 200 is sent again"),
        (
            Outcome::NotApplicable,
            "no other worker ran a delayed statement, or the target has no `[[process]]` or no `[database]`",
        ),
    ],
    basis: "good practice",
    advice: "Claim in one statement, or lock the row with `FOR UPDATE SKIP LOCKED` until the claim commits, or update \
             it only if it is still unclaimed and send only if that changed a row.",
    evaluate,
};

const DEFAULT_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// A delay is at most the lease and the timeout divided by this.
const DELAY_DIVISOR: u32 = 3;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if let Some(verdict) = find_missing_precondition(context.history, &[Precondition::Process, Precondition::Database])
    {
        return Ok(verdict);
    }
    let life = EventLife::trace_event(context)?;
    context.start_workflow(CHECK.id, ConcurrencyClass::Last)?;
    context.create_verified_subscription("A")?;
    let mut points = life.list_points();
    points.retain(|point| matches!(point.point.position, FaultPosition::AfterStatement { .. }));
    let delays = choose_delays(context.history);
    for (round_index, &delay) in delays.iter().enumerate() {
        let mut search =
            DuplicateSearch { context, life: &life, delay, coverage: Coverage::default(), probes: Vec::new() };
        for (index, &point) in points.iter().enumerate() {
            if let Some(verdict) = search.test_point(round_index * points.len() + index, point)? {
                return Ok(add_database_notes(context, verdict));
            }
        }
        if let Some(last) = search.probes.last() {
            context.wait_for_duration(last.get_fault_end(), context.get_latency_threshold(), "a late duplicate")?;
        }
        let contested = search.probes.iter().find(|probe| probe.fault.has_competitor);
        if contested.is_some() || search.coverage.unconfirmed.is_some() || search.probes.is_empty() {
            contested.inspect(|probe| _ = context.add_evidence(probe.event));
            let summary = format!("no event was sent twice when a response was {} late", DisplayDuration(delay));
            return search.coverage.build_pass(context, &summary).map(|verdict| add_database_notes(context, verdict));
        }
    }
    Ok(Verdict::not_applicable(format!(
        "no other worker ran a statement within {} of the one that was delayed: add a second worker as a `[[process]]`",
        DisplayDuration(delays.last().copied().unwrap_or_default())
    )))
}

/// Returns the first delay, and a longer one if the guarantees allow it.
fn choose_delays(history: &History) -> Vec<Duration> {
    let guarantees = &history.config.guarantees;
    let shortest_limit = guarantees.lease.into_iter().chain(guarantees.timeout).min();
    let max_delay = shortest_limit.map_or(MAX_DELAY, |limit| MAX_DELAY.min(limit.0 / DELAY_DIVISOR));
    let has_longer_delay = guarantees.lease.is_some() && max_delay > DEFAULT_DELAY;
    [DEFAULT_DELAY.min(max_delay)].into_iter().chain(has_longer_delay.then_some(max_delay)).collect()
}

struct DuplicateSearch<'a, 'h> {
    context: &'a CheckContext<'h>,
    life: &'a EventLife<'h>,
    delay: Duration,
    coverage: Coverage,
    probes: Vec<FaultProbe<'h>>,
}

impl<'h> DuplicateSearch<'_, 'h> {
    /// Returns a confirmed finding.
    fn test_point(&mut self, point_index: usize, point: StepPoint) -> Result<Option<Verdict>, Inconclusive> {
        let mut labels = (0..).map(|try_index| format_label(point_index, try_index));
        let first =
            labels.by_ref().take(MAX_TRY_COUNT).find_map(|label| self.run_probe(&label, point, false).transpose());
        let location = describe_point(self.life, point);
        let Some(probe) = first.transpose()? else {
            self.coverage.unreached.push(describe_unreached_point(self.context, point_index, location));
            return Ok(None);
        };
        self.coverage.tested_count += 1;
        if !is_duplicated(probe.event) {
            return Ok(None);
        }
        let summary = format!("an event that got 200 was sent again when a worker was delayed {location}");
        for label in labels.take(MAX_TRY_COUNT) {
            if let Some(second) = self.run_probe(&label, point, true)?.filter(|second| is_duplicated(second.event)) {
                let verdict = add_stack_trace(self.context, Verdict::fail(summary), self.life, point, probe);
                return Ok(Some(confirm_finding(self.context, verdict, [probe, second])));
            }
        }
        self.coverage.unconfirmed.get_or_insert(summary);
        Ok(None)
    }

    /// Returns `None` if the event did not reach `point`, or if hookproof held the response for so long that a lease
    /// may have expired.
    fn run_probe(
        &mut self,
        label: &str,
        point: StepPoint,
        is_confirmation: bool,
    ) -> Result<Option<FaultProbe<'h>>, Inconclusive> {
        let (context, script) = (self.context, self.life.build_script(point.point.attempt_count));
        let fault = Fault { kind: FaultKind::Delay(HumanDuration(self.delay)), point: point.point, is_confirmation };
        let Some(probe) = FaultProbe::run(context, label, "A", script, fault)? else { return Ok(None) };
        if !probe.is_accepted {
            return Ok(None);
        }
        let ended_at = probe.get_fault_end();
        let acknowledged_at = context.wait_until(probe.event.get_acknowledgement_time(), ended_at, "a delivery")?;
        context.wait_for_duration(acknowledged_at.max(ended_at), PERSIST_DELAY / 2, "a duplicate")?;
        let is_valid = ended_at - probe.fault.started_at <= self.delay * 2;
        self.probes.extend(is_valid.then_some(probe));
        Ok(is_valid.then_some(probe))
    }
}

/// Whether two attempts got a complete 200.
fn is_duplicated(event: &Delivery) -> bool {
    let completed = event
        .attempts
        .iter()
        .filter(|attempt| attempt.end.is_some_and(|end| end.reason == AttemptEndReason::Completed));
    completed.filter(|attempt| attempt.response.is_success()).count() > 1
}
