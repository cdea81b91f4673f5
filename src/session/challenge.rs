//! Responds to endpoint verification with the keys of the subscription that a request is addressed to.

use std::sync::{Arc, Once};

use super::correlation::Correlator;
use crate::producer::{Producer, Trace};
use crate::receiver::{ChallengeHandler, ReceivedRequest};

const UNKNOWN_KEY_WARNING: &str = "cannot respond to the producer's `webhook-challenge`, because its key is unknown: \
    pass `{{secret}}` to the producer, capture `secret` or use `--secret`; a public key also needs a capture or \
    variable named `endpoint_id`";

pub fn create_handler(producer: &Arc<Producer>, correlator: &Arc<Correlator>, warn: Option<Trace>) -> ChallengeHandler {
    // Weak, because dropping the producer kills its processes, and the receiver must not delay that.
    let (producer, correlator) = (Arc::downgrade(producer), correlator.clone());
    let warn_once = Arc::new(Once::new());
    ChallengeHandler::new(move |challenge, received: ReceivedRequest| {
        let subscription = correlator.markers.find_subscription(&received.request.target);
        let subscription_url = subscription.map(|subscription| correlator.build_subscription_url(subscription));
        let (producer, warn, warn_once) = (producer.upgrade(), warn.clone(), warn_once.clone());
        async move {
            let response = producer?.respond_to_challenge(&challenge, subscription_url.as_deref()).await;
            if let (None, Some(warn)) = (&response, warn) {
                warn_once.call_once(|| warn(UNKNOWN_KEY_WARNING));
            }
            response
        }
    })
}
