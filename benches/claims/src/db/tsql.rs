//! Prepares a strategy's T-SQL, which may be several statements without separators, for SQL Server.

use std::ops::Range;

use crate::Dialect;
use crate::sql::{Escapes, Token, TokenKind, starts_with_phrase, tokenize};

pub(super) const COUNT_COLUMN: &str = "hookproof_affected";
/// The driver returns either rows or a count, so the count is selected as an extra row. Unlike the
/// protocol's count, it is unaffected by `SET NOCOUNT ON` and excludes the rows that triggers change.
pub(super) const ROW_COUNT_QUERY: &str = "SELECT ROWCOUNT_BIG() AS hookproof_affected";
const COUNT_DECLARATION: &str = "DECLARE @hookproof_count bigint, @hookproof_unused bit; ";
/// Like [`ROW_COUNT_QUERY`], but it then assigns from as many rows, so that the strategy reads the same `@@ROWCOUNT`.
const PRESERVING_ROW_COUNT_QUERY: &str = "SET @hookproof_count = ROWCOUNT_BIG(); \
    SELECT @hookproof_count AS hookproof_affected; \
    SELECT TOP (@hookproof_count) @hookproof_unused = 0 FROM sys.all_columns AS a CROSS JOIN sys.all_columns AS b";

const WRITE_KEYWORDS: &[&str] = &["insert", "update", "delete", "merge"];
/// Reserved words that are part of no write, outside parentheses and `CASE`.
const STATEMENT_KEYWORDS: &[&str] = &[
    "alter",
    "begin",
    "break",
    "close",
    "commit",
    "continue",
    "create",
    "deallocate",
    "declare",
    "drop",
    "else",
    "end",
    "goto",
    "if",
    "open",
    "print",
    "raiserror",
    "return",
    "rollback",
    "save",
    "truncate",
    "waitfor",
    "while",
];
const MODULE_KEYWORDS: &[&str] = &["proc", "procedure", "function", "trigger", "view", "schema"];

pub(super) struct Batch {
    /// The SQL, which selects [`COUNT_COLUMN`] after each write if `has_row_count` is set.
    pub sql: String,
    pub has_row_count: bool,
    /// Whether it makes a temporary table, a transaction or a setting, which would end with `sp_executesql`.
    pub changes_session: bool,
}

impl Batch {
    pub fn parse(sql: &str) -> Self {
        let tokens = merge_prefixes(tokenize(sql, Dialect::Sqlserver, Escapes::Standard));
        if defines_module(&tokens) {
            return Self { sql: sql.into(), has_row_count: false, changes_session: false };
        }
        let outer_tokens = list_outer_tokens(&tokens);
        let writes = find_writes(&outer_tokens);
        let has_setting = |index: usize| {
            let is_in_write = writes.iter().any(|write| write.contains(&index));
            let is_option = |name: &Token| name.kind == TokenKind::Word && !name.text.starts_with('@');
            !is_in_write && matches!(&outer_tokens[index..], [set, name, ..] if set.is("set") && is_option(name))
        };
        let temporary_tables = list_created_temporary_tables(&outer_tokens);
        let changes_session = !temporary_tables.is_empty()
            || (0..outer_tokens.len()).any(|index| controls_transaction(&outer_tokens[index..]) || has_setting(index));
        // As after the reset of a pooled connection, a table of the previous execution is gone.
        let mut rewritten: String = temporary_tables
            .iter()
            .map(|table| format!("DROP TABLE IF EXISTS {}; ", &sql[table.range.clone()]))
            .collect();

        // Any later statement, even `COMMIT` or `SET`, resets the count.
        let is_followed = |write: &&Range<usize>| outer_tokens[write.end..].iter().any(|token| !token.is(";"));
        let counted: Vec<_> =
            writes.iter().filter(|write| has_permanent_target(&outer_tokens[(*write).clone()])).collect();
        let has_row_count = counted.iter().any(is_followed);
        let reads_count = tokens.iter().any(|token| token.is_any(&["@@rowcount", "rowcount_big"]));
        let (declaration, count_query) =
            if reads_count { (COUNT_DECLARATION, PRESERVING_ROW_COUNT_QUERY) } else { ("", ROW_COUNT_QUERY) };
        let mut copied_length = 0;
        if has_row_count {
            rewritten += declaration;
            for write in counted {
                let (start, end) = (outer_tokens[write.start].range.start, outer_tokens[write.end - 1].range.end);
                // A block, as the write may be the body of `IF` or `WHILE`.
                rewritten += &format!("{} BEGIN {}; {count_query} END ", &sql[copied_length..start], &sql[start..end]);
                copied_length = end;
            }
        }
        Self { sql: rewritten + &sql[copied_length..], has_row_count, changes_session }
    }
}

/// Makes one word of `@name`, `@@name` and `#name`, so that `@end` is no keyword.
fn merge_prefixes(tokens: Vec<Token>) -> Vec<Token> {
    let mut merged: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let is_name_part = token.kind == TokenKind::Word || token.is_any(&["@", "#"]);
        match merged.last_mut() {
            Some(last)
                if is_name_part
                    && matches!(last.kind, TokenKind::Word | TokenKind::Symbol)
                    && last.text.starts_with(['@', '#'])
                    && last.range.end == token.range.start =>
            {
                last.text += &token.text;
                (last.kind, last.range.end) = (TokenKind::Word, token.range.end);
            }
            _ => merged.push(token),
        }
    }
    merged
}

/// Such a definition extends to the end of its batch.
fn defines_module(tokens: &[Token]) -> bool {
    let mut tokens = tokens.iter().skip_while(|token| token.is(";"));
    tokens.next().is_some_and(|first| first.is_any(&["create", "alter"]))
        && tokens.find(|token| !token.is_any(&["or", "alter"])).is_some_and(|kind| kind.is_any(MODULE_KEYWORDS))
}

