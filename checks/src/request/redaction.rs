//! Redacts and truncates a request for storage. Truncation comes last, so that it never splits a secret.

use super::{AnalysisContext, RawRequest, is_token_byte};
use crate::redact::{Candidate, REDACTED, Redactor, is_sensitive_name};

const MAX_BODY_BYTES: usize = 8 << 10;
const MAX_VALUE_BYTES: usize = 1 << 10;
const MAX_LABEL_BYTES: usize = 160;
const MAX_HEADERS: usize = 64;
/// How far past a limit the text is searched, so that a secret which crosses the limit is found whole.
const LOOKAHEAD_BYTES: usize = 2 << 10;
/// A shorter value in a credential header is probably a common word.
const MIN_CREDENTIAL_BYTES: usize = 8;
const MAX_CREDENTIALS: usize = 32;

/// Returns `context.redactor` plus the credentials in the headers and query of `raw`, which may be repeated under a
/// non-sensitive name.
pub(super) fn with_credentials(raw: &RawRequest, context: AnalysisContext<'_>) -> Redactor {
    let mut redactor = context.redactor.clone().with_marker_prefix(context.marker_prefix);
    let headers = raw.headers.iter().filter(|(name, _)| is_sensitive_name(name));
    let in_headers =
        headers.flat_map(|(name, value)| Candidate::find_in_field(name, get_prefix(value, MAX_VALUE_BYTES)));
    let in_query = Candidate::find_in_text(get_prefix(&raw.target, MAX_VALUE_BYTES));
    for candidate in in_headers.chain(in_query).take(MAX_CREDENTIALS) {
        if candidate.value.len() >= MIN_CREDENTIAL_BYTES && !redactor.is_marker(candidate.value) {
            redactor.add_candidate(candidate);
        }
    }
    redactor
}

/// Redacts `text` and truncates it to `MAX_LABEL_BYTES`. Checks compare header names and methods, so a token loses only
/// certain secrets.
pub(super) fn redact_label(text: &str, redactor: &Redactor) -> String {
    let redact = if text.bytes().all(is_token_byte) { Redactor::redact_name } else { Redactor::redact };
    redact_prefix(text, MAX_LABEL_BYTES, |prefix| redact(redactor, prefix))
}

pub(super) fn redact_value(target: &str, redactor: &Redactor) -> String {
    redact_prefix(target, MAX_VALUE_BYTES, |prefix| redactor.redact_all(prefix))
}

pub(super) fn redact_headers(headers: &[(String, String)], redactor: &Redactor) -> Vec<(String, String)> {
    let scrub_header = |(name, value): &(String, String)| {
        let is_credential = is_sensitive_name(name) && !redactor.is_marker(value);
        (redact_label(name, redactor), if is_credential { REDACTED.to_owned() } else { redact_value(value, redactor) })
    };
    headers.iter().take(MAX_HEADERS).map(scrub_header).collect()
}

pub(super) fn redact_body(payload: &[u8], redactor: &Redactor) -> String {
    // The extra character makes `redact_prefix` detect truncation.
    let prefix = &payload[..payload.len().min(MAX_BODY_BYTES + LOOKAHEAD_BYTES + char::MAX.len_utf8())];
    redact_prefix(&String::from_utf8_lossy(prefix), MAX_BODY_BYTES, |prefix| redactor.redact_all(prefix))
}

fn get_prefix(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit + LOOKAHEAD_BYTES)]
}

/// Applies `redact` to as much of `text` as can be shown in `limit` bytes.
fn redact_prefix(text: &str, limit: usize, redact: impl Fn(&str) -> String) -> String {
    let prefix = get_prefix(text, limit);
    truncate_text(redact(prefix) + if prefix.len() < text.len() { "…" } else { "" }, limit)
}

/// Truncates `text` to `limit` bytes, and ends it with an ellipsis if it was longer.
pub(super) fn truncate_text(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::fixtures::{SECRET, analyze, build_post};

    #[test]
    fn named_credentials_are_redacted_in_every_location() {
        let json = r#"{"a": "x\"y", "api_key": "hunter2", "secrets": {"k": ["hunter2"]}, "pin_token": 7, "z": 1}"#;
        let mut raw = build_post(&[("authorization", "Basic hunter2"), ("x-note", SECRET)], json);
        raw.target = "/hook?access%5Ftoken=a?hunter2&page=2".into();
        let request = analyze(&raw);
        assert_eq!(request.target, "/hook?access%5Ftoken=[redacted]&page=2");
        assert!(request.body.starts_with(r#"{"a": "x\"y", "#) && request.body.ends_with(r#", "z": 1}"#));
        let form = "password=hunter2&payload=%7B%22token%22%3A%22hunter2%22%7D";
        let form = analyze(&build_post(&[("content-type", "application/x-www-form-urlencoded")], form));
        let stored = serde_json::to_string(&[request, form]).unwrap();
        assert!(!stored.contains("hunter2") && !stored.contains(SECRET), "{stored}");
    }

    #[test]
    fn repeated_credential_is_redacted_and_remains_an_id_candidate() {
        let token = "hunter2-0123456789".repeat(4);
        let (bearer, body) = (format!("Bearer {token}"), format!(r#"{{"id": "{token}", "note": "hunter2-crumb"}}"#));
        let headers = [("authorization", &*bearer), ("cookie", "a=1; sid=hunter2-crumb"), ("x-copy", &token)];
        let request = analyze(&build_post(&headers, &body));
        assert!(request.ids.candidates.iter().any(|id| id.location == "body $.id"));
        let stored = serde_json::to_string(&request).unwrap();
        assert!(!stored.contains("hunter2"), "{stored}");
    }

    #[test]
    fn key_is_redacted_unless_it_is_an_event_id_or_a_marker() {
        let headers = [("x-webhook-key", "hunter2-header"), ("idempotency-key", "evt_12345678")];
        let mut raw = build_post(&headers, r#"{"key": "hpmark1", "a": {"key": "hunter2-body"}, "b": "hunter2-query"}"#);
        raw.target = "/hook?key=hunter2-query".into();
        let request = analyze(&raw);
        assert!(request.body.contains("hpmark1") && request.ids.candidates[0].sample == "evt_12345678");
        let stored = serde_json::to_string(&request).unwrap();
        assert!(!stored.contains("hunter2"), "{stored}");
    }

    #[test]
    fn passwords_in_urls_and_xml_are_redacted() {
        let body = r#"<a><w:Password>x<b/>y</w:Password><token/>é pg://me:p@ss@db/x http://h:80/a@b</a>"#;
        assert_eq!(
            analyze(&build_post(&[], body)).body,
            r#"<a><w:Password>[redacted]</w:Password><token/>é pg://me:[redacted]@db/x http://h:80/a@b</a>"#
        );
    }

    #[test]
    fn truncation_leaves_no_partial_secret() {
        let request = analyze(&build_post(&[], &format!("{}{SECRET}{}", "é".repeat(4085), "x".repeat(100))));
        assert!(request.body.len() <= MAX_BODY_BYTES && request.body.contains(REDACTED));
    }

    #[test]
    fn stored_request_size_is_bounded() {
        let long = "v".repeat(5000);
        let request = analyze(&build_post(&vec![("x-long", long.as_str()); 200], &"[0]".repeat(1 << 20)));
        assert_eq!(request.body_bytes, 3 << 20);
        assert!(serde_json::to_string(&request).unwrap().len() < 100_000);
    }
}
