//! Finds known secrets, whole or in part, in one pass over a text.
//!
//! A secret is stored as its windows of [`WINDOW_BYTES`], so the time depends on neither the number nor the length of
//! the secrets, and a truncated secret is still found. Letter case and the bytes that line wrapping inserts are ignored.

use std::collections::HashMap;
use std::ops::Range;

use super::Confidence;

/// Redacting shorter values would corrupt unrelated text and protect nothing.
pub const MIN_SECRET_BYTES: usize = 4;
/// Any substring of a secret with this length is redacted.
const WINDOW_BYTES: usize = 12;
/// A secret's prefix or suffix of this length is redacted where the text was truncated or wrapped.
const MIN_TRUNCATED_BYTES: usize = 6;
/// A shorter secret that is one word matches only by [`Anchor::Verbatim`] or [`Anchor::WholeWord`], as it would
/// otherwise be found in ordinary text: `FLAG` is in neither `of lag` nor `flags`.
const MIN_DISTINCTIVE_BYTES: usize = 8;
/// Bounds the memory when each event of a soak has its own secret. Further secrets get only disjoint windows.
const MAX_OVERLAPPING_WINDOWS: usize = 500_000;
const FILTER_BITS: u32 = 12;
const LINE_BREAKS_AND_ELLIPSES: [&str; 6] = ["\n", "\r", " | ", "...", "…", "***"];

/// The context that a window needs in order to match.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Anchor {
    Anywhere,
    /// In the same letter case, and with no space in it. Its window keeps that case.
    Verbatim,
    /// With no space in it, and no letter on either side.
    WholeWord,
    BeforeTruncation,
    AfterTruncation,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Window {
    /// Padded with spaces, which normalised text lacks.
    bytes: [u8; WINDOW_BYTES],
    anchor: Anchor,
}

impl Window {
    fn new(content: &[u8], anchor: Anchor) -> Self {
        let mut bytes = [b' '; WINDOW_BYTES];
        bytes[..content.len()].copy_from_slice(content);
        Self { bytes, anchor }
    }
}

#[derive(Clone, Default)]
pub struct Index {
    windows: HashMap<Window, Confidence>,
    /// By the hash of a window's first four bytes, a bit for each length that such a window has.
    length_filter: Vec<u16>,
    min_secret_length: Option<usize>,
}

impl Index {
    pub fn insert(&mut self, secret: &[u8], confidence: Confidence) {
        let normalized = normalize_text(secret);
        let length = normalized.len();
        if length < MIN_SECRET_BYTES {
            return;
        }
        self.min_secret_length = Some(self.get_min_match_length().min(length));
        if length < MIN_DISTINCTIVE_BYTES && length == secret.len() {
            self.insert_window(&normalized, Anchor::WholeWord, confidence);
            if confidence == Confidence::Certain || !secret.iter().all(u8::is_ascii_alphabetic) {
                self.insert_window(secret, Anchor::Verbatim, confidence);
            }
            return;
        }
        let window_length = length.min(WINDOW_BYTES);
        let is_full = self.windows.len() > MAX_OVERLAPPING_WINDOWS;
        let last_start = length - window_length;
        for start in (0..last_start).step_by(if is_full { WINDOW_BYTES } else { 1 }).chain([last_start]) {
            self.insert_window(&normalized[start..start + window_length], Anchor::Anywhere, confidence);
        }
        for part_length in (MIN_TRUNCATED_BYTES..window_length).filter(|_| !is_full) {
            self.insert_window(&normalized[..part_length], Anchor::BeforeTruncation, confidence);
            self.insert_window(&normalized[length - part_length..], Anchor::AfterTruncation, confidence);
        }
    }

