//! Complete responses with one unusual property.

/// How a response differs from the default, which has a small JSON body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResponseVariant {
    Empty,
    /// A body that is not JSON.
    Text,
    Nul,
    BadUtf8,
    /// 300 kB of multi-byte characters, so that truncation at most byte offsets splits one.
    Large,
    /// An unrequested 103 comes first.
    EarlyHints,
    NoReason,
    /// `Retry-After` names a date that has passed.
    PastDate,
    /// `Retry-After` is neither a number nor a date.
    InvalidRetryAfter,
    /// `Location` names another path of the receiver, which ends in [`REDIRECT_PATH_SUFFIX`].
    Location,
    /// `Location` names the receiver's second origin, where it has one.
    OtherOrigin,
    /// The connection stays open. Other responses close it.
    KeepAlive,
}

/// The end of the path that a redirect leads to.
pub const REDIRECT_PATH_SUFFIX: &str = "/moved";

impl ResponseVariant {
    pub(super) const ALL: [Self; 12] = [
        Self::Empty,
        Self::Text,
        Self::Nul,
        Self::BadUtf8,
        Self::Large,
        Self::EarlyHints,
        Self::NoReason,
        Self::PastDate,
        Self::InvalidRetryAfter,
        Self::Location,
        Self::OtherOrigin,
        Self::KeepAlive,
    ];

    /// Whether it adds a `Location`.
    pub fn is_redirect(self) -> bool {
        matches!(self, Self::Location | Self::OtherOrigin)
    }

    /// Its word in a script, after a status and a plus sign.
    pub(super) fn get_script_word(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Text => "text",
            Self::Nul => "nul",
            Self::BadUtf8 => "bad-utf8",
            Self::Large => "large",
            Self::EarlyHints => "hints",
            Self::NoReason => "no-reason",
            Self::PastDate => "past-date",
            Self::InvalidRetryAfter => "junk",
            Self::Location => "location",
            Self::OtherOrigin => "other-origin",
            Self::KeepAlive => "keep-alive",
        }
    }
}
