//! Stores events with their deliveries. It runs inside the writer's transaction. If two replicas race on one
//! idempotency key, the unique index fails the later transaction, whose repetition finds the original.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use sqlx::Result;

use super::connection::{Connection, Statement};
use super::ordering::ChangedSubscriptions;
use crate::columns::impl_from_row;
use crate::defect::Defects;
use crate::records::*;

struct Subscriber {
    id: String,
    event_type: String,
    ordered: bool,
}

impl_from_row!(Subscriber { id, event_type, ordered });

/// An event that holds an idempotency key.
struct OriginalEvent {
    event_type: String,
    data: String,
    receipt: Receipt,
}

/// Stores each new event with one delivery for each subscription to its type. A batch is stored whole or not at all.
pub async fn publish_batches(
    db: &mut Connection,
    batches: &[Vec<Event>],
    changed_subscriptions: &mut ChangedSubscriptions,
    defects: &Defects,
) -> Result<Vec<PublishResult>> {
    if batches.is_empty() {
        return Ok(Vec::new());
    }
    let all_events: Vec<_> = batches.iter().flatten().collect();
    let subscribers = load_subscribers(db, &all_events).await?;
    let mut originals = load_original_events(db, &all_events, defects).await?;
    let (mut new_events, mut new_deliveries, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for batch in batches {
        if has_key_conflict(batch, &originals) {
            results.push(PublishResult::KeyConflict);
            continue;
        }
        let (mut receipts, previous_event_count) = (Vec::new(), new_events.len());
        for event in batch {
            if let Some(original) = event.idempotency_key.as_ref().and_then(|key| originals.get(key)) {
                receipts.push(original.receipt.clone());
                continue;
            }
            let mut receipt = Receipt { id: event.id.clone(), deliveries: Vec::new() };
            for subscriber in defects.alter_subscribers(subscribers.get(&event.event_type).map_or(&[], Vec::as_slice)) {
                let delivery = NewDelivery { id: generate_id("dlv"), subscription_id: subscriber.id.clone() };
                let due_at = (!subscriber.ordered).then_some(event.created_at);
                new_deliveries.push(json!([delivery.id, event.id, subscriber.id, due_at]));
                changed_subscriptions.extend(subscriber.ordered.then(|| subscriber.id.clone()));
                receipt.deliveries.push(delivery);
            }
            new_events.push(json!([event.id, event.event_type, event.data, event.created_at, event.idempotency_key]));
            if let Some(key) = &event.idempotency_key {
                let (event_type, data) = (event.event_type.clone(), event.data.clone());
                originals.insert(key.clone(), OriginalEvent { event_type, data, receipt: receipt.clone() });
            }
            receipts.push(receipt);
        }
        let is_new = new_events.len() > previous_event_count;
        results.push(if is_new { PublishResult::New(receipts) } else { PublishResult::Duplicate(receipts) });
    }
    insert_rows(db, new_events, new_deliveries, defects).await?;
    Ok(results)
}

/// Whether an event of `batch` has the idempotency key of an earlier event with other content.
fn has_key_conflict(batch: &[Event], originals: &HashMap<String, OriginalEvent>) -> bool {
    let mut content_by_key = HashMap::new();
    batch.iter().any(|event| {
        let Some(key) = &event.idempotency_key else { return false };
        let content = (&event.event_type, &event.data);
        let stored_content = originals.get(key).map(|original| (&original.event_type, &original.data));
        *content_by_key.entry(key).or_insert(stored_content.unwrap_or(content)) != content
    })
}

/// A delivery without a due time belongs to an ordered subscription.
async fn insert_rows(
    db: &mut Connection,
    new_events: Vec<Value>,
    new_deliveries: Vec<Value>,
    defects: &Defects,
) -> Result<()> {
    let rows = db.dialect().json_rows();
    let insert_events = Statement::new(format!(
        "INSERT INTO events (id, event_type, data, created_at, idempotency_key)
         SELECT value ->> 0, value ->> 1, value ->> 2, CAST(value ->> 3 AS BIGINT), value ->> 4 FROM {rows}"
    ));
    insert_events.bind(Value::from(new_events)).execute(db).await?;
    defects.after_event_insert(db).await?;
    let insert_deliveries = Statement::new(format!(
        "INSERT INTO deliveries (id, event_id, subscription_id, next_attempt_at, ordered)
         SELECT value ->> 0, value ->> 1, value ->> 2, CAST(value ->> 3 AS BIGINT), value ->> 3 IS NULL FROM {rows}"
    ));
    insert_deliveries.bind(Value::from(new_deliveries)).execute(db).await.map(drop)
}

/// Subscribers by event type.
async fn load_subscribers(db: &mut Connection, events: &[&Event]) -> Result<HashMap<String, Vec<Subscriber>>> {
    let types: HashSet<_> = events.iter().map(|event| [&event.event_type]).collect();
    let select = Statement::new(format!(
        "SELECT event_type, id, ordered FROM subscriptions WHERE active AND event_type IN (SELECT value ->> 0 FROM {})",
        db.dialect().json_rows()
    ));
    let rows: Vec<Subscriber> = select.bind(json!(types)).fetch_all(db).await?;
    let mut by_type = HashMap::<_, Vec<_>>::new();
    for subscriber in rows {
        by_type.entry(subscriber.event_type.clone()).or_default().push(subscriber);
    }
    Ok(by_type)
}

/// Returns the stored events that share an idempotency key with one of `events`, by key.
async fn load_original_events(
    db: &mut Connection,
    events: &[&Event],
    defects: &Defects,
) -> Result<HashMap<String, OriginalEvent>> {
    let keys: Vec<_> = events.iter().filter_map(|event| Some([event.idempotency_key.as_ref()?])).collect();
    let select = Statement::new(format!(
        "SELECT idempotency_key, id, event_type, data FROM events WHERE idempotency_key IN (SELECT value ->> 0 FROM {})",
        db.dialect().json_rows()
    ));
    let rows: Vec<(String, String, String, String)> = select.bind(json!(keys)).fetch_all(db).await?;
    let mut by_key = HashMap::new();
    for (key, id, event_type, data) in rows {
        let select = Statement::new("SELECT id, subscription_id FROM deliveries WHERE event_id = $1 ORDER BY rowid");
        let deliveries = select.bind(&id).fetch_all(db).await?;
        if let Some(deliveries) = defects.alter_stored_deliveries(db, &id, deliveries).await? {
            by_key.insert(key, OriginalEvent { event_type, data, receipt: Receipt { id, deliveries } });
        }
    }
    Ok(by_key)
}
