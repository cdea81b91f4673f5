//! A parsed request before redaction.

use super::{Http2Offer, Protocol};

/// A complete request. It may contain secrets, so it is analysed and dropped, never stored.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct RawRequest {
    pub method: String,
    /// As sent: a path and query, or a whole URL.
    pub target: String,
    /// The `x` of `HTTP/1.x`. It is 1 for HTTP/2, which has the semantics of HTTP/1.1.
    pub minor_version: u8,
    /// If true, `host` holds the request's `:authority`.
    pub is_http2: bool,
    /// Whether the sender's TLS handshake offered HTTP/2.
    pub has_http2_alpn: bool,
    /// Names in lower case, in the order sent. Bytes that aren't UTF-8 are replaced.
    pub headers: Vec<(String, String)>,
    /// The fields that followed a chunked body, in the same form.
    pub trailers: Vec<(String, String)>,
    /// The body without its `Transfer-Encoding`, still compressed if it has a `Content-Encoding`.
    pub body: Vec<u8>,
    /// The body after `Content-Encoding` is decoded, if it had one.
    pub decompressed_body: Option<Vec<u8>>,
    /// Bytes in the same read that follow the declared end of the request, and do not start another request.
    pub trailing_bytes: Vec<u8>,
    /// Whether its connection had carried a request before.
    pub is_connection_reused: bool,
    /// When its first byte was read, by the run's clock.
    pub received_at: Option<std::time::SystemTime>,
    /// The first violation of the protocol's grammar that the receiver tolerated.
    pub syntax_error: Option<&'static str>,
}

impl RawRequest {
    pub fn get_protocol(&self) -> Protocol {
        match self.minor_version {
            _ if self.is_http2 => Protocol::Http2,
            0 => Protocol::Http10,
            _ => Protocol::Http11,
        }
    }

    /// Returns the offer of HTTP/2 that the receiver declined.
    pub fn get_http2_offer(&self) -> Option<Http2Offer> {
        let upgrade = || self.has_header_item("upgrade", "h2c").then_some(Http2Offer::Upgrade);
        self.has_http2_alpn.then_some(Http2Offer::Alpn).or_else(upgrade).filter(|_| !self.is_http2)
    }

    /// Some producers check an endpoint with such a request before they send to it.
    pub fn may_be_ping(&self) -> bool {
        self.method == "GET" && self.body.is_empty()
    }

    /// The first value of a header, by its lower-case name.
    pub fn get_header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }

    /// The comma-separated items of every header with this lower-case name.
    pub fn iter_header_items<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let values = self.headers.iter().filter(move |(field_name, _)| field_name == name);
        values.flat_map(|(_, value)| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    /// Whether a header named `name` has `expected` as an item, ignoring case.
    pub fn has_header_item(&self, name: &str, expected: &str) -> bool {
        self.iter_header_items(name).any(|item| item.eq_ignore_ascii_case(expected))
    }

    /// The headers, then the trailers, where a sender that streams its body may put the signature.
    pub(super) fn iter_fields(&self) -> impl Iterator<Item = &(String, String)> {
        self.headers.iter().chain(&self.trailers)
    }

    pub(super) fn get_field(&self, name: &str) -> Option<&str> {
        self.iter_fields().find(|(field_name, _)| field_name == name).map(|(_, value)| value.as_str())
    }

    /// The target without the scheme and host that it has in absolute form.
    pub(super) fn get_path_and_query(&self) -> &str {
        match self.target.split_once("://").filter(|_| !self.target.starts_with('/')) {
            Some((_, rest)) => rest.find(['/', '?']).map_or("/", |start| &rest[start..]),
            None => &self.target,
        }
    }

    /// Whether the body has a `Content-Encoding` that the receiver cannot decode. Some senders put a charset such as
    /// `utf-8` there.
    pub(super) fn is_still_compressed(&self) -> bool {
        let has_coding =
            self.iter_header_items("content-encoding").any(|coding| !coding.eq_ignore_ascii_case("identity"));
        has_coding && self.decompressed_body.is_none() && str::from_utf8(&self.body).is_err()
    }

    /// The decoded parameters of the query.
    pub(super) fn parse_query(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.target.split_once('?').map_or("", |(_, query)| query).as_bytes())
    }

    /// The `Content-Type` in lower case, without its parameters. Empty if there is none.
    pub(super) fn get_media_type(&self) -> String {
        let value = self.get_header("content-type").and_then(|value| value.split(';').next());
        value.unwrap_or_default().trim().to_lowercase()
    }

    /// Also true for `+json`, NDJSON and JSON text sequences.
    pub(super) fn has_json_media_type(&self) -> bool {
        self.get_media_type().contains("json")
    }

    /// Returns the body before any compression.
    pub fn get_payload(&self) -> &[u8] {
        self.decompressed_body.as_deref().unwrap_or(&self.body)
    }
}

pub(super) fn find_header<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(field_name, _)| field_name == name).map(|(_, value)| value.as_str())
}

/// Whether `byte` is valid in a method or a header name.
#[inline]
pub fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.!#$%&'*+^`|~".contains(&byte)
}
