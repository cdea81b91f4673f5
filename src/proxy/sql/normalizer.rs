//! Removes the literals from SQL, and whatever else varies between executions of one statement.

use hookproof_claims::Dialect;
use hookproof_claims::sql::{Escapes, Token, TokenKind, starts_with_phrase, tokenize};

use crate::proxy::framing::MAX_PREFIX_BYTES;
use crate::proxy::statement::{Description, StatementKind};

const PLACEHOLDER: &str = "?";

pub fn describe_sql(sql: &str, dialect: Dialect) -> Description {
    // The terminator becomes a token only if every quote and comment is closed.
    let sql = format!("{sql}\n;");
    let mut tokens = tokenize_unambiguously(&sql, dialect);
    while tokens.pop_if(|token| token.is(";")).is_some() {}
    let mut kinds = Vec::new();
    for statement in tokens.split_mut(|token| token.is(";")) {
        kinds.push(classify_statement(statement));
        if let Some(index) = find_generated_name(statement) {
            statement[index].kind = TokenKind::String;
        }
    }
    let mut text = String::new();
    for term in collapse_lists(replace_literals(&sql, &tokens, dialect)) {
        text.extend((term.follows_space && !text.is_empty()).then_some(' '));
        text.push_str(term.text);
    }
    let precedence = [StatementKind::Commit, StatementKind::Rollback, StatementKind::Other, StatementKind::Begin];
    let kind = precedence.into_iter().find(|kind| kinds.contains(kind));
    Description::new(&text, kind.unwrap_or(StatementKind::Utility))
}

/// Whether a backslash escapes a quote depends on a setting, so both readings are tried. The tokens end with the
/// first string after which they could be the content of a literal.
fn tokenize_unambiguously(sql: &str, dialect: Dialect) -> Vec<Token> {
    let is_valid = |tokens: &[Token]| {
        tokens.last().is_some_and(|last| last.range == (sql.len() - 1..sql.len()))
            && !tokens.iter().any(|token| token.is("\\"))
    };
    let escapes = Escapes::default_for(dialect);
    let mut tokens = tokenize(sql, dialect, escapes);
    if is_valid(&tokens) && sql.contains('\\') {
        let other_escapes = if escapes == Escapes::Standard { Escapes::Backslash } else { Escapes::Standard };
        let other_tokens = tokenize(sql, dialect, other_escapes);
        // The right reading of a truncated statement need not be valid.
        if (is_valid(&other_tokens) || sql.len() > MAX_PREFIX_BYTES / 2)
            && let Some(index) = tokens.iter().zip(&other_tokens).position(|(a, b)| a.range != b.range)
        {
            tokens.truncate(index + 1);
            return tokens;
        }
    }
    // An unescaped quote in any string makes the rest of that string look like SQL.
    if !is_valid(&tokens)
        && let Some(index) =
            tokens.iter().position(|token| is_string(sql, token, dialect) || token.range.end == sql.len())
    {
        tokens.truncate(index + 1);
        tokens[index].kind = TokenKind::String;
    }
    tokens
}

/// In MySQL, double quotes enclose a string unless the SQL mode has ANSI_QUOTES.
fn is_string(sql: &str, token: &Token, dialect: Dialect) -> bool {
    token.kind == TokenKind::String || (dialect == Dialect::Mysql && sql[token.range.clone()].starts_with('"'))
}

fn classify_statement(tokens: &[Token]) -> StatementKind {
    let starts_with_any = |phrases: &[&str]| phrases.iter().any(|phrase| starts_with_phrase(tokens, phrase));
    // Connection pools test a connection with `SELECT 1`.
    let is_ping = matches!(tokens, [select, value] if select.is("select") && !value.is("*"));
    if starts_with_any(&["commit", "end", "xa commit"]) {
        StatementKind::Commit
    } else if starts_with_any(&["rollback", "abort", "xa rollback"]) {
        if tokens.iter().any(|token| token.is("to")) { StatementKind::Utility } else { StatementKind::Rollback }
    } else if starts_with_any(&["begin", "start transaction", "xa start"]) && !starts_with_any(&["begin not atomic"]) {
        StatementKind::Begin
    } else if starts_with_any(&["set statement"]) {
        // MariaDB's prefix to any statement.
        StatementKind::Other
    } else if tokens.is_empty() || is_ping || starts_with_any(&["set", "show", "savepoint", "release", "deallocate"]) {
        StatementKind::Utility
    } else {
        StatementKind::Other
    }
}

/// Returns the index of the name of a savepoint, a cursor or a deallocated statement, which clients generate.
fn find_generated_name(tokens: &[Token]) -> Option<usize> {
    let first = tokens.first()?;
    let index = if first.is("declare") {
        1
    } else if first.is_any(&["savepoint", "release", "fetch", "move", "close", "deallocate"])
        || (first.is("rollback") && tokens.iter().any(|token| token.is("to")))
    {
        tokens.len() - 1
    } else {
        tokens.windows(3).position(|window| starts_with_phrase(window, "where current of"))? + 3
    };
    tokens.get(index).is_some_and(|token| index > 0 && token.is_name() && !token.is("all")).then_some(index)
}

