//! Executes a check's actions against a model of an engine, whose reaction to each fault a test chooses.

use crate::check::Check;
use crate::context::Requirement;
use crate::history::{
    ActionRecord, Attempt, AttemptEnd, AttemptEndReason, DatabaseHistory, Delivery, DeliveryId, DeliveryStatus,
    History, InjectedFault, ProcessId, StatementRecord, StatusSample, Workflow,
};
use crate::scenario::{Action, Fault, FaultKind, FaultPosition, Fingerprint, Scenario, Script, StatementKey};
use crate::testing::{
    assert_no_finding_if_aborted, at, build_delivery, build_run, secs, serialize_round_trip, to_human_duration,
};
use crate::time::RunInstant;
use crate::verdict::{Outcome, Verdict};

/// The statements of an event that fails once, each with the number of attempts before it.
pub const LIFE: [(usize, &str); 6] =
    [(0, "INSERT event"), (0, "INSERT delivery"), (0, "claim"), (1, "reschedule"), (1, "claim"), (2, "complete")];

#[derive(Clone, Copy, PartialEq)]
pub enum Reaction {
    /// The event's next attempt arrives after this many seconds.
    Recovers(f64),
    NotReached,
    RejectsTrigger,
    Loses,
    DeadLetters,
    /// Nothing is delivered until a restart.
    Stops,
    Duplicates,
    /// As `Recovers`. When the fault ends, the status becomes this one, and the event may be sent again.
    Overwrites {
        status: DeliveryStatus,
        is_retried: bool,
    },
}

type ReactionRule = Box<dyn FnMut(&str) -> Reaction>;

pub struct FakeEngine {
    pub history: History,
    pub has_competitor: bool,
    /// Returns further statements for the trace with this number, or for the idle period (0).
    pub noise: fn(usize) -> Vec<(usize, &'static str)>,
    /// Gets a point's name, such as `after claim 1` or `before response`.
    react: ReactionRule,
    pub fault_points: Vec<String>,
    last_reaction: Reaction,
    trace_count: usize,
    is_stopped: bool,
    scheduled_attempts: Vec<(RunInstant, DeliveryId)>,
}

impl FakeEngine {
    /// Two processes, with a `longest_gap` of 2 s and a `lease` of 4 s.
    pub fn new(react: impl FnMut(&str) -> Reaction + 'static) -> Self {
        let mut history = build_run([
            build_delivery("200", &[]),
            build_delivery("500,200", &[1.0]),
            build_delivery("500,500,200", &[1.0, 2.0]),
        ])
        .observed_to(5.0)
        .with_max_retry_interval(2.0);
        history.database = Some(DatabaseHistory::default());
        let config = &mut history.config;
        (config.has_process, config.process_names) = (true, vec!["a".into(), "b".into()]);
        (config.guarantees.durable, config.guarantees.lease) = (true, Some(to_human_duration(4.0)));
        Self {
            history,
            has_competitor: true,
            noise: |_| Vec::new(),
            react: Box::new(react),
            fault_points: Vec::new(),
            last_reaction: Reaction::NotReached,
            trace_count: 0,
            is_stopped: false,
            scheduled_attempts: Vec::new(),
        }
    }

    /// Recovers from each fault but the one at `point`.
    pub fn with_defect(point: &'static str, reaction: Reaction) -> Self {
        Self::new(move |name| if name == point { reaction } else { Reaction::Recovers(0.0) })
    }

