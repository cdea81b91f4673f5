//! Atomic batches of events.

use hookproof_reference::Settings;
use serde_json::{Value, json};

use crate::fixture::{FAST_RETRY_KEYS, TestEngine, send_request, wait_until};
use crate::receiver::Step::Status;

async fn publish_batch(engine: &TestEngine, events: &[&Value]) -> (u16, Value) {
    send_request(engine.post("/v1/event-batches", json!({"events": events}))).await
}

fn build_event(key: &str, data: u32) -> Value {
    json!({"type": "a", "data": data, "idempotency_key": key})
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    let (first, second, third) = (build_event("1", 1), build_event("2", 2), build_event("3", 3));
    let (status, receipts) = publish_batch(&engine, &[&first, &second]).await;
    assert_eq!(status, 202);
    assert_eq!(publish_batch(&engine, &[&first, &second]).await, (200, receipts));

    for (events, expected_text) in [
        (vec![&third, &json!({"type": "", "data": 1})], "events[1].type"),
        (vec![&third, &build_event("\0", 1)], "events[1].idempotency_key"),
        (vec![&third, &build_event("1", 9)], "already used"),
        (vec![&third, &build_event("3", 9)], "already used"),
        (vec![&third; 101], "1 to 100"),
        (vec![], "1 to 100"),
    ] {
        let (status, body) = publish_batch(&engine, &events).await;
        assert!(status == 422 && body["error"].as_str().unwrap().contains(expected_text), "{expected_text}: {body}");
    }
    assert_eq!(send_request(engine.get("/v1/counters")).await.1["events"], 2);
    wait_until(async || (receiver.get_requests().len() == 2).then_some(())).await;
}

#[tokio::test]
async fn sends_before_commit_delivers_the_events_of_a_rejected_batch() {
    let engine = TestEngine::with_defects(&["sends-before-commit"], Settings::default()).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    assert_eq!(publish_batch(&engine, &[&build_event("1", 7), &json!({"type": "", "data": 1})]).await.0, 422);
    assert_eq!(wait_until(async || receiver.get_requests().pop()).await.parse_json()["data"], 7);
}
