//! Loads target files, and runs the producers that they describe.
//!
//! `file` parses and validates a [`Target`]. `executor` runs its steps, and `os` manages their processes and temporary
//! directory. `database` runs its server and proxy. All displayed output passes through `excerpt`, which redacts
//! `secrets`.

mod command_files;
mod database;
mod excerpt;
mod executor;
mod file;
mod os;
pub mod presets;
mod secrets;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::{Guarantees, Splice};
use hookproof_checks::redact::{Candidate, is_program_name};
use hookproof_checks::request::RequestOverrides;

pub use self::executor::{
    EventVariables, ExitedProcess, Producer, ProducerConfig, Scope, StepError, StopMode, StopOutcome,
    SubscriptionVariables, Trace, TriggerResult,
};
pub use self::file::filter::Filter;
use self::file::splicing::classify_splices;
use self::file::trigger_mode::TriggerMode;
use self::file::validate::validate_file;
use self::file::variable_analysis::{ORDERED_VARIABLE, VariableReferences};
pub use self::file::waivers::Waivers;
use self::file::waivers::parse_waivers;
use self::file::{Section, TargetFile};
use crate::input::{FileError, ValidationError, create_credential_redactor, parse_toml};

/// How a request is matched to its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// The trigger names a URL for that event alone.
    UrlPerEvent,
    /// Each probe subscribes a URL of its own.
    Subscriptions,
    /// All events are sent to the run's URL.
    OneUrl,
}

/// A validated target file.
pub struct Target {
    pub name: String,
    /// A sentence that reports print.
    pub note: Option<String>,
    pub listen: Option<SocketAddr>,
    pub guarantees: Guarantees,
    pub overrides: RequestOverrides,
    pub filter: Filter,
    pub waivers: Waivers,
    /// It is a `-- COMMAND`, and nothing declares that the command makes its own retries.
    pub is_bare_command: bool,
    file: TargetFile,
    directory: PathBuf,
    /// The values of `--var`.
    cli_variables: BTreeMap<String, String>,
    references: VariableReferences,
    /// The offset of each line of the file. Empty for a bare command, which has no file.
    line_starts: Vec<usize>,
}

impl Target {
    pub fn load(path: &Path, vars: &[(String, String)]) -> Result<Self, FileError> {
        Self::load_with_mode(path, vars, TriggerMode::Steps)
    }

    /// Loads the target of a manual run, which needs no file.
    pub fn load_manual(path: Option<&Path>, vars: &[(String, String)]) -> Result<Self, FileError> {
        match path {
            Some(path) => Self::load_with_mode(path, vars, TriggerMode::Manual),
            None => Self::build("manual", "", Path::new("."), vars, TriggerMode::Manual)
                .map_err(|error| error.without_source("")),
        }
    }

    fn load_with_mode(path: &Path, vars: &[(String, String)], mode: TriggerMode) -> Result<Self, FileError> {
        let (label, text) =
            (path.display().to_string(), crate::input::read_text(path).map_err(FileError::from_message)?);
        Self::build(&label, &text, path.parent().unwrap_or(Path::new(".")), vars, mode)
            .map_err(|error| error.with_source(&label, &text))
    }

    /// Parses a target from `text`. `label` is its name in errors, and its commands run in `directory`.
    pub fn parse(label: &str, text: &str, directory: &Path, vars: &[(String, String)]) -> Result<Self, FileError> {
        Self::build(label, text, directory, vars, TriggerMode::Steps).map_err(|error| error.with_source(label, text))
    }

    /// A target whose one command is the producer.
    pub fn from_command(argv: &[String], vars: &[(String, String)]) -> Result<Self, FileError> {
        let text = format!("[[trigger]]\ndelivers = true\nrun = {}\n", toml::Value::from(argv.to_vec()));
        let program = argv.first().filter(|program| is_program_name(program)).map_or("command", String::as_str);
        let target = Self::build(program, &text, Path::new("."), vars, TriggerMode::Steps)
            .map_err(|error| error.without_source(&text))?;
        Ok(Self { line_starts: Vec::new(), is_bare_command: true, ..target })
    }

