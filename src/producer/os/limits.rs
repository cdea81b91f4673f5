//! The resource limits that a target's program starts with.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::descendants::Tag;

/// Restores the original limit on open files for `command`, and on Linux sets its `tag`.
#[allow(unsafe_code, reason = "only `pre_exec` can set a limit before the program runs")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn set_limits(command: &mut Command, tag: Tag) {
    let soft_limits = [
        crate::open_files::get_original_limit().map(|limit| (Resource::RLIMIT_NOFILE, limit)),
        #[cfg(target_os = "linux")]
        Some((Resource::RLIMIT_LOCKS, tag.0 as nix::sys::resource::rlim_t)),
    ];
    let apply = move || {
        for (resource, soft_limit) in soft_limits.into_iter().flatten() {
            // A sandbox may not support a limit, so errors are ignored.
            getrlimit(resource).and_then(|(_, hard_limit)| setrlimit(resource, soft_limit, hard_limit)).ok();
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `apply` only makes system calls. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(apply) };
}
