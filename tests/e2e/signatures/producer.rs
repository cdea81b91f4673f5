//! A producer built on the official Standard Webhooks library, which delivers only to endpoints that it has verified.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use standardwebhooks::{Webhook, WebhookAsymmetric, WebhookAsymmetricSigner};
use url::Url;

pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const PRIVATE_KEY: &str = "whsk_AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=";

type Headers = HashMap<String, String>;

/// The API takes its parameters as the headers `x-url`, `x-id`, `x-marker` and `x-key`.
#[derive(Default)]
struct Producer {
    endpoints: Mutex<Vec<Endpoint>>,
}

#[derive(Clone)]
struct Endpoint {
    id: String,
    url: String,
    /// An HMAC secret, or a public key for `v2a`.
    key: String,
    is_verified: Arc<Mutex<bool>>,
}

/// Serves the API on a free port until the test process ends, and returns its URL.
pub fn start_producer() -> String {
    let (listener, producer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Producer::default()));
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let producer = producer.clone();
            thread::spawn(move || producer.handle_request(stream));
        }
    });
    url
}

pub fn get_public_key() -> String {
    WebhookAsymmetricSigner::new(PRIVATE_KEY).unwrap().public_key()
}

/// Returns the first line and the headers of a request or a response.
fn read_head(stream: &TcpStream) -> (String, Headers) {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let first_line = lines.next().unwrap();
    let parse_header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    (first_line, lines.map_while(parse_header).collect())
}

/// Sends a POST, and returns the headers of the response.
pub fn send_post(url: &str, header_lines: &str, body: &str) -> Headers {
    let url = Url::parse(url).unwrap();
    let (authority, path, length) = (url.authority(), url.path(), body.len());
    let mut stream = TcpStream::connect(authority).unwrap();
    let request =
        format!("POST {path} HTTP/1.1\r\nHost: {authority}\r\nContent-Length: {length}\r\n{header_lines}\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    read_head(&stream).1
}

impl Producer {
    fn handle_request(&self, mut stream: TcpStream) {
        let (request_line, headers) = read_head(&stream);
        let path = request_line.split(' ').nth(1).unwrap();
        let endpoint = match headers.get("x-id") {
            Some(id) => self.endpoints.lock().unwrap().iter().find(|endpoint| endpoint.id == *id).unwrap().clone(),
            None => self.create_endpoint(&headers),
        };
        match path {
            "/create" => {}
            "/verify" => endpoint.verify(),
            "/verify-in-background" => {
                let endpoint = endpoint.clone();
                thread::spawn(move || endpoint.verify());
                // Lets the challenge overtake this response, which carries the key.
                thread::sleep(Duration::from_millis(200));
            }
            _ => endpoint.deliver(&headers["x-marker"]),
        }
        let body = serde_json::json!({"id": endpoint.id, "key": endpoint.key}).to_string();
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn create_endpoint(&self, headers: &Headers) -> Endpoint {
        let mut endpoints = self.endpoints.lock().unwrap();
        let key = headers.get("x-key").map_or(SECRET, String::as_str).to_owned();
        let (id, url) = (format!("ep_{}", endpoints.len()), headers["x-url"].clone());
        endpoints.push_mut(Endpoint { id, url, key, is_verified: Arc::default() }).clone()
    }
}

impl Endpoint {
    fn is_asymmetric(&self) -> bool {
        self.key.starts_with("whpk_")
    }

    fn verify(&self) {
        let mut is_verified = self.is_verified.lock().unwrap();
        let challenge = format!("challenge-{}", self.id);
        let expected = match self.is_asymmetric() {
            true => WebhookAsymmetric::new(&self.id, &[&self.key]).unwrap().endpoint_verification_response(&challenge),
            false => Webhook::new(&self.key).unwrap().endpoint_verification_response(&challenge),
        };
        let headers = send_post(&self.url, &format!("webhook-challenge: {challenge}\r\n"), "");
        *is_verified = headers.get("webhook-challenge-response") == Some(&expected);
    }

    fn deliver(&self, marker: &str) {
        if !*self.is_verified.lock().unwrap() {
            return;
        }
        let now = i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()).unwrap();
        let body = format!(r#"{{"marker":"{marker}"}}"#);
        let signature = match self.is_asymmetric() {
            true => {
                WebhookAsymmetricSigner::new(PRIVATE_KEY).unwrap().sign(&self.id, "m1", now, body.as_bytes()).unwrap()
            }
            false => Webhook::new(&self.key).unwrap().sign("m1", now, body.as_bytes()).unwrap(),
        };
        let header_lines = format!("webhook-id: m1\r\nwebhook-timestamp: {now}\r\nwebhook-signature: {signature}\r\n");
        send_post(&self.url, &header_lines, &body);
    }
}
