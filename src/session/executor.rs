//! Runs the target's steps for probes and for the actions of workflows, and reports what became of each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hookproof_checks::history::{CommandExit, DeliveryId, ObservationKind, StatusSample};
use hookproof_checks::request::{AnalysisContext, EDGE_CASE_TEXT, RawRequest, Request};
use hookproof_checks::scenario::TextVariant;

use super::command::{ActionId, Operation, SubscriptionId};
use super::correlation::Correlator;
use super::faults::FaultInjector;
use super::observation::{DeliveryUpdate, Observation, ObservationSender};
use super::router::RequestRouter;
use crate::clock::Clock;
use crate::producer::{EventVariables, Producer, Scope, SubscriptionVariables, TriggerResult};
use crate::receiver::ListenerControl;

pub const ORDINARY_TEXT: &str = "hello from hookproof";
const MAX_CONCURRENT_TRIGGERS: usize = 20;
/// A producer records an attempt's result within moments, so the status is first read this soon after one.
const MIN_STATUS_INTERVAL: Duration = Duration::from_millis(20);
/// A trigger that a fault has failed is repeated after each of these delays, as a client would repeat it.
const TRIGGER_RETRY_DELAYS_MS: [u64; 6] = [0, 100, 200, 400, 800, 1_600];

pub struct Executor {
    pub clock: Clock,
    pub producer: Arc<Producer>,
    pub correlator: Arc<Correlator>,
    pub faults: Arc<FaultInjector>,
    router: Arc<RequestRouter>,
    observations: ObservationSender,
    listener: ListenerControl,
    scopes: Mutex<Scopes>,
}

#[derive(Clone, Copy, PartialEq)]
enum PollingEnd {
    FinalStatus,
    Cancellation,
}

/// The variables that subscribe and trigger steps have captured.
#[derive(Default)]
struct Scopes {
    subscriptions: HashMap<SubscriptionId, Scope>,
    deliveries: HashMap<DeliveryId, Scope>,
    /// The subscription that was rotated last, and its new secret, which may be that of every subscription.
    rotation: Option<(SubscriptionId, String)>,
}

impl Executor {
    pub(super) fn new(
        producer: Arc<Producer>,
        correlator: Arc<Correlator>,
        router: Arc<RequestRouter>,
        observations: ObservationSender,
        listener: ListenerControl,
    ) -> Self {
        let faults = Arc::new(FaultInjector::new(producer.clone(), router.clone(), observations.clone()));
        let (clock, scopes) = (observations.clock.clone(), Mutex::default());
        Self { clock, producer, correlator, faults, router, observations, listener, scopes }
    }

    pub fn get_subscription_scope(&self, subscription: SubscriptionId) -> Option<Scope> {
        self.lock_scopes().subscriptions.get(&subscription).cloned()
    }

    /// The scope of the delivery's latest successful trigger.
    pub fn get_delivery_scope(&self, delivery: DeliveryId) -> Option<Scope> {
        self.lock_scopes().deliveries.get(&delivery).cloned()
    }

    /// Runs the trigger steps once, in a subscription's `scope`.
    pub async fn run_trigger(&self, delivery: DeliveryId, scope: &Scope, text: &str) -> TriggerResult {
        self.producer.trigger(scope, self.build_event(delivery, text)).await
    }

    fn build_event(&self, delivery: DeliveryId, text: &str) -> EventVariables {
        let (marker, url) =
            (self.correlator.markers.format_marker(delivery), self.correlator.build_delivery_url(delivery));
        EventVariables { marker, text: text.to_owned(), url }
    }

    pub async fn fetch_status(&self, scope: &Scope) -> StatusSample {
        let requested_at = self.clock.now();
        let (status, value) = self.producer.get_status(scope).await;
        StatusSample { requested_at, responded_at: self.clock.now(), status, value }
    }

