//! Redacts secrets from all stored or displayed text.
//!
//! A [`Redactor`] finds known secrets through its `index`, in the text and in each `decode`d form of it, and unknown
//! ones by `patterns`. `candidates` says which parts of an argument, a setting or a field become known secrets.

mod candidates;
mod decode;
mod index;
mod names;
mod patterns;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::candidates::{Candidate, is_non_secret, is_program_name};
use self::decode::Decoded;
use self::index::Index;
pub use self::names::{is_credential_name, is_credential_reference_name, is_sensitive_name};

/// The replacement for a secret.
pub const REDACTED: &str = "[redacted]";

/// The maximum number of encodings that are undone one inside another.
const MAX_NESTING_DEPTH: usize = 5;

/// How certain it is that a value is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// Redacted in every output, but no verdict may depend on it.
    Possible,
    Certain,
}

/// The values that must reach no report or log. Clones share their data until one is changed.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Arc<Secrets>,
    /// A word with this prefix is a hookproof marker, regardless of its field name.
    marker_prefix: Option<Arc<str>>,
}

#[derive(Clone, Default)]
struct Secrets {
    values: HashMap<Box<str>, Confidence>,
    index: Index,
}

impl Redactor {
    /// Registers `secret` with [`Confidence::Certain`].
    pub fn add_secret(&mut self, secret: &str) {
        self.add_candidate(Candidate { value: secret, confidence: Confidence::Certain });
    }

    /// Registers `value` for redaction in every encoding. Returns false if it was already registered with at least
    /// `confidence`.
    pub fn add_candidate(&mut self, Candidate { value, confidence }: Candidate<'_>) -> bool {
        if self.secrets.values.get(value).is_some_and(|known| *known >= confidence) {
            return false;
        }
        let Secrets { values, index } = Arc::make_mut(&mut self.secrets);
        for text in [value, strip_secret_prefix(value)] {
            values.insert(text.into(), confidence);
            // An escape sequence in the secret itself is undone together with those around it.
            let unescape = |bytes: &Vec<u8>| decode::unescape_text(bytes).map(|decoded| decoded.bytes);
            for form in std::iter::successors(Some(text.as_bytes().to_vec()), unescape).take(MAX_NESTING_DEPTH) {
                index.insert(&form, confidence);
            }
        }
        if let Some(key) = decode::decode_key(strip_secret_prefix(value)).filter(|_| confidence == Confidence::Certain)
        {
            index.insert(&key, confidence);
        }
        true
    }

    pub fn with_marker_prefix(self, prefix: &str) -> Self {
        Self { marker_prefix: (!prefix.is_empty()).then(|| prefix.into()), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.values.is_empty()
    }

    /// Whether `value` equals a secret registered with [`Confidence::Certain`].
    pub fn is_secret(&self, value: &str) -> bool {
        value.len() >= index::MIN_SECRET_BYTES && self.secrets.values.get(value) == Some(&Confidence::Certain)
    }

    /// Whether `value` is exactly one of hookproof's markers.
    pub fn is_marker(&self, value: &str) -> bool {
        self.marker_prefix.as_deref().is_some_and(|prefix| value.starts_with(prefix))
            && value.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }

    /// Replaces the known secrets.
    pub fn redact(&self, text: &str) -> String {
        replace_ranges(text, self.find_known(text, Confidence::Possible))
    }

    /// Replaces only the certain secrets, for a name that checks compare.
    pub fn redact_name(&self, name: &str) -> String {
        if is_non_secret(name) {
            name.to_owned()
        } else {
            replace_ranges(name, self.find_known(name, Confidence::Certain))
        }
    }

    /// Replaces the known secrets, and any credential that matches by name or by pattern.
    pub fn redact_all(&self, text: &str) -> String {
        replace_ranges(text, self.find_all(text))
    }

    /// Returns the byte ranges that [`Self::redact_all`] replaces. They are unordered and may overlap.
    pub fn find_all(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = self.find_known(text, Confidence::Possible);
        let unknown = patterns::find_nested_credentials(text.as_bytes(), MAX_NESTING_DEPTH).into_iter();
        let is_marker = |range: &Range<usize>| text.get(range.clone()).is_some_and(|value| self.is_marker(value));
        ranges.extend(unknown.filter(|range| !is_marker(range)));
        ranges
    }

    /// A command's arguments with everything replaced that may be a secret.
    pub fn redact_arguments(&self, arguments: &[String]) -> Vec<String> {
        let redact = |(argument, value): (&String, Option<&str>)| match value {
            Some(value) => format!("{}{REDACTED}", self.redact(&argument[..argument.len() - value.len()])),
            None => self.redact_all(argument),
        };
        arguments.iter().zip(candidates::find_opaque_values(arguments)).map(redact).collect()
    }

    fn find_known(&self, text: &str, min_confidence: Confidence) -> Vec<Range<usize>> {
        if self.is_empty() {
            return Vec::new();
        }
        Search { index: &self.secrets.index, min_confidence }.find_in_text(text.as_bytes(), MAX_NESTING_DEPTH)
    }
}

impl<'a> Extend<Candidate<'a>> for Redactor {
    fn extend<I: IntoIterator<Item = Candidate<'a>>>(&mut self, candidates: I) {
        for candidate in candidates {
            self.add_candidate(candidate);
        }
    }
}

