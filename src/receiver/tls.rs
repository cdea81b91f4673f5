//! Performs the TLS handshake and classifies its failures.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hookproof_checks::scenario::CertificateDefect;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::rustls::{self, AlertDescription, ServerConfig};
use tokio_rustls::server::TlsStream;

use super::http1::ConnectionUsage;
use super::peer::Peer;
use super::server::ServerState;
use super::transport::Transport;
use super::{ConnectionEvent, RequestError, RequestHandler, TlsFailure, TlsIdentity};

/// The first byte of every handshake.
pub const HANDSHAKE_RECORD: u8 = 0x16;
/// A sender that refuses a certificate does so within this time. One that disconnects later has timed out.
const MAX_VERIFICATION_TIME: Duration = Duration::from_secs(2);
const HTTP2_ALPN_ID: &[u8] = b"h2";

/// A close sends `close_notify`, so that the sender's HTTP layer must detect a truncated response, not its TLS layer. A
/// reset drops the stream, which sends nothing.
impl Transport for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

#[derive(Debug)]
pub struct TlsServer {
    identity: TlsIdentity,
    prefers_http2: bool,
    current: Mutex<PresentedCertificate>,
    /// Whether any sender has sent a request after a handshake.
    is_trusted: AtomicBool,
}

#[derive(Clone, Debug)]
struct PresentedCertificate {
    config: Arc<ServerConfig>,
    defect: Option<CertificateDefect>,
}

impl PresentedCertificate {
    fn new(mut config: ServerConfig, defect: Option<CertificateDefect>, prefers_http2: bool) -> Self {
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        // In the last position, it is selected only for a sender that offers nothing else.
        let index = if prefers_http2 { 0 } else { config.alpn_protocols.len() };
        config.alpn_protocols.insert(index, HTTP2_ALPN_ID.into());
        Self { config: Arc::new(config), defect }
    }
}

impl TlsServer {
    pub fn new(identity: TlsIdentity, prefers_http2: bool) -> Self {
        let current = Mutex::new(PresentedCertificate::new(identity.build_server_config(), None, prefers_http2));
        Self { identity, prefers_http2, current, is_trusted: AtomicBool::new(false) }
    }

    pub fn set_certificate(&self, defect: Option<CertificateDefect>) -> io::Result<()> {
        let config = match defect {
            None => self.identity.build_server_config(),
            Some(defect) => (self.identity.build_defective_server_config(defect))
                .ok_or_else(|| io::Error::other(format!("the receiver cannot present {defect}")))?,
        };
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) =
            PresentedCertificate::new(config, defect, self.prefers_http2);
        Ok(())
    }

    pub async fn serve<H: RequestHandler>(&self, server: &ServerState<H>, stream: TcpStream, mut peer: Peer) {
        let mut first_byte = [0];
        // A TCP health check sends nothing, and is not a failure.
        let Some(Ok(1)) = peer.run_while_idle(stream.peek(&mut first_byte)).await else { return };
        if first_byte[0].is_ascii_alphabetic() {
            return server.reject_connection(stream, &peer, RequestError::PlainOnTlsPort).await;
        }
        let PresentedCertificate { config, defect } =
            self.current.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut presented_at = None;
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
            // A sender that has already disconnected will not see the certificate.
            let is_connected = !matches!(start.io.peek(&mut [0]).now_or_never(), Some(Ok(0) | Err(_)));
            presented_at = is_connected.then(Instant::now);
            let offers_http2 = start.client_hello().alpn().is_some_and(|mut ids| ids.any(|id| id == HTTP2_ALPN_ID));
            Ok((start.into_stream(config).await?, offers_http2))
        };
        let report_failure = |peer: &Peer, failure| match (defect, failure) {
            (None, failure) => server.report_error(peer, RequestError::Tls(failure)),
            (Some(_), TlsFailure::HandshakeTimeout(_) | TlsFailure::Abandoned) => {}
            (Some(defect), _) => server.emit_event(ConnectionEvent::CertificateRefused(defect)),
        };
        let (timeout, mut guard) = (server.limits.request_timeout, server.create_partial_request_guard());
        // Boxed, so that a connection doesn't keep the handshake's memory.
        let result = guard.run_with_timeout(Some(timeout), Box::pin(handshake)).await;
        let may_be_refusal = || {
            presented_at.is_some_and(|at| at.elapsed() < MAX_VERIFICATION_TIME)
                && (defect.is_some() || !self.is_trusted.load(Ordering::Relaxed))
        };
        let (stream, offers_http2) = match result {
            Some(Ok(accepted)) => accepted,
            Some(Err(error)) => return report_failure(&peer, classify_error(&error, may_be_refusal())),
            None => return report_failure(&peer, TlsFailure::HandshakeTimeout(timeout)),
        };
        drop(guard);
        peer.offers_http2 = offers_http2;
        // Some clients verify the certificate only after the handshake. Once `is_trusted` is set, an unused connection
        // is an idle pool connection.
        if let ConnectionUsage::Unused =
            server.serve_connection(stream, &peer, || self.is_trusted.store(true, Ordering::Relaxed)).await
            && may_be_refusal()
            && !peer.registration.is_close_requested()
        {
            report_failure(&peer, TlsFailure::Unused);
        }
    }
}

fn classify_error(error: &io::Error, may_be_refusal: bool) -> TlsFailure {
    use AlertDescription as Alert;

    match error.get_ref().and_then(|error| error.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::AlertReceived(
            alert @ (Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate),
        )) => TlsFailure::CertificateRejected { alert: format!("{alert:?}") },
        Some(rustls::Error::NoApplicationProtocol) => TlsFailure::NoHttp,
        None | Some(rustls::Error::AlertReceived(Alert::CloseNotify | Alert::UserCanceled)) => {
            if may_be_refusal {
                TlsFailure::HandshakeAborted
            } else {
                TlsFailure::Abandoned
            }
        }
        Some(error) => TlsFailure::Other { cause: error.to_string() },
    }
}
