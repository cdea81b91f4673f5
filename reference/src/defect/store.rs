//! Hooks on the store's statements. Each defect changes nothing until its own database fault occurs.

use std::time::Duration;

use serde_json::json;
use sqlx::Result;
use tokio::time::Instant;

use super::set::{Defect, Defects};
use crate::records::*;
use crate::store::{Connection, Statement, StoreError};
use crate::time::Timestamp;

/// Replicas wake at the same time for a due row, so a claim that was always unconditional would need no fault to fail.
const SLOW_SELECT_THRESHOLD: Duration = Duration::from_millis(50);

impl Defects {
    /// Runs between the insertion of events and that of their deliveries.
    pub async fn after_event_insert(&self, db: &mut Connection) -> Result<()> {
        if self.is_enabled(Defect::CommitsEventFirst) {
            db.execute_raw("COMMIT").await?;
            db.execute_raw(db.dialect().begin_statement()).await?;
        }
        Ok(())
    }

    /// Returns the deliveries to report for a repetition of the stored event `event_id`, or `None` to store it again.
    pub async fn alter_stored_deliveries(
        &self,
        db: &mut Connection,
        event_id: &str,
        deliveries: Vec<NewDelivery>,
    ) -> Result<Option<Vec<NewDelivery>>> {
        if !self.is_enabled(Defect::CommitsEventFirst) || !deliveries.is_empty() {
            return Ok(Some(deliveries));
        }
        let missing_deliveries = Statement::new(
            "SELECT 'dlv_' || e.id AS id, s.id AS subscription_id
             FROM events e JOIN subscriptions s ON s.event_type = e.event_type WHERE e.id = $1 AND active",
        );
        let missing_deliveries = missing_deliveries.bind(event_id).fetch_all(db).await?;
        // A process repairs its own incomplete events, so that only a crash loses one.
        let delete = Statement::new("DELETE FROM events WHERE id = $1 AND created_at >= $2").bind(event_id);
        let is_deleted = !missing_deliveries.is_empty() && delete.bind(self.loaded_at).execute(db).await? > 0;
        Ok((!is_deleted).then_some(missing_deliveries))
    }

    /// Runs before a transaction that failed is repeated.
    pub fn alter_interrupted_results(&self, results: &mut [AttemptResult]) {
        for result in results.iter_mut().filter(|_| self.is_enabled(Defect::DropsOnDisconnect)) {
            if let StateTransition::RetryAt(_) = result.transition {
                result.transition = StateTransition::Dead;
            }
        }
    }

    pub fn alter_publish_result(&self, result: Result<PublishResult, StoreError>) -> Result<PublishResult, StoreError> {
        match result {
            Err(StoreError::Unreachable(_)) if self.is_enabled(Defect::AcceptsWithoutStoring) => {
                let delivery = NewDelivery { id: generate_id("dlv"), subscription_id: generate_id("sub") };
                Ok(PublishResult::New(vec![Receipt { id: generate_id("evt"), deliveries: vec![delivery] }]))
            }
            result => result,
        }
    }

    /// Returns the number of rows leased, or `None` if the correct claim is to run.
    pub async fn replace_claim(
        &self,
        db: &mut Connection,
        request: &ClaimRequest,
        token: &str,
        expires_at: Timestamp,
    ) -> Result<Option<u64>> {
        if !self.is_enabled(Defect::ClaimsWithoutLock) {
            return Ok(None);
        }
        let started_at = Instant::now();
        let select = Statement::new(
            "SELECT id FROM deliveries WHERE status = 'pending' AND next_attempt_at <= $1
             ORDER BY next_attempt_at LIMIT $2",
        );
        let ids: Vec<(String,)> = select.bind(request.due_by).bind(request.limit as i64).fetch_all(db).await?;
        if ids.is_empty() {
            return Ok(Some(0));
        }
        let update = Statement::new(format!(
            "UPDATE deliveries SET status = 'delivering', attempts = attempts + 1, lease_token = $2,
                 lease_expires_at = $3, next_attempt_at = coalesce(next_attempt_at, $4)
             WHERE id IN (SELECT value ->> 0 FROM {}) AND ($5 = 1 OR status = 'pending' AND next_attempt_at <= $4)",
            db.dialect().json_rows()
        ));
        let is_unconditional = i64::from(started_at.elapsed() > SLOW_SELECT_THRESHOLD);
        let update = update.bind(json!(ids)).bind(token).bind(expires_at).bind(request.due_by).bind(is_unconditional);
        update.execute(db).await.map(Some)
    }

    /// Runs in the last transaction before a shutdown.
    pub async fn before_close(&self, db: &mut Connection) -> Result<()> {
        if self.is_enabled(Defect::DropsOnShutdown) {
            db.execute_raw(
                "UPDATE deliveries SET status = 'delivered', next_attempt_at = NULL, lease_token = NULL,
                     lease_expires_at = NULL, last_outcome = 'cancelled'
                 WHERE status IN ('pending', 'delivering')",
            )
            .await?;
        }
        Ok(())
    }

    /// Returns the SQL to apply, given the `condition` that a delivery blocks the later ones of its subscription.
    pub fn alter_head_condition(&self, condition: &str) -> String {
        let restriction = if self.is_enabled(Defect::UnorderedRetries) { " AND last_outcome IS NULL" } else { "" };
        format!("{condition}{restriction}")
    }

    /// Returns the SQL to apply, given the `condition` that the result's token is still on its row.
    pub fn alter_fencing_condition(&self, condition: &'static str) -> &'static str {
        if self.is_enabled(Defect::CompletesWithoutToken) { "" } else { condition }
    }
}
