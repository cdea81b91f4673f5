//! The rate limit and the handshake.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use hookproof_reference::Settings;
use tokio::task::JoinSet;

use crate::fixture::{FAST_RETRY_KEYS, TestEngine, send_request};
use crate::receiver::Step::*;

/// Publishes `count` events concurrently, and returns the time until each is delivered on its first attempt.
async fn publish_burst(engine: &TestEngine, count: usize) -> Duration {
    let started_at = Instant::now();
    let posts = (0..count).map(|_| send_request(engine.post("/v1/events", r#"{"type": "a", "data": 1}"#)));
    for (_, event) in JoinSet::from_iter(posts).join_all().await {
        let record = engine.wait_for_final_status(&event).await;
        assert!(record["status"] == "delivered" && record["attempts"] == 1, "{record}");
    }
    started_at.elapsed()
}

#[tokio::test]
async fn a_burst_is_rate_limited_without_loss() {
    let engine = TestEngine::with_settings(
        FAST_RETRY_KEYS,
        Settings { rate_limit: NonZeroU32::new(1200), ..Settings::default() },
    )
    .await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    assert!(publish_burst(&engine, 31).await >= Duration::from_millis(1500));
    assert_eq!(receiver.get_requests().len(), 31);
}

#[tokio::test]
async fn a_subscription_backlog_does_not_block_others() {
    let engine =
        TestEngine::with_settings(FAST_RETRY_KEYS, Settings { rate_limit: NonZeroU32::new(1), ..Settings::default() })
            .await;
    let (rate_limited, _) = engine.subscribe("a", &[Status(200)]).await;
    for _ in 0..20 {
        engine.publish("a").await;
    }
    assert_eq!(engine.run_script(&[Status(200)]).await.0, "delivered");
    assert!(rate_limited.get_requests().len() <= 1);
}

#[tokio::test]
async fn the_rate_granted_in_one_handshake_is_enforced() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nhandshake = true")).await;
    let (receiver, _) = engine.subscribe("a", &[WithHeader(200, "webhook-allowed-rate: 600"), Status(200)]).await;
    assert!(publish_burst(&engine, 11).await >= Duration::from_secs(1));
    let requests = receiver.get_requests();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| request.body.is_empty())),
        [&[true][..], &[false; 11]].concat()
    );
    assert!(
        requests.iter().all(|request| request.get_header("webhook-request-origin") == "reference.hookproof.invalid")
    );
}

#[tokio::test]
async fn an_endpoint_that_rejects_the_handshake_gets_no_delivery() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nhandshake = true")).await;
    for (allow_header, expected) in [("allow: OPTIONS", ("dead", 1)), ("allow: OPTIONS, POST", ("delivered", 2))] {
        let (status, requests) = engine.run_script(&[WithHeader(200, allow_header), Status(200)]).await;
        assert_eq!((status.as_str(), requests.len()), expected, "{allow_header}");
    }
}

#[tokio::test]
async fn an_endpoint_that_ignores_the_handshake_still_gets_deliveries() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nhandshake = true")).await;
    for step in [Status(405), Close, Hang, WithHeader(200, "webhook-allowed-rate: 0")] {
        let (status, requests) = engine.run_script(&[step, Status(200)]).await;
        assert_eq!((status.as_str(), requests.len()), ("delivered", 2), "{step:?}");
    }
}
