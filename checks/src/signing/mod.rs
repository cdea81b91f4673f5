//! Queries over all the requests of a run, shared by the checks of signatures, timestamps and envelopes.

pub mod clock;
pub mod freshness;

use crate::context::CheckContext;
use crate::history::DeliveryId;
use crate::history::{Attempt, Delivery, History, InvalidationReason};
use crate::request::Request;
use crate::scenario::{Action, REDIRECT_PATH_SUFFIX, Scenario};
use crate::verdict::Verdict;

/// A stored request, with the attempt and delivery that it belongs to.
#[derive(Clone, Copy)]
pub struct ObservedRequest<'h> {
    pub delivery: &'h Delivery,
    pub attempt_index: usize,
    pub attempt: &'h Attempt,
    pub request: &'h Request,
}

impl<'h> ObservedRequest<'h> {
    /// Cites the delivery as evidence, and returns a name for the request that a summary can use.
    pub fn cite_as_evidence(&self, context: &CheckContext<'h>) -> String {
        context.add_evidence(self.delivery);
        match (self.attempt_index, context.get_delivery_id(self.delivery)) {
            (0, DeliveryId::FIRST) => "the first event".to_owned(),
            (0, _) => "a later event".to_owned(),
            (index, _) => format!("attempt {} of an event", index + 1),
        }
    }

    /// Returns a FAIL for an `error` that this request has and the healthy request lacks.
    pub fn create_failure(&self, context: &CheckContext<'h>, error: impl std::fmt::Display) -> Verdict {
        Verdict::fail(format!("on {}: {error}", self.cite_as_evidence(context)))
    }
}

/// Lists the requests that must be built like `healthy`, whichever check triggered them.
///
/// Followed redirects, unusual URLs and texts, and rotated secrets have their own checks. A request with another method is a ping, and a
/// batch or a follow-up message may belong to another subscription.
pub fn list_requests<'h>(history: &'h History, healthy: &'h Request) -> impl Iterator<Item = ObservedRequest<'h>> {
    let edge_case = Scenario::with_edge_case_text();
    let deliveries = history.deliveries.iter().filter(move |delivery| {
        delivery.scenario != edge_case
            && !delivery.has_url_variant
            && !matches!(delivery.invalidation, Some(InvalidationReason::Batch | InvalidationReason::FollowUpMessage))
    });
    let requests = deliveries.flat_map(|delivery| {
        delivery.attempts.iter().enumerate().filter_map(move |(attempt_index, attempt)| {
            Some(ObservedRequest { delivery, attempt_index, attempt, request: attempt.request.as_deref()? })
        })
    });
    // A rotation that fails partway may leave a secret that hookproof does not know.
    let mut actions = history.workflows.iter().flat_map(|workflow| &workflow.actions);
    let failed_rotation =
        actions.find(|record| matches!(record.action, Action::Rotate { .. }) && record.error.is_some());
    requests.filter(move |ObservedRequest { request, attempt, .. }| {
        request.method == healthy.method
            && failed_rotation.is_none_or(|rotation| attempt.arrived_at < rotation.started_at)
            && !request.target.ends_with(REDIRECT_PATH_SUFFIX)
            && request.text_integrity.is_none()
            && !request.verifies_with_new_secret
    })
}