impl<'a> FromIterator<Candidate<'a>> for Redactor {
    fn from_iter<I: IntoIterator<Item = Candidate<'a>>>(candidates: I) -> Self {
        let mut redactor = Self::default();
        redactor.extend(candidates);
        redactor
    }
}

/// Shows the count alone.
impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").field("secret_count", &self.secrets.values.len()).finish_non_exhaustive()
    }
}

/// Each level decodes a bounded number of forms, none longer than its input, so the time is linear in the text.
struct Search<'a> {
    index: &'a Index,
    min_confidence: Confidence,
}

impl Search<'_> {
    fn find_in_text(&self, text: &[u8], depth: usize) -> Vec<Range<usize>> {
        let mut ranges = self.index.find(text, self.min_confidence);
        let Some(depth) = depth.checked_sub(1) else { return ranges };
        if let Some(unescaped) = decode::unescape_text(text) {
            ranges
                .extend(self.find_in_text(&unescaped.bytes, depth).into_iter().map(|range| unescaped.to_source(range)));
        }
        for decoded in decode::decode_digit_runs(text, self.index.get_min_match_length()) {
            ranges.extend(self.find_in_binary(&decoded, depth).map(|range| decoded.to_padded_source(range, text)));
        }
        ranges
    }

    /// Most of `decoded` is noise from a wrong alignment, so only its printable parts are decoded further.
    fn find_in_binary(&self, decoded: &Decoded, depth: usize) -> impl Iterator<Item = Range<usize>> {
        let mut ranges = self.index.find(&decoded.bytes, self.min_confidence);
        for part in decode::find_printable_ranges(&decoded.bytes) {
            let nested = self.find_in_text(&decoded.bytes[part.clone()], depth);
            ranges.extend(nested.into_iter().map(|range| part.start + range.start..part.start + range.end));
        }
        ranges.into_iter()
    }
}

/// Overlapping and adjacent `ranges` get one replacement.
fn replace_ranges(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut redacted = String::with_capacity(text.len());
    let mut offset = 0;
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        let start = text.floor_char_boundary(range.start);
        if start > offset || redacted.is_empty() {
            redacted.extend([&text[offset..start], REDACTED]);
        }
        offset = offset.max(text.ceil_char_boundary(range.end));
    }
    redacted + &text[offset..]
}

/// Returns `secret` without the `whsec_` prefix that Standard Webhooks and other schemes use.
pub(crate) fn strip_secret_prefix(secret: &str) -> &str {
    secret.strip_prefix("whsec_").unwrap_or(secret)
}
