//! Starts, restarts and stops the `[[process]]`es of a target.

use std::ops::Range;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookproof_checks::history::ProcessId;
use reqwest::Url;

use super::address::{self, get_host_and_port};
use super::command::{self, CommandKind};
use super::context::ExecutionContext;
use super::step_output::describe_exit;
use super::{Scope, StepError};
use crate::producer::file::{Process, Section, Spanned};
use crate::producer::os::child_process::{ProcessGroup, Program};
use crate::producer::os::output::{OutputBuffer, TruncationMode};
use crate::producer::{excerpt, lock};
use crate::report::format_count;

const STOP_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// As Kubernetes allows by default.
const TERMINATE_GRACE_PERIOD: Duration = Duration::from_secs(30);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A server that is still starting may accept a connection and never respond.
const READY_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    Kill,
    /// SIGTERM, and SIGKILL if the process has not exited within the grace period.
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopOutcome {
    /// It exited by itself, with all its descendants.
    Exited,
    Killed,
}

/// A process that has ended by itself.
pub struct ExitedProcess {
    pub id: ProcessId,
    /// SIGKILL ended it, which comes from outside: from a user, or from the kernel for lack of memory.
    pub was_killed: bool,
    description: String,
}

/// A process that has been started.
struct RunningProcess {
    /// The process's location in the target file, and its command line.
    title: String,
    output: OutputBuffer,
    /// Its `ready` address was being served by an earlier process of the run when it first started.
    shares_address: bool,
    /// `None` while hookproof has it stopped.
    group: Option<ProcessGroup>,
}

pub struct Processes {
    /// Indexed by [`ProcessId`].
    running: Mutex<Vec<RunningProcess>>,
    /// The error with which a restart failed.
    restart_error: Mutex<Option<StepError>>,
    context: Arc<ExecutionContext>,
}

impl Processes {
    pub fn new(context: Arc<ExecutionContext>) -> Self {
        Self { running: Mutex::default(), restart_error: Mutex::default(), context }
    }

    /// Starts each process in order, and waits until it is ready.
    pub async fn start(&self, scope: &Scope) -> Result<(), String> {
        let processes = &self.context.target.file.process;
        let ready_urls = processes.iter().enumerate().filter_map(|(index, process)| {
            address::get_ready_url(&self.context, process, &self.context.create_process_scope(scope, index))
                .ok()
                .flatten()
        });
        // Checked before anything starts, as an address that is taken later is served by the run itself.
        let mut foreign_urls = address::filter_in_use(&self.context, ready_urls.collect()).await;
        for (index, process) in processes.iter().enumerate() {
            let scope = &self.context.create_process_scope(scope, index);
            let add_location = |error: String| format!("{}: {error}", locate_process(&self.context, process));
            prepare_process(&self.context, process, scope).await.map_err(add_location)?;
            // A `before` command may have stopped the old server.
            foreign_urls = address::filter_in_use(&self.context, foreign_urls).await;
            let shares_address = match address::get_ready_url(&self.context, process, scope).map_err(add_location)? {
                Some(url) if foreign_urls.contains(&url) => {
                    return Err(add_location(format!(
                        "its `ready` address {} was already in use before the run, so another server would be tested \
                         in its place; stop that server or use {{{{port}}}}, or remove `ready` if this process does not listen there",
                        get_host_and_port(&url)
                    )));
                }
                Some(url) => index > 0 && address::is_in_use(&self.context, &url).await,
                None => false,
            };
            self.launch_process(index, shares_address, scope).await?;
        }
        Ok(())
    }

    /// Stops one process and its descendants.
    pub async fn stop_process(&self, ProcessId(index): ProcessId, mode: StopMode) -> StopOutcome {
        let mut group = lock(&self.running).get_mut(index).and_then(|running| running.group.take());
        let (descendants, mut outcome) = (&self.context.descendants, StopOutcome::Killed);
        let tag = descendants.get_process_tag(index);
        if let Some(group) = &mut group {
            if mode == StopMode::Terminate && cfg!(unix) {
                let termination = async {
                    group.terminate().await;
                    // A launcher may exit at once, and leave a server in another process group.
                    descendants.terminate_tagged(tag).await;
                };
                if tokio::time::timeout(TERMINATE_GRACE_PERIOD, termination).await.is_ok() {
                    outcome = StopOutcome::Exited;
                }
            }
            group.kill(STOP_GRACE_PERIOD).await;
        }
        descendants.kill_tagged(tag, STOP_GRACE_PERIOD).await;
        outcome
    }

