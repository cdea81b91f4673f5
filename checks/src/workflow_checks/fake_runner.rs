//! A fake runner for unit tests: it executes each action that a check requests, and records attempts at given times.

use crate::check::Check;
use crate::context::Requirement;
use crate::history::{
    ActionRecord, Attempt, AttemptEnd, AttemptEndReason, Delivery, DeliveryId, DeliveryStatus, History,
    InvalidationReason, ObservationKind, ObservationRecord, ProcessId, ProcessRestart, SecondOrigin, StatusSample,
    Workflow,
};
use crate::request::RawRequest;
use crate::request::fixtures::{analyze, analyze_after_rotation, build_post};
use crate::scenario::{Action, Scenario, Script, ScriptedResponse};
use crate::testing::{
    assert_no_finding_if_aborted, assert_verdict, at, build_delivery, build_run, secs, serialize_round_trip,
};
use crate::time::RunInstant;
use crate::verdict::Outcome;

pub const NEW_SECRET: &str = "whsec_bmV3LW5ldy1uZXctbmV3LW5ldy1uZXctbmV3LW5ldy0=";
const START_SECONDS: f64 = 5.0;

pub struct TriggeredEvent {
    pub label: String,
    /// The zero-based index among the workflow's events.
    pub index: usize,
    /// Seconds since the workflow started.
    pub trigger_seconds: f64,
    script: Script,
}

impl TriggeredEvent {
    /// The arrival times for a producer that sends at once, and retries a failure once after `interval` seconds.
    pub fn list_attempts(&self, interval: f64) -> Vec<f64> {
        if self.script.get_response(0).is_success() { vec![0.0] } else { vec![0.0, interval] }
    }
}

type ArrivalSchedule = Box<dyn Fn(&TriggeredEvent) -> Vec<f64>>;
type RequestBuilder = Box<dyn Fn(&TriggeredEvent, usize) -> RawRequest>;
type ObservationSource = Box<dyn Fn(&Action, usize) -> Option<ObservationKind>>;
type ExitPredicate = fn(&str, usize) -> bool;

pub struct FakeRunner {
    pub history: History,
    check: &'static Check,
    schedule: ArrivalSchedule,
    changing_id_label: Option<&'static str>,
    status_after_crash: Option<DeliveryStatus>,
    build_request: Option<RequestBuilder>,
    observe_action: ObservationSource,
    is_failing_action: fn(&Action) -> bool,
    /// It ends the requests that are open.
    aborting_action: Option<Action>,
    /// Whether a process has exited, and whether by SIGKILL.
    exits: (ExitPredicate, bool),
    has_recovered: bool,
    /// The arrival time, delivery index and request of each future attempt.
    scheduled_attempts: Vec<(RunInstant, usize, RawRequest)>,
    event_count: usize,
}

impl FakeRunner {
    /// Simulates a producer that has subscriptions and a `longest_gap` of 5 s, and delivers each event once,
    /// immediately.
    pub fn new(check: &'static Check) -> Self {
        let mut history = build_run([
            build_delivery("200", &[]).with_requests([analyze(&build_post(&[], ""))]),
            build_delivery("500,200", &[1.0]),
        ])
        .observed_to(START_SECONDS)
        .with_max_retry_interval(5.0);
        history.config.can_subscribe = true;
        Self {
            history,
            check,
            schedule: Box::new(|_| vec![0.0]),
            changing_id_label: None,
            status_after_crash: None,
            build_request: None,
            observe_action: Box::new(|_, _| None),
            is_failing_action: |_| false,
            aborting_action: None,
            exits: (|_, _| false, false),
            has_recovered: false,
            scheduled_attempts: Vec::new(),
            event_count: 0,
        }
    }

    /// `schedule` returns the arrival times of an event's attempts, in seconds after its trigger.
    pub fn with_schedule(self, schedule: impl Fn(&TriggeredEvent) -> Vec<f64> + 'static) -> Self {
        Self { schedule: Box::new(schedule), ..self }
    }

    pub fn with_arrivals(mut self, label: &'static str, arrivals: &'static [f64]) -> Self {
        let previous_schedule = self.schedule;
        self.schedule =
            Box::new(
                move |triggered| {
                    if triggered.label.contains(label) { arrivals.to_vec() } else { previous_schedule(triggered) }
                },
            );
        self
    }

    pub fn with_retries(self, interval: f64) -> Self {
        self.with_schedule(move |event| event.list_attempts(interval))
    }