    fn insert_window(&mut self, content: &[u8], anchor: Anchor, confidence: Confidence) {
        self.length_filter.resize(1 << FILTER_BITS, 0);
        self.length_filter[hash_prefix(&content[..MIN_SECRET_BYTES].to_ascii_lowercase())] |= 1 << content.len();
        let known = self.windows.entry(Window::new(content, anchor)).or_insert(confidence);
        *known = confidence.max(*known);
    }

    /// The length of the shortest match that needs no truncation beside it.
    pub fn get_min_match_length(&self) -> usize {
        self.min_secret_length.unwrap_or(WINDOW_BYTES)
    }

    /// The byte ranges of `text` that hold a secret of at least `min_confidence`.
    pub fn find(&self, text: &[u8], min_confidence: Confidence) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        if self.windows.is_empty() {
            return ranges;
        }
        let normalized = normalize_text(text);
        let mut offsets = Vec::new();
        for start in 0..(normalized.len() + 1).saturating_sub(MIN_SECRET_BYTES) {
            let lengths = self.length_filter[hash_prefix(&normalized[start..])];
            if lengths == 0 {
                continue;
            }
            if offsets.is_empty() {
                offsets = (0..text.len()).filter(|&offset| !is_ignored(text[offset])).collect();
            }
            let max_length = WINDOW_BYTES.min(normalized.len() - start);
            let mut lengths = (MIN_SECRET_BYTES..=max_length).rev().filter(|length| lengths & (1 << length) != 0);
            let longest_match = lengths.find_map(|length| {
                let range = offsets[start]..offsets[start + length - 1] + 1;
                let content = &normalized[start..start + length];
                self.is_match(content, text, range.clone(), min_confidence).then_some(range)
            });
            match (longest_match, ranges.last_mut()) {
                (Some(range), Some(last)) if range.start <= last.end => last.end = last.end.max(range.end),
                (range, _) => ranges.extend(range),
            }
        }
        ranges
    }

    /// `content` is the normalised form of `text[range]`.
    fn is_match(&self, content: &[u8], text: &[u8], range: Range<usize>, min_confidence: Confidence) -> bool {
        let contains = |content: &[u8], anchor| {
            self.windows.get(&Window::new(content, anchor)).is_some_and(|confidence| *confidence >= min_confidence)
        };
        let (before, matched, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
        let marks = || LINE_BREAKS_AND_ELLIPSES.iter().map(|mark| mark.as_bytes());
        let is_truncated_after = || after.is_empty() || marks().any(|mark| after.starts_with(mark));
        let is_truncated_before = || before.is_empty() || marks().any(|mark| before.ends_with(mark));
        let is_short_match = || {
            let is_one_word = matched.len() == content.len() || matched.iter().any(|byte| b"\n|".contains(byte));
            let is_whole_word = !before.last().into_iter().chain(after.first()).any(u8::is_ascii_alphabetic);
            let verbatim: Vec<_> = matched.iter().copied().filter(|byte| !is_ignored(*byte)).collect();
            is_one_word
                && (contains(&verbatim, Anchor::Verbatim) || is_whole_word && contains(content, Anchor::WholeWord))
        };
        contains(content, Anchor::Anywhere)
            || content.len() < MIN_DISTINCTIVE_BYTES && is_short_match()
            || is_truncated_after() && contains(content, Anchor::BeforeTruncation)
            || is_truncated_before() && contains(content, Anchor::AfterTruncation)
    }
}

/// A form writes a space as `+`, an excerpt writes a line break as `|`, and each level of escaping adds backslashes.
fn is_ignored(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b'+' | b'|' | b'\\')
}

fn normalize_text(text: &[u8]) -> Vec<u8> {
    let mut normalized = text.to_ascii_lowercase();
    normalized.retain(|byte| !is_ignored(*byte));
    normalized
}

/// Fibonacci hashing of the first four of `bytes`.
fn hash_prefix(bytes: &[u8]) -> usize {
    let prefix = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    (prefix.wrapping_mul(0x9e37_79b9) >> (u32::BITS - FILTER_BITS)) as usize
}
