//! `hookproof conform`

use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use super::exit_policy::ReportKind;
use super::flags::{ConformFlags, ManualFlags, ProducerFlags};
use super::target_resolver;
use crate::conform::{self, ConformOptions};
use crate::producer::Target;
use crate::progress::Progress;
use crate::report::{ConformOutputs, ConformReport, Report};
use crate::session::SetupError;

const EXAMPLES: &str = "Examples:
  hookproof conform --target reference
  hookproof conform --target my-engine.toml --out report.md
  hookproof conform --manual --listen 9000 --advertise https://hooks.example.com
  hookproof conform -- curl --retry 4 --max-time 5 -d '{}' '{{url}}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    producer: ProducerFlags,
    #[command(flatten)]
    manual: ManualFlags,
    #[command(flatten)]
    pub flags: ConformFlags,
    #[command(flatten)]
    conform_outputs: ConformOutputs,
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let target = args.manual.load_target(&args.producer, &args.flags.target.list_variables())?;
    let progress = Progress::new(&target.name);
    let mut options = args.flags.checks.build_options(&target, &args.flags.target, &progress)?;
    args.manual.adjust_options(&mut options, &args.flags.target)?;
    let inputs = [args.producer.list_inputs(&target), args.flags.target.list_inputs()].concat();
    let check_ids = options.checks.iter().map(|check| check.id).collect();
    let outputs = args.flags.outputs.add_conform_outputs(args.conform_outputs);
    let exit_policy = args.flags.exit_policy.build_policy(ReportKind::Conform { check_ids }, outputs, inputs)?;
    let run = run_checks(target, &options, &progress, interrupt).await?;
    exit_policy.write_report(Report::Conform(run))
}

/// Runs the probes against `target`, and evaluates the recorded history.
pub async fn run_checks(
    target: Target,
    options: &ConformOptions,
    progress: &Progress,
    interrupt: &CancellationToken,
) -> Result<ConformReport, SetupError> {
    let (metadata, waivers) = (target_resolver::build_run_metadata(&target), target.waivers.clone());
    let history = conform::run(target, options, progress, interrupt).await;
    progress.finish();
    let mut run = ConformReport::from_history(metadata, &options.checks, history?).with_waivers(&waivers);
    run.skipped_check_ids = options.skipped_checks.iter().map(|check| check.id.into()).collect();
    Ok(run)
}
