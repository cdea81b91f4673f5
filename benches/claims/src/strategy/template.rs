//! Parses the variables in an SQL statement, and renders it.

use super::TABLE_PLACEHOLDER;
use super::variable::{Bindings, Variable};
use crate::Dialect;
use crate::claim::QueueRow;
use crate::db::{ColumnValue, Value, format_placeholder};
use crate::sql::shift_clock;

/// SQL Server accepts at most 2,100 parameters. A longer list of keys is inlined, if they are integers.
const MAX_BOUND_IDS: usize = 500;
const ARRAY_FUNCTIONS: &[&str] = &["any", "all", "unnest"];

#[derive(Clone, Debug)]
enum Segment {
    Sql(String),
    Variable(Variable),
    /// The `NAME` of `{{row.NAME}}`.
    RowColumn(String),
}

#[derive(Clone, Debug, Default)]
pub struct Template {
    segments: Vec<Segment>,
    /// The SQL without its comments and string literals.
    code: String,
}

impl Template {
    /// SQL that has no variables, whatever braces it contains.
    pub fn from_sql(sql: String) -> Self {
        Self { segments: vec![Segment::Sql(sql)], code: String::new() }
    }

    pub fn parse(sql: &str, dialect: Dialect, allowed: &[Variable]) -> Result<Self, String> {
        let (mut template, mut rest) = (Self::default(), sql);
        while let Some(first) = rest.chars().next() {
            let split_delimited = |open: &str, close: &str| {
                let inside = rest.strip_prefix(open)?;
                Some(rest.split_at(inside.find(close).map_or(rest.len(), |end| open.len() + end + close.len())))
            };
            let split_hash_comment = || if dialect == Dialect::Mysql { split_delimited("#", "\n") } else { None };
            rest = if let Some((comment, after)) =
                split_delimited("--", "\n").or_else(|| split_delimited("/*", "*/")).or_else(split_hash_comment)
            {
                // Kept, because planner hints are comments.
                template.push_quoted(comment, &[Variable::Table], &[])?;
                after
            } else if let Some((literal, after)) = split_delimited("'", "'") {
                template.push_literal(literal, allowed)?;
                after
            } else if let Some((tag, after)) = split_delimited("{{", "}}") {
                match (find_row_column(tag, allowed), find_variable(tag, allowed)) {
                    (Some(column), _) => template.segments.push(column),
                    (None, Some(variable)) => template.push_variable(variable),
                    (None, None) => return Err(describe_unknown_variable(tag, allowed)),
                }
                after
            } else {
                let (character, after) = rest.split_at(first.len_utf8());
                // SQL that is copied from a web page may have no-break spaces, which a server parses as part of a name.
                let character = if first.is_whitespace() && !first.is_ascii() { " " } else { character };
                template.code += character;
                template.push_sql(character);
                after
            };
        }
        Ok(template)
    }

    /// PostgreSQL's drivers bind a list as one array, so `= ANY({{ids}})` is accepted too.
    fn push_variable(&mut self, variable: Variable) {
        let function = self.code.trim_end().strip_suffix('(').and_then(|code| split_words(code).next_back());
        let is_array = variable == Variable::Ids && function.is_some_and(|name| is_one_of(name, ARRAY_FUNCTIONS));
        self.code += &variable.to_string();
        self.push_sql(if is_array { "ARRAY[" } else { "" });
        self.segments.push(Segment::Variable(variable));
        self.push_sql(if is_array { "]" } else { "" });
    }

    fn push_sql(&mut self, sql: &str) {
        match self.segments.last_mut() {
            Some(Segment::Sql(last)) => *last += sql,
            _ => self.segments.push(Segment::Sql(sql.into())),
        }
    }

