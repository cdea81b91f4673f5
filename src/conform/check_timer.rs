//! Measures the real time for which each check runs.

use std::collections::BTreeMap;
use std::time::Instant;

use hookproof_checks::Check;
use hookproof_checks::time::Seconds;

pub struct CheckTimer {
    durations: BTreeMap<String, Seconds>,
    running_checks: Vec<&'static Check>,
    updated_at: Instant,
}

impl CheckTimer {
    pub fn new(checks: &[&'static Check]) -> Self {
        let durations = checks.iter().map(|check| (check.id.to_owned(), Seconds::default())).collect();
        Self { durations, running_checks: Vec::new(), updated_at: Instant::now() }
    }

    /// Adds the time since the last call to the checks that were running then.
    pub fn set_running_checks(&mut self, checks: &[&'static Check]) {
        let elapsed = std::mem::replace(&mut self.updated_at, Instant::now()).elapsed();
        for check in std::mem::replace(&mut self.running_checks, checks.to_vec()) {
            self.durations.get_mut(check.id).into_iter().for_each(|duration| duration.0 += elapsed);
        }
    }

    pub fn into_durations(mut self) -> BTreeMap<String, Seconds> {
        self.set_running_checks(&[]);
        self.durations
    }
}
