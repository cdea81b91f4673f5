//! Finds the tables, views and routines that a statement creates.

use super::{Escapes, Token, tokenize};
use crate::Dialect;

const MODIFIERS: &[&str] = &["or", "replace", "alter", "unlogged", "virtual", "materialized", "if", "not", "exists"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    /// Also any object under the new name that a migration gives it.
    View,
    Function,
    Procedure,
    Trigger,
}

#[derive(Clone, Debug)]
pub struct CreatedObject {
    pub kind: ObjectKind,
    /// As written, with its schema and quotes.
    pub full_name: String,
    /// The last part of `full_name`, unquoted and in lower case.
    pub name: String,
}

/// Temporary tables are left out.
pub fn find_created_objects(sql: &str, dialect: Dialect) -> Vec<CreatedObject> {
    let mut tokens = tokenize(sql, dialect, Escapes::default_for(dialect));
    tokens.retain(|token| !token.is_any(MODIFIERS));
    let created = tokens.split(|token| token.is("create")).skip(1).filter_map(|rest| read_object(sql, rest));
    let renamed =
        tokens.array_windows().filter(|[rename, to, _]| rename.is("rename") && to.is("to")).map(|[.., name]| {
            CreatedObject {
                kind: ObjectKind::View,
                full_name: sql[name.range.clone()].to_owned(),
                name: name.text.clone(),
            }
        });
    created.chain(renamed).collect()
}

fn read_object(sql: &str, tokens: &[Token]) -> Option<CreatedObject> {
    let [keyword, first, rest @ ..] = tokens else { return None };
    let kind = match keyword.text.as_str() {
        "table" => ObjectKind::Table,
        "view" => ObjectKind::View,
        "function" => ObjectKind::Function,
        "procedure" | "proc" => ObjectKind::Procedure,
        "trigger" => ObjectKind::Trigger,
        _ => return None,
    };
    let parts = rest.as_chunks().0.iter().take_while(|[separator, _]| separator.is("."));
    let last = parts.last().map_or(first, |[_, part]| part);
    let full_name = sql[first.range.start..last.range.end].to_owned();
    first.is_name().then(|| CreatedObject { kind, full_name, name: last.text.clone() })
}
