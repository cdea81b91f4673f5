//! Claim strategies. The built-in ones are embedded files, which are parsed and run like a user's.

mod file;
mod load;
mod schema;
mod statement;
mod template;
#[cfg(test)]
mod tests;
mod variable;

use std::path::PathBuf;
use std::time::Duration;

pub use file::StrategyFile;
pub use load::{SchemaReader, StrategyError};
pub(crate) use statement::Statement;
pub(crate) use variable::{Bindings, Variable};

use crate::sql::{CreatedObject, ObjectKind, adds_to_clock};
use crate::worker::QueueOperation;
use crate::{Dialect, Isolation};

const TABLE: &str = "{{table}}";
/// Stands for `{{table}}` in SQL that is analysed and not run.
pub(crate) const TABLE_PLACEHOLDER: &str = "hookproof_table";
const DEFAULT_COMPLETION: &str = "DELETE FROM {{table}} WHERE id IN ({{ids}})";

macro_rules! files {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../strategies/", $path)))),*] };
}

/// A way to claim rows.
#[derive(Clone, Debug)]
pub struct Strategy {
    pub name: String,
    pub dialect: Dialect,
    pub note: Option<String>,
    pub isolation: Option<Isolation>,
    /// Where `schema_file` was read.
    pub schema_path: Option<PathBuf>,
    pub(crate) transaction: Transaction,
    pub(crate) claim: Vec<Statement>,
    /// The statements of `schema_file`, then those of `create`.
    pub(crate) create: Vec<Statement>,
    pub(crate) seed: Vec<Statement>,
    pub(crate) reclaim: Vec<Statement>,
    pub(crate) complete: Vec<Statement>,
    pub(crate) heartbeat: Vec<Statement>,
    pub(crate) invariants: Vec<(String, Statement)>,
    /// The intended lease.
    pub(crate) lease: Option<Duration>,
    /// Whether a statement uses `{{row.NAME}}`.
    pub(crate) uses_row_columns: bool,
    /// Whether the keys differ from the ids that `seed` is given.
    pub(crate) has_opaque_keys: bool,
    /// Whether a worker completes its rows before it claims again. Otherwise they stay claimed.
    pub(crate) completes_each_claim: bool,
    /// What `create` creates.
    pub(crate) created_objects: Vec<CreatedObject>,
    pub(crate) is_built_in: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Transaction {
    /// Each statement commits by itself.
    None,
    Plain,
    OpenedBy(Box<Statement>),
}

impl Strategy {
    /// The strategy that the others' speeds are compared with.
    pub const BASELINE: &str = "cas";

    /// Validates `file`, which was deserialized from `text`.
    pub fn from_file(
        file_name: &str,
        text: &str,
        file: StrategyFile,
        read_schema: SchemaReader<'_>,
    ) -> Result<Self, StrategyError> {
        load::build_strategy(file_name, text, file, read_schema)
    }

    pub fn parse(file_name: &str, text: &str) -> Result<Self, StrategyError> {
        let to_error = |error: toml::de::Error| StrategyError::new(error.span().unwrap_or_default(), error.message());
        let read_schema = |path: &_| std::fs::read_to_string(path).map_err(|error| error.to_string());
        Self::from_file(file_name, text, toml::from_str(text).map_err(to_error)?, &read_schema)
    }

    pub fn list_built_in(dialect: Dialect) -> Vec<Self> {
        let files: &[_] = match dialect {
            Dialect::Sqlite => files!["sqlite/cas.toml", "sqlite/cas-batch.toml", "sqlite/single-statement.toml"],
            Dialect::Postgresql => files![
                "postgresql/cas.toml",
                "postgresql/cas-batch.toml",
                "postgresql/skip-locked.toml",
                "postgresql/single-statement.toml"
            ],
            Dialect::Mysql => files!["mysql/cas.toml", "mysql/cas-batch.toml", "mysql/skip-locked.toml"],
            Dialect::Sqlserver => files!["sqlserver/cas.toml", "sqlserver/cas-batch.toml", "sqlserver/readpast.toml"],
        };
        let parsed =
            files.iter().map(|(name, text)| Self::parse(name, text).expect("a test parses each built-in file"));
        parsed.map(|strategy| Self { is_built_in: true, ..strategy }).collect()
    }

    pub fn generate_schema() -> schemars::Schema {
        schemars::schema_for!(file::StrategyFile)
    }

