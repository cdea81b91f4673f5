//! The command line: one module per subcommand, and their shared flags and error handling.

mod argument_redaction;
mod checks;
mod claims;
mod color;
mod compare;
mod completions;
mod conform;
mod exit;
mod exit_policy;
mod flags;
mod init;
mod inputs;
mod interrupt;
mod listen;
mod raw_flags;
mod reference;
mod report;
mod soak;
mod target_resolver;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};
use exit::{CliError, Exit};
use interrupt::Interrupt;
use tokio_util::sync::CancellationToken;

use crate::report::Outputs;

/// Tests a webhook sender under injected faults, and tests a SQL queue's claim query before benchmarking it.
#[derive(Parser)]
#[command(name = "hookproof", version, max_term_width = 110, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Inject faults into a webhook sender's deliveries, and report its behaviour
    Conform(Box<conform::Args>),
    /// Compare several senders or saved runs
    Compare(Box<compare::Args>),
    /// Test that a SQL queue's claim query assigns each row to one worker, then benchmark it
    Claims(Box<claims::Args>),
    /// Send many events with random faults, and verify the outcome of each
    Soak(Box<soak::Args>),
    /// Receive webhooks, respond according to a script, and print each attempt
    Listen(Box<listen::Args>),
    /// Run the reference delivery engine
    Reference(reference::Args),
    /// Re-evaluate a saved run, and render it in any format
    Report(Box<report::Args>),
    /// Write a commented target file to start from
    Init(init::Args),
    /// List the checks, or explain one
    Checks(checks::Args),
    /// Print a script that completes hookproof's commands in a shell
    Completions(completions::Args),
}

impl Command {
    fn get_outputs(&self) -> Option<&Outputs> {
        match self {
            Self::Conform(args) => Some(&args.flags.outputs),
            Self::Compare(args) => Some(&args.flags.outputs),
            Self::Claims(args) => Some(&args.outputs),
            Self::Soak(args) => Some(&args.outputs),
            Self::Report(args) => Some(&args.outputs),
            _ => None,
        }
    }

    fn run(self) -> Result<Exit, CliError> {
        let outputs = self.get_outputs().cloned();
        match self {
            Self::Conform(args) => run_async(outputs, async |interrupt| conform::run(*args, interrupt).await),
            Self::Compare(args) => run_async(outputs, async |interrupt| compare::run(*args, interrupt).await),
            Self::Claims(args) => {
                run_on_threads(count_half_cores(), outputs, async |interrupt| claims::run(*args, interrupt).await)
            }
            Self::Soak(args) => run_async(outputs, async |interrupt| soak::run(*args, interrupt).await),
            Self::Listen(args) => run_async(outputs, async |interrupt| listen::run(*args, interrupt).await),
            Self::Reference(args) => run_async(outputs, async |interrupt| reference::run(args, interrupt).await),
            Self::Report(args) => report::run(*args),
            Self::Init(args) => init::run(args),
            Self::Checks(args) => checks::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Returns the clap definition, from which the man pages are generated.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs an async, interruptible `command` with one worker thread per core.
fn run_async(
    outputs: Option<Outputs>,
    command: impl AsyncFnOnce(&CancellationToken) -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    run_on_threads(count_cores(), outputs, command)
}

fn count_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The other half is left to the database under benchmark.
fn count_half_cores() -> usize {
    count_cores().div_ceil(2)
}

fn run_on_threads(
    thread_count: usize,
    outputs: Option<Outputs>,
    command: impl AsyncFnOnce(&CancellationToken) -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(thread_count).enable_all().build();
    let runtime = runtime.map_err(CliError::could_not_run)?;
    let interrupt = Interrupt::install_handler(outputs).map_err(CliError::could_not_run)?;
    runtime.block_on(async {
        tokio::select! {
            biased;
            // Dropping the future kills the command's child processes.
            () = interrupt.abort.cancelled() => Err(CliError::aborted()),
            outcome = command(&interrupt.shutdown) => outcome,
        }
    })
}

pub fn main() -> ExitCode {
    let matches = command().color(color::configure_color(std::env::args_os())).try_get_matches();
    let exit = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(Cli { command }) => {
            let outputs = command.get_outputs().cloned();
            command.run().unwrap_or_else(|error| error.report_error(outputs.as_ref()))
        }
        Err(usage) => exit::print_usage(&usage),
    };
    exit.into()
}
