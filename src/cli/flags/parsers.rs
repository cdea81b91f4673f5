//! Parsers for flag values.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hookproof_checks::time::parse_duration;

/// `HOST:PORT`, or a port alone for loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim().trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| "expected an address such as 127.0.0.1:9000".into())
}

pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).and_then(|duration| {
        if duration.is_zero() { Err("the duration must be greater than zero".into()) } else { Ok(duration) }
    })
}

pub fn parse_base_url(text: &str) -> Result<url::Url, String> {
    let is_base =
        |url: &url::Url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none();
    url::Url::parse(text.trim())
        .ok()
        .filter(is_base)
        .ok_or_else(|| "expected an http or https URL with no query".into())
}
