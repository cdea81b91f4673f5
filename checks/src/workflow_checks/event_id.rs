//! Compares the event ids of two requests.

use crate::history::Delivery;
use crate::request::{CandidateRank, IdCandidate, Request};

/// Returns the ids that all `requests` have and that `other`, an event on the same subscription, lacks. If the first is
/// declared or conventional, only it is returned.
fn find_event_ids<'h>(requests: &[&'h Request], other: &Delivery) -> Vec<&'h IdCandidate> {
    let is_unique_to_event = |id: &&IdCandidate| {
        requests.iter().all(|request| request.ids.contains(id))
            && !other.iter_requests().any(|request| request.ids.contains(id))
    };
    let mut ids: Vec<_> =
        requests.iter().take(1).flat_map(|first| &first.ids.candidates).filter(is_unique_to_event).collect();
    if ids.first().is_some_and(|id| id.rank <= CandidateRank::Conventional) {
        ids.truncate(1);
    }
    ids
}

pub enum EventIdComparison<'h> {
    Unchanged(&'h IdCandidate),
    Changed(&'h IdCandidate),
    Unknown,
}

/// Compares the id in `later` with that of the same event's `earlier` requests.
pub fn compare_event_ids<'h>(
    earlier: &[&'h Request],
    later: Option<&Request>,
    other: &Delivery,
) -> EventIdComparison<'h> {
    let (ids, Some(later)) = (find_event_ids(earlier, other), later) else { return EventIdComparison::Unknown };
    // A value that occurs in only one request may be an attempt id.
    let is_event_id = |id: &&&IdCandidate| earlier.len() > 1 || id.rank <= CandidateRank::Conventional;
    match (ids.iter().find(|id| later.ids.contains(id)), ids.first().filter(is_event_id)) {
        (Some(id), _) => EventIdComparison::Unchanged(id),
        (None, Some(id)) => EventIdComparison::Changed(id),
        (None, None) => EventIdComparison::Unknown,
    }
}