    /// Analyzes `request` with the secret of its `subscription`, and redacts it.
    pub(super) fn analyze_request(&self, subscription: SubscriptionId, request: &RawRequest) -> Request {
        let scope = self.get_subscription_scope(subscription);
        let endpoint_id = scope.as_ref().and_then(|scope| self.producer.get_endpoint_id(scope));
        let context = AnalysisContext {
            secret: scope.as_ref().and_then(Scope::secret),
            endpoint_id: endpoint_id.as_deref(),
            origin: self.correlator.get_origin(request),
            marker_prefix: self.correlator.markers.prefix(),
            overrides: &self.producer.target().overrides,
            redactor: &self.producer.redactor(),
        };
        let analyzed = Request::analyze(request, context);
        let is_unverified = analyzed.signature_status.verified_signatures().is_empty();
        let rotation =
            self.lock_scopes().rotation.clone().filter(|(rotated, _)| *rotated == subscription || is_unverified);
        rotation.and_then(|(_, secret)| Request::analyze_with_new_secret(request, context, &secret)).unwrap_or(analyzed)
    }

    pub(super) async fn run_probe(
        self: Arc<Self>,
        delivery: DeliveryId,
        subscription: SubscriptionId,
        has_edge_case_text: bool,
    ) {
        if self.get_subscription_scope(subscription).is_none()
            && let Err(error) = self.subscribe(subscription, subscription, false).await
        {
            let update = DeliveryUpdate::TriggerEnded { at: self.clock.now(), error: Some(error), exit: None };
            return self.observations.send_update(delivery, update);
        }
        let text = if has_edge_case_text { EDGE_CASE_TEXT } else { ORDINARY_TEXT };
        if let Some(result) = self.trigger_delivery(delivery, subscription, text, 1).await {
            self.poll_status(delivery, result.scope, PollingEnd::FinalStatus).await;
        }
    }

    pub(super) async fn run_action(self: Arc<Self>, action: ActionId, operation: Operation) {
        let inhibitor = self.clock.inhibit_jumps();
        // A `delivers` command runs until its delivery ends, and polling until it is cancelled. No workflow waits for that.
        let is_detached = match &operation {
            Operation::Trigger { repeat_count: 1, copies, .. } => {
                copies.is_empty() && self.producer.target().is_command_producer()
            }
            Operation::PollStatus(_) | Operation::WatchStatus(_) => true,
            _ => false,
        };
        let report_end = |error| {
            self.observations.send(Observation::ActionEnded { action, at: self.clock.now(), error });
            drop(inhibitor);
        };
        if is_detached {
            report_end(None);
            let _ = self.perform_operation(operation).await;
        } else {
            report_end(self.perform_operation(operation).await.err());
        }
    }

