//! The SQL for claims and results. A batch is bound as one JSON array, so each statement is prepared once and runs once
//! per commit.

use serde_json::{Value, json};
use sqlx::Result;

use super::connection::{Connection, Statement};
use crate::defect::Defects;
use crate::records::*;
use crate::time::Timestamp;

/// Reclaims expired leases, then leases up to `request.limit` due rows, oldest first.
pub async fn claim_deliveries(db: &mut Connection, request: &ClaimRequest, defects: &Defects) -> Result<ClaimBatch> {
    reclaim_expired_leases(db, request.due_by).await?;
    let (token, expires_at) = (generate_id("lease"), request.due_by.add_duration(request.lease));
    let leased_count = match defects.replace_claim(db, request, &token, expires_at).await? {
        Some(leased_count) => leased_count,
        None => lease_due_rows(db, request, &token, expires_at).await?,
    };
    let claims = if leased_count > 0 { load_claims(db, &token, expires_at).await? } else { Vec::new() };
    Ok(ClaimBatch { claims, next_due: find_next_due(db).await? })
}

pub async fn reclaim_expired_leases(db: &mut Connection, expired_by: Timestamp) -> Result<u64> {
    let is_expired = db
        .dialect()
        .match_unlocked_rows("SELECT rowid FROM deliveries WHERE status = 'delivering' AND lease_expires_at <= $1");
    let update = Statement::new(format!(
        "UPDATE deliveries SET status = 'pending', lease_token = NULL, lease_expires_at = NULL
         WHERE {is_expired}"
    ));
    update.bind(expired_by).execute(db).await
}

/// One statement selects, locks and leases the rows, so no other worker can claim them in between.
async fn lease_due_rows(
    db: &mut Connection,
    request: &ClaimRequest,
    token: &str,
    expires_at: Timestamp,
) -> Result<u64> {
    let is_due = db.dialect().match_unlocked_rows(
        "SELECT rowid FROM deliveries WHERE status = 'pending' AND next_attempt_at <= $3
         ORDER BY next_attempt_at LIMIT $4",
    );
    let update = Statement::new(format!(
        "UPDATE deliveries SET status = 'delivering', attempts = attempts + 1, lease_token = $1, lease_expires_at = $2
         WHERE {is_due}"
    ));
    update.bind(token).bind(expires_at).bind(request.due_by).bind(request.limit as i64).execute(db).await
}

async fn load_claims(db: &mut Connection, token: &str, expires_at: Timestamp) -> Result<Vec<Claim>> {
    let select = Statement::new(
        "SELECT d.id, lease_token, lease_expires_at, attempts, next_attempt_at, url, secret, event_id, e.event_type, data,
                created_at, d.rowid AS serial, replays, subscription_id, active AS subscribed,
                d.ordered AS is_ordered, previous_secret, previous_secret_expires_at
         FROM deliveries d JOIN events e ON e.id = event_id JOIN subscriptions s ON s.id = subscription_id
         WHERE status = 'delivering' AND lease_expires_at = $1 AND lease_token = $2",
    );
    select.bind(expires_at).bind(token).fetch_all(db).await
}

async fn find_next_due(db: &mut Connection) -> Result<Option<Timestamp>> {
    let select = Statement::new(
        "SELECT due FROM (
             SELECT min(next_attempt_at) AS due FROM deliveries WHERE status = 'pending'
             UNION ALL SELECT min(lease_expires_at) FROM deliveries WHERE status = 'delivering') AS candidates
         WHERE due IS NOT NULL",
    );
    Ok(select.fetch_all(db).await?.into_iter().map(|(due,)| due).min())
}

/// Records each result whose worker still holds the row's lease token. A stale worker's result matches no row.
pub async fn record_results(db: &mut Connection, results: &[AttemptResult], defects: &Defects) -> Result<()> {
    if results.is_empty() {
        return Ok(());
    }
    let rows = results.iter().map(|result| {
        let (status, due_at) = match result.transition {
            StateTransition::Delivered => (Status::Delivered, None),
            StateTransition::RetryAt(due_at) | StateTransition::DeferredUntil(due_at) => (Status::Pending, Some(due_at)),
            StateTransition::Dead => (Status::Dead, None),
        };
        let AttemptResult { id, lease_token, outcome, .. } = result;
        let is_deferred = matches!(result.transition, StateTransition::DeferredUntil(_));
        let (outcome, deferred_count) = if is_deferred { (None, 1) } else { (Some(outcome), 0) };
        json!({"id": id, "token": lease_token, "status": status, "at": due_at, "outcome": outcome, "deferred": deferred_count})
    });
    let update = Statement::new(format!(
        "UPDATE deliveries
         SET status = r.value ->> 'status', next_attempt_at = CAST(r.value ->> 'at' AS BIGINT),
             attempts = attempts - CAST(r.value ->> 'deferred' AS BIGINT),
             last_outcome = coalesce(r.value ->> 'outcome', last_outcome), lease_token = NULL, lease_expires_at = NULL
         FROM {} r WHERE deliveries.id = r.value ->> 'id' {}",
        db.dialect().json_rows(),
        defects.alter_fencing_condition("AND lease_token = r.value ->> 'token'"),
    ));
    update.bind(Value::from_iter(rows)).execute(db).await.map(drop)
}
