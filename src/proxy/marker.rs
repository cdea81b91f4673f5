//! Searches a stream for the marker that identifies an event.

use std::ops::BitOrAssign;

use memchr::memmem::Finder;

use super::decoder::Context;
use super::observer::ArmingId;

pub struct Marker {
    text: String,
    /// For the text, and for its hexadecimal form, in which clients and servers write binary columns.
    finders: [Finder<'static>; 2],
}

impl Marker {
    /// Returns `None` if `text` is empty.
    pub fn new(text: String) -> Option<Self> {
        let finders = [&text, &hex::encode(&text)].map(|pattern| Finder::new(pattern).into_owned());
        (!text.is_empty()).then_some(Self { text, finders })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn occurs_in(&self, bytes: &[u8]) -> bool {
        self.finders.iter().any(|finder| finder.find(bytes).is_some())
    }
}

/// The latest arming whose marker was found. A match does not count for a later arming, which has another marker.
#[derive(Clone, Copy, Default)]
pub struct MarkerMatch(Option<ArmingId>);

impl MarkerMatch {
    pub fn is_current(self, context: Context) -> bool {
        self.0.is_some() && self.0 == context.arming_id
    }
}

impl BitOrAssign for MarkerMatch {
    fn bitor_assign(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }
}

/// Finds a marker that is split between reads.
#[derive(Default)]
pub struct MarkerScanner {
    tail: Vec<u8>,
    marker_match: MarkerMatch,
}

impl MarkerScanner {
    pub fn scan(&mut self, bytes: &[u8], context: Context) {
        let Some(marker) = context.marker else { return };
        let overlap = marker.text.len() * 2;
        self.tail.extend(bytes.iter().take(overlap));
        if marker.occurs_in(&self.tail) || marker.occurs_in(bytes) {
            self.marker_match = MarkerMatch(context.arming_id);
        }
        if bytes.len() > overlap {
            self.tail.clear();
            self.tail.extend(&bytes[bytes.len() - overlap..]);
        } else {
            self.tail.drain(..self.tail.len().saturating_sub(overlap));
        }
    }

    /// Ends a message.
    pub fn take_match(&mut self) -> MarkerMatch {
        self.tail.clear();
        std::mem::take(&mut self.marker_match)
    }
}
