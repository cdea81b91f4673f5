//! The start of every run: one healthy event must arrive before anything is tested.

use std::time::Duration;

use hookproof_checks::history::{DeliveryId, DeliveryStatus};
use hookproof_checks::scenario::Scenario;
use hookproof_checks::time::RunInstant;

use super::command::Command;
use super::diagnosis;
use super::error::SetupError;
use super::lifecycle::Session;
use crate::clock::WarpMode;
use crate::progress::Progress;

/// A trigger may fail just before the request that it caused arrives.
pub const TRIGGER_FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long the real request may follow a GET, for that GET to be a ping.
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the event is awaited after its `delivers` command has exited, in case the command handed it over.
const TIMEOUT_AFTER_EXIT: Duration = Duration::from_secs(10);
/// How long the event is awaited after a rejected request, in case another client sent that.
const TIMEOUT_AFTER_REJECTION: Duration = Duration::from_secs(5);

/// Starts the producer, and waits for a healthy delivery. With `resend_interval`, further events follow the first,
/// because a producer that caches its subscriptions misses the first events of a new one.
pub async fn run_preflight(
    session: &mut Session,
    progress: &Progress,
    resend_interval: Option<Duration>,
) -> Result<(), SetupError> {
    progress.show_status("starting the producer", &[]);
    session.executor.producer.start().await.map_err(diagnosis::diagnose_start_failure)?;
    session.synchronize();
    session.execute(Command::Trigger(Scenario::healthy()));
    session.clock().set_warp_mode(WarpMode::Preflight);
    let (address, mut has_advised) = (format!("at {}", session.executor.correlator.build_run_url()), false);
    loop {
        progress.show_status("waiting for a first healthy delivery", std::slice::from_ref(&address));
        session.wait_for_activity().await;
        let (history, now) = (session.history(), session.clock().now());
        if let Some(arrived_at) = session.store().get_first_possible_ping() {
            if history[DeliveryId::FIRST].exit.is_none() && now - arrived_at <= PING_TIMEOUT {
                continue;
            }
            session.accept_possible_pings();
            return Ok(());
        }
        if history.has_attempts() {
            return Ok(());
        }
        if now > get_deadline(session) {
            return Err(diagnosis::diagnose_missing_delivery(session.store(), &session.executor));
        }
        if !has_advised && let Some(advice) = diagnosis::diagnose_late_delivery(session.store(), &session.executor) {
            progress.log(&advice);
            has_advised = true;
        }
        let last_trigger = history.iter_deliveries().next_back().and_then(|(id, _)| session.store().get_trigger(id));
        let last_trigger_end = last_trigger.and_then(|trigger| trigger.ended_at);
        if last_trigger_end.zip(resend_interval).is_some_and(|(ended_at, interval)| now - ended_at >= interval) {
            session.execute(Command::Trigger(Scenario::canary()));
        }
    }
}

fn get_deadline(session: &Session) -> RunInstant {
    let (history, trigger) = (session.history(), session.store().get_trigger(DeliveryId::FIRST));
    let healthy = &history[DeliveryId::FIRST];
    let has_failed = trigger.is_some_and(|trigger| trigger.error.is_some())
        || healthy.status_samples.last().is_some_and(|sample| sample.status == DeliveryStatus::Dead)
        || session.ensure_producer_is_running().is_err();
    match (trigger.and_then(|trigger| trigger.ended_at), history.rejected_requests.first()) {
        (Some(ended_at), _) if has_failed => ended_at + TRIGGER_FAILURE_GRACE,
        (Some(ended_at), _) if healthy.exit.is_some() && !history.config.idle_timeout.is_explicit => {
            ended_at + TIMEOUT_AFTER_EXIT
        }
        (_, Some(rejected)) => rejected.at + TIMEOUT_AFTER_REJECTION,
        _ if history.config.is_command_producer => healthy.triggered_at + session.arrival_timeout,
        // A step that is still running has its own timeout.
        (ended_at, _) => ended_at.unwrap_or(history.observed_until) + session.arrival_timeout,
    }
}
