//! The timeout, the signature and the deduplication key of a producer's requests.

use std::time::Duration;

use super::EvaluatedRun;
use crate::core::idempotency_key::{self, collect_retried_requests, find_stable_ids, get_second_event};
use crate::core::retries_on_timeout::{self, build_hang_scenario, measure_hang};
use crate::core::{signature_present, signature_verifies};
use crate::duplicates::find_duplicate_delay;
use crate::request::{SignatureRecipe, SignatureStatus};
use crate::verdict::Outcome;

/// What happened to a request that got no response, and after how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestTimeout {
    Closed(Duration),
    /// The event was sent again, and no close of the request was seen.
    RetriedWithoutClose(Duration),
    StillOpen(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signing {
    Unsigned,
    /// Never empty. `is_always_present` is false if some request had no signature.
    Verified {
        recipes: Vec<SignatureRecipe>,
        is_always_present: bool,
    },
}

/// A `location` is such as `header webhook-id` or `body $.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeduplicationKey {
    Event {
        location: String,
        is_signed: bool,
    },
    /// It may identify an entity that several events share.
    Entity {
        location: String,
    },
    /// No value is both stable across retries and different between events.
    Absent,
}

pub(super) fn observe_timeout(run: &EvaluatedRun<'_>) -> Option<RequestTimeout> {
    run.get_decided_outcome(&retries_on_timeout::CHECK)?;
    let hang = measure_hang(run.context.history, run.context.get_delivery(&build_hang_scenario()).ok()?);
    match hang.closed_after {
        Some(duration) => Some(RequestTimeout::Closed(duration)),
        None if hang.is_abandoned => Some(RequestTimeout::RetriedWithoutClose(hang.open_duration)),
        None => hang.is_close_observable.then_some(RequestTimeout::StillOpen(hang.open_duration)),
    }
}

pub(super) fn observe_signing(run: &EvaluatedRun<'_>) -> Option<Signing> {
    let request = run.context.get_healthy_request().ok()?;
    let is_always_present = run.get_decided_outcome(&signature_present::CHECK) != Some(Outcome::Fail);
    if matches!(request.signature_status, SignatureStatus::None | SignatureStatus::Token { .. }) {
        return (!is_always_present).then_some(Signing::Unsigned);
    }
    run.get_decided_outcome(&signature_verifies::CHECK).filter(|outcome| *outcome != Outcome::Fail)?;
    let signatures = request.signature_status.verified_signatures().iter();
    // A signature that leaves the body out does not authenticate the event.
    let signatures = signatures.filter(|signature| signature.covers_body || request.body_bytes == 0);
    let mut recipes: Vec<_> = signatures.map(|signature| SignatureRecipe::from_signature(request, signature)).collect();
    recipes.dedup();
    (!recipes.is_empty()).then_some(Signing::Verified { recipes, is_always_present })
}

pub(super) fn observe_deduplication_key(run: &EvaluatedRun<'_>) -> Option<DeduplicationKey> {
    let context = &run.context;
    run.get_decided_outcome(&idempotency_key::CHECK)?;
    // The check compares no ids if every event is sent twice.
    find_duplicate_delay(context).ok().filter(Option::is_none)?;
    let retried = collect_retried_requests(context).ok().filter(|retried| !retried.is_empty())?;
    let (healthy, canary) = (
        context.get_healthy_request().ok()?,
        get_second_event(context).and_then(|event| context.get_stored_request(event)).ok()?,
    );
    let (event_ids, entity_ids) = find_stable_ids(&retried, healthy, canary);
    Some(match (event_ids.iter().min_by_key(|id| !id.is_signed), entity_ids.first()) {
        (Some(id), _) => DeduplicationKey::Event { location: id.location.clone(), is_signed: id.is_signed },
        (None, Some(id)) => DeduplicationKey::Entity { location: id.location.clone() },
        (None, None) => DeduplicationKey::Absent,
    })
}
