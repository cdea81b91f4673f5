//! Flags that several commands share.

mod endpoint;
mod manual;
pub mod numbers;
mod parsers;
mod producer;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use hookproof_checks::history::IdleTimeout;
use hookproof_checks::time::MAX_DURATION;
use hookproof_checks::{Check, registry};

pub use self::endpoint::EndpointFlags;
pub use self::manual::ManualFlags;
pub use self::parsers::{parse_address, parse_base_url, parse_positive_duration};
pub use self::producer::ProducerFlags;
use super::exit::CliError;
use super::exit_policy::ExitPolicyFlags;
use crate::conform::ConformOptions;
use crate::producer::Target;
use crate::progress::Progress;
use crate::report::Outputs;
use crate::report::inputs::Input;
use crate::session::SessionConfig;

const DEFAULT_MAX_TIME: Duration = Duration::from_mins(15);

/// The flags that `conform` and `compare` share.
#[derive(clap::Args)]
pub struct ConformFlags {
    #[command(flatten)]
    pub checks: CheckFlags,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub exit_policy: ExitPolicyFlags,
    #[command(flatten)]
    pub outputs: Outputs,
}

/// The flags that connect a target to the receiver.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// Set a variable of the target file
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = parse_variable)]
    vars: Vec<(String, String)>,
    /// The registry's address, for `--target apicurio`. Short for --var registry_url=URL
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    registry_url: Option<url::Url>,
    /// The address to receive on [default: a free loopback port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    endpoint_flags: EndpointFlags,
    /// The producer's signing secret [default: generated, and given to it as {{secret}}]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    secret: Option<String>,
    /// The idle timeout: the longest wait for the next attempt. Only an explicit value can decide a check [default: 2m, or enough for a `longest_gap` of up to 200s; on a warped clock, 48h]
    #[arg(long = "patience", value_name = "DURATION", value_parser = parse_positive_duration)]
    idle_timeout: Option<Duration>,
    /// The limit on each step, and on a process's start-up [default: 2m, or --patience if that is longer; on a warped clock, 5m at most]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    step_timeout: Option<Duration>,
    /// The limit on the run's real duration [default: 15m, plus in a soak the time needed to send at --rate]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    max_time: Option<Duration>,
    /// Run the producer on a clock that jumps while it is idle, to test a schedule of hours in seconds
    #[arg(long, overrides_with = "no_warp")]
    warp: bool,
    /// Run in real time, although the target file has `warp = true`
    #[arg(long, overrides_with = "warp")]
    no_warp: bool,
    /// Show each step's request and response, redacted
    #[arg(short, long)]
    verbose: bool,
}

impl TargetFlags {
    /// Returns the variables set by `--var` and `--registry-url`.
    pub fn list_variables(&self) -> Vec<(String, String)> {
        let registry = self.registry_url.iter().map(|url| ("registry_url".to_owned(), url.to_string()));
        self.vars.iter().cloned().chain(registry).collect()
    }

    pub fn list_inputs(&self) -> Vec<Input> {
        self.endpoint_flags.list_inputs()
    }

    /// Returns `--max-time`, or by default [`DEFAULT_MAX_TIME`] plus `send_duration`.
    pub fn get_max_time(&self, send_duration: Duration) -> Duration {
        self.max_time.unwrap_or(DEFAULT_MAX_TIME.saturating_add(send_duration).min(MAX_DURATION))
    }

    pub fn build_session_config(&self, target: &Target, progress: &Progress) -> Result<SessionConfig, CliError> {
        let is_warped = self.warp || (target.requests_warp() && !self.no_warp);
        let (progress, warnings) = (progress.clone(), progress.clone());
        Ok(SessionConfig {
            is_serial: false,
            listen: self.listen,
            endpoint: self.endpoint_flags.build_endpoint_config()?,
            secret: self.secret.clone(),
            idle_timeout: self.idle_timeout.map_or(
                if is_warped { IdleTimeout::WARPED } else { IdleTimeout::default() },
                |limit| IdleTimeout { duration: limit, is_explicit: true },
            ),
            step_timeout: self.step_timeout,
            is_warped,
            trace: self.verbose.then(|| Arc::new(move |line: &str| progress.log(line)) as _),
            warn: Some(Arc::new(move |line: &str| warnings.log(&format!("warning: {line}")))),
        })
    }
}

