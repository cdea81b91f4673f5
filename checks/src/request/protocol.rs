//! The HTTP version of a request, and of a whole run.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Protocol {
    #[serde(rename = "HTTP/1.0")]
    Http10,
    #[serde(rename = "HTTP/1.1")]
    Http11,
    #[serde(rename = "HTTP/2")]
    Http2,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2",
        })
    }
}

/// How the sender of an HTTP/1 request offered HTTP/2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Http2Offer {
    /// `h2` in the TLS handshake.
    Alpn,
    /// `Upgrade: h2c`, which RFC 9113 deprecates.
    Upgrade,
}

/// The protocols over which a run's requests arrived.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProtocolUsage {
    pub tested: BTreeSet<Protocol>,
    /// Present if the producer offered HTTP/2, and no request used it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined_http2_offer: Option<Http2Offer>,
}

impl ProtocolUsage {
    /// Returns `None` if no request records its protocol.
    pub fn from_requests<'a>(requests: impl Iterator<Item = &'a Request>) -> Option<Self> {
        let (mut tested, mut offer) = (BTreeSet::new(), None);
        for request in requests {
            tested.extend(request.protocol);
            offer = offer.or(request.http2_offer);
        }
        let declined_http2_offer = offer.filter(|_| !tested.contains(&Protocol::Http2));
        (!tested.is_empty()).then_some(Self { tested, declined_http2_offer })
    }
}

/// A sentence for a report.
impl fmt::Display for ProtocolUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tested over {}.", Vec::from_iter(self.tested.iter().map(Protocol::to_string)).join(" and "))?;
        let flags = match self.declined_http2_offer {
            None => return Ok(()),
            Some(Http2Offer::Alpn) => "--http2",
            Some(Http2Offer::Upgrade) => "--tls --http2",
        };
        write!(f, " The producer also offered HTTP/2, which `{flags}` tests.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::RawRequest;
    use crate::request::fixtures::*;

    fn describe_usage(requests: &[RawRequest]) -> String {
        ProtocolUsage::from_requests(Vec::from_iter(requests.iter().map(analyze)).iter()).unwrap().to_string()
    }

    #[test]
    fn names_each_protocol_and_an_offer_that_was_never_accepted() {
        let plain = build_post(&[], "{}");
        let with_alpn = RawRequest { has_http2_alpn: true, ..plain.clone() };
        let http2 = RawRequest { is_http2: true, ..with_alpn.clone() };
        assert_eq!(describe_usage(&[RawRequest { minor_version: 0, ..plain.clone() }]), "Tested over HTTP/1.0.");
        assert_eq!(describe_usage(&[http2, with_alpn.clone()]), "Tested over HTTP/1.1 and HTTP/2.");
        assert!(describe_usage(&[plain, with_alpn]).ends_with("offered HTTP/2, which `--http2` tests."));
        assert!(describe_usage(&[build_post(&[("upgrade", "h2c")], "{}")]).ends_with("`--tls --http2` tests."));
    }

    #[test]
    fn a_run_that_recorded_no_protocol_names_none() {
        let stored = Request { protocol: None, ..analyze(&build_post(&[], "{}")) };
        assert_eq!(ProtocolUsage::from_requests([stored].iter()), None);
    }
}
