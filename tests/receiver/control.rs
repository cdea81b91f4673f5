//! Counting and closing connections, replacing the certificate, and the second origin.

use std::assert_matches;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use hookproof::clock::Clock;
use hookproof::receiver::{ConnectionEvent, EndpointConfig, Limits, TlsIdentity, TlsMode};
use hookproof_checks::scenario::CertificateDefect;
use tokio_rustls::rustls::{self, CertificateError, ClientConnection, HandshakeKind, StreamOwned};

use crate::fixture::*;
use crate::tls::{build_client_config, connect_client, send_request, start_tls_receiver};

#[test]
fn a_connection_counts_until_either_side_closes_it() {
    let receiver = TestReceiver::new();
    let (mut kept_alive, unused) = (receiver.send(build_post("200")), receiver.send(""));
    expect_text(&mut kept_alive, OK);
    let closed_by_receiver = receiver.send(build_post("close"));
    assert_eq!(read_all(&closed_by_receiver), b"");
    receiver.wait_for_connection_count(2);
    drop(unused);
    receiver.wait_for_connection_count(1);
}

#[test]
fn closing_idle_connections_spares_one_with_a_request() {
    let receiver = TestReceiver::new();
    let (mut idle, mut busy) = (receiver.send(build_post("200")), receiver.send(build_post("stall")));
    expect_text(&mut idle, OK);
    expect_text(&mut busy, PARTIAL);
    expect_no_data(&mut idle);
    receiver.runtime.block_on(receiver.control.close_idle_connections());
    assert_eq!(read_until_fin(idle), "");
    expect_no_data(&mut busy);
    receiver.wait_for_connection_count(1);
}

#[test]
fn a_closed_port_leaves_no_pooled_connection() {
    let receiver = TestReceiver::new();
    let (mut idle, busy) = (receiver.send(build_post("200")), receiver.send(build_post("slow+300ms")));
    expect_text(&mut idle, OK);
    receiver.wait_for_request();
    receiver.wait_for_request();
    receiver.runtime.block_on(receiver.control.set_open(false)).unwrap();
    assert_eq!((read_until_fin(idle).as_str(), read_until_fin(busy).as_str()), ("", OK));
    assert!(TcpStream::connect(receiver.addr).is_err());
    receiver.runtime.block_on(receiver.control.set_open(true)).unwrap();
    expect_text(&mut receiver.send(build_post("200")), OK);
}

#[test]
fn each_defective_certificate_has_its_own_defect_and_resumes_no_session() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    let set_certificate = |defect| receiver.runtime.block_on(receiver.control.set_certificate(defect)).unwrap();
    expect_text(&mut send_request(&receiver, &config, "200"), OK);
    let mut pooled = send_request(&receiver, &config, "200");
    expect_text(&mut pooled, OK);
    assert_eq!(pooled.conn.handshake_kind(), Some(HandshakeKind::Resumed));
    for defect in [CertificateDefect::UnknownAuthority, CertificateDefect::OtherHost, CertificateDefect::Expired] {
        set_certificate(Some(defect));
        let error = connect_client(&receiver, &config, "localhost").unwrap_err().downcast::<rustls::Error>().unwrap();
        let rustls::Error::InvalidCertificate(cause) = error else { panic!("{error}") };
        assert_matches!(
            (defect, cause),
            (CertificateDefect::UnknownAuthority, CertificateError::UnknownIssuer)
                | (CertificateDefect::OtherHost, CertificateError::NotValidForNameContext { .. })
                | (CertificateDefect::Expired, CertificateError::ExpiredContext { .. })
        );
        assert_eq!(receiver.other_events.recv_timeout(TIMEOUT), Ok(ConnectionEvent::CertificateRefused(defect)));
    }
    assert_eq!(pooled.read(&mut [0]).unwrap(), 0);
    set_certificate(None);
    expect_text(&mut send_request(&receiver, &config, "200"), OK);
    assert!(receiver.errors.recv_timeout(SHORT_WAIT).is_err());
}

#[test]
fn a_certificate_is_refused_only_by_a_connection_that_ends_without_a_request() {
    let (receiver, config) = start_tls_receiver(Limits::default());
    let defect = Some(CertificateDefect::OtherHost);
    receiver.runtime.block_on(receiver.control.set_certificate(defect)).unwrap();
    let mut client = connect_client(&receiver, &config, "other-host.invalid").unwrap();
    client.write_all(build_post("200").as_bytes()).unwrap();
    expect_text(&mut client, OK);
    drop(client);
    assert!(receiver.other_events.recv_timeout(SHORT_WAIT).is_err());
    // Some clients verify the host name only after the handshake.
    drop(connect_client(&receiver, &config, "other-host.invalid").unwrap());
    assert_eq!(receiver.other_events.recv_timeout(TIMEOUT).ok(), defect.map(ConnectionEvent::CertificateRefused));
}

#[test]
fn a_provided_certificate_has_only_the_unknown_authority_as_a_defect() {
    let directory = tempfile::tempdir().unwrap();
    let (file, generated) = (directory.path().join("tls.pem"), rcgen::generate_simple_self_signed([]).unwrap());
    std::fs::write(&file, generated.cert.pem() + &generated.signing_key.serialize_pem()).unwrap();
    let tls_mode = TlsMode::UserProvided(TlsIdentity::from_files(&file, &file).unwrap());
    let (receiver, info) = TestReceiver::from_config(EndpointConfig { tls_mode, ..EndpointConfig::default() });
    assert_eq!(info.certificate_defects, [CertificateDefect::UnknownAuthority]);
    let error = receiver.runtime.block_on(receiver.control.set_certificate(Some(CertificateDefect::Expired)));
    assert_eq!(error.unwrap_err().to_string(), "the receiver cannot present an expired certificate");
}

#[test]
fn the_second_origin_has_the_same_handler_and_certificate() {
    let config = EndpointConfig { tls_mode: TlsMode::Generated, has_second_origin: true, ..EndpointConfig::default() };
    let (receiver, info) = TestReceiver::from_config(config);
    let (address, config) = (info.second_origin.unwrap(), build_client_config(&info.ca_file.unwrap()));
    assert!(address.ip().is_loopback() && address.ip() != receiver.addr.ip());
    let session = ClientConnection::new(Arc::new(config.clone()), address.ip().into()).unwrap();
    let mut client = StreamOwned::new(session, TcpStream::connect(address).unwrap());
    client.write_all(build_post("200").as_bytes()).unwrap();
    expect_text(&mut client, OK);
    assert_eq!(receiver.other_events.try_recv(), Ok(ConnectionEvent::ConnectedToSecondOrigin));

    let mut client = connect_client(&receiver, &config, "0.0.0.0").unwrap();
    client.write_all(build_post("200").as_bytes()).unwrap();
    expect_text(&mut client, OK);

    let mut plain_client = TcpStream::connect(address).unwrap();
    plain_client.write_all(build_post("200").as_bytes()).unwrap();
    assert!(read_until_fin(plain_client).starts_with("HTTP/1.1 400"));
    assert!(receiver.errors.try_recv().is_err());
}

#[tokio::test]
async fn an_advertised_url_has_no_second_origin() {
    let advertise = Some("http://localhost:9".parse().unwrap());
    let config = EndpointConfig { advertise, has_second_origin: true, ..EndpointConfig::default() };
    assert_eq!(config.bind_receiver(ANY_PORT, Clock::start()).unwrap().1.second_origin, None);
}
