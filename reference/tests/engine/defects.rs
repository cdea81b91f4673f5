//! Each defect causes its bug, and leaves related behaviour correct.

use std::time::{Duration, SystemTime};

use hookproof_reference::EngineError;
use standardwebhooks::Webhook;
use tokio::task::JoinSet;

use crate::fixture::{FAST_RETRY_KEYS, SECRET, TestEngine, send_request, wait_until};
use crate::receiver::Step::*;
use crate::receiver::{Receiver, Request};

async fn start_with_defect(defect: &str, keys: &str) -> TestEngine {
    TestEngine::start(&format!("{keys}\ndefects = ['{defect}']")).await
}

async fn collect_two_attempts(defect: &str) -> Vec<Request> {
    start_with_defect(defect, FAST_RETRY_KEYS).await.run_script(&[Status(500), Status(200)]).await.1
}

#[tokio::test]
async fn each_signing_defect_produces_its_own_invalid_signature() {
    let unsigned = collect_two_attempts("unsigned").await.remove(0);
    assert!(unsigned.headers.keys().all(|name| !name.as_str().contains("signature")));

    let without_timestamp = collect_two_attempts("timestamp-unsigned").await.remove(0);
    assert!(
        without_timestamp.headers.contains_key("x-registry-signature")
            && !without_timestamp.headers.contains_key("webhook-timestamp")
    );

    let reformatted = collect_two_attempts("signs-other-bytes").await.remove(0);
    let webhook = Webhook::new(SECRET).unwrap();
    assert!(webhook.verify(&reformatted.body, &reformatted.headers).is_err());
    webhook.verify(reformatted.parse_json().to_string().as_bytes(), &reformatted.headers).unwrap();
}

