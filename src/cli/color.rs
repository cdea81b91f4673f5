//! `--color`, which is read before parsing so that it also applies to usage errors.

use std::ffi::OsString;

use clap::{ColorChoice, ValueEnum};

use super::raw_flags;
use crate::report::Outputs;

/// Sets the color choice for all output, and returns it for clap's messages.
pub fn configure_color(arguments: impl Iterator<Item = OsString>) -> ColorChoice {
    let value = raw_flags::find_value(arguments, "--color");
    let choice = value.and_then(|value| ColorChoice::from_str(value.to_str()?, true).ok()).unwrap_or_default();
    Outputs::set_color_choice(choice);
    choice
}
