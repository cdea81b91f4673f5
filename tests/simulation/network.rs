//! Stands in for the executor, the producer and the receiver: it turns tasks into observations, by discrete events.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use hookproof::session::{DeliveryUpdate, Observation, Operation, Task};
use hookproof_checks::history::{AttemptEnd, AttemptEndReason, DeliveryId, DeliveryStatus, StatusSample};
use hookproof_checks::scenario::{Script, ScriptedResponse};
use hookproof_checks::time::{RunInstant, TimeRange};

use super::model::{AttemptResult, Concurrency, NextStep, ProducerModel};

const LATENCY: Duration = Duration::from_millis(2);

enum Event {
    /// The producer may make the job's next attempt.
    Due(DeliveryId),
    Arrival {
        delivery: DeliveryId,
        attempt_index: usize,
        deadline: RunInstant,
    },
    /// The producer learns the result of the job's attempt with this index.
    Result(DeliveryId, usize, AttemptResult),
    /// The receiver sees the end of the recorded attempt with this index.
    RequestEnd(DeliveryId, usize, AttemptEndReason),
    StatusRead(DeliveryId),
}

struct Job {
    script: Script,
    is_cancelled: bool,
    /// How many attempts the receiver has recorded.
    recorded_count: usize,
    /// The indexes of the request that the receiver holds open: as recorded, and as the producer counts.
    held_request: Option<(usize, usize)>,
    /// How many attempts have had their result at the producer.
    finished_count: usize,
    has_worker: bool,
    status: DeliveryStatus,
}

pub struct Network<'a> {
    model: &'a ProducerModel,
    rng: Rng,
    /// While hookproof is stalled, it observes nothing and sends no response.
    stalls: &'a [TimeRange],
    now: RunInstant,
    events: BTreeMap<(RunInstant, usize), Event>,
    event_count: usize,
    observations: Vec<Observation>,
    jobs: Vec<Job>,
    queue: VecDeque<DeliveryId>,
    busy_worker_count: usize,
    consecutive_failure_count: usize,
    breaker_open_until: RunInstant,
    is_port_open: bool,
}

impl<'a> Network<'a> {
    pub fn new(model: &'a ProducerModel, stalls: &'a [TimeRange], rng: Rng) -> Self {
        Self {
            model,
            rng,
            stalls,
            now: RunInstant::START,
            events: BTreeMap::new(),
            event_count: 0,
            observations: Vec::new(),
            jobs: Vec::new(),
            queue: VecDeque::new(),
            busy_worker_count: 0,
            consecutive_failure_count: 0,
            breaker_open_until: RunInstant::START,
            is_port_open: true,
        }
    }

