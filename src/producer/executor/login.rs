//! Runs `[[login]]` at the start of a run, and again when a step gets 401.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::context::ExecutionContext;
use super::step::{self, CompletedStep};
use super::{Scope, StepError};
use crate::producer::file::{Section, Spanned, Step};
use crate::producer::lock;

/// Concurrent steps may each replace the credentials once, on a server that keeps only the latest session.
const MAX_REPEAT_COUNT: usize = 3;
/// Real time. It keeps a step that is always refused, or a wrong password, from locking the account.
const FAILED_LOGIN_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Login {
    /// Locked while the steps run, so that concurrent 401s cause one login.
    state: tokio::sync::Mutex<LoginState>,
    /// When each step, by its offset in the file, last got 401 with credentials that had just been issued.
    refusals: Mutex<HashMap<usize, Instant>>,
}

#[derive(Default)]
struct LoginState {
    /// What the login steps see besides their own captures.
    base_scope: Scope,
    /// The number of logins that have succeeded.
    generation: usize,
    last_failure: Option<(Instant, StepError)>,
}

impl Login {
    pub async fn start(&self, context: &ExecutionContext, scope: &Scope) -> Result<(), StepError> {
        let mut state = self.state.lock().await;
        state.base_scope = scope.clone();
        state.log_in(context).await
    }

    /// Executes `step`. If it gets 401, renews the credentials and repeats it.
    pub async fn execute_step<'a>(
        &self,
        context: &'a ExecutionContext,
        section: Section,
        step: &'a Spanned<Step>,
        scope: &Scope,
    ) -> Result<CompletedStep<'a>, StepError> {
        let (step_offset, mut own_generation, mut repeat_count) = (step.span().start, None, 0);
        // A jump between the login and the repetition could expire the new credentials.
        let mut jump_inhibitor = None;
        loop {
            let used_generation = self.state.lock().await.generation;
            let completed = step::execute_once(context, section, step, scope).await?;
            if !completed.is_unauthorized() || repeat_count == MAX_REPEAT_COUNT {
                return Ok(completed);
            }
            jump_inhibitor.get_or_insert_with(|| context.clock.inhibit_jumps());
            let mut state = self.state.lock().await;
            if state.generation == used_generation {
                if own_generation == Some(used_generation) {
                    lock(&self.refusals).insert(step_offset, Instant::now());
                }
                if lock(&self.refusals).get(&step_offset).is_some_and(|at| at.elapsed() < FAILED_LOGIN_BACKOFF) {
                    return Ok(completed);
                }
                completed.log_output();
                if let Err(error) = state.log_in(context).await {
                    return Err(completed.create_error(Some(&format!("logging in again failed ({error})"))));
                }
                own_generation = Some(state.generation);
            }
            repeat_count += 1;
        }
    }
}

impl LoginState {
    async fn log_in(&mut self, context: &ExecutionContext) -> Result<(), StepError> {
        if let Some((_, error)) = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < FAILED_LOGIN_BACKOFF) {
            return Err(error.clone());
        }
        let result = run_login_steps(context, self.base_scope.clone()).await;
        self.last_failure = result.as_ref().err().map(|error| (Instant::now(), error.clone()));
        context.set_login_scope(result?);
        self.generation += 1;
        Ok(())
    }
}

/// Returns the captures alone.
async fn run_login_steps(context: &ExecutionContext, mut scope: Scope) -> Result<Scope, StepError> {
    let (steps, _trace_guard) = (&context.target.file.login, context.guard_trace(Section::Login));
    for step in steps {
        step::execute_once(context, Section::Login, step, &scope).await?.check_and_capture(&mut scope)?;
    }
    scope.retain(|name| steps.iter().any(|step| step.capture.contains_key(name)));
    Ok(scope)
}
