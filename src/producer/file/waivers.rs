//! Reads `[waive]`.

use std::collections::BTreeMap;

use hookproof_checks::registry;

use super::TargetFile;
use crate::input::ValidationError;

/// The reason for each waived check, by its id.
pub type Waivers = BTreeMap<&'static str, String>;

/// Passes each reason through `sanitize`.
pub fn parse_waivers(file: &TargetFile, sanitize: impl Fn(&str) -> String) -> Result<Waivers, ValidationError> {
    let mut waivers = Waivers::new();
    for (id, reason) in &file.waive {
        let create_error = |message: String| ValidationError::new(message).with_span(reason.span());
        let id = registry::find_check(id).map_err(|error| create_error(format!("[waive]: {error}")))?.id;
        if reason.trim().is_empty() {
            return Err(create_error(format!("the waiver of `{id}` has no reason"))
                .with_help("say why its result is accepted; reports show that beside the verdict"));
        }
        if waivers.insert(id, sanitize(reason.trim())).is_some() {
            return Err(create_error(format!("`{id}` is waived twice")));
        }
    }
    Ok(waivers)
}
