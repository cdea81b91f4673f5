//! Values of `{{text}}` that a careless serialiser or encoding corrupts.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Numbered copies of this word separate the special characters, so that each can be found after any escaping.
pub const TEXT_SEPARATOR: &str = "hptext";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TextVariant {
    NonAscii,
    /// The characters that JSON must escape.
    Escapes,
}

impl TextVariant {
    pub const ALL: [Self; 2] = [Self::NonAscii, Self::Escapes];
    pub const SEGMENT_COUNT: usize = 3;

    /// Lists each special segment, with the number of the separator before it.
    pub fn list_segments(self) -> [(usize, &'static str); Self::SEGMENT_COUNT] {
        match self {
            Self::NonAscii => [(1, "\u{e9}"), (2, "\u{65e5}\u{672c}"), (3, "\u{1f680}")],
            Self::Escapes => [(5, "\""), (6, "\\"), (7, "\n")],
        }
    }

    pub fn build_text(self) -> String {
        let segments = self.list_segments();
        let text: String = segments.map(|(number, segment)| format!("{TEXT_SEPARATOR}{number} {segment} ")).concat();
        format!("{text}{TEXT_SEPARATOR}{}", segments[Self::SEGMENT_COUNT - 1].0 + 1)
    }
}

impl fmt::Display for TextVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NonAscii => "non-ASCII text",
            Self::Escapes => "a quote, a backslash and a newline",
        })
    }
}
