//! Starts the `[database]` of a target, as its table configures it.

use super::Scope;
use super::context::ExecutionContext;
use crate::producer::database::DatabaseUrl;
use crate::producer::file::Section;
use crate::producer::file::database::DatabaseTable;

/// Does nothing for a target without the table.
pub async fn start_database(context: &ExecutionContext, scope: &Scope) -> Result<(), String> {
    let Some(table) = &context.target.file.database else { return Ok(()) };
    let location = context.target.format_location(Section::Database, table.span().start);
    let add_location = |error: String| format!("{location}: {error}");
    let _jump_inhibitor = context.clock.inhibit_jumps();
    let url = resolve_url(context, table, scope).await.map_err(add_location)?;
    url.visit_secrets(|candidate| context.secrets().register_candidates([candidate]));
    context.log_trace(|| format!("{location} is the {} server at {}", url.dialect, url.get_address()));
    // The last client is the steps.
    let client_count = context.target.file.process.len() + 1;
    context.database.start_proxy(url, client_count, context.supervisor.as_ref()).await.map_err(add_location)
}

/// Describes the exit of a temporary server that has ended by itself.
pub fn describe_exit(context: &ExecutionContext) -> Option<String> {
    let (exit, table) = (context.database.describe_exit()?, context.target.file.database.as_ref()?);
    let location = context.target.format_location(Section::Database, table.span().start);
    Some(context.create_error(&format!("{location}: {exit}")).to_string())
}

async fn resolve_url(context: &ExecutionContext, table: &DatabaseTable, scope: &Scope) -> Result<DatabaseUrl, String> {
    match (&table.url, table.dialect) {
        (Some(url), dialect) => DatabaseUrl::parse(&context.create_renderer(scope).render_text(url)?, dialect),
        (None, Some(dialect)) => context.database.start_server(dialect, context.supervisor.as_ref()).await,
        (None, None) => unreachable!("validation requires `dialect` or `url`"),
    }
}
