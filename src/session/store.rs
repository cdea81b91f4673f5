//! The only writer of the history. It turns commands into tasks, records observations, and does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use hookproof_checks::history::{
    ActionRecord, Attempt, AttemptEndReason, Attribution, Coupling, DatabaseHistory, Delivery, DeliveryId, Handshake,
    History, InvalidationReason, RejectedRequest, RunConfig, StatusSample, WarpStatus, Workflow, WorkflowId,
};
use hookproof_checks::request::{Protocol, RawRequest, Request};
use hookproof_checks::scenario::{Action, Scenario, ScenarioKind, Script, ScriptedResponse, SubscriptionVariant};
use hookproof_checks::time::{RunInstant, TimeRange};

use super::command::{ActionId, Command, Operation, SubscriptionId, Task};
use super::markers::Markers;
use super::observation::{DeliveryUpdate, Observation};
use super::subscription_table::{SubscriptionPolicy, SubscriptionTable};
use crate::producer::StopMode;

const MAX_STORED_REJECTIONS: usize = 100;
/// Of each kind, so that a client in a tight loop can't displace the others.
const MAX_STORED_OBSERVATIONS: usize = 200;
const MAX_STORED_HANDSHAKES: usize = 8;
const MAX_STORED_STATUS_SAMPLES: usize = 100;
const MAX_STORED_UNMARKED_REQUESTS: usize = 3;
/// How long after a restart the receiver may still be reading the connections of the killed process.
const KILL_CLOSE_DELAY: Duration = Duration::from_secs(1);

pub struct DeliveryStore {
    history: History,
    markers: Markers,
    triggers: HashMap<DeliveryId, TriggerState>,
    subscriptions: SubscriptionTable,
    unmatched: UnmatchedRequests,
    /// The first delivery's GET requests are held back here until it is known that they are no pings.
    possible_pings: Option<Vec<DeliveryUpdate>>,
    last_kill: Option<(RunInstant, Option<RunInstant>)>,
    tasks: Vec<Task>,
}

/// What a live run knows of a delivery's trigger, and no check needs.
#[derive(Clone, Debug)]
pub struct TriggerState {
    pub subscription: SubscriptionId,
    pub has_started: bool,
    pub ended_at: Option<RunInstant>,
    pub error: Option<String>,
    /// The event arrived at a subscription other than its own.
    pub is_misrouted: bool,
    /// Its script no longer applies, as it gets 200.
    has_recovered: bool,
}

/// What reached the receiver without being an attempt. It explains a run in which no delivery arrived.
#[derive(Default)]
pub struct UnmatchedRequests {
    pub connection_count: usize,
    pub filtered_count: usize,
    pub unmarked_count: usize,
    pub unmarked_samples: Vec<String>,
}

impl DeliveryStore {
    pub fn new(config: RunConfig, policy: SubscriptionPolicy) -> Self {
        Self {
            history: History { config, ..History::default() },
            markers: Markers::default(),
            triggers: HashMap::new(),
            subscriptions: SubscriptionTable::new(policy),
            unmatched: UnmatchedRequests::default(),
            possible_pings: Some(Vec::new()),
            last_kill: None,
            tasks: Vec::new(),
        }
    }

