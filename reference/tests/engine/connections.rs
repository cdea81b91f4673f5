//! Connection reuse, TLS and HTTP/2.

use std::collections::HashSet;
use std::sync::Arc;

use hookproof_reference::{RootCertificates, Settings};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

use crate::fixture::TestEngine;
use crate::receiver::Step::KeepAlive;

#[tokio::test]
async fn one_connection_serves_failures_and_later_events_unless_it_is_leaked() {
    for (defects, expected_count) in [(&[][..], 1), (&["leaks-connections"], 5)] {
        let engine = TestEngine::with_defects(defects, Settings::default()).await;
        let (receiver, _) = engine.subscribe("a", &[KeepAlive(500), KeepAlive(200)]).await;
        for _ in 0..4 {
            assert_eq!(engine.deliver_event("a").await["status"], "delivered");
        }
        let ports: HashSet<_> = receiver.get_requests().iter().map(|request| request.peer_port).collect();
        assert_eq!(ports.len(), expected_count);
    }
}

#[derive(Clone, Copy, Debug)]
enum StreamFault {
    Goaway,
    Refuse,
    ResetAfterHeaders,
}

/// Reads up to the first HEADERS frame, and sends a GOAWAY that excludes its stream, which the `h2` crate cannot do.
async fn send_goaway(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    const PREFACE_LENGTH: usize = 24;
    const HEADERS_TYPE: u8 = 1;
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const GOAWAY: [u8; 17] = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    stream.read_exact(&mut [0; PREFACE_LENGTH]).await?;
    let mut frame_header = [0; 9];
    while frame_header[3] != HEADERS_TYPE {
        stream.read_exact(&mut frame_header).await?;
        stream.read_exact(&mut vec![0; u16::from_be_bytes([frame_header[1], frame_header[2]]).into()]).await?;
    }
    stream.write_all(&[&EMPTY_SETTINGS[..], &GOAWAY].concat()).await?;
    stream.read_to_end(&mut Vec::new()).await.map(drop)
}

/// Applies `fault` to the first stream, and responds to the others with 200.
async fn serve_http2(stream: impl AsyncRead + AsyncWrite + Unpin, mut fault: Option<StreamFault>) -> Option<()> {
    if let Some(StreamFault::Goaway) = fault {
        return send_goaway(stream).await.ok();
    }
    let mut connection = h2::server::handshake(stream).await.ok()?;
    loop {
        let (_, mut responder) = connection.accept().await?.ok()?;
        let response = http::Response::new(());
        match fault.take() {
            None => drop(responder.send_response(response, true)),
            Some(StreamFault::Refuse | StreamFault::Goaway) => responder.send_reset(h2::Reason::REFUSED_STREAM),
            Some(StreamFault::ResetAfterHeaders) => {
                responder.send_response(response, false).ok()?.send_reset(h2::Reason::INTERNAL_ERROR);
            }
        }
    }
}

/// Returns the URL of a receiver that speaks only HTTP/2.
async fn start_http2_receiver(acceptor: Option<TlsAcceptor>, mut fault: Option<StreamFault>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{}://{}/", if acceptor.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, fault) = (acceptor.clone(), fault.take());
            tokio::spawn(async move {
                match acceptor {
                    Some(acceptor) => serve_http2(acceptor.accept(stream).await.ok()?, fault).await,
                    None => serve_http2(stream, fault).await,
                }
            });
        }
    });
    url
}

#[tokio::test]
async fn an_aborted_stream_is_retried_unless_the_engine_drops_goaway() {
    for (defects, expected_status) in [(&[][..], "delivered"), (&["drops-goaway"], "dead")] {
        let engine =
            TestEngine::with_defects(defects, Settings { http2_prior_knowledge: true, ..Settings::default() }).await;
        for fault in [StreamFault::Goaway, StreamFault::Refuse, StreamFault::ResetAfterHeaders] {
            let event_type = format!("{fault:?}");
            engine.subscribe_url(&event_type, &start_http2_receiver(None, Some(fault)).await).await;
            let record = engine.deliver_event(&event_type).await;
            assert_eq!(record["status"], expected_status, "{fault:?}: {record}");
        }
    }
}

/// Returns an acceptor that offers HTTP/2 under a self-signed certificate for `host`, and that certificate.
fn create_acceptor(host: &str) -> (TlsAcceptor, Option<RootCertificates>) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let key = signing_key.serialize_der().try_into().unwrap();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    (Arc::new(config).into(), RootCertificates::from_pem(&cert.pem()))
}

#[tokio::test]
async fn http2_is_negotiated_under_a_verified_certificate() {
    let (valid, other_host) = (create_acceptor("127.0.0.1"), create_acceptor("other.invalid"));
    for (defects, acceptor, root_certificates, expected_status) in [
        (&[][..], &valid.0, &valid.1, "delivered"),
        (&[], &valid.0, &other_host.1, "dead"),
        (&[], &other_host.0, &other_host.1, "dead"),
        (&["skips-tls-verification"], &other_host.0, &valid.1, "delivered"),
    ] {
        let settings = Settings { root_certificates: root_certificates.clone(), ..Settings::default() };
        let engine = TestEngine::with_defects(defects, settings).await;
        engine.subscribe_url("a", &start_http2_receiver(Some(acceptor.clone()), None).await).await;
        assert_eq!(engine.deliver_event("a").await["status"], expected_status);
    }
}
