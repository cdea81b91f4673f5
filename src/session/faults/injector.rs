//! Kills, suspends and restarts the producer's processes, and interferes with their database connections.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hookproof_checks::history::{DeliveryId, InjectedFault, ObservationKind, ProcessId, ProcessRestart};
use hookproof_checks::scenario::{Fault, FaultKind, FaultPosition};
use hookproof_checks::time::TimeRange;
use tokio::sync::{RwLock, oneshot};
use tokio_util::sync::CancellationToken;

use super::tracer::{EventTracer, HeldStatement, ReachedPoint};
use crate::clock::Clock;
use crate::producer::{ExitedProcess, Producer, StopMode, StopOutcome};
use crate::proxy::{ClientId, Proxy, Release};
use crate::session::observation::{DeliveryUpdate, Observation, ObservationSender};
use crate::session::router::RequestRouter;

/// A producer that responds to the trigger without waiting for its statement gets this long to do so before a kill.
const TRIGGER_GRACE: Duration = Duration::from_millis(150);
/// A suspended process could not finish its response to the trigger.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that exits more often than this after one fault ends the run.
const MAX_RESTARTS_PER_FAULT: usize = 10;
const UNKNOWN_SENDER_ERROR: &str = "the request did not come from a `[[process]]` that hookproof can identify";

pub struct FaultInjector {
    clock: Clock,
    producer: Arc<Producer>,
    router: Arc<RequestRouter>,
    observations: ObservationSender,
    /// Locked for writing while a fault keeps the producer down.
    downtime_lock: Arc<RwLock<()>>,
    state: Mutex<InjectorState>,
}

#[derive(Default)]
struct InjectorState {
    trace: Option<ActiveTrace>,
    /// The processes that have run a statement or sent an attempt, as opposed to their dependencies.
    workers: HashSet<ProcessId>,
    /// How many more exits are attributed to the latest fault.
    restart_budget: usize,
}

#[derive(Clone)]
struct ActiveTrace {
    tracer: Arc<EventTracer>,
    cancellation: CancellationToken,
    /// Cancelled when the fault is over, or can no longer begin.
    fault_end: CancellationToken,
}

impl FaultInjector {
    pub(in crate::session) fn new(
        producer: Arc<Producer>,
        router: Arc<RequestRouter>,
        observations: ObservationSender,
    ) -> Self {
        let clock = observations.clock.clone();
        Self { clock, producer, router, observations, downtime_lock: Arc::default(), state: Mutex::default() }
    }

    /// Records statements from now on, for `event` (its id and marker) or for the idle producer. The returned future
    /// injects `fault` once the event has reached its point.
    pub(in crate::session) fn start_trace(
        self: &Arc<Self>,
        event: Option<(DeliveryId, String)>,
        fault: Option<Fault>,
    ) -> impl Future<Output = ()> + use<> {
        self.cancel_trace();
        let (delivery, marker) = event.unzip();
        let process_count = self.producer.target().list_process_names().len();
        let tracer = Arc::new(EventTracer::new(delivery, process_count, self.observations.clone()));
        let armed = delivery.zip(fault).map(|(delivery, fault)| (delivery, fault, tracer.arm_point(fault.point)));
        delivery.inspect(|&delivery| self.router.attach_tracer(delivery, tracer.clone()));
        self.producer.get_proxy().inspect(|proxy| proxy.set_observer(Some((tracer.clone(), marker))));
        let trace = ActiveTrace { tracer, cancellation: CancellationToken::new(), fault_end: CancellationToken::new() };
        let (injector, fault_end_guard) = (self.clone(), trace.fault_end.clone().drop_guard());
        self.lock_state().trace = Some(trace.clone());
        async move {
            let _fault_end_guard = fault_end_guard;
            if let Some((delivery, fault, reached_point)) = armed {
                injector.inject_when_reached(&trace, delivery, fault, reached_point).await;
            }
        }
    }

    pub(in crate::session) fn record_trigger_end(&self) {
        self.lock_state().trace.as_ref().inspect(|trace| trace.tracer.trigger_end.cancel());
    }

    /// Stops recording, and ends a fault in progress. The returned token is cancelled once that is over.
    pub(in crate::session) fn cancel_trace(&self) -> Option<CancellationToken> {
        let mut state = self.lock_state();
        let trace = state.trace.take()?;
        self.producer.get_proxy().inspect(|proxy| proxy.set_observer(None));
        state.workers.extend(trace.tracer.list_clients());
        trace.cancellation.cancel();
        Some(trace.fault_end)
    }

    /// Ends a fault in progress, and goes on recording.
    pub(in crate::session) async fn end_fault(&self) {
        let Some(trace) = self.lock_state().trace.clone() else { return };
        trace.cancellation.cancel();
        trace.fault_end.cancelled().await;
    }

