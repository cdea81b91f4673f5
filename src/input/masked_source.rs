//! Masks the secrets in a TOML file's source for error messages.

use std::ops::Range;
use std::sync::LazyLock;

use hookproof_checks::redact::{Candidate, Confidence, Redactor};
use regex::Regex;
use toml::de::{DeTable, DeValue};

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{[\w. ]*\}\}").expect("the pattern is valid"));
/// `capture = { token = "$.token" }` names a credential, but holds none.
const SELECTOR_PREFIXES: [&str; 3] = ["$.", "$[", "header:"];

/// A file's text that is safe to show. Every byte keeps its offset.
pub struct MaskedSource {
    pub text: String,
    /// Redacts the same values in a message that quotes them.
    pub redactor: Redactor,
}

impl MaskedSource {
    pub fn new(text: &str) -> Self {
        let mut finder = SecretFinder { redactor: create_credential_redactor(text), env_ranges: Vec::new() };
        finder.visit_table(DeTable::parse_recoverable(text).0.get_ref(), false);
        let mut ranges = finder.redactor.find_all(text);
        ranges.retain(|range| !text.get(range.clone()).is_some_and(is_selector));

        let mut is_masked = vec![false; text.len()];
        let masked_ranges = ranges.into_iter().chain(finder.env_ranges).map(|range| (range, true));
        for (range, value) in masked_ranges.chain(VARIABLE.find_iter(text).map(|variable| (variable.range(), false))) {
            is_masked.get_mut(range).unwrap_or_default().fill(value);
        }
        let mut masked = String::with_capacity(text.len());
        for (offset, c) in text.char_indices() {
            if !"\r\n\t\"'".contains(c) && (is_masked[offset] || c.is_control()) {
                masked.extend(std::iter::repeat_n('*', c.len_utf8()));
            } else {
                masked.push(c);
            }
        }
        Self { text: masked, redactor: finder.redactor }
    }
}

/// Creates a redactor for the literal values in `source` that are certainly credentials.
pub fn create_credential_redactor(source: &str) -> Redactor {
    let candidates = Candidate::find_in_text(source).into_iter();
    candidates.filter(|candidate| candidate.confidence == Confidence::Certain && is_literal(candidate)).collect()
}

fn is_selector(value: &str) -> bool {
    SELECTOR_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
}

fn is_literal(candidate: &Candidate<'_>) -> bool {
    !candidate.value.contains("{{") && !is_selector(candidate.value)
}

struct SecretFinder {
    redactor: Redactor,
    env_ranges: Vec<Range<usize>>,
}

impl SecretFinder {
    fn visit_table(&mut self, table: &DeTable<'_>, is_env: bool) {
        for (key, value) in table {
            match value.get_ref() {
                DeValue::Table(inner) => self.visit_table(inner, is_env || key.get_ref() == "env"),
                _ if is_env => self.env_ranges.push(value.span()),
                other => self.visit_value(other, ["run", "before"].contains(&key.get_ref().as_ref())),
            }
        }
    }

    fn visit_value(&mut self, value: &DeValue<'_>, is_command: bool) {
        let arguments: Vec<String> = match value {
            DeValue::Table(table) => return self.visit_table(table, false),
            DeValue::Array(items) => {
                items
                    .iter()
                    .filter(|item| !item.get_ref().is_str())
                    .for_each(|item| self.visit_value(item.get_ref(), is_command));
                items.iter().filter_map(|item| item.get_ref().as_str()).map(str::to_owned).collect()
            }
            // A command that was written as one string is a common error, and so is often shown.
            DeValue::String(line) => {
                line.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()).collect()
            }
            _ => return,
        };
        if is_command {
            self.redactor.extend(Candidate::find_in_command(&arguments).into_iter().filter(is_literal));
        }
    }
}
