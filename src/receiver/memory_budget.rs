//! A limit on the memory that all connections together use for incomplete requests.

use std::sync::atomic::{AtomicUsize, Ordering};

pub struct MemoryBudget {
    limit: usize,
    used_bytes: AtomicUsize,
}

/// One connection's reservation, which is freed on drop.
pub struct MemoryReservation<'a> {
    budget: &'a MemoryBudget,
    reserved_bytes: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used_bytes: AtomicUsize::new(0) }
    }

    pub fn reserve(&self) -> MemoryReservation<'_> {
        MemoryReservation { budget: self, reserved_bytes: 0 }
    }
}

impl MemoryReservation<'_> {
    /// Sets the reservation to `bytes`. Returns false if it grew and the total now exceeds the limit.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let MemoryBudget { limit, used_bytes } = self.budget;
        let previous_bytes = std::mem::replace(&mut self.reserved_bytes, bytes);
        // Most requests come in one read and change nothing, so they don't contend for the counter.
        if bytes < previous_bytes {
            used_bytes.fetch_sub(previous_bytes - bytes, Ordering::Relaxed);
        }
        let added_bytes = bytes.saturating_sub(previous_bytes);
        added_bytes == 0 || used_bytes.fetch_add(added_bytes, Ordering::Relaxed) + added_bytes <= *limit
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}
