//! Records the owner of each row, and checks every claim of every audit and timed round against the invariants.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::ExecutionError;
use crate::claim::{Claim, WorkerId};
use crate::db::ColumnValue;
use crate::lock_mutex;
use crate::violation::{AuditError, ViolationKind, format_ids};

/// A row that is claimed again after this long had an expired lease, as these rows are not completed.
/// In a race the two claims overlap, and a claim that is not persisted is repeated immediately.
pub const MIN_LEASE_DURATION: Duration = Duration::from_secs(1);

/// The due time of a completed row.
const COMPLETED_DUE_TIME: i64 = i64::MAX;

#[derive(Clone, Copy)]
struct RowOwner {
    worker: WorkerId,
    claimed_at_ms: u32,
}

struct CheckerState {
    /// Indexed by row id minus 1.
    owners: Vec<Option<RowOwner>>,
    unclaimed_count: usize,
    last_progress_at: Instant,
    is_filling: bool,
}

pub struct ClaimChecker {
    state: Mutex<CheckerState>,
    /// The due time, in Unix milliseconds, of each row that is not yet due.
    future_due_times: HashMap<i64, i64>,
    created_at: Instant,
}

impl ClaimChecker {
    /// For the ids 1 to `row_count`, which are all due.
    pub fn new(row_count: usize) -> Self {
        Self::with_future_rows(row_count, HashMap::new())
    }

    pub fn with_future_rows(row_count: usize, future_due_times: HashMap<i64, i64>) -> Self {
        let (created_at, unclaimed_count) = (Instant::now(), row_count - future_due_times.len());
        let state = CheckerState {
            owners: vec![None; row_count],
            unclaimed_count,
            last_progress_at: created_at,
            is_filling: false,
        };
        Self { state: Mutex::new(state), future_due_times, created_at }
    }

    /// The first `completed_count` rows were completed before the audit.
    pub fn with_completed_rows(row_count: usize, completed_count: usize) -> Self {
        Self::with_future_rows(row_count, (1..).take(completed_count).map(|id| (id, COMPLETED_DUE_TIME)).collect())
    }

    pub fn record_claim(&self, claim: &Claim) -> Result<(), AuditError> {
        let result = self.check_claim(claim);
        if result.is_err() && claim.is_id_column_ambiguous {
            let message =
                "the claim returns several columns that may hold the keys; return them in a column named `id`";
            return Err(ExecutionError::BadSql(message.into()).into());
        }
        result
    }

    fn check_claim(&self, claim: &Claim) -> Result<(), AuditError> {
        let (mut state, ended_at) = (lock_mutex(&self.state), Instant::now());
        let mut duplicates = Vec::new();
        for (&id, row) in claim.ids.iter().zip(&claim.rows) {
            let index = usize::try_from(id).ok().and_then(|id| id.checked_sub(1));
            let owner =
                index.and_then(|index| state.owners.get_mut(index)).ok_or_else(|| build_unknown_key_error(&row.key))?;
            match owner.replace(RowOwner { worker: claim.worker, claimed_at_ms: self.to_elapsed_millis(ended_at) }) {
                Some(previous_owner) if self.may_have_expired(previous_owner, claim) => {}
                Some(previous_owner) => duplicates.push((id, previous_owner.worker)),
                None if self.future_due_times.contains_key(&id) => {}
                None => (state.unclaimed_count, state.last_progress_at) = (state.unclaimed_count - 1, ended_at),
            }
        }
        drop(state);
        check_no_duplicates(claim, &duplicates)?;
        self.check_due_times(claim)?;
        check_batch_size(claim)
    }

    fn to_elapsed_millis(&self, instant: Instant) -> u32 {
        instant.duration_since(self.created_at).as_millis().try_into().unwrap_or(u32::MAX)
    }

    fn may_have_expired(&self, previous_owner: RowOwner, claim: &Claim) -> bool {
        Duration::from_millis(
            self.to_elapsed_millis(claim.started_at).saturating_sub(previous_owner.claimed_at_ms).into(),
        ) >= MIN_LEASE_DURATION
    }

