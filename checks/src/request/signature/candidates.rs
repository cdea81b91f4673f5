//! Finds candidate signatures, timestamps and ids in a request's headers.

use super::crypto::{Encoding, decode_digest};
use super::scheme::Scheme;
use crate::request::RawRequest;
use crate::request::patterns::{is_id_name, is_signature_name, parse_unix_millis};

const MAX_SIGNATURE_COUNT: usize = 32;
const MAX_TIMESTAMP_COUNT: usize = 4;
const MAX_ID_COUNT: usize = 12;
const MAX_ID_BYTES: usize = 256;

/// A header's value, or a part of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeaderToken<'a> {
    pub header: &'a str,
    pub text: &'a str,
}

/// A header token whose decoded length is that of a signature.
pub struct SignatureCandidate<'a> {
    pub token: HeaderToken<'a>,
    /// The part of the header value before `token`.
    pub preceding_text: &'a str,
    pub encoding: Encoding,
    pub bytes: Vec<u8>,
}

/// The items of a list such as `t=1,v1=abc`, each with and without its label.
pub fn split_items(value: &str) -> impl Iterator<Item = &str> {
    let items = value.split([' ', '\t', ',', ';']).flat_map(|item| {
        let get_suffix = |separator| item.split_once(separator).map(|(_, rest)| rest);
        [Some(item), get_suffix('='), get_suffix(':'), item.rsplit_once('.').map(|(_, rest)| rest)]
    });
    items.flatten().map(|item| item.trim_matches(['"', ':']))
}

pub fn find_signatures<'a>(raw: &'a RawRequest, schemes: &[Scheme<'_>]) -> Vec<SignatureCandidate<'a>> {
    let find_scheme = |header: &str| schemes.iter().find(|scheme| scheme.header == header);
    let mut headers: Vec<_> = raw.iter_fields().collect();
    headers.sort_by_key(|(name, _)| (find_scheme(name).is_none(), !is_signature_name(name)));
    let candidates = headers.into_iter().flat_map(|(header, value)| {
        let prefix = find_scheme(header).map_or("", |scheme| scheme.prefix);
        let texts =
            split_items(value).chain(value.strip_prefix(prefix)).map(move |text| (text, text.strip_prefix(prefix)));
        texts.filter_map(move |(text, unprefixed)| {
            let (text, (encoding, bytes)) =
                unprefixed.into_iter().chain([text]).find_map(|text| Some((text, decode_digest(text)?)))?;
            let preceding_text = value.split_once(text)?.0;
            Some(SignatureCandidate { token: HeaderToken { header, text }, preceding_text, encoding, bytes })
        })
    });
    candidates.take(MAX_SIGNATURE_COUNT + 1).collect()
}

/// Whether [`find_signatures`] omitted candidates.
pub fn is_truncated(candidates: &[SignatureCandidate<'_>]) -> bool {
    candidates.len() > MAX_SIGNATURE_COUNT
}

/// Returns the timestamps in the header `header_name`, or in all headers if it is `None`.
pub fn find_timestamps<'a>(raw: &'a RawRequest, header_name: Option<&str>) -> Vec<HeaderToken<'a>> {
    let mut times = Vec::new();
    for header_token in iter_header_values(raw, header_name) {
        let mut texts = std::iter::once(header_token.text).chain(split_items(header_token.text));
        // If the scheme names the timestamp header, accept its value in any format.
        let text = texts.find(|text| parse_unix_millis(text).is_some()).or(header_name.map(|_| header_token.text));
        times.extend(text.map(|text| HeaderToken { text, ..header_token }));
    }
    times.sort_by_key(|time| (!is_signature_name(time.header), !time.header.contains("timestamp")));
    times.truncate(MAX_TIMESTAMP_COUNT);
    times
}

/// Returns the value of the header `header_name`, or of every possible id header if it is `None`.
pub fn find_ids<'a>(raw: &'a RawRequest, header_name: Option<&str>) -> Vec<HeaderToken<'a>> {
    let is_possible_id =
        |id: &HeaderToken<'_>| header_name.is_some() || id.text.len() <= MAX_ID_BYTES && !is_signature_name(id.header);
    let mut ids: Vec<_> = iter_header_values(raw, header_name).filter(is_possible_id).collect();
    ids.sort_by_key(|id| !is_id_name(id.header));
    ids.truncate(MAX_ID_COUNT);
    ids
}

fn iter_header_values<'a>(raw: &'a RawRequest, header_name: Option<&str>) -> impl Iterator<Item = HeaderToken<'a>> {
    let fields = raw.iter_fields().filter(move |(name, _)| header_name.is_none_or(|header_name| header_name == name));
    fields.map(|(header, text)| HeaderToken { header, text })
}
