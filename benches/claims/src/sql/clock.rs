//! Moves the server's clock as a statement reads it, so that a lease can expire without a wait.

use std::ops::Range;
use std::time::Duration;

use super::{Escapes, Token, TokenKind, starts_with_phrase, tokenize};
use crate::Dialect;

/// The clocks that need no parentheses.
const KEYWORDS: &[&str] = &["current_timestamp", "localtimestamp", "utc_timestamp"];
const FUNCTIONS: &[&str] = &[
    "now",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "sysdate",
    "getdate",
    "getutcdate",
    "sysdatetime",
    "sysutcdatetime",
    "sysdatetimeoffset",
];
/// Without an argument, these give the current time.
const EPOCH_FUNCTIONS: &[&str] = &["unix_timestamp", "unixepoch"];
const SQLITE_FUNCTIONS: &[&str] = &["datetime", "julianday"];

/// The PostgreSQL setting that [`make_clock_adjustable`] adds to the clock, in seconds with a decimal point.
pub const CLOCK_OFFSET_SETTING: &str = "hookproof.clock_offset";
/// A function body may hold dynamic SQL in a string.
const MAX_STRING_DEPTH: usize = 3;
/// A smaller number that is added to a column is taken for a counter's increment.
const MIN_PERIOD: u64 = 60;

/// Returns `sql` with `offset` added to each reading of the server's clock.
pub fn shift_clock(sql: &str, dialect: Dialect, offset: Duration) -> String {
    replace_readings(sql, dialect, 0, &|reading, first| add_offset(reading, first, dialect, offset))
}

/// Returns a PostgreSQL definition whose functions, triggers and defaults add [`CLOCK_OFFSET_SETTING`] to the clock.
pub fn make_clock_adjustable(sql: &str) -> String {
    // A dollar-quoted string needs no escapes inside a function body. The 0 stands alone if nothing is set.
    let offset = format!("concat(current_setting($hookproof${CLOCK_OFFSET_SETTING}$hookproof$, true), 0)::float8");
    replace_readings(sql, Dialect::Postgresql, 0, &|reading, _| {
        format!("({reading} + make_interval(secs => {offset}))")
    })
}

pub fn reads_clock(sql: &str, dialect: Dialect) -> bool {
    replace_readings(sql, dialect, 0, &|_, _| String::new()) != sql
}

/// `replace` gets each reading and its first token. `depth` counts the strings around `sql`.
fn replace_readings(sql: &str, dialect: Dialect, depth: usize, replace: &dyn Fn(&str, &Token) -> String) -> String {
    let tokens = tokenize(sql, dialect, Escapes::default_for(dialect));
    let (mut replaced, mut copied_length) = (String::new(), 0);
    for (index, token) in tokens.iter().enumerate() {
        let follows = |texts: &[&str]| index > 0 && tokens[index - 1].is_any(texts);
        let is_code =
            dialect == Dialect::Postgresql && depth < MAX_STRING_DEPTH && (depth > 0 || follows(&["as", "do"]));
        let (range, replacement) = match find_clock_end(&tokens[index..], dialect) {
            _ if token.range.start < copied_length || follows(&[".", "@", "function"]) => continue,
            Some(last) => (token.range.start..last.range.end, replace(&sql[token.range.start..last.range.end], token)),
            None if is_code && let Some(range) = find_string_content(sql, token) => {
                (range.clone(), replace_readings(&sql[range], dialect, depth + 1, replace))
            }
            None => continue,
        };
        replaced.extend([&sql[copied_length..range.start], &replacement]);
        copied_length = range.end;
    }
    replaced + &sql[copied_length..]
}

/// The range between the quotes of `token`, if it is a string.
fn find_string_content(sql: &str, token: &Token) -> Option<Range<usize>> {
    let source = (token.kind == TokenKind::String).then_some(&sql[token.range.clone()])?;
    let quote = source.strip_prefix('$').map_or(Some("'"), |rest| Some(&source[..rest.find('$')? + 2]))?;
    let start = token.range.start + quote.len();
    Some(start..start + source.strip_prefix(quote)?.strip_suffix(quote)?.len())
}

/// The last token of the clock reading that `tokens` starts with.
fn find_clock_end(tokens: &[Token], dialect: Dialect) -> Option<&Token> {
    let (first, rest) = tokens.split_first()?;
    let is_sqlite = dialect == Dialect::Sqlite;
    match rest {
        [_, function @ ..] if starts_with_phrase(tokens, "pg_catalog .") => find_clock_end(function, dialect),
        [open, close, ..] if open.is("(") && close.is(")") => [KEYWORDS, FUNCTIONS, EPOCH_FUNCTIONS, SQLITE_FUNCTIONS]
            .iter()
            .any(|names| first.is_any(names))
            .then_some(close),
        [open, argument, close, ..] if open.is("(") && close.is(")") => {
            let is_subsecond_epoch = first.is("unixepoch") && argument.text.starts_with("subsec");
            (first.is_any(KEYWORDS) || first.is_any(FUNCTIONS) || is_subsecond_epoch).then_some(close)
        }
        _ => (first.is_any(KEYWORDS) || (is_sqlite && first.kind == TokenKind::String && first.text == "now"))
            .then_some(first),
    }
}