    fn check_due_times(&self, claim: &Claim) -> Result<(), AuditError> {
        let time_until_due = |id: &i64| {
            Some((*id, self.future_due_times.get(id)? - claim.now)).filter(|(_, time_until_due)| *time_until_due > 0)
        };
        let Some((id, time_until_due)) =
            claim.ids.iter().filter_map(time_until_due).max_by_key(|(_, time_until_due)| *time_until_due)
        else {
            return Ok(());
        };
        if self.future_due_times.get(&id) == Some(&COMPLETED_DUE_TIME) {
            let summary = format!("claimed twice: {} got id {id}, whose status was 'done'", claim.worker);
            return Err(AuditError::from_violation(ViolationKind::ClaimedTwice, summary));
        }
        let time_until_due =
            humantime::format_duration(Duration::from_secs(time_until_due.unsigned_abs().div_ceil(1_000)));
        let summary =
            format!("a row was claimed before it was due: {} got id {id}, {time_until_due} early", claim.worker);
        Err(AuditError::from_violation(ViolationKind::ClaimedEarly, summary))
    }

    pub fn unclaimed_count(&self) -> usize {
        lock_mutex(&self.state).unclaimed_count
    }

    pub fn last_progress_at(&self) -> Instant {
        lock_mutex(&self.state).last_progress_at
    }

    /// While `is_filling` is set, an empty queue does not end the drain.
    pub fn set_filling(&self, is_filling: bool) {
        let mut state = lock_mutex(&self.state);
        (state.is_filling, state.last_progress_at) = (is_filling, Instant::now());
    }

    pub fn is_filling(&self) -> bool {
        lock_mutex(&self.state).is_filling
    }

    pub fn has_claimed_row(&self) -> bool {
        lock_mutex(&self.state).owners.iter().any(Option::is_some)
    }

    pub fn is_claimed(&self, id: i64) -> bool {
        let index = usize::try_from(id.saturating_sub(1)).unwrap_or(usize::MAX);
        matches!(lock_mutex(&self.state).owners.get(index), Some(Some(_)))
    }

    /// The ids of the due rows that no worker claimed.
    pub fn list_unclaimed_ids(&self) -> Vec<i64> {
        let state = lock_mutex(&self.state);
        let unclaimed =
            (1..).zip(&state.owners).filter(|(id, owner)| owner.is_none() && !self.future_due_times.contains_key(id));
        unclaimed.map(|(id, _)| id).collect()
    }
}

pub fn check_no_duplicates(claim: &Claim, duplicates: &[(i64, WorkerId)]) -> Result<(), AuditError> {
    let Some(&(_, first)) = duplicates.first() else { return Ok(()) };
    let ids: Vec<_> = duplicates.iter().filter(|(_, worker)| *worker == first).map(|(id, _)| *id).collect();
    let summary = format!("claimed twice: {} went to {first} and again to {}", format_ids(&ids), claim.worker);
    let is_same_worker = duplicates.iter().all(|(_, worker)| *worker == claim.worker);
    let hint = is_same_worker.then(|| "A query that reads back its rows needs {{token}} to find them.".into());
    Err(AuditError::from_violation(ViolationKind::ClaimedTwice, summary)
        .with_evidence(hint)
        .with_may_require_completion(is_same_worker))
}

pub fn check_batch_size(claim: &Claim) -> Result<(), AuditError> {
    let Claim { worker, batch_size, ids, .. } = claim;
    if ids.len() <= *batch_size {
        return Ok(());
    }
    let summary =
        format!("more than the batch: {worker} asked for {batch_size} and got {} rows, {}", ids.len(), format_ids(ids));
    Err(AuditError::from_violation(ViolationKind::BatchSizeExceeded, summary))
}

fn build_unknown_key_error(key: &ColumnValue) -> AuditError {
    ExecutionError::BadSql(format!(
        "the claim returned {key}, which is no row's id; return the ids in a column named `id`"
    ))
    .into()
}
