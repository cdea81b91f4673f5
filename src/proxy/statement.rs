//! A statement as the decoders hold it, normalised only when it is reported.

use std::hash::Hasher;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use hookproof_claims::Dialect;

use super::decoder::Context;
use super::marker::{Marker, MarkerMatch};
use super::observer::ArmingId;
use super::{redis, sql};

const MAX_TEXT_CHARACTERS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementKind {
    Begin,
    Commit,
    Rollback,
    /// Has no effect even if it returns a row, such as SHOW.
    Utility,
    Other,
}

pub struct Description {
    pub text: String,
    pub fingerprint: u32,
    pub kind: StatementKind,
}

impl Description {
    pub fn new(normalized_text: &str, kind: StatementKind) -> Self {
        let mut characters = normalized_text.chars().filter(|&character| is_printable(character));
        let mut text: String = characters.by_ref().take(MAX_TEXT_CHARACTERS).collect();
        text.extend(characters.next().map(|_| '…'));
        Self { text, fingerprint: compute_hash(normalized_text.bytes()), kind }
    }
}

/// Excludes control characters, line separators and the characters that reorder bidirectional text.
fn is_printable(character: char) -> bool {
    !character.is_control() && !matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

enum Content {
    Sql(Box<[u8]>, Dialect),
    Redis(redis::Batch),
}

/// A statement's text as it was sent, shared by all executions of a prepared statement.
pub struct Source {
    content: Content,
    description: OnceLock<Description>,
}

impl Source {
    pub fn from_sql(sql: &[u8], dialect: Dialect) -> Arc<Self> {
        Arc::new(Self { content: Content::Sql(sql.into(), dialect), description: OnceLock::new() })
    }

    pub fn from_redis_batch(batch: redis::Batch) -> Arc<Self> {
        Arc::new(Self { content: Content::Redis(batch), description: OnceLock::new() })
    }

    pub fn as_redis_batch(&self) -> Option<&redis::Batch> {
        match &self.content {
            Content::Redis(batch) => Some(batch),
            Content::Sql(..) => None,
        }
    }

    pub fn count_sql_bytes(&self) -> usize {
        match &self.content {
            Content::Sql(sql, _) => sql.len(),
            Content::Redis(_) => 0,
        }
    }

    pub fn describe(&self, marker: Option<&Marker>) -> &Description {
        self.description.get_or_init(|| match &self.content {
            Content::Sql(sql, dialect) => sql::describe_sql(&String::from_utf8_lossy(sql), *dialect),
            Content::Redis(batch) => Description::new(&batch.format_text(marker), StatementKind::Other),
        })
    }
}

/// One execution of a statement.
#[derive(Clone)]
pub struct SentStatement {
    pub source: Arc<Source>,
    /// The transaction's last statement with an effect, when this one was sent.
    pub last_effective_source: Option<Arc<Source>>,
    pub sequence_number: u64,
    pub arming_id: Option<ArmingId>,
    pub marker_match: MarkerMatch,
}

impl SentStatement {
    pub fn new(source: Arc<Source>, marker_match: MarkerMatch, context: Context) -> Self {
        let sequence_number = context.next_sequence_number.fetch_add(1, Ordering::Relaxed);
        Self { source, last_effective_source: None, sequence_number, arming_id: context.arming_id, marker_match }
    }

    pub fn compute_fingerprint(&self, marker: Option<&Marker>) -> u32 {
        let description = self.source.describe(marker);
        match &self.last_effective_source {
            Some(committed) if description.kind == StatementKind::Commit => {
                let fingerprints = [description.fingerprint, committed.describe(marker).fingerprint];
                compute_hash(fingerprints.into_iter().flat_map(u32::to_le_bytes))
            }
            _ => description.fingerprint,
        }
    }
}

/// The same in every run and on every platform, because reports store it.
pub fn compute_hash(bytes: impl IntoIterator<Item = u8>) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    bytes.into_iter().for_each(|byte| hasher.write_u8(byte));
    let hash = hasher.finish();
    (hash ^ (hash >> 32)) as u32
}
