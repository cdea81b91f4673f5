//! The options of a soak, and what its tasks share.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hookproof_checks::history::{AbortReason, History, ProcessId};
use hookproof_checks::time::{DisplayDuration, RunInstant};

use super::event_store::SharedEventStore;
use super::faults::FaultGenerator;
use super::subscriptions::SubscriptionLayout;
use crate::producer::StopMode;
use crate::progress::Progress;
use crate::receiver::ListenerControl;
use crate::session::{Executor, Session, SessionConfig};

/// Markers have digits for ten times as many, which leaves ids for failed triggers and control events.
pub const MAX_EVENT_COUNT: usize = 10_000_000;
/// The receiver can buffer a request of this size from each of several hundred workers.
pub const MAX_PAYLOAD_BYTES: usize = 1024 * 1024;
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct SoakOptions {
    pub event_count: usize,
    /// Events a second. Without it, as many as the producer accepts.
    pub rate: Option<f64>,
    pub subscriptions: SubscriptionLayout,
    /// Whether the producer guarantees the order of these subscriptions.
    pub checks_order: bool,
    /// The length of `{{text}}`.
    pub payload_bytes: Option<usize>,
    pub faults: FaultGenerator,
    /// Less than `event_count`.
    pub kill_count: usize,
    /// Each kill restarts these, one after another.
    pub killed_processes: Vec<ProcessId>,
    pub stop_mode: StopMode,
    /// How often the database connections are reset. Less than `event_count`.
    pub reset_count: usize,
    /// The most triggers in flight.
    pub concurrency: NonZeroUsize,
    pub session: SessionConfig,
    pub max_time: Duration,
}

pub struct SoakContext {
    pub options: SoakOptions,
    pub executor: Arc<Executor>,
    pub events: Arc<SharedEventStore>,
    pub listener: ListenerControl,
    pub arrival_timeout: Duration,
    pub idle_timeout: Duration,
    pub progress: Progress,
}

impl SoakContext {
    pub fn new(options: SoakOptions, session: &Session, listener: ListenerControl, progress: Progress) -> Self {
        let events = Arc::new(SharedEventStore::new(options.faults));
        Self {
            options,
            executor: session.executor.clone(),
            events,
            listener,
            arrival_timeout: session.arrival_timeout,
            idle_timeout: session.history().config.idle_timeout.duration,
            progress,
        }
    }

    pub fn now(&self) -> RunInstant {
        self.executor.clock.now()
    }

    /// Sleeps for `duration` or, on a warped clock that has been idle for long, for longer.
    pub async fn sleep_until_next_poll(&self, duration: Duration) {
        self.executor.clock.sleep(self.executor.clock.get_poll_interval(duration)).await;
    }

    /// Brings the session's history up to now, with the events that contradict a guarantee, a status or an exit.
    pub fn synchronize(&self, session: &mut Session) {
        session.synchronize();
        self.events.lock().take_counterexamples().into_iter().for_each(|delivery| session.import_delivery(delivery));
    }

    /// Awaits `work` and shows progress, unless a process of the producer exits by itself first.
    pub async fn monitor(&self, session: &mut Session, work: impl Future<Output = ()>) -> Result<(), AbortReason> {
        let mut work = std::pin::pin!(work);
        loop {
            let has_finished = tokio::time::timeout(POLL_INTERVAL, &mut work).await.is_ok();
            session.synchronize();
            session.ensure_producer_is_running()?;
            if let Some(failure) = session.history().get_warp_failure() {
                return Err(AbortReason::Warp(failure.clone()));
            }
            self.show_progress(session.history());
            if has_finished {
                return Ok(());
            }
        }
    }

    fn show_progress(&self, history: &History) {
        let events = self.events.lock();
        let (accepted, delivered, failed) =
            (events.accepted_count, events.delivered_count, events.failed_trigger_count);
        let (total, outstanding) = (self.options.event_count, accepted - delivered);
        let mut headline = format!("{accepted} of {total} accepted, {delivered} delivered, {outstanding} outstanding");
        if events.last_restart.is_some()
            && history.config.guarantees.lease.is_none()
            && accepted == total
            && outstanding > 0
        {
            let idle_timeout = DisplayDuration(history.config.idle_timeout.duration);
            headline += &format!("; a lease is awaited for up to {idle_timeout} (--patience)");
        }
        let last_error =
            events.last_trigger_error.as_ref().map(|error| format!("failed triggers: {failed}, the last: {error}"));
        // The receiver needs the store, and a terminal may be slow.
        drop(events);
        self.progress.show_status(&headline, last_error.as_slice());
    }
}
