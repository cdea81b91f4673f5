//! The flags that configure the receiver's advertised URL, TLS and protocol.

use std::path::PathBuf;

use super::parsers::parse_base_url;
use crate::cli::exit::CliError;
use crate::receiver::{EndpointConfig, TlsIdentity, TlsMode};
use crate::report::inputs::Input;

#[derive(Clone, clap::Args)]
pub struct EndpointFlags {
    /// The URL at which the producer reaches the receiver, from a container or through a tunnel
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    advertise: Option<url::Url>,
    /// Receive over HTTPS, with a certificate authority generated for the run
    #[arg(long)]
    tls: bool,
    /// Receive over HTTPS with this PEM certificate chain instead
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Offer HTTP/2: by ALPN with TLS, and by prior knowledge without
    #[arg(long)]
    http2: bool,
}

impl EndpointFlags {
    pub fn list_inputs(&self) -> Vec<Input> {
        let files = [("the TLS certificate", &self.tls_cert), ("the TLS key", &self.tls_key)];
        files.into_iter().filter_map(|(description, path)| Some(Input::new(description, path.as_ref()?))).collect()
    }

    pub fn build_endpoint_config(&self) -> Result<EndpointConfig, CliError> {
        let tls_mode = match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => {
                TlsMode::UserProvided(TlsIdentity::from_files(chain, key).map_err(CliError::bad_input)?)
            }
            _ if self.tls => TlsMode::Generated,
            _ => TlsMode::Plain,
        };
        // An https URL without TLS is valid, because a tunnel may terminate TLS.
        if !matches!(tls_mode, TlsMode::Plain) && self.advertise.as_ref().is_some_and(|url| url.scheme() == "http") {
            return Err(CliError::bad_input("with TLS, the URL of --advertise must begin with https://"));
        }
        Ok(EndpointConfig {
            advertise: self.advertise.clone(),
            tls_mode,
            prefers_http2: self.http2,
            has_second_origin: false,
        })
    }
}