fn add_offset(reading: &str, first: &Token, dialect: Dialect, offset: Duration) -> String {
    let (whole_seconds, seconds) = (offset.as_secs(), offset.as_secs_f64());
    match dialect {
        _ if first.is_any(EPOCH_FUNCTIONS) => format!("({reading} + {whole_seconds})"),
        Dialect::Postgresql => format!("({reading} + interval '{seconds} seconds')"),
        Dialect::Mysql => format!("({reading} + INTERVAL {seconds} SECOND)"),
        Dialect::Sqlserver => format!("DATEADD(second, {whole_seconds}, {reading})"),
        Dialect::Sqlite if first.is_any(SQLITE_FUNCTIONS) => format!("{}('now', '+{seconds} seconds')", first.text),
        Dialect::Sqlite if first.kind == TokenKind::String => format!("julianday('now', '+{seconds} seconds')"),
        Dialect::Sqlite => format!("datetime('now', '+{seconds} seconds')"),
    }
}

/// Whether `sql` adds to the clock, or adds a period to a column. `{{now}}` must have been rendered as `CURRENT_TIMESTAMP`.
pub fn adds_to_clock(sql: &str, dialect: Dialect) -> bool {
    let tokens = tokenize(sql, dialect, Escapes::default_for(dialect));
    let assignments = tokens.split(|token| token.is("where")).next().unwrap_or_default();
    let mut depth = 0;
    let mut expressions = assignments.split(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0 && token.is(",")
    });
    expressions.any(|expression| {
        let is_addition =
            |token: &Token| token.text.starts_with('+') || token.is_any(&["date_add", "dateadd", "timestampadd"]);
        let is_period = |token: &Token| {
            token.is("interval")
                || token.kind == TokenKind::String && token.text.starts_with('+')
                || token.text.parse::<u64>().is_ok_and(|number| number >= MIN_PERIOD)
        };
        let reads_clock = (0..expression.len()).any(|index| find_clock_end(&expression[index..], dialect).is_some());
        (reads_clock || expression.iter().any(is_period)) && expression.iter().any(is_addition)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_clock_readings_are_shifted() {
        for (dialect, sql, expected) in [
            (
                Dialect::Postgresql,
                "pg_catalog.now() < t.now, 'now()', now, CURRENT_TIMESTAMP",
                "(pg_catalog.now() + interval '60 seconds') < t.now, 'now()', now, (CURRENT_TIMESTAMP + interval '60 seconds')",
            ),
            (
                Dialect::Mysql,
                "UNIX_TIMESTAMP(NOW(3)), UNIX_TIMESTAMP(), UNIX_TIMESTAMP(a)",
                "UNIX_TIMESTAMP((NOW(3) + INTERVAL 60 SECOND)), (UNIX_TIMESTAMP() + 60), UNIX_TIMESTAMP(a)",
            ),
            (
                Dialect::Sqlite,
                "strftime('%s', 'now'), datetime()",
                "strftime('%s', julianday('now', '+60 seconds')), datetime('now', '+60 seconds')",
            ),
            (Dialect::Sqlserver, "a < SYSUTCDATETIME()", "a < DATEADD(second, 60, SYSUTCDATETIME())"),
        ] {
            assert_eq!(shift_clock(sql, dialect, Duration::from_secs(60)), expected);
        }
    }

    #[test]
    fn a_definition_is_adjusted_inside_its_function_bodies() {
        let sql = "CREATE FUNCTION f(a text DEFAULT 'now()') AS $$ EXECUTE $q$ SELECT NOW() $q$; RETURN now(); $$";
        let adjusted = make_clock_adjustable(sql);
        assert_eq!(adjusted.matches(CLOCK_OFFSET_SETTING).count(), 2);
        assert!(adjusted.contains("'now()') AS $$ EXECUTE $q$ SELECT (NOW() + make_interval("), "{adjusted}");
        assert!(reads_clock(sql, Dialect::Postgresql));
        assert!(!reads_clock("CREATE TABLE t (now int, a text DEFAULT 'now()')", Dialect::Postgresql));
    }

    #[test]
    fn a_future_time_is_distinguished_from_the_current_time() {
        assert!(adds_to_clock("UPDATE q SET a = 1, run_at = now() + interval '1 hour'", Dialect::Postgresql));
        assert!(adds_to_clock("UPDATE q SET run_at = datetime('now', '+1 hour')", Dialect::Sqlite));
        assert!(adds_to_clock("UPDATE q SET run_at = run_at + interval '1 day'", Dialect::Postgresql));
        assert!(!adds_to_clock("UPDATE q SET a = a + 1, done_at = now() WHERE b + 5 > now()", Dialect::Postgresql));
    }
}
