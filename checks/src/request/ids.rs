//! Finds the values in a request that may be the producer's event id.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::body::{Body, Content, format_scalar};
use super::patterns::{
    ends_with_word, has_word, is_id_name, is_jwt, is_signature_name, is_trace_name, parse_unix_millis,
};
use super::signature::is_digest;
use super::{AnalysisContext, Envelope, Mode, RawRequest, Selector, SignatureStatus, VerifiedSignature, redaction};
use crate::redact::{REDACTED, Redactor, is_credential_name, is_sensitive_name};

const MAX_CANDIDATE_COUNT: usize = 64;
const MAX_SAMPLE_BYTES: usize = 48;
const CONVENTIONAL_HEADERS: [&str; 4] = ["webhook-id", "svix-id", "ce-id", "idempotency-key"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ids {
    /// Sorted by `rank`, the most likely first.
    pub candidates: Vec<IdCandidate>,
    /// Values that have an id's name but contain hookproof's marker, so the caller may have chosen them as the id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marker_candidates: Vec<IdCandidate>,
    /// Why an id may have been missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "blindness")]
    pub incomplete_reason: Option<IncompleteSearchReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IncompleteSearchReason {
    OpaqueBody,
    #[serde(rename = "cut-off")]
    Truncated,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdCandidate {
    /// Such as `header webhook-id` or `body $.events[*].id`.
    #[serde(rename = "place")]
    pub location: String,
    /// A hash of the unredacted value, so that comparisons do not depend on `sample`.
    pub digest: String,
    pub sample: String,
    #[serde(rename = "standing")]
    pub rank: CandidateRank,
    /// Whether a signature that verified covers it.
    #[serde(rename = "signed")]
    pub is_signed: bool,
}

/// Why a value is a candidate, from the best reason to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CandidateRank {
    /// The target's `event_id` selects it.
    Declared,
    /// A specification defines its location as the event id.
    Conventional,
    #[serde(rename = "named")]
    NameMatch,
    #[serde(rename = "shaped")]
    PatternMatch,
}

impl IdCandidate {
    /// Whether its location shows that it identifies the event, and not an entity that the event is about.
    pub fn identifies_event(&self) -> bool {
        const SUBJECTS: [&str; 12] = [
            "",
            "event",
            "evt",
            "message",
            "msg",
            "delivery",
            "notification",
            "webhook",
            "idempotency",
            "dedup",
            "dedupe",
            "deduplication",
        ];
        let prefixes = ["body $.", "body $[*].", "body form."];
        let top_level_name = prefixes.iter().find_map(|prefix| self.location.strip_prefix(prefix));
        let is_event_id_name = top_level_name.filter(|name| !name.contains(['.', '['])).is_some_and(|name| {
            let name = name.to_lowercase().replace(['_', '-'], "");
            let mut subjects =
                ["id", "uid", "uuid", "guid", "ulid", "key"].iter().filter_map(|end| name.strip_suffix(end));
            name != "key" && subjects.any(|subject| SUBJECTS.contains(&subject))
        });
        self.rank <= CandidateRank::Conventional || self.location.starts_with("header ") || is_event_id_name
    }

    /// The value of `event_id` that selects it, if there is one.
    pub fn to_selector(&self) -> Option<String> {
        let header = self.location.strip_prefix("header ").map(|name| format!("header:{name}"));
        header.or_else(|| self.location.strip_prefix("body $").map(|path| format!("${path}")))
    }
}

impl Ids {
    /// Whether a candidate has the same `location` and `digest` as `id`.
    pub fn contains(&self, id: &IdCandidate) -> bool {
        self.candidates.iter().any(|candidate| candidate.location == id.location && candidate.digest == id.digest)
    }

    pub(super) fn from_request(
        raw: &RawRequest,
        body: &Body,
        status: &SignatureStatus,
        envelope: &Envelope,
        context: AnalysisContext<'_>,
        run_secrets: &Redactor,
    ) -> Self {
        let is_covered =
            |predicate: &dyn Fn(&VerifiedSignature) -> bool| status.verified_signatures().iter().any(predicate);
        let (is_body_signed, is_query_signed) =
            (is_covered(&|signature| signature.covers_body), is_covered(&|signature| signature.covers_query));
        let (mut candidates, mut marker_candidates) = (Vec::new(), Vec::new());
        let mut add_candidate = |location: String,
                                 name: &str,
                                 value: &str,
                                 fixed_rank: Option<CandidateRank>,
                                 is_signed| {
            if let Some(rank) = fixed_rank.or_else(|| get_rank(name, value, raw))
                && !value.is_empty()
                && !run_secrets.is_secret(value)
            {
                let sample = if is_sensitive_name(name) { REDACTED } else { value };
                let prefix = context.marker_prefix;
                let has_marker = fixed_rank.is_none() && !prefix.is_empty() && value.to_lowercase().contains(prefix);
                let list = match rank {
                    _ if !has_marker => &mut candidates,
                    CandidateRank::NameMatch if marker_candidates.len() < MAX_CANDIDATE_COUNT => &mut marker_candidates,
                    _ => return,
                };
                list.push(IdCandidate {
                    location: redaction::redact_label(&location, context.redactor),
                    digest: hex::encode(&Sha256::digest(value)[..8]),
                    sample: redaction::truncate_text(context.redactor.redact(sample), MAX_SAMPLE_BYTES),
                    rank,
                    is_signed,
                });
            }
        };
        let selector = context.overrides.event_id.as_ref();
        for (name, value) in &raw.headers {
            let fixed_rank = match selector {
                Some(Selector::Header(selector)) if selector == name => Some(CandidateRank::Declared),
                _ => CONVENTIONAL_HEADERS.contains(&name.as_str()).then_some(CandidateRank::Conventional),
            };
            add_candidate(
                format!("header {name}"),
                name,
                value,
                fixed_rank,
                is_covered(&|signature| signature.covered_headers.contains(name)),
            );
        }
        if let (Some(Selector::Body(path)), Some(json)) = (selector, body.as_json()) {
            for value in path.query(json).into_iter().filter_map(format_scalar).take(MAX_CANDIDATE_COUNT + 1) {
                add_candidate(
                    format!("body {path}"),
                    &path.to_string(),
                    &value,
                    Some(CandidateRank::Declared),
                    is_body_signed,
                );
            }
        }
        for (name, value) in raw.parse_query() {
            add_candidate(format!("query {name}"), &name, &value, None, is_query_signed);
        }
        let is_envelope = matches!(envelope, Envelope::CloudEvent(event) if event.mode != Mode::Binary);
        for field in &body.fields {
            let fixed_rank =
                (is_envelope && ["$.id", "$[*].id"].contains(&&*field.path)).then_some(CandidateRank::Conventional);
            // Every value nested under a credential name is part of the credential.
            if !field.path.rsplit('.').skip(1).any(is_credential_name) {
                add_candidate(format!("body {}", field.path), &field.name, &field.value, fixed_rank, is_body_signed);
            }
        }
        candidates.sort_by_key(|id| (id.rank, id.location.matches('.').count()));
        let incomplete_reason = match body.content {
            Content::Binary => Some(IncompleteSearchReason::OpaqueBody),
            Content::Text if is_jwt(String::from_utf8_lossy(raw.get_payload()).trim()) => {
                Some(IncompleteSearchReason::OpaqueBody)
            }
            _ => (body.is_truncated || candidates.len() > MAX_CANDIDATE_COUNT)
                .then_some(IncompleteSearchReason::Truncated),
        };
        candidates.truncate(MAX_CANDIDATE_COUNT);
        candidates.shrink_to_fit();
        Self { candidates, marker_candidates, incomplete_reason }
    }
}

fn get_rank(name: &str, value: &str, raw: &RawRequest) -> Option<CandidateRank> {
    let rank = if is_id_name(name) {
        CandidateRank::NameMatch
    } else if matches_id_pattern(value) && !is_non_id_name(name) {
        CandidateRank::PatternMatch
    } else {
        return None;
    };
    let is_credential = is_credential_name(name) && !name.to_lowercase().contains("idempoten");
    let boundary = raw.get_header("content-type").and_then(|value| value.split_once("boundary="));
    let is_boundary = boundary.is_some_and(|(_, boundary)| value.contains(boundary.trim_matches('"')));
    (!(is_credential || is_boundary || is_signature_name(name) || is_trace_name(name))).then_some(rank)
}

fn is_non_id_name(name: &str) -> bool {
    has_word(name, &["digest", "checksum", "hash", "sha", "sha1", "sha256", "md5", "etag", "timestamp"])
        || ends_with_word(name, &["time", "date", "at", "ts", "length", "size", "host", "agent", "addr", "ip", "for"])
}

fn matches_id_pattern(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let is_date = value.get(..10).is_some_and(|day| day.parse::<chrono::NaiveDate>().is_ok());
    let is_measure = value.contains(['.', ':']) && !has(u8::is_ascii_alphabetic);
    (8..=128).contains(&value.len())
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:+/=".contains(&byte))
        && (has(u8::is_ascii_digit) || value.len() >= 16 && has(u8::is_ascii_uppercase))
        && !(is_date || is_measure || value.contains("://") || is_jwt(value) || parse_unix_millis(value).is_some())
        && !value.split([':', '=']).any(is_digest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::RequestOverrides;
    use crate::request::fixtures::{
        NOW, SECRET, analyze, analyze_with, build_post, build_standard_webhook, sign_as_hex,
    };

    const UUID: &str = "0b9f6c1e-7d53-4a0e-9f0a-3c1d2e4f5a6b";

    fn list_locations(raw: &RawRequest) -> Vec<String> {
        analyze(raw).ids.candidates.into_iter().map(|id| id.location).collect()
    }

    #[test]
    fn ids_are_found_by_name_or_pattern_in_each_body_format() {
        let json = format!(r#"{{"thing":"{UUID}","events":[{{"eventId":7}}],"n":7}}"#);
        assert_eq!(list_locations(&build_post(&[], &json)), ["body $.events[*].eventId", "body $.thing"]);
        let form = [("content-type", "application/x-www-form-urlencoded")];
        assert_eq!(list_locations(&build_post(&form, "payload=%7B%22id%22%3A7%7D&n=1")), ["body form.payload.id"]);
        assert_eq!(analyze(&build_post(&[], "<id>7</id>")).ids.candidates[0].sample, "7");
    }

    #[test]
    fn signatures_digests_times_traces_credentials_and_markers_are_not_ids() {
        let digest = sign_as_hex("x");
        let headers = [("x-signature", &*digest), ("x-sent", NOW), ("x-b3-traceid", UUID), ("x-api-key", UUID)];
        let body = format!(r#"{{"id":"hpmark1","blob":"sha256:{digest}","seen":"2027-01-05T10:00:00"}}"#);
        assert_eq!(list_locations(&build_post(&headers, &body)), [""; 0]);
    }

    #[test]
    fn a_marker_counts_where_the_producer_forwards_it_as_the_id() {
        assert_eq!(list_locations(&build_post(&[("idempotency-key", "hpmark1")], "")), ["header idempotency-key"]);
        assert_eq!(list_locations(&build_post(&[], r#"{"specversion":"1.0","id":"hpmark1"}"#)), ["body $.id"]);
        let selector = RequestOverrides { event_id: Some("$.m".to_owned().try_into().unwrap()), signature: None };
        let ids = analyze_with(&build_post(&[], r#"{"m":"hpmark1"}"#), None, &selector).ids;
        assert_eq!(ids.candidates[0].rank, CandidateRank::Declared);
    }

    #[test]
    fn only_ids_covered_by_the_signature_are_signed() {
        let mut raw = build_standard_webhook(SECRET, "msg_1", r#"{"id":1}"#);
        raw.headers.push(("x-delivery".into(), UUID.into()));
        let actual: Vec<_> = analyze(&raw).ids.candidates.into_iter().map(|id| (id.sample, id.is_signed)).collect();
        assert_eq!(actual, [("msg_1".into(), true), (UUID.into(), false), ("1".into(), true)]);
    }

    #[test]
    fn incomplete_search_reason_is_recorded() {
        assert_eq!(
            analyze(&build_post(&[], "\u{8}\u{1}")).ids.incomplete_reason,
            Some(IncompleteSearchReason::OpaqueBody)
        );
        let body = serde_json::json!({"ids": (0..100).collect::<Vec<_>>()}).to_string();
        assert_eq!(analyze(&build_post(&[], &body)).ids.incomplete_reason, Some(IncompleteSearchReason::Truncated));
    }
}
