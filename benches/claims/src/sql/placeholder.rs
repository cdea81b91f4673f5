//! Finds a driver's placeholder that was left in SQL copied from an application.

use std::ops::Range;

use super::{Escapes, Token, TokenKind, tokenize};
use crate::Dialect;

const KEYWORDS_BEFORE_OPERAND: &[&str] =
    &["select", "where", "and", "or", "between", "like", "when", "then", "else", "limit", "offset", "interval"];
const SYMBOLS_BEFORE_OPERAND: &[&str] = &["=", "<", ">", "(", ",", "+", "-", "*", "/"];

/// The range of the first `$1`, `?`, `:name`, `%s` or `%(name)s`.
pub fn find_placeholder(sql: &str, dialect: Dialect) -> Option<Range<usize>> {
    let tokens = tokenize(sql, dialect, Escapes::default_for(dialect));
    (1..tokens.len()).find_map(|index| {
        // After an operand, `?` and `%` are operators, and `:` belongs to a cast, a label or a slice.
        let previous = &tokens[index - 1];
        let is_operand = previous.is_any(KEYWORDS_BEFORE_OPERAND) || previous.is_any(SYMBOLS_BEFORE_OPERAND);
        let last = match &tokens[index..] {
            [numbered, ..] if is_numbered_parameter(numbered) => numbered,
            _ if !is_operand => return None,
            [mark, ..] if mark.is("?") => mark,
            [mark, name, ..] if mark.is_any(&[":", "%"]) && name.is_name() && name.range.start == mark.range.end => {
                name
            }
            [mark, open, _, close, format, ..] if mark.is("%") && open.is("(") && close.is(")") => format,
            _ => return None,
        };
        Some(tokens[index].range.start..last.range.end)
    })
}

fn is_numbered_parameter(token: &Token) -> bool {
    token.kind == TokenKind::Word && token.text.strip_prefix('$').is_some_and(|number| number.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_found() {
        for (sql, expected) in [
            ("SELECT a WHERE b = ANY($12::int[])", Some("$12")),
            ("SELECT a LIMIT ?", Some("?")),
            ("SELECT f(a, :worker_id)", Some(":worker_id")),
            ("SELECT a WHERE b <= %s", Some("%s")),
            ("SELECT a WHERE b <= %(now)s", Some("%(now)s")),
            ("SELECT tags ? 'a', tags ?| b, c @? d, e::text, f[1:n], g %s, '$1 ?', $$ $1 $$ -- = ?", None),
        ] {
            assert_eq!(find_placeholder(sql, Dialect::Postgresql).map(|range| &sql[range]), expected, "{sql}");
        }
    }
}
