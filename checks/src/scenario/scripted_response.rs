//! The scripted response or fault for one attempt, and its spelling in a script.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ResponseVariant;
use crate::time::parse_duration;

/// One step of a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum ScriptedResponse {
    /// A complete response with this status.
    Status(u16),
    /// A complete response with this status and `Retry-After` in whole seconds.
    RetryAfter(u16, u32),
    /// A complete response with this status and `Retry-After` as the first date that is at least this many seconds
    /// away.
    RetryAtDate(u16, u32),
    /// A complete response with this status and one unusual property.
    Variant(u16, ResponseVariant),
    /// A complete 200, after this delay.
    Slow(Duration),
    /// A TCP reset before any response.
    Reset,
    /// A 200 status line, a delay, then a TCP reset.
    ResetAfterStatus,
    /// A clean close before any response.
    Close,
    /// A complete 200 head, part of the body, a delay so that the head is read, then a clean close.
    Truncate,
    /// A complete 200 head and part of the body, then no more data.
    Stall,
    /// A complete head with this status, then one byte of the body per interval. The last byte is never sent.
    Drip(u16, Duration),
    /// A 200 with a body of [`Self::FLOOD_BYTES`], for as long as the sender reads it.
    Flood,
    /// No response.
    Hang,
    /// A GOAWAY that declares the request unprocessed, then a clean close. Over HTTP/1, only the close.
    GoAway,
    /// RST_STREAM with REFUSED_STREAM. Over HTTP/1, a clean close.
    RefuseStream,
    /// RST_STREAM with INTERNAL_ERROR before any response. Over HTTP/1, a TCP reset.
    ResetStream,
    /// A complete 200 head, part of the body, a delay so that the head is read, then as [`Self::ResetStream`].
    ResetStreamAfterHeaders,
}

const SCRIPT_WORDS: [(&str, ScriptedResponse); 11] = [
    ("reset", ScriptedResponse::Reset),
    ("reset-after-status", ScriptedResponse::ResetAfterStatus),
    ("close", ScriptedResponse::Close),
    ("truncate", ScriptedResponse::Truncate),
    ("stall", ScriptedResponse::Stall),
    ("flood", ScriptedResponse::Flood),
    ("hang", ScriptedResponse::Hang),
    ("goaway", ScriptedResponse::GoAway),
    ("refuse-stream", ScriptedResponse::RefuseStream),
    ("reset-stream", ScriptedResponse::ResetStream),
    ("reset-stream-after-headers", ScriptedResponse::ResetStreamAfterHeaders),
];

impl ScriptedResponse {
    pub const OK: Self = Self::Status(200);
    /// Several times what socket buffers absorb.
    pub const FLOOD_BYTES: usize = 64 << 20;

    /// Returns the status, if this is a complete response.
    fn get_status(self) -> Option<u16> {
        match self {
            Self::Status(code) | Self::RetryAfter(code, _) | Self::RetryAtDate(code, _) | Self::Variant(code, _) => {
                Some(code)
            }
            Self::Slow(_) => Some(200),
            _ => None,
        }
    }

    /// Whether this is a complete 2xx response.
    pub fn is_success(self) -> bool {
        matches!(self.get_status(), Some(200..=299))
    }

    /// Whether this is a complete response with a status of 400 or above.
    pub fn is_error_status(self) -> bool {
        matches!(self.get_status(), Some(400..))
    }

    /// Whether it keeps the sender waiting, and so may occupy one of its workers.
    pub fn holds_connection(self) -> bool {
        self.never_ends()
            || matches!(
                self,
                Self::Slow(_) | Self::ResetAfterStatus | Self::Truncate | Self::ResetStreamAfterHeaders | Self::Flood
            )
    }

    /// Whether it lasts until one side closes the connection.
    pub fn never_ends(self) -> bool {
        matches!(self, Self::Stall | Self::Drip(..) | Self::Hang)
    }

