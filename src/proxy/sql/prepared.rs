//! The prepared statements or portals of one connection.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use hashlink::LruCache;
use hookproof_claims::Dialect;

use crate::proxy::marker::MarkerMatch;
use crate::proxy::statement::Source;

const MAX_STATEMENT_COUNT: usize = 16_384;
const MAX_TOTAL_SQL_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct PreparedStatement<Metadata = ()> {
    pub source: Arc<Source>,
    pub marker_match: MarkerMatch,
    pub metadata: Metadata,
}

impl<Metadata: Default> PreparedStatement<Metadata> {
    pub fn new(sql: &[u8], dialect: Dialect, marker_match: MarkerMatch) -> Self {
        Self { source: Source::from_sql(sql, dialect), marker_match, metadata: Metadata::default() }
    }

    /// Stands for a statement that was evicted, or that was created by the SQL command PREPARE or DECLARE.
    pub fn new_unknown(dialect: Dialect) -> Self {
        Self::new(b"EXECUTE ?", dialect, MarkerMatch::default())
    }
}

/// Evicts the least recently used, because a client can also free them in ways that the decoders do not follow.
pub struct PreparedStatements<Key, Metadata = ()> {
    statements: LruCache<Key, PreparedStatement<Metadata>>,
    total_sql_bytes: usize,
}

impl<Key: Hash + Eq, Metadata> Default for PreparedStatements<Key, Metadata> {
    fn default() -> Self {
        Self { statements: LruCache::new_unbounded(), total_sql_bytes: 0 }
    }
}

impl<Key: Hash + Eq, Metadata> PreparedStatements<Key, Metadata> {
    /// Returns the statement that `key` had.
    pub fn insert(&mut self, key: Key, statement: PreparedStatement<Metadata>) -> Option<PreparedStatement<Metadata>> {
        let previous = self.remove(&key);
        self.total_sql_bytes += statement.source.count_sql_bytes();
        self.statements.insert(key, statement);
        while (self.statements.len() > MAX_STATEMENT_COUNT || self.total_sql_bytes > MAX_TOTAL_SQL_BYTES)
            && let Some((_, evicted)) = self.statements.remove_lru()
        {
            self.total_sql_bytes -= evicted.source.count_sql_bytes();
        }
        previous
    }

    pub fn get_mut<Query: Hash + Eq + ?Sized>(&mut self, key: &Query) -> Option<&mut PreparedStatement<Metadata>>
    where
        Key: Borrow<Query>,
    {
        self.statements.get_mut(key)
    }

    pub fn remove<Query: Hash + Eq + ?Sized>(&mut self, key: &Query) -> Option<PreparedStatement<Metadata>>
    where
        Key: Borrow<Query>,
    {
        self.statements.remove(key).inspect(|removed| self.total_sql_bytes -= removed.source.count_sql_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_is_evicted_at_either_limit() {
        for (sql_bytes, capacity) in [(1, MAX_STATEMENT_COUNT), (MAX_TOTAL_SQL_BYTES / 4, 4)] {
            let statement = PreparedStatement::new(&vec![b'a'; sql_bytes], Dialect::Mysql, MarkerMatch::default());
            let mut statements = PreparedStatements::<usize>::default();
            for key in (0..capacity).chain([0, capacity]) {
                statements.insert(key, statement.clone());
            }
            assert_eq!([0, 1, 2, capacity].map(|key| statements.get_mut(&key).is_some()), [true, false, true, true]);
        }
    }
}