    /// Starts a process that [`Self::stop_process`] has stopped, with the same files.
    pub async fn restart_process(&self, ProcessId(index): ProcessId, scope: &Scope) -> Result<(), StepError> {
        if let Some(error) = lock(&self.restart_error).clone() {
            return Err(error);
        }
        let shares_address = lock(&self.running).get(index).map(|running| running.shares_address);
        let shares_address =
            shares_address.ok_or_else(|| self.context.create_error("the target has no such [[process]]"))?;
        let restarted = self
            .relaunch_process(index, shares_address, scope)
            .await
            .map_err(|error| self.context.create_error(&error));
        restarted.inspect_err(|error| *lock(&self.restart_error) = Some(error.clone()))
    }

    /// Stops every process with its descendants. Returns an error for each kind of daemon that was left running.
    pub async fn stop(&self) -> Vec<StepError> {
        self.context.orphan_groups.stop(STOP_GRACE_PERIOD).await;
        let groups: Vec<_> = lock(&self.running).iter_mut().rev().filter_map(|running| running.group.take()).collect();
        for mut group in groups {
            group.stop(STOP_GRACE_PERIOD).await;
        }
        stop_daemons(&self.context).await
    }

    /// Starts the process at `index` again, once its `ready` address has been released.
    async fn relaunch_process(&self, index: usize, shares_address: bool, scope: &Scope) -> Result<(), String> {
        let scope = &self.context.create_process_scope(scope, index);
        let process = &self.context.target.file.process[index];
        let add_location = |error: String| format!("{}: {error}", locate_process(&self.context, process));
        if let Some(url) = address::get_ready_url(&self.context, process, scope).map_err(add_location)?
            && !shares_address
            && !address::wait_for_release(&self.context, &url).await
        {
            return Err(add_location(format!(
                "its `ready` address {} is still in use after the process was killed, so another server would be \
                 tested in its place; run the server in the foreground, as a child of this process",
                get_host_and_port(&url)
            )));
        }
        self.launch_process(index, shares_address, scope).await
    }

    async fn launch_process(&self, index: usize, shares_address: bool, scope: &Scope) -> Result<(), String> {
        let process = &self.context.target.file.process[index];
        let add_location = |text: String| format!("{}: {text}", locate_process(&self.context, process));
        let program = command::build_program(&self.context, &process.run, &process.env, process.user.as_deref(), scope)
            .map_err(add_location)?;
        let program = Program { tag: self.context.descendants.get_process_tag(index), ..program };
        let title = add_location(command::format_program(&self.context, &program));
        self.context.log_trace(|| format!("{title} starts"));
        let group = command::start_program(&program, TruncationMode::KeepTail, self.context.supervisor.as_ref())
            .map_err(|error| format!("{title} {error}"))?;
        let output = group.stderr.clone();
        let running =
            RunningProcess { title: title.clone(), output: output.clone(), shares_address, group: Some(group) };
        // A restart does not fail because another process has exited, which may be restarted next.
        let watched = match &mut *lock(&self.running) {
            processes if index < processes.len() => {
                processes[index] = running;
                index..index + 1
            }
            processes => {
                processes.push(running);
                0..index + 1
            }
        };

        let Some(url) = address::get_ready_url(&self.context, process, scope).map_err(add_location)? else {
            return Ok(());
        };
        let mut last_error = "sent no response".to_owned();
        let outcome = self.context.run_with_timeout(async {
            tokio::select! {
                () = wait_until_ready(&self.context, &url, &mut last_error) => Ok(()),
                exit = self.wait_for_exit(watched) => Err(exit),
            }
        });
        outcome.await.unwrap_or_else(|| {
            let output = excerpt::format_tail(&output.to_bytes(), self.context.secrets());
            Err(format!(
                "{title} was not ready after {}: {url} {last_error}; its output: {output}",
                self.context.describe_step_timeout()
            ))
        })
    }

    async fn wait_for_exit(&self, indices: Range<usize>) -> String {
        let describe_exit = || self.find_exit(indices.clone()).map(|exit| exit.description);
        loop {
            let first_description = describe_exit();
            // The final output is read during the sleep, so the description is rebuilt after it.
            tokio::time::sleep(READY_POLL_INTERVAL * 2).await;
            if let Some(exit) = first_description {
                return describe_exit().unwrap_or(exit);
            }
        }
    }

