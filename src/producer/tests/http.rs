//! HTTP steps against a loopback server.

use std::sync::{Arc, Mutex};

use hookproof_checks::history::DeliveryStatus;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::*;

type Log = Arc<Mutex<Vec<String>>>;

/// Sends each of `responses` once, in order, and records the requests. It then keeps the port open without responding.
pub async fn serve_responses(responses: &'static [(u16, &'static str)]) -> (String, Log) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), Log::default());
    let requests = log.clone();
    tokio::spawn(async move {
        for (status, body) in responses {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut request_body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut request_body).await.unwrap();
            requests.lock().unwrap().push(head + str::from_utf8(&request_body).unwrap());
            let response = format!("HTTP/1.1 {status} X\r\nLocation: /there\r\nConnection: close\r\n\r\n{body}");
            stream.write_all(response.as_bytes()).await.unwrap();
        }
        std::future::pending::<()>().await;
    });
    (url, log)
}

#[tokio::test]
async fn captures_propagate_between_steps_and_are_not_rendered_again() {
    let (api, log) =
        serve_responses(&[(201, r#"{"id": 7, "name": "{{dir}}", "key": "their-own-key"}"#), (202, "")]).await;
    let text = r#"
        vars = { name = "overridden", path = "{{id}}/{{marker}}" }
        [[subscribe]]
        post = "{{api}}/endpoints"
        json = { url = "{{url}}" }
        capture = { id = "$.id", name = "$.name", secret = "$.key", at = "header:Location" }
        [[trigger]]
        put = "{{api}}{{at}}/{{path}}"
        headers = { Authorization = "Bearer abcd-1234", X-Token = "{{marker}}" }
        json = { "{{topic}}" = ["{{text}}", "{{name}}", 1, true] }
    "#;
    let producer = create_producer(text, &[("api", &api.replace("//", "//me:pass-word@"))]);
    let result = trigger_event(&producer, "a\"<b>\n{{url}}\n").await;
    result.outcome.unwrap();
    assert_eq!(result.scope.secret(), Some("their-own-key"));
    let log = log.lock().unwrap();
    assert_contains_all(
        &log[0],
        &["application/json", "Basic bWU6cGFzcy13b3Jk", r#"{"url":"http://127.0.0.1:1/probe"}"#],
    );
    assert_contains_all(&log[1], &["PUT /there/7/marker1 ", r#"{"topic1":["a\"<b>\n{{url}}\n","{{dir}}",1,true]}"#]);
    assert_eq!(log[1].matches("authorization:").count(), 1, "{}", log[1]);
    let redacted = producer.redactor().redact("their-own-key abcd-1234 pass-word marker1");
    assert_eq!(redacted, "[redacted] [redacted] [redacted] marker1");
}

#[tokio::test]
async fn error_includes_step_response_and_hint_but_no_secret() {
    let (api, _) =
        serve_responses(&[(404, "no \x1b[31msuch\r\nthing"), (200, r#"{"signingSecret": "hunter2"}"#)]).await;
    let text = "[[trigger]]\npost = '{{api}}/{{marker}}'\nhint = { 404 = 'enable it' }\ncapture = { id = '$.id' }";
    let log = Log::default();
    let traced = log.clone();
    let trace: Trace = Arc::new(move |line| traced.lock().unwrap().push(line.to_owned()));
    let target = parse_target(text, &[("api", &api)]).unwrap();
    let producer = Producer::new(target, ProducerConfig { trace: Some(trace), ..create_config() }).unwrap();
    assert_eq!(
        trigger_event(&producer, "").await.outcome.unwrap_err().to_string(),
        format!("[[trigger]] at line 1: POST {api}/marker1 answered 404 Not Found: no such thing (hint: enable it)")
    );
    let error = trigger_event(&producer, "").await.outcome.unwrap_err().to_string();
    assert_contains_all(&error, &["`$.id` matched nothing", r#"{"signingSecret": "[redacted]"}"#]);
    let log = log.lock().unwrap();
    assert!(log.len() == 4 && !log.concat().contains("hunter2"), "{log:?}");
}

#[tokio::test]
async fn status_is_final_only_if_every_match_is_final() {
    let (api, _) = serve_responses(&[
        (200, ""),
        (200, r#"[{"m": "marker1", "s": "Sent"}, {"m": "other", "s": 2}]"#),
        (200, r#"[{"m": "marker1", "s": 2}]"#),
        (200, r#"[{"m": "marker1", "s": 2}, {"m": "marker1", "s": "sending"}]"#),
        (200, "[]"),
        (500, r#"[{"m": "marker1", "s": 2}]"#),
    ])
    .await;
    let text = r#"
        trigger = [{ post = "{{api}}/{{marker}}" }]
        status = { get = "{{api}}", field = "$[?@.m == '{{marker}}'].s", delivered = ["SENT"], dead = [2] }
    "#;
    let producer = create_producer(text, &[("api", &api)]);
    let event = trigger_event(&producer, "").await.scope;
    for state in [
        DeliveryStatus::Delivered,
        DeliveryStatus::Dead,
        DeliveryStatus::Pending,
        DeliveryStatus::Unreadable,
        DeliveryStatus::Unreadable,
    ] {
        assert_eq!(producer.get_status(&event).await.0, state);
    }
}

#[tokio::test]
async fn request_to_unresponsive_server_times_out() {
    let (api, _) = serve_responses(&[]).await;
    let target = parse_target("[[trigger]]\nget = '{{api}}/{{marker}}'", &[("api", &api)]).unwrap();
    let producer =
        Producer::new(target, ProducerConfig { step_timeout: Duration::from_millis(200), ..create_config() }).unwrap();
    assert_contains_all(
        &trigger_event(&producer, "").await.outcome.unwrap_err().to_string(),
        &["no complete response in 0.20 s"],
    );
}

#[tokio::test]
async fn secret_is_set_only_if_configured_or_referenced() {
    let secret = async |text: &str, flag_value: Option<&str>| {
        let target = parse_target(&format!("{text}{TRIGGER}"), &[]).unwrap();
        let producer =
            Producer::new(target, ProducerConfig { secret: flag_value.map(Into::into), ..create_config() }).unwrap();
        producer.subscribe(Default::default()).await.unwrap().secret().map(str::to_owned)
    };
    assert_eq!(secret("", None).await, None);
    assert_eq!(secret("secret = 'file'", None).await.unwrap(), "file");
    assert_eq!(secret("secret = 'file'", Some("flag")).await.unwrap(), "flag");
    assert!(secret("[[replay]]\nrun = ['{{secret}}']", None).await.unwrap().starts_with("whsec_"));
}
