//! Keeps requests away from private addresses, so that a subscriber cannot reach the engine's own network.
//!
//! A literal is checked after the URL parser has normalised its spelling. A name is checked by the client's resolver,
//! so the addresses that are checked are those that are connected to, and DNS rebinding gains nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// The ranges of IANA's special-purpose registry that are not globally reachable, and multicast.
const PRIVATE_IPV4_NETWORKS: [Ipv4Net; 14] = [
    build_ipv4_network([0, 0, 0, 0], 8),
    build_ipv4_network([10, 0, 0, 0], 8),
    build_ipv4_network([100, 64, 0, 0], 10),
    build_ipv4_network([127, 0, 0, 0], 8),
    build_ipv4_network([169, 254, 0, 0], 16),
    build_ipv4_network([172, 16, 0, 0], 12),
    build_ipv4_network([192, 0, 0, 0], 24),
    build_ipv4_network([192, 0, 2, 0], 24),
    build_ipv4_network([192, 88, 99, 0], 24),
    build_ipv4_network([192, 168, 0, 0], 16),
    build_ipv4_network([198, 18, 0, 0], 15),
    build_ipv4_network([198, 51, 100, 0], 24),
    build_ipv4_network([203, 0, 113, 0], 24),
    build_ipv4_network([224, 0, 0, 0], 3),
];
const GLOBAL_UNICAST_NETWORK: Ipv6Net = build_ipv6_network(0x2000, 0, 3);
/// Within global unicast: protocol assignments such as Teredo, documentation, and 6to4.
const PRIVATE_IPV6_NETWORKS: [Ipv6Net; 4] = [
    build_ipv6_network(0x2001, 0, 23),
    build_ipv6_network(0x2001, 0xdb8, 32),
    build_ipv6_network(0x2002, 0, 16),
    build_ipv6_network(0x3fff, 0, 20),
];
/// A gateway forwards these to the IPv4 address in their last 32 bits.
const NAT64_NETWORK: Ipv6Net = build_ipv6_network(0x64, 0xff9b, 96);

const fn build_ipv4_network([a, b, c, d]: [u8; 4], prefix_length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix_length)
}

const fn build_ipv6_network(first_segment: u16, second_segment: u16, prefix_length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first_segment, second_segment, 0, 0, 0, 0, 0, 0), prefix_length)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => PRIVATE_IPV4_NETWORKS.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) if NAT64_NETWORK.contains(&address) => {
            is_private(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            !GLOBAL_UNICAST_NETWORK.contains(&address)
                || PRIVATE_IPV6_NETWORKS.iter().any(|network| network.contains(&address))
        }
    }
}

/// An exception to an [`AddressGuard`]. It is parsed from a name, an address, a CIDR range, or a URL with such a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedHost {
    /// This name, whatever it resolves to.
    Name(String),
    Network(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error("expected a host name, an IP address, a CIDR range or a URL")]
pub struct InvalidHostError;

impl FromStr for AllowedHost {
    type Err = InvalidHostError;

    fn from_str(text: &str) -> Result<Self, InvalidHostError> {
        let from_address = |address: IpAddr| Self::Network(address.to_canonical().into());
        if let Ok(parsed) = text.parse().map(Self::Network).or_else(|_| text.parse().map(from_address)) {
            return Ok(parsed);
        }
        let url = Url::parse(text).ok();
        match Host::parse(url.as_ref().and_then(Url::host_str).unwrap_or(text)) {
            Ok(Host::Domain(name)) if !name.contains(['*', ',']) => Ok(Self::Name(name)),
            Ok(Host::Ipv4(address)) => Ok(from_address(address.into())),
            Ok(Host::Ipv6(address)) => Ok(from_address(address.into())),
            _ => Err(InvalidHostError),
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the host has a private address that is not on the allowlist")]
pub struct BlockedAddressError;

/// Blocks loopback, private, link-local and other special-purpose addresses, except those on its allowlist.
#[derive(Clone, Debug)]
pub struct AddressGuard {
    allowlist: Arc<[AllowedHost]>,
}

impl AddressGuard {
    pub fn new(allowlist: impl IntoIterator<Item = AllowedHost>) -> Self {
        Self { allowlist: allowlist.into_iter().collect() }
    }

    /// Checks a host that is an IP literal, which the client connects to without its resolver.
    pub(crate) fn check_literal(&self, url: &Url) -> Result<(), BlockedAddressError> {
        match url.host() {
            Some(Host::Ipv4(address)) if !self.allows_address(address.into()) => Err(BlockedAddressError),
            Some(Host::Ipv6(address)) if !self.allows_address(address.into()) => Err(BlockedAddressError),
            _ => Ok(()),
        }
    }

    fn allows_address(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        !is_private(address)
            || self
                .allowlist
                .iter()
                .any(|host| matches!(host, AllowedHost::Network(network) if network.contains(&address)))
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let is_allowed_name = guard.allowlist.contains(&AllowedHost::Name(name.as_str().to_owned()));
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0))
                .await?
                .filter(|address| is_allowed_name || guard.allows_address(address.ip()))
                .collect();
            if addresses.is_empty() {
                return Err(BlockedAddressError.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses only, and opens no socket.
    fn allows_host(allowlist: &[&str], host: &str) -> bool {
        let guard = AddressGuard::new(allowlist.iter().map(|entry| entry.parse().unwrap()));
        guard.check_literal(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn private_literals_are_blocked_in_every_spelling() {
        let hosts = "127.0.0.2 2130706434 0x7f000002 0177.0.0.2 127.2 127.0.0.2. %31%32%37.0.0.2 0 0.0.0.0 10.1.2.3 \
                     172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 255.255.255.255 [::] [::1] [::ffff:127.0.0.2] \
                     [::127.0.0.2] [fd00::1] [fe80::1] [ff02::1] [64:ff9b::10.0.0.1] [2002:7f00:2::]";
        for host in hosts.split_whitespace() {
            assert!(!allows_host(&["127.0.0.1"], host), "{host}");
        }
    }

    #[test]
    fn addresses_next_to_a_private_range_are_allowed() {
        for host in ["11.0.0.0", "172.32.0.0", "100.128.0.0", "[::ffff:11.0.0.0]", "[64:ff9b::11.0.0.0]", "[2003::]"] {
            assert!(allows_host(&[], host), "{host}");
        }
    }

    #[test]
    fn the_allowlist_takes_addresses_ranges_and_urls() {
        for (entry, host) in [
            ("127.0.0.1", "[::ffff:127.0.0.1]"),
            ("10.0.0.0/8", "10.9.9.9"),
            ("::1", "[::1]"),
            ("https://user:password@[::1]:9/hook", "[::1]"),
        ] {
            assert!(allows_host(&[entry], host) && !allows_host(&[entry], "127.0.0.2"), "{entry}");
        }
        assert_eq!("LocalHost".parse::<AllowedHost>().unwrap(), AllowedHost::Name("localhost".into()));
        for entry in ["", "10.0.0.0/33", "localhost:80", "*.internal", "a,b"] {
            assert!(entry.parse::<AllowedHost>().is_err(), "{entry}");
        }
    }
}