    /// A quoted bound variable, such as `'{{worker}}'`, means `{{worker}}`.
    fn push_literal(&mut self, literal: &str, allowed: &[Variable]) -> Result<(), String> {
        let tag = literal.trim_matches('\'');
        let variable = find_variable(tag, allowed).filter(|variable| variable.is_bound());
        if let Some(segment) = find_row_column(tag, allowed).or(variable.map(Segment::Variable)) {
            self.segments.push(segment);
            return Ok(());
        }
        let (bound, inlined): (Vec<_>, Vec<_>) = allowed.iter().partition(|variable| variable.is_bound());
        self.push_quoted(literal, &inlined, &bound)
    }

    fn push_quoted(&mut self, text: &str, substituted: &[Variable], rejected: &[Variable]) -> Result<(), String> {
        self.code.push(' ');
        for part in text.split_inclusive("}}") {
            let (before, tag) = part.split_at(part.rfind("{{").unwrap_or(part.len()));
            self.push_sql(before);
            if let Some(variable) = find_variable(tag, rejected) {
                return Err(format!("{variable} is a bound value, so it can't be part of a string; concatenate it"));
            }
            match find_variable(tag, substituted) {
                Some(variable) => self.segments.push(Segment::Variable(variable)),
                None => self.push_sql(tag),
            }
        }
        Ok(())
    }

    fn iter_variables(&self) -> impl Iterator<Item = Variable> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Variable(variable) => Some(*variable),
            Segment::RowColumn(_) => Some(Variable::Row),
            Segment::Sql(_) => None,
        })
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.iter_variables().any(|used| used == variable)
    }

    pub fn has_bound_values(&self) -> bool {
        self.iter_variables().any(Variable::is_bound)
    }

    /// Keywords and names, in order. `{{table}}_claims` is one word.
    pub fn iter_words(&self) -> impl Iterator<Item = &str> {
        split_words(&self.code)
    }

    /// The SQL for lexical analysis, with [`TABLE_PLACEHOLDER`] for `{{table}}` and the server's clock for `{{now}}`.
    pub fn render_sample(&self, dialect: Dialect) -> String {
        let mut sample = self.clone();
        for segment in &mut sample.segments {
            if matches!(segment, Segment::Variable(Variable::Now)) {
                *segment = Segment::Sql(" CURRENT_TIMESTAMP ".into());
            }
        }
        let rows = &[QueueRow::from_key(ColumnValue::Int(1))];
        sample.render_sql(dialect, TABLE_PLACEHOLDER, &Bindings { rows, ..Bindings::default() })
    }

    /// The values that the rendered SQL depends on, besides the table. `None` if it should not be cached.
    pub fn get_cache_key(&self, bindings: &Bindings) -> Option<[usize; 3]> {
        if !bindings.clock_offset.is_zero() {
            return None;
        }
        let mut cache_key = [bindings.batch_size, 0, 0];
        for variable in self.iter_variables() {
            match variable {
                Variable::Offset => cache_key[1] = bindings.offset,
                Variable::Ids if bindings.rows.len() <= MAX_BOUND_IDS => cache_key[2] = bindings.rows.len(),
                Variable::Ids | Variable::Rows => return None,
                _ => {}
            }
        }
        Some(cache_key)
    }

    pub fn render_sql(&self, dialect: Dialect, table: &str, bindings: &Bindings) -> String {
        let mut position = 0;
        let sql = self.render_with(table, bindings, || {
            position += 1;
            format_placeholder(dialect, position)
        });
        if bindings.clock_offset.is_zero() { sql } else { shift_clock(&sql, dialect, bindings.clock_offset) }
    }

    /// The SQL with a literal in place of each parameter.
    pub fn render_inline(
        &self,
        table: &str,
        bindings: &Bindings,
        format_literal: impl Fn(Value<'_>) -> String,
    ) -> String {
        let mut literals = self.collect_values(bindings).into_iter().flatten().map(format_literal);
        self.render_with(table, bindings, || literals.next().unwrap_or_default())
    }

    fn render_with(&self, table: &str, bindings: &Bindings, mut format_parameter: impl FnMut() -> String) -> String {
        let inlines_keys = are_keys_inlined(bindings.rows);
        let substituted = self.segments.iter().map(|segment| match segment {
            Segment::Sql(sql) => sql.clone(),
            Segment::Variable(Variable::Table) => table.into(),
            Segment::Variable(Variable::Batch) => bindings.batch_size.to_string(),
            Segment::Variable(Variable::Offset) => bindings.offset.to_string(),
            Segment::Variable(Variable::Rows) => bindings.row_count.to_string(),
            Segment::Variable(Variable::Ids) => {
                let format_key = |row: &QueueRow| if inlines_keys { row.key.to_string() } else { format_parameter() };
                bindings.rows.iter().map(format_key).collect::<Vec<_>>().join(", ")
            }
            Segment::Variable(_) | Segment::RowColumn(_) => format_parameter(),
        });
        substituted.collect()
    }

    /// The values of the parameters in [`Self::render_sql`].
    pub fn collect_values<'a>(&self, bindings: &Bindings<'a>) -> Result<Vec<Value<'a>>, String> {
        let keys = bindings.rows.iter().map(|row| Value::Column(&row.key));
        let mut values = Vec::with_capacity(keys.len().min(MAX_BOUND_IDS) + 4);
        for segment in &self.segments {
            match segment {
                Segment::Variable(Variable::Now) => values.push(Value::Int(bindings.now)),
                Segment::Variable(Variable::Due) => values.push(Value::Int(bindings.due)),
                Segment::Variable(Variable::Worker) => values.push(Value::Text(bindings.worker)),
                Segment::Variable(Variable::Token) => values.push(Value::Text(bindings.token)),
                Segment::Variable(Variable::Id) => values.extend(keys.clone().take(1)),
                Segment::Variable(Variable::Ids) if !are_keys_inlined(bindings.rows) => values.extend(keys.clone()),
                Segment::RowColumn(name) => values.push(get_row_column(bindings.rows, name)?),
                Segment::Variable(_) | Segment::Sql(_) => {}
            }
        }
        Ok(values)
    }
}

