//! Opens a session, moves its commands and observations, and stops it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof_checks::history::{AbortReason, Delivery, History, SecondOrigin};
use hookproof_checks::scenario::list_host_notations;
use hookproof_os::ReservedPort;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::command::{Command, Task};
use super::config::SessionConfig;
use super::correlation::Correlator;
use super::error::SetupError;
use super::executor::Executor;
use super::observation::{Observation, ObservationSender};
use super::router::RequestRouter;
use super::stalls::StallDetector;
use super::store::DeliveryStore;
use super::subscription_table::{SubscriptionPolicy, SubscriptionTable};
use super::{challenge, diagnosis};
use crate::clock::{Clock, WarpMode, WarpState};
use crate::producer::{Producer, ProducerConfig, Target};
use crate::progress::Progress;
use crate::receiver::{EndpointInfo, Receiver};
use crate::warp::{Supervisor, WarpError};

/// How often idle periods are evaluated.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Lets a burst of attempts accumulate, so that the checks are not evaluated after each one.
const BATCH_DELAY: Duration = Duration::from_millis(1);
const FAULT_END_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Session {
    pub executor: Arc<Executor>,
    pub router: Arc<RequestRouter>,
    pub supervisor: Option<Supervisor>,
    /// The certificate that the producer must trust.
    pub ca_file: Option<PathBuf>,
    /// Bounds the wait for a subscription's first delivery.
    pub arrival_timeout: Duration,
    store: DeliveryStore,
    observations: mpsc::UnboundedReceiver<Observation>,
    tasks: JoinSet<()>,
    stall_detector: StallDetector,
    /// How a process of the producer ended by itself.
    producer_exit: Option<String>,
    /// Keeps the receiver's port free while a check has it closed.
    _reserved_port: Option<ReservedPort>,
}

impl Session {
    /// Binds the receiver, which the caller then serves. The producer is not started yet.
    pub fn open(
        target: Target,
        config: &SessionConfig,
        policy: SubscriptionPolicy,
    ) -> Result<(Self, Receiver), SetupError> {
        let mut run_config = config.build_run_config(&target);
        if config.is_warped && !run_config.starts_producer {
            return Err(WarpError::NothingToSupervise.into());
        }
        let warp_state = config.is_warped.then(Arc::<WarpState>::default);
        let clock = warp_state.iter().cloned().fold(Clock::start(), Clock::with_warp_state);
        let mut address = config.listen.or(target.listen).unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        if config.endpoint.advertise.is_some() && address.port() == 0 {
            return Err(SetupError::NoFixedPort);
        }
        let reserved_port =
            (address.port() == 0).then(ReservedPort::reserve).transpose().map_err(SetupError::NoFreePort)?;
        reserved_port.iter().for_each(|port| address.set_port(port.number()));
        let (receiver, EndpointInfo { base_url, ca_file, warning, certificate_defects, second_origin }) =
            config.endpoint.bind_receiver(address, clock.clone())?;
        config.warn.as_ref().zip(warning).inspect(|(warn, warning)| warn(warning));
        let first_address = receiver.local_addr();
        let second_origin = second_origin.filter(|address| address.ip() != first_address.ip());
        run_config.second_origin = second_origin.map(|address| SecondOrigin { address, first_address });
        run_config.certificate_defects = certificate_defects;
        let supervisor =
            warp_state.map(|state| Supervisor::start(clock.clone(), state, receiver.list_ports())).transpose()?;
        let (step_timeout, arrival_timeout) = (config.get_step_timeout(&target), config.get_arrival_timeout(&target));

        let store = DeliveryStore::new(run_config, policy).with_database(target.has_database());
        let (routing, filter, markers) = (target.get_routing(), target.filter.clone(), store.markers().clone());
        let correlator =
            Arc::new(Correlator { base_url, routing, filter, markers, second_origin, url_variants: Mutex::default() });
        let producer_config = ProducerConfig {
            url: correlator.build_run_url(),
            secret: config.secret.clone(),
            step_timeout,
            clock: clock.clone(),
            supervisor: supervisor.clone(),
            extra_variables: ca_file.iter().map(|path| ("ca_file".to_owned(), path.display().to_string())).collect(),
            offers_http2: config.endpoint.prefers_http2,
            receiver_hosts: second_origin.map(list_receiver_hosts).unwrap_or_default(),
            trace: config.trace.clone(),
        };
        let producer = Arc::new(Producer::new(target, producer_config)?);
        let receiver =
            receiver.with_challenge_handler(challenge::create_handler(&producer, &correlator, config.warn.clone()));

        let (channel, observations) = mpsc::unbounded_channel();
        let sender = ObservationSender { channel, clock: clock.clone() };
        let router = Arc::new(RequestRouter::new(correlator.clone(), sender.clone()));
        let executor =
            Arc::new(Executor::new(producer, correlator, router.clone(), sender, receiver.get_listener_control()));
        let (tasks, stall_detector) = (JoinSet::new(), StallDetector::start(clock));
        Ok((
            Self {
                executor,
                router,
                supervisor,
                ca_file,
                arrival_timeout,
                store,
                observations,
                tasks,
                stall_detector,
                producer_exit: None,
                _reserved_port: reserved_port,
            },
            receiver,
        ))
    }

