//! The report of `hookproof claims`.

mod findings;
mod load;
mod recommendation;
mod table;
#[cfg(test)]
pub(super) mod tests;

use std::time::SystemTime;

use hookproof_claims::{Dialect, LoadPoint, Scratch, ScratchKind, StrategyResult};
pub use load::LoadSummary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(super) use table::BYTES_PER_MEGABYTE;

use super::Schema;
use super::document::{Block, Cell, Document, Note, Severity};
use super::formatting::format_count;

/// The verdict on each strategy, and the throughput of the correct ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimsReport {
    schema: Schema,
    /// The command line, with its secrets redacted.
    pub command: String,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    #[serde(rename = "started")]
    pub started_at: SystemTime,
    #[serde(flatten)]
    pub load: LoadSummary,
    #[serde(rename = "interrupted")]
    pub is_interrupted: bool,
    /// Whether `--strict` was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "strict")]
    pub is_strict: bool,
    pub servers: Vec<ServerSummary>,
    pub results: Vec<IndexedResult>,
}

/// A requested server. Its version and settings are null if it was not reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerSummary {
    pub dialect: Dialect,
    /// The URL without its password. Null for a temporary server.
    pub address: Option<String>,
    pub version: Option<String>,
    /// Its default isolation level.
    pub isolation: Option<String>,
    pub durability: Option<String>,
    /// What separated the run from the user's data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<ScratchKind>,
    /// Whether it was reached through a connection pooler.
    #[serde(default, rename = "pooled", skip_serializing_if = "std::ops::Not::not")]
    pub is_pooled: bool,
    /// The scratch objects of other runs that were found, and those of this run that could not be removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleanup_notices: Vec<String>,
}

impl ServerSummary {
    pub fn new(dialect: Dialect, address: Option<String>) -> Self {
        Self {
            dialect,
            address,
            version: None,
            isolation: None,
            durability: None,
            scratch: None,
            is_pooled: false,
            cleanup_notices: Vec::new(),
        }
    }

    pub fn set_scratch_info(&mut self, scratch: &Scratch) {
        let server_info = &scratch.server_info;
        (self.scratch, self.is_pooled) = (Some(scratch.kind()), scratch.is_pooled());
        self.version = Some(server_info.version.clone());
        self.isolation = Some(server_info.isolation.clone());
        self.durability = Some(server_info.durability.clone());
    }

    fn format_name(&self) -> String {
        let version = self.version.as_ref().map(|version| format!(" ({version})")).unwrap_or_default();
        let address = self.address.as_ref().map(|address| format!(" at `{address}`")).unwrap_or_default();
        format!("{}{version}{address}", self.dialect)
    }

    fn describe_settings(&self) -> Option<Note> {
        let (isolation, durability) = self.isolation.as_ref().zip(self.durability.as_ref())?;
        let origin = match (&self.address, self.scratch) {
            (None, _) => "A temporary database. ",
            (_, Some(ScratchKind::Database)) => "Ran in a scratch database. ",
            (_, Some(ScratchKind::Schema)) => "Ran in a scratch schema. ",
            (_, Some(ScratchKind::Table)) => "Ran on a scratch table. ",
            (_, None) => "",
        };
        let pooler = match self.is_pooled {
            true => {
                " Behind a connection pooler: the timings include parsing each statement, and a BEGIN and a COMMIT around each one that is not in a transaction."
            }
            false => "",
        };
        Some(Note::new(format!("{origin}Default isolation: {isolation}. Durability: {durability}.{pooler}")))
    }
}

/// A strategy's result, and the server on which it ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndexedResult {
    #[serde(flatten)]
    pub result: StrategyResult,
    /// The zero-based index into `servers`.
    pub server_index: usize,
}

impl ClaimsReport {
    pub fn new(command: String, started_at: SystemTime, load: LoadSummary) -> Self {
        let (servers, results) = (Vec::new(), Vec::new());
        Self { schema: Schema, command, started_at, load, is_interrupted: false, is_strict: false, servers, results }
    }

    pub fn add_server(&mut self, server: ServerSummary, results: Vec<StrategyResult>) {
        self.results
            .extend(results.into_iter().map(|result| IndexedResult { result, server_index: self.servers.len() }));
        self.servers.push(server);
    }

    pub fn iter_results(&self) -> impl Iterator<Item = &StrategyResult> {
        self.results.iter().map(|indexed| &indexed.result)
    }

