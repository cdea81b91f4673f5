//! Decides which errors are retried, and the backoff delay.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::db::ErrorKind;
use crate::lock_mutex;
use crate::statement_executor::StatementError;

const INITIAL_DELAY: Duration = Duration::from_millis(2);
const MAX_DELAY: Duration = Duration::from_millis(100);
const MAX_DEADLOCK_DELAY: Duration = Duration::from_secs(5);
/// A unique violation may be a lost race. After this many in a row, it is reported as an SQL error.
const MAX_DUPLICATE_KEY_RETRIES: u32 = 100;

/// Counts the retryable errors.
#[derive(Debug, Default)]
pub struct RetryCounters {
    deadlocks: AtomicU64,
    conflicts: AtomicU64,
    /// The statements that a deadlock aborted.
    deadlock_victims: Mutex<BTreeSet<String>>,
}

impl RetryCounters {
    pub fn load_deadlock_count(&self) -> u64 {
        self.deadlocks.load(Ordering::Relaxed)
    }

    pub fn list_deadlock_victims(&self) -> Vec<String> {
        lock_mutex(&self.deadlock_victims).iter().cloned().collect()
    }

    pub fn load_conflict_count(&self) -> u64 {
        self.conflicts.load(Ordering::Relaxed)
    }
}

/// The delays between the retries of one operation. Jitter keeps two workers from conflicting again.
pub struct Backoff {
    counters: Arc<RetryCounters>,
    max_delay: Duration,
    started_at: Instant,
    duplicate_key_count: u32,
}

impl Backoff {
    pub fn new(counters: &Arc<RetryCounters>) -> Self {
        Self {
            counters: counters.clone(),
            max_delay: INITIAL_DELAY,
            started_at: Instant::now(),
            duplicate_key_count: 0,
        }
    }

    /// Counts `failure` and sleeps, or returns it if it is not retryable.
    pub async fn wait_for_retry(&mut self, failure: StatementError) -> Result<(), StatementError> {
        let counter = match failure.error.kind {
            ErrorKind::Deadlock => {
                lock_mutex(&self.counters.deadlock_victims).extend(failure.statement.clone());
                &self.counters.deadlocks
            }
            ErrorKind::Conflict | ErrorKind::LockTimeout => &self.counters.conflicts,
            ErrorKind::Duplicate if self.duplicate_key_count < MAX_DUPLICATE_KEY_RETRIES => {
                self.duplicate_key_count += 1;
                &self.counters.conflicts
            }
            ErrorKind::Duplicate | ErrorKind::Sql | ErrorKind::Raised | ErrorKind::Permission | ErrorKind::Server => {
                return Err(failure);
            }
        };
        counter.fetch_add(1, Ordering::Relaxed);
        // Deadlock detection may take a second. A victim that retries sooner only joins the next deadlock.
        let max_delay = match failure.error.kind {
            ErrorKind::Deadlock => (2 * self.started_at.elapsed()).clamp(self.max_delay, MAX_DEADLOCK_DELAY),
            _ => self.max_delay,
        };
        tokio::time::sleep(max_delay.mul_f64(fastrand::f64())).await;
        self.max_delay = MAX_DELAY.min(self.max_delay * 2);
        Ok(())
    }
}
