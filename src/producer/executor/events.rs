//! Triggers events, and queries their status.

use hookproof_checks::history::DeliveryStatus;

use super::context::ExecutionContext;
use super::step_output::{StepStatus, format_value};
use super::{Scope, StepError, step};
use crate::producer::excerpt;
use crate::producer::file::Section;
use crate::producer::file::template::Scalar;

/// The variables of one event.
#[derive(Clone, Debug)]
pub struct EventVariables {
    pub marker: String,
    pub text: String,
    pub url: String,
}

impl EventVariables {
    fn add_to(&self, probe: &Scope) -> Scope {
        let mut scope = probe.clone();
        for (name, value) in [("marker", &self.marker), ("text", &self.text), ("url", &self.url)] {
            scope.set(name, value);
        }
        scope
    }
}

/// The result of one event's trigger steps.
#[derive(Debug)]
pub struct TriggerResult {
    /// The scope of the status and replay steps, with the values captured before any failure.
    pub scope: Scope,
    pub outcome: Result<(), StepError>,
    /// Set if a `delivers` command ran: its exit code, or `None` if a signal ended it.
    pub exit: Option<Option<i32>>,
    /// The redacted tail of that command's stderr.
    pub output: String,
}

impl TriggerResult {
    /// Describes the step error or non-zero exit, after which the producer may not have accepted the event.
    pub fn describe_failure(&self) -> Option<String> {
        match (&self.outcome, self.exit) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(()), None | Some(Some(0))) => None,
            (Ok(()), Some(Some(code))) => Some(format!("the command exited with code {code}\n{}", self.output)),
            (Ok(()), Some(None)) => Some(format!("the command was terminated by a signal\n{}", self.output)),
        }
    }
}

/// Triggers `event`. Dropping the future kills a command that is still running.
pub async fn trigger(context: &ExecutionContext, probe: &Scope, event: EventVariables) -> TriggerResult {
    let _trace_guard = context.guard_trace(Section::Trigger);
    let mut result = TriggerResult { scope: event.add_to(probe), outcome: Ok(()), exit: None, output: String::new() };
    result.outcome = run_trigger(context, &mut result).await;
    result.scope.unset("url");
    result
}

async fn run_trigger(context: &ExecutionContext, result: &mut TriggerResult) -> Result<(), StepError> {
    for step in &context.target.file.trigger {
        let completed = step::execute_step(context, Section::Trigger, step, &result.scope).await?;
        let outcome = completed.check_and_capture(&mut result.scope);
        if let (true, StepStatus::Exit { status, stderr }) = (step.delivers, &completed.output.status) {
            result.exit = Some(status.code());
            result.output = excerpt::format_tail(stderr, context.secrets());
            if !status.success() {
                // A non-zero exit may be the correct reaction to the injected fault.
                continue;
            }
        }
        outcome?;
    }
    Ok(())
}

/// Runs the `[[rollback]]` steps for `event`. They are expected to fail, so the result is an error only if a step can't
/// have reached the producer's transaction. Otherwise it holds the first failure.
pub async fn roll_back(
    context: &ExecutionContext,
    probe: &Scope,
    event: EventVariables,
) -> Result<Option<StepError>, StepError> {
    let _trace_guard = context.guard_trace(Section::Rollback);
    let (mut scope, mut first_failure) = (event.add_to(probe), None);
    for step in &context.target.file.rollback {
        let completed = step::execute_step(context, Section::Rollback, step, &scope).await?;
        let is_misdirected = match completed.output.status {
            StepStatus::Http { status, .. } => matches!(status.as_u16(), 401 | 403 | 404 | 405 | 429),
            // A shell's codes for a command that it cannot find or execute.
            StepStatus::Exit { status, .. } => matches!(status.code(), Some(126 | 127)),
        };
        match completed.check_and_capture(&mut scope) {
            Err(error) if is_misdirected => return Err(error),
            result => first_failure = first_failure.or(result.err()),
        }
    }
    Ok(first_failure)
}

/// Returns the status that the producer reports for `event`, with its raw value or the error message.
pub async fn get_status(context: &ExecutionContext, event: &Scope) -> (DeliveryStatus, String) {
    read_status(context, event).await.unwrap_or_else(|error| (DeliveryStatus::Unreadable, error.to_string()))
}

async fn read_status(context: &ExecutionContext, event: &Scope) -> Result<(DeliveryStatus, String), StepError> {
    let step = context.target.file.status.as_ref().ok_or_else(|| context.create_error("the target has no [status]"))?;
    let completed = step::execute_step(context, Section::Status, step, event).await?;
    completed.check_and_capture(&mut Scope::default())?;
    let values = match &step.field {
        Some(field) => completed
            .select_values(field, event)
            .map_err(|error| completed.create_error(Some(&error)))?
            .iter()
            .map(format_value)
            .collect(),
        None => vec![completed.output.get_trimmed_body()],
    };
    // Any of several matches may belong to this delivery, so the status is final only if all agree.
    let are_all_in = |expected_values: &[Scalar]| {
        values.iter().all(|value| {
            expected_values.iter().any(|expected| expected.0.to_lowercase() == value.trim().to_lowercase())
        })
    };
    let status = if are_all_in(&step.delivered) {
        DeliveryStatus::Delivered
    } else if are_all_in(&step.dead) {
        DeliveryStatus::Dead
    } else {
        DeliveryStatus::Pending
    };
    // Checks compare final values, so those must stay distinct even if a command has them as arguments.
    let text = values.join(", ");
    let status_text = match status {
        DeliveryStatus::Pending => excerpt::format_head(text.as_bytes(), context.secrets()),
        _ => excerpt::format_head_with(text.as_bytes(), |text| context.secrets().redact_name(text)),
    };
    Ok((status, status_text))
}
