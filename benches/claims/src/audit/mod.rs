//! The audits, one per file. Each runs on a new table and ends at the first violation.

mod blocked_group;
mod concurrent_workers;
mod invariants;
mod late_commit;
mod lease;
mod lock_contention;
mod not_due;
mod order;
mod race;
mod scaling;
mod single_worker;
mod stale_statistics;

use std::cell::Cell;

pub use lease::duration::LeaseBounds;
use stale_statistics::Staleness;

use crate::fixture::{Purpose, TableFixture};
use crate::strategy::Variable;
use crate::violation::AuditError;
use crate::{Dialect, Strategy};

const CANNOT_ADD_ROWS: &str = "`seed` fills the table once; write it for one {{id}} to let rows be added";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audit {
    SingleWorker,
    NotDue,
    Race,
    LockContention,
    StaleStatistics(Staleness),
    LateCommit,
    Invariants,
    LiveLease,
    LeaseDuration,
    CompletedRow,
    Heartbeat,
    Takeover,
    StaleCompletion,
    Order,
    BlockedGroup,
    ConcurrentWorkers,
    ConcurrentLifecycle,
    Scaling,
}

/// The outcome of an audit that found no violation.
#[derive(Debug)]
pub enum AuditOutcome {
    Passed,
    Warned(String),
    /// The property was not tested. The text says what would allow it.
    Skipped(&'static str),
    /// The strategy cannot have the defect.
    NotApplicable(&'static str),
}

impl AuditOutcome {
    fn skip_audit(reason: &'static str) -> Result<Self, AuditError> {
        Ok(Self::Skipped(reason))
    }

    /// The more severe of two outcomes of one audit: a warning, then a skip, then a pass.
    pub fn merge(self, other: Self) -> Self {
        let get_severity = |outcome: &Self| match outcome {
            Self::NotApplicable(_) => 0,
            Self::Passed => 1,
            Self::Skipped(_) => 2,
            Self::Warned(_) => 3,
        };
        if get_severity(&other) > get_severity(&self) { other } else { self }
    }
}

impl Audit {
    /// The deterministic audits come before the stress audits, because their evidence is a statement trace.
    pub const ALL: [Self; 19] = [
        Self::SingleWorker,
        Self::NotDue,
        Self::Race,
        Self::LockContention,
        Self::StaleStatistics(Staleness::NewTable),
        Self::StaleStatistics(Staleness::IdleQueue),
        Self::LateCommit,
        Self::Invariants,
        Self::LiveLease,
        Self::LeaseDuration,
        Self::CompletedRow,
        Self::Heartbeat,
        Self::Takeover,
        Self::StaleCompletion,
        Self::Order,
        Self::BlockedGroup,
        Self::ConcurrentWorkers,
        Self::ConcurrentLifecycle,
        Self::Scaling,
    ];

    /// Its id and its title.
    pub fn get_names(self) -> (&'static str, &'static str) {
        match self {
            Self::SingleWorker => ("single-worker", "one worker alone"),
            Self::NotDue => ("not-due", "rows not yet due"),
            Self::Race => ("claim-race", "two workers stepped through each race"),
            Self::LockContention => ("lock-contention", "a second worker while the first holds its claim"),
            Self::StaleStatistics(Staleness::NewTable) => {
                ("new-table-statistics", "stale statistics, gathered at one row")
            }
            Self::StaleStatistics(Staleness::IdleQueue) => {
                ("idle-queue-statistics", "stale statistics, gathered while the queue was idle")
            }
            Self::LateCommit => ("late-commit", "an insert that commits late"),
            Self::Invariants => ("invariants", "the invariants between transactions"),
            Self::LiveLease => ("live-lease", "a live lease"),
            Self::LeaseDuration => ("lease-duration", "the duration of the lease"),
            Self::CompletedRow => ("completed-row", "a completed row after its lease expired"),
            Self::Heartbeat => ("heartbeat", "a row with a fresh heartbeat"),
            Self::Takeover => ("takeover-race", "two workers taking over one expired lease"),
            Self::StaleCompletion => ("stale-completion", "a late completion after a lapsed lease"),
            Self::Order => ("order", "old rows while new ones arrive"),
            Self::BlockedGroup => ("blocked-group", "rows behind a blocked group"),
            Self::ConcurrentWorkers => ("concurrent-claims", "many workers at once"),
            Self::ConcurrentLifecycle => ("concurrent-lifecycle", "claims, completions and reclaims at once"),
            Self::Scaling => ("scaling", "a tenfold backlog"),
        }
    }

    pub fn get_purpose(self) -> Purpose {
        match self {
            Self::LiveLease
            | Self::LeaseDuration
            | Self::CompletedRow
            | Self::Heartbeat
            | Self::Takeover
            | Self::StaleCompletion => Purpose::LeaseAudit,
            _ => Purpose::Audit,
        }
    }

    /// The outcome, if `strategy` decides it without a table.
    pub fn find_missing_premise(self, strategy: &Strategy) -> Option<AuditOutcome> {
        use AuditOutcome::{NotApplicable, Skipped};
        Some(match self {
            Self::CompletedRow | Self::StaleCompletion | Self::ConcurrentLifecycle if strategy.complete.is_empty() => {
                Skipped("it needs `complete`")
            }
            Self::Heartbeat if strategy.heartbeat.is_empty() => Skipped("it needs `heartbeat`"),
            Self::Invariants if strategy.invariants.is_empty() => Skipped("it needs `invariants`"),
            Self::LateCommit if strategy.dialect == Dialect::Sqlite => NotApplicable("SQLite has one writer at a time"),
            Self::BlockedGroup if !strategy.completes_each_claim => NotApplicable("a row in flight blocks no other"),
            Self::StaleStatistics(_) | Self::LateCommit | Self::Order | Self::BlockedGroup | Self::Scaling
                if !strategy.can_add_rows() =>
            {
                Skipped(CANNOT_ADD_ROWS)
            }
            Self::BlockedGroup if strategy.has_opaque_keys => {
                Skipped("it needs a `seed` that uses {{id}} as an integer key")
            }
            Self::NotDue
                if !strategy.seed.is_empty() && !(strategy.can_add_rows() && strategy.seed_uses(Variable::Due)) =>
            {
                Skipped("it needs a `seed` that adds one row, due at {{due}}")
            }
            _ => return None,
        })
    }

    /// `lease` passes the result of [`Self::LeaseDuration`] to later audits.
    pub async fn run(
        self,
        fixture: &TableFixture<'_>,
        worker_count: usize,
        batch_size: usize,
        lease: &Cell<Option<LeaseBounds>>,
    ) -> Result<AuditOutcome, AuditError> {
        // Boxed, as the futures are large.
        let audit: std::pin::Pin<Box<dyn Future<Output = _>>> = match self {
            Self::SingleWorker => Box::pin(single_worker::run_audit(fixture, batch_size)),
            Self::NotDue => Box::pin(not_due::run_audit(fixture, batch_size)),
            Self::Race => Box::pin(race::run_audit(fixture, batch_size)),
            Self::LockContention => Box::pin(lock_contention::run_audit(fixture, batch_size)),
            Self::StaleStatistics(staleness) => Box::pin(stale_statistics::run_audit(fixture, staleness, batch_size)),
            Self::LateCommit => Box::pin(late_commit::run_audit(fixture, batch_size)),
            Self::Invariants => Box::pin(invariants::run_audit(fixture, batch_size)),
            Self::LiveLease => Box::pin(lease::live_lease::run_audit(fixture, batch_size)),
            Self::LeaseDuration => Box::pin(lease::duration::run_audit(fixture, batch_size, lease)),
            Self::CompletedRow => Box::pin(lease::completed_row::run_audit(fixture, batch_size, lease.get())),
            Self::Heartbeat => Box::pin(lease::heartbeat::run_audit(fixture, batch_size, lease.get())),
            Self::Takeover => Box::pin(lease::takeover::run_audit(fixture, batch_size)),
            Self::StaleCompletion => Box::pin(lease::stale_completion::run_audit(fixture, batch_size)),
            Self::Order => Box::pin(order::run_audit(fixture, batch_size)),
            Self::BlockedGroup => Box::pin(blocked_group::run_audit(fixture, batch_size)),
            Self::ConcurrentWorkers => Box::pin(concurrent_workers::audit_claims(fixture, worker_count, batch_size)),
            Self::ConcurrentLifecycle => {
                Box::pin(concurrent_workers::audit_lifecycle(fixture, worker_count, batch_size))
            }
            Self::Scaling => Box::pin(scaling::run_audit(fixture, batch_size)),
        };
        audit.await
    }
}

/// Caps `batch_size` at `max_batch_size` if the claim uses `{{batch}}`.
fn limit_batch_size(fixture: &TableFixture<'_>, max_batch_size: usize, batch_size: usize) -> usize {
    if fixture.strategy.claim_uses(Variable::Batch) { max_batch_size.min(batch_size) } else { batch_size }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn merge_keeps_the_most_severe_outcome() {
        let (warned, skipped) = (|| AuditOutcome::Warned("starved".into()), || AuditOutcome::Skipped("no rows"));
        assert_matches!(warned().merge(skipped()), AuditOutcome::Warned(_));
        assert_matches!(skipped().merge(warned()), AuditOutcome::Warned(_));
        assert_matches!(warned().merge(AuditOutcome::Passed), AuditOutcome::Warned(_));
        assert_matches!(skipped().merge(AuditOutcome::Passed), AuditOutcome::Skipped(_));
        assert_matches!(AuditOutcome::Passed.merge(skipped()), AuditOutcome::Skipped(_));
        assert_matches!(AuditOutcome::NotApplicable("one step").merge(AuditOutcome::Passed), AuditOutcome::Passed);
    }
}