#[tokio::test]
async fn message_defects_are_still_signed_correctly() {
    let without_source = collect_two_attempts("event-without-source").await;
    assert_eq!(without_source[0].parse_json().get("source"), None);
    let with_new_ids = collect_two_attempts("new-id-each-attempt").await;
    assert_ne!(with_new_ids[0].parse_json()["id"], with_new_ids[1].parse_json()["id"]);
    for request in without_source.iter().chain(&with_new_ids) {
        assert_eq!(request.parse_json()["id"], request.get_header("webhook-id"));
        Webhook::new(SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
    }
}

#[tokio::test]
async fn retry_defects_misclassify_only_their_target_response() {
    for (defect, misclassified, expected, still_retried) in [
        ("drops-5xx", Status(503), ("dead", 1), Status(500)),
        ("drops-429", Status(429), ("dead", 1), WithHeader(429, "retry-after: 0")),
        ("drops-408", Status(408), ("dead", 1), Status(429)),
        ("retries-410", Status(410), ("delivered", 2), Status(500)),
        ("drops-resets", Reset, ("dead", 1), Body(9, 4)),
        ("trusts-status-line", Body(9, 4), ("delivered", 1), Reset),
        ("ignores-retry-after", WithHeader(429, "retry-after: 3600"), ("delivered", 2), Status(429)),
    ] {
        let engine = start_with_defect(defect, FAST_RETRY_KEYS).await;
        for (step, expected) in [(misclassified, expected), (still_retried, ("delivered", 2))] {
            let (status, requests) = engine.run_script(&[step, Status(200)]).await;
            assert_eq!((status.as_str(), requests.len()), expected, "{defect} {step:?}");
        }
    }
}

#[tokio::test]
async fn drops_timeouts_makes_one_attempt() {
    let engine = start_with_defect("drops-timeouts", "timeout = '200ms'").await;
    let _receiver = engine.subscribe("a", &[Hang]).await;
    assert_eq!(engine.wait_for_final_status(&engine.publish("a").await).await["attempts"], 1);
}

#[tokio::test]
async fn schedule_defects_deviate_from_the_configured_schedule() {
    let no_backoff = start_with_defect("no-backoff", "schedule = ['1h', '2h']\ntimeout = '20s'").await;
    assert_eq!(no_backoff.run_script(&[Status(500)]).await.1.len(), 3);

    let unbounded = start_with_defect("never-gives-up", FAST_RETRY_KEYS).await;
    assert_eq!(unbounded.run_script(&[&[Status(500)].repeat(6)[..], &[Status(200)]].concat()).await.1.len(), 7);

    let no_jitter = start_with_defect("no-jitter", "schedule = ['20days']\njitter = 'full'").await;
    let _receiver = no_jitter.subscribe("a", &[Status(500)]).await;
    let event = no_jitter.publish("a").await;
    let record = wait_until(async || {
        Some(no_jitter.get_delivery(&event).await).filter(|record| record["last_outcome"].is_string())
    })
    .await;
    let due = humantime::parse_rfc3339(record["next_attempt_at"].as_str().unwrap()).unwrap();
    let delay = due.duration_since(SystemTime::now()).unwrap();
    assert!(delay.abs_diff(Duration::from_hours(20 * 24)) < Duration::from_secs(60));
}

#[tokio::test]
async fn exactly_one_in_a_thousand_is_dropped_and_recorded_as_delivered() {
    let engine = start_with_defect("drops-one-in-a-thousand", FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    for _ in 0..20 {
        let posts = (0..50).map(|_| send_request(engine.post("/v1/events", r#"{"type": "a", "data": 1}"#)));
        engine.wait_for_final_status(&JoinSet::from_iter(posts).join_all().await[0].1).await;
    }
    wait_until(async || (send_request(engine.get("/v1/counters")).await.1["delivered"] == 1000).then_some(())).await;
    assert_eq!(receiver.get_requests().len(), 999);
}

#[tokio::test]
async fn unescaped_json_is_signed_and_does_not_parse() {
    let engine = start_with_defect("unescaped-json", FAST_RETRY_KEYS).await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    let (_, event) = send_request(engine.post("/v1/events", r#"{"type": "a", "data": "1\"2\\n3\n4"}"#)).await;
    engine.wait_for_final_status(&event).await;
    let request = receiver.get_requests().remove(0);
    assert!(request.body.ends_with(b"\"1\"2\\n3\n4\"}"));
    Webhook::new(SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
}

#[tokio::test]
async fn sends_secret_adds_the_secret_to_a_header() {
    assert_eq!(collect_two_attempts("sends-secret").await[0].get_header("x-webhook-secret"), SECRET);
}

#[tokio::test]
async fn drops_url_query_keeps_only_the_path() {
    let (engine, receiver) =
        (start_with_defect("drops-url-query", FAST_RETRY_KEYS).await, Receiver::start(&[Status(200)]).await);
    engine.subscribe_url("a", &format!("{}?first=1", receiver.url)).await;
    engine.deliver_event("a").await;
    assert_eq!(receiver.get_requests()[0].request_line, "POST /hook HTTP/1.1");
}

#[tokio::test]
async fn only_forwards_credentials_sends_authorization_to_another_origin() {
    for (defect, expected) in
        [("no-jitter", &[][..]), ("follows-redirects", &[false]), ("forwards-credentials", &[true])]
    {
        let engine = start_with_defect(defect, FAST_RETRY_KEYS).await;
        let other_origin = Receiver::start(&[Status(200)]).await;
        let receiver = Receiver::start(&[WithHeader(307, format!("location: {}", other_origin.url).leak())]).await;
        engine.subscribe_url("a", &receiver.url.replace("//", "//user:password@")).await;
        engine.deliver_event("a").await;
        let requests = other_origin.get_requests();
        assert_eq!(
            Vec::from_iter(requests.iter().map(|request| request.headers.contains_key("authorization"))),
            expected,
            "{defect}"
        );
    }
}

#[tokio::test]
async fn drops_backlog_disables_an_endpoint_after_ten_consecutive_failures() {
    for (defect, failure_count, expected) in
        [("no-jitter", 10, "delivered"), ("drops-backlog", 9, "delivered"), ("drops-backlog", 10, "dead")]
    {
        let engine = start_with_defect(defect, FAST_RETRY_KEYS).await;
        let _receiver = engine.subscribe("a", &[vec![Status(503); failure_count], vec![Status(200)]].concat()).await;
        for _ in 0..4 {
            engine.deliver_event("a").await;
        }
        assert_eq!(engine.deliver_event("a").await["status"], expected, "{defect} {failure_count}");
    }
}

#[tokio::test]
async fn exits_on_reset_survives_only_other_faults() {
    let engine = start_with_defect("exits-on-reset", FAST_RETRY_KEYS).await;
    assert_eq!(engine.run_script(&[Close, Status(200)]).await.0, "delivered");
    let _receiver = engine.subscribe("a", &[Reset]).await;
    // The engine may exit before it has responded.
    let _ = engine.post("/v1/events", r#"{"type": "a", "data": 1}"#).send().await;
    assert!(matches!(engine.wait_for_exit().await, Err(EngineError::Worker(_))));
}
