//! Inserts rows into the standard table, or through the strategy's `seed`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::claim::QueueRow;
use crate::db::{ColumnValue, ErrorKind, Value};
use crate::sql::ends_with_semicolon;
use crate::statement_executor::{StatementError, StatementExecutor};
use crate::strategy::{Bindings, Strategy, Variable};
use crate::table::{ROWS_PER_INSERT, Row, Status, Table};
use crate::{Dialect, get_unix_millis};

/// How long ago the rows became due, in case a strategy reads a server clock that is behind.
pub const OVERDUE_MS: i64 = 10 * 60 * 1_000;
/// The version and variant bits of a random UUID.
const UUID_BASE: u128 = 0x4000_8000 << 48;

pub struct Seeder {
    strategy: Arc<Strategy>,
    table: Arc<Table>,
    /// Whether `{{id}}` is a UUID that ends in the id.
    binds_uuids: AtomicBool,
}

impl Seeder {
    pub fn new(strategy: Arc<Strategy>, table: Arc<Table>) -> Self {
        Self { strategy, table, binds_uuids: AtomicBool::new(false) }
    }

    /// Returns false if that changes nothing.
    pub fn switch_to_uuids(&self) -> bool {
        self.strategy.seed_uses(Variable::Id) && !self.binds_uuids.swap(true, Ordering::Relaxed)
    }

    /// Inserts `rows` in one transaction.
    pub async fn commit_rows(
        &self,
        executor: &mut StatementExecutor,
        rows: &[Row],
        status: Status,
    ) -> Result<(), StatementError> {
        if self.strategy.seed.is_empty() && rows.len() <= ROWS_PER_INSERT {
            return self.insert_rows(executor, rows, status).await;
        }
        executor.connection.begin().await?;
        self.insert_rows(executor, rows, status).await?;
        Ok(executor.connection.commit().await?)
    }

    pub async fn insert_rows(
        &self,
        executor: &mut StatementExecutor,
        rows: &[Row],
        status: Status,
    ) -> Result<(), StatementError> {
        if self.strategy.seed.is_empty() {
            return self.insert_standard_rows(executor, rows, status).await;
        }
        // The first row runs alone, so that an error names its statement. A T-SQL batch cannot declare a variable twice.
        let prepared_count = if self.strategy.dialect == Dialect::Sqlserver { rows.len() } else { rows.len().min(1) };
        let (prepared_rows, scripted_rows) = rows.split_at(prepared_count);
        for row in prepared_rows {
            let keys = self.build_key(row);
            for statement in &self.strategy.seed {
                executor.execute(statement, &build_bindings(row, &keys)).await?;
            }
        }
        for chunk in scripted_rows.chunks(ROWS_PER_INSERT) {
            let inserted = executor.connection.execute_command(&self.format_script(chunk)).await;
            inserted.map_err(|error| StatementError::new(&self.strategy.seed[0], error))?;
        }
        Ok(())
    }

    async fn insert_standard_rows(
        &self,
        executor: &mut StatementExecutor,
        rows: &[Row],
        status: Status,
    ) -> Result<(), StatementError> {
        for chunk in rows.chunks(ROWS_PER_INSERT) {
            let values: Vec<_> = chunk.iter().flat_map(|row| [Value::Int(row.id), Value::Int(row.due)]).collect();
            let inserted =
                executor.connection.execute_prepared(&self.table.format_insert(chunk.len(), status), &values).await;
            inserted.map_err(|mut error| match self.strategy.create.first() {
                Some(create) if error.kind == ErrorKind::Sql => {
                    error.message += "; a table with columns of its own needs its own `seed`";
                    StatementError::new(create, error)
                }
                _ => error.into(),
            })?;
        }
        Ok(())
    }

    /// `seed` for each of `rows`, with its values inlined, which saves a round trip for each row.
    fn format_script(&self, rows: &[Row]) -> String {
        let dialect = self.strategy.dialect;
        let get_terminator = |sample: String| if ends_with_semicolon(&sample, dialect) { "\n" } else { "\n;" };
        let terminators: Vec<_> = self
            .strategy
            .seed
            .iter()
            .map(|statement| get_terminator(statement.template.render_sample(dialect)))
            .collect();
        let format_literal = |value: Value<'_>| match (value, dialect) {
            (Value::Int(number) | Value::Column(&ColumnValue::Int(number)), Dialect::Postgresql) => {
                format!("({number}::bigint)")
            }
            (Value::Int(number) | Value::Column(&ColumnValue::Int(number)), _) => number.to_string(),
            (Value::Column(ColumnValue::Postgresql { bytes: Some(uuid), .. }), _) => {
                format!("('{}'::uuid)", hex::encode(uuid))
            }
            (Value::Column(uuid), _) => format!("'{uuid}'"),
            (Value::Text(_), _) => "NULL".into(),
        };
        let mut script = String::new();
        for row in rows {
            let keys = self.build_key(row);
            for (statement, terminator) in self.strategy.seed.iter().zip(&terminators) {
                script +=
                    &statement.template.render_inline(&self.table.name, &build_bindings(row, &keys), format_literal);
                script += terminator;
            }
        }
        script
    }

    fn build_key(&self, row: &Row) -> [QueueRow; 1] {
        [QueueRow::from_key(match self.strategy.dialect {
            _ if !self.binds_uuids.load(Ordering::Relaxed) => ColumnValue::Int(row.id),
            Dialect::Postgresql => ColumnValue::from_postgresql_uuid(UUID_BASE | row.id as u128),
            _ => ColumnValue::Text(format!("00000000-0000-4000-8000-{:012x}", row.id)),
        })]
    }
}

fn build_bindings<'a>(row: &Row, keys: &'a [QueueRow]) -> Bindings<'a> {
    // A row is created no later than it is due.
    let now = row.due.min(get_unix_millis() - OVERDUE_MS);
    Bindings { rows: keys, due: row.due, now, ..Bindings::default() }
}
