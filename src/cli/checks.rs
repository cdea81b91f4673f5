//! `hookproof checks`

use hookproof_checks::registry;

use super::exit::{CliError, Exit};
use crate::report::{self, check_docs};

#[derive(clap::Args)]
pub struct Args {
    /// The check to explain [default: list them all]
    id: Option<String>,
}

pub fn run(args: Args) -> Result<Exit, CliError> {
    let text = match args.id {
        Some(id) => check_docs::render_explanation(registry::find_check(&id).map_err(CliError::bad_input)?),
        None => check_docs::render_list(),
    };
    report::print_to_stdout(&text).map_err(CliError::could_not_run)?;
    Ok(Exit::Success)
}
