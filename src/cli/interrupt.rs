//! Handles SIGINT, SIGTERM and SIGHUP.

use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use crate::progress::Progress;
use crate::report::Outputs;

/// A terminal and a wrapper such as `cargo run` or `timeout` may each forward the same signal.
const SIGNAL_DEBOUNCE: Duration = Duration::from_millis(300);
const SHUTDOWN_MESSAGE_DELAY: Duration = Duration::from_secs(1);
/// A service manager or `timeout` sends one signal, and then only waits.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(120);
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Interrupt {
    /// Cancelled by the first signal, to start a graceful shutdown.
    pub shutdown: CancellationToken,
    /// Cancelled by the second signal, or after [`SHUTDOWN_TIMEOUT`].
    pub abort: CancellationToken,
}

impl Interrupt {
    /// Handles signals on a dedicated thread, because the command's thread may be blocked on a pipe.
    /// If the command has not exited after [`ABORT_TIMEOUT`], that thread reports the abort to `outputs`.
    pub fn install_handler(outputs: Option<Outputs>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let signals = runtime.block_on(async { Signals::listen() })?;
        let interrupt = Self::default();
        let handler = interrupt.clone().handle_signals(signals, outputs);
        std::thread::Builder::new().spawn(move || runtime.block_on(handler))?;
        Ok(interrupt)
    }

    async fn handle_signals(self, mut signals: Signals, outputs: Option<Outputs>) {
        signals.next().await;
        self.shutdown.cancel();
        let _ = timeout(SIGNAL_DEBOUNCE, async {
            loop {
                signals.next().await;
            }
        })
        .await;
        if timeout(SHUTDOWN_MESSAGE_DELAY, signals.next()).await.is_err() {
            // Writing to stderr may block.
            tokio::task::spawn_blocking(|| {
                let progress = Progress::new("interrupted");
                progress.finish();
                progress.log("shutting down; interrupt again to abort");
            });
            let _ = timeout(SHUTDOWN_TIMEOUT, signals.next()).await;
        }
        self.abort.cancel();
        sleep(ABORT_TIMEOUT).await;
        if let Some(outputs) = outputs {
            // Writing may block on the same pipe as the command.
            let write_task = tokio::task::spawn_blocking(move || CliError::aborted().write_to_ci(&outputs));
            let _ = timeout(ABORT_TIMEOUT, write_task).await;
        }
        // The watchdog cleans up the command's processes and directories.
        std::process::exit(Exit::Interrupted as i32);
    }
}

#[cfg(unix)]
struct Signals(Vec<tokio::signal::unix::Signal>);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Whether SIGHUP is ignored. Without `/proc`, this is inferred from stderr not being a terminal, as under `nohup`.
#[cfg(unix)]
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or_else(|| !io::IsTerminal::is_terminal(&io::stderr()), |signals| signals & 1 == 1)
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
