//! Starts a program under the tracer.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::BpfProgram;

use super::sys;

/// With `EXITKILL`, the kernel kills every tracee when the tracer exits for any reason.
const PTRACE_OPTIONS: Options = Options::PTRACE_O_TRACESECCOMP
    .union(Options::PTRACE_O_TRACECLONE)
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACESYSGOOD)
    .union(Options::PTRACE_O_EXITKILL);

/// The program runs no instruction until the tracer has handled its next stops.
pub fn spawn_stopped(mut command: Command, filter: Arc<BpfProgram>) -> io::Result<(Pid, Child)> {
    // SAFETY: between fork and exec this only makes system calls. It takes no lock and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            nix::sys::prctl::set_timerslack(50_000)?;
            ptrace::traceme()?;
            seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
        })
    };
    let mut child = command.spawn()?;
    let id = Pid::from_raw(child.id().cast_signed());
    match seize_child(id) {
        Ok(()) => Ok((id, child)),
        Err(error) => child.kill().and(Err(error.into())),
    }
}

/// `PTRACE_INTERRUPT` requires `PTRACE_SEIZE`, which a child cannot request. So detach it with `SIGSTOP`, then seize
/// it.
fn seize_child(id: Pid) -> nix::Result<()> {
    sys::wait_for_tracee(Some(id), 0);
    ptrace::detach(id, Signal::SIGSTOP)?;
    sys::wait_for_tracee(Some(id), libc::WUNTRACED);
    ptrace::seize(id, PTRACE_OPTIONS)?;
    kill(id, Signal::SIGCONT)
}
