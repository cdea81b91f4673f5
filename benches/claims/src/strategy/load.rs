//! Validates a strategy file.

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;

use super::file::{Statements, StrategyFile};
use super::schema::parse_schema;
use super::template::Template;
use super::{Statement, Strategy, Transaction, Variable};
use crate::sql::{CreatedObject, find_created_objects, find_placeholder};
use crate::{Dialect, Isolation};

/// Each further statement multiplies the interleavings to try.
const MAX_STATEMENT_COUNT: usize = 20;
/// The audits cannot tell a shorter lease from a race, and expire a lease by moving the clock a week ahead.
const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(6 * 24);

/// Reads the file that `schema_file` names. The error names the cause.
pub type SchemaReader<'a> = &'a dyn Fn(&Path) -> Result<String, String>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StrategyError {
    pub message: String,
    /// The byte range in the file.
    pub span: Range<usize>,
}

impl StrategyError {
    pub(super) fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span }
    }
}

struct Source<'a> {
    name: &'a str,
    text: &'a str,
}

pub fn build_strategy(
    name: &str,
    text: &str,
    file: StrategyFile,
    read_schema: SchemaReader<'_>,
) -> Result<Strategy, StrategyError> {
    let source = Source { name, text };
    let directory = Path::new(name).parent().unwrap_or(Path::new(""));
    let schema_path = file.schema_file.map(|path| Spanned::new(path.span(), directory.join(path.get_ref())));
    let mut create = match &schema_path {
        Some(path) => load_schema(path, file.dialect, read_schema)?,
        None => Vec::new(),
    };
    create.extend(source.parse_statements(&file.create, file.dialect, Variable::IN_CREATE)?);
    let find_objects =
        |statement: &Statement| find_created_objects(&statement.template.render_sample(file.dialect), file.dialect);
    let created_objects: Vec<_> = create.iter().flat_map(find_objects).collect();
    let statements = |raw_statements, allowed| {
        let mut statements = source.parse_statements(raw_statements, file.dialect, allowed)?;
        for statement in &mut statements {
            statement.accesses_queue_rows |= created_objects.iter().any(|object| statement.references_object(object));
        }
        Ok(statements)
    };
    let mut claim = statements(file.claim.get_ref(), Variable::IN_CLAIM)?;
    let transaction = source.parse_transaction(&mut claim, file.transaction)?;
    source.check_claim(&claim, &created_objects, file.claim.span())?;
    let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let parse_invariant = |(name, sql): (&String, &Spanned<String>)| {
        Ok((name.clone(), source.parse_statement(sql.get_ref(), sql.span(), file.dialect, Variable::IN_INVARIANT)?))
    };
    let mut strategy = Strategy {
        name: file.name.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or(&stem).into(),
        dialect: file.dialect,
        note: file.note.filter(|note| !note.trim().is_empty()),
        isolation: file.isolation.as_ref().map(|level| *level.get_ref()),
        schema_path: schema_path.map(Spanned::into_inner),
        transaction,
        claim,
        create,
        seed: statements(&file.seed, Variable::IN_SEED)?,
        reclaim: statements(&file.reclaim, Variable::IN_CLAIM)?,
        complete: statements(&file.complete, Variable::IN_CLAIM)?,
        heartbeat: statements(&file.heartbeat, Variable::IN_CLAIM)?,
        invariants: file.invariants.iter().map(parse_invariant).collect::<Result<_, _>>()?,
        lease: file.lease.as_ref().map(parse_lease).transpose()?,
        uses_row_columns: false,
        completes_each_claim: false,
        has_opaque_keys: false,
        created_objects,
        is_built_in: false,
    };
    let uses_row_columns = strategy.iter_statements().any(|statement| statement.uses(Variable::Row));
    strategy.uses_row_columns = uses_row_columns;
    source.check_seed(&strategy.seed)?;
    match (file.isolation, strategy.dialect) {
        (Some(level), Dialect::Sqlite) if *level.get_ref() != Isolation::Serializable => {
            Err(StrategyError::new(level.span(), "SQLite is always serializable; remove `isolation`"))
        }
        (Some(level), Dialect::Postgresql | Dialect::Mysql) if *level.get_ref() == Isolation::Snapshot => Err(
            StrategyError::new(level.span(), "only SQL Server has that level; the nearest here is `repeatable read`"),
        ),
        _ => Ok(strategy),
    }
}

fn parse_lease(text: &Spanned<String>) -> Result<Duration, StrategyError> {
    let lease = humantime::parse_duration(&text.get_ref().trim().to_lowercase()).ok();
    lease.filter(|lease| LEASE_RANGE.contains(lease)).ok_or_else(|| {
        StrategyError::new(text.span(), "`lease` must be a duration from 1s to 6d with its unit, such as \"30m\"")
    })
}

