//! Classifies a value by the name of its header, parameter, field, flag or variable.

/// A `key` after one of these words identifies something, and grants no access.
const PUBLIC_KEY_KINDS: [&str; 19] = [
    "cache",
    "correlation",
    "dedup",
    "dedupe",
    "deduplication",
    "event",
    "foreign",
    "group",
    "issue",
    "message",
    "object",
    "ordering",
    "partition",
    "primary",
    "project",
    "public",
    "row",
    "shard",
    "sort",
];

/// Whether `name` denotes a credential.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    let words = [
        "authorization",
        "cookie",
        "token",
        "secret",
        "password",
        "passwd",
        "apikey",
        "credential",
        "privatekey",
        "accesskey",
        "jwt",
        "passphrase",
        "authkey",
        "signingkey",
        "functionskey",
        "subscriptionkey",
    ];
    words.iter().any(|word| name.contains(word)) || name.ends_with("auth")
}

/// Whether a value with this `name` is redacted. Unlike [`is_credential_name`], this affects no verdict, so it also
/// accepts ambiguous names such as `key`.
pub fn is_sensitive_name(name: &str) -> bool {
    let is_ambiguous = || match split_last_word(name) {
        (rest, word) if is_any(word, &["key", "keys"]) => !is_any(split_last_word(rest).1, &PUBLIC_KEY_KINDS),
        (_, word) => is_any(word, &["pass", "pwd", "pw", "pin", "psk", "bearer", "session", "sessionid"]),
    };
    (is_credential_name(name) || is_ambiguous()) && !name.to_lowercase().contains("idempoten")
}

/// Whether the value identifies something: `Idempotency-Key`, `--event-id`.
pub fn is_identifier_name(name: &str) -> bool {
    is_any(split_last_word(name).1, &["id", "key", "uuid"]) && !is_sensitive_name(name)
        || name.to_lowercase().contains("idempoten")
}

/// Whether the value says which credential or scheme is used: `X-Signing-Key-Id`, `X-Token-Type`.
pub fn is_credential_reference_name(name: &str) -> bool {
    is_metadata_name(name) || is_any(split_last_word(name).1, &["id", "version", "alg", "algorithm", "expires"])
}

/// Whether the value describes a credential and is not one: `TOKEN_URL`, `--password-file`.
pub fn is_metadata_name(name: &str) -> bool {
    let words =
        ["file", "path", "dir", "url", "uri", "ttl", "timeout", "type", "mode", "method", "header", "field", "name"];
    is_any(split_last_word(name).1, &words)
}

fn is_any(word: &str, words: &[&str]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other))
}

/// Splits `X-Webhook-Key` or `webhookKey` before its last word.
fn split_last_word(name: &str) -> (&str, &str) {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let bytes = name.as_bytes();
    let starts_word = |&index: &usize| {
        !bytes[index - 1].is_ascii_alphabetic()
            || bytes[index - 1].is_ascii_lowercase() && bytes[index].is_ascii_uppercase()
    };
    name.split_at((1..bytes.len()).rev().find(starts_word).unwrap_or(0))
}
