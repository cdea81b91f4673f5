//! The container path against a mock of Docker's API. `.ci/try-containers` runs it against Podman.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof_claims::Dialect;
use hookproof_claims::server::{EngineEnvironment, Server};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

const CREATE_DURATION: Duration = Duration::from_millis(200);

#[derive(Default)]
struct MockEngine {
    /// The response to an inspection of the container.
    details: Value,
    /// The operation of each request that has been completed.
    requests: Mutex<Vec<String>>,
    create_body: Mutex<Value>,
    create_started: Notify,
}

impl MockEngine {
    /// Returns the engine, and its `DOCKER_HOST`.
    async fn start(host: &str, details: Value) -> (Arc<Self>, String) {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let endpoint = format!("tcp://{}", listener.local_addr().unwrap());
        let engine = Arc::new(Self { details, ..Self::default() });
        let shared = Arc::clone(&engine);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&shared).serve(socket));
            }
        });
        (engine, endpoint)
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> std::io::Result<()> {
        let (mut socket, mut head) = (BufReader::new(socket), String::new());
        while socket.read_line(&mut head).await? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        socket.read_exact(&mut body).await?;
        let [method, path] = [0, 1].map(|index| head.split([' ', '?']).nth(index).unwrap_or_default());
        let operation = if method == "DELETE" { "remove" } else { path.rsplit('/').next().unwrap() };
        let (status, response) = match (path.contains("/images/"), operation) {
            (_, "version") => (200, json!({"ApiVersion": "1.41"}).to_string()),
            (true, "json") => (404, json!({"message": "no such image"}).to_string()),
            (true, _) => (200, json!({"status": "pulled"}).to_string() + "\n"),
            (_, "create") => {
                *self.create_body.lock().unwrap() = serde_json::from_slice(&body)?;
                self.create_started.notify_one();
                tokio::time::sleep(CREATE_DURATION).await;
                (201, json!({"Id": "1", "Warnings": []}).to_string())
            }
            (_, "json") => (200, self.details.to_string()),
            (_, "logs") => {
                let line = format!("invalid setting {}\n", self.create_body.lock().unwrap()["Env"]);
                // A frame starts with its stream and its length.
                (200, format!("\x02\0\0\0\0\0\0{}{line}", line.len() as u8 as char))
            }
            _ => (204, String::new()),
        };
        let subject = if path.contains("/images/") { "image " } else { "" };
        self.requests.lock().unwrap().push(format!("{subject}{operation}"));
        let head = format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n", response.len());
        socket.write_all((head + &response).as_bytes()).await
    }

    fn list_requests(&self) -> String {
        self.requests.lock().unwrap().join(", ")
    }

    fn get_published_address(&self) -> Value {
        self.create_body.lock().unwrap()["HostConfig"]["PortBindings"]["5432/tcp"][0]["HostIp"].clone()
    }
}

fn build_environment(variables: &[(&'static str, &str)]) -> EngineEnvironment {
    let variables: Vec<_> = variables.iter().map(|&(name, value)| (name, value.to_owned())).collect();
    EngineEnvironment::new(move |name| match variables.iter().find(|(own, _)| *own == name) {
        Some((_, value)) => Some(value.clone()),
        // This keeps the user's registry logins from being read.
        None => (name == "DOCKER_AUTH_CONFIG").then(|| "{}".into()),
    })
}

async fn start_postgresql(variables: &[(&'static str, &str)]) -> String {
    Server::start_on_engine(&build_environment(variables), Dialect::Postgresql, false).await.err().unwrap().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_immediate_exit_is_reported_with_its_code_and_log() {
    let (engine, endpoint) = MockEngine::start("127.0.0.1", json!({"State": {"Running": false, "ExitCode": 7}})).await;
    let error = start_postgresql(&[("DOCKER_HOST", &endpoint), ("DOCKER_TLS_VERIFY", "")]).await;
    assert!(error.contains("exited with code 7") && error.contains("POSTGRES_PASSWORD=…"), "{error}");
    assert_eq!(engine.list_requests(), "version, image json, image create, create, start, json, logs, json, remove");
    assert_eq!(engine.get_published_address(), "127.0.0.1");
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_during_the_creation_removes_the_container() {
    let (engine, endpoint) = MockEngine::start("127.0.0.1", json!({"State": {"Running": true}})).await;
    let variables = [("DOCKER_HOST", endpoint.as_str())];
    tokio::select! {
        error = start_postgresql(&variables) => panic!("{error}"),
        () = engine.create_started.notified() => {}
    }
    let requests = engine.list_requests();
    assert!(requests.contains("create, create, start") && requests.ends_with("remove"), "{requests}");
}

/// Only Linux has a second loopback address by default.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn the_server_of_a_remote_engine_is_reached_on_its_host() {
    let database = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let ports = json!({"5432/tcp": [{"HostPort": database.local_addr().unwrap().port().to_string()}]});
    let details = json!({"State": {"Running": true}, "NetworkSettings": {"Ports": ports}});
    let (engine, endpoint) = MockEngine::start("127.0.0.2", details).await;
    let variables = [("DOCKER_HOST", endpoint.as_str())];
    tokio::select! {
        error = start_postgresql(&variables) => panic!("{error}"),
        _ = database.accept() => {}
    }
    assert_eq!(engine.get_published_address(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_for_tls_never_falls_back_to_plain_http() {
    let (engine, endpoint) = MockEngine::start("127.0.0.1", Value::Null).await;
    let directory = tempfile::tempdir().unwrap();
    let certificates = ("DOCKER_CERT_PATH", directory.path().to_str().unwrap());
    let https_endpoint = endpoint.replace("tcp:", "https:");
    for (endpoint, variable) in [
        (&endpoint, ("DOCKER_TLS_VERIFY", "1")),
        (&endpoint, ("DOCKER_TLS_VERIFY", "true")),
        (&endpoint, ("DOCKER_TLS", "1")),
        (&https_endpoint, ("DOCKER_TLS_VERIFY", "")),
    ] {
        let error = start_postgresql(&[("DOCKER_HOST", endpoint), certificates, variable]).await;
        assert!(error.contains("ca.pem"), "{error}");
    }
    assert_eq!(engine.list_requests(), "");
}

#[cfg(unix)]
#[test]
fn the_sockets_of_podman_and_colima_are_looked_for_after_those_of_docker() {
    let endpoints = build_environment(&[("HOME", "/h"), ("XDG_RUNTIME_DIR", "/r/")]).list_local_endpoints();
    let expected =
        ["/r/docker.sock", "/r/podman/podman.sock", "/run/podman/podman.sock", "/h/.colima/default/docker.sock"];
    let indexes =
        expected.map(|path| endpoints.iter().position(|endpoint| *endpoint == format!("unix://{path}")).unwrap());
    assert!(indexes.is_sorted());
}
