//! Writes a report to the terminal, to the files that flags request, and to GitHub Actions.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::cases::{self, Suite};
use super::destination::OutputDestination;
pub(super) use super::destination::write_to_stream;
use super::gate::{Decision, Exit, Reason, Scope};
use super::inputs::{Input, is_same_file, is_same_path};
use super::{ConformReport, Report, baseline_file, github, html, json, junit, markdown, policy, terminal};

const JUNIT_FLAG: &str = "--junit";
/// Enough for the XML declaration and the root element's name.
const JUNIT_PREFIX_BYTES: u64 = 256;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Outputs {
    /// Write the report as Markdown (`-` for stdout, in place of the table)
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub out: Option<PathBuf>,
    /// Write the report as JSON, with all that was seen (`-` for stdout, in place of the table)
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Write the report as JUnit XML (`-` for stdout, in place of the table)
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub junit: Option<PathBuf>,
    /// Write the report as one self-contained page (`-` for stdout, in place of the table)
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,
    /// When to use colour; `auto` uses it on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t, ignore_case = true, help_heading = "Output")]
    pub color: clap::ColorChoice,
    /// Set by [`Self::add_conform_outputs`], as other commands lack these flags.
    #[arg(skip)]
    pub conform: ConformOutputs,
}

/// The outputs that only a `conform` report has.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ConformOutputs {
    /// Write the observed delivery policy as a Markdown page for the producer's customers (`-` for stdout, in place of the table)
    #[arg(long = "policy-out", value_name = "FILE", help_heading = "Output")]
    pub policy_path: Option<PathBuf>,
    /// Write a baseline that is small enough to review: the verdicts and their evidence, without the requests
    #[arg(long = "baseline-out", value_name = "FILE", help_heading = "Output")]
    pub baseline_path: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("cannot write `{}`: {error}", path.display())]
    Unwritable { path: PathBuf, error: io::Error },
    #[error("cannot write to stdout: {0}")]
    Stdout(io::Error),
    #[error("{first} and {second} both name `{}`; give each its own file", path.display())]
    DuplicatePath { first: &'static str, second: &'static str, path: PathBuf },
    #[error("{flag} `{}` would overwrite {} `{}`; give it another path", path.display(), input.role, input.path.display())]
    OverwritesInput { flag: &'static str, path: PathBuf, input: Input },
}

impl OutputError {
    /// Whether the path is invalid, as opposed to a full disk or a failed write to stdout.
    pub fn is_path_error(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match self {
            Self::Unwritable { error, .. } => !matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge),
            Self::DuplicatePath { .. } | Self::OverwritesInput { .. } => true,
            Self::Stdout(_) => false,
        }
    }

    /// Whether `--junit` names an input, so that not even an error may be written there.
    pub fn forbids_junit(&self) -> bool {
        matches!(self, Self::OverwritesInput { flag: JUNIT_FLAG, .. })
    }
}

/// Takes the errors of the outputs that were written before it.
type Renderer = fn(&Report, &[OutputError]) -> io::Result<String>;

impl ConformOutputs {
    fn iter_requested(&self) -> impl Iterator<Item = (&'static str, &Path, Renderer)> {
        let formats: [(_, _, Renderer); _] = [
            ("--policy-out", &self.policy_path, |report, _| get_conform_report(report).map(policy::render_page)),
            ("--baseline-out", &self.baseline_path, |report, _| {
                baseline_file::render_baseline(get_conform_report(report)?)
            }),
        ];
        filter_requested(formats)
    }

    /// Returns one of the flags that were given.
    pub fn find_requested_flag(&self) -> Option<&'static str> {
        self.iter_requested().map(|(flag, ..)| flag).next()
    }
}

fn filter_requested<'a, const COUNT: usize>(
    formats: [(&'static str, &'a Option<PathBuf>, Renderer); COUNT],
) -> impl Iterator<Item = (&'static str, &'a Path, Renderer)> {
    formats.into_iter().filter_map(|(flag, path, render)| Some((flag, path.as_deref()?, render)))
}

fn get_conform_report(report: &Report) -> io::Result<&ConformReport> {
    match report {
        Report::Conform(run) => Ok(run),
        _ => Err(io::Error::other("this format needs a `conform` report")),
    }
}

impl Outputs {
    fn iter_requested(&self) -> impl Iterator<Item = (&'static str, &Path, Renderer)> {
        let formats: [(_, _, Renderer); _] = [
            ("--out", &self.out, |report, _| Ok(markdown::render_document(&report.build_document()))),
            ("--json", &self.json, |report, _| json::render_report(report)),
            ("--html", &self.html, |report, _| Ok(html::render_report(report))),
            (JUNIT_FLAG, &self.junit, |report, errors| {
                junit::render_suites(&cases::build_suites(report, &decide_exit(report, errors)))
            }),
        ];
        filter_requested(formats).chain(self.conform.iter_requested())
    }

    pub fn add_conform_outputs(self, conform: ConformOutputs) -> Self {
        Self { conform, ..self }
    }

    /// Removes each output that would replace the baseline at `path` with a new one. Returns whether there was any.
    pub fn remove_baseline_outputs(&mut self, path: &Path) -> bool {
        let removed = [&mut self.json, &mut self.conform.baseline_path]
            .map(|output| output.take_if(|output| is_same_path(output, path)));
        removed.iter().any(Option::is_some)
    }

    pub fn set_color_choice(choice: clap::ColorChoice) {
        terminal::set_color_choice(choice);
    }