    pub(super) fn build_document(&self) -> Document {
        let (mut blocks, mut recommendations) = (Vec::new(), Vec::new());
        for (index, server) in self.servers.iter().enumerate() {
            let server_results = self.results.iter().filter(|indexed| indexed.server_index == index);
            let mut results: Vec<_> = server_results.map(|indexed| &indexed.result).collect();
            results.sort_by_key(|result| result.load_point());
            blocks.push(Block::Heading(server.format_name().into()));
            if let Some(settings) = server.describe_settings() {
                blocks.push(Block::Table(table::build_table(&results)));
                blocks.extend(table::build_trend_table(&results).map(Block::Table));
                let cleanup = server.cleanup_notices.iter().map(|notice| Note::new(format!("Cleanup: {notice}")));
                blocks.push(Block::Notes(
                    [settings].into_iter().chain(cleanup).chain(findings::build_notes(&results)).collect(),
                ));
            }
            blocks.extend(findings::build_findings(&results));
            recommendations.extend(
                recommendation::build_recommendations(&server.format_name(), &results).into_iter().map(Note::new),
            );
        }
        let notes = self.build_notes();
        if !notes.is_empty() {
            blocks.extend(Block::build_notes_section(notes));
        }
        blocks.extend([Block::Heading("Recommendation".into()), Block::Notes(recommendations)]);
        Document {
            title: "Queue claims".into(),
            command: self.command.as_str().into(),
            started_at: humantime::format_rfc3339_seconds(self.started_at).to_string().into(),
            blocks,
            summary: self.build_summary(),
        }
    }

    fn build_notes(&self) -> Vec<Note> {
        let iter_timed = || self.iter_results().filter(|result| result.timing.is_some());
        let mut notes = Vec::new();
        if iter_timed().next().is_some() {
            notes.push(Note::new(format!(
                "{} Claims/s counts rows, in the median round; the spread runs from the slowest round to the fastest. \
                 p50 and p99 are the time of one claim. Lost races are for each row claimed.",
                self.load.describe_rounds(),
            )));
            notes.push(Note::new(
                "Only the ratios on one server carry over to other machines. The speeds depend on this disk, processor and network.",
            ));
        }
        if iter_timed().any(|result| result.dialect == Dialect::Sqlserver) {
            notes.push(Note::new(
                "Check SQL Server's licence before you publish its timings: it may need Microsoft's approval.",
            ));
        }
        notes
    }

    fn build_summary(&self) -> Cell {
        let count = |status| self.iter_results().filter(|result| StrategyStatus::from_result(result) == status).count();
        let statuses: Vec<_> = StrategyStatus::WORST_FIRST.into_iter().filter(|&status| count(status) > 0).collect();
        let counts: Vec<_> =
            statuses.iter().rev().map(|&status| format!("{} {}", count(status), status.as_str())).collect();
        let suffix = if self.is_interrupted { " (interrupted)" } else { "" };
        let text = format!("{}{suffix}: {}", format_count(self.results.len(), "result"), counts.join(", "));
        Cell { text: text.into(), severity: statuses.first().map_or(Severity::Plain, |worst| worst.get_severity()) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StrategyStatus {
    Incorrect,
    NotRun,
    Warned,
    Correct,
}

impl StrategyStatus {
    const WORST_FIRST: [Self; 4] = [Self::Incorrect, Self::NotRun, Self::Warned, Self::Correct];

    fn from_result(result: &StrategyResult) -> Self {
        match result.is_correct {
            Some(false) => Self::Incorrect,
            None => Self::NotRun,
            Some(true) if result.warnings.is_empty() => Self::Correct,
            Some(true) => Self::Warned,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Incorrect => "incorrect",
            Self::NotRun => "not run",
            Self::Warned => "correct with warnings",
            Self::Correct => "correct",
        }
    }

    fn get_severity(self) -> Severity {
        match self {
            Self::Incorrect => Severity::Error,
            Self::NotRun => Severity::Inconclusive,
            Self::Warned => Severity::Warning,
            Self::Correct => Severity::Success,
        }
    }
}

pub(super) fn describe_load_point(LoadPoint { worker_count, batch_size, backlog_size }: LoadPoint) -> String {
    let workers = format_count(worker_count, "worker");
    match backlog_size {
        0 => format!("{workers} and a batch of {batch_size}"),
        _ => format!("{workers}, a batch of {batch_size} and a backlog of {backlog_size}"),
    }
}

/// Keeps the first occurrence of each item, in order.
fn remove_duplicates<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// The strategy names of `results`, as in "`a`, `b` and `c`".
fn format_strategy_names<'a>(results: impl IntoIterator<Item = &'a StrategyResult>) -> String {
    let mut names = remove_duplicates(results.into_iter().map(|result| format!("`{}`", result.strategy)));
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}
