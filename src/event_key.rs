//! Derives the key that identifies a request's event.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use hookproof_checks::request::{RawRequest, Selector};
use serde::Deserialize;
use serde_json::Value;

/// The headers that specifications define as the event id, in order of priority.
const STANDARD_HEADERS: [&str; 3] = ["webhook-id", "svix-id", "ce-id"];
/// Suffixes of vendor-specific id headers. Request ids are excluded, because they usually change with each attempt.
const HEADER_SUFFIXES: [&str; 5] = ["idempotency-key", "event-id", "event-uuid", "delivery-id", "-delivery"];

/// Equal for the attempts of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventKey(u64);

/// An event's id, and where it was found.
pub struct EventId<'a> {
    pub location: &'a str,
    pub value: Cow<'a, str>,
    /// A CloudEvent's id is unique only within its source.
    source: Option<Cow<'a, str>>,
}

impl<'a> EventId<'a> {
    pub fn find(request: &'a RawRequest, selector: Option<&'a Selector>) -> Option<Self> {
        match selector {
            Some(Selector::Header(name)) => Self::find_in_header(request, |header_name| header_name == name),
            Some(Selector::Body(path)) => {
                let body: Value = serde_json::from_slice(request.get_payload()).ok()?;
                let node = path.query(&body).first().filter(|node| !node.is_null())?;
                let value = node.as_str().map_or_else(|| node.to_string(), str::to_owned);
                Some(Self { location: "id", value: value.into(), source: None })
            }
            None => (STANDARD_HEADERS
                .iter()
                .find_map(|name| Self::find_in_header(request, |header_name| header_name == *name)))
            .or_else(|| Self::find_in_envelope(request.get_payload()))
            .or_else(|| {
                HEADER_SUFFIXES.iter().find_map(|suffix| Self::find_in_header(request, |name| name.ends_with(suffix)))
            }),
        }
    }

    fn find_in_header(request: &'a RawRequest, matches_name: impl Fn(&str) -> bool) -> Option<Self> {
        let (name, value) = request.headers.iter().find(|(name, value)| matches_name(name) && !value.is_empty())?;
        Some(Self { location: name, value: value.into(), source: request.get_header("ce-source").map(Cow::from) })
    }

    fn find_in_envelope(body: &'a [u8]) -> Option<Self> {
        /// serde borrows a `Cow` only as a direct field, not inside an `Option`.
        #[derive(Deserialize)]
        struct BorrowedString<'a>(#[serde(borrow)] Cow<'a, str>);

        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow, rename = "specversion")]
            _version: Cow<'a, str>,
            #[serde(borrow)]
            id: Cow<'a, str>,
            #[serde(borrow)]
            source: Option<BorrowedString<'a>>,
        }
        // A substring search is far cheaper than parsing every body.
        memchr::memmem::find(body, b"\"specversion\"")?;
        let Envelope { id, source, .. } = serde_json::from_slice(body).ok()?;
        (!id.is_empty()).then(|| Self { location: "CloudEvent id", value: id, source: source.map(|source| source.0) })
    }
}

impl EventKey {
    pub fn from_request(request: &RawRequest, selector: Option<&Selector>) -> Self {
        Self::from_id(request, selector).unwrap_or_else(|| Self::from_content(request))
    }

    /// Includes the path, because one event sent to two URLs is two deliveries. `None` if the request has no id.
    pub fn from_id(request: &RawRequest, selector: Option<&Selector>) -> Option<Self> {
        let id = EventId::find(request, selector)?;
        Some(Self::from_parts((&request.method, request.target.split('?').next(), id.value, id.source)))
    }

    /// Covers the method, the path, the query and the body.
    pub fn from_content(request: &RawRequest) -> Self {
        Self::from_parts((&request.method, &request.target, request.get_payload()))
    }

    fn from_parts(parts: impl Hash) -> Self {
        // SipHash would limit the throughput for large bodies.
        Self(foldhash::quality::FixedState::default().hash_one(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_request(target: &str, headers: &[(&str, &str)], body: &str) -> RawRequest {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        RawRequest { target: target.into(), headers, body: body.into(), ..RawRequest::default() }
    }

    fn build_key(target: &str, headers: &[(&str, &str)], body: &str) -> EventKey {
        EventKey::from_request(&build_request(target, headers, body), None)
    }

    #[test]
    fn key_with_an_id_ignores_body_and_query_but_not_path() {
        for name in ["webhook-id", "ce-id", "idempotency-key", "x-github-delivery", "x-shop-event-id"] {
            let first = build_key("/a?t=1", &[(name, "1")], "x");
            assert_eq!(first, build_key("/a?t=2", &[(name, "1")], "y"));
            assert_ne!(first, build_key("/a?t=1", &[(name, "2")], "x"));
            assert_ne!(first, build_key("/b?t=1", &[(name, "1")], "x"));
        }
    }

    #[test]
    fn cloud_event_is_keyed_by_id_and_source() {
        let event = |id: &str, source: &str, n: u8| {
            build_key("/", &[], &format!(r#"{{"specversion":"1.0","id":"{id}","source":"{source}","n":{n}}}"#))
        };
        assert_eq!(event("1", "a", 1), event("1", "a", 2));
        assert!(event("1", "a", 1) != event("2", "a", 1) && event("1", "a", 1) != event("1", "b", 1));
    }

    #[test]
    fn request_without_an_id_is_keyed_by_url_and_body() {
        let first = build_key("/a", &[("x-request-id", "1")], "x");
        assert_eq!(first, build_key("/a", &[("x-request-id", "2")], "x"));
        assert!(first != build_key("/a", &[], "y") && first != build_key("/a?n=2", &[], "x"));
    }

    #[test]
    fn event_id_selector_overrides_standard_headers() {
        let selector = Selector::try_from("$.ref".to_owned()).unwrap();
        let key = |id, body| EventKey::from_request(&build_request("/", &[("webhook-id", id)], body), Some(&selector));
        assert_eq!(key("1", r#"{"ref":7,"try":1}"#), key("2", r#"{"ref":7,"try":2}"#));
        assert_ne!(key("1", r#"{"ref":7}"#), key("1", r#"{"ref":8}"#));
    }
}
