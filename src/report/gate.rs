//! The exit code of every command that writes a report, as a pure function of that report.
//!
//! JUnit, the annotations and each document's explanation are derived from the same [`Decision`].

mod layout;
mod rules;
#[cfg(test)]
mod tests;

pub(super) use rules::evaluate_outcome;

use super::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    CouldNotRun = 3,
    Interrupted = 130,
}

impl Exit {
    /// Of several reasons, the first of these gives the exit code.
    const BY_PRECEDENCE: [Self; 4] = [Self::Interrupted, Self::Failed, Self::BadInput, Self::CouldNotRun];
}

/// The part of a report that a [`Reason`] applies to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The command as a whole.
    Command,
    /// A run, by its index in a comparison. Any other report has only run 0.
    Run(usize),
    /// A check or a soak finding of that run.
    Check { run_index: usize, id: String },
    /// An index into `CompareReport::failed_targets`.
    FailedTarget(usize),
    /// An index into `ClaimsReport::results`.
    Strategy(usize),
}

/// One cause of a non-zero exit code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub exit: Exit,
    pub scope: Scope,
    /// One line that names its subject.
    pub summary: String,
    pub details: Vec<String>,
}

impl Reason {
    /// The first line of `message` is the summary, and the other lines are the details.
    pub fn new(exit: Exit, scope: Scope, message: &str) -> Self {
        let mut lines = message.lines().filter(|line| !line.trim().is_empty()).map(String::from);
        Self { exit, scope, summary: lines.next().unwrap_or_default(), details: lines.collect() }
    }
}

/// The exit code is 0 exactly when there is no reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub reasons: Vec<Reason>,
}

impl Decision {
    pub fn from_report(report: &Report) -> Self {
        let reasons = match report {
            Report::Conform(run) => rules::evaluate_conform(run),
            Report::Compare(compare) => rules::evaluate_compare(compare),
            Report::Claims(claims) => rules::evaluate_claims(claims),
            Report::Soak(soak) => rules::evaluate_soak(soak),
        };
        Self { reasons }
    }

    pub fn get_exit(&self) -> Exit {
        let has_reason = |exit: &Exit| self.reasons.iter().any(|reason| reason.exit == *exit);
        Exit::BY_PRECEDENCE.into_iter().find(has_reason).unwrap_or(Exit::Success)
    }

    pub(super) fn find_reasons<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Reason> {
        self.reasons.iter().filter(move |reason| reason.scope == *scope)
    }
}
