//! Whether a receiver can distinguish a retry from a new event.

use super::retries_on_5xx::build_503_scenario;
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::duplicates::find_duplicate_delay;
use crate::history::Delivery;
use crate::request::{IdCandidate, IncompleteSearchReason, Request};
use crate::scenario::Scenario;
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "idempotency-key",
    title: "An event keeps one id across its retries",
    probe: "The retries after a 500 and a 503 are compared, and so are two events on one subscription.",
    rule: &[
        (
            Outcome::Pass,
            "a header, a top-level event id or the declared `event_id` is stable across retries, differs \
                 between events, and is signed",
        ),
        (Outcome::Warn, "there is such an id, but it is unsigned, or it may be that of an entity in the payload"),
        (
            Outcome::Fail,
            "there is no such id, or every event is sent again after its 200, so that a duplicate looks like a \
                 retry",
        ),
        (
            Outcome::Inconclusive,
            "the id is hookproof's marker, the body could not be searched, or it is not known what the \
                 signature covers",
        ),
        (Outcome::NotApplicable, "nothing is retried"),
    ],
    basis: "Standard Webhooks, \"Webhook metadata\"",
    advice: "Give each event an id when it is created, send it unchanged with every attempt, and sign it.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let (healthy, second_event) = (context.get_healthy_request(), get_second_event(context));
    let canary = second_event.clone().and_then(|event| context.get_stored_request(event));
    let (duplicate_delay, retried) = (find_duplicate_delay(context), collect_retried_requests(context));
    if let Some(delay) = duplicate_delay? {
        return Ok(Verdict::fail(format!(
            "every event is sent twice: a duplicate comes {} after the 200",
            DisplayDuration(delay)
        ))
        .with_advice("Look for a second subscription, worker or call that sends the same event, and remove it."));
    }
    let retried = retried?;
    let Some(first) = retried.first().and_then(|requests| requests.first()) else {
        return Ok(Verdict::not_applicable("neither a 500 nor a 503 is retried, so there are no retries to compare"));
    };
    let (healthy, canary) = (healthy?, canary?);
    let (ids, entity_ids) = find_stable_ids(&retried, healthy, canary);
    let describe_id = |id: &IdCandidate| format!("{} is stable across retries and differs between events", id.location);
    let format_example = |id: &IdCandidate| format!("for example `{}`", id.sample);

    if let Some(id) = ids.iter().find(|id| id.is_signed) {
        return Ok(Verdict::pass(format!("{}, and is signed", describe_id(id))).with_evidence(format_example(id)));
    }
    let mut requests = retried.iter().flatten().chain([&healthy, &canary]);
    let marker_id = find_marker_id(healthy, canary);
    match (ids.first(), requests.find_map(|request| request.ids.incomplete_reason)) {
        (None, _) if let Some(id) = marker_id.filter(|id| id.identifies_event() || entity_ids.is_empty()) => {
            Err(Inconclusive::new(
                format!("{} holds hookproof's own marker, which may or may not be the event's id", id.location),
                suggest_event_id(id),
            ))
        }
        (None, _) if let Some(id) = entity_ids.first() => {
            let summary = format!("{}, but may identify an entity that several events share", describe_id(id));
            Ok(Verdict::warn(summary).with_evidence(format_example(id)).with_advice(suggest_event_id(id)))
        }
        (None, Some(incomplete_reason)) => Err(describe_incomplete_search("no id was found", incomplete_reason)),
        (None, None) => {
            let verdict = Verdict::fail("no id is both stable across retries and different between events");
            let describe_defect = |id| {
                if differs_between_events(id, healthy, canary) {
                    "changes on a retry"
                } else {
                    "is the same for different events"
                }
            };
            let defects =
                first.ids.candidates.iter().take(5).map(|id| format!("{} {}", id.location, describe_defect(id)));
            let has_marker = second_event.is_ok_and(|event| canary.body.contains(&event.marker));
            let marker_note = "hookproof's own marker is not counted; if it is the event's id, point `event_id` at it";
            Ok(defects.chain(has_marker.then(|| marker_note.to_owned())).fold(verdict, Verdict::with_evidence))
        }
        (Some(id), incomplete_reason) => match (
            first.signature_status.get_inconclusive_reason(),
            incomplete_reason.filter(|_| first.signature_status.is_present()),
        ) {
            (Some((reason, hint)), _) => Err(Inconclusive::new(
                format!("{}, but can't tell whether it is signed: {reason}", describe_id(id)),
                hint,
            )),
            (None, Some(incomplete_reason)) => {
                Err(describe_incomplete_search("only an unsigned id was found", incomplete_reason))
            }
            (None, None) => Ok(Verdict::warn(format!("{}, but is not signed", describe_id(id)))
                .with_evidence(format_example(id))
                .with_advice("Sign the id, so that a captured request can't be sent again under a new one.")),
        },
    }
}

