//! Distinguishes the engine's database from another program's, without modifying either.

use std::path::Path;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection, query_as, query_scalar};

use super::error::StoreError;
use super::migrations::{SQLITE_MIGRATIONS, build_migrator};

const SQLITE_NOTADB: &str = "26";

/// Succeeds if the file at `path` is absent, is empty, or was created by the engine.
pub async fn verify_owner(path: &Path) -> Result<(), StoreError> {
    // SQLite reports whatever makes the path unusable.
    let Ok(path) = path.canonicalize() else { return Ok(()) };
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Ok(());
    }
    let mut wal_path = path.clone().into_os_string();
    wal_path.push("-wal");
    // A read-only connection would create `-wal` and `-shm` files. An immutable one would ignore an existing log.
    let options = SqliteConnectOptions::new().filename(&path).read_only(true).immutable(!Path::new(&wal_path).exists());
    let inspect = async {
        let mut connection = options.connect().await?;
        let is_own = is_own_database(&mut connection).await;
        connection.close().await.and(is_own)
    };
    match inspect.await {
        Ok(true) => Ok(()),
        Ok(false) => Err(StoreError::Foreign),
        Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SQLITE_NOTADB) => Err(StoreError::Foreign),
        Err(error) => Err(error.into()),
    }
}

async fn is_own_database(connection: &mut SqliteConnection) -> sqlx::Result<bool> {
    let tables: Vec<String> =
        query_scalar("SELECT DISTINCT tbl_name FROM sqlite_schema").fetch_all(&mut *connection).await?;
    let (has_migrations, has_other_tables) =
        (tables.iter().any(|name| name == "_sqlx_migrations"), tables.iter().any(|name| name != "_sqlx_migrations"));
    if has_migrations {
        // Other programs that use sqlx have this table too.
        let first_checksum: Option<Vec<u8>> = query_scalar("SELECT checksum FROM _sqlx_migrations ORDER BY version")
            .fetch_optional(&mut *connection)
            .await?;
        if let Some(checksum) = first_checksum {
            return Ok(build_migrator(SQLITE_MIGRATIONS)
                .iter()
                .next()
                .is_some_and(|first| *first.checksum == checksum));
        }
    }
    // The engine's first start may have ended before its first migration. SQLite reads a one-byte file as no pages.
    let (page_count, application_id, user_version): (i64, i64, i64) =
        query_as("SELECT * FROM pragma_page_count, pragma_application_id, pragma_user_version")
            .fetch_one(connection)
            .await?;
    Ok(!has_other_tables && page_count > 0 && application_id == 0 && user_version == 0)
}