/// Which checks run, and how.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Checks")]
pub struct CheckFlags {
    /// Run only these checks. The name of a suite stands for its checks
    #[arg(long, value_name = "ID,ID", value_delimiter = ',')]
    checks: Option<Vec<String>>,
    /// Leave these checks out. To run a check and accept its result, use `[waive]` in the target file
    #[arg(long, value_name = "ID,ID", value_delimiter = ',')]
    skip: Option<Vec<String>>,
    /// The fifteen core checks, the five that inject faults between statements, or all; --checks overrides it
    #[arg(long, value_enum, ignore_case = true, default_value = "core")]
    suite: Suite,
    /// The maximum number of concurrent probes; `auto` measures what is safe
    #[arg(long, value_name = "auto|N", default_value = "auto", value_parser = parse_concurrency)]
    concurrency: Concurrency,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    Core,
    Durability,
    All,
}

impl Suite {
    fn list_checks(self) -> Vec<&'static Check> {
        match self {
            Self::Core => registry::CORE.to_vec(),
            Self::Durability => registry::DURABILITY.to_vec(),
            Self::All => registry::list_all().collect(),
        }
    }
}

#[derive(Clone, Copy)]
struct Concurrency(Option<NonZeroUsize>);

impl CheckFlags {
    pub fn build_options(
        &self,
        target: &Target,
        target_flags: &TargetFlags,
        progress: &Progress,
    ) -> Result<ConformOptions, CliError> {
        let selected = find_checks("--checks", self.checks.as_deref())?.unwrap_or_else(|| self.suite.list_checks());
        let is_included = self.build_filter()?;
        let (checks, skipped_checks): (Vec<_>, _) = selected.into_iter().partition(|check| is_included(check.id));
        if checks.is_empty() {
            return Err(CliError::bad_input("--skip leaves no check to run"));
        }
        Ok(ConformOptions {
            checks,
            skipped_checks,
            session: target_flags.build_session_config(target, progress)?,
            concurrency: self.concurrency.0,
            max_time: target_flags.get_max_time(Duration::ZERO),
        })
    }

    /// Returns whether `--checks` and `--skip` admit a check id.
    pub fn build_filter(&self) -> Result<impl Fn(&str) -> bool + use<>, CliError> {
        let selected = find_checks("--checks", self.checks.as_deref())?;
        let skipped = find_checks("--skip", self.skip.as_deref())?.unwrap_or_default();
        let contains = |checks: &[&Check], id: &str| checks.iter().any(|check| check.id == id);
        Ok(move |id: &str| selected.as_ref().is_none_or(|selected| contains(selected, id)) && !contains(&skipped, id))
    }
}

/// Returns the checks that `flag` names in registry order, if it was given.
fn find_checks(flag: &str, ids: Option<&[String]>) -> Result<Option<Vec<&'static Check>>, CliError> {
    let Some(ids) = ids else { return Ok(None) };
    let mut named = Vec::new();
    for id in ids.iter().map(|id| id.trim()).filter(|id| !id.is_empty()) {
        match Suite::from_str(id, true) {
            Ok(suite) => named.extend(suite.list_checks()),
            Err(_) => named.push(registry::find_check(id).map_err(CliError::bad_input)?),
        }
    }
    if named.is_empty() {
        return Err(CliError::bad_input(format!("{flag} names no check; `hookproof checks` lists them")));
    }
    Ok(Some(registry::list_all().filter(|check| named.iter().any(|named| named.id == check.id)).collect()))
}

fn parse_variable(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

fn parse_concurrency(text: &str) -> Result<Concurrency, String> {
    match text.trim() {
        keyword if keyword.eq_ignore_ascii_case("auto") => Ok(Concurrency(None)),
        number => numbers::parse_count::<NonZeroUsize, { u32::MAX as usize }>(number)
            .map(|limit| Concurrency(Some(limit)))
            .map_err(|error| format!("{error}, or `auto`")),
    }
}
