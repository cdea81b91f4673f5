//! Counts the open streams of one connection, so that it can be ended without failing another request.

use std::time::Duration;

use hookproof_checks::time::RunInstant;
use tokio::sync::watch;

use crate::clock::Clock;

/// Requests come in bursts, so another may be in transit for this long after a stream has opened or closed.
const IDLE_PERIOD: Duration = Duration::from_millis(20);

pub struct StreamTracker<'a> {
    clock: &'a Clock,
    state: watch::Sender<StreamActivity>,
}

#[derive(Clone, Copy, Default)]
struct StreamActivity {
    open_count: usize,
    changed_at: RunInstant,
}

/// A stream counts as open until this is dropped.
pub struct OpenStream<'a>(pub &'a StreamTracker<'a>);

impl<'a> StreamTracker<'a> {
    pub fn new(clock: &'a Clock) -> Self {
        Self { clock, state: watch::Sender::default() }
    }

    pub fn open_stream(&'a self) -> OpenStream<'a> {
        self.update_count(|count| count + 1);
        OpenStream(self)
    }

    /// Returns once exactly `expected_count` streams have been open for the quiet period.
    pub async fn wait_until_idle(&self, expected_count: usize) {
        let mut updates = self.state.subscribe();
        loop {
            let StreamActivity { open_count, changed_at } = *updates.borrow_and_update();
            tokio::select! {
                biased;
                _ = updates.changed() => {}
                () = self.clock.sleep_until(changed_at + IDLE_PERIOD), if open_count == expected_count => return,
            }
        }
    }

    fn update_count(&self, update: impl FnOnce(usize) -> usize) {
        let changed_at = self.clock.now();
        self.state.send_modify(|state| *state = StreamActivity { open_count: update(state.open_count), changed_at });
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.update_count(|count| count - 1);
    }
}
