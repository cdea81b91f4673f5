//! A loopback receiver that runs a script, one step for each request. The last step repeats.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::header::{HeaderMap, HeaderName};
use standardwebhooks::Webhook;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Status(u16),
    WithHeader(u16, &'static str),
    /// A 200 whose `Content-Length` is the first value. It sends the second number of bytes, then closes.
    Body(usize, usize),
    /// A response with a body, after which the connection stays open.
    KeepAlive(u16),
    /// A 200 after this many milliseconds.
    Delay(u64),
    /// This status, with the response to the request's challenge under this secret.
    Challenge(u16, &'static str),
    Reset,
    Close,
    Hang,
}

#[derive(Clone)]
pub struct Request {
    pub received_at: Instant,
    pub request_line: String,
    pub peer_port: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    pub fn get_header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    pub async fn start(script: &[Step]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver =
            Self { url: format!("http://{}/hook", listener.local_addr().unwrap()), received: Arc::default() };
        let (script, received) = (script.to_vec(), receiver.received.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_connection(BufReader::new(stream), script.clone(), received.clone()));
            }
        });
        receiver
    }

    pub fn get_requests(&self) -> Vec<Request> {
        self.received.lock().unwrap().clone()
    }
}

async fn serve_connection(
    mut stream: BufReader<TcpStream>,
    script: Vec<Step>,
    received: Arc<Mutex<Vec<Request>>>,
) -> Option<()> {
    loop {
        let request = read_request(&mut stream).await?;
        let step = {
            let mut received = received.lock().unwrap();
            received.push(request.clone());
            script[received.len().min(script.len()) - 1]
        };
        let (status, rest) = match step {
            Step::Status(status) => (status, "content-length: 0\r\n\r\n".to_owned()),
            Step::WithHeader(status, header) => (status, format!("{header}\r\ncontent-length: 0\r\n\r\n")),
            Step::Body(declared_length, sent_length) => {
                (200, format!("content-length: {declared_length}\r\n\r\n{}", "x".repeat(sent_length)))
            }
            Step::KeepAlive(status) => {
                stream
                    .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 4\r\n\r\nbody").as_bytes())
                    .await
                    .ok()?;
                continue;
            }
            Step::Delay(milliseconds) => {
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                (200, "content-length: 0\r\n\r\n".to_owned())
            }
            Step::Challenge(status, secret) => {
                let response = Webhook::new(secret)
                    .unwrap()
                    .endpoint_verification_response(request.get_header("webhook-challenge"));
                (status, format!("webhook-challenge-response: {response}\r\ncontent-length: 0\r\n\r\n"))
            }
            Step::Reset => return stream.get_ref().set_zero_linger().ok(),
            Step::Close => return None,
            Step::Hang => return stream.read_u8().await.ok().map(drop),
        };
        return stream.write_all(format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{rest}").as_bytes()).await.ok();
    }
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let peer_port = stream.get_ref().peer_addr().ok()?.port();
    let mut lines = (&mut *stream).lines();
    let request_line = lines.next_line().await.ok()??;
    let mut headers = HeaderMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.to_str().unwrap().parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    Some(Request { received_at: Instant::now(), request_line, peer_port, headers, body })
}
