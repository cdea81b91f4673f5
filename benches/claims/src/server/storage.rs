//! Chooses where a temporary database is stored.
//!
//! On an in-memory file system a commit syncs nothing, which changes the timings.

use std::io;
use std::path::Path;

use tempfile::{Builder, TempDir};

/// On disk even where `/tmp` is not.
const PERSISTENT_TEMP_DIRECTORY: &str = "/var/tmp";

/// An explicit `TMPDIR` is obeyed, and the report says so if that is in memory.
pub fn create_data_directory(builder: &Builder) -> io::Result<TempDir> {
    let default = std::env::temp_dir();
    let fallback = std::env::var_os("TMPDIR").is_none().then_some(Path::new(PERSISTENT_TEMP_DIRECTORY));
    create_on_disk(builder, &default, fallback)
}

fn create_on_disk(builder: &Builder, default: &Path, fallback: Option<&Path>) -> io::Result<TempDir> {
    let on_disk = fallback.filter(|fallback| is_memory_backed(default) && !is_memory_backed(fallback));
    on_disk.and_then(|fallback| builder.tempdir_in(fallback).ok()).map_or_else(|| builder.tempdir_in(default), Ok)
}

#[cfg(target_os = "linux")]
pub fn is_memory_backed(directory: &Path) -> bool {
    use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
    const RAMFS_MAGIC: FsType = FsType(0x8584_58f6_u32 as _);
    statfs(directory).is_ok_and(|status| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&status.filesystem_type()))
}

#[cfg(not(target_os = "linux"))]
pub fn is_memory_backed(_directory: &Path) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_directory_on_disk_is_preferred_to_tmpfs() {
        let (tmpfs, disk) = (Path::new("/dev/shm"), Path::new(PERSISTENT_TEMP_DIRECTORY));
        assert!(is_memory_backed(tmpfs));
        let expected = if is_memory_backed(disk) { tmpfs } else { disk };
        for (fallback, expected) in [(Some(disk), expected), (Some(Path::new("/absent")), tmpfs), (None, tmpfs)] {
            assert_eq!(create_on_disk(&Builder::new(), tmpfs, fallback).unwrap().path().parent(), Some(expected));
        }
    }
}
