//! `hookproof init`

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::exit::{CliError, Exit};
use crate::producer::presets;
use crate::report;

const EXAMPLES: &str = "Examples:
  hookproof init
  hookproof init svix --out targets/staging.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = format!("A preset to start from: {}", presets::format_names()))]
    preset: Option<String>,
    /// The file to write, which must not exist yet
    #[arg(long = "out", value_name = "FILE", default_value = "hookproof.toml")]
    output_path: PathBuf,
}

pub fn run(args: Args) -> Result<Exit, CliError> {
    let (text, required_variable) = match &args.preset {
        None => (presets::STARTER, None),
        Some(name) => presets::find_preset(name)
            .map(|preset| (preset.text, preset.required_variable.as_ref()))
            .ok_or_else(|| {
                CliError::bad_input(format!(
                    "there is no preset `{name}`; the presets are: {}",
                    presets::format_names()
                ))
            })?,
    };
    let path = args.output_path.display().to_string();
    let file = create_file(&args.output_path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists if args.output_path.symlink_metadata().is_ok() => CliError::bad_input(format!(
            "{path} already exists, and was not overwritten; specify another file with --out"
        )),
        _ => CliError::bad_input(format!("cannot write {path}: {error}")),
    })?;
    if let Err(error) = write_and_sync(file, text) {
        // A partial file would make the next `init` fail.
        let _ = fs::remove_file(&args.output_path);
        return Err(CliError::could_not_run(format!("cannot write {path}: {error}")));
    }

    let target = shlex::try_quote(&path).unwrap_or_default();
    let flag = required_variable.map(|required_variable| format!(" {}", required_variable.flag)).unwrap_or_default();
    let command = format!("hookproof conform --target {target}{flag}");
    let instructions = format!(
        "Wrote {path}. Edit it, then try one delivery, and then every check:\n  \
         {command} --checks signature-present --verbose\n  {command}\n"
    );
    report::print_to_stdout(&instructions).map_err(CliError::could_not_run)?;
    Ok(Exit::Success)
}

fn create_file(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)
}

fn write_and_sync(mut file: File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.sync_data()
}
