//! The address guard. Each URL names the test's own receiver.

use hookproof_reference::{AddressGuard, Settings};

use crate::fixture::TestEngine;
use crate::receiver::Receiver;
use crate::receiver::Step::*;

fn build_settings(allowlist: &[&str]) -> Settings {
    let guard = AddressGuard::new(allowlist.iter().map(|host| host.parse().unwrap()));
    Settings { address_guard: Some(guard), ..Settings::default() }
}

#[tokio::test]
async fn a_private_literal_is_rejected_at_subscription() {
    let (engine, receiver) =
        (TestEngine::with_defects(&[], build_settings(&[])).await, Receiver::start(&[Status(200)]).await);
    for host in ["127.0.0.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.1", "[::ffff:127.0.0.1]", "0.0.0.0"] {
        let (status, body) = engine.subscribe_url("a", &receiver.url.replace("127.0.0.1", host)).await;
        assert!(status == 422 && body["error"].as_str().unwrap().contains("private address"), "{host}: {body}");
    }
}

#[tokio::test]
async fn a_name_is_checked_by_its_resolved_address_in_the_handshake_and_the_delivery() {
    for (allowlist, expected) in [
        (&[][..], ("private address blocked", 0)),
        (&["127.0.0.2"], ("private address blocked", 0)),
        (&["127.0.0.1"], ("HTTP 200", 2)),
    ] {
        let engine = TestEngine::with_settings("handshake = true", build_settings(allowlist)).await;
        let receiver = Receiver::start(&[Status(200)]).await;
        engine.subscribe_url("a", &receiver.url.replace("127.0.0.1", "localhost")).await;
        let record = engine.deliver_event("a").await;
        assert_eq!(
            (record["last_outcome"].as_str().unwrap(), receiver.get_requests().len()),
            expected,
            "{allowlist:?}"
        );
    }
}

#[tokio::test]
async fn a_subscription_older_than_the_guard_is_blocked_at_delivery() {
    let engine = TestEngine::start("handshake = true").await;
    let (receiver, _) = engine.subscribe("a", &[Status(200)]).await;
    let record = engine.restart_with_settings(build_settings(&[])).await.deliver_event("a").await;
    assert!(record["status"] == "dead" && record["last_outcome"] == "private address blocked", "{record}");
    assert!(receiver.get_requests().is_empty());
}

#[tokio::test]
async fn guard_literal_only_is_bypassed_by_another_spelling() {
    let engine = TestEngine::with_defects(&["guard-literal-only"], build_settings(&[])).await;
    let receiver = Receiver::start(&[Status(200)]).await;
    assert_eq!(engine.subscribe_url("a", &receiver.url).await.0, 422);
    engine.subscribe_url("a", &receiver.url.replace("127.0.0.1", "2130706433")).await;
    assert_eq!(engine.deliver_event("a").await["status"], "delivered");
}
