//! An in-process sender with one URL and no status API.

use std::sync::Arc;
use std::time::Duration;

use hookproof::clock::Clock;
use hookproof::receiver::{ConnectionEvent, ReceivedRequest, Receiver, RequestHandler, ResponsePlan};
use hookproof_checks::history::AttemptEnd;
use hookproof_checks::scenario::ScriptedResponse;
use hookproof_checks::time::RunInstant;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[derive(Clone, Copy)]
pub struct SenderConfig {
    pub batch_size: usize,
    pub max_attempts: usize,
    /// Events whose marker has this suffix are accepted and never sent.
    pub dropped_suffix: &'static str,
    /// Events whose marker has this suffix are rejected with a 503.
    pub rejected_suffix: &'static str,
    pub duplicated_suffix: &'static str,
}

pub const CORRECT_SENDER: SenderConfig = SenderConfig {
    batch_size: 1,
    max_attempts: 3,
    dropped_suffix: "none",
    rejected_suffix: "none",
    duplicated_suffix: "none",
};

struct IngestHandler(SenderConfig, UnboundedSender<String>);

impl RequestHandler for IngestHandler {
    type Token = ();

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<()> {
        let text = String::from_utf8(received.request.body).unwrap();
        let is_rejected = text.ends_with(self.0.rejected_suffix);
        if !is_rejected && !text.ends_with(self.0.dropped_suffix) {
            self.1.send(text).unwrap();
        }
        ResponsePlan {
            response: ScriptedResponse::Status(if is_rejected { 503 } else { 202 }),
            keep_alive: true,
            token: None,
            cancellation: None,
        }
    }

    fn handle_response_end(&self, (): (), _: AttemptEnd) {}

    fn handle_connection_event(&self, _: RunInstant, _: ConnectionEvent) {}
}

/// Returns the sender's runtime and target file. The sender runs until the runtime is dropped.
pub fn start(config: SenderConfig) -> (Runtime, String) {
    let runtime = Runtime::new().unwrap();
    let _guard = runtime.enter();
    let ingest = Receiver::bind("127.0.0.1:0".parse().unwrap(), Clock::start()).unwrap();
    let api = format!("http://{}", ingest.local_addr());
    let target = format!(
        "[[setup]]\npost = '{api}'\nbody = '{{{{url}}}}'\n[[trigger]]\npost = '{api}'\nbody = '{{{{marker}}}}'\n"
    );
    let (queue, mut queued) = unbounded_channel();
    let server = ingest.serve(Arc::new(IngestHandler(config, queue)));
    runtime.spawn(async move {
        let (_server, url) = (server, queued.recv().await.unwrap());
        let (client, mut events) = (reqwest::Client::builder().no_proxy().build().unwrap(), Vec::new());
        while queued.recv_many(&mut events, config.batch_size).await > 0 {
            let body = std::mem::take(&mut events).join(" ");
            let send = || client.post(&url).body(body.clone()).send();
            for _ in 0..config.max_attempts {
                if send().await.is_ok_and(|response| response.status().is_success()) {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            if body.ends_with(config.duplicated_suffix) {
                send().await.unwrap();
            }
        }
    });
    (runtime, target)
}