    /// Rejects an output that is one of the `inputs`, or another output. Then creates the directories and tests each
    /// path, so that no run is wasted on a report that can't be kept.
    pub fn prepare_paths(&self, inputs: &[Input]) -> Result<(), OutputError> {
        let files = || self.iter_requested().filter(|(_, path, _)| !OutputDestination::is_stdout(path));
        let conflicts = files().filter_map(|(flag, path, _)| {
            // A terminal may be both `/dev/stdin` and `/dev/stderr`, and loses nothing by it.
            let input = inputs.iter().find(|input| !is_stream(path) && is_same_file(&input.path, path))?;
            Some(OutputError::OverwritesInput { flag, path: path.into(), input: input.clone() })
        });
        if let Some(conflict) = conflicts.max_by_key(OutputError::forbids_junit) {
            return Err(conflict);
        }
        let mut prepared: Vec<(_, &Path, OutputDestination)> = Vec::new();
        for (flag, path, _) in self.iter_requested() {
            let destination = OutputDestination::from_path(path)
                .and_then(OutputDestination::verify_writable)
                .map_err(|error| build_unwritable_error(path, error))?;
            let duplicate =
                prepared.iter().find(|(_, other_path, other_destination)| match (&destination, other_destination) {
                    (OutputDestination::File(_), OutputDestination::File(_)) => is_same_file(path, other_path),
                    _ => destination == *other_destination,
                });
            if let Some(&(first, ..)) = duplicate {
                return Err(OutputError::DuplicatePath { first, second: flag, path: path.into() });
            }
            prepared.push((flag, path, destination));
        }
        Ok(())
    }

    /// Writes every output that can be written. The result is the report's decision, plus a reason for each that can't.
    pub fn write_report(&self, report: &Report) -> Decision {
        let mut errors = self.write_formats(report);
        if self.iter_requested().all(|(_, path, _)| !OutputDestination::is_stdout(path)) {
            let table = terminal::render_document(&report.build_document(), terminal::get_width());
            errors.extend(write_to_stream(anstream::stdout(), &table).err().map(OutputError::Stdout));
        }
        let decision = decide_exit(report, &errors);
        let suites = cases::build_suites(report, &decision);
        if let Some(path) = self.junit.as_deref().filter(|path| !errors.is_empty() && is_replaceable(path)) {
            // The file was written before these errors were known. If it is itself unwritable, they include that.
            let _ = write_junit(path, &suites);
        }
        github::publish_results(&suites, Some(report.build_document()));
        decision
    }

    /// Writes only the formats that flags request, and returns the errors.
    pub(super) fn write_formats(&self, report: &Report) -> Vec<OutputError> {
        // Files come first, because a write to a stream may block.
        let (streams, files): (Vec<_>, Vec<_>) = self.iter_requested().partition(|(_, path, _)| is_stream(path));
        let mut errors = Vec::new();
        for (_, path, render) in files.into_iter().chain(streams) {
            let result = render(report, &errors).and_then(|text| OutputDestination::from_path(path)?.write_text(&text));
            errors.extend(result.err().map(|error| build_unwritable_error(path, error)));
        }
        errors
    }

    /// Reports a command that has no report as an error in JUnit and in the annotations, so that CI shows neither
    /// nothing nor an earlier run.
    pub fn write_failure(&self, exit: Exit, message: &str) -> Result<(), OutputError> {
        let decision = Decision { reasons: vec![Reason::new(exit, Scope::Command, message)] };
        let suites = Vec::from_iter(cases::build_command_suite(&decision));
        // The command may have failed before its inputs were known, so the path may be one of them.
        let path = self.junit.as_deref().filter(|path| !is_another_kind_of_file(path));
        let result = path.map_or(Ok(()), |path| write_junit(path, &suites));
        github::publish_results(&suites, None);
        result
    }
}

/// The report's own reasons, and one for each output that could not be written.
fn decide_exit(report: &Report, errors: &[OutputError]) -> Decision {
    let mut decision = Decision::from_report(report);
    let reasons = errors.iter().map(|error| Reason::new(Exit::CouldNotRun, Scope::Command, &error.to_string()));
    decision.reasons.extend(reasons);
    decision
}

fn write_junit(path: &Path, suites: &[Suite]) -> Result<(), OutputError> {
    junit::render_suites(suites)
        .and_then(|xml| OutputDestination::from_path(path)?.write_text(&xml))
        .map_err(|error| build_unwritable_error(path, error))
}

fn is_replaceable(path: &Path) -> bool {
    matches!(OutputDestination::from_path(path), Ok(OutputDestination::File(_)))
}

fn is_stream(path: &Path) -> bool {
    OutputDestination::is_stdout(path) || (path.exists() && !path.is_file())
}

/// Whether `path` is a file with content other than JUnit XML.
fn is_another_kind_of_file(path: &Path) -> bool {
    if OutputDestination::is_stdout(path) || !path.is_file() {
        return false;
    }
    let mut prefix = Vec::new();
    let result = File::open(path).and_then(|file| file.take(JUNIT_PREFIX_BYTES).read_to_end(&mut prefix));
    let is_junit = prefix.starts_with(b"<") && memchr::memmem::find(&prefix, b"<testsuite").is_some();
    result.is_err() || !(prefix.is_empty() || is_junit)
}

fn build_unwritable_error(path: &Path, error: io::Error) -> OutputError {
    OutputError::Unwritable { path: path.into(), error }
}
