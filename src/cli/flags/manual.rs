//! The flags of a run whose events the user sends.

use std::path::Path;

use hookproof_checks::history::{History, RunConfig};
use hookproof_checks::request::Selector;
use hookproof_checks::time::MAX_DURATION;

use super::{ProducerFlags, TargetFlags};
use crate::cli::exit::CliError;
use crate::cli::target_resolver::parse_policy_name;
use crate::conform::ConformOptions;
use crate::producer::{Target, presets};

#[derive(clap::Args)]
#[command(mut_group("producer", |group| group.arg("manual").multiple(true)))]
#[command(mut_arg("command", |command| command.conflicts_with("target")))]
pub struct ManualFlags {
    /// Ask for each event on stderr, for a producer that only a person can trigger. A target file is optional
    #[arg(long, conflicts_with_all = ["command", "delivers"])]
    manual: bool,
    /// With --manual, the location of the event id in a request [default: a common id header or the CloudEvent id, else the body]
    #[arg(long, value_name = "header:NAME|JSONPATH", value_parser = |text: &str| Selector::try_from(text.to_owned()))]
    event_id: Option<Selector>,
}

impl ManualFlags {
    /// Loads the target that `producer` names, as a manual one under `--manual`.
    pub fn load_target(&self, producer: &ProducerFlags, vars: &[(String, String)]) -> Result<Target, CliError> {
        if !self.manual {
            return match self.event_id {
                Some(_) => {
                    Err(CliError::bad_input("--event-id needs --manual; otherwise set `event_id` in the target file"))
                }
                None => producer.load_target(vars),
            };
        }
        let is_built_in = |name: &&str| parse_policy_name(name).is_some() || presets::find_preset(name).is_some();
        if let Some(name) = producer.target_name().filter(is_built_in) {
            return Err(CliError::bad_input(format!(
                "the target `{name}` triggers its own events: leave out --manual"
            )));
        }
        let mut target =
            Target::load_manual(producer.target_name().map(Path::new), vars).map_err(CliError::bad_file)?;
        target.overrides.event_id = self.event_id.clone().or(target.overrides.event_id);
        Ok(target)
    }

    /// Under `--manual`, rejects a warp and a run that could test nothing, and removes the default of `--max-time`, which would limit the user's time.
    pub fn adjust_options(&self, options: &mut ConformOptions, target: &TargetFlags) -> Result<(), CliError> {
        if !self.manual {
            return Ok(());
        }
        if options.session.is_warped {
            return Err(CliError::bad_input(
                "--manual can't be used with --warp or `warp = true`, as the clock would jump while you send an event: add --no-warp",
            ));
        }
        let history = History { config: RunConfig { is_manual: true, ..RunConfig::default() }, ..History::default() };
        if options.checks.iter().all(|check| check.get_requirements(&history).is_empty()) {
            return Err(CliError::bad_input("--manual can test none of these checks, as they need a [[trigger]]"));
        }
        options.max_time = target.get_max_time(MAX_DURATION);
        Ok(())
    }
}
