//! Executes a target file's processes and steps.
//!
//! [`Producer`] is the interface. `process`, `subscriptions` and `events` each execute a `step`: an `http` request or
//! a `command`.

mod address;
mod command;
mod command_secrets;
mod context;
mod database;
mod error;
mod events;
mod http;
mod login;
mod orphan_groups;
mod process;
mod proxy;
mod rotation;
mod signing_keys;
mod step;
mod step_output;
mod subscriptions;
mod trace;
mod variables;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof_checks::history::{DeliveryStatus, ProcessId};
use hookproof_checks::redact::Redactor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::context::ExecutionContext;
pub use self::context::ProducerConfig;
pub use self::error::StepError;
pub use self::events::{EventVariables, TriggerResult};
use self::process::Processes;
pub use self::process::{ExitedProcess, StopMode, StopOutcome};
use self::signing_keys::SigningKeys;
pub use self::subscriptions::SubscriptionVariables;
use self::subscriptions::Subscriptions;
pub use self::trace::Trace;
pub use self::variables::Scope;
use super::file::Section;
use super::{Target, lock};
use crate::progress::Progress;
use crate::proxy::Proxy;

const TEARDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// A running target. Dropping it kills its processes.
pub struct Producer {
    /// The secret, and what the set-up steps captured.
    run_scope: Mutex<Scope>,
    needs_teardown: AtomicBool,
    processes: Processes,
    subscriptions: Subscriptions,
    signing_keys: SigningKeys,
    context: Arc<ExecutionContext>,
}

impl Producer {
    pub fn new(target: Target, mut config: ProducerConfig) -> Result<Self, StepError> {
        let explicit_secret = config.secret.take();
        let context = ExecutionContext::new(target, config)
            .map_err(|error| StepError::new(&format!("cannot prepare the run: {error}")))?;
        let mut scope = Scope::default();
        if let Some(secret) = resolve_secret(&context, explicit_secret).map_err(|error| context.create_error(&error))? {
            context.secrets().register(&secret);
            scope.set("secret", &secret);
        }
        // Rendering a variable registers it if it is a credential, which a process may print before any step uses it.
        let renderer = context.create_renderer(&scope);
        for (name, var) in &context.target.file.vars {
            renderer.render_field(name, var).ok();
        }
        command_secrets::register_command_secrets(&context);
        let context = Arc::new(context);
        Ok(Self {
            run_scope: Mutex::new(scope),
            needs_teardown: AtomicBool::new(false),
            processes: Processes::new(context.clone()),
            subscriptions: Subscriptions::new(context.clone()),
            signing_keys: SigningKeys::new(context.clone()),
            context,
        })
    }

    /// Starts the database, then each process, waiting until it is ready. Then logs in, and runs the set-up steps.
    pub async fn start(&self) -> Result<(), StepError> {
        let scope = self.get_run_scope();
        database::start_database(&self.context, &scope).await.map_err(|error| self.context.create_error(&error))?;
        let scope = self.context.create_process_scope(&scope, self.context.target.file.process.len());
        lock(&self.run_scope).clone_from(&scope);
        self.processes.start(&scope).await.map_err(|error| self.context.create_error(&error))?;
        if let Some(login) = &self.context.login {
            login.start(&self.context, &scope).await?;
        }
        self.run_setup().await
    }

    /// Also runs after a restart of a producer that keeps its state in memory.
    pub async fn run_setup(&self) -> Result<(), StepError> {
        let (mut scope, _trace_guard) = (self.get_run_scope(), self.context.guard_trace(Section::Setup));
        self.needs_teardown.store(true, Ordering::Relaxed);
        for step in &self.context.target.file.setup {
            let outcome =
                step::execute_step(&self.context, Section::Setup, step, &scope).await?.check_and_capture(&mut scope);
            // Stored after each step, so that teardown can undo a partial setup.
            lock(&self.run_scope).clone_from(&scope);
            outcome?;
        }
        self.context.secrets().begin_recording();
        Ok(())
    }

    pub async fn subscribe(&self, variables: SubscriptionVariables<'_>) -> Result<Scope, StepError> {
        self.subscriptions.subscribe(self.get_run_scope(), variables, &self.signing_keys).await
    }

    pub async fn unsubscribe(&self, probe: &Scope) -> Result<(), StepError> {
        self.subscriptions.unsubscribe(probe).await
    }

    pub async fn trigger(&self, probe: &Scope, event: EventVariables) -> TriggerResult {
        events::trigger(&self.context, probe, event).await
    }

    pub async fn get_status(&self, event: &Scope) -> (DeliveryStatus, String) {
        events::get_status(&self.context, event).await
    }

    pub async fn replay(&self, event: &Scope) -> Result<(), StepError> {
        step::run_section(&self.context, Section::Replay, &mut event.clone()).await
    }

    pub async fn roll_back(&self, probe: &Scope, event: EventVariables) -> Result<Option<StepError>, StepError> {
        events::roll_back(&self.context, probe, event).await
    }

    /// Returns the new secret.
    pub async fn rotate_secret(&self, probe: &mut Scope) -> Result<String, StepError> {
        rotation::rotate_secret(&self.context, probe).await
    }

