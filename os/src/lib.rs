//! The operating system resources that both a producer's processes and a temporary database server need.

mod port;
mod watchdog;

pub use port::ReservedPort;
pub use watchdog::{CleanupGuard, StopSignal};
