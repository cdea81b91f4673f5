//! The template variables, which are written between `{{` and `}}`.

use std::fmt;
use std::time::Duration;

use crate::claim::QueueRow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Table,
    Batch,
    Offset,
    Rows,
    Now,
    Due,
    Worker,
    Token,
    Id,
    Ids,
    /// `{{row.NAME}}`
    Row,
}

impl Variable {
    pub const IN_CREATE: &[Self] = &[Self::Table];
    pub const IN_SEED: &[Self] = &[Self::Table, Self::Rows, Self::Id, Self::Due, Self::Now];
    pub const IN_CLAIM: &[Self] =
        &[Self::Table, Self::Batch, Self::Offset, Self::Now, Self::Worker, Self::Token, Self::Id, Self::Ids, Self::Row];
    pub const IN_INVARIANT: &[Self] = &[Self::Table, Self::Now];

    pub fn name(self) -> String {
        if self == Self::Row { "row.NAME".into() } else { format!("{self:?}").to_lowercase() }
    }

    /// The other variables are inlined, as some engines allow no parameter there and the planner needs the value.
    pub fn is_bound(self) -> bool {
        !matches!(self, Self::Table | Self::Batch | Self::Offset | Self::Rows)
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{{{}}}}}", self.name())
    }
}

/// The values for one statement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bindings<'a> {
    pub batch_size: usize,
    pub offset: usize,
    pub row_count: usize,
    pub now: i64,
    /// What is added to each reading of the server's clock.
    pub clock_offset: Duration,
    pub due: i64,
    pub worker: &'a str,
    pub token: &'a str,
    /// `{{id}}` and `{{row.NAME}}` come from the first of these.
    pub rows: &'a [QueueRow],
}
