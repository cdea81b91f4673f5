//! `[[login]]` against a loopback server.

use super::http::serve_responses;
use super::*;

const TARGET: &str = r#"
    [[login]]
    post = "{{api}}/token"
    capture = { sid = "$.value" }
    [[subscribe]]
    post = "{{api}}/endpoints"
    headers = { X-Session = "{{sid}}" }
    [[trigger]]
    post = "{{api}}/events/{{marker}}"
    headers = { X-Session = "{{sid}}" }
"#;
const FIRST_LOGIN: (u16, &str) = (200, r#"{"value": "first-k3x9Qw"}"#);
const SECOND_LOGIN: (u16, &str) = (200, r#"{"value": "second-p7Zr2m"}"#);

/// Returns the path and the session of each request.
fn list_requests(log: &std::sync::Mutex<Vec<String>>) -> Vec<String> {
    let describe_request = |request: &String| {
        let session = request.lines().find_map(|line| line.strip_prefix("x-session: ")).unwrap_or("-");
        format!("{} {session}", request.split(' ').nth(1).unwrap())
    };
    log.lock().unwrap().iter().map(describe_request).collect()
}

async fn start_producer(api: &str) -> Producer {
    let producer = create_producer(TARGET, &[("api", api)]);
    producer.start().await.unwrap();
    producer
}

#[tokio::test]
async fn a_401_renews_the_captures_of_an_existing_subscription_and_repeats_the_step() {
    let (api, log) = serve_responses(&[FIRST_LOGIN, (201, ""), (401, ""), SECOND_LOGIN, (202, "")]).await;
    let producer = start_producer(&api).await;
    trigger_event(&producer, "").await.outcome.unwrap();
    assert_eq!(
        list_requests(&log),
        [
            "/token -",
            "/endpoints first-k3x9Qw",
            "/events/marker1 first-k3x9Qw",
            "/token -",
            "/events/marker1 second-p7Zr2m"
        ]
    );
    assert_eq!(producer.redactor().redact("first-k3x9Qw second-p7Zr2m"), "[redacted] [redacted]");
}

#[tokio::test]
async fn a_step_that_is_refused_with_new_credentials_fails_after_one_login() {
    let (api, log) = serve_responses(&[FIRST_LOGIN, (201, ""), (401, ""), SECOND_LOGIN, (401, "wrong scope")]).await;
    let error = trigger_event(&start_producer(&api).await, "").await.outcome.unwrap_err();
    assert_contains_all(&error.to_string(), &["[[trigger]]", "401", "wrong scope"]);
    assert_eq!(list_requests(&log).len(), 5);
}

#[tokio::test]
async fn a_failed_login_is_named_in_the_error_of_the_step() {
    let (api, _) = serve_responses(&[FIRST_LOGIN, (201, ""), (401, ""), (401, "account locked")]).await;
    let error = trigger_event(&start_producer(&api).await, "").await.outcome.unwrap_err();
    assert_contains_all(&error.to_string(), &["[[trigger]]", "logging in again failed", "[[login]]", "account locked"]);
}

#[tokio::test]
async fn concurrent_401s_cause_one_login() {
    let (api, log) = serve_responses(&[FIRST_LOGIN, (401, ""), (401, ""), SECOND_LOGIN, (202, ""), (202, "")]).await;
    let producer = start_producer(&api).await;
    let (scope, event) = (Scope::default(), EventVariables { marker: "m".into(), text: "".into(), url: "".into() });
    let (first, second) = tokio::join!(producer.trigger(&scope, event.clone()), producer.trigger(&scope, event));
    first.outcome.and(second.outcome).unwrap();
    assert_eq!(list_requests(&log).iter().filter(|request| request.starts_with("/token")).count(), 2);
}