    pub fn clock(&self) -> &Clock {
        &self.executor.clock
    }

    pub fn store(&self) -> &DeliveryStore {
        &self.store
    }

    pub(super) fn get_subscriptions_mut(&mut self) -> &mut SubscriptionTable {
        self.store.get_subscriptions_mut()
    }

    pub fn history(&self) -> &History {
        self.store.history()
    }

    /// Runs `drive` until it returns, `max_time` passes or `interrupt` is cancelled.
    pub async fn run_until_aborted(
        &mut self,
        max_time: Duration,
        interrupt: &CancellationToken,
        drive: impl AsyncFnOnce(&mut Self) -> Result<Option<AbortReason>, SetupError>,
    ) -> Result<Option<AbortReason>, SetupError> {
        let result = tokio::select! {
            result = drive(self) => result,
            () = interrupt.cancelled() => Ok(Some(AbortReason::Interrupted)),
            () = tokio::time::sleep(max_time) => Ok(Some(AbortReason::MaxTime)),
        };
        self.clock().set_warp_mode(WarpMode::Real);
        match result {
            Ok(Some(AbortReason::MaxTime)) if !self.history().has_attempts() => {
                Err(diagnosis::diagnose_missing_delivery(&self.store, &self.executor))
            }
            result => result,
        }
    }

    pub fn execute(&mut self, command: Command) {
        let tasks = self.store.apply_command(command);
        self.start_tasks(tasks);
    }

    pub fn import_delivery(&mut self, delivery: Delivery) {
        self.store.import_delivery(delivery);
    }

    /// Waits for an observation or for the next poll, then synchronizes.
    pub async fn wait_for_activity(&mut self) {
        let clock = self.clock().clone();
        tokio::select! {
            Some(observation) = self.observations.recv() => {
                self.record_observation(observation);
                clock.sleep(BATCH_DELAY).await;
            }
            _ = tokio::time::timeout(POLL_INTERVAL, clock.sleep(clock.get_poll_interval(POLL_INTERVAL))) => {}
        }
        self.synchronize();
    }

