//! A receiver that responds with the script word in each request's path, and client helpers.

use std::assert_matches;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hookproof::clock::Clock;
use hookproof::receiver::{
    ConnectionEvent, EndpointConfig, EndpointInfo, Limits, ListenerControl, PartialRequestEvent, ReceivedRequest,
    Receiver, RequestError, RequestHandler, ResponsePlan, ServerHandle, TlsIdentity,
};
use hookproof_checks::history::AttemptEnd;
use hookproof_checks::time::RunInstant;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const SHORT_WAIT: Duration = Duration::from_millis(400);
pub const MIB: usize = 1 << 20;
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
pub const PARTIAL: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 100\r\n\r\n{\"ok\":t";

struct PathHandler {
    requests: mpsc::Sender<ReceivedRequest>,
    ends: mpsc::Sender<AttemptEnd>,
    errors: mpsc::Sender<RequestError>,
    partial_requests: mpsc::Sender<PartialRequestEvent>,
    other_events: mpsc::Sender<ConnectionEvent>,
    cancellation: CancellationToken,
}

impl RequestHandler for PathHandler {
    type Token = ();

    fn handle_request(&self, received: ReceivedRequest) -> ResponsePlan<()> {
        let response = received.request.target[1..].parse().unwrap();
        let keep_alive = received.request.get_header("x-last").is_none();
        let _ = self.requests.send(received);
        ResponsePlan { response, keep_alive, token: Some(()), cancellation: Some(self.cancellation.clone()) }
    }

    fn handle_response_end(&self, (): (), end: AttemptEnd) {
        let _ = self.ends.send(end);
    }

    fn handle_connection_event(&self, _: RunInstant, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Connected => {}
            ConnectionEvent::Rejected(error) => _ = self.errors.send(error),
            ConnectionEvent::PartialRequest(update) => _ = self.partial_requests.send(update),
            event => _ = self.other_events.send(event),
        }
    }
}

pub struct TestReceiver {
    pub addr: SocketAddr,
    pub clock: Clock,
    pub requests: mpsc::Receiver<ReceivedRequest>,
    pub ends: mpsc::Receiver<AttemptEnd>,
    pub errors: mpsc::Receiver<RequestError>,
    pub partial_requests: mpsc::Receiver<PartialRequestEvent>,
    pub other_events: mpsc::Receiver<ConnectionEvent>,
    pub control: ListenerControl,
    pub cancellation: CancellationToken,
    pub server: Option<ServerHandle>,
    pub runtime: Runtime,
}

impl TestReceiver {
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    pub fn with_limits(limits: Limits) -> Self {
        Self::start(limits, None)
    }

    pub fn start(limits: Limits, identity: Option<TlsIdentity>) -> Self {
        Self::serve(|clock| Receiver::bind(ANY_PORT, clock).unwrap().with_limits(limits).with_tls(identity))
    }

    pub fn from_config(config: EndpointConfig) -> (Self, EndpointInfo) {
        let mut info = None;
        let receiver = Self::serve(|clock| {
            let (receiver, bound_info) = config.bind_receiver(ANY_PORT, clock).unwrap();
            info = Some(bound_info);
            receiver
        });
        (receiver, info.unwrap())
    }

    fn serve(bind: impl FnOnce(Clock) -> Receiver) -> Self {
        let (runtime, clock, cancellation) = (Runtime::new().unwrap(), Clock::start(), CancellationToken::new());
        let (requests, ends, errors, partial_requests, other_events) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel(), mpsc::channel(), mpsc::channel());
        let handler = PathHandler {
            requests: requests.0,
            ends: ends.0,
            errors: errors.0,
            partial_requests: partial_requests.0,
            other_events: other_events.0,
            cancellation: cancellation.clone(),
        };
        let _runtime_guard = runtime.enter();
        let receiver = bind(clock.clone());
        let control = receiver.get_listener_control();
        let (addr, server) = (receiver.local_addr(), Some(receiver.serve(Arc::new(handler))));
        Self {
            addr,
            clock,
            requests: requests.1,
            ends: ends.1,
            errors: errors.1,
            partial_requests: partial_requests.1,
            other_events: other_events.1,
            control,
            cancellation,
            server,
            runtime,
        }
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut client = TcpStream::connect(self.addr).unwrap();
        client.set_read_timeout(Some(TIMEOUT)).unwrap();
        client.write_all(bytes.as_ref()).unwrap();
        client
    }

    pub fn send_and_shutdown(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let client = self.send(bytes);
        client.shutdown(Shutdown::Write).unwrap();
        client
    }

    /// Corks the socket, so that the request and the FIN are sent together.
    #[cfg(target_os = "linux")]
    pub fn half_close(&self, script_word: &str) -> TcpStream {
        let mut client = self.send("");
        socket2::SockRef::from(&client).set_tcp_cork(true).unwrap();
        client.write_all(build_post(script_word).as_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        client
    }

    #[track_caller]
    pub fn wait_for_connection_count(&self, expected: usize) {
        let deadline = Instant::now() + TIMEOUT;
        while self.control.count_open_connections() != expected {
            assert!(Instant::now() < deadline, "{} connections are open", self.control.count_open_connections());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn wait_for_request(&self) -> ReceivedRequest {
        self.requests.recv_timeout(TIMEOUT).unwrap()
    }

    pub fn wait_for_end(&self) -> AttemptEnd {
        self.ends.recv_timeout(TIMEOUT).unwrap()
    }

    /// Asserts that `client` receives `status`, the error message and a FIN. Returns the error.
    pub fn expect_error(&self, client: TcpStream, status: u16) -> RequestError {
        let (response, error) = (read_until_fin(client), self.errors.recv_timeout(TIMEOUT).unwrap());
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status} ")) && response.contains(&error.to_string()),
            "{response}"
        );
        error
    }
}

pub fn build_post(script_word: &str) -> String {
    format!("POST /{script_word} HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nhi")
}

pub fn prepend_request_line(rest: &str) -> Vec<u8> {
    format!("POST /200 HTTP/1.1\r\n{rest}").into_bytes()
}

pub fn build_encoded_request(coding: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("POST /200 HTTP/1.1\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn read_all(mut source: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn read_until_fin(client: TcpStream) -> String {
    String::from_utf8(read_all(client)).unwrap()
}

#[track_caller]
pub fn expect_text(client: &mut impl Read, expected: &str) {
    let mut bytes = vec![0; expected.len()];
    client.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), expected);
}

#[track_caller]
pub fn expect_no_data(client: &mut TcpStream) {
    client.set_read_timeout(Some(SHORT_WAIT)).unwrap();
    assert_matches!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
}
