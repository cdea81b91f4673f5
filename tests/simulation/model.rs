//! A generated producer: its retry policy, its concurrency and at most one defect.

use std::time::Duration;

use fastrand::Rng;
use hookproof_checks::history::{Guarantees, RunConfig};
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::HumanDuration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    Unbounded,
    /// This many workers make the attempts, and are free during backoff.
    Pool(usize),
    /// This many workers each keep an event through its backoff.
    BlockingPool(usize),
    /// First attempts are made at once. One worker keeps each failed event until it ends.
    RetryWorker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    DropsStatus(u16),
    Retries410,
    Retries204,
    DropsResets,
    DropsCloses,
    DropsTimeouts,
    DropsRefusedConnections,
    TrustsStatusLine,
    ConstantInterval,
    NoJitter,
    IgnoresRetryAfter,
    NeverGivesUp,
    OneRetryShort,
}

/// Each defect, and the check that must not pass it.
pub const DEFECTS: [(Defect, &str); 15] = [
    (Defect::DropsStatus(500), "retries-on-5xx"),
    (Defect::DropsStatus(504), "retries-on-5xx"),
    (Defect::DropsStatus(429), "retries-on-429"),
    (Defect::Retries410, "no-retry-on-permanent"),
    (Defect::Retries204, "accepts-any-2xx"),
    (Defect::DropsResets, "retries-on-reset"),
    (Defect::DropsCloses, "retries-on-close"),
    (Defect::DropsTimeouts, "retries-on-timeout"),
    (Defect::DropsRefusedConnections, "retries-on-refused"),
    (Defect::TrustsStatusLine, "no-false-success-on-partial"),
    (Defect::ConstantInterval, "backoff-shape"),
    (Defect::NoJitter, "backoff-jitter"),
    (Defect::IgnoresRetryAfter, "honours-retry-after"),
    (Defect::NeverGivesUp, "gives-up-eventually"),
    (Defect::OneRetryShort, "schedule-as-promised"),
];

/// Pauses every attempt after this many failures in a row.
#[derive(Clone, Copy, Debug)]
pub struct CircuitBreaker {
    pub failure_threshold: usize,
    pub pause: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum AttemptResult {
    Response(ScriptedResponse),
    Timeout,
    Refused,
}

pub enum NextStep {
    Delivered,
    Dead,
    RetryAfter(Duration),
}

#[derive(Debug)]
pub struct ProducerModel {
    pub schedule: Vec<Duration>,
    pub jitter: f64,
    pub timeout: Duration,
    pub concurrency: Concurrency,
    pub polling_interval: Option<Duration>,
    pub breaker: Option<CircuitBreaker>,
    pub has_status: bool,
    pub has_per_probe_urls: bool,
    pub defect: Option<Defect>,
}

impl ProducerModel {
    pub fn from_rng(rng: &mut Rng, defect: Option<Defect>) -> Self {
        let first_interval = Duration::from_millis(rng.u64(1_000..3_000));
        let has_per_probe_urls = rng.u8(..3) > 0;
        let concurrency_models = [
            Concurrency::Unbounded,
            Concurrency::Pool(rng.usize(1..5)),
            Concurrency::BlockingPool(rng.usize(1..5)),
            Concurrency::RetryWorker,
        ];
        let breaker = CircuitBreaker { failure_threshold: rng.usize(5..12), pause: first_interval * rng.u32(1..4) };
        Self {
            schedule: (0..rng.u32(3..5)).map(|index| first_interval * 2_u32.pow(index)).collect(),
            jitter: rng.choice([0.2, 0.3, 0.5]).unwrap(),
            timeout: Duration::from_millis(rng.u64(2_000..8_000)),
            concurrency: rng.choice(concurrency_models).unwrap(),
            polling_interval: (rng.u8(..3) == 0).then_some(Duration::from_millis(rng.u64(50..1_000))),
            breaker: (!has_per_probe_urls && rng.bool()).then_some(breaker),
            has_status: rng.bool(),
            has_per_probe_urls,
            defect,
        }
    }

    /// What the producer's documentation would say. It allows for the poller and the breaker, but not for queues.
    pub fn build_run_config(&self) -> RunConfig {
        let added_delay =
            self.polling_interval.unwrap_or_default() + self.breaker.map_or(Duration::ZERO, |breaker| breaker.pause);
        let max_intervals = || self.schedule.iter().map(|interval| interval.mul_f64(1.0 + self.jitter) + added_delay);
        let guarantees = Guarantees {
            max_retry_interval: max_intervals().max().map(HumanDuration),
            timeout: Some(HumanDuration(self.timeout)),
            max_retry_duration: Some(HumanDuration(max_intervals().sum())),
            schedule: self.breaker.is_none().then(|| self.schedule.iter().copied().map(HumanDuration).collect()),
            jitter: self.jitter.try_into().ok(),
            ..Guarantees::default()
        };
        let (has_status, has_per_probe_urls) = (self.has_status, self.has_per_probe_urls);
        RunConfig {
            guarantees,
            has_status,
            has_per_probe_urls,
            can_subscribe: has_per_probe_urls,
            ..RunConfig::default()
        }
    }

    pub fn choose_next_step(&self, result: AttemptResult, attempt_index: usize, rng: &mut Rng) -> NextStep {
        use AttemptResult::{Refused, Response, Timeout};
        use ScriptedResponse::{Close, Flood, Reset, ResetAfterStatus, Status, Truncate};
        let retry_after = match (result, self.defect) {
            (Response(Status(204)), Some(Defect::Retries204)) | (Response(Status(410)), Some(Defect::Retries410)) => {
                None
            }
            (Response(Truncate), Some(Defect::TrustsStatusLine)) | (Response(Flood), _) => return NextStep::Delivered,
            (Response(response), _) if response.is_success() => return NextStep::Delivered,
            (Response(Status(status)), Some(Defect::DropsStatus(dropped))) if status == dropped => {
                return NextStep::Dead;
            }
            (Response(Status(410)), _)
            | (Response(Reset | ResetAfterStatus), Some(Defect::DropsResets))
            | (Response(Close), Some(Defect::DropsCloses))
            | (Timeout, Some(Defect::DropsTimeouts))
            | (Refused, Some(Defect::DropsRefusedConnections)) => return NextStep::Dead,
            (Response(response), defect) => {
                response.get_retry_after().filter(|_| defect != Some(Defect::IgnoresRetryAfter))
            }
            (Timeout | Refused, _) => None,
        };
        let interval = match self.defect {
            Some(Defect::NeverGivesUp) => self.schedule.get(attempt_index).or(self.schedule.last()),
            Some(Defect::OneRetryShort) => self.schedule[..self.schedule.len() - 1].get(attempt_index),
            Some(Defect::ConstantInterval) => self.schedule.get(attempt_index).and(self.schedule.first()),
            _ => self.schedule.get(attempt_index),
        };
        let jitter = if self.defect == Some(Defect::NoJitter) { 0.0 } else { self.jitter * (2.0 * rng.f64() - 1.0) };
        interval.map_or(NextStep::Dead, |interval| {
            NextStep::RetryAfter(interval.mul_f64(1.0 + jitter).max(retry_after.unwrap_or_default()))
        })
    }
}
