//! What a receiver needs to know to verify a signature. It holds no key, signature or other value of one request.

use super::candidates::split_items;
use super::crypto::decode_digest;
use super::keys::KeyForm;
use super::layout::{self, PLACEHOLDERS, TIMESTAMP};
use super::{SignedTime, VerifiedSignature, jwt, rfc9421, scheme};
use crate::request::Request;
use crate::request::body::FORM_MEDIA_TYPE;
use crate::request::patterns::parse_unix_millis;

const SIGNATURE_PLACEHOLDER: &str = "{signature}";
/// A longer word in a signature header is a value, such as a key id, and not a label.
const MAX_LABEL_LENGTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignatureRecipe {
    pub header: String,
    /// The header's value with placeholders, such as `t={timestamp},v1={signature}`.
    pub header_format: Option<String>,
    /// The name of the published scheme that it follows.
    pub scheme: Option<String>,
    /// The algorithm, the signed message, the encoding and the form of the key.
    pub description: String,
    /// The placeholders in `description`, such as `{body}`.
    pub placeholders: Vec<&'static str>,
    /// The header that has the signed time, and the unit of that time if it is a Unix time.
    pub timestamp: Option<(String, Option<TimeUnit>)>,
    /// The signed headers. Where the message has `{id}`, this is its source.
    pub covered_headers: Vec<String>,
    /// The body is a form or is compressed, and the history does not record whether it was decoded before signing.
    pub may_sign_decoded_body: bool,
    /// The key is decoded from the secret, without its `whsec_` prefix.
    pub has_decoded_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
}

impl SignatureRecipe {
    /// `signature` is one of those that verified on `request`.
    pub fn from_signature(request: &Request, signature: &VerifiedSignature) -> Self {
        let scheme = signature.scheme.as_deref();
        let is_self_describing = matches!(scheme, Some(jwt::NAME | rfc9421::NAME));
        let header_value = request.get_header(&signature.header).filter(|_| !is_self_describing);
        let is_form = request.get_header("content-type").is_some_and(|value| value.starts_with(FORM_MEDIA_TYPE));
        let may_sign_form_field = is_form && request.body.split('&').any(|field| field.starts_with("payload="));
        let has_placeholder =
            |placeholder: &&str| layout::split_segments(&signature.description).any(|segment| segment == *placeholder);
        Self {
            header: signature.header.clone(),
            header_format: header_value.and_then(|value| build_header_format(value, signature)),
            scheme: scheme.filter(|name| *name != scheme::DECLARED).map(String::from),
            description: signature.description.clone(),
            placeholders: PLACEHOLDERS.into_iter().filter(has_placeholder).collect(),
            timestamp: signature.timestamp.as_ref().map(|time| (time.header.clone(), find_time_unit(request, time))),
            covered_headers: signature.covered_headers.clone(),
            // The history stores the form of the key only in the description.
            has_decoded_key: [KeyForm::Base64, KeyForm::Hex]
                .iter()
                .any(|form| signature.description.ends_with(&form.to_string())),
            may_sign_decoded_body: may_sign_form_field || request.get_header("content-encoding").is_some(),
        }
    }
}

/// Returns `None` unless everything but the signature and the signed time is a short label.
fn build_header_format(value: &str, signature: &VerifiedSignature) -> Option<String> {
    let has_time = signature.timestamp.as_ref().is_some_and(|time| time.header == signature.header);
    let format = split_items(value).fold(value.to_owned(), |format, item| match item {
        _ if decode_digest(item).is_some() => format.replace(item, SIGNATURE_PLACEHOLDER),
        _ if has_time && parse_unix_millis(item).is_some() => format.replace(item, TIMESTAMP),
        _ => format,
    });
    let has_only_labels = format.split(['=', ',', ';', ':', ' ', '{', '}']).all(|word| word.len() <= MAX_LABEL_LENGTH);
    (format.contains(SIGNATURE_PLACEHOLDER) && has_only_labels).then_some(format)
}

fn find_time_unit(request: &Request, time: &SignedTime) -> Option<TimeUnit> {
    let unix_millis = time.unix_millis?;
    split_items(request.get_header(&time.header)?).find_map(|item| match item.parse::<i64>().ok()? {
        number if number == unix_millis => Some(TimeUnit::Milliseconds),
        number if number == unix_millis / 1_000 => Some(TimeUnit::Seconds),
        _ => None,
    })
}
