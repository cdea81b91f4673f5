//! The files that a command reads, which no output may replace.

use std::path::{Path, PathBuf};

use super::destination::resolve_path;

#[derive(Clone, Debug)]
pub struct Input {
    /// What the file is to the command, such as "the target file".
    pub role: &'static str,
    pub path: PathBuf,
}

impl Input {
    pub fn new(role: &'static str, path: impl Into<PathBuf>) -> Self {
        Self { role, path: path.into() }
    }
}

/// Whether two paths resolve to one directory entry, which need not exist yet.
pub fn is_same_path(first: &Path, second: &Path) -> bool {
    resolve_path(first).is_ok_and(|first| resolve_path(second).is_ok_and(|second| first == second))
}

/// As [`is_same_path`], and also true for two hard links to one file.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    // Comparing opens both, which would block on a pipe.
    let are_regular_files = first.is_file() && second.is_file();
    is_same_path(first, second) || (are_regular_files && same_file::is_same_file(first, second).unwrap_or(false))
}
