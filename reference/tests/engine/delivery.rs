//! The content and timing of the requests that a correct engine sends.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use standardwebhooks::Webhook;

use crate::fixture::{FAST_RETRY_KEYS, SECRET, TestEngine, wait_until};
use crate::receiver::Receiver;
use crate::receiver::Step::*;

fn compute_hex_hmac(prefix: &str, body: &[u8]) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    hex::encode(mac.chain_update(prefix).chain_update(body).finalize().into_bytes())
}

#[tokio::test]
async fn each_attempt_sends_the_same_cloudevent_with_a_new_signature() {
    let engine =
        TestEngine::start("schedule = ['1s']\njitter = 'none'\ntimeout = '20s'\nid_header = 'Webhook-Id'").await;
    let (_, requests) = engine.run_script(&[Status(500), Status(200)]).await;
    for request in &requests {
        Webhook::new(SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
        assert_eq!(request.headers.get_all("webhook-id").iter().count(), 1);
        assert_eq!(request.parse_json()["id"], request.get_header("webhook-id"));
        assert_eq!(request.parse_json()["specversion"], "1.0");
        assert!(request.parse_json()["source"].is_string());
        assert!(request.get_header("content-type").starts_with("application/cloudevents+json"));
    }
    assert_eq!(requests[0].body, requests[1].body);
    assert_ne!(requests[0].get_header("webhook-timestamp"), requests[1].get_header("webhook-timestamp"));
    assert!(requests[1].received_at - requests[0].received_at >= Duration::from_secs(1));
}

#[tokio::test]
async fn the_other_schemes_and_the_plain_envelope_are_as_documented() {
    let request = TestEngine::start("signature = 'body-hmac'").await.run_script(&[Status(200)]).await.1.remove(0);
    assert_eq!(request.get_header("x-registry-signature"), format!("sha256={}", compute_hex_hmac("", &request.body)));

    let engine = TestEngine::start("signature = 'timestamp-body'\nenvelope = 'plain'\nid_header = 'X-Id'").await;
    let request = engine.run_script(&[Status(200)]).await.1.remove(0);
    let (time, signature) = request.get_header("x-webhook-signature")[2..].split_once(",v1=").unwrap();
    assert_eq!(signature, compute_hex_hmac(&format!("{time}."), &request.body));
    assert_eq!(request.parse_json().as_object().unwrap().keys().collect::<Vec<_>>(), ["type", "timestamp", "data"]);
    assert!(request.get_header("x-id").starts_with("evt_"));
}

#[tokio::test]
async fn each_response_class_is_accepted_retried_or_final() {
    let engine = TestEngine::start(FAST_RETRY_KEYS).await;
    for (steps, expected) in [
        (vec![Status(200), Status(204), Status(299), Body(9, 9), Body(1 << 30, 70_000)], ("delivered", 1)),
        (vec![Status(408), Status(429), Status(500), Status(503), Reset, Close, Body(9, 4)], ("dead", 3)),
        (vec![Status(400), Status(404), Status(410), WithHeader(307, "location: /moved")], ("dead", 1)),
    ] {
        for step in steps {
            let (status, requests) = engine.run_script(&[step]).await;
            assert_eq!((status.as_str(), requests.len()), expected, "{step:?}");
        }
    }
}

#[tokio::test]
async fn an_unresponsive_receiver_times_out_and_is_retried() {
    let engine = TestEngine::start("schedule = ['10ms']\ntimeout = '200ms'").await;
    let _receiver = engine.subscribe("a", &[Hang]).await;
    let record = engine.wait_for_final_status(&engine.publish("a").await).await;
    assert!(record["attempts"] == 2 && record["last_outcome"] == "timed out", "{record}");
}

#[tokio::test]
async fn retry_after_is_honoured_up_to_the_maximum() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nmax_retry_after = '1500ms'")).await;
    let (_, requests) = engine
        .run_script(&[WithHeader(429, "retry-after: 1"), WithHeader(503, "retry-after: 86400"), Status(200)])
        .await;
    assert!(requests[1].received_at - requests[0].received_at >= Duration::from_secs(1));
    assert!(requests[2].received_at - requests[1].received_at >= Duration::from_millis(1500));
}

#[tokio::test]
async fn a_hanging_endpoint_does_not_block_others() {
    let engine = TestEngine::start("timeout = '1h'").await;
    let (hanging, _) = engine.subscribe("slow", &[Hang]).await;
    for _ in 0..20 {
        engine.publish("slow").await;
    }
    wait_until(async || (hanging.get_requests().len() == 20).then_some(())).await;
    assert_eq!(engine.run_script(&[Status(200)]).await.0, "delivered");
}

#[tokio::test]
async fn a_restart_resumes_deliveries_in_backoff_and_in_flight() {
    let engine = TestEngine::start("schedule = ['3s']\ntimeout = '3s'").await;
    let (in_backoff, _) = engine.subscribe("a", &[Status(500), Status(200)]).await;
    let (in_flight, _) = engine.subscribe("b", &[Hang, Status(200)]).await;
    let events = [engine.publish("a").await, engine.publish("b").await];
    wait_until(async || in_backoff.get_requests().pop().and(in_flight.get_requests().pop())).await;

    let engine = engine.restart().await;
    for event in &events {
        let record = engine.wait_for_final_status(event).await;
        assert!(record["status"] == "delivered" && record["attempts"] == 2, "{record}");
    }
}

#[tokio::test]
async fn the_query_is_kept_and_userinfo_becomes_basic_authorization() {
    let (engine, receiver) = (TestEngine::start(FAST_RETRY_KEYS).await, Receiver::start(&[Status(400)]).await);
    let url = format!("{}?first=a%26b&second=2", receiver.url.replace("//", "//user:hush%40@"));
    let (_, subscription) = engine.subscribe_url("a", &url).await;
    let record = engine.deliver_event("a").await;
    assert_eq!(subscription["url"], url.replace("hush%40", "***"));
    assert!(!record.to_string().contains("hush"));
    let request = receiver.get_requests().remove(0);
    assert_eq!(request.request_line, "POST /hook?first=a%26b&second=2 HTTP/1.1");
    assert_eq!(request.get_header("authorization"), "Basic dXNlcjpodXNoQA==");
}