/// Returns another event on the healthy event's subscription. A manual run has only one, so it needs no canary.
pub fn get_second_event<'h>(context: &CheckContext<'h>) -> Result<&'h Delivery, Inconclusive> {
    if context.history.config.is_manual {
        context.locate_fault(&Scenario::one_500()).map(|(delivery, _)| delivery)
    } else {
        context.get_delivery(&Scenario::canary())
    }
}

/// Returns the ids that are stable across the `retried` requests and differ between `healthy` and `canary`: first those
/// that identify the event, then those that may identify an entity.
pub fn find_stable_ids<'r>(
    retried: &[Vec<&'r Request>],
    healthy: &Request,
    canary: &Request,
) -> (Vec<&'r IdCandidate>, Vec<&'r IdCandidate>) {
    let is_in_every_request = |id: &IdCandidate, requests: &[&Request]| {
        !healthy.ids.contains(id) && requests.iter().all(|request| request.ids.contains(id))
    };
    let is_stable = |id: &IdCandidate| {
        retried.iter().all(|requests| {
            let mut candidates = requests.iter().take(1).flat_map(|request| iter_same_location(request, id));
            candidates.any(|candidate| is_in_every_request(candidate, requests))
        })
    };
    let candidates = retried.iter().flatten().take(1).flat_map(|&first| &first.ids.candidates);
    candidates
        .filter(|id| differs_between_events(id, healthy, canary) && is_stable(id))
        .partition(|id| id.identifies_event())
}

/// The canary shares the healthy event's subscription, so the subscription's own id is the same in both.
fn differs_between_events(id: &IdCandidate, healthy: &Request, canary: &Request) -> bool {
    iter_same_location(healthy, id).any(|candidate| !canary.ids.contains(candidate))
}

fn iter_same_location<'r>(request: &'r Request, id: &IdCandidate) -> impl Iterator<Item = &'r IdCandidate> {
    request.ids.candidates.iter().filter(|candidate| candidate.location == id.location)
}

/// A field that is named like an id and holds the event's marker. Both events share a topic, so that is skipped.
fn find_marker_id<'r>(healthy: &'r Request, canary: &Request) -> Option<&'r IdCandidate> {
    let candidates = healthy.ids.marker_candidates.iter().filter(|id| !canary.ids.marker_candidates.contains(id));
    candidates.min_by_key(|id| !id.identifies_event())
}

fn suggest_event_id(id: &IdCandidate) -> String {
    let otherwise = "send a unique, signed event id in a header or as the top-level `id`.";
    match id.to_selector() {
        Some(selector) => {
            format!(
                "If it identifies the event, add `event_id = \"{selector}\"` to a target file. Otherwise {otherwise}"
            )
        }
        None => format!("To identify the event, {otherwise}"),
    }
}

/// Returns the requests of each retried event. The result is empty only if both events provably had no retry.
pub fn collect_retried_requests<'h>(context: &CheckContext<'h>) -> Result<Vec<Vec<&'h Request>>, Inconclusive> {
    let (mut retried, mut undecided) = (Vec::new(), Vec::new());
    for scenario in [Scenario::one_500(), build_503_scenario()] {
        match context
            .locate_fault(&scenario)
            .and_then(|(delivery, attempt_index)| Ok((delivery, context.get_retry_outcome(delivery, attempt_index)?)))
        {
            Ok((delivery, RetryOutcome::Retried(_))) if delivery.iter_requests().count() > 1 => {
                retried.push(delivery.iter_requests().collect());
            }
            Ok((_, RetryOutcome::Retried(_))) => {
                undecided.push(Inconclusive::new("the saved run lacks the retry", "Repeat the run."))
            }
            Ok((_, RetryOutcome::Stopped(_))) => {}
            Err(inconclusive) => undecided.push(inconclusive),
        }
    }
    match undecided.into_iter().max_by_key(|inconclusive| inconclusive.is_pending) {
        Some(inconclusive) if retried.is_empty() => Err(inconclusive),
        _ => Ok(retried),
    }
}