/// Replaces each outermost parenthesis or `CASE` expression by one `(` token that spans it.
fn list_outer_tokens(tokens: &[Token]) -> Vec<Token> {
    let (mut outer_tokens, mut closings) = (Vec::<Token>::new(), Vec::<&str>::new());
    for token in tokens {
        let closing = [("(", ")"), ("case", "end")].into_iter().find(|(opening, _)| token.is(opening));
        match outer_tokens.last_mut() {
            Some(group) if !closings.is_empty() => group.range.end = token.range.end,
            _ if closing.is_some() => {
                outer_tokens.push(Token { kind: TokenKind::Symbol, text: "(".into(), ..token.clone() })
            }
            _ => outer_tokens.push(token.clone()),
        }
        closings.pop_if(|closing| token.is(closing));
        closings.extend(closing.map(|(_, closing)| closing));
    }
    outer_tokens
}

fn controls_transaction(tokens: &[Token]) -> bool {
    tokens[0].is_any(&["commit", "rollback"])
        || ["begin tran", "begin transaction", "begin distributed"]
            .iter()
            .any(|phrase| starts_with_phrase(tokens, phrase))
}

/// A global one, `##name`, outlives `sp_executesql`, and may be another session's.
fn is_temporary_table(token: &Token) -> bool {
    token.is_name() && token.text.starts_with('#') && !token.text.starts_with("##")
}

/// The names after `CREATE TABLE` and `SELECT … INTO`.
fn list_created_temporary_tables(tokens: &[Token]) -> Vec<&Token> {
    let is_created = |index: usize| match &tokens[..index] {
        [.., create, table] if create.is("create") => table.is("table"),
        [before @ .., into] if into.is("into") => {
            let mut keywords = before.iter().rev();
            keywords
                .find(|token| token.is_any(&["select", "insert", "merge", "output"]))
                .is_some_and(|last| last.is("select"))
        }
        _ => false,
    };
    (0..tokens.len())
        .filter(|&index| is_temporary_table(&tokens[index]) && is_created(index))
        .map(|index| &tokens[index])
        .collect()
}

/// Whether `tokens[index]` is the verb of an `INSERT`, `UPDATE`, `DELETE` or `MERGE` statement.
fn is_write_verb(tokens: &[Token], index: usize) -> bool {
    // These are the actions of a `MERGE`, a cursor's `FOR UPDATE`, and a foreign key's `ON DELETE`.
    let is_clause = match &tokens[..index] {
        [.., previous] if previous.is("on") => {
            tokens.get(index + 1).is_some_and(|action| action.is_any(&["cascade", "set", "no"]))
        }
        [.., previous] => previous.is_any(&["then", "for"]),
        [] => false,
    };
    tokens[index].is_any(WRITE_KEYWORDS)
        && !is_clause
        && !tokens.get(index + 1).is_some_and(|next| next.is_any(&["join", "statistics", "union"]))
}

/// The token range of each write, with its common table expressions and without its semicolon.
fn find_writes(tokens: &[Token]) -> Vec<Range<usize>> {
    let verb_indexes = (0..tokens.len()).filter(|&index| is_write_verb(tokens, index));
    verb_indexes.map(|index| find_write_start(tokens, index)..find_write_end(tokens, index)).collect()
}

/// Steps back over `WITH name [(columns)] AS (query), …`.
fn find_write_start(tokens: &[Token], verb_index: usize) -> usize {
    let mut before = &tokens[..verb_index];
    while let [rest @ .., keyword, query] = before
        && keyword.is("as")
        && query.is("(")
    {
        let rest = rest.split_last().filter(|(columns, _)| columns.is("(")).map_or(rest, |(_, rest)| rest);
        match rest {
            [rest @ .., with, _name] if with.is("with") => return rest.len(),
            [rest @ .., comma, _name] if comma.is(",") => before = rest,
            _ => break,
        }
    }
    verb_index
}

fn find_write_end(tokens: &[Token], verb_index: usize) -> usize {
    let verb = &tokens[verb_index];
    // The `SET` of an `UPDATE`, or the source of an `INSERT`, is still to come.
    let mut expects_clause = verb.is_any(&["update", "insert"]);
    let clause_keywords: &[&str] = if verb.is("update") { &["set"] } else { &["select", "exec", "execute", "values"] };
    let is_end = |&index: &usize| {
        let (previous, token) = (&tokens[index - 1], &tokens[index]);
        if expects_clause && token.is_any(clause_keywords) {
            expects_clause = false;
            return false;
        }
        token.is(";")
            // Only a semicolon ends a `MERGE`.
            || !verb.is("merge")
                && (token.is_any(STATEMENT_KEYWORDS)
                    || token.is_any(&["set", "exec", "execute"])
                    || token.is("select") && !previous.is_any(&["union", "all", "except", "intersect"])
                    || token.is("fetch") && !previous.is_any(&["row", "rows"])
                    || tokens.get(index + 1).is_some_and(|colon| colon.is(":"))
                    || is_write_verb(tokens, index))
    };
    (verb_index + 1..tokens.len()).find(is_end).unwrap_or(tokens.len())
}

/// False for a write to a table variable or a temporary table.
fn has_permanent_target(write: &[Token]) -> bool {
    let mut after_verb = write.iter().skip_while(|token| !token.is_any(WRITE_KEYWORDS)).skip(1);
    let target = after_verb.find(|token| !token.is_any(&["top", "(", "percent", "into", "from"]));
    target.is_some_and(|target| !target.text.starts_with(['@', '#']))
}
