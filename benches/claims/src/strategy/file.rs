//! The layout of a strategy file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::{Dialect, Isolation};

pub type Statements = Vec<Spanned<String>>;

/// A way to claim rows from a SQL queue, for `hookproof claims --strategy-file`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "hookproof strategy")]
pub struct StrategyFile {
    /// The version of the file's format. The default is 1.
    #[schemars(range(min = 1, max = 1))]
    pub schema: Option<u32>,
    /// Its name in reports. The file's name by default.
    pub name: Option<String>,
    pub dialect: Dialect,
    /// A line for reports, such as what it gives up.
    pub note: Option<String>,
    /// The statements of one claim. The list of ids left at the end is what the worker claimed.
    #[schemars(with = "Vec<String>")]
    pub claim: Spanned<Statements>,
    /// Whether a claim is one transaction, as it is by default.
    pub transaction: Option<bool>,
    /// The server's default, unless given.
    #[schemars(with = "Option<Isolation>")]
    pub isolation: Option<Spanned<Isolation>>,
    /// A migration or a dump that creates the queue's tables, relative to this file. It runs before `create`.
    #[schemars(with = "Option<PathBuf>")]
    pub schema_file: Option<Spanned<PathBuf>>,
    /// Creates the queue's tables in place of the standard one, under their real names or as {{table}}.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub create: Statements,
    /// Adds one row, which may use the key {{id}} and the due time {{due}}; or adds {{rows}} rows.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub seed: Statements,
    /// Releases the claims whose lease has expired by {{now}}.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub reclaim: Statements,
    /// Marks the row {{id}} as done, if {{worker}} still holds it under {{token}}.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub complete: Statements,
    /// Extends the lease on the row {{id}}.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub heartbeat: Statements,
    /// Queries by name. Each must return no row, at any moment between transactions.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub invariants: BTreeMap<String, Spanned<String>>,
    /// The intended lease, such as "30m". The measured lease must agree with it.
    #[schemars(with = "Option<String>")]
    pub lease: Option<Spanned<String>>,
}
