//! Deliberate bugs, each of which fails one check. Do not use this module as an example.
//!
//! The engine computes the correct value first, then passes it through one of the hooks. To add a defect, add a variant
//! to `set::Defect` and a branch to the hook that it affects.

mod client;
mod config;
mod queue;
mod request;
mod response;
mod set;
mod store;
mod subscription;

pub use set::Defects;
