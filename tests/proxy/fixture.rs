//! A proxy with an observer that records statements and holds chosen ones.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof::proxy::{
    ClientId, Hold, Protocol, Proxy, Release, Statement, StatementObserver, StatementResult, Upstream,
};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::oneshot;
use url::Url;

pub const MARKER: &str = "hpmarker";
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("timed out")
}

pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    run_with_timeout(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Request,
    Response,
}

type HoldSender = oneshot::Sender<(Statement, oneshot::Sender<Release>)>;

#[derive(Default)]
pub struct Recorder {
    pub requests: Mutex<Vec<Statement>>,
    pub responses: Mutex<Vec<(Statement, StatementResult)>>,
    planned_hold: Mutex<Option<(Side, &'static str, HoldSender)>>,
}

impl Recorder {
    /// Holds the next statement whose text starts with `prefix`. The future ends when it is held.
    pub fn hold_next(
        &self,
        side: Side,
        prefix: &'static str,
    ) -> impl Future<Output = (Statement, oneshot::Sender<Release>)> + use<> {
        let (sender, receiver) = oneshot::channel();
        *self.planned_hold.lock().unwrap() = Some((side, prefix, sender));
        async { run_with_timeout(receiver).await.unwrap() }
    }

    /// Returns the text and the flags of each response since the last call.
    pub fn take_responses(&self) -> Vec<String> {
        let responses = std::mem::take(&mut *self.responses.lock().unwrap());
        let format_response = |(statement, result): (Statement, StatementResult)| {
            let effect = if result.has_effect { " [effect]" } else { "" };
            let marker = if result.has_marker { " [marker]" } else { "" };
            format!("{}{effect}{marker}", statement.text)
        };
        responses.into_iter().map(format_response).collect()
    }

    fn create_hold(&self, side: Side, statement: &Statement) -> Option<Hold> {
        let mut planned_hold = self.planned_hold.lock().unwrap();
        let (_, _, sender) = planned_hold.take_if(|hold| hold.0 == side && statement.text.starts_with(hold.1))?;
        let (release, hold) = oneshot::channel();
        sender.send((statement.clone(), release)).unwrap();
        Some(hold)
    }
}

impl StatementObserver for Recorder {
    fn handle_request(&self, statement: &Statement) -> Option<Hold> {
        self.requests.lock().unwrap().push(statement.clone());
        self.create_hold(Side::Request, statement)
    }

    fn handle_response(&self, statement: &Statement, result: &StatementResult) -> Option<Hold> {
        self.responses.lock().unwrap().push((statement.clone(), *result));
        self.create_hold(Side::Response, statement)
    }
}

pub fn arm_proxy(proxy: &Proxy) -> Arc<Recorder> {
    let recorder = Arc::new(Recorder::default());
    proxy.set_observer(Some((recorder.clone(), Some(MARKER.into()))));
    recorder
}

/// Returns a proxy to `server_url`, and that URL with the proxy's port.
pub fn start_proxy(protocol: Protocol, server_url: &str) -> (Proxy, Url) {
    let mut url = Url::parse(server_url).unwrap();
    let proxy = Proxy::start(Upstream { protocol, address: format!("127.0.0.1:{}", url.port().unwrap()) }, 1).unwrap();
    url.set_port(Some(proxy.get_port(ClientId(0)))).unwrap();
    (proxy, url)
}

/// Returns the standard output of `command`, which must succeed.
pub async fn run_client(command: &mut Command, input: &str) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = run_with_timeout(child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
