//! The parts of the `hookproof` command. This library exists for its tests and benchmarks, and has no stable API.

pub mod cli;
pub mod clock;
pub mod conform;
mod event_key;
pub mod input;
pub mod listen;
mod open_files;
#[cfg(target_os = "linux")]
mod proc_info;
pub mod producer;
pub mod progress;
pub mod proxy;
pub mod receiver;
pub mod report;
pub mod scheduler;
pub mod session;
mod single_line;
pub mod soak;
pub mod warp;