    pub async fn stop_process(&self, process: ProcessId, mode: StopMode) -> StopOutcome {
        self.processes.stop_process(process, mode).await
    }

    pub async fn restart_process(&self, process: ProcessId) -> Result<(), StepError> {
        self.processes.restart_process(process, &self.get_run_scope()).await
    }

    /// Suspends `process` and its descendants, or lets them continue.
    pub fn set_suspended(&self, process: ProcessId, is_suspended: bool) {
        let descendants = &self.context.descendants;
        descendants.set_suspended(descendants.get_process_tag(process.0), is_suspended);
    }

    pub fn find_exited_process(&self) -> Option<ExitedProcess> {
        self.processes.find_exited_process()
    }

    /// The process that has a TCP connection from `local_port`. Only Linux can tell one process from another.
    pub fn find_connection_owner(&self, local_port: u16) -> Option<ProcessId> {
        let (descendants, count) = (&self.context.descendants, self.context.target.file.process.len());
        if cfg!(not(target_os = "linux")) {
            return (count == 1).then_some(ProcessId(0));
        }
        let tag = descendants.find_connection_owner(local_port)?;
        (0..count).find(|&index| descendants.get_process_tag(index) == tag).map(ProcessId)
    }

    /// Removes the subscriptions, tears down, stops every process with its descendants and then the database, and
    /// removes `{{dir}}`. Returns an error for each failure and each leaked resource.
    pub async fn stop(&self) -> Vec<StepError> {
        let removal_failure = self.subscriptions.remove_all().await;
        let mut errors =
            if self.needs_teardown.swap(false, Ordering::Relaxed) { self.run_teardown().await } else { Vec::new() };
        errors.extend(self.processes.stop().await);
        self.context.database.stop().await;
        errors.extend(self.subscriptions.describe_remaining(removal_failure).await);
        self.context.flush_trace();
        if let Err(error) = self.context.workspace.remove() {
            errors.push(self.context.create_error(&format!("cannot remove the run's directory: {error}")));
        }
        errors
    }

    /// Like [`Self::stop`], and also prints each warning.
    pub async fn stop_with_warnings(&self, progress: &Progress) -> Vec<String> {
        let warnings: Vec<_> = self.stop().await.iter().map(ToString::to_string).collect();
        warnings.iter().for_each(|warning| progress.log(&format!("warning: {warning}")));
        warnings
    }

    pub async fn respond_to_challenge(&self, challenge: &str, subscription_url: Option<&str>) -> Option<String> {
        self.signing_keys.respond_to_challenge(challenge, subscription_url, || self.get_run_scope()).await
    }

    pub fn get_endpoint_id(&self, scope: &Scope) -> Option<String> {
        self.signing_keys.get_endpoint_id(scope)
    }

    pub fn describe_exit(&self) -> Option<String> {
        database::describe_exit(&self.context).or_else(|| self.processes.describe_exit())
    }

    /// The proxy in front of `[database]`. `None` without that table, and before [`Self::start`].
    pub fn get_proxy(&self) -> Option<&Proxy> {
        self.context.database.get_proxy()
    }

    pub fn get_output_tail(&self) -> String {
        self.processes.get_output_tail()
    }

    #[cfg(test)]
    pub(super) fn directory(&self) -> &std::path::Path {
        &self.context.workspace.path
    }

    pub fn target(&self) -> &Target {
        &self.context.target
    }

    /// Returns a redactor for the secrets registered so far.
    pub fn redactor(&self) -> Redactor {
        self.context.secrets().redactor()
    }

    /// Removes from `record` the secrets that were captured after its text had been recorded.
    pub fn redact_record<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        self.context.secrets().redact_record(record)
    }

    fn get_run_scope(&self) -> Scope {
        lock(&self.run_scope).clone()
    }

    async fn run_teardown(&self) -> Vec<StepError> {
        let mut scope = self.get_run_scope();
        let mut errors = Vec::new();
        for step in &self.context.target.file.teardown {
            match tokio::time::timeout(
                TEARDOWN_STEP_TIMEOUT,
                step::execute_step(&self.context, Section::Teardown, step, &scope),
            )
            .await
            {
                Ok(completed) => {
                    errors.extend(completed.and_then(|completed| completed.check_and_capture(&mut scope)).err())
                }
                Err(_) => {
                    let location = self.context.target.format_location(Section::Teardown, step.span().start);
                    errors.push(
                        self.context.create_error(&format!(
                            "{location} did not end within {} s",
                            TEARDOWN_STEP_TIMEOUT.as_secs()
                        )),
                    );
                }
            }
        }
        errors
    }
}

/// Returns the run's secret, or `None` if none is configured and the target does not reference one.
fn resolve_secret(context: &ExecutionContext, explicit: Option<String>) -> Result<Option<String>, String> {
    match (explicit, &context.target.file.secret) {
        (Some(secret), _) => Ok(Some(secret)),
        (None, Some(template)) => context.create_renderer(&Scope::default()).render_text(template).map(Some),
        (None, None) if context.target.uses_variable("secret") => rotation::generate_secret().map(Some),
        (None, None) => Ok(None),
    }
}
