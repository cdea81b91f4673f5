//! Reduces a response to what distinguishes an idle poll from one that found work.

use super::statement::compute_hash;

/// Ids come first in most rows, and the columns that change between attempts later.
pub const SHAPE_COLUMN_COUNT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueClass {
    Null,
    /// Zero, false or empty.
    Zero,
    Other,
}

impl ValueClass {
    /// `value` is in a text or a binary format.
    pub fn from_bytes(value: &[u8]) -> Self {
        let consists_of = |allowed: &[u8]| value.iter().all(|byte| allowed.contains(byte));
        // The last is a composite value whose fields are all null.
        let is_zero = consists_of(b"\0") || consists_of(b"0.") || consists_of(b"(,)");
        // Binary `jsonb` starts with a version byte.
        let text = value.strip_prefix(b"\x01").unwrap_or(value);
        if is_zero || matches!(text, b"f" | b"false" | b"null" | b"{}" | b"[]") { Self::Zero } else { Self::Other }
    }
}

pub fn compute_row_shape(classes: impl Iterator<Item = ValueClass>) -> u32 {
    compute_hash(classes.take(SHAPE_COLUMN_COUNT).map(|class| class as u8))
}
