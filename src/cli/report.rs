//! `hookproof report`

use std::path::PathBuf;

use super::exit::{CliError, Exit};
use super::exit_policy::{ExitPolicyFlags, ReportKind};
use crate::report::inputs::Input;
use crate::report::{ConformOutputs, Outputs, Report, load};

const EXAMPLES: &str = "Examples:
  hookproof report run.json --html run.html
  hookproof report run.json --policy-out delivery-policy.md
  hookproof report run.json --baseline baseline.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A report of any kind, as `--json` saved it
    #[arg(value_name = "RUN.json")]
    saved: PathBuf,
    #[command(flatten)]
    exit_policy_flags: ExitPolicyFlags,
    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    conform_outputs: ConformOutputs,
}

pub fn run(args: Args) -> Result<Exit, CliError> {
    let report = load::load_report(&args.saved).map_err(CliError::bad_input)?;
    if let Some(flag) = args.conform_outputs.find_requested_flag().filter(|_| !matches!(report, Report::Conform(_))) {
        let path = args.saved.display();
        return Err(CliError::bad_input(format!("{flag} needs a `conform` report, and {path} is of another kind")));
    }
    let report = match report {
        Report::Conform(run) => Report::Conform(run.reevaluate_checks()),
        Report::Compare(compare) => Report::Compare(compare.reevaluate_checks()),
        other => other,
    };
    let kind = match &report {
        Report::Conform(run) => ReportKind::Conform { check_ids: run.list_check_ids() },
        Report::Compare(compare) => ReportKind::Compare {
            check_ids: compare.get_gated_run_index().map(|index| compare.runs[index].list_check_ids()),
        },
        Report::Claims(_) | Report::Soak(_) => ReportKind::Other,
    };
    let inputs = vec![Input::new("the saved run", args.saved)];
    let outputs = args.outputs.add_conform_outputs(args.conform_outputs);
    args.exit_policy_flags.build_policy(kind, outputs, inputs)?.write_report(report)
}
