//! Finds the scratch objects of other runs, and removes those whose run is known to have ended.

use super::plan::Script;
use super::{TRACKED_PREFIX, UNTRACKED_PREFIX, is_generated_name};
use crate::db::{Connection, Database, DbError};

/// A kind of object that a run creates.
pub struct Catalog {
    /// The keyword after `DROP`.
    pub kind: &'static str,
    /// Returns the names of such objects.
    pub query: &'static str,
    pub drop_option: &'static str,
}

pub struct OrphanedObject {
    description: String,
    drop_command: String,
    /// False if its run may still be in progress.
    is_abandoned: bool,
}

/// `build_liveness_query` gives a query that returns a row while the run with that name is alive.
pub async fn find_orphans(
    connection: &mut Connection,
    catalogs: &[Catalog],
    build_liveness_query: Option<fn(&str) -> String>,
) -> Result<Vec<OrphanedObject>, DbError> {
    let mut orphans = Vec::new();
    for Catalog { kind, query, drop_option } in catalogs {
        // A login that may not read a catalog, such as that of accounts, may not create its objects either.
        for name in connection.query_texts(query).await.unwrap_or_default() {
            let is_abandoned = match build_liveness_query {
                Some(build_query) if is_generated_name(&name, TRACKED_PREFIX) => {
                    if !connection.query_texts(&build_query(&name)).await?.is_empty() {
                        continue;
                    }
                    true
                }
                _ if is_generated_name(&name, UNTRACKED_PREFIX) => false,
                _ => continue,
            };
            let description = format!("the {} {name}", kind.to_lowercase());
            let drop_command = format!("DROP {kind} IF EXISTS {name}{drop_option}");
            orphans.push(OrphanedObject { description, drop_command, is_abandoned });
        }
    }
    Ok(orphans)
}

/// Returns a notice for each of `orphans`.
pub async fn remove_or_report(server: &Database, orphans: Vec<OrphanedObject>) -> Vec<String> {
    let mut notices = Vec::new();
    for OrphanedObject { description, drop_command, is_abandoned } in orphans {
        notices.push(if is_abandoned {
            match Script::new(server, [drop_command.clone()]).run().await {
                Ok(()) => describe_removal(&description),
                Err(error) => {
                    format!("a killed run left {description}, which `{drop_command}` did not remove: {error}")
                }
            }
        } else {
            format!("{description} belongs to another run; if that was killed, remove it with `{drop_command}`")
        });
    }
    notices
}

pub fn describe_removal(description: &str) -> String {
    format!("removed {description}, which a killed run left")
}
