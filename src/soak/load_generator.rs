//! Triggers events until exactly `event_count` are accepted, and kills the producer and resets its connections on the way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hookproof_checks::time::{DisplayDuration, MAX_DURATION, RunInstant};
use tokio::task::JoinSet;

use super::backpressure::{BackpressureDecision, decide_backpressure};
use super::context::{POLL_INTERVAL, SoakContext};
use super::event_store::EventId;
use super::subscriptions::prepare_subscriptions;
use crate::producer::Scope;
use crate::session::ORDINARY_TEXT;

const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

struct LoadGenerator {
    context: Arc<SoakContext>,
    subscription_scopes: Vec<Scope>,
    text: Arc<str>,
    started_at: RunInstant,
    /// Each slot ends with one accepted event.
    next_slot: AtomicUsize,
}

pub async fn generate_load(context: &Arc<SoakContext>) {
    let subscription_scopes = match prepare_subscriptions(context).await {
        Ok(scopes) => scopes,
        Err(message) => {
            context.events.lock().abort_message = Some(message);
            return;
        }
    };
    let generator = LoadGenerator {
        context: context.clone(),
        subscription_scopes,
        text: context.options.payload_bytes.map_or(ORDINARY_TEXT.into(), generate_text).into(),
        started_at: context.now(),
        next_slot: AtomicUsize::new(0),
    };
    let (generator, worker_count) =
        (Arc::new(generator), context.options.concurrency.get().min(context.options.event_count));
    let mut workers: JoinSet<_> = (0..worker_count).map(|_| generator.clone().run_worker()).collect();
    while let Some(result) = workers.join_next().await {
        // The other workers finish their triggers, because a cancelled one may still have been accepted.
        if let Err(message) = result.unwrap_or_else(|panic| Err(panic.to_string())) {
            context.events.lock().abort_message.get_or_insert(message);
        }
    }
}

impl LoadGenerator {
    async fn run_worker(self: Arc<Self>) -> Result<(), String> {
        let SoakContext { options, executor, .. } = &*self.context;
        loop {
            let slot = self.next_slot.fetch_add(1, Ordering::Relaxed);
            if slot >= options.event_count {
                return Ok(());
            }
            let get_offset = |rate: f64| Duration::try_from_secs_f64(slot as f64 / rate).unwrap_or(MAX_DURATION);
            let scheduled_at = options.rate.map(|rate| self.started_at + get_offset(rate));
            if let Some(scheduled_at) = scheduled_at.filter(|scheduled_at| *scheduled_at > executor.clock.now()) {
                executor.clock.sleep_until(scheduled_at).await;
            }
            let accepted_count = self.trigger_until_accepted(scheduled_at).await?;
            if is_fault_due(accepted_count, options.event_count, options.kill_count) {
                self.kill_producer(accepted_count).await?;
            }
            if is_fault_due(accepted_count, options.event_count, options.reset_count) {
                self.reset_connections(accepted_count).await;
            }
        }
    }

    /// Returns the count of accepted events. Each try is a new event, as the producer may keep one whose trigger failed.
    async fn trigger_until_accepted(&self, scheduled_at: Option<RunInstant>) -> Result<usize, String> {
        let context = &*self.context;
        let (mut backoff, mut failing_since) = (MIN_BACKOFF, None);
        loop {
            context.executor.faults.wait_for_downtime_end().await;
            let event = self.admit_event(scheduled_at).await?;
            let scope = &self.subscription_scopes[context.options.subscriptions.get_index(event)];
            let mut result = context.executor.run_trigger(event.to_delivery(), scope, &self.text).await;
            // Each outstanding event keeps its scope, and must not keep a copy of a large payload.
            result.scope.set_shared("text", self.text.clone());
            {
                let (now, mut events) = (context.now(), context.events.lock());
                if events.record_trigger_result(event, now, result) {
                    return Ok(events.accepted_count);
                }
                if now - *failing_since.get_or_insert(now) >= context.arrival_timeout {
                    let error = events.last_trigger_error.as_deref().unwrap_or_default();
                    return Err(format!(
                        "the trigger kept failing for {}: {error}",
                        DisplayDuration(context.arrival_timeout)
                    ));
                }
            }
            context.executor.clock.sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn admit_event(&self, scheduled_at: Option<RunInstant>) -> Result<EventId, String> {
        loop {
            {
                let (now, mut events) = (self.context.now(), self.context.events.lock());
                match decide_backpressure(&events, now, self.context.idle_timeout) {
                    BackpressureDecision::Proceed => return Ok(events.add_event(scheduled_at.unwrap_or(now))),
                    BackpressureDecision::Wait => {}
                    BackpressureDecision::Abort(message) => return Err(message),
                }
            }
            self.context.sleep_until_next_poll(POLL_INTERVAL).await;
        }
    }

    async fn kill_producer(&self, accepted_count: usize) -> Result<(), String> {
        let context = &*self.context;
        context.progress.log_milestone(&format!("killing the producer after {accepted_count} events"));
        for (index, &process) in context.options.killed_processes.iter().enumerate() {
            let (downtime, result) = context.executor.faults.restart_process(process, context.options.stop_mode).await;
            let mut events = context.events.lock();
            events.kills.extend((index == 0).then_some(downtime.from));
            events.last_restart = Some(downtime.to);
            result.map_err(|error| format!("the producer did not start again after a kill: {error}"))?;
        }
        Ok(())
    }

    async fn reset_connections(&self, accepted_count: usize) {
        let context = &*self.context;
        context.executor.faults.wait_for_downtime_end().await;
        context.progress.log_milestone(&format!("resetting the database connections after {accepted_count} events"));
        context.executor.faults.reset_connections(None);
        let (now, mut events) = (context.now(), context.events.lock());
        events.resets.push(now);
        events.last_restart = Some(now);
    }
}

/// Returns `length` bytes that need no escaping, and that compression cannot reduce to nothing.
fn generate_text(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(0);
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

/// The kills, and likewise the resets, divide the events into equal parts.
fn is_fault_due(accepted_count: usize, event_count: usize, fault_count: usize) -> bool {
    let get_part = |accepted_count: usize| accepted_count as u64 * (fault_count as u64 + 1) / event_count as u64;
    accepted_count < event_count && get_part(accepted_count) > get_part(accepted_count - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kills_divide_the_events_evenly() {
        let list_kills = |event_count, kill_count| {
            Vec::from_iter((1..=event_count).filter(|&count| is_fault_due(count, event_count, kill_count)))
        };
        assert_eq!(list_kills(100, 3), [25, 50, 75]);
        assert_eq!(list_kills(4, 3), [1, 2, 3]);
        assert_eq!(list_kills(100, 0), [0; 0]);
    }
}
