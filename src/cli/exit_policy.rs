//! `--baseline`, `--strict` and the outputs: validated before a run, and applied to its report.

use std::path::PathBuf;

use super::exit::{CliError, Exit, print_error};
use crate::progress::Progress;
use crate::report::baseline::{Baseline, ExpectedOutcome};
use crate::report::inputs::Input;
use crate::report::{ConformReport, Outputs, Report, load};

#[derive(clap::Args)]
#[command(next_help_heading = "Exit code")]
pub struct ExitPolicyFlags {
    /// A saved `conform` report, whose FAILs are tolerated. Exit 1 if a decided outcome differs from it, and 3 if one is now inconclusive
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Exit 1 also for warn and inconclusive, unless the baseline has the same outcome, and for any change from the baseline
    #[arg(long)]
    strict: bool,
}

/// The kind of report that a command will write, and its check ids if they are known before the run.
pub enum ReportKind<'a> {
    Conform {
        check_ids: Vec<&'a str>,
    },
    /// The ids are those of the last run, and absent if that target is known to have failed.
    Compare {
        check_ids: Option<Vec<&'a str>>,
    },
    /// `soak` or `claims`, which take no baseline.
    Other,
}

impl ExitPolicyFlags {
    /// Loads the baseline and validates `outputs`, so that an error in either is reported before the run.
    pub fn build_policy(
        self,
        kind: ReportKind<'_>,
        outputs: Outputs,
        mut inputs: Vec<Input>,
    ) -> Result<ExitPolicy, CliError> {
        let baseline = self.baseline.map(|path| BaselineFile::load(path, kind, &outputs)).transpose()?;
        let mut other_outputs = outputs.clone();
        if let Some(file) = &baseline {
            if other_outputs.remove_baseline_outputs(&file.path) {
                // These may replace the baseline, and no other input.
                outputs.prepare_paths(&inputs)?;
            }
            inputs.push(Input::new("the baseline", &file.path));
        }
        other_outputs.prepare_paths(&inputs)?;
        Ok(ExitPolicy { baseline, strict: self.strict, outputs })
    }
}

struct BaselineFile {
    path: PathBuf,
    expected: Vec<ExpectedOutcome>,
    /// `--json` or `--baseline-out` has the same path.
    is_refreshed: bool,
}

impl BaselineFile {
    fn load(path: PathBuf, kind: ReportKind<'_>, outputs: &Outputs) -> Result<Self, CliError> {
        let is_refreshed = outputs.clone().remove_baseline_outputs(&path);
        let check_ids = match kind {
            ReportKind::Conform { check_ids } => Some(check_ids),
            ReportKind::Compare { .. } if is_refreshed => {
                return Err(CliError::bad_input(
                    "--json would replace the baseline with a comparison; give it another file, or refresh the baseline with `conform`",
                ));
            }
            ReportKind::Compare { check_ids } => check_ids,
            ReportKind::Other => {
                return Err(CliError::bad_input("--baseline applies only to `conform` and `compare` reports"));
            }
        };
        let expected =
            load::load_baseline(&path).map_err(|error| CliError::bad_input(format!("--baseline: {error}")))?;
        if check_ids.is_some_and(|ids| expected.iter().all(|check| !ids.contains(&check.id.as_str()))) {
            let ids: Vec<_> = expected.iter().map(|check| check.id.as_str()).collect();
            return Err(CliError::bad_input(format!(
                "--baseline: {} shares no check with this run; it has: {}",
                path.display(),
                ids.join(", ")
            )));
        }
        Ok(Self { path, expected, is_refreshed })
    }
}

pub struct ExitPolicy {
    baseline: Option<BaselineFile>,
    strict: bool,
    outputs: Outputs,
}

impl ExitPolicy {
    /// For a command that takes no baseline.
    pub fn new(outputs: Outputs, strict: bool, inputs: Vec<Input>) -> Result<Self, CliError> {
        ExitPolicyFlags { baseline: None, strict }.build_policy(ReportKind::Other, outputs, inputs)
    }

    /// Writes the report, and returns its exit code.
    pub fn write_report(mut self, mut report: Report) -> Result<Exit, CliError> {
        match &mut report {
            Report::Conform(run) => self.apply_flags(run),
            Report::Compare(compare) => compare.get_last_run_mut().into_iter().for_each(|run| self.apply_flags(run)),
            Report::Claims(claims) => claims.is_strict = self.strict,
            Report::Soak(soak) => soak.strict = self.strict,
        }
        let decision = self.outputs.write_report(&report);
        decision.list_errors().iter().for_each(|message| print_error(message));
        Ok(decision.get_exit())
    }

    fn apply_flags(&mut self, run: &mut ConformReport) {
        run.strict = self.strict;
        let Some(file) = &self.baseline else { return };
        let mut baseline = Baseline::new(file.path.display().to_string(), &file.expected, &run.checks, self.strict);
        // With `?` in the baseline, the next run would pass without testing that check.
        let skip_reason = if run.history.abort_reason.is_some() {
            Some("this run was aborted")
        } else if run.is_untested() {
            Some("this run decided no check")
        } else if run.skipped_check_ids.iter().any(|id| baseline.not_in_run.contains(id)) {
            Some("--skip left out a check that it has")
        } else {
            baseline.has_lost_verdict().then_some("a check that it had decided is now inconclusive")
        };
        match skip_reason {
            Some(reason) if file.is_refreshed => {
                self.outputs.remove_baseline_outputs(&file.path);
                Progress::new("baseline").log(&format!(
                    "`{}` is left as it was, because {reason}; to replace it anyway, leave out --baseline",
                    baseline.file
                ));
            }
            _ => baseline.is_refreshed = file.is_refreshed,
        }
        run.baseline = Some(baseline);
    }
}
