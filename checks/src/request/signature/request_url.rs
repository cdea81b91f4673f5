//! The URL that the producer requested, before any tunnel rewrote it.

use std::borrow::Cow;
use std::fmt;

use super::SignedTime;
use crate::request::RawRequest;
use crate::request::patterns::{ends_with_word, parse_unix_millis};

pub struct RequestUrl<'a> {
    pub scheme: &'a str,
    pub authority: Cow<'a, str>,
    pub path_and_query: String,
}

impl RequestUrl<'_> {
    /// Returns it without a port and with one, which are the two spellings that Twilio's library accepts.
    pub fn list_port_variants(&self) -> [Self; 2] {
        let default_port = if self.scheme == "https" { "443" } else { "80" };
        let split = self.authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let (host, port) = split.unwrap_or((&self.authority, default_port));
        [host.to_owned(), format!("{host}:{port}")].map(|authority| Self {
            scheme: self.scheme,
            authority: authority.into(),
            path_and_query: self.path_and_query.clone(),
        })
    }
}

impl fmt::Display for RequestUrl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.path_and_query)
    }
}

/// Returns each combination of the `origin` host or the `Host` header, with and without the path prefix of `origin`.
pub fn list_candidates<'a>(raw: &'a RawRequest, origin: &'a str) -> Vec<RequestUrl<'a>> {
    let (scheme, rest) = origin.split_once("://").unwrap_or(("http", origin));
    let (origin_authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let authorities =
        [origin_authority].into_iter().chain(raw.get_header("host").filter(|host| *host != origin_authority));
    let prefixes = [""].into_iter().chain(Some(prefix).filter(|prefix| !prefix.is_empty()));
    let pairs = authorities.flat_map(|authority| prefixes.clone().map(move |prefix| (authority, prefix)));
    let path = raw.get_path_and_query();
    pairs
        .map(|(authority, prefix)| RequestUrl {
            scheme,
            authority: authority.into(),
            path_and_query: [prefix, path].concat(),
        })
        .collect()
}

/// Returns the first timestamp in a query parameter whose name satisfies `is_signed`.
pub fn find_signed_time(raw: &RawRequest, is_signed: impl Fn(&str) -> bool) -> Option<SignedTime> {
    let mut time_parameters =
        raw.parse_query().filter(|(name, _)| ends_with_word(name, &["timestamp", "time", "ts", "t"]));
    let time = time_parameters.find_map(|(name, value)| parse_unix_millis(&value).filter(|_| is_signed(&name)))?;
    Some(SignedTime { header: "the query".into(), unix_millis: Some(time) })
}
