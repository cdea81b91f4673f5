//! The policies that deliver only to an endpoint that has consented.

use standardwebhooks::Webhook;

use crate::fixture::{FAST_RETRY_KEYS, NEW_SECRET, SECRET, TestEngine, parse_policy};
use crate::receiver::Step::*;

#[tokio::test]
async fn an_endpoint_passes_one_signed_challenge_before_its_deliveries() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nchallenge = true")).await;
    let (receiver, _) = engine.subscribe("a", &[Status(503), Challenge(204, SECRET), Status(200)]).await;
    for _ in 0..2 {
        assert_eq!(engine.deliver_event("a").await["status"], "delivered");
    }
    let requests = receiver.get_requests();
    let has_challenge = requests.iter().map(|request| request.headers.contains_key("webhook-challenge"));
    assert_eq!(Vec::from_iter(has_challenge), [true, true, false, false]);
    assert_ne!(requests[0].get_header("webhook-challenge"), requests[1].get_header("webhook-challenge"));
    Webhook::new(SECRET).unwrap().verify(&requests[0].body, &requests[0].headers).unwrap();
}

#[tokio::test]
async fn an_endpoint_that_fails_the_challenge_gets_no_event() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nchallenge = true")).await;
    for step in [Status(200), Challenge(200, NEW_SECRET), Challenge(500, SECRET), Close] {
        let (status, requests) = engine.run_script(&[step]).await;
        assert_eq!((status.as_str(), requests.len()), ("dead", 3), "{step:?}");
        assert!(requests.iter().all(|request| request.parse_json()["type"] == "endpoint.verification"));
    }
}

#[tokio::test]
async fn required_consent_must_name_the_origin() {
    let engine = TestEngine::start(&format!("{FAST_RETRY_KEYS}\nhandshake = true\nrequire_consent = true")).await;
    for (step, expected) in [
        (WithHeader(200, "webhook-allowed-origin: *"), ("delivered", 1)),
        (WithHeader(200, "webhook-allowed-origin: reference.hookproof.invalid"), ("delivered", 1)),
        (WithHeader(200, "webhook-allowed-origin: other.invalid"), ("dead", 0)),
        (Status(200), ("dead", 0)),
        (Close, ("dead", 0)),
    ] {
        let (status, requests) = engine.run_script(&[step]).await;
        let post_count = requests.iter().filter(|request| request.request_line.starts_with("POST")).count();
        assert_eq!((status.as_str(), post_count), expected, "{step:?}");
    }
}

#[test]
fn a_consent_key_without_its_prerequisite_is_rejected() {
    for (key, expected_text) in [("challenge", "standard-webhooks"), ("require_consent", "handshake = true")] {
        let error = parse_policy(&format!("extends = 'mimic'\n{key} = true")).unwrap_err();
        assert!(error.to_string().contains(expected_text), "{error}");
    }
}
