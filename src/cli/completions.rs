//! `hookproof completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::exit::{CliError, Exit};
use crate::report;

const EXAMPLES: &str = "Examples:
  source <(hookproof completions bash)
  hookproof completions fish > ~/.config/fish/completions/hookproof.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to generate completions for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args) -> Result<Exit, CliError> {
    // The generator panics if its writer fails, so it is not given stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "hookproof", &mut script);
    report::print_to_stdout(&String::from_utf8_lossy(&script)).map_err(CliError::could_not_run)?;
    Ok(Exit::Success)
}