    /// Whether it could stall or crash a fragile producer, or disturb other probes.
    pub fn is_risky(self) -> bool {
        match self {
            Self::Variant(_, variant) => {
                !matches!(variant, ResponseVariant::Empty | ResponseVariant::Text) && !variant.is_redirect()
            }
            _ => matches!(self, Self::Stall | Self::Drip(..) | Self::Flood),
        }
    }

    /// Whether it ends the connection without a complete head.
    pub fn drops_connection(self) -> bool {
        matches!(self, Self::Reset | Self::ResetAfterStatus | Self::Close)
    }

    /// Whether it would disturb the other streams of an HTTP/2 connection, by ending it or by using up its window.
    pub fn affects_other_streams(self) -> bool {
        self.drops_connection() || matches!(self, Self::GoAway | Self::Truncate | Self::Flood)
    }

    pub fn keeps_alive(self) -> bool {
        matches!(self, Self::Variant(_, ResponseVariant::KeepAlive))
    }

    /// Returns the longest delay that its `Retry-After` requests.
    pub fn get_retry_after(self) -> Option<Duration> {
        match self {
            Self::RetryAfter(_, seconds) => Some(Duration::from_secs(seconds.into())),
            Self::RetryAtDate(_, seconds) => Some(Duration::from_secs(u64::from(seconds) + 1)),
            _ => None,
        }
    }
}

impl fmt::Display for ScriptedResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(code) => write!(f, "{code}"),
            Self::RetryAfter(code, seconds) => write!(f, "{code}+{seconds}s"),
            Self::RetryAtDate(code, seconds) => write!(f, "{code}+date+{seconds}s"),
            Self::Variant(code, variant) => write!(f, "{code}+{}", variant.get_script_word()),
            Self::Drip(code, delay) => write!(f, "{code}+drip+{}ms", delay.as_millis()),
            Self::Slow(delay) => write!(f, "slow+{}ms", delay.as_millis()),
            fault => {
                f.write_str(SCRIPT_WORDS.iter().find(|(_, response)| response == fault).map_or("", |(word, _)| word))
            }
        }
    }
}

impl FromStr for ScriptedResponse {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase();
        if let Some((_, response)) = SCRIPT_WORDS.iter().find(|(known, _)| *known == word) {
            return Ok(*response);
        }
        let parse_status = |code: &str| match code.trim().parse() {
            Ok(code @ 200..=599) => Ok(code),
            _ => Err(format!(
                "`{}` is not a script word; use a status from 200 to 599, 429+3s, slow+2s, {}",
                text.trim(),
                SCRIPT_WORDS.map(|(word, _)| word).join(", ")
            )),
        };
        let parse_seconds = |delay: &str| {
            let delay = parse_duration(delay)?;
            let whole_seconds = u32::try_from(delay.as_secs()).ok().filter(|_| delay.subsec_nanos() == 0);
            whole_seconds.ok_or_else(|| format!("`{word}`: Retry-After counts whole seconds"))
        };
        match word.split('+').map(str::trim).collect::<Vec<_>>()[..] {
            ["slow", delay] => parse_duration(delay).map(Self::Slow),
            [code, "date", delay] => Ok(Self::RetryAtDate(parse_status(code)?, parse_seconds(delay)?)),
            [code, "drip", delay] => Ok(Self::Drip(parse_status(code)?, parse_duration(delay)?)),
            [code, name] if name.starts_with(char::is_alphabetic) => {
                let (code, variant) = (
                    parse_status(code)?,
                    ResponseVariant::ALL.into_iter().find(|variant| variant.get_script_word() == name),
                );
                variant.map(|variant| Self::Variant(code, variant)).ok_or_else(|| {
                    let known = ResponseVariant::ALL.map(ResponseVariant::get_script_word).join(", ");
                    format!("`{word}`: after a status and +, use a wait such as 3s, date+3s, drip+1s, {known}")
                })
            }
            [code, delay] => Ok(Self::RetryAfter(parse_status(code)?, parse_seconds(delay)?)),
            _ => parse_status(&word).map(Self::Status),
        }
    }
}
