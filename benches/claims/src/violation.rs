//! The errors that end an audit: a violation by the strategy, or an execution error.

use std::time::Duration;

use crate::ExecutionError;

/// The longest that a claim may take while no other worker claims a row.
pub const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DISPLAYED_IDS: usize = 10;

/// The ways in which a strategy is incorrect. A report shows the first case of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViolationKind {
    ClaimedTwice,
    NeverClaimed,
    ClaimedEarly,
    BatchSizeExceeded,
    LeftPending,
    StaleCompletion,
    LiveLeaseTaken,
    CompletedRowClaimed,
    TakenOverTwice,
    LateRowSkipped,
    CompletionIgnored,
    HeartbeatIgnored,
    LeaseMismatch,
    InvariantBroken,
    ClaimTimedOut,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub kind: ViolationKind,
    pub summary: String,
    pub evidence: Vec<String>,
    /// Whether a correct query would do the same if it requires each claim to be completed before the next.
    pub may_require_completion: bool,
}

impl Violation {
    /// False if the violation must be confirmed by a retry, which needs a working server.
    pub fn is_conclusive(&self) -> bool {
        self.kind != ViolationKind::ClaimTimedOut && !self.may_require_completion
    }

    pub fn format_with_evidence(&self) -> String {
        self.evidence.iter().fold(self.summary.clone(), |text, line| text + "\n" + line)
    }
}

#[derive(Clone, Debug)]
pub enum AuditError {
    Violation(Violation),
    Execution(ExecutionError),
}

impl AuditError {
    pub fn from_violation(kind: ViolationKind, summary: String) -> Self {
        Self::Violation(Violation { kind, summary, evidence: Vec::new(), may_require_completion: false })
    }

    pub fn from_timeout(limit: Duration) -> Self {
        let summary =
            format!("a claim did not finish in {} s, and no other worker claimed a row meanwhile", limit.as_secs());
        Self::from_violation(ViolationKind::ClaimTimedOut, summary)
    }

    pub fn with_may_require_completion(mut self, may_require_completion: bool) -> Self {
        if let Self::Violation(violation) = &mut self {
            violation.may_require_completion = may_require_completion;
        }
        self
    }

    pub fn with_evidence(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        if let Self::Violation(violation) = &mut self {
            violation.evidence.extend(lines);
        }
        self
    }

    pub fn violation_kind(&self) -> Option<ViolationKind> {
        match self {
            Self::Violation(violation) => Some(violation.kind),
            Self::Execution(_) => None,
        }
    }
}

impl From<ExecutionError> for AuditError {
    fn from(error: ExecutionError) -> Self {
        Self::Execution(error)
    }
}

/// "id 4", "ids 4, 5" or "no ids".
pub fn format_ids(ids: &[impl ToString]) -> String {
    let displayed_ids = ids.iter().take(MAX_DISPLAYED_IDS).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match ids.len() {
        0 => "no ids".into(),
        1 => format!("id {displayed_ids}"),
        2..=MAX_DISPLAYED_IDS => format!("ids {displayed_ids}"),
        count => format!("ids {displayed_ids} and {} more", count - MAX_DISPLAYED_IDS),
    }
}
