//! The request to start a program on the supervisor thread, and its result.

use std::io;
use std::process::{ChildStderr, ChildStdout, Command, ExitStatus};
use std::sync::mpsc;

use tokio::sync::watch;

#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), allow(dead_code, reason = "no supervisor reads it"))]
pub struct SpawnRequest {
    pub command: Command,
    pub result_sender: mpsc::Sender<io::Result<TracedChild>>,
}

/// A program that runs on the warped clock.
pub struct TracedChild {
    pub id: u32,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    /// The exit status. Only the supervisor may call `waitpid` on the child, or the tracer would miss its ptrace stops.
    pub exit: watch::Receiver<Option<ExitStatus>>,
}
