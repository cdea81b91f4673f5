//! Idempotent ingest, dead letters, unsubscribing and counters.

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::fixture::{FAST_RETRY_KEYS, TestEngine, send_request, wait_until};
use crate::receiver::Step::*;

fn get_id(record: &Value) -> &str {
    record["id"].as_str().unwrap()
}

#[tokio::test]
async fn an_idempotency_key_deduplicates_concurrent_requests_and_across_restarts() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    let publish_with_key = |engine: &TestEngine, key, data| {
        send_request(engine.post("/v1/events", json!({"type": "a", "data": data})).header("idempotency-key", key))
    };
    let responses = JoinSet::from_iter((0..20).map(|_| publish_with_key(&engine, "k", 1))).join_all().await;
    let event = &responses[0].1;
    assert!(responses.iter().all(|(_, body)| body == event));
    assert_eq!(responses.iter().filter(|(status, _)| *status == 202).count(), 1);
    engine.wait_for_final_status(event).await;

    let engine = engine.restart().await;
    assert_eq!(publish_with_key(&engine, "k", 1).await, (200, event.clone()));
    assert_eq!((publish_with_key(&engine, "k", 2).await.0, publish_with_key(&engine, "", 1).await.0), (422, 422));
    assert_eq!(
        send_request(engine.get("/v1/counters")).await.1,
        json!({"subscriptions": 1, "events": 1, "pending": 0, "delivering": 0, "delivered": 1, "dead": 0})
    );
    assert_eq!(receiver.get_requests().len(), 1);
}

#[tokio::test]
async fn a_dead_letter_is_listed_and_replayed_with_its_id_and_a_full_schedule() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(500), Status(500), Status(500), Status(500), Status(200)]).await;
    let event = engine.publish("a").await;
    let dead_letter = engine.wait_for_final_status(&event).await;
    let list_dead_letters =
        async |after| send_request(engine.get(&format!("/v1/dead-letters?after={after}"))).await.1["deliveries"].take();
    assert_eq!(
        (list_dead_letters("").await, list_dead_letters(get_id(&dead_letter)).await),
        (json!([dead_letter]), json!([]))
    );

    let replay = async |id| send_request(engine.post(&format!("/v1/deliveries/{id}/replay"), "")).await.0;
    assert_eq!(replay(get_id(&dead_letter)).await, 202);
    let record = engine.wait_for_final_status(&event).await;
    assert!(record["status"] == "delivered" && record["attempts"] == 2 && record["replays"] == 1, "{record}");
    assert!(receiver.get_requests().iter().all(|request| request.get_header("webhook-id") == get_id(&event)));
    assert_eq!(
        (replay(get_id(&dead_letter)).await, replay("dlv_0").await, list_dead_letters("").await),
        (409, 404, json!([]))
    );
}

#[tokio::test]
async fn unsubscribing_ends_new_events_and_retries_whether_waiting_or_in_flight() {
    let engine = TestEngine::start("schedule = ['10ms']\ntimeout = '2s'").await;
    for step in [WithHeader(503, "retry-after: 3600"), Hang] {
        let (receiver, subscription) = engine.subscribe("a", &[step]).await;
        let event = engine.publish("a").await;
        wait_until(async || receiver.get_requests().pop()).await;
        if !matches!(step, Hang) {
            wait_until(async || (engine.get_delivery(&event).await["status"] == "pending").then_some(())).await;
        }
        assert_eq!(engine.delete(&format!("/v1/subscriptions/{}", get_id(&subscription))).await, 204);
        let record = engine.wait_for_final_status(&event).await;
        assert_eq!((&record["last_outcome"], receiver.get_requests().len()), (&json!("unsubscribed"), 1));
        assert_eq!(engine.publish("a").await["deliveries"], json!([]));
        assert_eq!(send_request(engine.post(&format!("/v1/deliveries/{}/replay", get_id(&record)), "")).await.0, 409);
    }
    assert_eq!(engine.delete("/v1/subscriptions/sub_0").await, 404);
}
