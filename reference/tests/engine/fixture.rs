//! A test engine on a free port, with its own database.

use std::sync::Arc;
use std::time::Duration;

use hookproof_reference::{DatabaseLocation, Engine, EngineError, Policy, Settings};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::receiver::{Receiver, Request, Step};

pub const SECRET: &str = "whsec_YSBrZXkgZm9yIHRoZSBlbmdpbmUncyBvd24gdGVzdHM=";
pub const NEW_SECRET: &str = "whsec_YW5vdGhlciBrZXksIGZvciBhIHJvdGF0aW9u";
/// Policy keys for three attempts 10 ms apart, with a timeout that a loaded machine does not reach.
pub const FAST_RETRY_KEYS: &str = "schedule = ['10ms', '10ms']\ntimeout = '20s'";

pub fn parse_policy(text: &str) -> Result<Policy, toml::de::Error> {
    toml::from_str(text)
}

pub async fn wait_until<T>(mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(value) = poll().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("wait_until timed out after 30 s");
}

pub async fn send_request(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub struct TestEngine {
    client: Client,
    base_url: String,
    policy: Policy,
    directory: Arc<TempDir>,
    shutdown_sender: oneshot::Sender<()>,
    server_task: JoinHandle<Result<(), EngineError>>,
}

impl TestEngine {
    /// Runs the recommended policy, overridden by `keys`. The handshake would consume a script step, so it is disabled
    /// unless `keys` sets it.
    pub async fn start(keys: &str) -> Self {
        Self::with_settings(keys, Settings::default()).await
    }

    /// Runs `FAST_RETRY_KEYS` with `defects`.
    pub async fn with_defects(defects: &[&str], settings: Settings) -> Self {
        Self::with_settings(&format!("{FAST_RETRY_KEYS}\ndefects = {defects:?}"), settings).await
    }

    pub async fn with_settings(keys: &str, settings: Settings) -> Self {
        let handshake = if keys.contains("handshake") { "" } else { "handshake = false" };
        let policy = parse_policy(&format!("extends = 'recommended'\n{keys}\n{handshake}")).unwrap();
        Self::open(policy, settings, TempDir::new().unwrap().into()).await
    }

    async fn open(policy: Policy, settings: Settings, directory: Arc<TempDir>) -> Self {
        let location = DatabaseLocation::from_sqlite_path(directory.path().join("q.db"));
        let engine = Engine::bind(policy.clone(), settings, ([127, 0, 0, 1], 0).into(), location).await.unwrap();
        let base_url = format!("http://{}", engine.local_addr());
        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self {
            client,
            base_url,
            policy,
            directory,
            shutdown_sender,
            server_task: tokio::spawn(engine.serve(shutdown_receiver)),
        }
    }

    pub async fn restart(self) -> Self {
        self.restart_with_settings(Settings::default()).await
    }

    pub async fn wait_for_exit(self) -> Result<(), EngineError> {
        self.server_task.await.unwrap()
    }

    /// Starts a second engine on the same database.
    pub async fn start_replica(&self) -> Self {
        Self::open(self.policy.clone(), Settings::default(), self.directory.clone()).await
    }

    pub async fn restart_with_settings(self, settings: Settings) -> Self {
        self.shutdown_sender.send(()).unwrap();
        self.server_task.await.unwrap().unwrap();
        Self::open(self.policy, settings, self.directory).await
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.base_url))
    }

    pub async fn delete(&self, path: &str) -> u16 {
        self.client.delete(format!("{}{path}", self.base_url)).send().await.unwrap().status().as_u16()
    }

    pub fn post(&self, path: &str, body: impl ToString) -> RequestBuilder {
        let request = self.client.post(format!("{}{path}", self.base_url));
        request.header("content-type", "application/json").body(body.to_string())
    }

    /// Subscribes a new receiver, and returns it with the subscription.
    pub async fn subscribe(&self, event_type: &str, script: &[Step]) -> (Receiver, Value) {
        let receiver = Receiver::start(script).await;
        let (status, subscription) = self.subscribe_url(event_type, &receiver.url).await;
        assert_eq!(status, 201, "{subscription}");
        (receiver, subscription)
    }

    pub async fn subscribe_url(&self, event_type: &str, url: &str) -> (u16, Value) {
        send_request(self.post("/v1/subscriptions", json!({"url": url, "secret": SECRET, "event_type": event_type})))
            .await
    }

    /// Publishes an event, and returns the final record of its first delivery.
    pub async fn deliver_event(&self, event_type: &str) -> Value {
        self.wait_for_final_status(&self.publish(event_type).await).await
    }

    pub async fn publish(&self, event_type: &str) -> Value {
        let body = json!({"type": event_type, "data": {"text": "é <&> \u{2028} 🦀 \0"}});
        let (status, event) = send_request(self.post("/v1/events", body)).await;
        assert_eq!(status, 202, "{event}");
        event
    }

    /// The record of the event's first delivery.
    pub async fn get_delivery(&self, event: &Value) -> Value {
        send_request(self.get(&format!("/v1/deliveries/{}", event["deliveries"][0]["id"].as_str().unwrap()))).await.1
    }

    pub async fn wait_for_final_status(&self, event: &Value) -> Value {
        let is_final = |record: &Value| record["status"] == "delivered" || record["status"] == "dead";
        wait_until(async || Some(self.get_delivery(event).await).filter(is_final)).await
    }

    /// Publishes one event to a receiver that runs `script`, and returns the final status and every request.
    pub async fn run_script(&self, script: &[Step]) -> (String, Vec<Request>) {
        let event_type = format!("{script:?}");
        let (receiver, _) = self.subscribe(&event_type, script).await;
        let record = self.wait_for_final_status(&self.publish(&event_type).await).await;
        (record["status"].as_str().unwrap().to_owned(), receiver.get_requests())
    }
}
