//! Builds the URL for each delivery, and finds the deliveries that a request carries.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hookproof_checks::history::DeliveryId;
use hookproof_checks::request::RawRequest;
use hookproof_checks::scenario::{REDIRECT_PATH_SUFFIX, UrlVariant};

use super::command::SubscriptionId;
use super::markers::Markers;
use crate::producer::{Filter, Routing};

pub const RUN_PATH: &str = "/hook";

pub struct Correlator {
    /// The receiver's address as the producer knows it, without a trailing slash.
    pub base_url: String,
    pub routing: Routing,
    pub filter: Filter,
    pub markers: Markers,
    pub second_origin: Option<SocketAddr>,
    pub(super) url_variants: Mutex<HashMap<SubscriptionId, UrlVariant>>,
}

pub enum Correlation {
    /// The request carries `deliveries`, oldest first, and arrived at `subscription`.
    Matched { deliveries: Vec<DeliveryId>, subscription: Option<SubscriptionId> },
    /// The target's `[filter]` excludes the request.
    Filtered,
    /// A handshake, a ping, or an event of another run.
    Unmarked,
}

impl Correlator {
    pub fn build_run_url(&self) -> String {
        format!("{}{RUN_PATH}", self.base_url)
    }

    pub fn build_subscription_url(&self, subscription: SubscriptionId) -> String {
        self.apply_url_variant(subscription, self.build_plain_subscription_url(subscription))
    }

    pub(super) fn set_url_variant(&self, subscription: SubscriptionId, variant: UrlVariant) {
        self.lock_url_variants().insert(subscription, variant);
    }

    pub(super) fn apply_url_variant(&self, subscription: SubscriptionId, url: String) -> String {
        self.lock_url_variants().get(&subscription).map(|variant| variant.apply_to(&url)).unwrap_or(url)
    }

    /// The origin that the producer was given for `request`, or none for the second one, which has several spellings.
    pub(super) fn get_origin(&self, request: &RawRequest) -> &str {
        let port = request.get_header("host").and_then(|host| host.rsplit(':').next()?.parse().ok());
        if port.is_some() && port == self.second_origin.map(|address| address.port()) { "" } else { &self.base_url }
    }

    pub fn build_delivery_url(&self, delivery: DeliveryId) -> String {
        format!("{}/{}", self.build_run_url(), self.markers.format_marker(delivery))
    }

    /// The URL holds the marker, because a sender that follows a redirect may drop the body.
    pub fn build_redirect_url(
        &self,
        subscription: SubscriptionId,
        delivery: DeliveryId,
        is_cross_origin: bool,
    ) -> String {
        let marker = self.markers.format_marker(delivery);
        let url = format!("{}/{marker}{REDIRECT_PATH_SUFFIX}", self.build_plain_subscription_url(subscription));
        match self.second_origin.filter(|_| is_cross_origin) {
            Some(address) => UrlVariant::Authority(address.to_string()).apply_to(&url),
            None => url,
        }
    }

    pub fn correlate_request(&self, request: &RawRequest) -> Correlation {
        if matches!(request.method.as_str(), "OPTIONS" | "HEAD") {
            return Correlation::Unmarked;
        }
        let mut deliveries: Vec<_> = self.markers.find_deliveries(request.target.as_bytes()).collect();
        if self.routing != Routing::UrlPerEvent {
            let parts = request.headers.iter().map(|(_, value)| value.as_bytes()).chain([request.get_payload()]);
            deliveries.extend(parts.flat_map(|text| self.markers.find_deliveries(text)));
        }
        if deliveries.is_empty() && !request.trailing_bytes.is_empty() {
            // A Content-Length that is too small may cut the marker off.
            deliveries.extend(self.markers.find_deliveries(&[&request.body[..], &request.trailing_bytes].concat()));
        }
        if deliveries.is_empty() {
            deliveries = self.markers.find_deliveries_in_base64(request.get_payload());
        }
        deliveries.sort_unstable();
        deliveries.dedup();
        if deliveries.is_empty() {
            Correlation::Unmarked
        } else if is_redirected(request) || self.filter.matches(request) {
            Correlation::Matched { deliveries, subscription: self.markers.find_subscription(&request.target) }
        } else {
            Correlation::Filtered
        }
    }

    /// Whether a request that arrived at `actual` can belong to a delivery for the `expected` subscription.
    pub fn matches_subscription(&self, expected: SubscriptionId, actual: Option<SubscriptionId>) -> bool {
        self.routing != Routing::Subscriptions || actual == Some(expected)
    }

    fn build_plain_subscription_url(&self, subscription: SubscriptionId) -> String {
        format!("{}/{}", self.build_run_url(), self.markers.format_topic(subscription))
    }

    fn lock_url_variants(&self) -> MutexGuard<'_, HashMap<SubscriptionId, UrlVariant>> {
        self.url_variants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn is_redirected(request: &RawRequest) -> bool {
    request.target.ends_with(REDIRECT_PATH_SUFFIX)
}