fn are_keys_inlined(rows: &[QueueRow]) -> bool {
    rows.len() > MAX_BOUND_IDS && rows.iter().all(|row| row.key.to_integer().is_some())
}

fn split_words(code: &str) -> impl DoubleEndedIterator<Item = &str> {
    code.split(is_word_separator).filter(|word| !word.is_empty())
}

fn is_word_separator(character: char) -> bool {
    !character.is_alphanumeric() && !"_{}".contains(character)
}

pub fn is_one_of(word: &str, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn find_variable(tag: &str, candidates: &[Variable]) -> Option<Variable> {
    let name = tag.strip_prefix("{{")?.strip_suffix("}}")?.trim();
    candidates.iter().copied().find(|variable| variable.name().eq_ignore_ascii_case(name))
}

fn find_row_column(tag: &str, allowed: &[Variable]) -> Option<Segment> {
    let (variable, name) = tag.strip_prefix("{{")?.strip_suffix("}}")?.trim().split_once('.')?;
    (allowed.contains(&Variable::Row) && variable.eq_ignore_ascii_case("row")).then(|| Segment::RowColumn(name.into()))
}

/// The value of `{{row.NAME}}`.
fn get_row_column<'a>(rows: &'a [QueueRow], name: &str) -> Result<Value<'a>, String> {
    match rows.first().and_then(|row| row.get_column(name)) {
        Some(ColumnValue::Unbindable(value)) => {
            Err(format!("cannot bind the column `{name}`; cast it to text: {value}"))
        }
        Some(value) => Ok(Value::Column(value)),
        None => Err(format!("the claim returns no column `{name}` for {{{{row.{name}}}}}")),
    }
}

fn describe_unknown_variable(tag: &str, allowed: &[Variable]) -> String {
    if !tag.ends_with("}}") {
        return "a `{{` is never closed".into();
    }
    let known: Vec<_> = allowed.iter().map(Variable::to_string).collect();
    format!("there is no variable {tag} here; use {}", known.join(", "))
}
