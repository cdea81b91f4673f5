//! The secrets of one run, which all of its tasks share.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hookproof_checks::redact::{Candidate, Confidence, Redactor};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Default)]
pub struct Secrets(RwLock<Redactors>);

#[derive(Default)]
struct Redactors {
    all: Redactor,
    /// The secrets that became known after recording began. `None` until it has.
    late: Option<Redactor>,
}

impl Secrets {
    pub fn register(&self, value: &str) {
        self.register_candidates([Candidate { value, confidence: Confidence::Certain }]);
    }

    pub fn register_candidates<'a>(&self, candidates: impl IntoIterator<Item = Candidate<'a>>) {
        for candidate in candidates {
            let Redactors { all, late } = &mut *self.write();
            if all.add_candidate(candidate)
                && let Some(late) = late
            {
                late.add_candidate(candidate);
            }
        }
    }

    pub fn begin_recording(&self) {
        self.write().late.get_or_insert_default();
    }

    pub fn redactor(&self) -> Redactor {
        self.read().all.clone()
    }

    /// Removes the known secrets.
    pub fn redact(&self, text: &str) -> String {
        self.read().all.redact(text)
    }

    /// Removes the known secrets, and whatever else looks like one.
    pub fn redact_all(&self, text: &str) -> String {
        self.read().all.redact_all(text)
    }

    pub fn redact_name(&self, name: &str) -> String {
        self.read().all.redact_name(name)
    }

    pub fn redact_arguments(&self, arguments: &[String]) -> Vec<String> {
        self.read().all.redact_arguments(arguments)
    }

    /// Removes from every string of `record` the secrets that were not yet known when the string was recorded.
    pub fn redact_record<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        let Some(late) = self.read().late.clone().filter(|late| !late.is_empty()) else { return record };
        // A secret that is also the name of an enum variant breaks the first attempt. The second keeps such names.
        for keeps_variant_names in [false, true] {
            let Ok(mut json) = serde_json::to_value(&record) else { break };
            let is_variant_name =
                |text: &str| text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-+,.".contains(&b));
            let redact = |text: &str| (!(keeps_variant_names && is_variant_name(text))).then(|| late.redact(text));
            if !replace_strings(&mut json, &redact) {
                break;
            }
            if let Ok(redacted) = serde_json::from_value(json) {
                return redacted;
            }
        }
        record
    }

    fn read(&self) -> RwLockReadGuard<'_, Redactors> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Redactors> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns whether `replace` changed any string in `json`.
fn replace_strings(json: &mut Value, replace: &impl Fn(&str) -> Option<String>) -> bool {
    let visit = |is_changed: bool, child: &mut Value| replace_strings(child, replace) | is_changed;
    match json {
        Value::String(text) => replace(text).filter(|new| new != text).map(|new| *text = new).is_some(),
        Value::Array(items) => items.iter_mut().fold(false, visit),
        Value::Object(members) => members.values_mut().fold(false, visit),
        _ => false,
    }
}