    /// Runs until hookproof would wake: at the first observation, or at `deadline`.
    pub fn run_until_observation(&mut self, deadline: RunInstant) -> (RunInstant, Vec<Observation>) {
        let mut wake_at = self.skip_stall(deadline);
        loop {
            if !self.observations.is_empty() {
                wake_at = wake_at.min(self.skip_stall(self.now + LATENCY * 15));
            }
            let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= wake_at) else { break };
            let ((at, _), event) = entry.remove_entry();
            self.now = at;
            self.handle_event(event);
        }
        self.now = wake_at;
        (wake_at, std::mem::take(&mut self.observations))
    }

    pub fn start_task(&mut self, task: Task) {
        match task {
            Task::Register { scenario, .. } => self.jobs.push(Job {
                script: scenario.script,
                is_cancelled: false,
                recorded_count: 0,
                held_request: None,
                finished_count: 0,
                has_worker: false,
                status: DeliveryStatus::Pending,
            }),
            Task::Cancel(delivery) => {
                let job = &mut self.jobs[delivery.0];
                job.is_cancelled = true;
                if let Some((recorded_index, attempt_index)) = job.held_request {
                    self.schedule_event(
                        self.now,
                        Event::RequestEnd(delivery, recorded_index, AttemptEndReason::Cancelled),
                    );
                    self.schedule_event(
                        self.now,
                        Event::Result(delivery, attempt_index, AttemptResult::Response(ScriptedResponse::Close)),
                    );
                }
            }
            Task::Probe { delivery, .. } => self.trigger_event(delivery),
            Task::StartTrace(..) | Task::CancelTrace => panic!("{task:?} is not simulated"),
            Task::Restore(_) => self.is_port_open = true,
            Task::Action(action, operation) => {
                match operation {
                    Operation::Trigger { deliveries, .. } => {
                        deliveries.into_iter().for_each(|id| self.trigger_event(id))
                    }
                    Operation::SetPortOpen(is_open) => self.is_port_open = is_open,
                    Operation::Subscribe { .. } | Operation::PollStatus(_) | Operation::Complete(Ok(())) => {}
                    other => panic!("{other:?} is not simulated"),
                }
                self.observations.push(Observation::ActionEnded { action, at: self.now, error: None });
            }
        }
    }

    fn trigger_event(&mut self, delivery: DeliveryId) {
        self.observe_update(delivery, DeliveryUpdate::TriggerStarted(self.now));
        self.observe_update(delivery, DeliveryUpdate::TriggerEnded { at: self.now, error: None, exit: None });
        self.schedule_attempt(delivery, LATENCY);
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Due(delivery) => self.dispatch_job(delivery),
            Event::Arrival { delivery, attempt_index, deadline } => {
                self.receive_request(delivery, attempt_index, deadline)
            }
            Event::Result(delivery, index, result) if self.jobs[delivery.0].finished_count == index => {
                self.finish_attempt(delivery, result)
            }
            Event::Result(..) => {}
            Event::RequestEnd(delivery, index, reason) => {
                self.jobs[delivery.0].held_request.take_if(|(recorded_index, _)| *recorded_index == index);
                self.observe_update(delivery, DeliveryUpdate::AttemptEnded(index, AttemptEnd { at: self.now, reason }));
            }
            Event::StatusRead(delivery) => {
                let (status, now) = (self.jobs[delivery.0].status, self.now);
                let sample =
                    StatusSample { requested_at: now, responded_at: now, status, value: format!("{status:?}") };
                self.observe_update(delivery, DeliveryUpdate::Status(sample));
            }
        }
    }

    fn dispatch_job(&mut self, delivery: DeliveryId) {
        let job = &self.jobs[delivery.0];
        let needs_worker = match self.model.concurrency {
            Concurrency::Unbounded => false,
            Concurrency::RetryWorker => job.finished_count > 0,
            Concurrency::Pool(_) | Concurrency::BlockingPool(_) => true,
        };
        if needs_worker && !job.has_worker {
            self.queue.push_back(delivery);
            return self.assign_workers();
        }
        if self.now < self.breaker_open_until {
            return self.schedule_event(self.breaker_open_until, Event::Due(delivery));
        }
        let (attempt_index, deadline) = (job.finished_count, self.now + self.model.timeout);
        if self.is_port_open {
            self.schedule_event(
                self.skip_stall(self.now + LATENCY),
                Event::Arrival { delivery, attempt_index, deadline },
            );
            self.schedule_event(deadline, Event::Result(delivery, attempt_index, AttemptResult::Timeout));
        } else {
            self.schedule_event(self.now + LATENCY, Event::Result(delivery, attempt_index, AttemptResult::Refused));
        }
    }

    fn assign_workers(&mut self) {
        let worker_count = match self.model.concurrency {
            Concurrency::Pool(count) | Concurrency::BlockingPool(count) => count,
            Concurrency::RetryWorker | Concurrency::Unbounded => 1,
        };
        while self.busy_worker_count < worker_count
            && let Some(delivery) = self.queue.pop_front()
        {
            self.busy_worker_count += 1;
            self.jobs[delivery.0].has_worker = true;
            self.dispatch_job(delivery);
        }
    }

    fn receive_request(&mut self, delivery: DeliveryId, attempt_index: usize, deadline: RunInstant) {
        let job = &mut self.jobs[delivery.0];
        if job.is_cancelled {
            self.observe_update(delivery, DeliveryUpdate::Drained(self.now));
            return self.schedule_event(
                self.now + LATENCY,
                Event::Result(delivery, attempt_index, AttemptResult::Response(ScriptedResponse::OK)),
            );
        }
        let (index, response) = (job.recorded_count, job.script.get_response(job.recorded_count));
        job.recorded_count += 1;
        job.held_request = response.never_ends().then_some((index, attempt_index));
        self.observe_update(
            delivery,
            DeliveryUpdate::Attempt { arrived_at: self.now, response, request: None, is_batched: false },
        );
        let delay = if let ScriptedResponse::Slow(delay) = response { delay } else { LATENCY };
        if response.never_ends() {
            self.schedule_event(
                self.skip_stall(deadline.max(self.now)),
                Event::RequestEnd(delivery, index, AttemptEndReason::SenderClosed),
            );
        } else {
            let responded_at = self.skip_stall(self.now + delay);
            let reason =
                if responded_at > deadline { AttemptEndReason::SenderClosed } else { AttemptEndReason::Completed };
            self.schedule_event(responded_at, Event::RequestEnd(delivery, index, reason));
            self.schedule_event(
                responded_at,
                Event::Result(delivery, attempt_index, AttemptResult::Response(response)),
            );
        }
    }

    fn finish_attempt(&mut self, delivery: DeliveryId, result: AttemptResult) {
        let job = &mut self.jobs[delivery.0];
        let next_step = self.model.choose_next_step(result, job.finished_count, &mut self.rng);
        job.finished_count += 1;
        let keeps_worker =
            matches!(next_step, NextStep::RetryAfter(_)) && !matches!(self.model.concurrency, Concurrency::Pool(_));
        let had_worker = std::mem::replace(&mut job.has_worker, false);
        job.has_worker = had_worker && keeps_worker;
        self.busy_worker_count -= usize::from(had_worker && !keeps_worker);
        self.consecutive_failure_count =
            if matches!(next_step, NextStep::Delivered) { 0 } else { self.consecutive_failure_count + 1 };
        if let Some(breaker) =
            self.model.breaker.filter(|breaker| self.consecutive_failure_count >= breaker.failure_threshold)
        {
            (self.breaker_open_until, self.consecutive_failure_count) = (self.now + breaker.pause, 0);
        }
        match next_step {
            NextStep::Delivered => job.status = DeliveryStatus::Delivered,
            NextStep::Dead => job.status = DeliveryStatus::Dead,
            NextStep::RetryAfter(interval) => self.schedule_attempt(delivery, interval),
        }
        if self.model.has_status {
            self.schedule_event(self.skip_stall(self.now + LATENCY * 10), Event::StatusRead(delivery));
        }
        self.assign_workers();
    }

    fn schedule_attempt(&mut self, delivery: DeliveryId, delay: Duration) {
        let due = (self.now + delay).elapsed();
        let on_tick = |tick: Duration| tick * due.div_duration_f64(tick).ceil() as u32;
        let due = RunInstant::from_elapsed(self.model.polling_interval.map_or(due, on_tick));
        self.schedule_event(due, Event::Due(delivery));
    }

    fn schedule_event(&mut self, at: RunInstant, event: Event) {
        self.event_count += 1;
        self.events.insert((at, self.event_count), event);
    }

    fn observe_update(&mut self, delivery: DeliveryId, update: DeliveryUpdate) {
        self.observations.push(Observation::Delivery(delivery, update));
    }

    fn skip_stall(&self, at: RunInstant) -> RunInstant {
        self.stalls.iter().find(|stall| stall.contains(at)).map_or(at, |stall| stall.to)
    }
}
