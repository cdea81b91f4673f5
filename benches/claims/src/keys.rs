//! Maps the keys of a table to row ids, which run from 1 in the order of seeding.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use crate::db::{ColumnValue, KeyColumn};
use crate::lock_mutex;
use crate::table::Row;

/// The id of a key that belongs to no seeded row.
pub const UNKNOWN_ID: i64 = 0;

pub enum KeyMap {
    /// Each key is the id that `seed` was given.
    Identity { max_id: AtomicI64, has_seen_opaque_key: AtomicBool },
    /// The keys are UUIDs, text or generated. Each gets an id when it is first claimed.
    Opaque(Mutex<AssignedIds>),
    /// Opaque keys in a run of any length, whose ids need only be distinct.
    Hashed(RandomState),
}

#[derive(Default)]
pub struct AssignedIds {
    ids: HashMap<ColumnValue, i64>,
    /// Due time and id. The earliest is assigned first, so a row that is not due gets a key only after all due rows.
    unassigned: BinaryHeap<Reverse<(i64, i64)>>,
}

impl KeyMap {
    pub fn new_identity() -> Self {
        Self::Identity { max_id: AtomicI64::new(0), has_seen_opaque_key: AtomicBool::new(false) }
    }

    /// Must be called before `rows` are committed.
    pub fn register_rows(&self, rows: &[Row]) {
        match self {
            Self::Identity { max_id, .. } => {
                max_id.fetch_max(rows.iter().map(|row| row.id).max().unwrap_or(0), Ordering::Relaxed);
            }
            Self::Opaque(assigned) => {
                lock_mutex(assigned).unassigned.extend(rows.iter().map(|row| Reverse((row.due, row.id))))
            }
            Self::Hashed(_) => {}
        }
    }

    /// The id of a key that a claim returned in `column`.
    pub fn assign_id(&self, key: &ColumnValue, column: KeyColumn) -> i64 {
        let id = self.get_id(key);
        match self {
            Self::Identity { max_id, has_seen_opaque_key } => {
                // Integers in another column are more likely a mistake than generated keys.
                if column.is_named && !(1..=max_id.load(Ordering::Relaxed)).contains(&id) {
                    has_seen_opaque_key.store(true, Ordering::Relaxed);
                }
                id
            }
            Self::Opaque(assigned) if id == UNKNOWN_ID => {
                let AssignedIds { ids, unassigned } = &mut *lock_mutex(assigned);
                let take_next_id = || unassigned.pop().map_or(UNKNOWN_ID, |Reverse((_, id))| id);
                *ids.entry(key.to_canonical()).or_insert_with(take_next_id)
            }
            Self::Opaque(_) | Self::Hashed(_) => id,
        }
    }

    pub fn get_id(&self, key: &ColumnValue) -> i64 {
        match self {
            Self::Identity { .. } => key.to_integer().unwrap_or(UNKNOWN_ID),
            Self::Opaque(assigned) => lock_mutex(assigned).ids.get(&key.to_canonical()).copied().unwrap_or(UNKNOWN_ID),
            Self::Hashed(hasher) => (hasher.hash_one(key.to_canonical()) >> 1) as i64,
        }
    }

    /// Whether a claim returned a key that [`Self::Identity`] cannot map.
    pub fn has_seen_opaque_key(&self) -> bool {
        matches!(self, Self::Identity { has_seen_opaque_key, .. } if has_seen_opaque_key.load(Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opaque_keys_get_the_ids_of_due_rows_first() {
        let keys = KeyMap::Opaque(Mutex::default());
        keys.register_rows(&[Row { id: 1, due: 900 }, Row { id: 2, due: 5 }]);
        let assign = |key: &str| keys.assign_id(&ColumnValue::Text(key.into()), KeyColumn::default());
        assert_eq!(["b", "b", "a", "c"].map(assign), [2, 2, 1, UNKNOWN_ID]);
    }
}
