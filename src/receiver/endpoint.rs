//! The URL and TLS mode with which a sender connects to the receiver.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use hookproof_checks::scenario::CertificateDefect;
use url::{Host, Url};

use super::{Receiver, ReceiverError, TlsIdentity};
use crate::clock::Clock;

#[derive(Clone, Default)]
pub struct EndpointConfig {
    /// The URL that the sender must use (`--advertise`).
    pub advertise: Option<Url>,
    pub tls_mode: TlsMode,
    /// `--http2`.
    pub prefers_http2: bool,
    /// Whether to listen on a second loopback address too, if the sender reaches the receiver over loopback.
    pub has_second_origin: bool,
}

#[derive(Clone, Default)]
pub enum TlsMode {
    #[default]
    Plain,
    /// TLS with a CA generated for the run.
    Generated,
    UserProvided(TlsIdentity),
}

/// The values that a sender needs to connect to a receiver.
pub struct EndpointInfo {
    /// Without a final slash.
    pub base_url: String,
    pub ca_file: Option<PathBuf>,
    /// Why the sender may be unable to connect.
    pub warning: Option<String>,
    /// The defective certificates that the receiver can present.
    pub certificate_defects: Vec<CertificateDefect>,
    pub second_origin: Option<SocketAddr>,
}

impl EndpointConfig {
    /// Binds a receiver. Must be called within a tokio runtime.
    pub fn bind_receiver(&self, listen: SocketAddr, clock: Clock) -> Result<(Receiver, EndpointInfo), ReceiverError> {
        let mut receiver = Receiver::bind(listen, clock)?;
        let bound = receiver.local_addr();
        if self.has_second_origin && self.advertise.is_none() && bound.ip().is_loopback() {
            receiver = receiver.with_second_origin();
        }
        let second_origin = receiver.get_second_origin();
        let local = if bound.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, bound.port()).into() } else { bound };
        let advertised = self.advertise.as_ref().and_then(Url::host).map(|host| match host {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string().trim_end_matches('.').to_owned(),
        });
        let warning = advertised.as_ref().filter(|host| bound.ip().is_loopback() && !is_loopback(host)).map(|host| {
            format!(
                "the receiver listens on loopback only, so {host} leads to it only through a tunnel or forwarder on \
                 this machine; for a container or another host, use `--listen 0.0.0.0:{}`",
                bound.port()
            )
        });
        let second_hosts = second_origin.into_iter().flat_map(|addr| [addr.ip(), Ipv4Addr::UNSPECIFIED.into()]);
        let hosts = advertised.into_iter().chain(second_hosts.chain([local.ip()]).map(|ip| ip.to_string()));
        let identity = match &self.tls_mode {
            TlsMode::Plain => None,
            TlsMode::Generated => Some(TlsIdentity::generate(hosts)?),
            TlsMode::UserProvided(identity) => Some(identity.clone().with_unknown_authority(hosts)?),
        };
        let base = match &self.advertise {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!("{}://{local}", if identity.is_some() { "https" } else { "http" }),
        };
        let ca_file = identity.as_ref().map(|identity| identity.ca_file().to_owned());
        let certificate_defects = identity.as_ref().map(TlsIdentity::list_defects).unwrap_or_default();
        let info = EndpointInfo { base_url: base, ca_file, warning, certificate_defects, second_origin };
        Ok((receiver.with_tls(identity).with_http2_preferred(self.prefers_http2), info))
    }
}

fn is_loopback(host: &str) -> bool {
    host.rsplit('.').next() == Some("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