    /// Returns the verdict, which must not change once the workflows have ended or the history has been saved.
    pub fn run(&mut self, check: &Check) -> Verdict {
        let mut aborted_histories = Vec::new();
        for step_count in 0.. {
            assert!(self.history.observed_until < at(3_000.0), "the check did not end");
            self.record_due_attempts();
            let requirements = check.get_requirements(&self.history);
            self.update_workflows(&requirements);
            if !requirements.iter().any(|requirement| matches!(requirement, Requirement::Workflow { .. })) {
                break;
            }
            aborted_histories.extend((step_count % 20 == 0).then(|| self.history.clone()));
            let mut delay = 0.25;
            for requirement in requirements {
                if let Requirement::Action { workflow, action } = requirement {
                    let record = self.execute_action(action);
                    self.history.workflows[workflow.0].actions.push(record);
                    delay = 0.01;
                }
            }
            self.history.observed_until = self.history.observed_until + secs(delay);
        }
        let verdict = check.get_verdict(&self.history);
        let later = History { observed_until: self.history.observed_until + secs(500.0), ..self.history.clone() };
        assert_eq!(check.get_verdict(&serialize_round_trip(&later)), verdict);
        for history in aborted_histories {
            assert_ne!(check.get_verdict(&history).outcome, Outcome::Pass);
            if !verdict.outcome.is_finding() {
                assert_no_finding_if_aborted(check, &history);
            }
        }
        verdict
    }

    fn update_workflows(&mut self, requirements: &[Requirement]) {
        let now = self.history.observed_until;
        let required = requirements.iter().find_map(|requirement| match *requirement {
            Requirement::Workflow { name, concurrency_class } => Some((name, concurrency_class)),
            _ => None,
        });
        for workflow in &mut self.history.workflows {
            if required.is_none_or(|(name, _)| name != workflow.name) {
                workflow.ended_at.get_or_insert(now);
            }
        }
        if let Some((name, class)) = required.filter(|(name, _)| self.history.find_workflow(name).is_none()) {
            self.history.workflows.push(Workflow::new(name, class, now));
        }
    }

    fn record_due_attempts(&mut self) {
        let now = self.history.observed_until;
        for (arrived_at, id) in self.scheduled_attempts.extract_if(.., |(due_at, _)| *due_at <= now) {
            let event = &mut self.history.deliveries[id.0];
            let response = event.scenario.script.get_response(event.attempts.len());
            let end = Some(AttemptEnd { at: arrived_at, reason: AttemptEndReason::Completed });
            if event.cancelled_at.is_none() {
                event.record_attempt(Attempt { arrived_at, response, end, request: None });
            }
        }
    }

    fn execute_action(&mut self, action: Action) -> ActionRecord {
        let (now, first_index) = (self.history.observed_until, self.history.deliveries.len());
        let mut error = None;
        match &action {
            Action::Send { label, script, .. } => _ = self.trigger_event(label, script, 0, Some(0.0)),
            Action::Trace { label, script, fault: None, .. } => {
                let id = self.trigger_event(label, script, 0, Some(0.0));
                self.trace_count += 1;
                let mut statements = [(self.noise)(self.trace_count), LIFE.to_vec()].concat();
                statements.sort_by_key(|(attempt_count, _)| *attempt_count);
                self.history.deliveries[id.0].statements = build_statements(&statements, now + secs(2.0));
            }
            Action::Trace { label, script, fault: Some(fault), .. } => error = self.inject_fault(label, script, *fault),
            Action::TraceIdlePeriod => {
                self.history.database.get_or_insert_default().idle_statements = build_statements(&(self.noise)(0), now);
            }
            Action::Restart { .. } => self.is_stopped = false,
            Action::Cancel(id) => self.history.deliveries[id.0].cancelled_at = Some(now),
            &Action::PollStatus(id) | &Action::WatchStatus(id) => {
                let status = match self.last_reaction {
                    _ if self.history[id].is_acknowledged() => DeliveryStatus::Delivered,
                    Reaction::DeadLetters => DeliveryStatus::Dead,
                    _ => DeliveryStatus::Pending,
                };
                self.add_status(id, status);
            }
            &Action::EndFault(id) => {
                self.history.deliveries[id.0].fault.as_mut().unwrap().ended_at = Some(now);
                if let Reaction::Overwrites { status, is_retried } = self.last_reaction {
                    self.add_status(id, status);
                    self.scheduled_attempts.extend(is_retried.then_some((now + secs(1.0), id)));
                }
            }
            _ => {}
        }
        let deliveries = (first_index..self.history.deliveries.len()).map(DeliveryId).collect();
        ActionRecord { action, started_at: now, ended_at: Some(now), error, deliveries }
    }

