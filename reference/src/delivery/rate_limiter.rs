//! A per-subscription rate limiter that spaces requests evenly and keeps a backlog from occupying every worker.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::time::Timestamp;

/// The number of workers that may wait for one subscription. The rest of its backlog is deferred in the queue.
const MAX_WAITER_COUNT: usize = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RateLimiter {
    waiter_permits: Semaphore,
    next_request_at: tokio::sync::Mutex<Instant>,
    /// The latest time to which a delivery was deferred.
    deferred_until: Mutex<Instant>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            waiter_permits: Semaphore::new(MAX_WAITER_COUNT),
            next_request_at: now.into(),
            deferred_until: now.into(),
        }
    }
}

impl RateLimiter {
    /// Waits until a request may be sent. The error is the time to defer the delivery to.
    pub async fn acquire(&self, rate_per_minute: NonZeroU32) -> Result<(), Timestamp> {
        let interval = Duration::from_mins(1) / rate_per_minute.get();
        let wait = async {
            let mut next_request_at = self.next_request_at.lock().await;
            sleep_until(*next_request_at).await;
            // Measure from now, not from the due time, so that a late request does not shorten the next interval.
            *next_request_at = Instant::now() + interval;
        };
        if let Ok(_permit) = self.waiter_permits.try_acquire()
            && timeout(ACQUIRE_TIMEOUT, wait).await.is_ok()
        {
            return Ok(());
        }
        let now = Instant::now();
        let mut deferred_until = self.deferred_until.lock().unwrap_or_else(PoisonError::into_inner);
        *deferred_until = now.max(*deferred_until) + interval;
        Err(Timestamp::from_delay(*deferred_until - now))
    }
}
