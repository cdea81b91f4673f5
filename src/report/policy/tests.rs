use std::time::Duration;

use hookproof_checks::history::Guarantees;
use hookproof_checks::policy::*;
use hookproof_checks::request::{SignatureRecipe, TimeUnit};
use hookproof_checks::time::HumanDuration;

use super::render_policy;

fn to_bounds(min_millis: u64, max_millis: u64) -> Bounds<Duration> {
    Bounds { min: Duration::from_millis(min_millis), max: Duration::from_millis(max_millis) }
}

fn build_recipe() -> SignatureRecipe {
    SignatureRecipe {
        header: "webhook-signature".into(),
        header_format: Some("v1,{signature}".into()),
        scheme: Some("Standard Webhooks".into()),
        description: "HMAC-SHA256 of {id}.{timestamp}.{body} in base64, keyed with the base64-decoded secret".into(),
        placeholders: vec!["{body}", "{timestamp}", "{id}"],
        timestamp: Some(("webhook-timestamp".into(), Some(TimeUnit::Seconds))),
        covered_headers: vec!["webhook-id".into()],
        may_sign_decoded_body: false,
        has_decoded_key: true,
    }
}

fn build_policy() -> ObservedPolicy {
    let idle = EndEvidence::Idle(Duration::from_hours(48));
    let rules = [
        (ReceiverBehavior::Status(200), Some(Reaction::Success(EndEvidence::Reported))),
        (ReceiverBehavior::Status(204), Some(Reaction::Success(EndEvidence::Reported))),
        (ReceiverBehavior::Status(301), Some(Reaction::RedirectFollowed { has_body: false })),
        (ReceiverBehavior::Status(307), Some(Reaction::Retried)),
        (ReceiverBehavior::Status(400), None),
        (ReceiverBehavior::Status(404), Some(Reaction::NotRetried(EndEvidence::Reported))),
        (ReceiverBehavior::Status(410), Some(Reaction::NotRetried(idle))),
        (ReceiverBehavior::Status(500), Some(Reaction::Retried)),
        (ReceiverBehavior::Status(503), Some(Reaction::Retried)),
        (ReceiverBehavior::TruncatedBody, Some(Reaction::RecordedAsDelivered)),
        (ReceiverBehavior::Reset, Some(Reaction::RetriedOnceImmediately(idle))),
        (ReceiverBehavior::RefusedConnection, None),
    ];
    let to_duration = |seconds| HumanDuration(Duration::from_secs(seconds));
    let last_offset = to_bounds(3_305_000, 3_905_000);
    ObservedPolicy {
        schedule: Some(RetrySchedule {
            steps: vec![
                RetryStep { interval: to_bounds(5_000, 5_000), offset: to_bounds(5_000, 5_000), sample_count: 6 },
                RetryStep { interval: to_bounds(3_300_000, 3_900_000), offset: last_offset, sample_count: 5 },
            ],
            max_attempt_count: 3,
            max_duration: last_offset.max,
            end: Some(ScheduleEnd {
                attempt_count: Bounds { min: 3, max: 3 },
                duration: last_offset,
                event_count: 5,
                evidence: idle,
            }),
        }),
        timeout: Some(RequestTimeout::Closed(Duration::from_secs(15))),
        responses: rules.map(|(behavior, reaction)| ResponseRule { behavior, reaction }).into(),
        retry_after: Some(RetryAfterRule {
            requested_delay: Duration::from_secs(15),
            handling: RetryAfterHandling::RetriedEarly(Duration::from_secs(5)),
        }),
        signing: Some(Signing::Verified { recipes: vec![build_recipe()], is_always_present: true }),
        deduplication_key: Some(DeduplicationKey::Event { location: "header webhook-id".into(), is_signed: true }),
        guarantees: Guarantees {
            schedule: Some(vec![to_duration(5), to_duration(3_600)]),
            jitter: 0.25_f64.try_into().ok(),
            max_retry_interval: Some(to_duration(5_400)),
            timeout: Some(to_duration(15)),
            ..Guarantees::default()
        },
    }
}

#[test]
fn renders_each_fact() {
    insta::assert_snapshot!("page", render_policy(&["# Example".into()], &build_policy()));
}

#[test]
fn a_long_unfinished_schedule_is_abridged_and_has_no_end() {
    let step = RetryStep { interval: to_bounds(1_000, 2_000), offset: to_bounds(1_000, 2_000), sample_count: 1 };
    let schedule = RetrySchedule {
        steps: vec![step; 99],
        max_attempt_count: 100,
        max_duration: Duration::from_mins(3),
        end: None,
    };
    let page = render_policy(&[], &ObservedPolicy { schedule: Some(schedule), ..build_policy() });
    assert!(page.contains("\n| 31 |") && !page.contains("\n| 32 |"), "{page}");
    assert!(page.contains("The delay before attempt 32 to 100 was 1 s to 2 s."), "{page}");
    assert!(page.contains("was not observed.** Up to 100 attempts were seen, within 3 m"), "{page}");
}

#[test]
fn producer_text_stays_text() {
    let recipe =
        SignatureRecipe { header: "x`|<b>".into(), description: "{timestamp}\n{body}".into(), ..build_recipe() };
    let location = "body $['`[a](https://example.com)`\n# b']".to_owned();
    let policy = ObservedPolicy {
        signing: Some(Signing::Verified { recipes: vec![recipe], is_always_present: true }),
        deduplication_key: Some(DeduplicationKey::Entity { location }),
        ..build_policy()
    };
    let page = render_policy(&[], &policy);
    for expected in
        [r"| Header | x\`\|\<b\> |", r"| `{timestamp}\n{body}` |", r"\$\['\`\[a\](https\://example.com)\`\\n\# b'\]"]
    {
        assert!(page.contains(expected), "{expected}: {page}");
    }
}
