//! The scenarios, history and checks with which hookproof tests a webhook sender.
//!
//! Everything here is pure: no sockets, no clock, no runtime. A [`Check`] reads a [`history::History`], and returns its
//! unmet [`Requirement`]s and a [`Verdict`].

mod check;
mod confirmation;
mod context;
mod core;
mod duplicates;
mod durability_checks;
#[cfg(test)]
mod error_rates;
pub mod history;
mod http_checks;
pub mod manual;
mod merge_verdicts;
mod panic_guard;
pub mod policy;
pub mod redact;
pub mod registry;
pub mod request;
mod retry_sequence;
pub mod scenario;
mod setting;
mod signing;
mod statistics;
pub mod suggestion;
mod termination;
#[cfg(test)]
mod testing;
pub mod time;
mod verdict;
mod workflow_checks;

pub use check::Check;
pub use context::Requirement;
pub use setting::Setting;
pub use termination::{TerminationEvidence, confirm_termination_under_load};
pub use verdict::{Inconclusive, Outcome, Verdict};
