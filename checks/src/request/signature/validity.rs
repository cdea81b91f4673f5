//! The times that a signature covers, compared with the time at which its request arrived.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SignatureStatus, SignedTime};
use crate::redact::Redactor;
use crate::request::body::Body;
use crate::request::patterns::parse_unix_millis;
use crate::request::{RawRequest, redaction};
use crate::time::DisplayDuration;

const MAX_BODY_TIMES: usize = 8;
/// Wider than any time zone, so that a misconfigured clock does not hide the time of an attempt.
const MAX_BODY_TIME_OFFSET_MILLIS: u64 = 24 * 3600 * 1000;

/// Why a receiver with hookproof's clock rejects a signature that is otherwise valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TimeViolation {
    pub description: String,
    /// How far outside the signature's validity period the request arrived.
    pub excess_seconds: u64,
}

pub fn to_unix_millis(time: SystemTime) -> Option<i64> {
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

/// Checks that the timestamp named `subject` is at most `max_age` before `received_at`, and `max_lead` after it.
pub(super) fn check_tolerance(
    subject: &str,
    unix_seconds: i64,
    received_at: SystemTime,
    max_age: Duration,
    max_lead: Option<Duration>,
) -> Option<TimeViolation> {
    let now = to_unix_millis(received_at)? / 1000;
    let offset = Duration::from_secs(now.abs_diff(unix_seconds));
    let (direction, tolerance) = if unix_seconds < now { ("past", max_age) } else { ("future", max_lead?) };
    (offset > tolerance).then(|| {
        let limit = match tolerance {
            Duration::ZERO => String::new(),
            _ => format!(", and the official library allows {}", DisplayDuration(tolerance)),
        };
        TimeViolation {
            description: format!("{subject} is {} in the {direction}{limit}", DisplayDuration(offset)),
            excess_seconds: (offset - tolerance).as_secs(),
        }
    })
}

/// Lists the times in a signed body, nearest to the arrival first, unless a time outside the body is signed.
pub fn list_signed_body_times(
    raw: &RawRequest,
    body: &Body,
    status: &SignatureStatus,
    redactor: &Redactor,
) -> Vec<SignedTime> {
    if !status.covers_body() || status.get_signed_time().is_some() {
        return Vec::new();
    }
    let now = raw.received_at.and_then(to_unix_millis);
    let get_offset = |time: i64| now.map_or(0, |now| now.abs_diff(time));
    let mut times: Vec<_> =
        body.fields.iter().filter_map(|field| Some((&field.path, parse_unix_millis(&field.value)?))).collect();
    times.retain(|(_, time)| get_offset(*time) <= MAX_BODY_TIME_OFFSET_MILLIS);
    times.sort_by_key(|(_, time)| get_offset(*time));
    times.truncate(MAX_BODY_TIMES);
    let to_signed_time = |(path, time): (&String, i64)| SignedTime {
        header: redaction::redact_label(&format!("body {path}"), redactor),
        unix_millis: Some(time),
    };
    times.into_iter().map(to_signed_time).collect()
}