    /// `build_request` gets the event and the index of its attempt.
    pub fn with_requests(mut self, build_request: impl Fn(&TriggeredEvent, usize) -> RawRequest + 'static) -> Self {
        let script = Script::repeat(ScriptedResponse::OK);
        let healthy = TriggeredEvent { label: "healthy".into(), index: 0, trigger_seconds: 0.0, script };
        self.history.deliveries[0].attempts[0].request = Some(Box::new(analyze(&build_request(&healthy, 0))));
        Self { build_request: Some(Box::new(build_request)), ..self }
    }

    /// `observe_action` gets each action, and the number of events before it.
    pub fn with_observations(
        self,
        observe_action: impl Fn(&Action, usize) -> Option<ObservationKind> + 'static,
    ) -> Self {
        Self { observe_action: Box::new(observe_action), ..self }
    }

    pub fn with_failing_action(self, is_failing_action: fn(&Action) -> bool) -> Self {
        Self { is_failing_action, ..self }
    }

    pub fn with_requests_aborted_by(self, action: Action) -> Self {
        Self { aborting_action: Some(action), ..self }
    }

    /// `has_exited` gets the label of each [`Action::RestartExited`], and the number of earlier exits.
    pub fn with_exits(self, has_exited: ExitPredicate, was_killed: bool) -> Self {
        Self { exits: (has_exited, was_killed), ..self }
    }

    pub fn with_second_origin(mut self) -> Self {
        let [first_address, address] = ["127.0.0.1:9000", "127.0.0.2:9001"].map(|text| text.parse().unwrap());
        self.history.config.second_origin = Some(SecondOrigin { address, first_address });
        self
    }

    /// Gives a new id to each attempt of the events whose label contains `label`.
    pub fn with_changing_id(self, label: &'static str) -> Self {
        Self { changing_id_label: Some(label), ..self }
    }

    /// Sets the status that is reported for a delivery that was in flight at a crash.
    pub fn with_status_after_crash(mut self, state: DeliveryStatus) -> Self {
        self.history.config.has_status = true;
        Self { status_after_crash: Some(state), ..self }
    }

    pub fn without_max_retry_interval(mut self) -> Self {
        self.history.config.guarantees.max_retry_interval = None;
        self
    }

    #[track_caller]
    pub fn assert_outcome(mut self, outcome: Outcome, expected_text: &str) -> History {
        loop {
            self.record_due_attempts();
            if outcome == Outcome::Pass {
                assert_no_finding_if_aborted(self.check, &self.history);
            }
            let (requirements, now) = (self.check.get_requirements(&self.history), self.history.observed_until);
            if !requirements.iter().any(|requirement| matches!(requirement, Requirement::Workflow { .. })) {
                break;
            }
            assert!(now < at(900.0), "the workflow did not end within 900 s: {requirements:?}");
            for requirement in requirements {
                match requirement {
                    Requirement::Workflow { name, concurrency_class } if self.history.find_workflow(name).is_none() => {
                        self.history.workflows.push(Workflow::new(name, concurrency_class, now));
                    }
                    Requirement::Action { workflow, action } => self.execute_action(workflow.0, action),
                    _ => {}
                }
            }
            self.history.observed_until = now + secs(0.1);
        }
        assert_verdict(self.check, &self.history, outcome, expected_text);
        // The verdict must not change after the workflow ends.
        let now = self.history.observed_until;
        self.history.workflows.iter_mut().for_each(|workflow| workflow.ended_at = Some(now));
        self.history.deliveries.iter_mut().for_each(|delivery| _ = delivery.cancelled_at.get_or_insert(now));
        let later = History { observed_until: now + secs(500.0), ..self.history.clone() };
        assert_verdict(self.check, &later, outcome, expected_text);
        assert_eq!(self.check.get_verdict(&serialize_round_trip(&later)), self.check.get_verdict(&later));
        self.history
    }

    fn record_due_attempts(&mut self) {
        let now = self.history.observed_until;
        for (arrived_at, index, request) in self.scheduled_attempts.extract_if(.., |(due_at, ..)| *due_at <= now) {
            let delivery = &mut self.history.deliveries[index];
            let scripted = delivery.scenario.script.get_response(delivery.attempts.len());
            let response = if self.has_recovered { ScriptedResponse::OK } else { scripted };
            let request = match self.history.config.can_rotate {
                true => analyze_after_rotation(&request, NEW_SECRET),
                false => analyze(&request),
            };
            delivery.record_attempt(Attempt { arrived_at, response, end: None, request: Some(Box::new(request)) });
        }
        for attempt in self.history.deliveries.iter_mut().flat_map(|delivery| &mut delivery.attempts) {
            let delay = if let ScriptedResponse::Slow(delay) = attempt.response { delay } else { secs(0.0) };
            if attempt.response != ScriptedResponse::Hang && attempt.arrived_at + delay <= now {
                attempt
                    .end
                    .get_or_insert(AttemptEnd { at: attempt.arrived_at + delay, reason: AttemptEndReason::Completed });
            }
        }
    }