    pub(in crate::session) async fn end_trace(&self) {
        if let Some(fault_end) = self.cancel_trace() {
            fault_end.cancelled().await;
        }
    }

    /// Stops `process` and starts it again. Returns the time for which it was down.
    pub async fn restart_process(&self, process: ProcessId, mode: StopMode) -> (TimeRange, Result<(), String>) {
        let _downtime = self.downtime_lock.write().await;
        let from = self.clock.now();
        let result = self.restart_locked(process, mode, None).await;
        (TimeRange { from, to: self.clock.now() }, result)
    }

    /// Restarts the process that holds a request open or else the last one, as the earlier ones may be its dependencies.
    pub async fn restart_sender(&self, mode: StopMode) -> (TimeRange, Result<(), String>) {
        let last = ProcessId(self.producer.target().list_process_names().len().saturating_sub(1));
        let held_port = self.router.find_held_peer_port().filter(|_| last.0 > 0);
        let sender = held_port.and_then(|port| self.producer.find_connection_owner(port));
        self.restart_process(sender.unwrap_or(last), mode).await
    }

    pub(in crate::session) async fn restart_workers(&self) -> Result<(), String> {
        let mut workers = Vec::from_iter(self.lock_state().workers.clone());
        workers.sort_by_key(|process| process.0);
        for process in workers {
            self.restart_process(process, StopMode::Kill).await.1?;
        }
        Ok(())
    }

    /// Resets the database connections of `process`, or all of them.
    pub fn reset_connections(&self, process: Option<ProcessId>) {
        self.lock_state().restart_budget = MAX_RESTARTS_PER_FAULT;
        self.producer.get_proxy().inspect(|proxy| _ = proxy.reset_connections(process.map(|id| ClientId(id.0))));
    }

    pub async fn wait_for_downtime_end(&self) {
        drop(self.downtime_lock.read().await);
    }

    /// Describes the exit of a process that hookproof did not kill.
    pub(in crate::session) fn find_producer_exit(&self) -> Option<String> {
        self.downtime_lock.try_read().ok().and_then(|_running| self.producer.describe_exit())
    }

    /// If a process has exited after a fault, returns the task that starts it again, as a supervisor would.
    pub(in crate::session) fn restart_exited_process(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let mut state = self.lock_state();
        let remaining_budget = state.restart_budget.checked_sub(1)?;
        let downtime = self.downtime_lock.clone().try_write_owned().ok()?;
        let process = self.producer.find_exited_process()?;
        state.restart_budget = remaining_budget;
        let (injector, inhibitor) = (self.clone(), self.clock.inhibit_jumps());
        Some(async move {
            let _guards = (downtime, inhibitor);
            // A restart that fails ends the run at the next synchronization.
            let _ = injector.restart_after_exit(process).await;
        })
    }

    /// Starts each process that has exited again. A producer that is not durable may have forgotten its `[[setup]]`.
    pub(in crate::session) async fn restart_all_exited(&self) -> Result<(), String> {
        let _downtime = self.downtime_lock.write().await;
        self.lock_state().restart_budget = 0;
        let mut has_restarted = false;
        for _ in self.producer.target().list_process_names() {
            let Some(process) = self.producer.find_exited_process() else { break };
            self.restart_after_exit(process).await?;
            has_restarted = true;
        }
        if has_restarted && !self.producer.target().guarantees.durable {
            // It fails if the producer remembers it after all.
            let _ = self.producer.run_setup().await;
        }
        Ok(())
    }

    async fn restart_after_exit(&self, ExitedProcess { id, was_killed, .. }: ExitedProcess) -> Result<(), String> {
        self.restart_locked(id, StopMode::Kill, None).await?;
        self.observations.send(Observation::ProcessExited(ProcessRestart {
            process: id,
            at: self.clock.now(),
            was_killed,
        }));
        Ok(())
    }

    async fn restart_locked(
        &self,
        process: ProcessId,
        mode: StopMode,
        reached: Option<ReachedPoint>,
    ) -> Result<(), String> {
        let _inhibitor = self.clock.inhibit_jumps();
        self.observations.send(Observation::ProducerKilled(self.clock.now()));
        if self.producer.stop_process(process, mode).await == StopOutcome::Killed && mode == StopMode::Terminate {
            self.observations.send_record(ObservationKind::GracePeriodExpired);
        }
        // The connection stays open until the process is dead, or the process could react to its loss.
        reset_held_statement(reached);
        let result = self.producer.restart_process(process).await;
        self.observations.send(Observation::ProducerRestarted(self.clock.now()));
        result.map_err(|error| error.to_string())
    }

