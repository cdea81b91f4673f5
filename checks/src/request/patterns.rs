//! Patterns for the names and values of signatures, ids, traces and timestamps.

use std::time::UNIX_EPOCH;

/// The lower-case words of a name written with separators or in camel case.
pub(super) fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for c in name.chars().take(256) {
        if c.is_uppercase() && after_lower_case {
            spaced.push(' ');
        }
        after_lower_case = c.is_lowercase();
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn has_word(name: &str, expected: &[&str]) -> bool {
    split_words(name).iter().any(|word| expected.contains(&word.as_str()))
}

pub(super) fn ends_with_word(name: &str, expected: &[&str]) -> bool {
    split_words(name).last().is_some_and(|word| expected.contains(&word.as_str()))
}

/// True for `X-Signature`, but not for its metadata headers, such as `X-Signature-Timestamp`.
pub(super) fn is_signature_name(name: &str) -> bool {
    let lower = name.to_lowercase();
    let metadata_suffixes = [
        "timestamp",
        "time",
        "date",
        "alg",
        "algorithm",
        "method",
        "version",
        "id",
        "keyid",
        "key",
        "input",
        "type",
        "nonce",
        "headers",
        "url",
        "agent",
        "settings",
    ];
    (lower.contains("signature") || lower.contains("hmac") || has_word(name, &["sig", "sign", "mac", "jws"]))
        && !ends_with_word(name, &metadata_suffixes)
}

pub(super) fn is_id_name(name: &str) -> bool {
    let last_words = ["ids", "key", "delivery", "nonce", "sequence", "seq", "ref", "reference", "offset", "number"];
    let lower = name.to_lowercase();
    lower.ends_with("id") || lower.contains("idempoten") || lower.contains("dedup") || ends_with_word(name, &last_words)
}

pub(super) fn is_trace_name(name: &str) -> bool {
    let words = ["trace", "traceid", "traceparent", "tracestate", "span", "spanid", "parentspanid", "b3"];
    has_word(name, &words) || has_word(name, &["baggage", "datadog", "newrelic"])
}

pub(super) fn is_jwt(value: &str) -> bool {
    value.starts_with("eyJ") && value.split('.').count() == 3 && !value.contains(char::is_whitespace)
}

/// Parses a Unix time in seconds or a finer unit, an RFC 3339 time or an HTTP date.
pub(super) fn parse_unix_millis(text: &str) -> Option<i64> {
    let (integer_part, fraction) = text.split_once('.').unwrap_or((text, ""));
    if integer_part.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        let number: i64 = integer_part.parse().ok()?;
        return match integer_part.len() {
            10 => Some(number * 1000),
            13 => Some(number),
            16 => Some(number / 1000),
            19 => Some(number / 1_000_000),
            _ => None,
        };
    }
    if let Ok(time) = chrono::DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_millis());
    }
    httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}
