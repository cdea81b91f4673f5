//! Executes one step, and extracts its captures.

use std::borrow::Cow;

use hookproof_checks::redact::Candidate;
use hookproof_checks::request::Selector;
use serde_json::Value;

use super::command::{self, CommandKind};
use super::context::ExecutionContext;
use super::step_output::{StepOutput, StepStatus, format_value};
use super::{Scope, StepError, http};
use crate::producer::excerpt;
use crate::producer::file::template::SelectorTemplate;
use crate::producer::file::{Section, Spanned, Step};
use crate::producer::os::child_process::Program;

/// The request or command of a step. It is formatted only for an error or a trace.
enum StepAction {
    HttpRequest(reqwest::Method, reqwest::Url),
    Command(Program),
}

/// Why a step got no output.
#[derive(Debug, thiserror::Error)]
pub enum StepFailure {
    #[error("{0}")]
    Timeout(String),
    #[error("{0}")]
    Other(String),
}

/// A step with its output.
pub struct CompletedStep<'a> {
    context: &'a ExecutionContext,
    section: Section,
    step: &'a Spanned<Step>,
    action: StepAction,
    pub output: StepOutput,
}

pub async fn run_section(context: &ExecutionContext, section: Section, scope: &mut Scope) -> Result<(), StepError> {
    for step in context.target.file.get_steps(section) {
        execute_step(context, section, step, scope).await?.check_and_capture(scope)?;
    }
    Ok(())
}

/// Fails only if `step` produced no output. An error status is detected by [`CompletedStep::check_and_capture`].
pub async fn execute_step<'a>(
    context: &'a ExecutionContext,
    section: Section,
    step: &'a Spanned<Step>,
    scope: &Scope,
) -> Result<CompletedStep<'a>, StepError> {
    match &context.login {
        Some(login) => Box::pin(login.execute_step(context, section, step, scope)).await,
        None => execute_once(context, section, step, scope).await,
    }
}

/// As [`execute_step`], but a 401 causes no login.
pub(super) async fn execute_once<'a>(
    context: &'a ExecutionContext,
    section: Section,
    step: &'a Spanned<Step>,
    scope: &Scope,
) -> Result<CompletedStep<'a>, StepError> {
    let format_location = || context.target.format_location(section, step.span().start);
    let to_render_error = |error: String| context.create_error(&format!("{}: {error}", format_location()));
    let (action, output) = if let Some((method, url)) = step.iter_requests().next() {
        let request =
            http::build_request(step, method.clone(), url, &context.create_renderer(scope)).map_err(to_render_error)?;
        let action = StepAction::HttpRequest(method, request.url().clone());
        context.log_trace(|| {
            let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
            format!(
                "{} {}",
                format_step_title(context, section, step, &action),
                excerpt::format_head(body, context.secrets())
            )
        });
        let output = context.run_with_timeout(context.http.fetch_output(request)).await;
        let timeout =
            || Err(StepFailure::Timeout(format!("got no complete response in {}", context.describe_step_timeout())));
        (action, output.map_or_else(timeout, |output| output.map_err(StepFailure::Other)))
    } else {
        let run = step.run.as_deref().unwrap_or_default();
        let program =
            command::build_program(context, run, &step.env, step.user.as_deref(), scope).map_err(to_render_error)?;
        context.log_trace(|| format!("{}: {}", format_location(), command::format_program(context, &program)));
        let output = command::run_program(
            context,
            &program,
            if step.delivers { CommandKind::Delivery } else { CommandKind::Ordinary },
        )
        .await;
        (StepAction::Command(program), output)
    };
    match output {
        Ok(output) => Ok(CompletedStep { context, section, step, action, output }),
        Err(failure) => {
            context.log_trace(|| format!("{}: {failure}", format_location()));
            let error =
                context.create_error(&format!("{} {failure}", format_step_title(context, section, step, &action)));
            Err(StepError { is_timeout: matches!(failure, StepFailure::Timeout(_)), ..error })
        }
    }
}

