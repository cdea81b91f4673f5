//! The processes and temporary directory of a run, which are cleaned up when it ends.

pub mod child_process;
pub mod descendants;
#[cfg(unix)]
mod limits;
pub mod output;
#[cfg(unix)]
mod unix_process_group;
pub mod workspace;
