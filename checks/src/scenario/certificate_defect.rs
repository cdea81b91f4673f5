//! The ways in which the receiver's TLS certificate can be made invalid.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The one reason for which a client must refuse a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CertificateDefect {
    /// It is signed by an authority that no client trusts.
    UnknownAuthority,
    /// It does not name the receiver's host.
    OtherHost,
    /// Its validity period has ended.
    Expired,
}

impl fmt::Display for CertificateDefect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownAuthority => "an unknown authority",
            Self::OtherHost => "another host name",
            Self::Expired => "an expired certificate",
        })
    }
}
