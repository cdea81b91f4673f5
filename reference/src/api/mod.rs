//! The REST API.

mod error;
mod events;
mod subscriptions;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use self::error::ApiError;
use crate::address_guard::AddressGuard;
use crate::defect::Defects;
use crate::records::{AdminCommand, Counters, Delivery, Status};
use crate::signature::SignatureScheme;
use crate::store::Store;
use crate::time::Timestamp;

const MAX_BODY_BYTES: usize = 256 * 1024;
const MAX_TYPE_BYTES: usize = 255;
const PAGE_SIZE: u32 = 100;

type IdParameter = Result<Path<Id>, PathRejection>;

#[derive(Clone)]
struct ApiState {
    store: Store,
    scheme: SignatureScheme,
    address_guard: Option<AddressGuard>,
    defects: Defects,
}

pub fn build_router(
    store: Store,
    scheme: SignatureScheme,
    address_guard: Option<AddressGuard>,
    defects: Defects,
) -> Router {
    Router::new()
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route("/v1/subscriptions", post(subscriptions::create_subscription))
        .route("/v1/subscriptions/{id}", delete(subscriptions::delete_subscription))
        .route("/v1/subscriptions/{id}/rotate-secret", post(subscriptions::rotate_secret))
        .route("/v1/events", post(events::publish_event))
        .route("/v1/event-batches", post(events::publish_batch))
        .route("/v1/deliveries/{id}", get(get_delivery))
        .route("/v1/deliveries/{id}/replay", post(replay_delivery))
        .route("/v1/dead-letters", get(list_dead_letters))
        .route("/v1/counters", get(get_counters))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such path"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed for this path")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(ApiState { store, scheme, address_guard, defects })
}

async fn get_delivery(State(api): State<ApiState>, id: IdParameter) -> Result<Json<Delivery>, ApiError> {
    let delivery = api.store.find_delivery(&id?.0.0).await?;
    delivery.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no such delivery"))
}

async fn replay_delivery(
    State(api): State<ApiState>,
    id: IdParameter,
) -> Result<(StatusCode, Json<Delivery>), ApiError> {
    let id = id?;
    let is_replayed = api.store.execute_command(AdminCommand::Replay(id.0.0.clone(), Timestamp::now())).await?;
    let delivery = get_delivery(State(api), Ok(id)).await?;
    match (is_replayed, delivery.status) {
        (true, _) => Ok((StatusCode::ACCEPTED, delivery)),
        (false, Status::Dead) => {
            Err(ApiError::new(StatusCode::CONFLICT, "the subscription of this delivery was deleted"))
        }
        (false, _) => Err(ApiError::new(StatusCode::CONFLICT, "only a dead delivery can be replayed")),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PageQuery {
    #[serde(default)]
    after: Id,
}

async fn list_dead_letters(
    State(api): State<ApiState>,
    page: Result<Query<PageQuery>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({"deliveries": api.store.list_dead_letters(&page?.after.0, PAGE_SIZE).await?})))
}

async fn get_counters(State(api): State<ApiState>) -> Result<Json<Counters>, ApiError> {
    Ok(Json(api.store.read_counters().await?))
}

/// An id from a URL. PostgreSQL would fail a whole transaction on a NUL character.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Id(String);

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains('\0') { Err("an id must not contain a NUL character") } else { Ok(Self(text)) }
    }
}

/// A string that is valid as the `type` of a CloudEvent.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct EventType(String);

impl TryFrom<String> for EventType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if (1..=MAX_TYPE_BYTES).contains(&text.len()) && !text.contains(char::is_control) {
            Ok(Self(text))
        } else {
            Err(format!("an event type is 1 to {MAX_TYPE_BYTES} bytes with no control characters"))
        }
    }
}