    /// A `seed` of `{{rows}}` can only fill an empty table.
    pub fn can_add_rows(&self) -> bool {
        !self.seed_uses(Variable::Rows)
    }

    pub(crate) fn get_statements(&self, operation: QueueOperation) -> &[Statement] {
        match operation {
            QueueOperation::Claim => &self.claim,
            QueueOperation::Reclaim => &self.reclaim,
            QueueOperation::Heartbeat => &self.heartbeat,
            QueueOperation::Complete => &self.complete,
        }
    }

    /// The same strategy with a `complete` that deletes from the standard table, if it has none.
    pub(crate) fn with_default_completion(&self) -> Self {
        let mut strategy = self.clone();
        if self.complete.is_empty() && self.create.is_empty() {
            let template = template::Template::parse(DEFAULT_COMPLETION, self.dialect, Variable::IN_CLAIM);
            strategy
                .complete
                .extend(template.map(|template| Statement::new(DEFAULT_COMPLETION, template, "complete".into(), 0..0)));
        }
        strategy
    }

    pub(crate) fn has_routines(&self) -> bool {
        self.created_objects.iter().any(|object| !matches!(object.kind, ObjectKind::Table | ObjectKind::View))
    }

    /// Whether a function, trigger or default reads the server's clock.
    pub(crate) fn schema_reads_clock(&self) -> bool {
        self.create.iter().any(|statement| statement.reads_clock(self.dialect))
    }

    pub(crate) fn claim_uses(&self, variable: Variable) -> bool {
        self.claim.iter().any(|statement| statement.uses(variable))
    }

    pub(crate) fn seed_uses(&self, variable: Variable) -> bool {
        self.seed.iter().any(|statement| statement.uses(variable))
    }

    /// Whether the strategy treats a row whose status is not `'pending'` as completed.
    pub(crate) fn uses_standard_status(&self) -> bool {
        // A claim that requires completion recognises only the rows that its own `complete` updates.
        let is_standard = self.seed.is_empty() && !self.completes_each_claim;
        is_standard && self.claim.iter().any(|statement| statement.text.contains("'pending'"))
    }

    /// Whether the commit of `statement` can be delayed, so that a second worker runs while it holds its locks.
    pub(crate) fn can_delay_commit(&self, statement: &Statement) -> bool {
        // Only PostgreSQL lets a function lock and write, and yet forbids it to commit.
        let may_write =
            statement.is_write() || (self.dialect == Dialect::Postgresql && self.calls_created_function(statement));
        may_write && !self.is_one_transaction() && self.dialect != Dialect::Sqlite
    }

    fn calls_created_function(&self, statement: &Statement) -> bool {
        self.created_objects
            .iter()
            .any(|object| object.kind == ObjectKind::Function && statement.references_object(object))
    }

    /// The tables of `create` that may hold the queue, the likeliest first. Empty if that is `{{table}}`.
    pub(crate) fn list_queue_tables(&self) -> Vec<&CreatedObject> {
        let mut tables: Vec<_> =
            self.created_objects.iter().filter(|object| object.kind == ObjectKind::Table).collect();
        if tables.iter().any(|table| table.name == TABLE_PLACEHOLDER) {
            return Vec::new();
        }
        let is_missing =
            |statements: &[Statement], table| !statements.iter().any(|statement| statement.references_object(table));
        tables.sort_by_key(|table| (is_missing(&self.seed, table), is_missing(&self.claim, table)));
        tables
    }

    /// Whether `complete` writes a future time, as it does for a recurring job.
    pub(crate) fn may_reschedule_on_completion(&self) -> bool {
        self.complete
            .iter()
            .any(|statement| adds_to_clock(&statement.template.render_sample(self.dialect), self.dialect))
    }

    /// Every statement of the file.
    pub(crate) fn iter_statements(&self) -> impl Iterator<Item = &Statement> {
        let opening = if let Transaction::OpenedBy(opening) = &self.transaction { Some(&**opening) } else { None };
        let lists = [&self.create, &self.seed, &self.claim, &self.reclaim, &self.heartbeat, &self.complete];
        lists.into_iter().flatten().chain(opening).chain(self.invariants.iter().map(|(_, statement)| statement))
    }

    pub(crate) fn is_one_transaction(&self) -> bool {
        !matches!(self.transaction, Transaction::None)
    }
}