    pub(super) async fn perform_operation(&self, operation: Operation) -> Result<(), String> {
        let get_scope = |subscription| self.get_subscription_scope(subscription).unwrap_or_default();
        let mark_started =
            |delivery| self.observations.send_update(delivery, DeliveryUpdate::TriggerStarted(self.clock.now()));
        let result = match operation {
            Operation::Subscribe { subscription, topic, granted_rate, is_ordered, url_variant } => {
                url_variant.into_iter().for_each(|variant| self.correlator.set_url_variant(subscription, variant));
                granted_rate.inspect(|rate| self.router.grant_rate(subscription, *rate));
                return self.subscribe(subscription, topic, is_ordered).await;
            }
            Operation::Unsubscribe(subscription) => self.producer.unsubscribe(&get_scope(subscription)).await,
            Operation::Trigger { deliveries, subscription, repeat_count, copies, text } => {
                let text = &text.map_or(ORDINARY_TEXT.to_owned(), TextVariant::build_text);
                copies.into_iter().for_each(mark_started);
                let triggers = stream::iter(deliveries)
                    .map(|delivery| self.trigger_delivery(delivery, subscription, text, repeat_count));
                let results: Vec<_> = triggers.buffer_unordered(MAX_CONCURRENT_TRIGGERS).collect().await;
                // A producer may reject part of a burst, so the action fails only if every trigger does.
                results.into_iter().flatten().map(|result| result.outcome).reduce(Result::or).unwrap_or(Ok(()))
            }
            Operation::RollBack { delivery, subscription } => {
                mark_started(delivery);
                let event = self.build_event(delivery, ORDINARY_TEXT);
                self.producer.roll_back(&get_scope(subscription), event).await.map(|failure| {
                    let error = failure.map(|failure| failure.to_string());
                    self.observations.send_update(delivery, DeliveryUpdate::RolledBack { error });
                })
            }
            Operation::Rotate(subscription) => {
                let mut scope = get_scope(subscription);
                self.producer.rotate_secret(&mut scope).await.map(|new_secret| {
                    let mut scopes = self.lock_scopes();
                    scopes.subscriptions.insert(subscription, scope);
                    scopes.rotation = Some((subscription, new_secret));
                })
            }
            Operation::Recover(deliveries) => {
                deliveries.into_iter().for_each(|delivery| self.router.recover_delivery(delivery));
                Ok(())
            }
            Operation::Repeat { delivery, subscription } => {
                self.run_trigger(delivery, &get_scope(subscription), ORDINARY_TEXT).await.outcome
            }
            Operation::Replay { original, replayed } => {
                mark_started(replayed);
                let scope = self.get_delivery_scope(original).ok_or("the event's trigger has not succeeded")?;
                self.producer.replay(&scope).await
            }
            Operation::TriggerTraced { delivery, subscription } => {
                mark_started(delivery);
                let result = self.repeat_failed_trigger(delivery, &get_scope(subscription)).await;
                self.record_trigger_result(delivery, &result);
                result.outcome
            }
            Operation::EndFault => {
                self.faults.end_fault().await;
                Ok(())
            }
            Operation::EndTrace => {
                self.faults.end_trace().await;
                Ok(())
            }
            Operation::RestartWorkers => return self.faults.restart_workers().await,
            Operation::PollStatus(delivery) | Operation::WatchStatus(delivery) => {
                let is_watch = matches!(operation, Operation::WatchStatus(_));
                if let Some(scope) = self.get_delivery_scope(delivery) {
                    self.poll_status(
                        delivery,
                        scope,
                        if is_watch { PollingEnd::Cancellation } else { PollingEnd::FinalStatus },
                    )
                    .await;
                }
                Ok(())
            }
            Operation::SetPortOpen(is_open) => {
                return self.listener.set_open(is_open).await.map_err(|error| format!("cannot listen again: {error}"));
            }
            Operation::SetCertificate(defect) => {
                return self
                    .listener
                    .set_certificate(defect)
                    .await
                    .map_err(|error| format!("cannot replace the certificate: {error}"));
            }
            Operation::SetKeepAlive(keeps_alive) => {
                self.router.set_keep_alive(keeps_alive);
                // A later fault must not strike a connection that was left open.
                self.listener.close_idle_connections().await;
                Ok(())
            }
            Operation::CloseIdleConnections => {
                self.listener.close_idle_connections().await;
                Ok(())
            }
            Operation::CountConnections(delay) => {
                self.clock.sleep(delay).await;
                self.observations.send_record(ObservationKind::OpenConnections(self.listener.count_open_connections()));
                Ok(())
            }
            Operation::RestartSender(mode) => return self.faults.restart_sender(mode).await.1,
            Operation::RestartExited => return self.faults.restart_all_exited().await,
            Operation::RepeatSetup => self.producer.run_setup().await,
            Operation::Complete(result) => return result,
        };
        result.map_err(|error| error.to_string())
    }

