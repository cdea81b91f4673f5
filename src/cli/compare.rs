//! `hookproof compare`

use std::collections::HashMap;
use std::path::Path;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use super::exit_policy::ReportKind;
use super::flags::ConformFlags;
use super::inputs::list_target_inputs;
use super::{argument_redaction, conform, target_resolver};
use crate::conform::ConformOptions;
use crate::producer::Target;
use crate::progress::Progress;
use crate::report::inputs::Input;
use crate::report::{CompareReport, ConformReport, FailedTarget, Report, load};

const EXAMPLES: &str = "Examples:
  hookproof compare
  hookproof compare reference my-engine.toml --out comparison.md
  hookproof compare before.json after.json

The last run's outcomes decide the exit code, and --baseline and --strict apply to them.
The exit code is 3 if any target could not be run, decided no check or was aborted.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Targets, named as for `conform --target`, and reports saved with `--json`
    #[arg(value_name = "TARGET|RUN.json", default_values = ["reference:mimic", "reference:recommended"])]
    comparands: Vec<String>,
    #[command(flatten)]
    pub flags: ConformFlags,
}

enum Comparand {
    Saved(Box<ConformReport>),
    /// A target that a saved comparison could not run.
    Failed(FailedTarget),
    LiveRun(Box<LiveRun>),
}

struct LiveRun {
    target: Target,
    options: ConformOptions,
    progress: Progress,
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let is_saved: Vec<_> = args.comparands.iter().map(|name| load::is_report_file(Path::new(name))).collect();
    let targets = || args.comparands.iter().zip(&is_saved).filter(|(_, is_saved)| !**is_saved).map(|(name, _)| name);
    let is_unused = |key: &str| !targets().any(|name| target_resolver::uses_variable(name, key));
    if let Some((key, _)) = args.flags.target.list_variables().into_iter().find(|(key, _)| is_unused(key)) {
        return Err(CliError::bad_input(format!("--var sets `{key}`, which none of the targets uses")));
    }
    let (mut comparands, mut inputs) = (Vec::new(), args.flags.target.list_inputs());
    for (name, &is_saved) in args.comparands.iter().zip(&is_saved) {
        if is_saved {
            inputs.push(Input::new("the saved run", name));
            comparands.extend(args.load_saved_comparands(name)?);
        } else {
            let live_run = args.create_live_run(name)?;
            inputs.extend(list_target_inputs(Some(name), &live_run.target));
            comparands.push(Comparand::LiveRun(live_run.into()));
        }
    }
    let kind = ReportKind::Compare { check_ids: comparands.last().and_then(Comparand::list_check_ids) };
    let exit_policy = args.flags.exit_policy.build_policy(kind, args.flags.outputs, inputs)?;

    // Targets with the same fixed port run sequentially.
    let port_locks: HashMap<_, _> =
        comparands.iter().filter_map(Comparand::get_fixed_port).map(|port| (port, Mutex::new(()))).collect();
    let results = join_all(comparands.into_iter().enumerate().map(async |(index, comparand)| {
        let _port_guard = match comparand.get_fixed_port().and_then(|port| port_locks.get(&port)) {
            Some(port_lock) => Some(port_lock.lock().await),
            None => None,
        };
        comparand.run(index, interrupt).await
    }));

    let (mut runs, mut failed_targets) = (Vec::new(), Vec::new());
    for result in results.await {
        match result {
            Ok(run) => runs.push(run),
            Err(failure) => failed_targets.push(failure),
        }
    }
    if let Some(failure) = failed_targets.first().filter(|_| runs.is_empty()) {
        return Err(CliError::could_not_run(failure));
    }
    let mut compare = CompareReport::new(argument_redaction::format_current_command(), runs);
    compare.failed_targets = failed_targets;
    exit_policy.write_report(Report::Compare(compare))
}

impl Args {
    fn create_live_run(&self, name: &str) -> Result<LiveRun, CliError> {
        let vars =
            self.flags.target.list_variables().into_iter().filter(|(key, _)| target_resolver::uses_variable(name, key));
        let target = target_resolver::resolve_target(name, &vars.collect::<Vec<_>>())?;
        let progress = Progress::with_shared_display(self.comparands.len(), &target.name);
        let options = self.flags.checks.build_options(&target, &self.flags.target, &progress)?;
        Ok(LiveRun { options, target, progress })
    }

    fn load_saved_comparands(&self, name: &str) -> Result<Vec<Comparand>, CliError> {
        let (mut runs, failed_targets) = match load::load_report(Path::new(name)).map_err(CliError::bad_input)? {
            Report::Conform(run) => (vec![run], Vec::new()),
            Report::Compare(compare) => (compare.runs, compare.failed_targets),
            _ => return Err(CliError::bad_input(format!("{name} is not a `conform` or `compare` report"))),
        };
        let is_included = self.flags.checks.build_filter()?;
        runs.iter_mut().for_each(|run| run.checks.retain(|check| is_included(&check.id)));
        let mut comparands: Vec<_> =
            runs.into_iter().map(|run| Comparand::Saved(run.reevaluate_checks().into())).collect();
        for target in failed_targets {
            comparands.insert(target.index.min(comparands.len()), Comparand::Failed(target));
        }
        Ok(comparands)
    }
}

impl Comparand {
    fn list_check_ids(&self) -> Option<Vec<&str>> {
        match self {
            Self::Saved(run) => Some(run.list_check_ids()),
            Self::Failed(_) => None,
            Self::LiveRun(live_run) => Some(live_run.options.checks.iter().map(|check| check.id).collect()),
        }
    }

    /// Returns the receiver's port, or `None` if any free port can be used.
    fn get_fixed_port(&self) -> Option<u16> {
        let Self::LiveRun(live_run) = self else { return None };
        live_run
            .options
            .session
            .listen
            .or(live_run.target.listen)
            .map(|address| address.port())
            .filter(|&port| port != 0)
    }

    async fn run(self, index: usize, interrupt: &CancellationToken) -> Result<ConformReport, FailedTarget> {
        let LiveRun { target, options, progress } = match self {
            Self::Saved(run) => return Ok(*run),
            Self::Failed(target) => return Err(FailedTarget { index, ..target }),
            Self::LiveRun(live_run) => *live_run,
        };
        let name = target.name.clone();
        conform::run_checks(target, &options, &progress, interrupt).await.map_err(|error| {
            // Logged immediately, because the other targets may run for several more minutes.
            progress.log(&format!("could not run: {}", error.to_string().lines().next().unwrap_or_default()));
            FailedTarget { target: name, index, cause: error.to_string() }
        })
    }
}
