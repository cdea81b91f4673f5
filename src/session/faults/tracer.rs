//! Follows one event through the producer's statements and attempts, and stops the producer at a fault point.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hookproof_checks::history::{DeliveryId, MAX_STORED_OCCURRENCES, ProcessId, StatementRecord};
use hookproof_checks::scenario::{FaultPoint, FaultPosition, Fingerprint, StatementKey, StatementOccurrence};
use hookproof_checks::time::RunInstant;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::proxy::{ConnectionId, Hold, Release, Statement, StatementObserver, StatementResult};
use crate::session::observation::{Observation, ObservationSender};

/// Bounds the history if the producer runs many different statements.
const MAX_STORED_STATEMENTS: usize = 500;
/// Workers that one notification wakes send their statements within this time of one another.
const WAKEUP_SPREAD: Duration = Duration::from_millis(20);

pub struct EventTracer {
    /// `None` while the idle producer is traced.
    delivery: Option<DeliveryId>,
    /// A client of the proxy beyond these is a step, and not part of the producer.
    process_count: usize,
    observations: ObservationSender,
    state: Mutex<TracerState>,
    /// Cancelled when the event's trigger has returned.
    pub trigger_end: CancellationToken,
}

#[derive(Default)]
struct TracerState {
    attempt_count: usize,
    /// Since the latest attempt.
    occurrence_counts: HashMap<StatementKey, usize>,
    stored_count: usize,
    /// By sequence number, for the statements in flight.
    send_times: HashMap<u64, RunInstant>,
    last_sends: HashMap<(Fingerprint, ConnectionId), (ProcessId, RunInstant)>,
    /// Taken when the point is reached, so that the fault is injected once.
    armed_point: Option<(FaultPoint, oneshot::Sender<ReachedPoint>)>,
}

/// The producer waits at the point until this is dropped.
pub enum ReachedPoint {
    Statement(HeldStatement),
    Attempt { peer_port: u16, _response_gate: DropGuard },
}

pub struct HeldStatement {
    pub process: ProcessId,
    pub connection: ConnectionId,
    pub fingerprint: Fingerprint,
    pub text: String,
    pub sent_at: RunInstant,
    pub release: oneshot::Sender<Release>,
}

impl EventTracer {
    pub(super) fn new(delivery: Option<DeliveryId>, process_count: usize, observations: ObservationSender) -> Self {
        Self { delivery, process_count, observations, state: Mutex::default(), trigger_end: CancellationToken::new() }
    }

    pub(super) fn arm_point(&self, point: FaultPoint) -> oneshot::Receiver<ReachedPoint> {
        let (sender, receiver) = oneshot::channel();
        self.lock_state().armed_point = Some((point, sender));
        receiver
    }

    /// Counts an attempt that arrived from `peer_port`. Its response must wait for the returned token to be cancelled.
    pub fn handle_attempt(&self, peer_port: u16) -> Option<CancellationToken> {
        let mut state = self.lock_state();
        state.attempt_count += 1;
        state.occurrence_counts.clear();
        let sender = state.take_armed_point(|position, _| {
            matches!(position, FaultPosition::BeforeResponse | FaultPosition::AfterResponse(_))
        })?;
        let gate = CancellationToken::new();
        let _ = sender.send(ReachedPoint::Attempt { peer_port, _response_gate: gate.clone().drop_guard() });
        Some(gate)
    }

    /// Whether another connection has sent the `held` statement since that was sent.
    pub(super) fn has_competitor(&self, held: &HeldStatement) -> bool {
        self.lock_state().last_sends.iter().any(|(&(fingerprint, connection), &(process, sent_at))| {
            // An earlier statement of the same process may be the same worker's previous poll.
            let spread = if process == held.process { Duration::ZERO } else { WAKEUP_SPREAD };
            fingerprint == held.fingerprint && connection != held.connection && sent_at + spread >= held.sent_at
        })
    }

    /// The processes that have sent a statement.
    pub(super) fn list_clients(&self) -> HashSet<ProcessId> {
        self.lock_state().last_sends.values().map(|(process, _)| *process).collect()
    }

    fn get_process(&self, statement: &Statement) -> Option<ProcessId> {
        (statement.client.0 < self.process_count).then_some(ProcessId(statement.client.0))
    }

    fn lock_state(&self) -> MutexGuard<'_, TracerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TracerState {
    fn take_armed_point(
        &mut self,
        is_match: impl FnOnce(FaultPosition, &HashMap<StatementKey, usize>) -> bool,
    ) -> Option<oneshot::Sender<ReachedPoint>> {
        let is_reached = |(point, _): &mut (FaultPoint, _)| {
            point.attempt_count == self.attempt_count && is_match(point.position, &self.occurrence_counts)
        };
        self.armed_point.take_if(is_reached).map(|(_, sender)| sender)
    }
}

impl StatementObserver for EventTracer {
    fn handle_request(&self, statement: &Statement) -> Option<Hold> {
        let (process, now) = (self.get_process(statement)?, self.observations.clock.now());
        let (mut state, sent_fingerprint) = (self.lock_state(), Fingerprint(statement.fingerprint));
        state.send_times.insert(statement.sequence_number, now);
        state.last_sends.insert((sent_fingerprint, statement.connection), (process, now));
        let sender = state.take_armed_point(|position, counts| {
            matches!(position, FaultPosition::BeforeStatement { fingerprint, previous }
                if fingerprint == sent_fingerprint && has_run(counts, previous))
        })?;
        hold_statement(sender, statement, process, now)
    }

    fn handle_response(&self, statement: &Statement, result: &StatementResult) -> Option<Hold> {
        let (process, now) = (self.get_process(statement)?, self.observations.clock.now());
        let mut state = self.lock_state();
        let sent_at = state.send_times.remove(&statement.sequence_number);
        if !result.has_effect {
            return None;
        }
        let fingerprint = Fingerprint(statement.fingerprint);
        let key = StatementKey { fingerprint, result_shape: result.shape, has_marker: result.has_marker };
        let count = *state.occurrence_counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
        if count <= MAX_STORED_OCCURRENCES && state.stored_count < MAX_STORED_STATEMENTS {
            state.stored_count += 1;
            let (text, attempt_count) = (statement.text.clone(), state.attempt_count);
            let record = StatementRecord { key, text, process, attempt_count, sent_at, ended_at: now };
            // A heartbeat must not slow a warped clock down.
            self.observations.send_quietly(Observation::Statement(self.delivery, record));
        }
        let sender = state.take_armed_point(|position, counts| {
            matches!(position, FaultPosition::AfterStatement { statement, previous }
                if statement.key == key && has_run(counts, Some(statement)) && has_run(counts, previous))
        })?;
        hold_statement(sender, statement, process, sent_at.unwrap_or(now))
    }
}

fn has_run(counts: &HashMap<StatementKey, usize>, occurrence: Option<StatementOccurrence>) -> bool {
    occurrence.is_none_or(|occurrence| counts.get(&occurrence.key) >= Some(&occurrence.count))
}

fn hold_statement(
    sender: oneshot::Sender<ReachedPoint>,
    statement: &Statement,
    process: ProcessId,
    sent_at: RunInstant,
) -> Option<Hold> {
    let (release, hold) = oneshot::channel();
    let (connection, fingerprint, text) =
        (statement.connection, Fingerprint(statement.fingerprint), statement.text.clone());
    let held = HeldStatement { process, connection, fingerprint, text, sent_at, release };
    sender.send(ReachedPoint::Statement(held)).is_ok().then_some(hold)
}

#[cfg(test)]
mod tests;
