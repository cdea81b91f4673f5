//! Spawns each program in its own process group, and terminates the whole group.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::descendants::Tag;
use super::output::{OutputBuffer, TruncationMode};
#[cfg(unix)]
use super::unix_process_group::UnixProcessGroup;
use super::workspace::Account;
use crate::warp::{Supervisor, TracedChild};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A rendered command.
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub working_directory: PathBuf,
    pub account: Option<Account>,
    #[cfg_attr(not(unix), allow(dead_code, reason = "a job object already holds every descendant"))]
    pub tag: Tag,
    /// Argument values that hookproof generated, which are not redacted.
    pub public_values: Vec<String>,
}

/// Spawns `program`. If `stdout_truncation` is `KeepTail`, stdout and stderr share one buffer.
pub fn spawn(
    program: &Program,
    stdout_truncation: TruncationMode,
    supervisor: Option<&Supervisor>,
) -> io::Result<ProcessGroup> {
    let mut command = Command::new(&program.path);
    command.args(&program.args).envs(program.env.iter().cloned()).current_dir(&program.working_directory);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    #[cfg(unix)]
    {
        use std::os::unix::process::CommandExt;
        command.process_group(0);
        super::limits::set_limits(&mut command, program.tag);
        if let Some(account) = &program.account {
            command.uid(account.uid).gid(account.gid);
        }
    }
    #[cfg_attr(not(unix), allow(unused_variables))]
    let (id, pipes, leader) = match supervisor {
        Some(supervisor) => {
            let TracedChild { id, stdout, stderr, exit } = supervisor.spawn(command)?;
            let pipes =
                (stdout.map(ChildStdout::from_std).transpose()?, stderr.map(ChildStderr::from_std).transpose()?);
            (Some(id), pipes, Leader::Supervised(exit))
        }
        None => {
            let mut command = CommandWrap::from(tokio::process::Command::from(command));
            command.wrap(KillOnDrop);
            #[cfg(windows)]
            command.wrap(process_wrap::tokio::JobObject);
            let mut child = command.spawn()?;
            (child.id(), (child.stdout().take(), child.stderr().take()), Leader::Child(child))
        }
    };

    let stderr = OutputBuffer::default();
    let stdout = match stdout_truncation {
        TruncationMode::KeepHead => OutputBuffer::default(),
        TruncationMode::KeepTail => stderr.clone(),
    };
    let mut reader_tasks = Vec::from_iter(pipes.0.map(|stream| stdout.spawn_reader(stream, stdout_truncation)));
    reader_tasks.extend(pipes.1.map(|stream| stderr.spawn_reader(stream, TruncationMode::KeepTail)));
    Ok(ProcessGroup {
        #[cfg(unix)]
        members: id.map(UnixProcessGroup::new),
        leader,
        stdout,
        stderr,
        reader_tasks,
    })
}

enum Leader {
    Child(Box<dyn ChildWrapper>),
    Supervised(watch::Receiver<Option<ExitStatus>>),
}

/// A program and its descendants. Dropping it kills them all.
pub struct ProcessGroup {
    /// `None` once every member has exited, because the group id may then be reused.
    #[cfg(unix)]
    members: Option<UnixProcessGroup>,
    leader: Leader,
    pub stdout: OutputBuffer,
    pub stderr: OutputBuffer,
    reader_tasks: Vec<JoinHandle<()>>,
}

impl ProcessGroup {
    /// Waits for the group leader to exit.
    pub async fn wait_for_leader(&mut self) -> io::Result<ExitStatus> {
        match &mut self.leader {
            Leader::Child(child) => child.wait().await,
            Leader::Supervised(exit) => {
                let status = exit.wait_for(Option::is_some).await.ok().and_then(|status| *status);
                status.ok_or_else(|| io::Error::other("the supervisor has ended"))
            }
        }
    }

    pub fn get_leader_status(&mut self) -> Option<ExitStatus> {
        match &mut self.leader {
            Leader::Child(child) => child.try_wait().ok().flatten(),
            Leader::Supervised(exit) => *exit.borrow(),
        }
    }

    /// Whether the program and all its descendants have ended.
    pub fn has_ended(&mut self) -> bool {
        if self.get_leader_status().is_none() {
            return false;
        }
        #[cfg(unix)]
        {
            self.members.take_if(|members| !members.has_live_process());
            self.members.is_none()
        }
        #[cfg(not(unix))]
        true
    }

    pub async fn wait_until_ended(&mut self) {
        while self.wait_for_leader().await.is_ok() && !self.has_ended() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits for the remaining output, with a short timeout because a descendant may keep the pipes open.
    pub async fn flush(&mut self) {
        let timeout = Duration::from_millis(if self.has_ended() { 2_000 } else { 200 });
        tokio::time::timeout(timeout, futures_util::future::join_all(self.reader_tasks.drain(..))).await.ok();
    }

    /// Sends SIGTERM, and kills the group if it has not exited within `grace_period`.
    pub async fn stop(&mut self, grace_period: Duration) {
        tokio::time::timeout(grace_period, self.terminate()).await.ok();
        self.kill(grace_period).await;
    }

    /// Sends SIGTERM, and waits for the group to exit. It does nothing on a system without signals.
    pub async fn terminate(&mut self) {
        #[cfg(unix)]
        {
            self.members.iter().for_each(|members| members.send_signal(nix::sys::signal::SIGTERM));
            self.wait_until_ended().await;
        }
    }

    /// Kills the group, and waits up to `timeout` for it to exit.
    pub async fn kill(&mut self, timeout: Duration) {
        #[cfg(unix)]
        self.members.iter().for_each(|members| members.send_signal(nix::sys::signal::SIGKILL));
        #[cfg(not(unix))]
        if let Leader::Child(child) = &mut self.leader {
            child.start_kill().ok();
        }
        tokio::time::timeout(timeout, self.wait_until_ended()).await.ok();
    }
}
