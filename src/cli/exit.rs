//! Exit codes, and the error that a failed command reports.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};

use super::{argument_redaction, raw_flags};
pub use crate::report::gate::Exit;
use crate::report::{OutputError, Outputs, escape_control_characters};
use crate::session::SetupError;

pub const HELP: &str = "Exit codes: 0 tested and nothing failed, 1 something failed, 2 bad flags or a bad file, \
                        3 not fully tested, 130 interrupted.";

const MAX_RENDERED_LINE_BYTES: usize = 2_000;

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub struct CliError {
    exit: Exit,
    message: String,
    /// `--junit` names an input of the command.
    forbids_junit: bool,
}

impl From<OutputError> for CliError {
    fn from(error: OutputError) -> Self {
        let exit = if error.is_path_error() { Exit::BadInput } else { Exit::CouldNotRun };
        Self { forbids_junit: error.forbids_junit(), ..Self::new(exit, error) }
    }
}

impl From<SetupError> for CliError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Warp(_) | SetupError::NoFixedPort => Self::bad_input(error),
            _ => Self::could_not_run(error),
        }
    }
}

impl CliError {
    fn new(exit: Exit, error: impl Display) -> Self {
        Self { exit, message: argument_redaction::redact_secrets(&error.to_string()), forbids_junit: false }
    }

    pub fn bad_input(error: impl Display) -> Self {
        Self::new(Exit::BadInput, error)
    }

    /// Renders `error` with an excerpt of the source file.
    pub fn bad_file(error: impl Diagnostic) -> Self {
        if let Some(location) = find_location_in_long_line(&error) {
            let help = error.help().map(|help| format!("\n  help: {help}")).unwrap_or_default();
            return Self::bad_input(format!("{location}: {error}{help}"));
        }
        let mut rendered = String::new();
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_wrap_lines(false);
        match handler.render_report(&mut rendered, &error) {
            Ok(()) => Self::bad_input(rendered.trim_start().trim_start_matches("× ").trim_end()),
            Err(_) => Self::bad_input(error),
        }
    }

    pub fn could_not_run(error: impl Display) -> Self {
        Self::new(Exit::CouldNotRun, error)
    }

    pub fn aborted() -> Self {
        Self::new(Exit::Interrupted, "aborted by a second signal or by the shutdown timeout")
    }

    /// Prints the error and, for a command that has `outputs`, reports it in JUnit and in the annotations.
    pub fn report_error(self, outputs: Option<&Outputs>) -> Exit {
        print_error(&self.message);
        if let Some(outputs) = outputs {
            self.write_to_ci(outputs);
        }
        self.exit
    }

    pub fn write_to_ci(&self, outputs: &Outputs) {
        let outputs = Outputs { junit: outputs.junit.clone().filter(|_| !self.forbids_junit), ..Outputs::default() };
        if let Err(error) = outputs.write_failure(self.exit, &self.message)
            && error.to_string() != self.message
        {
            print_error(&error.to_string());
        }
    }
}

/// Returns the location of `error` if its lines are too long to render: they would fill the screen or make miette
/// panic.
fn find_location_in_long_line(error: &impl Diagnostic) -> Option<String> {
    let (source, label) = (error.source_code()?, error.labels()?.next()?);
    let context = source.read_span(label.inner(), 1, 1).ok()?;
    context.data().split(|byte| *byte == b'\n').find(|line| line.len() > MAX_RENDERED_LINE_BYTES)?;
    let span_contents = source.read_span(label.inner(), 0, 0).ok()?;
    Some(format!("{}:{}:{}", span_contents.name()?, span_contents.line() + 1, span_contents.column() + 1))
}

/// Prints the help, the version or a usage error.
pub fn print_usage(usage: &clap::Error) -> Exit {
    let message = usage.to_string();
    let redacted = argument_redaction::redact_secrets(&message);
    let has_secret = usage.use_stderr() && redacted != message;
    match if has_secret {
        writeln!(io::stderr(), "{}", escape_control_characters(redacted.trim_end()))
    } else {
        usage.print()
    } {
        _ if usage.use_stderr() => {
            let junit = raw_flags::find_value(std::env::args_os(), "--junit").map(Into::into);
            // The parser's own message may quote a secret.
            let error = CliError::bad_input(format!("invalid command line: {}; see stderr", usage.kind()));
            error.write_to_ci(&Outputs { junit, ..Outputs::default() });
            error.exit
        }
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            CliError::from(OutputError::Stdout(error)).report_error(None)
        }
        _ => Exit::Success,
    }
}

pub fn print_error(message: &str) {
    let style = anstyle::AnsiColor::Red.on_default().bold();
    // If stderr is closed, only the exit code reports the error.
    let _ = writeln!(anstream::stderr(), "{style}error:{style:#} {}", escape_control_characters(message));
}