    /// Brings the history up to now.
    pub fn synchronize(&mut self) {
        // Read first, so that everything before this instant is in the history.
        let now = self.clock().now();
        for _ in 0..self.observations.len() {
            if let Ok(observation) = self.observations.try_recv() {
                self.record_observation(observation);
            }
        }
        // Time without attempts says nothing once the producer has exited.
        let faults = &self.executor.faults;
        if let Some(restart) = faults.restart_exited_process() {
            self.tasks.spawn(restart);
        }
        if !self.store.history().config.restarts_exited_processes {
            self.producer_exit = self.producer_exit.take().or_else(|| faults.find_producer_exit());
        }
        if let Some(proxy) = self.executor.producer.get_proxy() {
            self.store.set_undecoded_connection_count(proxy.count_undecoded_connections());
        }
        let observed_until = if self.producer_exit.is_some() { self.history().observed_until } else { now };
        let warp = self.supervisor.as_ref().map(Supervisor::get_status);
        self.store.advance_to(observed_until, self.stall_detector.take_stalls(), warp);
    }

    /// Fails if a process of the producer had exited by itself at the last synchronization.
    pub fn ensure_producer_is_running(&self) -> Result<(), AbortReason> {
        self.producer_exit.clone().map_or(Ok(()), |exit| Err(AbortReason::ProducerExited(exit)))
    }

    /// Ends every probe and workflow, and restarts the processes that have exited. Returns whether that succeeded.
    pub async fn resume_after_exit(&mut self) -> bool {
        self.tasks.shutdown().await;
        let tasks = self.store.resume_after_exit();
        self.start_tasks(tasks);
        self.producer_exit = None;
        self.executor.faults.restart_all_exited().await.is_ok()
    }

    pub(super) fn accept_possible_pings(&mut self) {
        self.store.accept_possible_pings(&|subscription, request| self.executor.analyze_request(subscription, request));
    }

    /// Ends every task and process. Returns the history, with warnings about what could not be cleaned up.
    pub async fn stop(mut self, progress: &Progress) -> History {
        progress.show_status("stopping the producer", &[]);
        self.router.cancel_all();
        // The steps that clean up need a process that is running and a database that is reachable.
        let _ = tokio::time::timeout(FAULT_END_TIMEOUT, self.executor.faults.end_trace()).await;
        self.tasks.shutdown().await;
        let cleanup_warnings = self.executor.producer.stop_with_warnings(progress).await;
        History { cleanup_warnings, ..self.store.into_history() }
    }

    fn record_observation(&mut self, observation: Observation) {
        let analyze = |subscription, request: &_| self.executor.analyze_request(subscription, request);
        let tasks = self.store.record_observation(observation, &analyze);
        self.start_tasks(tasks);
    }

    fn start_tasks(&mut self, tasks: Vec<Task>) {
        for task in tasks {
            match task {
                Task::Register { delivery, scenario, subscription, original } => {
                    self.clock().mark_activity();
                    self.router.register_delivery(delivery, scenario.script, subscription, original);
                }
                Task::Cancel(delivery) => self.router.cancel_delivery(delivery),
                Task::Probe { delivery, subscription, has_edge_case_text } => {
                    self.tasks.spawn(self.executor.clone().run_probe(delivery, subscription, has_edge_case_text));
                }
                Task::StartTrace(delivery, fault) => {
                    let event = delivery.map(|id| (id, self.history()[id].marker.clone()));
                    self.tasks.spawn(self.executor.faults.start_trace(event, fault));
                }
                Task::CancelTrace => _ = self.executor.faults.cancel_trace(),
                Task::Restore(operation) => {
                    let executor = self.executor.clone();
                    self.tasks.spawn(async move { _ = executor.perform_operation(operation).await });
                }
                Task::Action(action, operation) => {
                    self.clock().mark_activity();
                    self.tasks.spawn(self.executor.clone().run_action(action, operation));
                }
            }
        }
    }
}

/// Lists the hosts that a probe may name besides the receiver's own, as `NO_PROXY` spells them.
fn list_receiver_hosts(second_origin: SocketAddr) -> Vec<String> {
    let hosts = list_host_notations(second_origin.ip()).into_iter().chain([Ipv4Addr::UNSPECIFIED.to_string()]);
    hosts.map(|host| host.trim_matches(['[', ']']).to_owned()).collect()
}
