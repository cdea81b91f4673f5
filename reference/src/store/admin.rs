//! The SQL behind subscriptions, dead letters and counters.

use sqlx::{Error, Result};

use super::connection::{Connection, ReaderPool, Statement};
use super::ordering::ChangedSubscriptions;
use super::queries::reclaim_expired_leases;
use crate::records::*;

/// Returns whether `command` changed a row.
pub async fn execute_command(
    db: &mut Connection,
    command: &AdminCommand,
    changed_subscriptions: &mut ChangedSubscriptions,
) -> Result<bool> {
    let row_count = match command {
        AdminCommand::Subscribe(Subscription { id, url, secret, event_type, is_ordered }) => {
            let insert = Statement::new(
                "INSERT INTO subscriptions (id, url, secret, event_type, ordered) VALUES ($1, $2, $3, $4, $5 = 1)",
            );
            insert.bind(id).bind(url).bind(secret).bind(event_type).bind(i64::from(*is_ordered)).execute(db).await?
        }
        AdminCommand::Reclaim { expired_by } => reclaim_expired_leases(db, *expired_by).await?,
        AdminCommand::Unsubscribe(id) => unsubscribe(db, id).await?,
        AdminCommand::RotateSecret { id, secret, overlap_ends_at } => {
            // A repeated request keeps the previous secret, which the receiver may still need, and never extends its overlap.
            let update = Statement::new(
                "UPDATE subscriptions SET secret = $2,
                     previous_secret_expires_at =
                         CASE WHEN secret = $2 AND previous_secret_expires_at < $3 THEN previous_secret_expires_at ELSE $3 END,
                     previous_secret = CASE WHEN secret = $2 THEN previous_secret ELSE secret END
                 WHERE id = $1 AND active",
            );
            update.bind(id).bind(secret).bind(*overlap_ends_at).execute(db).await?
        }
        AdminCommand::Replay(id, at) => {
            let select = Statement::new("SELECT subscription_id FROM deliveries WHERE id = $1 AND ordered");
            changed_subscriptions.extend(select.bind(id).fetch_all(db).await?.into_iter().map(|(id,)| id));
            let update = Statement::new(
                "UPDATE deliveries SET status = 'pending', attempts = 0, replays = replays + 1,
                     next_attempt_at = CASE WHEN NOT ordered THEN $1 END
                 WHERE id = $2 AND status = 'dead' AND (SELECT active FROM subscriptions s WHERE s.id = subscription_id)",
            );
            update.bind(*at).bind(id).execute(db).await?
        }
    };
    Ok(row_count > 0)
}

/// Locks the subscription before its deliveries, as `promote_heads` does, to avoid a deadlock.
async fn unsubscribe(db: &mut Connection, id: &str) -> Result<u64> {
    let deactivate =
        Statement::new("UPDATE subscriptions SET active = FALSE, secret = '', previous_secret = NULL WHERE id = $1");
    let row_count = deactivate.bind(id).execute(db).await?;
    let cancel = Statement::new(
        "UPDATE deliveries SET status = 'dead', next_attempt_at = NULL, last_outcome = $1
         WHERE status = 'pending' AND subscription_id = $2",
    );
    cancel.bind(UNSUBSCRIBED).bind(id).execute(db).await?;
    Ok(row_count)
}

pub async fn find_delivery(readers: &ReaderPool, id: &str) -> Result<Option<Delivery>> {
    Ok(Statement::new("SELECT * FROM deliveries WHERE id = $1").bind(id).read_all(readers).await?.pop())
}

pub async fn list_dead_letters(readers: &ReaderPool, after: &str, limit: u32) -> Result<Vec<Delivery>> {
    let select = Statement::new("SELECT * FROM deliveries WHERE status = 'dead' AND id > $1 ORDER BY id LIMIT $2");
    select.bind(after).bind(i64::from(limit)).read_all(readers).await
}

pub async fn read_counters(readers: &ReaderPool) -> Result<Counters> {
    let select = Statement::new(
        "SELECT (SELECT count(*) FROM subscriptions WHERE active) AS subscriptions,
                (SELECT count(*) FROM events) AS events,
                count(*) FILTER (WHERE status = 'pending') AS pending,
                count(*) FILTER (WHERE status = 'delivering') AS delivering,
                count(*) FILTER (WHERE status = 'delivered') AS delivered,
                count(*) FILTER (WHERE status = 'dead') AS dead
         FROM deliveries",
    );
    select.read_all(readers).await?.pop().ok_or(Error::RowNotFound)
}
