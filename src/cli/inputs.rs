//! The files that a target reads.

use std::path::Path;

use hookproof_reference::Policy;

use super::target_resolver;
use crate::producer::{Target, presets};
use crate::report::inputs::Input;

/// `name` is the value of `--target`, and absent for `-- COMMAND`.
pub fn list_target_inputs(name: Option<&str>, target: &Target) -> Vec<Input> {
    if let Some(policy) = name.and_then(target_resolver::parse_policy_name) {
        let is_built_in = Policy::BUILT_IN.iter().any(|built_in| built_in.eq_ignore_ascii_case(policy));
        return Vec::from_iter((!is_built_in).then(|| Input::new("the policy file", policy)));
    }
    let file = name.filter(|name| presets::find_preset(name).is_none()).map(Path::new);
    let command_files = target.find_command_files().into_iter().map(|path| Input::new("a command's file", path));
    file.map(|path| Input::new("the target file", path)).into_iter().chain(command_files).collect()
}
