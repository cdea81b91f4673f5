//! Resolves `--target` to the reference engine, a preset or a file.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::SystemTime;

use hookproof_checks::time::HumanDuration;
use hookproof_reference::Policy;
use regex::Regex;

use super::argument_redaction;
use super::exit::CliError;
use super::flags::numbers::parse_integer;
use crate::producer::{Target, presets};
use crate::report::RunMetadata;

/// The reference engine's variable for the maximum number of requests per minute to one subscription.
pub const RATE_LIMIT_VARIABLE: &str = "rate_limit";

/// The database of a reference target.
#[derive(Clone, Copy)]
enum ReferenceBackend {
    Sqlite,
    Postgresql,
}

impl ReferenceBackend {
    fn target_name(self) -> &'static str {
        match self {
            Self::Sqlite => "reference",
            Self::Postgresql => "reference-postgresql",
        }
    }

    fn default_policy(self) -> &'static str {
        match self {
            Self::Sqlite => "recommended",
            Self::Postgresql => "fast",
        }
    }

    fn target_text(self) -> &'static str {
        match self {
            Self::Sqlite => presets::REFERENCE,
            Self::Postgresql => &presets::REFERENCE_POSTGRESQL,
        }
    }
}

pub fn resolve_target(name: &str, vars: &[(String, String)]) -> Result<Target, CliError> {
    if let Some((backend, policy)) = parse_reference_name(name) {
        load_reference_target(backend, policy, vars)
    } else if let Some(preset) = presets::find_preset(name) {
        if let Some(required) =
            preset.required_variable.as_ref().filter(|required| vars.iter().all(|(key, _)| key != required.name))
        {
            return Err(CliError::bad_input(format!("the {} preset needs {}", preset.name, required.flag)));
        }
        Target::parse(preset.name, preset.text, Path::new("."), vars).map_err(CliError::bad_file)
    } else if Path::new(name).exists() || name.contains(['.', '/', '\\']) {
        Target::load(Path::new(name), vars).map_err(CliError::bad_file)
    } else {
        Err(CliError::bad_input(format!(
            "there is no target `{name}`; give a target file (`hookproof init` writes one), or one of: reference, reference:POLICY, reference-postgresql, reference-postgresql:POLICY, {}",
            presets::format_names()
        )))
    }
}

/// Builds the metadata of a run of `target` that starts now.
pub fn build_run_metadata(target: &Target) -> RunMetadata {
    RunMetadata {
        target: argument_redaction::redact_secrets(&target.name),
        note: target.note.as_deref().map(argument_redaction::redact_secrets),
        command: argument_redaction::format_current_command(),
        started_at: SystemTime::now(),
    }
}

pub fn parse_policy_name(name: &str) -> Option<&str> {
    parse_reference_name(name).map(|(_, policy)| policy)
}

/// Returns the backend and the policy if `name` is a reference target.
fn parse_reference_name(name: &str) -> Option<(ReferenceBackend, &str)> {
    let (prefix, policy) = name.split_once(':').map_or((name, None), |(prefix, policy)| (prefix, Some(policy.trim())));
    let prefix = prefix.trim().replace(['_', ' '], "-");
    let backend = [ReferenceBackend::Sqlite, ReferenceBackend::Postgresql]
        .into_iter()
        .find(|backend| backend.target_name().eq_ignore_ascii_case(&prefix))?;
    Some((backend, policy.unwrap_or(backend.default_policy())))
}

/// Whether a template of the target `name` references `variable`. `compare` passes a `--var` only to such targets.
pub fn uses_variable(name: &str, variable: &str) -> bool {
    let text = match presets::find_preset(name) {
        // The reference target's other variables are internal, and have common names such as `api`.
        _ if parse_policy_name(name).is_some() => return variable == RATE_LIMIT_VARIABLE,
        Some(preset) => Some(preset.text.to_owned()),
        // A pipe can be read only once.
        None => Path::new(name).is_file().then(|| crate::input::read_text(Path::new(name)).ok()).flatten(),
    };
    let reference_pattern = Regex::new(&format!(r"\{{[{{%](?:[^}}]*[^\w.}}])?{}\b", regex::escape(variable)));
    text.zip(reference_pattern.ok()).is_none_or(|(text, reference_pattern)| reference_pattern.is_match(&text))
}

/// Loads the reference target, with guarantees derived from the policy `policy_name`.
fn load_reference_target(
    backend: ReferenceBackend,
    policy_name: &str,
    vars: &[(String, String)],
) -> Result<Target, CliError> {
    let policy = super::reference::load_policy(policy_name)?;
    let vars = [&[("policy".to_owned(), policy_name.to_owned())], vars].concat();
    let mut target = Target::parse(backend.target_name(), backend.target_text(), Path::new("."), &vars)
        .map_err(CliError::bad_file)?;
    let built_in = Policy::BUILT_IN.iter().find(|name| name.eq_ignore_ascii_case(policy_name));
    target.name = format!("{}:{}", backend.target_name(), built_in.unwrap_or(&policy_name));
    target.note = policy.model_note().map(str::to_owned);
    let guarantees = &mut target.guarantees;
    guarantees.max_retry_interval = Some(HumanDuration(policy.get_max_retry_interval()));
    guarantees.timeout = Some(HumanDuration(policy.timeout()));
    guarantees.lease = Some(HumanDuration(policy.get_lease()));
    guarantees.max_retry_duration = Some(HumanDuration(policy.get_max_retry_duration()));
    guarantees.schedule = Some(policy.schedule().into_iter().map(HumanDuration).collect());
    guarantees.jitter = policy.jitter_fraction().try_into().ok();
    if let Some((_, rate)) = vars.iter().rfind(|(key, _)| key == RATE_LIMIT_VARIABLE) {
        let rate = parse_integer::<u32, { u32::MAX as u64 }>(rate).map_err(|error| {
            CliError::bad_input(format!(
                "{RATE_LIMIT_VARIABLE} is a number of requests a minute, or 0 for none, not {rate:?}: {error}"
            ))
        })?;
        guarantees.rate_limit_per_minute = NonZeroU32::new(rate);
    }
    // Each replica applies the rate limit by itself.
    if let ReferenceBackend::Postgresql = backend {
        guarantees.rate_limit_per_minute = None;
    }
    Ok(target)
}
