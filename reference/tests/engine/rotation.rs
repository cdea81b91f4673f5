//! Secret rotation.

use hookproof_reference::Settings;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::fixture::{FAST_RETRY_KEYS, NEW_SECRET, SECRET, TestEngine};
use crate::receiver::Receiver;
use crate::receiver::Step::Status;

async fn rotate_secret(engine: &TestEngine, subscription: &Value, body: Value) -> u16 {
    let path = format!("/v1/subscriptions/{}/rotate-secret", subscription["id"].as_str().unwrap());
    engine.post(&path, body).send().await.unwrap().status().as_u16()
}

/// Delivers an event, and returns whether it verifies under `SECRET` and under `NEW_SECRET`.
async fn verify_next_delivery(engine: &TestEngine, receiver: &Receiver) -> [bool; 2] {
    engine.deliver_event("a").await;
    let request = receiver.get_requests().pop().unwrap();
    [SECRET, NEW_SECRET].map(|secret| Webhook::new(secret).unwrap().verify(&request.body, &request.headers).is_ok())
}

#[tokio::test]
async fn both_secrets_sign_until_the_overlap_ends() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, subscription) = engine.subscribe("a", &[Status(200)]).await;
    assert_eq!(verify_next_delivery(&engine, &receiver).await, [true, false]);
    for _ in 0..2 {
        assert_eq!(rotate_secret(&engine, &subscription, json!({"secret": NEW_SECRET})).await, 204);
    }
    let engine = engine.restart().await;
    assert_eq!(verify_next_delivery(&engine, &receiver).await, [true, true]);
    for body in [json!({"secret": NEW_SECRET, "overlap_seconds": 0}), json!({"secret": NEW_SECRET})] {
        assert_eq!(rotate_secret(&engine, &subscription, body).await, 204);
        assert_eq!(verify_next_delivery(&engine, &receiver).await, [false, true]);
    }
}

#[tokio::test]
async fn the_other_schemes_send_as_many_signatures_as_their_header_holds() {
    for (scheme, header, prefix, expected_count) in
        [("timestamp-body", "x-webhook-signature", "v1=", 2), ("body-hmac", "x-registry-signature", "sha256=", 1)]
    {
        let engine = TestEngine::start(&format!("signature = '{scheme}'")).await;
        let (receiver, subscription) = engine.subscribe("a", &[Status(200)]).await;
        rotate_secret(&engine, &subscription, json!({"secret": NEW_SECRET})).await;
        engine.deliver_event("a").await;
        assert_eq!(receiver.get_requests()[0].get_header(header).matches(prefix).count(), expected_count);
    }
}

#[tokio::test]
async fn an_invalid_rotation_is_rejected() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (_receiver, subscription) = engine.subscribe("a", &[Status(200)]).await;
    for body in
        [json!({"secret": ""}), json!({"secret": "whsec_!"}), json!({"secret": "s", "overlap_seconds": u64::MAX})]
    {
        assert_eq!(rotate_secret(&engine, &subscription, body).await, 422);
    }
    engine.delete(&format!("/v1/subscriptions/{}", subscription["id"].as_str().unwrap())).await;
    assert_eq!(rotate_secret(&engine, &subscription, json!({"secret": "s"})).await, 404);
}

#[tokio::test]
async fn stale_secret_keeps_the_secret_of_the_first_delivery() {
    let engine = TestEngine::with_defects(&["stale-secret"], Settings::default()).await;
    let (receiver, subscription) = engine.subscribe("a", &[Status(200)]).await;
    engine.deliver_event("a").await;
    rotate_secret(&engine, &subscription, json!({"secret": NEW_SECRET})).await;
    assert_eq!(verify_next_delivery(&engine, &receiver).await, [true, false]);
}