    /// Returns the trigger's error.
    fn inject_fault(&mut self, label: &str, script: &Script, fault: Fault) -> Option<String> {
        let (now, attempt_count) = (self.history.observed_until, fault.point.attempt_count);
        let name = match fault.point.position {
            FaultPosition::BeforeStatement { fingerprint, .. } => {
                format!("before {} {attempt_count}", find_text(fingerprint))
            }
            FaultPosition::AfterStatement { statement: step, .. } => {
                format!("after {} {attempt_count}", find_text(step.key.fingerprint))
            }
            FaultPosition::BeforeResponse => "before response".into(),
            FaultPosition::AfterResponse(_) => "after response".into(),
        };
        self.last_reaction = (self.react)(&name);
        self.fault_points.push(name);
        let delay = match self.last_reaction {
            Reaction::Recovers(seconds) => Some(seconds),
            Reaction::NotReached | Reaction::Duplicates | Reaction::Overwrites { .. } => Some(0.0),
            Reaction::RejectsTrigger | Reaction::Loses | Reaction::DeadLetters | Reaction::Stops => None,
        };
        let id = self.trigger_event(label, script, attempt_count, delay);
        self.is_stopped |= self.last_reaction == Reaction::Stops;
        self.scheduled_attempts.extend((self.last_reaction == Reaction::Duplicates).then_some((now + secs(0.05), id)));
        self.history.deliveries[id.0].fault = (self.last_reaction != Reaction::NotReached).then(|| {
            let (process, has_competitor) = (Some(ProcessId(0)), self.has_competitor);
            let ended_at = (fault.kind != FaultKind::Suspend).then_some(now);
            Box::new(InjectedFault {
                fault,
                process,
                statement: None,
                started_at: now,
                ended_at,
                has_competitor,
                error: None,
            })
        });
        (self.last_reaction == Reaction::RejectsTrigger).then(|| "503".into())
    }

    /// The first `early_count` attempts of `script` arrive at once, and the others after `delay` or never.
    fn trigger_event(&mut self, label: &str, script: &Script, early_count: usize, delay: Option<f64>) -> DeliveryId {
        let (now, id) = (self.history.observed_until, self.history.get_next_delivery_id());
        let event = Delivery::new(Scenario::for_workflow(script.clone()), format!("hpmarker{}", id.0), now);
        self.history.deliveries.push(Delivery { label: Some(label.into()), ..event });
        for index in (0..script.iter_responses().count()).filter(|_| !self.is_stopped) {
            let delay = if index < early_count { Some(0.0) } else { delay };
            self.scheduled_attempts.extend(delay.map(|seconds| (now + secs(seconds), id)));
        }
        id
    }

    fn add_status(&mut self, id: DeliveryId, status: DeliveryStatus) {
        let (now, value) = (self.history.observed_until, format!("{status:?}").to_lowercase());
        let sample = StatusSample { requested_at: now, responded_at: now, status, value };
        self.history.deliveries[id.0].status_samples.extend(self.history.config.has_status.then_some(sample));
    }
}

const TEXTS: [&str; 8] =
    ["INSERT event", "INSERT delivery", "claim", "reschedule", "complete", "heartbeat", "vacuum", "next due time"];

fn find_text(fingerprint: Fingerprint) -> &'static str {
    TEXTS[fingerprint.0 as usize]
}

fn build_statements(statements: &[(usize, &str)], now: RunInstant) -> Vec<StatementRecord> {
    let build_record = |&(attempt_count, text): &(usize, &str)| {
        let fingerprint = Fingerprint(TEXTS.iter().position(|known| *known == text).unwrap() as u32);
        let key = StatementKey { fingerprint, result_shape: 0, has_marker: false };
        StatementRecord {
            key,
            text: text.into(),
            process: ProcessId(0),
            attempt_count,
            sent_at: Some(now),
            ended_at: now,
        }
    };
    statements.iter().map(build_record).collect()
}