    /// Describes a `[[process]]` that has ended by itself or could not be restarted, if there is one.
    pub fn describe_exit(&self) -> Option<String> {
        let restart_error = lock(&self.restart_error).as_ref().map(ToString::to_string);
        restart_error.or_else(|| Some(self.find_exit(0..usize::MAX)?.description))
    }

    pub fn find_exited_process(&self) -> Option<ExitedProcess> {
        self.find_exit(0..usize::MAX)
    }

    /// Returns the first process among `indices` that has ended by itself.
    fn find_exit(&self, indices: Range<usize>) -> Option<ExitedProcess> {
        lock(&self.running).iter_mut().enumerate().find_map(|(index, running)| {
            let group = running.group.as_mut().filter(|_| indices.contains(&index))?;
            // A launcher may exit with code 0 and leave the server running.
            let status = group.get_leader_status().filter(|status| !status.success() || group.has_ended())?;
            let output = excerpt::format_tail(&running.output.to_bytes(), self.context.secrets());
            let output = if output.is_empty() { "it printed nothing".into() } else { format!("its output: {output}") };
            let description = format!("{} {}; {output}", running.title, describe_exit(status));
            Some(ExitedProcess { id: ProcessId(index), was_killed: is_sigkill(status), description })
        })
    }

    /// Returns the redacted tail of each process's output, one line per process.
    pub fn get_output_tail(&self) -> String {
        let processes = lock(&self.running);
        let tails =
            processes.iter().map(|running| excerpt::format_tail(&running.output.to_bytes(), self.context.secrets()));
        tails.filter(|tail| !tail.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

/// A shell reports the signal of its child as 128 plus the signal's number.
fn is_sigkill(status: ExitStatus) -> bool {
    #[cfg(unix)]
    if std::os::unix::process::ExitStatusExt::signal(&status) == Some(nix::sys::signal::SIGKILL as i32) {
        return true;
    }
    status.code() == Some(137)
}

fn locate_process(context: &ExecutionContext, process: &Spanned<Process>) -> String {
    context.target.format_location(Section::Process, process.span().start)
}

async fn prepare_process(context: &ExecutionContext, process: &Process, scope: &Scope) -> Result<(), String> {
    let user = process.user.as_deref();
    for (name, content) in &process.files {
        let content = context.create_renderer(scope).render_field("", content)?;
        let result = context.workspace.write_file(name, &content, context.workspace.get_account(user));
        result.map_err(|error| format!("cannot write {name}: {error}"))?;
    }
    for run in &process.before {
        let program = command::build_program(context, run, &process.env, user, scope)?;
        let format_error = |reason: String| format!("{} {reason}", command::format_program(context, &program));
        let output = command::run_program(context, &program, CommandKind::Ordinary)
            .await
            .map_err(|error| format_error(error.to_string()))?;
        if output.get_status_code() != Some(0) {
            return Err(format_error(output.describe(context.secrets())));
        }
    }
    Ok(())
}

async fn wait_until_ready(context: &ExecutionContext, url: &Url, last_error: &mut String) {
    loop {
        match tokio::time::timeout(READY_PROBE_TIMEOUT, address::probe_readiness(context, url)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => *last_error = error,
            Err(_) => *last_error = "sent no response".to_owned(),
        }
        tokio::time::sleep(READY_POLL_INTERVAL).await;
    }
}

/// Reports the processes that had left their process group: those that were stopped, and those that could not be.
async fn stop_daemons(context: &ExecutionContext) -> Vec<StepError> {
    let daemons = context.descendants.stop_daemons(STOP_GRACE_PERIOD).await;
    let describe = |(has_ended, outcome): (bool, &str)| {
        let names: Vec<_> =
            daemons.iter().filter(|(_, ended)| *ended == has_ended).map(|(daemon, _)| daemon.to_string()).collect();
        let count = format_count(names.len(), "daemon");
        (!names.is_empty()).then(|| {
            context.create_error(&format!(
                "the target left {count} running, which hookproof {outcome}: {}",
                names.join(", ")
            ))
        })
    };
    [(true, "stopped"), (false, "could not stop")].into_iter().filter_map(describe).collect()
}