    fn execute_action(&mut self, workflow_index: usize, action: Action) {
        let (now, first_index, healthy_script) =
            (self.history.observed_until, self.history.deliveries.len(), Script::repeat(ScriptedResponse::OK));
        if self.history.workflows[workflow_index].actions.iter().any(|record| record.action == action) {
            return;
        }
        let observation = (self.observe_action)(&action, self.event_count);
        self.history.observations.extend(observation.map(|kind| ObservationRecord { at: now, kind }));
        match &action {
            Action::SendText { text, .. } => self.trigger_event(&text.to_string(), &healthy_script, first_index),
            Action::RollBack { .. } => self.trigger_event("rolled back", &healthy_script, first_index),
            Action::Recover { .. } => self.has_recovered = true,
            Action::RestartExited { label } if (self.exits.0)(label, self.history.restarts.len()) => {
                self.history.restarts.push(ProcessRestart { process: ProcessId(0), at: now, was_killed: self.exits.1 });
            }
            Action::Send { label, script, count, .. } => {
                (first_index..first_index + count).for_each(|id| self.trigger_event(label, script, id))
            }
            Action::FanOut { label, recipients: to } => to
                .iter()
                .for_each(|(name, script)| self.trigger_event(&format!("{label} at {name}"), script, first_index)),
            Action::Race { label, .. } => self.trigger_event(label, &healthy_script, first_index),
            Action::Replay(dead_index) => self.trigger_event("replayed", &healthy_script, dead_index.0),
            action if matches!(action, Action::Crash { .. }) || self.aborting_action.as_ref() == Some(action) => {
                for attempt in self.history.deliveries.iter_mut().flat_map(|delivery| &mut delivery.attempts) {
                    attempt.end.get_or_insert(AttemptEnd { at: now, reason: AttemptEndReason::SenderClosed });
                }
            }
            Action::PollStatus(index) => {
                let delivery = &mut self.history.deliveries[index.0];
                let state = self
                    .status_after_crash
                    .filter(|_| delivery.scenario.script.get_response(0) == ScriptedResponse::Hang);
                delivery.status_samples.extend(state.map(|state| StatusSample {
                    requested_at: now,
                    responded_at: now,
                    status: state,
                    value: format!("{state:?}"),
                }));
            }
            _ => {}
        }
        let error = (self.is_failing_action)(&action).then(|| "the step got 422".to_owned());
        if let Some(error) = &error {
            self.scheduled_attempts.retain(|(_, index, _)| *index < first_index);
            for delivery in &mut self.history.deliveries[first_index..] {
                delivery.invalidation = Some(InvalidationReason::StepFailed(error.clone()));
            }
        }
        let deliveries = (first_index..self.history.deliveries.len()).map(DeliveryId).collect();
        self.history.workflows[workflow_index].actions.push(ActionRecord {
            action,
            started_at: now,
            ended_at: Some(now),
            error,
            deliveries,
        });
    }

    fn trigger_event(&mut self, label: &str, script: &Script, event_id: usize) {
        let (now, index) = (self.history.observed_until, self.history.deliveries.len());
        let triggered = TriggeredEvent {
            label: label.into(),
            index: self.event_count,
            trigger_seconds: now.elapsed().as_secs_f64() - START_SECONDS,
            script: script.clone(),
        };
        for (attempt, delay_seconds) in (self.schedule)(&triggered).into_iter().enumerate() {
            let has_changing_id = self.changing_id_label.is_some_and(|pattern| label.contains(pattern));
            let id = if has_changing_id { format!("other_{index}_{attempt}") } else { format!("msg_{event_id}") };
            let request = match &self.build_request {
                Some(build_request) => build_request(&triggered, attempt),
                None => build_post(&[("webhook-id", &id)], "{}"),
            };
            self.scheduled_attempts.push((now + secs(delay_seconds), index, request));
        }
        self.event_count += 1;
        self.history.deliveries.push(Delivery::new(Scenario::for_workflow(script.clone()), "hpmarker".into(), now));
    }
}
