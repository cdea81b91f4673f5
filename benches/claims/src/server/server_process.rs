//! A temporary directory, and the one child process at a time that runs in it. Neither outlives hookproof.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use hookproof_os::{CleanupGuard, ReservedPort, StopSignal};
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tempfile::TempDir;
use tokio::sync::watch;

use super::storage::create_data_directory;

const LOG_FILE: &str = "log";
const MAX_DISPLAYED_LOG_LINES: usize = 8;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Spawns a command in place of the standard library, and reaps it. Returns its process id and its exit status.
pub type Spawner<'a> = dyn Fn(Command) -> io::Result<(u32, watch::Receiver<Option<ExitStatus>>)> + Sync + 'a;

/// The field order is the required drop order.
pub struct ServerProcess {
    child: Option<ChildGuard>,
    exit_status: Option<ExitStatus>,
    log: File,
    directory: TempDir,
    _cleanup_guard: Option<CleanupGuard>,
    port: ReservedPort,
    #[cfg(unix)]
    user: Option<nix::unistd::User>,
}

impl ServerProcess {
    pub fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = create_data_directory(builder.prefix("hookproof-"))?;
        Ok(Self {
            child: None,
            exit_status: None,
            _cleanup_guard: CleanupGuard::for_directory(directory.path()),
            port: ReservedPort::reserve()?,
            log: File::options().create_new(true).append(true).open(directory.path().join(LOG_FILE))?,
            directory,
            #[cfg(unix)]
            user: None,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// If hookproof runs as root, makes `nobody` the owner of the directory and of all later processes.
    pub fn drop_privileges(&mut self) -> io::Result<()> {
        #[cfg(unix)]
        if nix::unistd::geteuid().is_root() {
            let user = nix::unistd::User::from_name("nobody")?
                .ok_or_else(|| io::Error::other("the server cannot run as root, and there is no user `nobody`"))?;
            for entry in std::fs::read_dir(self.path())? {
                nix::unistd::chown(&entry?.path(), Some(user.uid), Some(user.gid))?;
            }
            nix::unistd::chown(self.path(), Some(user.uid), Some(user.gid))?;
            self.user = Some(user);
        }
        Ok(())
    }

    /// Stops any earlier process, truncates the log, and spawns `command`.
    pub fn spawn(
        &mut self,
        mut command: Command,
        stop_signal: StopSignal,
        spawner: Option<&Spawner<'_>>,
    ) -> io::Result<()> {
        (self.child, self.exit_status) = (None, None);
        // Some systems cannot truncate a file that is open for appending; the old lines then remain.
        self.log.set_len(0).ok();
        command.current_dir(self.path()).stdin(Stdio::null());
        command.stdout(self.log.try_clone()?).stderr(self.log.try_clone()?);
        #[cfg(unix)]
        {
            use std::os::unix::process::CommandExt;
            // In its own process group, the server does not receive the terminal's SIGINT, and runs until cleanup is done.
            command.process_group(0);
            if let Some(user) = &self.user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
        }
        let program = Path::new(command.get_program()).display().to_string();
        let child = Child::spawn(command, spawner)
            .map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
        let cleanup_guard = child.get_id().map(|group| CleanupGuard::for_group(group, stop_signal));
        self.child = Some(ChildGuard { child, stop_signal, _cleanup_guard: cleanup_guard });
        Ok(())
    }

    /// Returns the exit status if the process has exited.
    pub fn poll_exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        if let Some(status) = self.child.as_mut().map_or(Ok(None), |guard| guard.child.try_wait())? {
            (self.child, self.exit_status) = (None, Some(status));
        }
        Ok(self.exit_status)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(std::fs::read(self.path().join(LOG_FILE)).unwrap_or_default())
    }

    /// An error with `message`, followed by an excerpt of the log.
    pub fn build_error(&self, message: &str) -> io::Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        // A fatal error may be followed by many lines of shutdown output or advice.
        let first_error = lines.iter().position(|line| line.contains("[ERROR]"));
        let start_index = first_error.unwrap_or(lines.len().saturating_sub(MAX_DISPLAYED_LOG_LINES));
        let excerpt = lines[start_index..].iter().take(MAX_DISPLAYED_LOG_LINES);
        io::Error::other(excerpt.fold(message.to_owned(), |text, line| text + "\n  " + line))
    }
}

enum Child {
    Owned(Box<dyn ChildWrapper>),
    /// Started by a [`Spawner`].
    Delegated {
        id: u32,
        exit: watch::Receiver<Option<ExitStatus>>,
    },
}

impl Child {
    fn spawn(command: Command, spawner: Option<&Spawner<'_>>) -> io::Result<Self> {
        if let Some(spawn) = spawner {
            return spawn(command).map(|(id, exit)| Self::Delegated { id, exit });
        }
        let mut command = CommandWrap::from(tokio::process::Command::from(command));
        command.wrap(KillOnDrop);
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        command.spawn().map(Self::Owned)
    }

    /// `None` once the process has been reaped, as its id may then be reused.
    fn get_id(&self) -> Option<u32> {
        match self {
            Self::Owned(child) => child.id(),
            Self::Delegated { id, exit } => exit.borrow().is_none().then_some(*id),
        }
    }

    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        match self {
            Self::Owned(child) => child.try_wait(),
            Self::Delegated { exit, .. } => {
                let (has_spawner_ended, status) = (exit.has_changed().is_err(), *exit.borrow());
                if status.is_none() && has_spawner_ended {
                    Err(io::Error::other("the server's supervisor has ended"))
                } else {
                    Ok(status)
                }
            }
        }
    }
}

struct ChildGuard {
    child: Child,
    #[cfg_attr(not(unix), expect(dead_code))]
    stop_signal: StopSignal,
    _cleanup_guard: Option<CleanupGuard>,
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.child.get_id() {
            use nix::sys::signal::{SIGKILL, SIGQUIT, killpg};
            let signal = match self.stop_signal {
                StopSignal::Kill => SIGKILL,
                StopSignal::Quit => SIGQUIT,
            };
            killpg(nix::unistd::Pid::from_raw(group.cast_signed()), signal).ok();
        }
        #[cfg(not(unix))]
        if let Child::Owned(child) = &mut self.child {
            child.start_kill().ok();
        }
        // The directory cannot be removed while the process still writes to it.
        let deadline = Instant::now() + STOP_TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