    pub(super) async fn subscribe(
        &self,
        subscription: SubscriptionId,
        topic: SubscriptionId,
        is_ordered: bool,
    ) -> Result<(), String> {
        let (url, topic) =
            (self.correlator.build_subscription_url(subscription), self.correlator.markers.format_topic(topic));
        let scope = self
            .producer
            .subscribe(SubscriptionVariables { url: &url, topic: &topic, is_ordered })
            .await
            .map_err(|error| error.to_string())?;
        self.lock_scopes().subscriptions.insert(subscription, scope);
        Ok(())
    }

    /// Runs the trigger `repeat_count` times at once, and records the most successful result.
    async fn trigger_delivery(
        &self,
        delivery: DeliveryId,
        subscription: SubscriptionId,
        text: &str,
        repeat_count: usize,
    ) -> Option<TriggerResult> {
        let scope = self.get_subscription_scope(subscription).unwrap_or_default();
        self.observations.send_update(delivery, DeliveryUpdate::TriggerStarted(self.clock.now()));
        let mut event = self.build_event(delivery, text);
        event.url = self.correlator.apply_url_variant(subscription, event.url);
        let results = join_all((0..repeat_count).map(|_| self.producer.trigger(&scope, event.clone()))).await;
        let result = results.into_iter().min_by_key(|result| result.outcome.is_err())?;
        self.record_trigger_result(delivery, &result);
        Some(result)
    }

    async fn repeat_failed_trigger(&self, delivery: DeliveryId, scope: &Scope) -> TriggerResult {
        self.faults.wait_for_downtime_end().await;
        let mut result = self.run_trigger(delivery, scope, ORDINARY_TEXT).await;
        self.faults.record_trigger_end();
        for delay in TRIGGER_RETRY_DELAYS_MS {
            if result.outcome.is_ok() || !self.producer.target().guarantees.idempotent_ingest {
                break;
            }
            self.clock.sleep(Duration::from_millis(delay)).await;
            self.faults.wait_for_downtime_end().await;
            result = self.run_trigger(delivery, scope, ORDINARY_TEXT).await;
        }
        result
    }

    fn record_trigger_result(&self, delivery: DeliveryId, result: &TriggerResult) {
        if result.outcome.is_ok() {
            self.lock_scopes().deliveries.insert(delivery, result.scope.clone());
        }
        let at = self.clock.now();
        let (error, exit) = (result.describe_failure(), result.exit.map(|code| CommandExit { at, code }));
        self.observations.send_update(delivery, DeliveryUpdate::TriggerEnded { at, error, exit });
    }

    /// Reads the status soon after each attempt, then at growing intervals.
    async fn poll_status(&self, delivery: DeliveryId, scope: Scope, end: PollingEnd) {
        let signals = self.router.watch_delivery(delivery).filter(|_| self.producer.target().has_status());
        let Some((cancellation, mut last_attempt_end)) = signals else { return };
        let (started_at, mut is_final) = (self.clock.now(), false);
        let polling = async {
            loop {
                let idle_period = self.clock.now() - last_attempt_end.borrow_and_update().unwrap_or(started_at);
                // A status step takes real time, of which a warped run has little.
                let interval = (idle_period / if self.clock.is_warped() { 1 } else { 4 }).max(MIN_STATUS_INTERVAL);
                tokio::select! {
                    Ok(()) = last_attempt_end.changed() => self.clock.sleep(MIN_STATUS_INTERVAL).await,
                    () = self.clock.sleep(interval), if !is_final => {}
                    else => return,
                }
                let sample = self.fetch_status(&scope).await;
                is_final = end == PollingEnd::FinalStatus
                    && sample.status.is_final()
                    && !last_attempt_end.has_changed().unwrap_or(false);
                self.observations.send_quietly(Observation::Delivery(delivery, DeliveryUpdate::Status(sample)));
            }
        };
        cancellation.run_until_cancelled(polling).await;
    }

    fn lock_scopes(&self) -> MutexGuard<'_, Scopes> {
        self.scopes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
