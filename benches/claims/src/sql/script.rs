//! Splits a migration or a dump into statements, as each engine's command-line client does.

use std::ops::Range;

use super::{Escapes, Token, TokenKind, iter_tokens};
use crate::Dialect;

const ROUTINE_KINDS: &[&str] = &["trigger", "function", "procedure", "event"];
/// These follow `END`, and have no `BEGIN`.
const CONTROL_STRUCTURES: &[&str] = &["if", "loop", "while", "repeat"];

pub struct ScriptStatement<'a> {
    /// With the comments before it, and without its delimiter.
    pub sql: &'a str,
    /// The offset of `sql` in the script.
    pub offset: usize,
    /// Never empty. Their ranges are in `sql`.
    pub tokens: Vec<Token>,
}

/// Leaves out the client's own commands, and the data that follows `COPY … FROM stdin`.
pub fn split_script(script: &str, dialect: Dialect) -> impl Iterator<Item = ScriptStatement<'_>> {
    let (mut offset, mut delimiter) = (0, ";");
    std::iter::from_fn(move || {
        loop {
            let rest = &script[offset..];
            let first = iter_tokens(rest, dialect, Escapes::default_for(dialect)).next()?;
            let line = rest[first.range.start..].lines().next().unwrap_or_default();
            let sets_delimiter = dialect == Dialect::Mysql && first.is("delimiter");
            if sets_delimiter {
                delimiter = line.split_whitespace().nth(1).unwrap_or(";");
            }
            if sets_delimiter || first.is_any(&["\\", "."]) {
                offset += first.range.start + line.len();
                continue;
            }
            let (tokens, end) = read_statement(rest, dialect, delimiter);
            let statement = ScriptStatement { sql: &rest[..end.start], offset, tokens };
            offset += end.end;
            if first.is("copy") && statement.tokens.iter().any(|token| token.is("stdin")) {
                offset = script[offset..].find("\n\\.").map_or(script.len(), |length| offset + length);
            } else if !statement.tokens.is_empty() {
                return Some(statement);
            }
        }
    })
}

/// Returns the tokens of the first statement in `sql`, and the range of its delimiter.
fn read_statement(sql: &str, dialect: Dialect, delimiter: &str) -> (Vec<Token>, Range<usize>) {
    let (mut tokens, mut depth, mut is_routine) = (Vec::<Token>::new(), 0, false);
    for token in iter_tokens(sql, dialect, Escapes::default_for(dialect)) {
        let end = match dialect {
            Dialect::Sqlserver => find_batch_separator(sql, &token),
            _ if delimiter == ";" && depth > 0 => None,
            _ => find_delimiter(sql, &token, delimiter),
        };
        if let Some(end) = end {
            return (tokens, end);
        }
        let follows = |keywords: &[&str]| tokens.last().is_some_and(|previous| previous.is_any(keywords));
        // A column may have any of these names.
        is_routine |=
            depth == 0 && token.is_any(ROUTINE_KINDS) && tokens.first().is_some_and(|first| first.is("create"));
        depth += match token.text.as_str() {
            _ if !token.is(&token.text) => 0,
            "(" => 1,
            ")" => -1,
            _ if !is_routine || follows(&["."]) => 0,
            _ if follows(&["end"]) => i32::from(token.is_any(CONTROL_STRUCTURES)) - i32::from(token.is("end")),
            "begin" | "case" => 1,
            "end" => -1,
            _ => 0,
        };
        tokens.push(token);
    }
    (tokens, sql.len()..sql.len())
}

/// A delimiter such as `$$` may be the end of a word.
fn find_delimiter(sql: &str, token: &Token, delimiter: &str) -> Option<Range<usize>> {
    let is_code = matches!(token.kind, TokenKind::Word | TokenKind::Symbol);
    let starts_delimiter = |&index: &usize| sql.get(index..).is_some_and(|rest| rest.starts_with(delimiter));
    let start = is_code.then(|| token.range.clone().find(starts_delimiter))??;
    Some(start..start + delimiter.len())
}

/// `GO` on a line of its own.
fn find_batch_separator(sql: &str, token: &Token) -> Option<Range<usize>> {
    let is_blank = |text: Option<&str>| text.unwrap_or_default().trim().is_empty();
    let is_separator = token.is("go")
        && is_blank(sql[..token.range.start].rsplit('\n').next())
        && is_blank(sql[token.range.end..].split('\n').next());
    is_separator.then(|| token.range.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_has_its_own_delimiters() {
        for (dialect, script, expected) in [
            (Dialect::Postgresql, "\\restrict k\na ';';; b $$ ; $$;\nc", &["a ';'", "b $$ ; $$", "c"][..]),
            (Dialect::Postgresql, "COPY t FROM stdin;\nit's;\n\\.\na; -- b;", &["a"]),
            (
                Dialect::Postgresql,
                "CREATE FUNCTION f() BEGIN ATOMIC a; SELECT CASE END; END; CREATE TABLE t (event int, begin int); b",
                &[
                    "CREATE FUNCTION f() BEGIN ATOMIC a; SELECT CASE END; END",
                    "CREATE TABLE t (event int, begin int)",
                    "b",
                ],
            ),
            (
                Dialect::Mysql,
                "/*M!999999\\- sandbox */\n/*!1 a */;\nDELIMITER $$\nb; END$$\ndelimiter ;\nc;",
                &["/*!1 a */", "b; END", "c"],
            ),
            (
                Dialect::Mysql,
                "CREATE PROCEDURE p() BEGIN IF a THEN b; END IF; CASE c; END CASE; END; d",
                &["CREATE PROCEDURE p() BEGIN IF a THEN b; END IF; CASE c; END CASE; END", "d"],
            ),
            (
                Dialect::Sqlite,
                ".mode csv\nBEGIN; CREATE TRIGGER t BEGIN a(new.end); b; END; COMMIT;",
                &["BEGIN", "CREATE TRIGGER t BEGIN a(new.end); b; END", "COMMIT"],
            ),
            (Dialect::Sqlserver, "a; go b\n GO \nc\ngo", &["a; go b", "c"]),
        ] {
            let statements: Vec<_> = split_script(script, dialect).map(|statement| statement.sql.trim()).collect();
            assert_eq!(statements, expected);
        }
    }
}
