//! Ordered subscriptions.

use serde_json::{Value, json};

use crate::fixture::{FAST_RETRY_KEYS, SECRET, TestEngine, send_request, wait_until};
use crate::receiver::Step::*;
use crate::receiver::{Receiver, Step};

async fn subscribe_ordered(engine: &TestEngine, script: &[Step]) -> Receiver {
    let receiver = Receiver::start(script).await;
    let body = json!({"url": receiver.url, "secret": SECRET, "event_type": "a", "ordered": true});
    assert_eq!(send_request(engine.post("/v1/subscriptions", body)).await.1["ordered"], true);
    receiver
}

async fn publish_number(engine: &TestEngine, number: usize) -> Value {
    send_request(engine.post("/v1/events", json!({"type": "a", "data": number}))).await.1
}

async fn wait_for_numbers(receiver: &Receiver, count: usize) -> Vec<u64> {
    let requests = wait_until(async || Some(receiver.get_requests()).filter(|requests| requests.len() >= count)).await;
    requests.iter().map(|request| request.parse_json()["data"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn order_holds_through_a_slow_response_retries_and_a_dead_letter_on_two_engines() {
    let first = TestEngine::start(FAST_RETRY_KEYS).await;
    let engines = [first.start_replica().await, first];
    let script = [Delay(300), Status(500), Reset, Status(200), Status(400), Status(200)];
    let receiver = subscribe_ordered(&engines[0], &script).await;
    for number in 0..6 {
        publish_number(&engines[number % 2], number).await;
    }
    assert_eq!(wait_for_numbers(&receiver, 8).await, [0, 1, 1, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_replay_waits_for_the_head_and_precedes_later_events() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let receiver = subscribe_ordered(&engine, &[Status(400), WithHeader(503, "retry-after: 2"), Status(200)]).await;
    let dead_letter = engine.wait_for_final_status(&publish_number(&engine, 0).await).await;
    let batch = json!({"events": [{"type": "a", "data": 1}, {"type": "a", "data": 2}]});
    send_request(engine.post("/v1/event-batches", batch)).await;
    send_request(engine.post(&format!("/v1/deliveries/{}/replay", dead_letter["id"].as_str().unwrap()), "")).await;
    assert_eq!(wait_for_numbers(&receiver, 5).await, [0, 1, 1, 0, 2]);
}

#[tokio::test]
async fn a_head_in_backoff_blocks_only_its_own_subscription() {
    let engine = TestEngine::start("schedule = ['1h']").await;
    let receiver = subscribe_ordered(&engine, &[Status(500), Status(200)]).await;
    let (unordered, _) = engine.subscribe("a", &[Status(500), Status(200)]).await;
    publish_number(&engine, 0).await;
    wait_for_numbers(&receiver, 1).await;
    let engine = engine.restart().await;
    let blocked = publish_number(&engine, 1).await;
    wait_for_numbers(&unordered, 2).await;
    let record = engine.get_delivery(&blocked).await;
    assert!(
        record["status"] == "pending" && record["attempts"] == 0 && record["next_attempt_at"].is_null(),
        "{record}"
    );
}

#[tokio::test]
async fn unordered_retries_lets_a_later_event_overtake_a_failed_one() {
    let engine = TestEngine::start("schedule = ['1h']\ndefects = ['unordered-retries']").await;
    let receiver = subscribe_ordered(&engine, &[Status(500), Status(200)]).await;
    for number in 0..3 {
        publish_number(&engine, number).await;
    }
    assert_eq!(wait_for_numbers(&receiver, 3).await, [0, 1, 2]);
}
