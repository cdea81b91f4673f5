//! Subscription URLs with one unusual property. Each leads to a socket of hookproof's.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name, the decoded value and the encoded value of each parameter. Only the first needs no escaping anywhere.
pub const QUERY_PARAMETERS: [(&str, &str, &str); 3] =
    [("hpfirst", "hpone", "hpone"), ("hpsecond", "hp/two&more", "hp%2Ftwo%26more"), ("hpthird", "hpthree", "hpthree")];
/// It grants nothing: the receiver accepts every request.
pub const USERINFO: &str = "hpuser:hp-unused-password";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UrlVariant {
    /// This many of [`QUERY_PARAMETERS`].
    Query(usize),
    Userinfo,
    /// This host and port replace the receiver's.
    Authority(String),
}

impl UrlVariant {
    /// `url` has no query and no fragment.
    pub fn apply_to(&self, url: &str) -> String {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        match self {
            Self::Query(count) => {
                let pairs = QUERY_PARAMETERS.iter().take(*count).map(|(name, _, value)| format!("{name}={value}"));
                format!("{url}?{}", pairs.collect::<Vec<_>>().join("&"))
            }
            Self::Userinfo => {
                format!("{scheme}://{USERINFO}@{}{path}", authority.rsplit('@').next().unwrap_or_default())
            }
            Self::Authority(other) => format!("{scheme}://{other}{path}"),
        }
    }
}

/// Lists the ways in which a URL can name the loopback `address`, the usual one first. Octal is left out, because some
/// resolvers read `0177.0.0.2` as the public address 177.0.0.2.
pub fn list_host_notations(address: IpAddr) -> Vec<String> {
    match address {
        IpAddr::V4(address) => {
            let (number, [network, ..]) = (address.to_bits(), address.octets());
            vec![
                address.to_string(),
                number.to_string(),
                format!("{number:#x}"),
                format!("{network}.{}", number & 0x00ff_ffff),
                format!("[{}]", address.to_ipv6_mapped()),
                format!("[::ffff:{:x}:{:x}]", number >> 16, number & 0xffff),
            ]
        }
        IpAddr::V6(address) => {
            vec![format!("[{address}]"), format!("[{}]", address.segments().map(|part| format!("{part:x}")).join(":"))]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_changes_one_part_of_the_url() {
        let apply = |variant: UrlVariant| variant.apply_to("https://127.0.0.1:9000/hook/a");
        assert_eq!(apply(UrlVariant::Query(1)), "https://127.0.0.1:9000/hook/a?hpfirst=hpone");
        assert!(apply(UrlVariant::Query(3)).ends_with("?hpfirst=hpone&hpsecond=hp%2Ftwo%26more&hpthird=hpthree"));
        assert_eq!(apply(UrlVariant::Userinfo), "https://hpuser:hp-unused-password@127.0.0.1:9000/hook/a");
        assert_eq!(apply(UrlVariant::Authority("127.2:81".into())), "https://127.2:81/hook/a");
    }

    #[test]
    fn notations_name_one_address() {
        assert_eq!(
            list_host_notations([127, 0, 0, 2].into()),
            ["127.0.0.2", "2130706434", "0x7f000002", "127.2", "[::ffff:127.0.0.2]", "[::ffff:7f00:2]"]
        );
        assert_eq!(list_host_notations("::1".parse().unwrap()), ["[::1]", "[0:0:0:0:0:0:0:1]"]);
    }
}
