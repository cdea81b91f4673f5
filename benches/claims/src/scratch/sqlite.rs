//! SQLite: scratch files in a directory beside the user's file, of which only the header is read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tempfile::TempDir;

use super::orphans::describe_removal;
use super::{TRACKED_PREFIX, generate_name, is_generated_name};
use crate::db::{Address, Database, DbError};
use crate::server::is_memory_backed;

/// Locked for as long as the directory's run is alive.
const LOCK_FILE: &str = "lock";
const HEADER_MAGIC: &[u8] = b"SQLite format 3\0";
/// The header's "write version" byte is 2 in WAL mode, which is the only journal mode that a file stores.
const WRITE_VERSION_OFFSET: usize = 18;

pub struct ScratchDirectory {
    template: Database,
    options: SqliteConnectOptions,
    database_count: AtomicUsize,
    // Declared before `directory`, as Windows cannot delete an open file.
    lock: File,
    directory: TempDir,
}

impl ScratchDirectory {
    /// Also returns a notice for each directory that a killed run left.
    pub fn create(database: &Database) -> Result<(Self, Vec<String>), DbError> {
        let Address::Sqlite(options) = database.address() else {
            return Err(DbError::new_server_error(format!("{database} is no SQLite database")));
        };
        Self::create_beside(database, options).map_err(|error| {
            DbError::new_server_error(format!("could not create a scratch file beside {database}: {error}"))
        })
    }

    fn create_beside(database: &Database, options: &SqliteConnectOptions) -> io::Result<(Self, Vec<String>)> {
        let path = options.get_filename();
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut options = options.clone().read_only(false).immutable(false);
        if is_in_wal_mode(&path)? {
            options = options.journal_mode(SqliteJournalMode::Wal);
        }
        let parent = path.parent().unwrap_or(&path);
        let notices = remove_abandoned_directories(parent);
        let directory =
            tempfile::Builder::new().prefix(&generate_name(TRACKED_PREFIX)).rand_bytes(0).tempdir_in(parent)?;
        // Renamed once it is locked, so that a concurrent run never finds it unlocked.
        let lock = tempfile::NamedTempFile::new_in(&directory)?;
        lock.as_file().lock()?;
        let lock = lock.persist(directory.path().join(LOCK_FILE))?;
        let template = database.clone().with_memory_backing(is_memory_backed(parent));
        Ok((Self { template, options, database_count: AtomicUsize::new(0), lock, directory }, notices))
    }

    /// Always a new path, because a connection that closes late deletes the write-ahead log at its own.
    pub fn allocate_database(&self) -> Database {
        let file_name = format!("{}.db", self.database_count.fetch_add(1, Ordering::Relaxed));
        self.template
            .with_address(Address::Sqlite(self.options.clone().filename(self.directory.path().join(file_name))))
    }

    /// Frees the disk space of finished fixtures. `remove` reports a file that cannot be deleted.
    pub fn delete_databases(&self) {
        for path in list_entries(self.directory.path()).filter(|path| !path.ends_with(LOCK_FILE)) {
            let _ = fs::remove_file(path);
        }
    }

    pub fn remove(self) -> Result<(), String> {
        drop(self.lock);
        let path = self.directory.path().to_owned();
        match self.directory.close() {
            Err(error) if path.exists() => Err(format!("could not remove the directory {}: {error}", path.display())),
            _ => Ok(()),
        }
    }
}

fn is_in_wal_mode(path: &Path) -> io::Result<bool> {
    let mut header = Vec::new();
    match File::open(path) {
        Ok(file) => file.take(WRITE_VERSION_OFFSET as u64 + 1).read_to_end(&mut header)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        Err(error) => return Err(error),
    };
    if !header.is_empty() && !header.starts_with(HEADER_MAGIC) {
        return Err(io::Error::other("the file is not a SQLite database"));
    }
    Ok(header.get(WRITE_VERSION_OFFSET) == Some(&2))
}

fn remove_abandoned_directories(parent: &Path) -> Vec<String> {
    let is_scratch = |path: &PathBuf| {
        path.file_name().is_some_and(|name| is_generated_name(&name.to_string_lossy(), TRACKED_PREFIX))
    };
    let is_abandoned = |path: &PathBuf| File::open(path.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok());
    let remove = |path: PathBuf| {
        let description = format!("the directory {}", path.display());
        match fs::remove_dir_all(&path) {
            Ok(()) => describe_removal(&description),
            Err(error) => format!("a killed run left {description}, which could not be removed: {error}"),
        }
    };
    list_entries(parent).filter(is_scratch).filter(is_abandoned).map(remove).collect()
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