#[derive(Clone, Copy)]
struct Term<'a> {
    text: &'a str,
    follows_space: bool,
}

fn replace_literals<'a>(sql: &'a str, tokens: &[Token], dialect: Dialect) -> Vec<Term<'a>> {
    let (mut terms, mut end) = (Vec::<Term>::new(), 0);
    for token in tokens {
        // A number can consist of several tokens.
        if token.range.start < end {
            end = end.max(token.range.end);
            continue;
        }
        let mut term = Term { text: &sql[token.range.clone()], follows_space: token.range.start > end };
        let number_length = measure_number(&sql.as_bytes()[token.range.start..]);
        end = token.range.end.max(token.range.start + number_length);
        if number_length > 0 || is_string(sql, token, dialect) {
            let prefix_start = terms.len() - count_literal_prefix_terms(&terms, term, number_length > 0);
            term = Term { text: PLACEHOLDER, ..terms.drain(prefix_start..).next().unwrap_or(term) };
        }
        terms.push(term);
    }
    terms
}

/// Returns the length of the number or the parameter (`$1`) that `sql` starts with, or 0.
fn measure_number(sql: &[u8]) -> usize {
    if !matches!(sql, [b'0'..=b'9', ..] | [b'.' | b'$', b'0'..=b'9', ..]) {
        return 0;
    }
    let continues_number = |window: &&[u8]| match window {
        [b'e' | b'E', b'+' | b'-', next] => next.is_ascii_digit(),
        [_, byte, _] => byte.is_ascii_alphanumeric() || b"_.".contains(byte),
        _ => false,
    };
    1 + sql.windows(3).take_while(continues_number).count()
}

/// Counts the last of `terms` that belong to `literal`: a sign, or a prefix as in `x'1f'` and `_utf8mb4'a'`.
fn count_literal_prefix_terms(terms: &[Term], literal: Term, is_number: bool) -> usize {
    let is_prefix =
        |text: &str| text.starts_with('_') || ["x", "b", "n"].iter().any(|it| text.eq_ignore_ascii_case(it));
    match terms {
        [.., previous, sign @ Term { text: "-", .. }] if is_number && !literal.follows_space => {
            usize::from(sign.follows_space || "([,=<>".contains(previous.text))
        }
        _ if is_number || literal.follows_space => 0,
        [.., Term { text: "u" | "U", .. }, Term { text: "&", .. }] => 2,
        [.., prefix] => usize::from(is_prefix(prefix.text)),
        [] => 0,
    }
}

