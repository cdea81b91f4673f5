//! The same receiver under TLS.

use std::assert_matches;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hookproof::receiver::{Limits, PartialRequestEvent, RequestError, TlsFailure, TlsIdentity};
use hookproof_checks::history::AttemptEndReason;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::fixture::*;

pub type Client = StreamOwned<ClientConnection, TcpStream>;

pub fn start_tls_receiver(limits: Limits) -> (TestReceiver, ClientConfig) {
    let identity = TlsIdentity::generate(["hooks.test".into()]).unwrap();
    let config = build_client_config(identity.ca_file());
    (TestReceiver::start(limits, Some(identity)), config)
}

pub fn build_client_config(ca_file: &Path) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca_file).unwrap()).unwrap();
    ClientConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}

pub fn connect_client(receiver: &TestReceiver, config: &ClientConfig, host: &'static str) -> std::io::Result<Client> {
    let session = ClientConnection::new(Arc::new(config.clone()), host.try_into().unwrap()).unwrap();
    let mut client = StreamOwned::new(session, receiver.send(""));
    client.conn.complete_io(&mut client.sock).map(|_| client)
}

pub fn send_request(receiver: &TestReceiver, config: &ClientConfig, script_word: &str) -> Client {
    let mut client = connect_client(receiver, config, "localhost").unwrap();
    client.write_all(build_post(script_word).as_bytes()).unwrap();
    client
}

#[track_caller]
fn wait_for_failure(receiver: &TestReceiver) -> TlsFailure {
    match receiver.errors.recv_timeout(TIMEOUT).unwrap() {
        RequestError::Tls(failure) => failure,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_certificate_names_loopback_and_the_given_host_and_no_other() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    assert!(connect_client(&receiver, &config, "other.test").is_err());
    assert_matches!(wait_for_failure(&receiver), TlsFailure::CertificateRejected { .. });
    for host in ["localhost", "127.0.0.1", "::1", "hooks.test"] {
        let mut client = connect_client(&receiver, &config, host).unwrap();
        client.write_all(build_post("200").as_bytes()).unwrap();
        expect_text(&mut client, OK);
    }
}

#[test]
fn resets_send_tcp_rst_without_close_notify() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    for (script_word, prefix) in [("reset", ""), ("reset-after-status", "HTTP/1.1 200 OK\r\n")] {
        let mut client = send_request(&receiver, &config, script_word);
        expect_text(&mut client, prefix);
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::Completed);
    }
}

#[test]
fn close_and_truncate_end_with_close_notify() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    for (script_word, response) in [("close", ""), ("truncate", PARTIAL)] {
        // Without `close_notify`, this read would be an error.
        assert_eq!(read_all(send_request(&receiver, &config, script_word)), response.as_bytes());
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::Completed);
    }
}

#[test]
fn sender_close_is_detected_with_or_without_close_notify() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    for (script_word, prefix, sends_close_notify) in
        [("hang", "", false), ("stall", PARTIAL, true), ("stall", PARTIAL, false)]
    {
        let mut client = send_request(&receiver, &config, script_word);
        receiver.wait_for_request();
        expect_text(&mut client, prefix);
        assert!(receiver.ends.recv_timeout(SHORT_WAIT).is_err());
        if sends_close_notify {
            client.conn.send_close_notify();
            client.flush().unwrap();
        } else {
            client.sock.shutdown(Shutdown::Both).unwrap();
        }
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SenderClosed, "{script_word}");
    }
}

#[test]
fn each_handshake_failure_has_a_distinct_error() {
    let (receiver, mut config) = start_tls_receiver(Limits::default());
    assert!(
        connect_client(&receiver, &build_client_config(TlsIdentity::generate([]).unwrap().ca_file()), "localhost")
            .is_err()
    );
    assert_eq!(wait_for_failure(&receiver), TlsFailure::CertificateRejected { alert: "UnknownCA".into() });
    assert_eq!(receiver.expect_error(receiver.send(build_post("200")), 400), RequestError::PlainOnTlsPort);
    drop(receiver.send([0x16, 3, 1]));
    assert_eq!(wait_for_failure(&receiver), TlsFailure::Abandoned);
    config.alpn_protocols = vec![b"imap".into()];
    assert!(connect_client(&receiver, &config, "localhost").is_err());
    assert_eq!(wait_for_failure(&receiver), TlsFailure::NoHttp);

    let (receiver, _) = start_tls_receiver(Limits { request_timeout: SHORT_WAIT, ..Limits::default() });
    let _stalled_client = receiver.send([0x16, 3, 1]);
    assert_eq!(wait_for_failure(&receiver), TlsFailure::HandshakeTimeout(SHORT_WAIT));
    assert_matches!(receiver.partial_requests.try_recv(), Ok(PartialRequestEvent::Started(_)));
}

#[test]
fn a_disconnect_is_a_possible_refusal_only_just_after_an_untrusted_certificate() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    let disconnect_after_certificate = |delay| {
        let mut connection = ClientConnection::new(config.clone().into(), "localhost".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        connection.write_tls(&mut hello).unwrap();
        receiver.send(hello).peek(&mut [0]).map(|_| std::thread::sleep(delay)).unwrap();
        wait_for_failure(&receiver)
    };
    assert_eq!(disconnect_after_certificate(Duration::ZERO), TlsFailure::HandshakeAborted);
    assert_eq!(disconnect_after_certificate(Duration::from_millis(2500)), TlsFailure::Abandoned);
    expect_text(&mut send_request(&receiver, &config, "200"), OK);
    assert_eq!(disconnect_after_certificate(Duration::ZERO), TlsFailure::Abandoned);
}

#[test]
fn unused_connection_is_a_failure_only_before_the_first_request() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    let connect_and_close = || {
        let mut client = connect_client(&receiver, &config, "localhost").unwrap();
        client.conn.send_close_notify();
        read_all(client);
    };
    drop(receiver.send(""));
    connect_and_close();
    assert_eq!(wait_for_failure(&receiver), TlsFailure::Unused);
    expect_text(&mut send_request(&receiver, &config, "200"), OK);
    connect_and_close();
    assert!(receiver.errors.recv_timeout(SHORT_WAIT).is_err());
}
