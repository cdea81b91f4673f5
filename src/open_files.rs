//! The limit on open files, whose usual 256 or 1,024 is less than a run may need.

#[cfg(unix)]
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};

/// The soft limit that hookproof was started with, once [`raise_limit`] has read it.
#[cfg(unix)]
static ORIGINAL_LIMIT: std::sync::OnceLock<rlim_t> = std::sync::OnceLock::new();

/// Raises the soft limit for `count` more files, up to the hard limit. Failure is reported later, as `EMFILE`.
#[cfg(unix)]
pub fn raise_limit(count: usize) {
    const OTHER_FILES: usize = 1024;
    let requested = (count + OTHER_FILES) as rlim_t;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        ORIGINAL_LIMIT.get_or_init(|| soft);
        let _ = setrlimit(Resource::RLIMIT_NOFILE, requested.min(hard).max(soft), hard);
    }
}

#[cfg(not(unix))]
pub fn raise_limit(_count: usize) {}

/// The user's own soft limit, if [`raise_limit`] may have changed it.
#[cfg(unix)]
pub fn get_original_limit() -> Option<rlim_t> {
    ORIGINAL_LIMIT.get().copied()
}
