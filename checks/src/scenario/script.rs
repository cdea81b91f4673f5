//! The sequence of responses to one event's attempts.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ScriptedResponse;

/// The responses to the first, second and later attempts of an event. The last one repeats.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Script {
    faults: Vec<ScriptedResponse>,
    last: ScriptedResponse,
}

impl Script {
    /// Sends `response` to every attempt.
    pub fn repeat(response: ScriptedResponse) -> Self {
        Self { faults: Vec::new(), last: response }
    }

    /// Sends `faults`, then 200.
    pub fn with_faults(faults: impl Into<Vec<ScriptedResponse>>) -> Self {
        Self { faults: faults.into(), last: ScriptedResponse::OK }
    }

    /// Returns the response to the attempt at the zero-based `attempt_index`.
    pub fn get_response(&self, attempt_index: usize) -> ScriptedResponse {
        self.faults.get(attempt_index).copied().unwrap_or(self.last)
    }

    pub fn iter_responses(&self) -> impl Iterator<Item = ScriptedResponse> {
        self.faults.iter().copied().chain([self.last])
    }

    /// Whether it could stall or crash a fragile producer, or disturb other probes.
    pub fn is_risky(&self) -> bool {
        self.iter_responses().any(ScriptedResponse::is_risky)
    }

    /// Whether the last response, which repeats, is a failure.
    pub fn is_endless(&self) -> bool {
        !self.last.is_success()
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.iter().try_for_each(|response| write!(f, "{response},"))?;
        write!(f, "{}", self.last)
    }
}

impl FromStr for Script {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.split(',').filter(|word| !word.trim().is_empty());
        let mut faults = words.map(str::parse).collect::<Result<Vec<ScriptedResponse>, _>>()?;
        let last = faults.pop().ok_or("a script needs at least one word, such as 500,reset,200")?;
        Ok(Self { faults, last })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_round_trips_through_text() {
        let text = "500,429+3s,reset,reset-after-status,close,truncate,stall,hang,slow+250ms,200";
        assert_eq!(text.parse::<Script>().unwrap().to_string(), text);
        let variants =
            crate::scenario::ResponseVariant::ALL.map(|variant| format!("500+{}", variant.get_script_word())).join(",");
        let text = format!("{variants},503+date+3s,200+drip+250ms,flood");
        assert_eq!(text.parse::<Script>().unwrap().to_string(), text);
    }

    #[test]
    fn the_last_word_repeats() {
        let script: Script = " 500, RESET ".parse().unwrap();
        assert_eq!(
            [0, 1, 9].map(|index| script.get_response(index)),
            [ScriptedResponse::Status(500), ScriptedResponse::Reset, ScriptedResponse::Reset]
        );
    }

    #[test]
    fn invalid_scripts_are_rejected() {
        for text in ["", "99", "600", "rest", "429+soon", "429+1.5s", "429+date", "200+drip+often", "200+nul+nul"] {
            assert!(text.parse::<Script>().is_err(), "{text}");
        }
    }
}
