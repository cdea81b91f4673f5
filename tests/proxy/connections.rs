//! Holds, resets and listeners, with the test as both the client and the server.

use std::io::ErrorKind;
use std::time::Duration;

use hookproof::proxy::{ClientId, ConnectionId, Protocol, Proxy, Release, Upstream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::fixture::{Side, arm_proxy, run_with_timeout};

struct Fixture {
    proxy: Proxy,
    server: TcpListener,
}

impl Fixture {
    async fn start(protocol: Protocol) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap().to_string();
        Self { proxy: Proxy::start(Upstream { protocol, address }, 2).unwrap(), server }
    }

    /// Returns the client's end and the server's.
    async fn connect(&self, client_index: usize) -> (Peer, Peer) {
        let client = TcpStream::connect(("127.0.0.1", self.proxy.get_port(ClientId(client_index)))).await.unwrap();
        (Peer(client), Peer(run_with_timeout(self.server.accept()).await.unwrap().0))
    }
}

struct Peer(TcpStream);

impl Peer {
    async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    async fn expect_bytes(&mut self, expected: &[u8]) {
        let mut actual = vec![0; expected.len()];
        run_with_timeout(self.0.read_exact(&mut actual)).await.unwrap();
        assert_eq!(actual, expected);
    }

    async fn expect_nothing(&mut self) {
        assert!(tokio::time::timeout(Duration::from_millis(50), self.0.read_u8()).await.is_err());
    }

    async fn expect_error(&mut self, expected: ErrorKind) {
        assert_eq!(run_with_timeout(self.0.read_u8()).await.map_err(|error| error.kind()), Err(expected));
    }
}

#[tokio::test]
async fn a_held_request_waits_behind_earlier_statements() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let recorder = arm_proxy(&fixture.proxy);
    let (mut client, mut server) = fixture.connect(1).await;
    let held = recorder.hold_next(Side::Request, "GET b");
    client.send(b"GET a\r\nGET b\r\nGET c\r\n").await;
    let (statement, release) = held.await;
    assert_eq!(statement.client, ClientId(1));
    server.expect_bytes(b"GET a\r\n").await;
    server.send(b"_\r\n").await;
    client.expect_bytes(b"_\r\n").await;
    server.expect_nothing().await;
    assert_eq!(recorder.requests.lock().unwrap().len(), 2);
    drop(release);
    server.expect_bytes(b"GET b\r\nGET c\r\n").await;
}

#[tokio::test]
async fn a_held_response_waits_behind_earlier_responses() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let recorder = arm_proxy(&fixture.proxy);
    let (mut client, mut server) = fixture.connect(0).await;
    let held = recorder.hold_next(Side::Response, "GET b");
    client.send(b"GET a\r\nGET b\r\n").await;
    server.expect_bytes(b"GET a\r\nGET b\r\n").await;
    server.send(b"_\r\n$1\r\nx\r\n").await;
    let (statement, release) = held.await;
    assert_eq!(statement, recorder.requests.lock().unwrap()[1]);
    client.expect_bytes(b"_\r\n").await;
    client.expect_nothing().await;
    release.send(Release::Forward).unwrap();
    client.expect_bytes(b"$1\r\nx\r\n").await;
}

#[tokio::test]
async fn a_reset_discards_what_is_held() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let recorder = arm_proxy(&fixture.proxy);
    for is_reset_by_release in [true, false] {
        let (mut client, mut server) = fixture.connect(0).await;
        let held = recorder.hold_next(Side::Request, "DEL");
        client.send(b"DEL a\r\n").await;
        let (_, release) = held.await;
        if is_reset_by_release {
            release.send(Release::Reset).unwrap();
        } else {
            assert_eq!(fixture.proxy.reset_connections(None), 1);
            drop(release);
        }
        client.expect_error(ErrorKind::ConnectionReset).await;
        server.expect_error(ErrorKind::UnexpectedEof).await;
    }
}

#[tokio::test]
async fn a_request_stays_held_after_its_client_closes() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let recorder = arm_proxy(&fixture.proxy);
    for (release_value, expected) in [(Release::Reset, ""), (Release::Forward, "DEL a\r\n")] {
        let (mut client, mut server) = fixture.connect(0).await;
        let held = recorder.hold_next(Side::Request, "DEL");
        client.send(b"DEL a\r\n").await;
        let (_, release) = held.await;
        drop(client);
        server.expect_nothing().await;
        release.send(release_value).unwrap();
        server.expect_bytes(expected.as_bytes()).await;
        server.expect_error(ErrorKind::UnexpectedEof).await;
    }
}

