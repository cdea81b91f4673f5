//! The accuracy of a warped clock, and why the warp was disabled.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::seconds;

/// In a warped run, every other time in the history is the producer's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WarpStatus {
    /// How long the run really took.
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub real_time: Duration,
    /// The largest fraction by which a measured retry interval may be too long.
    pub error: f64,
    /// Why the warp was disabled. The clock made no jump afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "doubt")]
    pub failure: Option<WarpFailure>,
}

/// Why the producer may not follow the warped clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WarpFailure {
    /// It connected to this address, where nothing supervised listens.
    Peer(String),
    /// Deliveries come from a process that is not supervised.
    Sender,
    /// It made this call, whose timer can't be moved.
    Timer(String),
    /// One of its processes can't be given the warped time, for this reason.
    Process(String),
    NeverIdle,
    /// A retry did not follow the clock in calibration.
    RealTime,
    /// It read this clock, which the warp does not move.
    Clock(String),
    /// In calibration, the interval before a retry changed with the clock's offset.
    Offset,
}

impl WarpFailure {
    pub fn get_hint(&self) -> &'static str {
        match self {
            Self::Peer(_) => "Start that server as a `[[process]]` too, so that it shares the clock, or drop `--warp`.",
            Self::Sender => "Start the program that sends the webhooks as a `[[process]]`, or drop `--warp`.",
            Self::NeverIdle => "Have the producer sleep between polls, or drop `--warp`.",
            Self::Timer(_) | Self::Process(_) | Self::RealTime | Self::Clock(_) | Self::Offset => {
                "Drop `--warp`, and test the producer with a shorter schedule."
            }
        }
    }
}

impl fmt::Display for WarpFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peer(address) => write!(f, "the producer connects to {address}, which is not supervised"),
            Self::Sender => f.write_str("the deliveries come from a process that is not supervised"),
            Self::Timer(call) => write!(f, "the producer waits with {call}, which follows real time"),
            Self::Process(error) => write!(f, "a process could not be supervised: {error}"),
            Self::NeverIdle => f.write_str("the producer is never idle, as happens when it busy-waits"),
            Self::RealTime => f.write_str("the producer's retries follow real time"),
            Self::Clock(name) => write!(f, "the producer reads {name}, which follows real time"),
            Self::Offset => f.write_str("the producer's retries also depend on a clock that the warp does not move"),
        }
    }
}
