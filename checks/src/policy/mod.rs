//! The delivery policy that a run observed, as typed facts from the checks' own analyses.

mod guarantees;
mod requests;
mod responses;
mod schedule;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use requests::{DeduplicationKey, RequestTimeout, Signing};
pub use responses::{Reaction, ReceiverBehavior, ResponseRule, RetryAfterHandling, RetryAfterRule};
pub use schedule::{Bounds, RetrySchedule, RetryStep, ScheduleEnd};

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Guarantees, History};
use crate::panic_guard::catch_panic;
use crate::termination::TerminationEvidence;
use crate::verdict::Outcome;

/// A fact is `None` if it was not observed, or if its check was inconclusive, not applicable or not run.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedPolicy {
    pub schedule: Option<RetrySchedule>,
    pub timeout: Option<RequestTimeout>,
    pub responses: Vec<ResponseRule>,
    pub retry_after: Option<RetryAfterRule>,
    pub signing: Option<Signing>,
    pub deduplication_key: Option<DeduplicationKey>,
    /// The `[promises]` that these facts support, with margins for a second run.
    pub guarantees: Guarantees,
}

impl ObservedPolicy {
    /// `get_outcome` returns the outcome of the check with that id, if the run had it.
    pub fn from_history(history: &History, get_outcome: &dyn Fn(&str) -> Option<Outcome>) -> Self {
        let run = EvaluatedRun { context: CheckContext::new(history, Vec::new()), get_outcome };
        let schedule = run.observe(schedule::observe_schedule);
        let timeout = run.observe(requests::observe_timeout);
        let guarantees = run.observe(|run| Some(guarantees::derive_guarantees(run, schedule.as_ref(), timeout)));
        Self {
            guarantees: guarantees.unwrap_or_default(),
            schedule,
            timeout,
            responses: responses::list_rules(&run),
            retry_after: run.observe(responses::observe_retry_after),
            signing: run.observe(requests::observe_signing),
            deduplication_key: run.observe(requests::observe_deduplication_key),
        }
    }
}

/// How it is known that no further attempt was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndEvidence {
    /// The producer's status was final, or the command that makes the attempts exited.
    Reported,
    /// No attempt arrived for this long, which the termination rule accepted.
    Idle(Duration),
}

impl EndEvidence {
    /// Returns the evidence that holds for both of two deliveries.
    fn select_weaker(self, other: Self) -> Self {
        match (self, other) {
            (Self::Idle(first), Self::Idle(second)) => Self::Idle(first.min(second)),
            (Self::Reported, weaker) | (weaker, Self::Reported) => weaker,
        }
    }
}

impl From<TerminationEvidence> for EndEvidence {
    fn from(evidence: TerminationEvidence) -> Self {
        match evidence {
            TerminationEvidence::Status { .. } | TerminationEvidence::Exit { .. } => Self::Reported,
            TerminationEvidence::Guarantee { idle_period, .. }
            | TerminationEvidence::Lease { idle_period, .. }
            | TerminationEvidence::IdleTimeout { idle_period }
            | TerminationEvidence::Warp { idle_period } => Self::Idle(idle_period),
        }
    }
}

/// A history, and the outcomes of its checks.
struct EvaluatedRun<'a> {
    context: CheckContext<'a>,
    get_outcome: &'a dyn Fn(&str) -> Option<Outcome>,
}

impl EvaluatedRun<'_> {
    /// Returns the outcome of `check` if it is a pass, a warn or a FAIL.
    fn get_decided_outcome(&self, check: &Check) -> Option<Outcome> {
        (self.get_outcome)(check.id).filter(|outcome| *outcome == Outcome::Pass || outcome.is_finding())
    }

    /// As in a check, a panic in `analyze` leaves the fact unobserved.
    fn observe<T>(&self, analyze: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        catch_panic(|| analyze(self)).ok().flatten()
    }
}
