//! Ordered subscriptions. Only the head of such a subscription has a `next_attempt_at`, so the claim needs no condition
//! of its own: the other unfinished deliveries are blocked, and never due.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sqlx::Result;

use super::connection::{Connection, Statement};
use crate::defect::Defects;
use crate::time::Timestamp;

/// The ids of the ordered subscriptions whose deliveries a transaction has changed.
pub type ChangedSubscriptions = BTreeSet<String>;

/// Makes the oldest blocked delivery due, in each of `subscription_ids` that has no head.
pub async fn promote_heads(
    db: &mut Connection,
    subscription_ids: &ChangedSubscriptions,
    defects: &Defects,
) -> Result<()> {
    if subscription_ids.is_empty() {
        return Ok(());
    }
    let (ids, rows) = (Value::from_iter(subscription_ids.iter().map(|id| json!([id]))), db.dialect().json_rows());
    // Without the lock, one replica could block a new delivery behind a head while another finishes that head.
    if let Some(clause) = db.dialect().row_lock_clause() {
        let lock =
            format!("SELECT id FROM subscriptions WHERE id IN (SELECT value ->> 0 FROM {rows}) ORDER BY id {clause}");
        Statement::new(lock).bind(ids.clone()).execute(db).await?;
    }
    let update = Statement::new(format!(
        "UPDATE deliveries SET next_attempt_at = $2 WHERE rowid IN (
             SELECT (SELECT b.rowid FROM deliveries b
                     WHERE subscription_id = s.value ->> 0 AND ordered AND status = 'pending' AND next_attempt_at IS NULL
                     ORDER BY subscription_id, b.rowid LIMIT 1)
             FROM {rows} s
             WHERE NOT EXISTS (SELECT 1 FROM deliveries WHERE subscription_id = s.value ->> 0 AND {}))",
        defects.alter_head_condition("ordered AND next_attempt_at IS NOT NULL"),
    ));
    update.bind(ids).bind(Timestamp::now()).execute(db).await.map(drop)
}
