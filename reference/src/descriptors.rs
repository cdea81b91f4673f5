//! Working within the process's limit on open file descriptors.

use std::error::Error;
use std::io;
use std::iter::successors;

/// For the standard streams, the runtime, the listener and the database.
const RESERVED_DESCRIPTOR_COUNT: usize = 32;

/// Returns the connection limit for attempts. The same number is left for API clients and name lookups.
pub fn get_connection_limit() -> usize {
    (get_soft_limit().saturating_sub(RESERVED_DESCRIPTOR_COUNT) / 2).max(1)
}

/// Whether a connection failed because no descriptor was free.
pub fn is_exhausted(error: &(dyn Error + 'static)) -> bool {
    let chain = successors(Some(error), |&error| error.source());
    chain.filter_map(|error| error.downcast_ref::<io::Error>()).any(is_limit_error)
        // A failed name lookup may carry no errno.
        || io::pipe().is_err_and(|error| is_limit_error(&error))
}

#[cfg(unix)]
fn get_soft_limit() -> usize {
    use nix::sys::resource::{Resource, getrlimit};
    getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn get_soft_limit() -> usize {
    usize::MAX
}

#[cfg(unix)]
fn is_limit_error(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(nix::libc::EMFILE | nix::libc::ENFILE))
}

#[cfg(not(unix))]
fn is_limit_error(error: &io::Error) -> bool {
    const WSAEMFILE: i32 = 10024;
    error.raw_os_error() == Some(WSAEMFILE)
}
