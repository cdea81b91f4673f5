//! The counters that the summary prints.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use hookproof_checks::scenario::{Script, ScriptedResponse};

use super::attempt_tracker::MAX_TRACKED_EVENTS;
use crate::report::format_count;

#[derive(Default)]
pub struct Counter(AtomicUsize);

impl Counter {
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct ListenCounters {
    responses: Vec<(ScriptedResponse, Counter)>,
    pub events: Counter,
    pub rejected: Counter,
    pub dropped_lines: Counter,
}

impl ListenCounters {
    pub fn new(script: &Script) -> Self {
        // A response that occurs twice in `script` is counted at its first index.
        let responses =
            script.iter_responses().chain([ScriptedResponse::OK]).map(|response| (response, Counter::default()));
        Self { responses: responses.collect(), ..Self::default() }
    }

    /// The responses that were sent at least once.
    pub fn iter_response_counts(&self) -> impl Iterator<Item = (ScriptedResponse, usize)> {
        self.responses.iter().map(|(response, count)| (*response, count.get())).filter(|(_, count)| *count > 0)
    }

    pub fn count_requests(&self) -> usize {
        self.iter_response_counts().map(|(_, count)| count).sum()
    }

    pub fn record_response(&self, response: ScriptedResponse) {
        if let Some((_, count)) = self.responses.iter().find(|(candidate, _)| *candidate == response) {
            count.increment();
        }
    }
}

impl fmt::Display for ListenCounters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_count(self.count_requests(), "request"))?;
        let events = self.events.get();
        if events > 0 {
            write!(f, " for {}", format_count(events, "event"))?;
        }
        for (index, (response, count)) in self.iter_response_counts().enumerate() {
            write!(f, "{} {count} got {response}", if index == 0 { ':' } else { ',' })?;
        }
        if self.rejected.get() > 0 {
            write!(f, "\n{} could not be read", format_count(self.rejected.get(), "further request"))?;
        }
        if self.dropped_lines.get() > 0 {
            write!(f, "\n{} dropped because the print queue was full", format_count(self.dropped_lines.get(), "line"))?;
        }
        if events > MAX_TRACKED_EVENTS {
            write!(
                f,
                "\nonly the latest {MAX_TRACKED_EVENTS} events were tracked, so a late retry counted as a new event"
            )?;
        }
        Ok(())
    }
}