/// Reduces a bracketed list of equal items, and a run of equal rows, to its first.
fn collapse_lists(terms: Vec<Term>) -> Vec<Term> {
    let are_equal = |a: &[Term], b: &[Term]| a.iter().map(|term| term.text).eq(b.iter().map(|term| term.text));
    let mut output: Vec<Term> = Vec::with_capacity(terms.len());
    // For each open bracket, its index and that of its first comma.
    let mut open_brackets: Vec<(usize, Option<usize>)> = Vec::new();
    for term in terms {
        output.push(term);
        let index = output.len() - 1;
        match (term.text, open_brackets.last_mut()) {
            ("(" | "[", _) => open_brackets.push((index, None)),
            (",", Some((_, first_comma @ None))) => *first_comma = Some(index),
            (")" | "]", Some(&mut (start, first_comma))) => {
                open_brackets.pop();
                if let Some(comma) = first_comma.filter(|&comma| comma < index) {
                    let item = &output[start + 1..comma];
                    let mut other_items = output[comma..index].chunks(item.len() + 1);
                    if other_items.all(|other| other[0].text == "," && are_equal(&other[1..], item)) {
                        output.drain(comma..index);
                    }
                }
                let (before, row) = output.split_at(start);
                if let [before @ .., Term { text: ",", .. }] = before
                    && let Some(previous_start) = before.len().checked_sub(row.len())
                    && are_equal(&before[previous_start..], row)
                {
                    output.truncate(start - 1);
                    if let Some((_, first_comma)) = open_brackets.last_mut() {
                        first_comma.take_if(|comma| *comma == start - 1);
                    }
                }
            }
            _ => {}
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_texts(dialect: Dialect, cases: &[(&str, &str)]) {
        for (sql, expected) in cases {
            assert_eq!(describe_sql(sql, dialect).text, *expected, "{sql}");
        }
    }

    #[test]
    fn literals_and_comments_are_removed() {
        assert_texts(
            Dialect::Postgresql,
            &[
                ("/* trace /* 1 */ */ SELECT\n\t\"A b\".c1 -- it's\n FROM t;;", "SELECT \"A b\".c1 FROM t"),
                (
                    "SELECT 'a''b', E'c\\'d', $$e$$, $f$ $$ $f$, U&'g', x'1F', B'1'::bit",
                    "SELECT ?, ?, ?, ?, ?, ?, ?::bit",
                ),
                ("SELECT 1.5e-10, .5, 0x1F, 1_000, a-1, $12 WHERE b = -3", "SELECT ?, ?, ?, ?, a-?, ? WHERE b = ?"),
                ("SELECT 'C:\\', 'secret' FROM \"a\u{1b}\u{202e}b\"", "SELECT ?, ? FROM \"ab\""),
                ("ALTER ROLE a PASSWORD 'it\\'s secret' LOGIN", "ALTER ROLE a PASSWORD ?"),
            ],
        );
        assert_texts(
            Dialect::Mysql,
            &[
                ("SELECT \"secret\", `a`, _binary'\\0\\'', 0xAB, 1.5e+3 # id", "SELECT ?, `a`, ?, ?, ?"),
                ("SET a = '{\\\"b\\\":\\\"it\\'s\\\"}', c = /*!50000 'secret' */", "SET a = ?, c = ?"),
            ],
        );
    }

    #[test]
    fn the_rest_is_dropped_if_the_quoting_is_ambiguous_or_unterminated() {
        for dialect in [Dialect::Postgresql, Dialect::Mysql] {
            assert_texts(
                dialect,
                &[
                    ("SELECT 'it's secret' FROM a", "SELECT ?"),
                    ("SELECT a, \"secret", "SELECT a, ?"),
                    ("SELECT 'a\\', secret -- ', b", "SELECT ?"),
                    ("SELECT a /* secret", "SELECT a"),
                ],
            );
        }
        assert_texts(Dialect::Postgresql, &[("SELECT $a$ secret $b$", "SELECT ?")]);
    }

    #[test]
    fn no_prefix_of_a_statement_reveals_a_literal() {
        for (dialect, sql) in [
            (Dialect::Postgresql, "f('secret''secret', E'\\'secret\\\\', $é$'secret$é$, 7777, '\\', 'secret')"),
            (Dialect::Mysql, "f('secret\\'secret', \"\\\"secret\\\\\", '\\' # secret', 7.777e7, 'secret')"),
        ] {
            for (length, _) in sql.char_indices() {
                let text = describe_sql(&sql[..length], dialect).text;
                assert!(!text.contains(['s', '7']), "{} became {text}", &sql[..length]);
            }
        }
    }

    #[test]
    fn a_truncated_statement_reveals_no_literal_under_the_other_escape_setting() {
        let sql = format!("SELECT 'a\\', ' secret {}", "x".repeat(MAX_PREFIX_BYTES));
        assert_eq!(describe_sql(&sql, Dialect::Mysql).text, "SELECT ?");
    }

    #[test]
    fn lists_and_generated_names_are_collapsed() {
        assert_texts(
            Dialect::Postgresql,
            &[
                ("a IN (1, -2,3) AND b = ANY(ARRAY[$1::uuid, $2::uuid])", "a IN (?) AND b = ANY(ARRAY[?::uuid])"),
                (
                    "VALUES ($1, now(), $2), ($3, now(), $4),($5, now(), $6) RETURNING a",
                    "VALUES (?, now(), ?) RETURNING a",
                ),
                ("(a, b) IN ((1, 2), (3, 4), (5, 6))", "(a, b) IN ((?))"),
                ("f(,) ) (,,", "f() ) (,,"),
                (
                    "SAVEPOINT \"s1_x2\"; RELEASE SAVEPOINT a; ROLLBACK TO b",
                    "SAVEPOINT ?; RELEASE SAVEPOINT ?; ROLLBACK TO ?",
                ),
                ("DECLARE c1 CURSOR FOR TABLE a; FETCH 5 FROM c1", "DECLARE ? CURSOR FOR TABLE a; FETCH ? FROM ?"),
                ("DELETE FROM a WHERE CURRENT OF c1; CLOSE ALL", "DELETE FROM a WHERE CURRENT OF ?; CLOSE ALL"),
            ],
        );
    }

    #[test]
    fn the_fingerprint_covers_what_the_text_omits() {
        let [first, second] = ["a", "b"].map(|end| describe_sql(&("é ".repeat(400) + end), Dialect::Postgresql));
        assert_eq!((first.text.chars().count(), &first.text), (601, &second.text));
        assert_ne!(first.fingerprint, second.fingerprint);
    }

    #[test]
    fn transaction_control_is_classified() {
        for (sql, expected) in [
            ("/* a */ commit;", StatementKind::Commit),
            ("INSERT INTO a VALUES (1); END", StatementKind::Commit),
            ("START TRANSACTION; SET LOCAL a = 1", StatementKind::Begin),
            ("ROLLBACK", StatementKind::Rollback),
            ("ROLLBACK TO SAVEPOINT a", StatementKind::Utility),
            ("SELECT 1", StatementKind::Utility),
            ("BEGIN; SELECT claim('commit')", StatementKind::Other),
        ] {
            assert_eq!(describe_sql(sql, Dialect::Postgresql).kind, expected, "{sql}");
        }
    }
}
