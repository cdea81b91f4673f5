//! The schema migrations.

use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

/// Append only: sqlx rejects a migration whose checksum has changed since it ran.
pub const SQLITE_MIGRATIONS: &[(&str, &str)] = &[
    ("queue", include_str!("../../migrations/0001_queue.sql")),
    ("idempotency, replay, unsubscribe", include_str!("../../migrations/0002_idempotency_replay_unsubscribe.sql")),
    ("rotation, ordering", include_str!("../../migrations/0003_rotation_ordering.sql")),
];

/// Append only, and equivalent to `SQLITE_MIGRATIONS`.
pub const POSTGRESQL_MIGRATIONS: &[(&str, &str)] = &[
    ("queue", include_str!("../../migrations/postgresql/0001_queue.sql")),
    ("rotation, ordering", include_str!("../../migrations/postgresql/0002_rotation_ordering.sql")),
];

pub fn build_migrator(scripts: &[(&'static str, &'static str)]) -> Migrator {
    let migrations = (1..).zip(scripts).map(|(version, &(name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    Migrator::with_migrations(migrations.collect())
}
