//! The flags that select the producer of a run.

use crate::cli::exit::CliError;
use crate::cli::inputs::list_target_inputs;
use crate::cli::target_resolver;
use crate::producer::Target;
use crate::report::inputs::Input;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("producer").args(["target", "command"]).required(true))]
pub struct ProducerFlags {
    /// The producer: `reference[:POLICY]`, `reference-postgresql[:POLICY]`, a preset, or a target file
    #[arg(long, value_name = "NAME|FILE")]
    target: Option<String>,
    /// Declare that COMMAND makes every attempt itself, so that its exit ends the delivery
    #[arg(long, conflicts_with = "target")]
    delivers: bool,
    /// A command that is itself the producer, and sends to {{url}}
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl ProducerFlags {
    pub fn load_target(&self, vars: &[(String, String)]) -> Result<Target, CliError> {
        let mut target = match &self.target {
            Some(name) => target_resolver::resolve_target(name, vars)?,
            None => Target::from_command(&self.command, vars).map_err(CliError::bad_file)?,
        };
        target.is_bare_command &= !self.delivers;
        Ok(target)
    }

    pub fn target_name(&self) -> Option<&str> {
        self.target.as_deref()
    }

    pub fn list_inputs(&self, target: &Target) -> Vec<Input> {
        list_target_inputs(self.target.as_deref(), target)
    }

    pub fn is_reference(&self) -> bool {
        self.target.as_deref().and_then(target_resolver::parse_policy_name).is_some()
    }
}
