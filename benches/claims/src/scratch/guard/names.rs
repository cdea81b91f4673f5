//! Rejects a name that could resolve outside the scratch database or schema.

use crate::Dialect;
use crate::sql::{Token, TokenKind};

const QUALIFIER_HINT: &str =
    "a strategy runs only on its own scratch tables, so remove the qualifier, or use an alias if it means a table";

pub fn check_qualifiers(
    tokens: &[Token],
    dialect: Dialect,
    other_databases: &[String],
    other_schemas: Option<&[String]>,
) -> Result<(), String> {
    let is_among = |token: &Token, names: &[String]| names.iter().any(|name| name.to_lowercase() == token.text);
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_name()) {
        let name = &token.text;
        let qualifier_count = count_qualifiers(&tokens[index..]);
        // In T-SQL a name of two parts is in the current database, and one of four is on a linked server.
        let min_qualifier_count = if dialect == Dialect::Sqlserver { 2 } else { 1 };
        if qualifier_count >= min_qualifier_count && is_among(token, other_databases) {
            return Err(format!("`{name}` is another database; {QUALIFIER_HINT}"));
        }
        if dialect == Dialect::Sqlserver && qualifier_count >= 3 {
            return Err(format!("`{name}` is another server; {QUALIFIER_HINT}"));
        }
        let Some(schemas) = other_schemas else { continue };
        if (qualifier_count > 0 || index > 0 && tokens[index - 1].is("schema")) && is_among(token, schemas) {
            return Err(format!("`{name}` is another schema; {QUALIFIER_HINT}"));
        }
        if name == "search_path" {
            return Err("the scratch schema must stay alone on the search_path; remove the setting".into());
        }
    }
    Ok(())
}

/// The number of dots in the name that `tokens` starts with: 2 for `a.b.c` and for `a..c`.
fn count_qualifiers(tokens: &[Token]) -> usize {
    let is_part = |[previous, token]: &&[Token; 2]| token.is(".") || previous.is(".") && token.is_name();
    tokens.array_windows().take_while(is_part).filter(|[_, token]| token.is(".")).count()
}

/// PostgreSQL also takes names as text, which can be checked only if it is written out.
pub fn check_names_are_literal(sql: &str, tokens: &[Token]) -> Result<(), String> {
    for (index, token) in tokens.iter().enumerate() {
        let is_sequence_call = token.is_name() && ["nextval", "setval"].contains(&token.text.as_str());
        let is_computed = match &tokens[index + 1..] {
            [open, name, next, ..] if is_sequence_call && open.is("(") => {
                let is_literal = name.kind == TokenKind::String && next.is_any(&[",", ")", ":"]);
                !is_literal && !name.is("pg_get_serial_sequence")
            }
            // Adjacent strings are concatenated.
            [next, ..] if token.kind == TokenKind::String && next.kind == TokenKind::String => true,
            _ => {
                let source = &sql[token.range.clone()];
                let is_numeric_escape = |escape: &str| escape.starts_with(|first: char| "xuU01234567".contains(first));
                token.kind == TokenKind::String
                    && source.starts_with(['e', 'E'])
                    && source.split('\\').skip(1).any(is_numeric_escape)
            }
        };
        if is_computed {
            return Err(
                "a computed sequence name, or a string with numeric escapes or in parts, could name another schema; \
                        write it as one plain string"
                    .into(),
            );
        }
    }
    Ok(())
}
