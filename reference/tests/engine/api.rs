//! The REST API.

use serde_json::json;

use crate::fixture::{FAST_RETRY_KEYS, SECRET, TestEngine, send_request, wait_until};
use crate::receiver::Step::Status;

#[tokio::test]
async fn an_event_is_delivered_only_to_subscriptions_of_its_type() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (first, subscription) = engine.subscribe("a", &[Status(200)]).await;
    let (second, _) = engine.subscribe("a", &[Status(200)]).await;
    let (other, _) = engine.subscribe("b", &[Status(200)]).await;
    assert!(!subscription.to_string().contains(SECRET));

    let event = engine.publish("a").await;
    assert_eq!(event["deliveries"].as_array().unwrap().len(), 2);
    assert_eq!(event["deliveries"][0]["subscription_id"], subscription["id"]);
    let record = engine.wait_for_final_status(&event).await;
    assert_eq!((&record["attempts"], &record["last_outcome"]), (&json!(1), &json!("HTTP 200")));
    assert_eq!(wait_until(async || second.get_requests().pop()).await.parse_json()["id"], event["id"]);
    assert_eq!((first.get_requests().len(), other.get_requests().len()), (1, 0));
    assert_eq!(engine.publish("nobody").await["deliveries"], json!([]));
}

#[tokio::test]
async fn data_arrives_byte_for_byte() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    for data in ["[123456789012345678901234567890, 1.10]", "null", "\"\\u0000\"", "7"] {
        let (_, event) = send_request(engine.post("/v1/events", format!(r#"{{"type": "a", "data": {data}}}"#))).await;
        engine.wait_for_final_status(&event).await;
        assert!(
            receiver.get_requests().pop().unwrap().body.ends_with(format!("\"data\":{data}}}").as_bytes()),
            "{data}"
        );
    }
}

#[tokio::test]
async fn invalid_requests_get_a_json_error_that_names_the_cause() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    let subscribe =
        |url, secret| engine.post("/v1/subscriptions", json!({"url": url, "secret": secret, "event_type": "a"}));
    for (request, status, expected_text) in [
        (subscribe("hook", "s"), 422, "url"),
        (subscribe(&receiver.url.replace("http", "ftp"), "s"), 422, "http://"),
        (subscribe(&receiver.url, ""), 422, "secret"),
        (subscribe(&receiver.url, "whsec_!"), 422, "base64"),
        (engine.post("/v1/events", "{"), 400, "JSON"),
        (engine.post("/v1/events", json!({"type": "a"})), 422, "`data`"),
        (engine.post("/v1/events", json!({"type": "", "data": 1})), 422, "event type"),
        (engine.post("/v1/events", json!({"type": "a", "data": 1, "extra": 1})), 422, "`extra`"),
        (engine.post("/v1/events", " ".repeat(256 * 1024 + 1)), 413, "limit"),
        (engine.get("/v1/events"), 405, "method"),
        (engine.get("/v1/deliveries/dlv_0"), 404, "delivery"),
        (engine.get("/v2"), 404, "path"),
    ] {
        let (actual_status, body) = send_request(request).await;
        assert!(
            actual_status == status && body["error"].as_str().unwrap().contains(expected_text),
            "{expected_text}: {actual_status} {body}"
        );
    }
    assert_eq!(send_request(engine.get("/health")).await.0, 200);
}