fn describe_incomplete_search(observation: &str, incomplete_reason: IncompleteSearchReason) -> Inconclusive {
    let (reason, hint) = match incomplete_reason {
        IncompleteSearchReason::OpaqueBody => {
            ("the body can't be read", "Have the producer send JSON, or name a header as `event_id`.")
        }
        IncompleteSearchReason::Truncated => {
            ("the request exceeds the search limit", "Trigger a smaller event, or set `event_id` in the target.")
        }
    };
    Inconclusive::new(format!("{observation}, but {reason}"), hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    /// `ids` are those of the healthy event, the canary, and two attempts of a third event. The 503 is not retried.
    fn build_history(ids: [&str; 4], request: impl Fn(&str) -> RawRequest) -> History {
        let [healthy, canary, first, retry] = ids.map(|id| analyze(&request(id)));
        build_run([
            build_delivery("200", &[]).with_requests([healthy]),
            build_canary(2.0).with_requests([canary]),
            build_delivery("500,200", &[1.0]).with_requests([first, retry]),
            build_delivery("503,200", &[]),
        ])
    }

    const CORRECT_IDS: [&str; 4] = ["a", "b", "c", "c"];

    #[test]
    fn passes_on_a_signed_id_even_if_an_unsigned_one_comes_first() {
        assert_verdict(
            &CHECK,
            &build_history(CORRECT_IDS, |id| build_standard_webhook(SECRET, id, "{}")),
            Outcome::Pass,
            "webhook-id",
        );
        let history = build_history(CORRECT_IDS, |id| {
            let body = format!(r#"{{"id":"{id}"}}"#);
            build_post(&[("idempotency-key", id), ("x-signature", &sign_as_hex(&body))], &body)
        });
        assert_verdict(&CHECK, &history, Outcome::Pass, "body $.id");
    }

    #[test]
    fn warns_of_an_id_outside_the_signature() {
        let history = build_history(CORRECT_IDS, |id| {
            build_post(&[("x-delivery", id), ("x-signature", &sign_as_hex("{}"))], "{}")
        });
        assert_verdict(&CHECK, &history, Outcome::Warn, "not signed");
    }

    #[test]
    fn fails_on_an_id_of_the_attempt_or_of_the_subscription() {
        let build_signed_request = |id: &str| build_standard_webhook(SECRET, id, "{}");
        assert_verdict(
            &CHECK,
            &build_history(["a", "b", "c", "d"], build_signed_request),
            Outcome::Fail,
            "changes on a retry",
        );
        assert_verdict(
            &CHECK,
            &build_history(["a", "a", "c", "c"], build_signed_request),
            Outcome::Fail,
            "the same for different events",
        );
    }

    #[test]
    fn marker_in_an_id_field_is_inconclusive_and_names_the_setting() {
        let history = build_history(CORRECT_IDS, |id| build_post(&[], &format!(r#"{{"id":"hpmark{id}"}}"#)));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, r#"`event_id = "$.id"`"#);
        let history = build_history(CORRECT_IDS, |id| build_post(&[("x-event-id", &format!("hpmark{id}"))], "{}"));
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, r#"`event_id = "header:x-event-id"`"#);
    }

    #[test]
    fn marker_outside_an_id_field_is_not_an_id() {
        let history = build_history(CORRECT_IDS, |_| build_post(&[], r#"{"title":"hpmarker"}"#));
        assert_verdict(&CHECK, &history, Outcome::Fail, "point `event_id` at it");
    }

    #[test]
    fn signed_entity_id_warns_and_signed_event_id_passes() {
        let build_history = |template: &str| {
            build_history(CORRECT_IDS, |id| {
                let body = template.replace("ID", id);
                build_post(&[("x-signature", &sign_as_hex(&body))], &body)
            })
        };
        for body in [r#"{"order":{"id":"ID"}}"#, r#"{"order_id":"ID"}"#, r#"{"items":[{"id":"ID"}]}"#] {
            assert_verdict(&CHECK, &build_history(body), Outcome::Warn, "may identify an entity");
        }
        for body in [r#"{"eventId":"ID"}"#, r#"{"uuid":"ID"}"#, r#"[{"id":"ID"}]"#, r#"{"idempotency_key":"ID"}"#] {
            assert_verdict(&CHECK, &build_history(body), Outcome::Pass, "is signed");
        }
    }

    #[test]
    fn unreadable_signature_or_body_is_inconclusive() {
        let history = build_history(CORRECT_IDS, |id| {
            build_post(&[("x-delivery", id), ("x-signature", &sign_as_hex("other"))], "{}")
        });
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "whether it is signed");
        assert_verdict(
            &CHECK,
            &build_history(CORRECT_IDS, |_| build_post(&[], "\u{8}\u{1}")),
            Outcome::Inconclusive,
            "can't be read",
        );
    }

    #[test]
    fn does_not_apply_only_when_nothing_is_provably_retried() {
        let history = build_run([
            build_delivery("500,200", &[]).with_dead_status(),
            build_delivery("503,200", &[]).with_dead_status(),
        ]);
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "no retries");
        let history = build_run([build_delivery("500,200", &[]), build_delivery("503,200", &[])]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "longest_gap");
    }
}
