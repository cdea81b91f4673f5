//! Distinguishes deliveries from a producer's other requests.

use std::collections::BTreeMap;

use hookproof_checks::request::RawRequest;
use schemars::JsonSchema;
use serde::Deserialize;

/// Which requests are deliveries. Every condition must hold; other requests get 200.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Text that the body contains, once decompressed.
    body_contains: Option<String>,
    /// Headers that have exactly these values.
    header: BTreeMap<String, String>,
    /// The request's method, case-insensitive.
    method: Option<String>,
}

impl Filter {
    /// Returns `method` if it is not a valid HTTP method, and so would match no request.
    pub(super) fn find_invalid_method(&self) -> Option<&str> {
        let is_method_token =
            |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphabetic() || c == b'-');
        self.method.as_deref().filter(|method| !is_method_token(method))
    }

    pub fn matches(&self, request: &RawRequest) -> bool {
        let has_header = |(name, value): (&String, &String)| {
            request
                .headers
                .iter()
                .any(|(actual_name, actual_value)| actual_name.eq_ignore_ascii_case(name) && actual_value == value)
        };
        let is_in_body = |text: &String| memchr::memmem::find(request.get_payload(), text.as_bytes()).is_some();
        self.method.iter().all(|method| method.eq_ignore_ascii_case(&request.method))
            && self.header.iter().all(has_header)
            && self.body_contains.iter().all(is_in_body)
    }
}