    pub(super) fn with_database(mut self, has_database: bool) -> Self {
        self.history.database = has_database.then(DatabaseHistory::default);
        self
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn into_history(self) -> History {
        self.history
    }

    pub(super) fn markers(&self) -> &Markers {
        &self.markers
    }

    pub(super) fn get_subscriptions_mut(&mut self) -> &mut SubscriptionTable {
        &mut self.subscriptions
    }

    pub(super) fn unmatched(&self) -> &UnmatchedRequests {
        &self.unmatched
    }

    pub fn get_trigger(&self, delivery: DeliveryId) -> Option<&TriggerState> {
        self.triggers.get(&delivery)
    }

    pub(super) fn list_subscription_deliveries(&self, subscription: SubscriptionId) -> &[DeliveryId] {
        self.subscriptions.list_deliveries(subscription)
    }

    pub fn is_known_to_producer(&self, subscription: SubscriptionId) -> bool {
        self.subscriptions.is_known_to_producer(subscription)
    }

    /// Extends the observed period to `now`.
    pub fn advance_to(&mut self, now: RunInstant, stalls: Vec<TimeRange>, warp: Option<WarpStatus>) {
        stalls.into_iter().for_each(|stall| self.history.stalls.push(stall));
        (self.history.observed_until, self.history.warp) = (now, warp);
    }

    pub(super) fn set_undecoded_connection_count(&mut self, count: usize) {
        self.history.database.iter_mut().for_each(|database| database.undecoded_connection_count = count);
    }

    /// Ends every probe and workflow, so that the run can go on after a process has exited.
    pub(super) fn resume_after_exit(&mut self) -> Vec<Task> {
        self.history.config.restarts_exited_processes = true;
        let running = self.history.iter_workflows().filter(|(_, workflow)| workflow.ended_at.is_none());
        Vec::from_iter(running.map(|(id, _)| id)).into_iter().for_each(|workflow| self.end_workflow(workflow));
        (0..self.history.deliveries.len()).for_each(|index| self.cancel_delivery(DeliveryId(index), None));
        std::mem::take(&mut self.tasks)
    }

    /// Appends a delivery that was recorded elsewhere, as evidence.
    pub fn import_delivery(&mut self, delivery: Delivery) {
        self.history.deliveries.push(delivery);
    }

    /// Records `command`, and returns the tasks that carry it out.
    pub fn apply_command(&mut self, command: Command) -> Vec<Task> {
        let now = self.history.observed_until;
        match command {
            Command::Trigger(scenario) => {
                let subscription = self.subscriptions.choose_for_probe(&scenario, &self.history);
                return self.apply_command(Command::TriggerAt(scenario, subscription));
            }
            Command::TriggerAt(scenario, subscription) => {
                let has_edge_case_text = scenario.kind == ScenarioKind::EdgeCaseText;
                let delivery = self.add_delivery(scenario, subscription, None, None);
                self.tasks.push(Task::Probe { delivery, subscription, has_edge_case_text });
            }
            Command::RecordSubscriptionCache(cache) => self.history.subscription_cache = Some(cache),
            Command::Cancel(delivery, reason) => self.cancel_delivery(delivery, reason),
            Command::RecordCoupling(coupling) => self.history.coupling = self.history.coupling.max(coupling),
            Command::StartWorkflow(name, class) => self.history.workflows.push(Workflow::new(name, class, now)),
            Command::Execute(workflow, action) => self.add_action(workflow, action),
            Command::EndWorkflow(workflow) => self.end_workflow(workflow),
            Command::SupersedeWorkflow(workflow) => {
                self.end_workflow(workflow);
                self.history.workflows[workflow.0].is_superseded = true;
            }
        }
        std::mem::take(&mut self.tasks)
    }

    /// Records `observation`, and returns the tasks that follow from it.
    pub fn record_observation(&mut self, observation: Observation, analyze: &RequestAnalyzer<'_>) -> Vec<Task> {
        match observation {
            Observation::Delivery(delivery, update) => self.record_update(delivery, update, analyze),
            Observation::Connected => self.unmatched.connection_count += 1,
            Observation::FilteredRequest => self.unmatched.filtered_count += 1,
            Observation::UnmarkedRequest(description) => {
                self.unmatched.unmarked_count += 1;
                self.unmatched.unmarked_samples.push(description);
                self.unmatched.unmarked_samples.truncate(MAX_STORED_UNMARKED_REQUESTS);
            }
            Observation::PartialRequest(event) => event.apply_to(&mut self.history.partial_requests),
            // A request that hookproof's own kill cut off hides no attempt, and is not the producer's fault.
            Observation::RejectedRequest { at, error, .. }
                if error.is_closed_by_sender() && self.is_during_kill(at) => {}
            Observation::RejectedRequest { at, error, delivery, subscription } => {
                // Only the producer knows this run's markers and topics.
                let violation = error.get_violation().filter(|_| delivery.is_some() || subscription.is_some());
                let delivery = delivery.or_else(|| self.find_only_delivery(subscription?));
                let attribution = violation.map(|violation| Attribution { violation, delivery });
                self.record_rejection(RejectedRequest { at, reason: error.to_string(), attribution });
            }
            Observation::UnreadableRequest(at) => {
                let reason = "its body is binary, and no marker was found in it".into();
                self.record_rejection(RejectedRequest { at, reason, attribution: None });
            }
            Observation::FollowUpMessagesDetected => self.invalidate_possible_follow_ups(),
            Observation::Handshake { at, request, granted_rate } => {
                let similar = self.history.handshakes.iter().filter(|stored| stored.granted_rate == granted_rate);
                if similar.count() < MAX_STORED_HANDSHAKES {
                    let request = analyze(SubscriptionId::FIRST, &request);
                    self.history.handshakes.push(Handshake { at, request, granted_rate });
                }
            }
            Observation::ActionEnded { action, at, error } => {
                let record = &mut self.history.workflows[action.workflow.0].actions[action.index];
                (record.ended_at, record.error) = (Some(at), error);
            }
            Observation::Statement(Some(delivery), record) => {
                self.history.deliveries[delivery.0].statements.push(record)
            }
            Observation::Statement(None, record) => {
                self.history.database.get_or_insert_default().idle_statements.push(record);
            }
            Observation::ProcessExited(restart) => self.history.restarts.push(restart),
            Observation::ProducerKilled(at) => self.record_kill(at),
            Observation::ProducerRestarted(at) => {
                self.last_kill = self.last_kill.map(|(kill, _)| (kill, Some(at)));
                if !self.history.config.guarantees.durable {
                    self.subscriptions.forget_canary_subscription();
                }
            }
            Observation::Record(record) => {
                let similar = self.history.observations.iter().filter(|stored| stored.kind == record.kind);
                if similar.count() < MAX_STORED_OBSERVATIONS {
                    self.history.observations.push(record);
                }
            }
        }
        std::mem::take(&mut self.tasks)
    }

    /// When the first request that may be a ping arrived.
    pub(super) fn get_first_possible_ping(&self) -> Option<RunInstant> {
        self.possible_pings.iter().flatten().find_map(|update| match update {
            DeliveryUpdate::Attempt { arrived_at, .. } => Some(*arrived_at),
            _ => None,
        })
    }

    /// Records the requests that were held back as attempts, because no other request followed them.
    pub(super) fn accept_possible_pings(&mut self, analyze: &RequestAnalyzer<'_>) {
        for update in self.possible_pings.take().into_iter().flatten() {
            self.record_update(DeliveryId::FIRST, update, analyze);
        }
    }

    fn find_only_delivery(&self, subscription: SubscriptionId) -> Option<DeliveryId> {
        match *self.subscriptions.list_deliveries(subscription) {
            [only] if !self.history.is_broadcast => Some(only),
            _ => None,
        }
    }

    /// With `original`, the new delivery is another one of that delivery's event.
    fn add_delivery(
        &mut self,
        scenario: Scenario,
        subscription: SubscriptionId,
        label: Option<String>,
        original: Option<DeliveryId>,
    ) -> DeliveryId {
        let delivery = self.history.get_next_delivery_id();
        let marker = self.markers.format_marker(original.unwrap_or(delivery));
        let invalidation = (scenario.kind == ScenarioKind::Control).then_some(InvalidationReason::Calibration);
        let record = Delivery::new(scenario.clone(), marker, self.history.observed_until);
        let has_url_variant = self.subscriptions.has_url_variant(subscription);
        self.history.deliveries.push(Delivery { label, invalidation, has_url_variant, ..record });
        self.subscriptions.add_delivery(subscription, delivery);
        let trigger = TriggerState {
            subscription,
            has_started: false,
            ended_at: None,
            error: None,
            is_misrouted: false,
            has_recovered: false,
        };
        self.triggers.insert(delivery, trigger);
        self.tasks.push(Task::Register { delivery, scenario, subscription, original });
        delivery
    }

    fn cancel_delivery(&mut self, delivery: DeliveryId, reason: Option<InvalidationReason>) {
        let record = &mut self.history.deliveries[delivery.0];
        record.cancelled_at.get_or_insert(self.history.observed_until);
        record.invalidation = record.invalidation.take().or(reason);
        self.tasks.push(Task::Cancel(delivery));
    }

    fn end_workflow(&mut self, workflow: WorkflowId) {
        let record = &mut self.history.workflows[workflow.0];
        record.ended_at.get_or_insert(self.history.observed_until);
        let deliveries: Vec<_> = record.actions.iter().flat_map(|action| action.deliveries.clone()).collect();
        if record.actions.iter().any(|record| matches!(record.action, Action::Trace { .. })) {
            self.tasks.push(Task::CancelTrace);
        }
        let last_change = record.actions.iter().rev().find_map(|record| match record.action {
            Action::ClosePort => Some(Some(Operation::SetPortOpen(true))),
            Action::SetCertificate(Some(_)) => Some(Some(Operation::SetCertificate(None))),
            Action::KeepConnectionsAlive => Some(Some(Operation::SetKeepAlive(false))),
            Action::OpenPort | Action::SetCertificate(None) => Some(None),
            _ => None,
        });
        self.tasks.extend(last_change.flatten().map(Task::Restore));
        deliveries.into_iter().for_each(|delivery| self.cancel_delivery(delivery, None));
    }

    fn add_action(&mut self, workflow: WorkflowId, action: Action) {
        let first_new_index = self.history.deliveries.len();
        let operation = self.resolve_action(workflow, &action);
        let operation = operation.unwrap_or(Operation::Complete(Err("its subscription was never created".into())));
        let deliveries = (first_new_index..self.history.deliveries.len()).map(DeliveryId).collect();
        let (started_at, actions) = (self.history.observed_until, &mut self.history.workflows[workflow.0].actions);
        self.tasks.push(Task::Action(ActionId { workflow, index: actions.len() }, operation));
        actions.push(ActionRecord { action, started_at, ended_at: None, error: None, deliveries });
    }

    /// Adds the subscriptions and deliveries that `action` creates.
    fn resolve_action(&mut self, workflow: WorkflowId, action: &Action) -> Option<Operation> {
        let add_delivery = |store: &mut Self, label: &str, subscription, script: &Script, original| {
            store.add_delivery(Scenario::for_workflow(script.clone()), subscription, Some(label.to_owned()), original)
        };
        let always_ok = Script::repeat(ScriptedResponse::OK);
        Some(match action {
            Action::Subscribe { name, shares_topic_with, granted_rate } => {
                let subscription = self.subscriptions.add_named(workflow, name, false);
                let topic = self.subscriptions.find_named(workflow, shares_topic_with.as_ref().unwrap_or(name))?;
                Operation::Subscribe {
                    subscription,
                    topic,
                    granted_rate: *granted_rate,
                    is_ordered: false,
                    url_variant: None,
                }
            }
            Action::SubscribeVariant { name, variant } => {
                let (is_ordered, url_variant) = match variant {
                    SubscriptionVariant::Ordered => (true, None),
                    SubscriptionVariant::Url(url) => (false, Some(url.clone())),
                };
                let subscription = self.subscriptions.add_named(workflow, name, url_variant.is_some());
                Operation::Subscribe { subscription, topic: subscription, granted_rate: None, is_ordered, url_variant }
            }
            Action::Unsubscribe { name } => Operation::Unsubscribe(self.subscriptions.find_named(workflow, name)?),
            Action::Send { label, recipient, script, count } => {
                let subscription = self.subscriptions.find_named(workflow, recipient)?;
                let deliveries = (0..*count).map(|_| add_delivery(self, label, subscription, script, None)).collect();
                Operation::Trigger { deliveries, subscription, repeat_count: 1, copies: Vec::new(), text: None }
            }
            &Action::SendText { ref recipient, text } => {
                let subscription = self.subscriptions.find_named(workflow, recipient)?;
                let deliveries = vec![add_delivery(self, &text.to_string(), subscription, &always_ok, None)];
                Operation::Trigger { deliveries, subscription, repeat_count: 1, copies: Vec::new(), text: Some(text) }
            }
            Action::RollBack { recipient } => {
                let subscription = self.subscriptions.find_named(workflow, recipient)?;
                Operation::RollBack {
                    delivery: add_delivery(self, "rolled back", subscription, &always_ok, None),
                    subscription,
                }
            }
            Action::Rotate { name } => Operation::Rotate(self.subscriptions.find_named(workflow, name)?),
            Action::Recover { name } => {
                let subscription = self.subscriptions.find_named(workflow, name)?;
                let triggers = self.triggers.values_mut().filter(|trigger| trigger.subscription == subscription);
                triggers.for_each(|trigger| trigger.has_recovered = true);
                Operation::Recover(self.subscriptions.list_deliveries(subscription).to_vec())
            }
            Action::Race { label, recipient } => {
                let subscription = self.subscriptions.find_named(workflow, recipient)?;
                let deliveries = vec![add_delivery(self, label, subscription, &always_ok, None)];
                Operation::Trigger { deliveries, subscription, repeat_count: 2, copies: Vec::new(), text: None }
            }
            Action::FanOut { label, recipients } => {
                let mut deliveries = Vec::new();
                for (name, script) in recipients {
                    let (subscription, original) =
                        (self.subscriptions.find_named(workflow, name)?, deliveries.first().copied());
                    deliveries.push(add_delivery(self, &format!("{label} at {name}"), subscription, script, original));
                }
                let subscription = self.get_trigger(*deliveries.first()?)?.subscription;
                let copies = deliveries.split_off(1);
                Operation::Trigger { deliveries, subscription, repeat_count: 1, copies, text: None }
            }
            &Action::Repeat(delivery) => {
                Operation::Repeat { delivery, subscription: self.get_trigger(delivery)?.subscription }
            }
            &Action::Replay(original) => {
                let subscription = self.get_trigger(original)?.subscription;
                self.cancel_delivery(original, None);
                Operation::Replay {
                    original,
                    replayed: add_delivery(self, "replayed", subscription, &always_ok, Some(original)),
                }
            }
            &Action::PollStatus(delivery) => Operation::PollStatus(delivery),
            &Action::Cancel(delivery) => {
                self.cancel_delivery(delivery, None);
                Operation::Complete(Ok(()))
            }
            Action::ClosePort => Operation::SetPortOpen(false),
            Action::OpenPort => Operation::SetPortOpen(true),
            &Action::SetCertificate(defect) => Operation::SetCertificate(defect),
            Action::KeepConnectionsAlive => Operation::SetKeepAlive(true),
            Action::CloseIdleConnections => Operation::CloseIdleConnections,
            Action::CountConnections { delay, .. } => Operation::CountConnections(delay.0),
            Action::Crash { .. } => Operation::RestartSender(StopMode::Kill),
            Action::Shutdown => Operation::RestartSender(StopMode::Terminate),
            Action::RestartExited { .. } => Operation::RestartExited,
            Action::RepeatSetup => Operation::RepeatSetup,
            Action::Trace { label, recipient, script, fault } => {
                let subscription = self.subscriptions.find_named(workflow, recipient)?;
                let delivery = add_delivery(self, label, subscription, script, None);
                self.tasks.push(Task::StartTrace(Some(delivery), *fault));
                Operation::TriggerTraced { delivery, subscription }
            }
            Action::TraceIdlePeriod => {
                self.tasks.push(Task::StartTrace(None, None));
                Operation::Complete(Ok(()))
            }
            Action::EndFault(_) => Operation::EndFault,
            Action::EndTrace(_) => Operation::EndTrace,
            Action::Restart { .. } => Operation::RestartWorkers,
            &Action::WatchStatus(delivery) => Operation::WatchStatus(delivery),
        })
    }

    fn record_update(&mut self, id: DeliveryId, update: DeliveryUpdate, analyze: &RequestAnalyzer<'_>) {
        let Some(update) = self.hold_back_possible_ping(id, update) else { return };
        let (Some(delivery), Some(trigger)) = (self.history.deliveries.get_mut(id.0), self.triggers.get_mut(&id))
        else {
            return;
        };
        let is_active = delivery.cancelled_at.is_none();
        match update {
            DeliveryUpdate::TriggerStarted(at) => (delivery.triggered_at, trigger.has_started) = (at, true),
            DeliveryUpdate::TriggerEnded { at, error, exit } => {
                if delivery.is_in_workflow() && exit.is_none() && delivery.attempts.is_empty() {
                    delivery.invalidation = error.clone().map(InvalidationReason::StepFailed);
                }
                (trigger.ended_at, trigger.error, delivery.exit) = (Some(at), error, exit.filter(|_| is_active));
            }
            DeliveryUpdate::Attempt { arrived_at, response, request, is_batched } if is_active => {
                if is_batched && !delivery.is_in_workflow() {
                    self.history.coupling = Coupling::Batches;
                }
                let request = request.map(|request| Box::new(analyze(trigger.subscription, &request)));
                let attempt = Attempt { arrived_at, response, end: None, request };
                if trigger.has_recovered { delivery.record_attempt(attempt) } else { record_attempt(delivery, attempt) }
            }
            DeliveryUpdate::Attempt { arrived_at: at, .. } | DeliveryUpdate::Drained(at) => {
                delivery.drained_at.get_or_insert(at);
            }
            DeliveryUpdate::AttemptEnded(index, end) => {
                let is_latest = index + 1 == delivery.count_attempts();
                let attempt = if is_latest { delivery.attempts.last_mut() } else { delivery.attempts.get_mut(index) };
                if let Some(attempt) = attempt.filter(|attempt| attempt.arrived_at <= end.at) {
                    attempt.end.get_or_insert(end);
                }
                if end.reason == AttemptEndReason::SharedConnection {
                    delivery.invalidation.get_or_insert(InvalidationReason::SharedConnection);
                }
            }
            DeliveryUpdate::RolledBack { error } => delivery.rollback_error = error,
            DeliveryUpdate::Fault(fault) => delivery.fault = Some(fault),
            DeliveryUpdate::FollowUpMessage => delivery.follow_up_count += 1,
            DeliveryUpdate::Misrouted(subscription) => {
                trigger.is_misrouted = true;
                self.history.is_broadcast |=
                    subscription.is_some_and(|id| self.subscriptions.record_misrouted_event(id));
            }
            DeliveryUpdate::Status(sample) if is_active => record_status_change(delivery, sample),
            DeliveryUpdate::Status(_) | DeliveryUpdate::PingsDetected => {}
        }
    }

    fn hold_back_possible_ping(&mut self, delivery: DeliveryId, update: DeliveryUpdate) -> Option<DeliveryUpdate> {
        let Some(held) = self.possible_pings.as_mut().filter(|_| delivery == DeliveryId::FIRST) else {
            return Some(update);
        };
        match &update {
            DeliveryUpdate::Attempt { request: Some(request), .. } if request.may_be_ping() => held.push(update),
            DeliveryUpdate::AttemptEnded(..) => held.push(update),
            DeliveryUpdate::Attempt { .. } | DeliveryUpdate::PingsDetected => {
                self.possible_pings = None;
                return Some(update);
            }
            _ => return Some(update),
        }
        None
    }

    /// The latest is always stored, because it may have been the retry of any earlier attempt.
    fn record_rejection(&mut self, request: RejectedRequest) {
        self.history.rejected_requests.truncate(MAX_STORED_REJECTIONS - 1);
        self.history.rejected_requests.push(request);
    }

    /// A crash action starts at its kill: an attempt that arrives while its process is being found did not survive it.
    fn record_kill(&mut self, at: RunInstant) {
        self.last_kill = Some((at, None));
        let actions = self.history.workflows.iter_mut().filter_map(|workflow| workflow.actions.last_mut());
        for record in actions.filter(|record| {
            matches!(record.action, Action::Crash { .. } | Action::Shutdown) && record.ended_at.is_none()
        }) {
            record.started_at = at;
        }
    }

    fn is_during_kill(&self, at: RunInstant) -> bool {
        self.last_kill.is_some_and(|(killed_at, restarted_at)| {
            let get_delay = |from| self.history.get_unstalled_duration(TimeRange { from, to: at });
            at >= killed_at && restarted_at.is_none_or(|restarted_at| get_delay(restarted_at) <= KILL_CLOSE_DELAY)
        })
    }

    /// Until follow-up messages were detected, any request with a delivery's marker counted as its retry.
    fn invalidate_possible_follow_ups(&mut self) {
        let has_varying_body = |delivery: &Delivery| {
            let first_digest = delivery.get_first_request().map(|first| &first.body_digest);
            delivery.iter_requests().any(|request| Some(&request.body_digest) != first_digest)
        };
        let probes = self.history.iter_deliveries().filter(|(_, delivery)| {
            !delivery.scenario.is_healthy() && !delivery.is_in_workflow() && has_varying_body(delivery)
        });
        for delivery in Vec::from_iter(probes.map(|(id, _)| id)) {
            self.cancel_delivery(delivery, Some(InvalidationReason::FollowUpMessage));
        }
    }
}

/// Analyzes and redacts a request that was sent to a subscription.
pub type RequestAnalyzer<'a> = dyn Fn(SubscriptionId, &RawRequest) -> Request + 'a;

fn record_attempt(delivery: &mut Delivery, attempt: Attempt) {
    // A library may repeat by itself a request that dies on a reused connection. HTTP/2 reuses every connection,
    // and the checks tell such a repetition from a retry by its timing.
    let is_reuse_intended = delivery.attempts.last().is_some_and(|last| last.response.keeps_alive());
    let is_reused = attempt
        .request
        .as_ref()
        .is_some_and(|request| request.is_connection_reused && request.protocol != Some(Protocol::Http2));
    if attempt.response != delivery.scenario.script.get_response(delivery.count_attempts()) {
        delivery.invalidation.get_or_insert(InvalidationReason::Batch);
    } else if is_reused && attempt.response.drops_connection() && !is_reuse_intended {
        delivery.invalidation.get_or_insert(InvalidationReason::ReusedConnection);
    }
    delivery.record_attempt(attempt);
}

fn record_status_change(delivery: &mut Delivery, sample: StatusSample) {
    let last_activity = delivery.attempts.last().map(Attempt::get_last_activity);
    let is_repeated = |last: &StatusSample| last.value == sample.value && Some(last.requested_at) >= last_activity;
    if !delivery.status_samples.last().is_some_and(is_repeated) {
        delivery.status_samples.truncate(MAX_STORED_STATUS_SAMPLES - 1);
        delivery.status_samples.push(sample);
    }
}

#[cfg(test)]
mod tests;
