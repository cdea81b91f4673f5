//! Formats a finding like a stack trace: the steps of an event's life in order, with the fault between two of them.

use super::event_life::{EventLife, Side, Step, StepPoint};
use super::fault_probe::FaultProbe;
use crate::context::CheckContext;
use crate::scenario::FaultPosition;
use crate::verdict::Verdict;

const MAX_SUMMARY_STATEMENT_CHARS: usize = 60;
const MAX_EVIDENCE_STATEMENT_CHARS: usize = 200;

/// Names `point` for a summary: ``after `COMMIT` (step 3)``.
pub fn describe_point(life: &EventLife<'_>, point: StepPoint) -> String {
    let side = if point.side == Side::Before { "before" } else { "after" };
    match (life.steps[point.step_index], point.point.position) {
        (_, FaultPosition::AfterResponse(delay)) if !delay.0.is_zero() => "during backoff".into(),
        (Step::Attempt(_), _) => format!("{side} the receiver's response"),
        (Step::Statement(step), _) => {
            let text = truncate_statement(&step.record.text, MAX_SUMMARY_STATEMENT_CHARS);
            format!("{side} `{text}` (step {})", point.step_index + 1)
        }
    }
}

/// Adds to `verdict` the steps up to the fault of `probe`, the fault, and the step that would have followed.
pub fn add_stack_trace(
    context: &CheckContext<'_>,
    mut verdict: Verdict,
    life: &EventLife<'_>,
    point: StepPoint,
    probe: FaultProbe<'_>,
) -> Verdict {
    let fault_index = point.step_index + usize::from(point.side == Side::After || probe.fault.is_at_receiver());
    for (index, step) in life.steps.iter().enumerate().take(fault_index + 1) {
        let description = match step {
            Step::Statement(step) => {
                let is_same = |attempt_count, key| (attempt_count, key) == (step.record.attempt_count, step.record.key);
                let own = probe.event.statements.iter().find(|own| is_same(own.attempt_count, own.key));
                let process = own.filter(|_| index < fault_index).map(|own| own.process);
                let prefix = process.map(|id| format!("{}: ", context.history.config.get_process_name(id)));
                prefix.unwrap_or_default() + &truncate_statement(&step.record.text, MAX_EVIDENCE_STATEMENT_CHARS)
            }
            Step::Attempt(number) => {
                format!("attempt {number}, which gets {}", probe.event.scenario.script.get_response(number - 1))
            }
        };
        if index == fault_index {
            verdict = verdict.with_evidence(probe.fault.describe(&context.history.config));
        }
        let note = if index == fault_index { " (next, without the fault)" } else { "" };
        verdict = verdict.with_evidence(format!("step {}{note}: {description}", index + 1));
    }
    if fault_index == life.steps.len() {
        verdict.with_evidence(probe.fault.describe(&context.history.config))
    } else {
        verdict
    }
}

/// Cites the two `probes` that had the same result.
pub fn confirm_finding<'h>(context: &CheckContext<'h>, verdict: Verdict, probes: [FaultProbe<'h>; 2]) -> Verdict {
    probes.into_iter().for_each(|probe| _ = context.add_evidence(probe.event));
    verdict.with_evidence("a second event with the same fault confirmed it")
}

/// Adds to `verdict` what limits it: the processes that exited during the workflow, and the undecoded connections.
pub fn add_database_notes(context: &CheckContext<'_>, mut verdict: Verdict) -> Verdict {
    let Ok((_, workflow)) = context.get_workflow() else { return verdict };
    let range = workflow.started_at..=workflow.ended_at.unwrap_or(context.history.observed_until);
    for (index, name) in context.history.config.process_names.iter().enumerate() {
        let restarts = context.history.restarts.iter().filter(|restart| restart.process.0 == index);
        let count = restarts.filter(|restart| range.contains(&restart.at)).count();
        if count > 0 {
            verdict = verdict.with_evidence(format!("{name} exited after a fault and was restarted; exits: {count}"));
        }
    }
    if let Some(database) = context.history.database.as_ref().filter(|database| database.undecoded_connection_count > 0)
    {
        verdict.summary += &format!("; undecoded connections: {}", database.undecoded_connection_count);
    }
    verdict
}

fn truncate_statement(text: &str, max_chars: usize) -> String {
    text.char_indices().nth(max_chars).map_or_else(|| text.to_owned(), |(offset, _)| format!("{}…", &text[..offset]))
}
