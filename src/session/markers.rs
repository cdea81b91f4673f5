//! The tokens by which a request is traced back to its delivery and subscription.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hookproof_checks::history::DeliveryId;
use memchr::memmem::Finder;

use super::command::SubscriptionId;

const DIGIT_COUNT: usize = 8;
const MARKER_TAG: u8 = b'e';
const TOPIC_TAG: u8 = b't';

/// Formats and finds this run's markers and topics. Each is the run's prefix, a tag and a number,
/// so one scan finds them all however many there are, and those of earlier runs are never found.
#[derive(Clone)]
pub struct Markers {
    prefix: String,
    finder: Finder<'static>,
}

impl Default for Markers {
    fn default() -> Self {
        let prefix: String = "hp".chars().chain((0..7).map(|_| fastrand::lowercase())).collect();
        Self { finder: Finder::new(&prefix).into_owned(), prefix }
    }
}

impl Markers {
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn format_marker(&self, delivery: DeliveryId) -> String {
        self.format_token(MARKER_TAG, delivery.0)
    }

    pub fn format_topic(&self, subscription: SubscriptionId) -> String {
        self.format_token(TOPIC_TAG, subscription.0)
    }

    pub fn find_deliveries<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = DeliveryId> + 'a {
        self.find_numbers(MARKER_TAG, text).map(DeliveryId)
    }

    /// Some producers wrap the event's data in base64, as a CloudEvent's `data_base64` does.
    pub fn find_deliveries_in_base64(&self, text: &[u8]) -> Vec<DeliveryId> {
        let segments = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
        let decoded = segments
            .filter(|segment| segment.len() > self.prefix.len() + DIGIT_COUNT)
            .filter_map(|segment| STANDARD_NO_PAD.decode(segment).ok());
        decoded.flat_map(|bytes| Vec::from_iter(self.find_deliveries(&bytes))).collect()
    }

    pub fn find_subscription(&self, request_target: &str) -> Option<SubscriptionId> {
        self.find_numbers(TOPIC_TAG, request_target.as_bytes()).next().map(SubscriptionId)
    }

    fn format_token(&self, tag: u8, number: usize) -> String {
        format!("{}{}{number:0DIGIT_COUNT$}", self.prefix, char::from(tag))
    }

    fn find_numbers<'a>(&'a self, tag: u8, text: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        self.finder.find_iter(text).filter_map(move |offset| {
            let digits = text.get(offset + self.prefix.len()..)?.strip_prefix(&[tag])?.get(..DIGIT_COUNT)?;
            str::from_utf8(digits).ok()?.parse().ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_only_this_runs_markers() {
        let (markers, other_run) = (Markers::default(), Markers::default());
        let tokens = [
            markers.format_marker(DeliveryId(7)),
            other_run.format_marker(DeliveryId(8)),
            markers.format_topic(SubscriptionId(9)),
        ];
        let text = tokens.join("/");
        assert_eq!(Vec::from_iter(markers.find_deliveries(text.as_bytes())), [DeliveryId(7)]);
        assert_eq!(markers.find_subscription(&text), Some(SubscriptionId(9)));
        assert_eq!(markers.find_deliveries_in_base64(STANDARD_NO_PAD.encode(text).as_bytes()), [DeliveryId(7)]);
    }
}