#[tokio::test]
async fn a_reset_affects_only_the_chosen_client() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let ((mut first, _first_server), (mut second, mut second_server)) =
        (fixture.connect(0).await, fixture.connect(1).await);
    assert_eq!([0, 0].map(|index| fixture.proxy.reset_connections(Some(ClientId(index)))), [1, 0]);
    first.expect_error(ErrorKind::ConnectionReset).await;
    second.send(b"PING\r\n").await;
    second_server.expect_bytes(b"PING\r\n").await;

    let port = fixture.proxy.get_port(ClientId(0));
    drop(fixture.proxy);
    second.expect_error(ErrorKind::ConnectionReset).await;
    second_server.expect_error(ErrorKind::UnexpectedEof).await;
    assert!(TcpStream::connect(("127.0.0.1", port)).await.is_err());
}

#[tokio::test]
async fn connections_are_refused_while_it_does_not_accept() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let (mut client, mut server) = fixture.connect(0).await;
    for is_accepting in [false, false, true, true, false, true] {
        fixture.proxy.set_accepting(is_accepting).await.unwrap();
        if is_accepting {
            fixture.connect(0).await;
        } else {
            let result = TcpStream::connect(("127.0.0.1", fixture.proxy.get_port(ClientId(0)))).await;
            assert_eq!(result.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        }
    }
    client.send(b"PING\r\n").await;
    server.expect_bytes(b"PING\r\n").await;
}

#[tokio::test]
async fn a_client_is_reset_if_the_server_resets_or_refuses() {
    let fixture = Fixture::start(Protocol::Mysql).await;
    let (mut client, server) = fixture.connect(0).await;
    server.0.set_zero_linger().unwrap();
    drop(server);
    client.expect_error(ErrorKind::ConnectionReset).await;

    let closed_port = hookproof_os::ReservedPort::reserve().unwrap();
    let address = format!("127.0.0.1:{}", closed_port.number());
    let proxy = Proxy::start(Upstream { protocol: Protocol::Mysql, address }, 1).unwrap();
    let result = async { TcpStream::connect(("127.0.0.1", proxy.get_port(ClientId(0)))).await?.read_u8().await };
    assert_eq!(run_with_timeout(result).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_statement_sent_before_arming_is_in_flight_until_its_response() {
    let fixture = Fixture::start(Protocol::Redis).await;
    let (mut early_client, mut early_server) = fixture.connect(0).await;
    early_client.send(b"BRPOP jobs 0\r\n").await;
    early_server.expect_bytes(b"BRPOP jobs 0\r\n").await;

    let recorder = arm_proxy(&fixture.proxy);
    let (mut client, mut server) = fixture.connect(1).await;
    client.send(b"BRPOP jobs 5\r\n").await;
    server.expect_bytes(b"BRPOP jobs 5\r\n").await;
    let late = recorder.requests.lock().unwrap()[0].clone();
    assert_eq!(fixture.proxy.count_in_flight(late.fingerprint, late.connection), 1);
    assert_eq!(fixture.proxy.count_in_flight(late.fingerprint, ConnectionId(u64::MAX)), 2);
    assert_eq!(fixture.proxy.count_in_flight(!late.fingerprint, late.connection), 0);

    early_server.send(b"+hpmarker\r\n").await;
    early_client.expect_bytes(b"+hpmarker\r\n").await;
    let (early, result) = recorder.responses.lock().unwrap()[0].clone();
    assert!(early.was_sent_before_arming && !late.was_sent_before_arming && result.has_marker);
    assert_ne!(early.sequence_number, late.sequence_number);
    assert_eq!(fixture.proxy.count_in_flight(late.fingerprint, late.connection), 0);

    fixture.proxy.set_observer(None);
    server.send(b"_\r\n").await;
    client.expect_bytes(b"_\r\n").await;
    assert_eq!(recorder.responses.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn encryption_requests_never_reach_the_server() {
    let fixture = Fixture::start(Protocol::Postgresql).await;
    let (mut client, mut server) = fixture.connect(0).await;
    for request in [b"\0\0\0\x08\x04\xd2\x16\x30", b"\0\0\0\x08\x04\xd2\x16\x2f"] {
        client.send(request).await;
        client.expect_bytes(b"N").await;
    }
    client.send(b"\0\0\0\x09\0\x03\0\0\0").await;
    server.expect_bytes(b"\0\0\0\x09\0\x03\0\0\0").await;
    assert_eq!(fixture.proxy.count_undecoded_connections(), 0);
}

#[tokio::test]
async fn undecodable_bytes_and_a_half_close_are_forwarded() {
    let bytes: Vec<u8> = (0..=255).cycle().skip(0x16).take(1 << 20).collect();
    for protocol in [Protocol::Postgresql, Protocol::Mysql, Protocol::Redis] {
        let fixture = Fixture::start(protocol).await;
        let (mut client, mut server) = fixture.connect(0).await;
        let request = [b"\x01\0\0\0\0\n", &bytes[..]].concat();
        tokio::join!(client.send(&request), server.expect_bytes(&request));
        client.0.shutdown().await.unwrap();
        server.expect_error(ErrorKind::UnexpectedEof).await;
        tokio::join!(server.send(&bytes), client.expect_bytes(&bytes));
        assert_eq!(fixture.proxy.count_undecoded_connections(), 1, "{protocol:?}");
    }
}