fn load_schema(
    path: &Spanned<PathBuf>,
    dialect: Dialect,
    read_schema: SchemaReader<'_>,
) -> Result<Vec<Statement>, StrategyError> {
    let (span, file_name) = (path.span(), path.get_ref().to_string_lossy());
    let text = read_schema(path.get_ref()).map_err(|message| StrategyError::new(span.clone(), message))?;
    let statements = parse_schema(&file_name, &text, dialect);
    if statements.is_empty() {
        Err(StrategyError::new(span, format!("{file_name} defines nothing")))
    } else {
        Ok(statements)
    }
}

impl Source<'_> {
    /// The span of `range` of `sql`, which is the TOML string at `span`. Escapes may shift its offset.
    fn locate_in_file(&self, sql: &str, range: Range<usize>, span: Range<usize>) -> Range<usize> {
        let needle = &sql[range.clone()];
        let mut matches = self.text.get(span.clone()).unwrap_or_default().match_indices(needle);
        let found = matches.nth(sql[..range.start].matches(needle).count());
        found.map_or(span.clone(), |(offset, _)| span.start + offset..span.start + offset + needle.len())
    }

    fn parse_statements(
        &self,
        raw_statements: &Statements,
        dialect: Dialect,
        allowed: &[Variable],
    ) -> Result<Vec<Statement>, StrategyError> {
        if let Some(extra) = raw_statements.get(MAX_STATEMENT_COUNT) {
            return Err(StrategyError::new(
                extra.span(),
                format!("a list may have {MAX_STATEMENT_COUNT} statements at most"),
            ));
        }
        raw_statements.iter().map(|sql| self.parse_statement(sql.get_ref(), sql.span(), dialect, allowed)).collect()
    }

    fn parse_statement(
        &self,
        sql: &str,
        span: Range<usize>,
        dialect: Dialect,
        allowed: &[Variable],
    ) -> Result<Statement, StrategyError> {
        let reject = |message: String| Err(StrategyError::new(span.clone(), message));
        let template = Template::parse(sql.trim(), dialect, allowed)
            .map_err(|message| StrategyError::new(span.clone(), message))?;
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        let statement = Statement::new(sql, template, format!("{}:{line}", self.name), span.clone());
        if statement.template.iter_words().next().is_none() {
            reject("the statement is empty".into())
        } else if statement.runs_for_each_row() && statement.uses(Variable::Ids) {
            reject(
                "a statement takes {{id}} or {{row.NAME}}, to run once for each row, or {{ids}}, but not both".into(),
            )
        } else if let Some(range) = find_placeholder(sql, dialect).filter(|_| allowed != Variable::IN_CREATE) {
            let variables: Vec<_> = allowed.iter().map(Variable::to_string).collect();
            let (placeholder, variables) = (&sql[range.clone()], variables.join(", "));
            let message =
                format!("nothing binds the placeholder `{placeholder}`; write a constant, or one of {variables}");
            Err(StrategyError::new(self.locate_in_file(sql, range, span), message))
        } else {
            Ok(statement)
        }
    }

    /// A claim may open its own transaction, as with `BEGIN IMMEDIATE`. hookproof always issues the commit.
    fn parse_transaction(
        &self,
        claim: &mut Vec<Statement>,
        requested: Option<bool>,
    ) -> Result<Transaction, StrategyError> {
        let transaction = if claim.first().is_some_and(Statement::begins_transaction) {
            claim.pop_if(|last| last.ends_transaction());
            Transaction::OpenedBy(Box::new(claim.remove(0)))
        } else if requested == Some(false) {
            Transaction::None
        } else {
            Transaction::Plain
        };
        match claim.iter().find(|statement| statement.begins_transaction() || statement.ends_transaction()) {
            Some(misplaced) => {
                Err(StrategyError::new(misplaced.span.clone(), "BEGIN may only come first, and COMMIT last after it"))
            }
            None => Ok(transaction),
        }
    }

    fn check_claim(
        &self,
        claim: &[Statement],
        created_objects: &[CreatedObject],
        span: Range<usize>,
    ) -> Result<(), StrategyError> {
        let references_queue = |statement: &Statement| {
            statement.uses(Variable::Table) || created_objects.iter().any(|object| statement.references_object(object))
        };
        match claim.first() {
            Some(first) if first.needs_rows() => Err(StrategyError::new(
                first.span.clone(),
                "there are no ids yet; a statement that returns them must come first",
            )),
            _ if !claim.iter().any(references_queue) => Err(StrategyError::new(
                span,
                "the claim never names the scratch table; write {{table}} for your table's name, or define your table in `schema_file` or `create`",
            )),
            _ => Ok(()),
        }
    }

    fn check_seed(&self, seed: &[Statement]) -> Result<(), StrategyError> {
        let uses = |variable| seed.iter().any(|statement| statement.uses(variable));
        match seed.first() {
            Some(first) if uses(Variable::Id) && uses(Variable::Rows) => Err(StrategyError::new(
                first.span.clone(),
                "`seed` adds either the one row {{id}} or {{rows}} rows, but not both",
            )),
            _ => Ok(()),
        }
    }
}
