//! The receiver's TLS certificate, either generated for the run or provided by the user.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hookproof_checks::scenario::CertificateDefect;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use tempfile::TempPath;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ServerConfig};

use crate::input::{self, InputError};

const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
/// In a top-level domain that never resolves (RFC 6761).
const OTHER_HOST: &str = "other-host.invalid";

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{} holds no certificate in PEM form", .0.display())]
    NoCertificate(PathBuf),
    #[error("{} holds no unencrypted private key in PEM form", .0.display())]
    NoKey(PathBuf),
    #[error("the private key does not belong to the certificate, which must come first in its file")]
    KeyMismatch,
    #[error("cannot use the certificate and its key: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("cannot generate a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("cannot write the certificate authority's file: {0}")]
    Write(#[from] io::Error),
}

/// A certificate chain with its private key, its defective variants, and the CA file that a sender must trust.
#[derive(Clone, Debug)]
pub struct TlsIdentity {
    valid: Arc<CertifiedKey>,
    defective: BTreeMap<CertificateDefect, Arc<CertifiedKey>>,
    ca_file: CaFile,
}

#[derive(Clone, Debug)]
enum CaFile {
    Temporary(Arc<TempPath>),
    UserProvided(PathBuf),
}

impl TlsIdentity {
    /// Generates a CA, and a certificate for loopback and `hosts`. Private keys stay in memory.
    pub fn generate(hosts: impl IntoIterator<Item = String>) -> Result<Self, CertificateError> {
        let (authority, params) = (generate_authority()?, build_server_params(hosts)?);
        let (mut other_host, mut expired) = (params.clone(), params.clone());
        other_host.subject_alt_names = vec![SanType::DnsName(OTHER_HOST.try_into()?)];
        expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
        let defective = BTreeMap::from([
            (CertificateDefect::UnknownAuthority, issue_certificate(&params, &generate_authority()?)?),
            (CertificateDefect::OtherHost, issue_certificate(&other_host, &authority)?),
            (CertificateDefect::Expired, issue_certificate(&expired, &authority)?),
        ]);
        let ca_file = CaFile::Temporary(Arc::new(write_ca_file(&authority.pem())?));
        Ok(Self { valid: issue_certificate(&params, &authority)?, defective, ca_file })
    }

    /// Reads a chain and its key from PEM files, which may be the same file.
    pub fn from_files(chain_file: &Path, key_file: &Path) -> Result<Self, CertificateError> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(input::read_text(chain_file)?.as_bytes())
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        if chain.is_empty() {
            return Err(CertificateError::NoCertificate(chain_file.into()));
        }
        let key = PrivateKeyDer::from_pem_slice(input::read_text(key_file)?.as_bytes())
            .map_err(|_| CertificateError::NoKey(key_file.into()))?;
        // The path is absolute, because a target's commands run in another directory.
        let ca_file = CaFile::UserProvided(std::path::absolute(chain_file).unwrap_or_else(|_| chain_file.into()));
        Ok(Self { valid: load_key(chain, key)?, defective: BTreeMap::new(), ca_file })
    }

    /// Adds the only defective certificate that can be made without the key of the identity's own authority.
    pub fn with_unknown_authority(mut self, hosts: impl IntoIterator<Item = String>) -> Result<Self, CertificateError> {
        let certificate = issue_certificate(&build_server_params(hosts)?, &generate_authority()?)?;
        self.defective.insert(CertificateDefect::UnknownAuthority, certificate);
        Ok(self)
    }

    pub fn list_defects(&self) -> Vec<CertificateDefect> {
        self.defective.keys().copied().collect()
    }

    pub(super) fn build_server_config(&self) -> ServerConfig {
        build_server_config(&self.valid)
    }

    pub(super) fn build_defective_server_config(&self, defect: CertificateDefect) -> Option<ServerConfig> {
        self.defective.get(&defect).map(build_server_config)
    }

    /// A generated file lasts as long as this identity or a clone of it.
    pub fn ca_file(&self) -> &Path {
        match &self.ca_file {
            CaFile::Temporary(path) => path,
            CaFile::UserProvided(path) => path,
        }
    }
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn generate_authority() -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    // The name is unique, because a trust store may still contain the CA of an earlier run.
    params.distinguished_name.push(DnType::CommonName, format!("hookproof authority {:08x}", fastrand::u32(..)));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

fn build_server_params(hosts: impl IntoIterator<Item = String>) -> Result<CertificateParams, rcgen::Error> {
    let mut names: Vec<_> = hosts.into_iter().chain(LOOPBACK_HOSTS.map(String::from)).collect();
    names.sort();
    names.dedup();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, "hookproof receiver");
    // Strict verifiers, such as Python's since 3.13, require these extensions.
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}

fn issue_certificate(params: &CertificateParams, authority: &Authority) -> Result<Arc<CertifiedKey>, CertificateError> {
    let key = KeyPair::generate()?;
    load_key(vec![params.signed_by(&key, authority)?.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
}

fn load_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, CertificateError> {
    match CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()) {
        Ok(certified_key) => Ok(Arc::new(certified_key)),
        Err(rustls::Error::InconsistentKeys(_)) => Err(CertificateError::KeyMismatch),
        Err(error) => Err(error.into()),
    }
}

/// Each configuration has its own session cache, so it resumes no session of an earlier one.
fn build_server_config(certificate: &Arc<CertifiedKey>) -> ServerConfig {
    ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default protocol versions")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate.clone())))
}

fn write_ca_file(pem: &str) -> io::Result<TempPath> {
    let mut file = tempfile::Builder::new().prefix("hookproof-ca-").suffix(".pem").tempfile()?;
    file.write_all(pem.as_bytes())?;
    // The file is public, and a producer in a container runs as another user.
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    Ok(file.into_temp_path())
}
