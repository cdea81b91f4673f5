//! The registry of all checks, in report order.

use crate::check::Check;
use crate::suggestion::find_similar_name;
use crate::{core, durability_checks, http_checks, workflow_checks};

/// The checks that run by default.
pub const CORE: &[&Check] = &[
    &core::signature_present::CHECK,
    &core::signature_verifies::CHECK,
    &core::replay_protection::CHECK,
    &core::cloudevents_structure::CHECK,
    &core::idempotency_key::CHECK,
    &core::retries_on_5xx::CHECK,
    &core::retries_on_429::CHECK,
    &core::no_retry_on_permanent::CHECK,
    &core::retries_on_reset::CHECK,
    &core::no_false_success_on_partial::CHECK,
    &core::backoff_shape::CHECK,
    &core::honours_retry_after::CHECK,
    &core::backoff_jitter::CHECK,
    &core::gives_up_eventually::CHECK,
    &core::retries_on_timeout::CHECK,
];

pub const DURABILITY: &[&Check] = durability_checks::CHECKS;

/// The check that goes on after a process of the producer has exited.
pub const EXIT_CHECK: &Check = &workflow_checks::no_exit_on_fault::CHECK;

/// The check of the `schedule` guarantee, which the core suite lacks.
pub const SCHEDULE_CHECK: &Check = &http_checks::schedule_as_promised::CHECK;

pub fn list_all() -> impl Iterator<Item = &'static Check> {
    [CORE, http_checks::CHECKS, workflow_checks::CHECKS, DURABILITY].into_iter().flatten().copied()
}

#[derive(Debug, thiserror::Error)]
#[error("there is no check `{id}`;{suggestion} `hookproof checks` lists them all")]
pub struct UnknownCheck {
    id: String,
    suggestion: String,
}

/// Finds a check by `id`, ignoring case and treating `_` and spaces as `-`.
pub fn find_check(id: &str) -> Result<&'static Check, UnknownCheck> {
    let normalized_id = id.trim().to_lowercase().replace(['_', ' '], "-");
    list_all().find(|check| check.id == normalized_id).ok_or_else(|| {
        let nearest = find_similar_name(id, list_all().map(|check| check.id));
        let suggestion = nearest.map(|name| format!(" did you mean `{name}`?")).unwrap_or_default();
        UnknownCheck { id: id.escape_debug().to_string(), suggestion }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_check_ignores_case_and_separators() {
        assert_eq!(find_check(" Retries_on 429 ").unwrap().id, "retries-on-429");
    }

    #[test]
    fn an_unknown_id_suggests_the_nearest() {
        assert_eq!(find_check("retry-on-429").unwrap_err().suggestion, " did you mean `retries-on-429`?");
    }
}
