//! Runs a target's `[database]`: a temporary server or the user's, and the proxy through which the producer reaches it.

mod lifecycle;
mod url;

pub use self::lifecycle::Database;
pub use self::url::DatabaseUrl;