    fn build(
        label: &str,
        text: &str,
        directory: &Path,
        vars: &[(String, String)],
        mode: TriggerMode,
    ) -> Result<Self, ValidationError> {
        let mut file: TargetFile = parse_toml(text)?;
        let cli_variables = vars.iter().cloned().collect();
        validate_file(&file, mode)?;
        let references = VariableReferences::analyze(&file, text, &cli_variables)?;
        let stem = Path::new(label).file_stem().unwrap_or_default().to_string_lossy();
        let mut redactor = create_credential_redactor(text);
        redactor.extend(vars.iter().flat_map(|(name, value)| Candidate::find_in_field(name, value)));
        let sanitize = |text: &str| crate::single_line::to_single_line(&redactor.redact(text));
        Ok(Self {
            name: sanitize(file.name.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or(&stem)),
            note: file.note.as_deref().map(sanitize),
            listen: file.listen,
            guarantees: file.guarantees.clone(),
            overrides: RequestOverrides { event_id: file.event_id.take(), signature: file.signature.take() },
            filter: file.filter.clone(),
            waivers: parse_waivers(&file, sanitize)?,
            is_bare_command: false,
            directory: std::path::absolute(Path::new(".").join(directory))
                .map_err(|error| ValidationError::new(format!("cannot find the working directory: {error}")))?,
            line_starts: std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect(),
            file,
            cli_variables,
            references,
        })
    }

    /// The JSON Schema of a target file.
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(TargetFile)
    }

    pub fn get_routing(&self) -> Routing {
        if self.references.in_trigger.contains("url") {
            Routing::UrlPerEvent
        } else if self.file.subscribe.is_empty() {
            Routing::OneUrl
        } else {
            Routing::Subscriptions
        }
    }

    /// Whether the user sends each event.
    pub fn is_manual(&self) -> bool {
        self.file.trigger.is_empty()
    }

    /// Whether the file has `warp = true`.
    pub fn requests_warp(&self) -> bool {
        self.file.warp
    }

    pub fn has_status(&self) -> bool {
        self.file.status.is_some()
    }

    /// Whether a trigger's command is itself the producer.
    pub fn is_command_producer(&self) -> bool {
        self.file.trigger.iter().any(|step| step.delivers)
    }

    pub fn has_processes(&self) -> bool {
        !self.file.process.is_empty()
    }

    pub fn has_database(&self) -> bool {
        self.file.database.is_some()
    }

    /// The `name` of each `[[process]]`, or `process N`.
    pub fn list_process_names(&self) -> Vec<String> {
        self.file.iter_process_names().collect()
    }

    pub fn can_replay(&self) -> bool {
        !self.file.replay.is_empty()
    }

    pub fn can_unsubscribe(&self) -> bool {
        !self.file.unsubscribe.is_empty()
    }

    pub fn has_setup(&self) -> bool {
        !self.file.setup.is_empty()
    }

    pub fn can_rotate(&self) -> bool {
        !self.file.rotate.is_empty()
    }

    pub fn can_roll_back(&self) -> bool {
        !self.file.rollback.is_empty()
    }

    /// Whether a subscription is ordered only if `{{ordered}}` is true.
    pub fn has_optional_ordering(&self) -> bool {
        self.uses_variable(ORDERED_VARIABLE) && !self.defines_variable(ORDERED_VARIABLE)
    }

    /// `None` if the trigger does not use `{{text}}`.
    pub fn classify_text_splice(&self) -> Option<Splice> {
        classify_splices(&self.file, &[Section::Trigger], "text")
    }

    /// `None` if no probe has a URL of its own.
    pub fn classify_url_splice(&self) -> Option<Splice> {
        classify_splices(&self.file, &[Section::Subscribe, Section::Trigger], "url")
    }

    /// Whether `[vars]`, `--var` or a capture in `[[login]]` or `[[setup]]` gives `name` a value.
    fn defines_variable(&self, name: &str) -> bool {
        self.file.vars.contains_key(name)
            || self.cli_variables.contains_key(name)
            || self.file.login.iter().chain(&self.file.setup).any(|step| step.capture.contains_key(name))
    }

    /// Whether any step or process uses this variable, directly or through `[vars]`.
    pub fn uses_variable(&self, variable: &str) -> bool {
        self.references.in_file.contains(variable)
    }

    /// Formats the location of the table at `offset`: `[[trigger]] at line 12`.
    fn format_location(&self, section: Section, offset: usize) -> String {
        match self.line_starts.partition_point(|start| *start <= offset) {
            0 => "the command".to_owned(),
            line => format!("{section} at line {line}"),
        }
    }
}

/// Formats only the name, because other fields may contain secrets.
impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Target").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Locks `mutex` and ignores poisoning, so that cleanup still runs after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
