//! Requests for tests, signed without the code that verifies them.

use std::time::{Duration, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};

use super::{AnalysisContext, RawRequest, Request, RequestOverrides};
use crate::history::History;
use crate::redact::Redactor;
use crate::testing::{build_delivery, build_run};

pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
pub const PRIVATE_KEY: &str = "whsk_AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=";
pub const NOW: &str = "1800000000";

pub fn build_post(headers: &[(&str, &str)], body: &str) -> RawRequest {
    RawRequest {
        method: "POST".into(),
        target: "/hook".into(),
        minor_version: 1,
        headers: headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        body: body.into(),
        ..RawRequest::default()
    }
}

pub fn analyze(raw: &RawRequest) -> Request {
    analyze_with(raw, Some(SECRET), &RequestOverrides::default())
}

pub fn analyze_with(raw: &RawRequest, secret: Option<&str>, overrides: &RequestOverrides) -> Request {
    analyze_request(raw, secret, None, overrides)
}

/// As a run does after a rotation from [`SECRET`] to `new_secret`.
pub fn analyze_after_rotation(raw: &RawRequest, new_secret: &str) -> Request {
    let (overrides, redactor) = (&RequestOverrides::default(), &Redactor::default());
    let context =
        AnalysisContext { secret: None, endpoint_id: None, origin: "", marker_prefix: "hpmark", overrides, redactor };
    Request::analyze_with_new_secret(raw, context, new_secret).unwrap_or_else(|| analyze(raw))
}

pub fn analyze_request(
    raw: &RawRequest,
    secret: Option<&str>,
    endpoint_id: Option<&str>,
    overrides: &RequestOverrides,
) -> Request {
    let mut redactor = Redactor::default();
    redactor.add_secret(secret.unwrap_or_default());
    let origin = "http://127.0.0.1:9000";
    Request::analyze(
        raw,
        AnalysisContext { secret, endpoint_id, origin, marker_prefix: "hpmark", overrides, redactor: &redactor },
    )
}

/// Returns a history whose healthy delivery sent `raw`.
pub fn create_history_with_request(raw: &RawRequest) -> History {
    build_run([build_delivery("200", &[]).with_requests([analyze(raw)])])
}

/// A run whose healthy delivery sent the first of `attempts`, and whose failing delivery sent them all, 1 s apart.
pub fn create_history_with_retries(attempts: &[&RawRequest]) -> History {
    let mut history = create_history_with_request(attempts[0]);
    let failing = build_delivery("500", &vec![1.0; attempts.len() - 1]);
    history.deliveries.push(failing.with_requests(attempts.iter().map(|raw| analyze(raw))));
    history
}

/// Sets `raw.received_at` to `offset_seconds` after [`NOW`].
pub fn set_received_at(raw: RawRequest, offset_seconds: i64) -> RawRequest {
    let unix_seconds = NOW.parse::<u64>().unwrap().strict_add_signed(offset_seconds);
    RawRequest { received_at: Some(UNIX_EPOCH + Duration::from_secs(unix_seconds)), ..raw }
}

pub fn compute_hmac_sha256(key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_ref()).unwrap();
    mac.chain_update(message).finalize().into_bytes().to_vec()
}

/// Keyed with [`SECRET`] as text.
pub fn sign_as_hex(message: &str) -> String {
    hex::encode(compute_hmac_sha256(SECRET, message))
}

/// Signed by the official Standard Webhooks library.
pub fn build_standard_webhook(secret: &str, id: &str, body: &str) -> RawRequest {
    let signer = standardwebhooks::Webhook::new(secret).unwrap();
    let signature = signer.sign(id, NOW.parse().unwrap(), body.as_bytes()).unwrap();
    build_post(&[("webhook-id", id), ("webhook-timestamp", NOW), ("webhook-signature", &signature)], body)
}