fn format_step_title(
    context: &ExecutionContext,
    section: Section,
    step: &Spanned<Step>,
    action: &StepAction,
) -> String {
    let action = match action {
        StepAction::HttpRequest(method, url) => {
            format!("{method} {}", excerpt::format_head(url.as_str().as_bytes(), context.secrets()))
        }
        StepAction::Command(program) => command::format_program(context, program),
    };
    format!("{}: {action}", context.target.format_location(section, step.span().start))
}

impl CompletedStep<'_> {
    /// Checks that the step succeeded, and puts its captures into the scope.
    pub fn check_and_capture(&self, scope: &mut Scope) -> Result<(), StepError> {
        let outcome = if self.is_success() { self.capture_variables(scope) } else { Err(None) };
        // Traced after capturing, so that captured secrets are redacted.
        self.log_output();
        outcome.map_err(|reason| self.create_error(reason.as_deref()))
    }

    pub fn log_output(&self) {
        self.context.log_trace(|| self.describe_output(None));
    }

    pub fn is_unauthorized(&self) -> bool {
        matches!(self.output.status, StepStatus::Http { status: reqwest::StatusCode::UNAUTHORIZED, .. })
    }

    pub fn is_success(&self) -> bool {
        let reads_header = |template: &Spanned<SelectorTemplate>| {
            matches!(**template, SelectorTemplate::Fixed(Selector::Header(_), _))
        };
        match &self.output.status {
            StepStatus::Http { status, .. } if status.is_redirection() => self.step.capture.values().any(reads_header),
            StepStatus::Http { status, .. } => status.is_success(),
            StepStatus::Exit { status, .. } => status.success(),
        }
    }

    fn capture_variables(&self, scope: &mut Scope) -> Result<(), Option<String>> {
        let mut outcome = Ok(());
        // Continues after a failure, so that every captured secret is registered before the output is displayed.
        for (name, template) in &self.step.capture {
            let result = self.select_values(template, scope).and_then(|values| {
                let value = values.iter().find(|value| !value.is_null());
                value.map(format_value).ok_or_else(|| format!("`{}` is null", template.source()))
            });
            match result {
                Ok(value) => {
                    // A login's captures are credentials under any name.
                    let candidates = match self.section {
                        Section::Login => Candidate::find_in_environment(name, &value),
                        _ => Candidate::find_in_field(name, &value),
                    };
                    self.context.create_renderer(scope).register_secrets(candidates);
                    scope.set(name, &value);
                }
                Err(error) => outcome = outcome.and(Err(Some(format!("cannot capture `{name}`, as {error}")))),
            }
        }
        outcome
    }

    /// Returns the values that `template` selects, or an error if there are none.
    pub fn select_values(&self, template: &SelectorTemplate, scope: &Scope) -> Result<Vec<Value>, String> {
        let selector = match template {
            SelectorTemplate::Fixed(selector, _) => Cow::Borrowed(selector),
            SelectorTemplate::Templated(template) => {
                Cow::Owned(self.context.create_renderer(scope).render_text(template)?.try_into()?)
            }
        };
        let values = self.output.select_values(&selector)?;
        if values.is_empty() { Err(format!("`{}` matched nothing", template.source())) } else { Ok(values) }
    }

    pub fn create_error(&self, reason: Option<&str>) -> StepError {
        let hint = self.output.get_status_code().and_then(|code| self.step.hint.get(&code.to_string()));
        let hint = hint.map(|hint| format!(" (hint: {})", hint.as_str())).unwrap_or_default();
        self.context.create_error(&(self.describe_output(reason) + &hint))
    }

    fn describe_output(&self, reason: Option<&str>) -> String {
        let title = format_step_title(self.context, self.section, self.step, &self.action);
        let output = self.output.describe(self.context.secrets());
        match reason {
            Some(reason) => format!("{title}: {reason}; it {output}"),
            None => format!("{title} {output}"),
        }
    }
}
