//! Creating and deleting subscriptions, and rotating their secrets.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, ApiState, EventType, IdParameter};
use crate::records::{AdminCommand, Subscription, generate_id};
use crate::signature::SignatureScheme;
use crate::time::Timestamp;

const DEFAULT_OVERLAP: Duration = Duration::from_hours(24);
const MAX_OVERLAP: Duration = Duration::from_hours(30 * 24);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SubscribeBody {
    url: String,
    secret: String,
    event_type: EventType,
    #[serde(default)]
    ordered: bool,
}

pub(super) async fn create_subscription(
    State(api): State<ApiState>,
    body: Result<Json<SubscribeBody>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let Json(SubscribeBody { url: url_text, secret, event_type: EventType(event_type), ordered }) = body?;
    let url = Url::parse(&url_text).map_err(|error| ApiError::new_unprocessable(format!("url: {error}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(ApiError::new_unprocessable("url: must start with http:// or https://"));
    }
    if let Some(guard) = api.defects.filter_subscription_guard(api.address_guard.as_ref(), &url_text, &url) {
        guard.check_literal(&url).map_err(|error| ApiError::new_unprocessable(format!("url: {error}")))?;
    }
    validate_secret(&secret, api.scheme)?;

    let id = generate_id("sub");
    let response = json!({"id": id, "url": redact_password(url.clone()), "event_type": event_type, "ordered": ordered});
    let subscription = Subscription { id, url: url.into(), secret, event_type, is_ordered: ordered };
    api.store.execute_command(AdminCommand::Subscribe(subscription)).await?;
    Ok((StatusCode::CREATED, Json(response)))
}

fn redact_password(mut url: Url) -> String {
    // This fails only for a URL without a host, which has no password.
    let _ = url.set_password(url.password().map(|_| "***"));
    url.into()
}

fn validate_secret(secret: &str, scheme: SignatureScheme) -> Result<(), ApiError> {
    if secret.is_empty() {
        return Err(ApiError::new_unprocessable("secret: must not be empty"));
    }
    if secret.contains('\0') {
        return Err(ApiError::new_unprocessable("secret: must not contain a NUL character"));
    }
    scheme.derive_key(secret).map(drop).map_err(|error| ApiError::new_unprocessable(format!("secret: {error}")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RotateBody {
    secret: String,
    overlap_seconds: Option<u64>,
}

pub(super) async fn rotate_secret(
    State(api): State<ApiState>,
    id: IdParameter,
    body: Result<Json<RotateBody>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    let Json(RotateBody { secret, overlap_seconds }) = body?;
    validate_secret(&secret, api.scheme)?;
    let overlap = overlap_seconds.map_or(DEFAULT_OVERLAP, Duration::from_secs);
    if overlap > MAX_OVERLAP {
        return Err(ApiError::new_unprocessable(format!("overlap_seconds: must be at most {}", MAX_OVERLAP.as_secs())));
    }
    let overlap_ends_at = Timestamp::now().add_duration(overlap);
    update_subscription(&api, AdminCommand::RotateSecret { id: id?.0.0, secret, overlap_ends_at }).await
}

pub(super) async fn delete_subscription(State(api): State<ApiState>, id: IdParameter) -> Result<StatusCode, ApiError> {
    update_subscription(&api, AdminCommand::Unsubscribe(id?.0.0)).await
}

async fn update_subscription(api: &ApiState, command: AdminCommand) -> Result<StatusCode, ApiError> {
    if let Some(command) = api.defects.filter_command(command)
        && !api.store.execute_command(command).await?
    {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "no such subscription"));
    }
    Ok(StatusCode::NO_CONTENT)
}
