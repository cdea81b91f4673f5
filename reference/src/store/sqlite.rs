//! Opens and closes a SQLite database.

use std::path::Path;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqliteConnection, SqlitePool};

use super::error::StoreError;
use super::migrations::{SQLITE_MIGRATIONS, build_migrator};
use super::{READER_COUNT, ownership};

/// Creates or migrates the database at `path`, and returns the writer's connection and the readers' pool.
pub async fn open(path: &Path) -> Result<(SqliteConnection, SqlitePool), StoreError> {
    ownership::verify_owner(path).await?;
    #[cfg(unix)]
    create_private_file(path);
    let options = SqliteConnectOptions::new()
        .filename(path)
        // With WAL, NORMAL may lose the last commits on power loss, after their events were acknowledged with 202.
        .synchronous(SqliteSynchronous::Full)
        // On macOS, a plain fsync leaves the data in the drive's cache.
        .pragma("fullfsync", "ON")
        // A temporary file would need a descriptor when none may be free.
        .pragma("temp_store", "MEMORY");
    let mut db = options.clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal).connect().await?;
    build_migrator(SQLITE_MIGRATIONS).run_direct(None, &mut db, false).await.map_err(sqlx::Error::from)?;
    // The readers open their files now and keep them, as no descriptor may be free later.
    let readers = SqlitePoolOptions::new()
        .min_connections(READER_COUNT)
        .max_connections(READER_COUNT)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|reader, _| {
            Box::pin(async { sqlx::query("SELECT 1 FROM sqlite_schema").execute(reader).await.map(drop) })
        })
        .connect_with(options.read_only(true))
        .await?;
    Ok((db, readers))
}

/// SQLite checkpoints by itself only if this connection is the last to close, and reports no failure to do so.
pub async fn checkpoint_and_close(mut db: SqliteConnection) -> Result<(), StoreError> {
    let (_, log_frame_count, copied_frame_count): (i64, i64, i64) =
        sqlx::query_as("PRAGMA wal_checkpoint(FULL)").fetch_one(&mut db).await?;
    db.close().await?;
    if copied_frame_count < log_frame_count { Err(StoreError::CheckpointBlocked) } else { Ok(()) }
}

/// The database contains signing secrets. SQLite would create it world-readable, and copies its mode to the `-wal` and
/// `-shm` files.
#[cfg(unix)]
fn create_private_file(path: &Path) {
    use std::os::unix::fs::OpenOptionsExt;

    // On failure, either the file exists or SQLite will report the same error.
    let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
}
