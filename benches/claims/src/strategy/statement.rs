//! One statement of a strategy, and the properties that hookproof derives from its text.

use std::ops::Range;

use super::template::{Template, is_one_of};
use super::variable::Variable;
use super::{TABLE, TABLE_PLACEHOLDER};
use crate::Dialect;
use crate::db::StatementResult;
use crate::sql::{CreatedObject, reads_clock};

const WRITE_KEYWORDS: &[&str] = &["update", "delete", "insert", "merge"];
const ROW_VARIABLES: &[Variable] = &[Variable::Id, Variable::Ids, Variable::Row];
const TRY_LOCK_FUNCTIONS: &[&str] = &["get_lock", "pg_try_advisory_lock", "pg_try_advisory_xact_lock"];

#[derive(Clone, Debug)]
pub struct Statement {
    pub template: Template,
    /// As written, on one line.
    pub text: String,
    /// The file and the line.
    pub location: String,
    /// Its byte range in the file. No two statements of a strategy file have the same start.
    pub span: Range<usize>,
    /// False for a lock or sleep statement, whose result is not a list of ids.
    pub accesses_queue_rows: bool,
    /// Whether it is executed as a prepared statement. Some commands, such as `LOCK TABLES`, cannot be prepared.
    pub is_query: bool,
    /// Whether it calls a boolean function, such as a try-lock, that decides whether the claim continues.
    is_try_lock: bool,
}

impl Statement {
    pub fn new(sql: &str, template: Template, location: String, span: Range<usize>) -> Self {
        let text = sql.split_whitespace().collect::<Vec<_>>().join(" ");
        let accesses_queue_rows =
            template.iter_words().any(|word| word.starts_with(TABLE) || word.eq_ignore_ascii_case("id"))
                || ROW_VARIABLES.iter().any(|&variable| template.uses(variable));
        let is_query = template.has_bound_values()
            || starts_with_keyword(&template, &["select", "with"])
            || starts_with_keyword(&template, WRITE_KEYWORDS);
        let is_call = starts_with_keyword(&template, &["select"])
            && !template.iter_words().any(|word| is_one_of(word, &["from"]));
        let tries_lock = template.iter_words().any(|word| is_one_of(word, TRY_LOCK_FUNCTIONS));
        let is_try_lock = is_call && (tries_lock || template.uses(Variable::Id) || template.uses(Variable::Row));
        Self { template, text, location, span, accesses_queue_rows, is_query, is_try_lock }
    }

    /// Whether this is a try-lock and `result` is false or 0.
    pub fn is_lock_denied(&self, result: &StatementResult) -> bool {
        self.is_try_lock && result.is_false()
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.template.uses(variable)
    }

    /// Whether it takes values from the rows that an earlier statement returned.
    pub fn needs_rows(&self) -> bool {
        ROW_VARIABLES.iter().any(|&variable| self.uses(variable))
    }

    pub fn runs_for_each_row(&self) -> bool {
        self.uses(Variable::Id) || self.uses(Variable::Row)
    }

    /// Whether it reads `{{now}}` or the server's clock.
    pub fn reads_clock(&self, dialect: Dialect) -> bool {
        reads_clock(&self.template.render_sample(dialect), dialect)
    }

    pub fn uses_owner_variable(&self) -> bool {
        self.uses(Variable::Worker) || self.uses(Variable::Token)
    }

    pub fn is_write(&self) -> bool {
        let has_write = || self.template.iter_words().any(|word| is_one_of(word, WRITE_KEYWORDS));
        starts_with_keyword(&self.template, WRITE_KEYWORDS)
            || (starts_with_keyword(&self.template, &["with"]) && has_write())
    }

    pub fn references_object(&self, object: &CreatedObject) -> bool {
        self.template.iter_words().any(|word| word.replace(TABLE, TABLE_PLACEHOLDER).to_lowercase() == object.name)
    }

    pub fn begins_transaction(&self) -> bool {
        starts_with_keyword(&self.template, &["begin", "start"]) && !self.accesses_queue_rows
    }

    pub fn ends_transaction(&self) -> bool {
        starts_with_keyword(&self.template, &["commit", "end"]) && !self.accesses_queue_rows
    }
}

fn starts_with_keyword(template: &Template, keywords: &[&str]) -> bool {
    template.iter_words().next().is_some_and(|word| is_one_of(word, keywords))
}
