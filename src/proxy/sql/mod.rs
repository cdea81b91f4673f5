//! What the PostgreSQL and MySQL decoders share.

mod normalizer;
mod prepared;
mod transaction;

pub use normalizer::describe_sql;
pub use prepared::{PreparedStatement, PreparedStatements};
pub use transaction::{Outcome, Transaction};
