//! Tells a retry from a new event, where no marker can be put in the payload.
//!
//! The first events show what identifies one: they arrive one at a time, and the user sends none without a prompt.

use hookproof_checks::history::DeliveryId;
use hookproof_checks::request::{RawRequest, Selector};

use crate::event_key::EventKey;
use crate::scheduler::manual::EventIdentity;

#[derive(Clone, Copy)]
pub struct RequestKeys {
    id: Option<EventKey>,
    content: EventKey,
}

impl RequestKeys {
    pub fn new(request: &RawRequest, selector: Option<&Selector>) -> Self {
        Self { id: EventKey::from_id(request, selector), content: EventKey::from_content(request) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestMatch {
    /// The event that the prompt asked for.
    NewEvent(DeliveryId),
    Retry(DeliveryId),
    /// It matches an event that has been acknowledged.
    Duplicate(DeliveryId),
    /// A new event that no prompt asked for.
    Unexpected,
    /// No prompt asked for it, and it may be a changed retry of this delivery.
    PossibleRetry(DeliveryId),
    /// An id that seemed to change on each attempt has recurred, so what was taken as a retry may have been an event.
    Contradiction,
}

/// What has been observed of the id.
#[derive(Clone, Copy, Default, PartialEq)]
enum IdBehavior {
    #[default]
    Unconfirmed,
    Stable,
    SharedByEvents,
    ChangesOnRetry,
}

struct KnownEvent {
    delivery: DeliveryId,
    /// Those of its first request.
    keys: RequestKeys,
    is_acknowledged: bool,
}

#[derive(Default)]
pub struct EventMatcher {
    events: Vec<KnownEvent>,
    /// The delivery whose event the user has been asked for.
    prompted: Option<DeliveryId>,
    id_behavior: IdBehavior,
}

impl EventMatcher {
    pub fn open_prompt(&mut self, delivery: DeliveryId) {
        self.prompted = Some(delivery);
    }

    pub fn is_prompt_open(&self) -> bool {
        self.prompted.is_some()
    }

    pub fn record_acknowledgement(&mut self, delivery: DeliveryId) {
        self.events
            .iter_mut()
            .filter(|event| event.delivery == delivery)
            .for_each(|event| event.is_acknowledged = true);
    }

    pub fn get_identity(&self) -> EventIdentity {
        let have_ids = self.events.last().is_none_or(|event| event.keys.id.is_some());
        match self.id_behavior {
            IdBehavior::Stable if have_ids => EventIdentity::StableId,
            IdBehavior::Unconfirmed if have_ids => EventIdentity::UnconfirmedId,
            _ => EventIdentity::Content,
        }
    }

    pub fn match_request(&mut self, keys: RequestKeys) -> RequestMatch {
        let same_id = self.events.iter().find(|event| keys.id.is_some() && event.keys.id == keys.id);
        let same_content = Vec::from_iter(self.events.iter().filter(|event| event.keys.content == keys.content));
        let by_content = same_content.last().map(|event| event.match_attempt());
        let is_prompt_open = self.is_prompt_open();
        // Equal content identifies an event only if other events have been seen to differ.
        let changed_id = match same_content[..] {
            [event] if self.events.len() > 1 && !event.is_acknowledged && !is_prompt_open => Some(event.delivery),
            _ => None,
        };
        let matched = match (self.id_behavior, same_id) {
            (IdBehavior::ChangesOnRetry, Some(_)) => Some(RequestMatch::Contradiction),
            (IdBehavior::ChangesOnRetry | IdBehavior::SharedByEvents, _) => by_content,
            (IdBehavior::Unconfirmed, Some(event))
                if is_prompt_open && event.is_acknowledged && event.keys.content != keys.content =>
            {
                self.id_behavior = IdBehavior::SharedByEvents;
                None
            }
            (_, Some(event)) => {
                if !event.is_acknowledged {
                    self.id_behavior = IdBehavior::Stable;
                }
                Some(event.match_attempt())
            }
            (_, None) if keys.id.is_none() => by_content,
            (IdBehavior::Unconfirmed, None) => changed_id.map(|delivery| {
                self.id_behavior = IdBehavior::ChangesOnRetry;
                RequestMatch::Retry(delivery)
            }),
            (IdBehavior::Stable, None) => changed_id.map(RequestMatch::PossibleRetry),
        };
        matched.unwrap_or_else(|| self.match_unknown_request(keys))
    }

    fn match_unknown_request(&mut self, keys: RequestKeys) -> RequestMatch {
        if let Some(delivery) = self.prompted.take() {
            self.events.push(KnownEvent { delivery, keys, is_acknowledged: false });
            return RequestMatch::NewEvent(delivery);
        }
        // Without a stable id, only the latest event can be awaiting a retry.
        match self.events.last() {
            Some(latest) if !latest.is_acknowledged && self.get_identity() != EventIdentity::StableId => {
                RequestMatch::PossibleRetry(latest.delivery)
            }
            _ => RequestMatch::Unexpected,
        }
    }
}

impl KnownEvent {
    fn match_attempt(&self) -> RequestMatch {
        if self.is_acknowledged { RequestMatch::Duplicate(self.delivery) } else { RequestMatch::Retry(self.delivery) }
    }
}

#[cfg(test)]
mod tests {
    use super::RequestMatch::{Contradiction, Duplicate, NewEvent, PossibleRetry, Retry, Unexpected};
    use super::*;

    const HEALTHY: DeliveryId = DeliveryId(0);
    const FAILING: DeliveryId = DeliveryId(1);

    /// An empty `id` is no id.
    fn send_request(matcher: &mut EventMatcher, id: &str, body: &str) -> RequestMatch {
        let headers = vec![("webhook-id".into(), id.into())];
        let request = RawRequest { method: "POST".into(), headers, body: body.into(), ..RawRequest::default() };
        matcher.match_request(RequestKeys::new(&request, None))
    }

    /// Returns a matcher that has one acknowledged event, and whose prompt for a second is open.
    fn prompt_second_event(id: &str, body: &str) -> EventMatcher {
        let mut matcher = EventMatcher::default();
        matcher.open_prompt(HEALTHY);
        assert_eq!(send_request(&mut matcher, id, body), NewEvent(HEALTHY));
        matcher.record_acknowledgement(HEALTHY);
        matcher.open_prompt(FAILING);
        matcher
    }

    /// The second event is failing, and no prompt is open.
    fn receive_two_events([first, second]: [(&str, &str); 2]) -> EventMatcher {
        let mut matcher = prompt_second_event(first.0, first.1);
        assert_eq!(send_request(&mut matcher, second.0, second.1), NewEvent(FAILING));
        matcher
    }

    #[test]
    fn a_stable_id_separates_retries_from_events_with_the_same_body() {
        let mut matcher = receive_two_events([("1", "same"), ("2", "same")]);
        assert_eq!(matcher.get_identity(), EventIdentity::UnconfirmedId);
        assert_eq!(send_request(&mut matcher, "2", "second attempt"), Retry(FAILING));
        assert_eq!(matcher.get_identity(), EventIdentity::StableId);
        assert_eq!(send_request(&mut matcher, "3", "same"), Unexpected);
        matcher.open_prompt(DeliveryId(2));
        assert_eq!(send_request(&mut matcher, "2", "same"), Retry(FAILING));
        assert_eq!(send_request(&mut matcher, "4", "same"), NewEvent(DeliveryId(2)));
    }

    #[test]
    fn content_is_the_identity_if_the_id_is_absent_shared_or_changing() {
        for [first_id, second_id, retry_id] in [["", "", ""], ["1", "1", "1"], ["1", "2", "3"]] {
            let mut matcher = receive_two_events([(first_id, "a"), (second_id, "b")]);
            assert_eq!(send_request(&mut matcher, retry_id, "b"), Retry(FAILING));
            assert_eq!(matcher.get_identity(), EventIdentity::Content);
        }
    }

    #[test]
    fn an_identical_event_does_not_answer_the_prompt() {
        for id in ["", "1"] {
            let mut matcher = prompt_second_event(id, "same");
            assert_eq!(send_request(&mut matcher, id, "same"), Duplicate(HEALTHY));
            assert!(matcher.is_prompt_open());
        }
    }

    #[test]
    fn an_unprompted_request_may_be_a_changed_retry() {
        for [first, second, third] in [[("", "a"), ("", "b"), ("", "c")], [("1", "a"), ("2", "a"), ("3", "a")]] {
            assert_eq!(
                send_request(&mut receive_two_events([first, second]), third.0, third.1),
                PossibleRetry(FAILING)
            );
        }
        let mut matcher = receive_two_events([("1", "a"), ("2", "b")]);
        send_request(&mut matcher, "2", "b");
        assert_eq!(send_request(&mut matcher, "3", "b"), PossibleRetry(FAILING));
    }

    #[test]
    fn a_double_click_that_was_taken_as_a_retry_is_detected() {
        for is_acknowledged in [false, true] {
            let mut matcher = receive_two_events([("1", "a"), ("2", "b")]);
            assert_eq!(send_request(&mut matcher, "3", "b"), Retry(FAILING));
            if is_acknowledged {
                matcher.record_acknowledgement(FAILING);
            }
            assert_eq!(send_request(&mut matcher, "2", "b"), Contradiction);
        }
    }
}
