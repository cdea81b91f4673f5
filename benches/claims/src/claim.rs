//! The parameters and the result of one claim.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::ExecutionError;
use crate::db::{ColumnValue, ResultRow, StatementResult};
use crate::strategy::Bindings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId(pub u16);

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker-{}", self.0)
    }
}

/// A row as the strategy's statements returned it.
#[derive(Clone, Debug)]
pub struct QueueRow {
    pub key: ColumnValue,
    /// The sources of `{{row.NAME}}`, the latest last.
    pub results: Vec<ResultRow>,
}

impl QueueRow {
    pub fn from_key(key: ColumnValue) -> Self {
        Self { key, results: Vec::new() }
    }

    /// The rows of `result` that have a key.
    pub fn list_from_result(result: StatementResult) -> Vec<Self> {
        let Some(column) = result.key_column else { return Vec::new() };
        let convert = |row: ResultRow| {
            let key = row.values.get(column.index).filter(|key| !key.is_null())?.clone();
            Some(Self { key, results: vec![row] })
        };
        result.rows.into_iter().filter_map(convert).collect()
    }

    pub fn get_column(&self, name: &str) -> Option<&ColumnValue> {
        self.results.iter().rev().find_map(|row| row.get_value(name))
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub worker: WorkerId,
    pub batch_size: usize,
    pub now: i64,
    /// What is added to each reading of the server's clock.
    pub clock_offset: Duration,
    pub started_at: Instant,
    pub rows: Vec<QueueRow>,
    /// The id of each of `rows`.
    pub ids: Vec<i64>,
    /// The number of selected ids that another worker then claimed.
    pub lost_race_count: usize,
    /// Whether the ids were read from one of several columns that might hold them.
    pub is_id_column_ambiguous: bool,
    /// The error with which a function or trigger rejected the operation.
    pub rejection: Option<ExecutionError>,
    /// Whether the operation goes on after a statement that affects no row.
    pub runs_every_statement: bool,
    pub worker_name: Arc<str>,
    pub token: String,
    pub offset: usize,
}

impl Claim {
    pub fn to_bindings<'a>(&'a self, rows: &'a [QueueRow]) -> Bindings<'a> {
        let Self { batch_size, now, clock_offset, offset, ref worker_name, ref token, .. } = *self;
        Bindings { batch_size, now, clock_offset, offset, worker: worker_name, token, rows, ..Bindings::default() }
    }

    /// The same claim with only the row `id`. `None` if it does not have that row.
    pub fn select_row(&self, id: i64) -> Option<Self> {
        let index = self.ids.iter().position(|&other| other == id)?;
        Some(Self { ids: vec![id], rows: vec![self.rows[index].clone()], ..self.clone() })
    }
}
