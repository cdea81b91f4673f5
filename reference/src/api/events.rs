//! Publishing one event, or an atomic batch of them.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{ApiError, ApiState, EventType};
use crate::records::{Event, PublishResult, Receipt, generate_id};
use crate::time::Timestamp;

const MAX_KEY_BYTES: usize = 255;
const MAX_BATCH_LENGTH: usize = 100;
const KEY_HEADER: &str = "Idempotency-Key";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PublishBody {
    r#type: EventType,
    data: Box<RawValue>,
}

pub(super) async fn publish_event(
    State(api): State<ApiState>,
    headers: HeaderMap,
    body: Result<Json<PublishBody>, JsonRejection>,
) -> Result<(StatusCode, Json<Option<Receipt>>), ApiError> {
    let Json(PublishBody { r#type, data }) = body?;
    let key = headers.get(KEY_HEADER).map(|key| parse_idempotency_key(key.as_bytes(), KEY_HEADER)).transpose()?;
    let (status, mut receipts) = store_events(&api, vec![build_event(&api, r#type, &data, key)], KEY_HEADER).await?;
    Ok((status, Json(receipts.pop())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BatchBody {
    events: Vec<BatchElement>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchElement {
    r#type: String,
    data: Box<RawValue>,
    idempotency_key: Option<String>,
}

pub(super) async fn publish_batch(
    State(api): State<ApiState>,
    headers: HeaderMap,
    body: Result<Json<BatchBody>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let Json(BatchBody { events: elements }) = body?;
    if !(1..=MAX_BATCH_LENGTH).contains(&elements.len()) {
        return Err(ApiError::new_unprocessable(format!("events: must have 1 to {MAX_BATCH_LENGTH} elements")));
    }
    if headers.contains_key(KEY_HEADER) {
        return Err(ApiError::new_unprocessable(format!("{KEY_HEADER}: in a batch, set each event's idempotency_key")));
    }
    let mut events = Vec::new();
    for (index, element) in elements.into_iter().enumerate() {
        match parse_batch_element(&api, element, index) {
            Ok(event) => events.push(event),
            Err(error) => {
                api.defects.before_batch_rejection(&api.store, events).await;
                return Err(error);
            }
        }
    }
    let (status, receipts) = store_events(&api, events, "idempotency_key").await?;
    Ok((status, Json(json!({"events": receipts}))))
}

fn parse_batch_element(api: &ApiState, element: BatchElement, index: usize) -> Result<Event, ApiError> {
    let event_type = EventType::try_from(element.r#type)
        .map_err(|error| ApiError::new_unprocessable(format!("events[{index}].type: {error}")))?;
    let field_name = format!("events[{index}].idempotency_key");
    let key = element.idempotency_key.map(|key| parse_idempotency_key(key.as_bytes(), &field_name)).transpose()?;
    Ok(build_event(api, event_type, &element.data, key))
}

fn parse_idempotency_key(key: &[u8], field_name: &str) -> Result<String, ApiError> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) && key.iter().all(|byte| matches!(byte, b'\t' | b' '..=b'~')) {
        Ok(String::from_utf8_lossy(key).into_owned())
    } else {
        Err(ApiError::new_unprocessable(format!("{field_name}: must be 1 to {MAX_KEY_BYTES} ASCII characters")))
    }
}

fn build_event(api: &ApiState, EventType(event_type): EventType, data: &RawValue, key: Option<String>) -> Event {
    Event {
        id: generate_id("evt"),
        event_type,
        data: data.get().to_owned(),
        created_at: Timestamp::now(),
        idempotency_key: api.defects.alter_idempotency_key(key),
    }
}

async fn store_events(
    api: &ApiState,
    events: Vec<Event>,
    key_name: &str,
) -> Result<(StatusCode, Vec<Receipt>), ApiError> {
    match api.defects.alter_publish_result(api.store.publish(events).await)? {
        PublishResult::New(receipts) => Ok((StatusCode::ACCEPTED, receipts)),
        PublishResult::Duplicate(receipts) => Ok((StatusCode::OK, receipts)),
        PublishResult::KeyConflict => {
            Err(ApiError::new_unprocessable(format!("{key_name}: already used for another type or other data")))
        }
    }
}