    async fn inject_when_reached(
        &self,
        trace: &ActiveTrace,
        delivery: DeliveryId,
        fault: Fault,
        reached_point: oneshot::Receiver<ReachedPoint>,
    ) {
        let Some(Ok(reached)) = trace.cancellation.run_until_cancelled(reached_point).await else { return };
        let (process, statement) = match &reached {
            ReachedPoint::Statement(held) => (Some(held.process), Some(held.text.clone())),
            ReachedPoint::Attempt { peer_port, .. } => (self.producer.find_connection_owner(*peer_port), None),
        };
        let mut reached = Some(reached);
        if let FaultPosition::AfterResponse(delay) = fault.point.position {
            let attempt_end = self.router.watch_delivery(delivery);
            reached = None;
            let wait_for_point = async {
                attempt_end?.1.wait_for(Option::is_some).await.ok()?;
                self.clock.sleep(delay.0).await;
                Some(())
            };
            let Some(Some(())) = trace.cancellation.run_until_cancelled(wait_for_point).await else { return };
        }
        let started_at = self.clock.now();
        let mut record =
            InjectedFault { fault, process, statement, started_at, ended_at: None, has_competitor: false, error: None };
        {
            let mut state = self.lock_state();
            state.workers.extend(process);
            state.restart_budget = MAX_RESTARTS_PER_FAULT;
        }
        let report = |record: &InjectedFault| {
            self.observations.send_update(delivery, DeliveryUpdate::Fault(Box::new(record.clone())));
        };
        if process.is_some() || matches!(fault.kind, FaultKind::Outage(_)) {
            report(&record);
        }
        record.error = self.inject_fault(trace, &mut record, reached).await.err();
        record.ended_at.get_or_insert(self.clock.now());
        report(&record);
    }

    /// Returns when the fault is over. Until then, the producer waits at the `reached` point.
    async fn inject_fault(
        &self,
        trace: &ActiveTrace,
        record: &mut InjectedFault,
        reached: Option<ReachedPoint>,
    ) -> Result<(), String> {
        let process = record.process.ok_or(UNKNOWN_SENDER_ERROR);
        let sleep = |duration| trace.cancellation.run_until_cancelled(self.clock.sleep(duration));
        let wait_for_trigger = |timeout| trace.tracer.trigger_end.run_until_cancelled(self.clock.sleep(timeout));
        match (record.fault.kind, reached) {
            (FaultKind::Crash, reached) => {
                let (process, _downtime) = (process?, self.downtime_lock.write().await);
                wait_for_trigger(TRIGGER_GRACE).await;
                self.restart_locked(process, StopMode::Kill, reached).await?;
            }
            (FaultKind::Disconnect, reached @ Some(ReachedPoint::Statement(_))) => reset_held_statement(reached),
            (FaultKind::Disconnect, _reached) => self.reset_connections(Some(process?)),
            (FaultKind::Outage(duration), reached) => {
                let (proxy, _downtime) = (self.get_proxy()?, self.downtime_lock.write().await);
                let describe_error = |error| format!("the database proxy cannot change its listeners: {error}");
                proxy.set_accepting(false).await.map_err(describe_error)?;
                self.reset_connections(None);
                reset_held_statement(reached);
                sleep(duration.0).await;
                proxy.set_accepting(true).await.map_err(describe_error)?;
            }
            (FaultKind::Delay(duration), reached) => {
                sleep(duration.0).await;
                if let Some(ReachedPoint::Statement(held)) = &reached {
                    record.has_competitor = trace.tracer.has_competitor(held)
                        || self.get_proxy()?.count_in_flight(held.fingerprint.0, held.connection) > 0;
                }
            }
            (FaultKind::Suspend, reached) => {
                let process = process?;
                if wait_for_trigger(TRIGGER_TIMEOUT).await.is_some() {
                    return Err("the trigger did not return while the first attempt was held".into());
                }
                self.producer.set_suspended(process, true);
                // A process that has already timed out has recorded its failure, and holds nothing.
                let holds_request = matches!(reached, Some(ReachedPoint::Attempt { peer_port, .. })
                    if self.producer.find_connection_owner(peer_port) == Some(process));
                if holds_request {
                    trace.cancellation.cancelled().await;
                    record.ended_at = Some(self.clock.now());
                }
                self.producer.set_suspended(process, false);
                if !holds_request {
                    return Err("the process closed its request before it could be suspended".into());
                }
            }
        }
        Ok(())
    }

    fn get_proxy(&self) -> Result<&Proxy, &'static str> {
        self.producer.get_proxy().ok_or("the target has no `[database]`")
    }

    fn lock_state(&self) -> MutexGuard<'_, InjectorState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reset_held_statement(reached: Option<ReachedPoint>) {
    if let Some(ReachedPoint::Statement(HeldStatement { release, .. })) = reached {
        let _ = release.send(Release::Reset);
    }
}
