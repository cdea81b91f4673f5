//! What every step and process of a run shares.

use std::time::Duration;

use hookproof_checks::time::DisplayDuration;

use super::error::StepError;
use super::http::HttpClients;
use super::login::Login;
use super::orphan_groups::OrphanGroups;
use super::trace::{Trace, TraceGuard, Tracer};
use super::variables::{Scope, TemplateRenderer, Variables};
use crate::clock::Clock;
use crate::producer::Target;
use crate::producer::database::Database;
use crate::producer::file::Section;
use crate::producer::file::database::DATABASE_VARIABLE;
use crate::producer::file::variable_analysis::HTTP2_VARIABLE;
use crate::producer::os::descendants::Descendants;
use crate::producer::os::workspace::Workspace;
use crate::producer::secrets::Secrets;
use crate::proxy::ClientId;
use crate::warp::Supervisor;

/// The run's parameters for a producer.
pub struct ProducerConfig {
    /// The receiver URL for the whole run.
    pub url: String,
    /// The value of `--secret`.
    pub secret: Option<String>,
    /// The timeout of each ordinary step, and of each wait for readiness.
    pub step_timeout: Duration,
    pub clock: Clock,
    /// Runs the processes and the `delivers` commands, if the clock is warped.
    pub supervisor: Option<Supervisor>,
    /// Further built-in variables, such as `ca_file`.
    pub extra_variables: Vec<(String, String)>,
    /// The value of `{{http2}}`.
    pub offers_http2: bool,
    /// Other hosts at which the receiver is reached, and which must bypass the environment's proxy.
    pub receiver_hosts: Vec<String>,
    pub trace: Option<Trace>,
}

pub struct ExecutionContext {
    pub target: Target,
    /// The receiver URL for the whole run.
    pub url: String,
    pub receiver_hosts: Vec<String>,
    pub clock: Clock,
    /// Declared before `supervisor`, which reaps its server.
    pub database: Database,
    pub supervisor: Option<Supervisor>,
    step_timeout: Duration,
    pub http: HttpClients,
    /// Present if the target has `[[login]]`.
    pub login: Option<Login>,
    variables: Variables,
    tracer: Option<Tracer>,
    pub orphan_groups: OrphanGroups,
    pub descendants: Descendants,
    /// Declared last, so that it is dropped after the processes are killed.
    pub workspace: Workspace,
}

impl ExecutionContext {
    pub fn new(target: Target, config: ProducerConfig) -> std::io::Result<Self> {
        let workspace = Workspace::create(&target.file)?;
        let run_variables =
            [("url".to_owned(), config.url.clone()), ("dir".to_owned(), workspace.path.display().to_string())];
        let http2 = (!target.defines_variable(HTTP2_VARIABLE))
            .then(|| (HTTP2_VARIABLE.to_owned(), config.offers_http2.to_string()));
        Ok(Self {
            variables: Variables::new(&target, run_variables.into_iter().chain(config.extra_variables).chain(http2))?,
            tracer: config.trace.map(|trace| Tracer::new(trace, &target.file)),
            login: (!target.file.login.is_empty()).then(Login::default),
            target,
            url: config.url,
            receiver_hosts: config.receiver_hosts,
            clock: config.clock,
            database: Database::default(),
            supervisor: config.supervisor,
            step_timeout: config.step_timeout,
            http: HttpClients::default(),
            orphan_groups: OrphanGroups::default(),
            descendants: Descendants::new(),
            workspace,
        })
    }

    /// Returns `None` if `future` exceeds `step_timeout`. Clock jumps are inhibited meanwhile.
    pub async fn run_with_timeout<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let _jump_inhibitor = self.clock.inhibit_jumps();
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.clock.sleep(self.step_timeout) => None,
        }
    }

    pub fn describe_step_timeout(&self) -> String {
        format!("{} (--step-timeout)", DisplayDuration(self.step_timeout))
    }

    /// Replaces the captures of `[[login]]` for every later step, also in the scopes that exist already.
    pub fn set_login_scope(&self, scope: Scope) {
        self.variables.set_login_scope(scope);
    }

    pub fn create_renderer<'a>(&'a self, scope: &'a Scope) -> TemplateRenderer<'a> {
        TemplateRenderer::new(&self.target, &self.variables, scope)
    }

    /// Returns `scope` for the `[[process]]` at `index`, which has its own address of the database. The steps' index is
    /// the number of processes.
    pub fn create_process_scope(&self, scope: &Scope, index: usize) -> Scope {
        let mut scope = scope.clone();
        if let Some(attributes) = self.database.list_attributes(ClientId(index)) {
            scope.set_attributes(DATABASE_VARIABLE, attributes);
        }
        scope
    }

    pub fn secrets(&self) -> &Secrets {
        &self.variables.secrets
    }

    pub fn create_error(&self, message: &str) -> StepError {
        StepError::new(&self.secrets().redact(message))
    }

    pub fn log_trace(&self, build_line: impl FnOnce() -> String) {
        if let Some(tracer) = &self.tracer {
            tracer.write_line(build_line(), self.secrets());
        }
    }

    pub fn guard_trace(&self, section: Section) -> Option<TraceGuard<'_>> {
        self.tracer.as_ref()?.guard_section(section, self.secrets())
    }

    pub fn flush_trace(&self) {
        self.tracer.iter().for_each(|tracer| tracer.flush(self.secrets()));
    }
}
