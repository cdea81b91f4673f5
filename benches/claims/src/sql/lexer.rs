//! Splits SQL into tokens by each dialect's rules for comments, quoted names and strings.

use std::ops::Range;

use crate::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a number or an unquoted name.
    Word,
    QuotedName,
    String,
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    /// In lower case, without quotes and escapes.
    pub text: String,
    pub range: Range<usize>,
}

impl Token {
    /// Whether this is the keyword or symbol `text`.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol) && self.text == text
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName)
    }
}

/// Whether a backslash escapes the next character of a plain string. MySQL and PostgreSQL each have a setting for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    Standard,
    Backslash,
}

impl Escapes {
    pub fn default_for(dialect: Dialect) -> Self {
        if dialect == Dialect::Mysql { Self::Backslash } else { Self::Standard }
    }
}

/// Whether `tokens` begins with the space-separated keywords and symbols of `phrase`.
pub fn starts_with_phrase(tokens: &[Token], phrase: &str) -> bool {
    phrase.split(' ').enumerate().all(|(index, text)| tokens.get(index).is_some_and(|token| token.is(text)))
}

pub fn ends_with_semicolon(sql: &str, dialect: Dialect) -> bool {
    iter_tokens(sql, dialect, Escapes::default_for(dialect)).last().is_some_and(|token| token.is(";"))
}

pub fn tokenize(sql: &str, dialect: Dialect, escapes: Escapes) -> Vec<Token> {
    iter_tokens(sql, dialect, escapes).collect()
}

/// Drops comments. An unterminated string or comment extends to the end of `sql`.
pub fn iter_tokens(sql: &str, dialect: Dialect, escapes: Escapes) -> impl Iterator<Item = Token> {
    let (mut start, mut is_in_executable_comment) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let rest = &sql[start..];
            let first = rest.chars().next()?;
            start += if first.is_whitespace() {
                first.len_utf8()
            } else if let Some(length) = measure_executable_comment_opening(rest, dialect) {
                is_in_executable_comment = true;
                length
            } else if is_in_executable_comment && rest.starts_with("*/") {
                is_in_executable_comment = false;
                2
            } else if let Some(length) = measure_comment(rest, dialect) {
                length
            } else {
                let (kind, text, length) = read_token(rest, first, dialect, escapes);
                start += length;
                return Some(Token { kind, text: text.to_lowercase(), range: start - length..start });
            };
        }
    })
}

/// MySQL executes the content of `/*!50000 … */`, and MariaDB also that of `/*M! … */`.
fn measure_executable_comment_opening(sql: &str, dialect: Dialect) -> Option<usize> {
    let content = sql.strip_prefix("/*!").or_else(|| sql.strip_prefix("/*M!")).filter(|_| dialect == Dialect::Mysql)?;
    Some(sql.len() - content.trim_start_matches(|character: char| character.is_ascii_digit()).len())
}

fn measure_comment(sql: &str, dialect: Dialect) -> Option<usize> {
    let is_line_comment = match (dialect, sql.as_bytes()) {
        (Dialect::Mysql, [b'-', b'-', next, ..]) => next.is_ascii_whitespace() || next.is_ascii_control(),
        (Dialect::Mysql, [b'#', ..]) | (_, [b'-', b'-', ..]) => true,
        _ => false,
    };
    if is_line_comment {
        let line_ends: &[char] = if dialect == Dialect::Postgresql { &['\n', '\r'] } else { &['\n'] };
        return Some(sql.find(line_ends).unwrap_or(sql.len()));
    }
    let can_nest = matches!(dialect, Dialect::Postgresql | Dialect::Sqlserver);
    let (mut depth, mut rest) = (1, sql.strip_prefix("/*")?.as_bytes());
    while depth > 0 {
        (depth, rest) = match rest {
            [b'*', b'/', after @ ..] => (depth - 1, after),
            [b'/', b'*', after @ ..] if can_nest => (depth + 1, after),
            [_, after @ ..] => (depth, after),
            [] => break,
        };
    }
    Some(sql.len() - rest.len())
}

/// Returns the kind, the text and the length in bytes of the token that `sql` starts with.
fn read_token(sql: &str, first: char, dialect: Dialect, escapes: Escapes) -> (TokenKind, String, usize) {
    let quoted = |kind, opening_length: usize, closing, escapes| {
        let (text, length) = read_quoted(&sql[opening_length..], closing, escapes);
        (kind, text, opening_length + length)
    };
    if dialect == Dialect::Postgresql
        && let Some((text, length)) = read_dollar_quoted(sql)
    {
        return (TokenKind::String, text.into(), length);
    }
    match (first, dialect) {
        ('\'', _) => quoted(TokenKind::String, 1, '\'', escapes),
        ('e' | 'E', Dialect::Postgresql) if sql[1..].starts_with('\'') => {
            quoted(TokenKind::String, 2, '\'', Escapes::Backslash)
        }
        // A name under ANSI_QUOTES, and otherwise a string.
        ('"', Dialect::Mysql) => quoted(TokenKind::QuotedName, 1, '"', escapes),
        ('"', _) | ('`', Dialect::Mysql | Dialect::Sqlite) => {
            quoted(TokenKind::QuotedName, 1, first, Escapes::Standard)
        }
        ('[', Dialect::Sqlserver | Dialect::Sqlite) => quoted(TokenKind::QuotedName, 1, ']', Escapes::Standard),
        _ if is_word_character(first) => {
            // Only in MySQL may a name start with a digit.
            let is_number = first.is_ascii_digit() && dialect != Dialect::Mysql;
            let is_end = |next: char| if is_number { !next.is_ascii_digit() } else { !is_word_character(next) };
            let length = sql.find(is_end).unwrap_or(sql.len());
            (TokenKind::Word, sql[..length].into(), length)
        }
        _ => (TokenKind::Symbol, first.into(), first.len_utf8()),
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "_$".contains(character) || !(character.is_ascii() || character.is_whitespace())
}

/// `sql` starts after the opening quote. The length includes the closing one.
fn read_quoted(sql: &str, closing: char, escapes: Escapes) -> (String, usize) {
    let (mut text, mut characters) = (String::new(), sql.char_indices().peekable());
    while let Some((index, character)) = characters.next() {
        if character == '\\' && escapes == Escapes::Backslash {
            text.extend(characters.next().map(|(_, escaped)| match escaped {
                'n' | 'r' => '\n',
                't' => '\t',
                other => other,
            }));
        } else if character != closing || characters.next_if(|&(_, next)| next == closing).is_some() {
            text.push(character);
        } else {
            return (text, index + 1);
        }
    }
    (text, sql.len())
}

fn read_dollar_quoted(sql: &str) -> Option<(&str, usize)> {
    let (tag, body) = sql.strip_prefix('$')?.split_once('$')?;
    if !tag.chars().all(is_word_character) || tag.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let delimiter = &sql[..tag.len() + 2];
    Some(body.split_once(delimiter).map_or((body, sql.len()), |(text, rest)| (text, sql.len() - rest.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_has_its_own_comments_and_quotes() {
        for (dialect, sql, expected) in [
            (Dialect::Postgresql, r#"A/* /* b */ c */."D""e" $1 $f$ it's $f$ E'\''"#, r#"a|.|d"e|$1| it's |'"#),
            (Dialect::Postgresql, "a -- b\rc 'd\\' é", "a|c|d\\|é"),
            (Dialect::Mysql, "a /* /* b */ `c` # d\n/*!50000e*/.f 1--2 'g\\'h'", "a|c|e|.|f|1|-|-|2|g'h"),
            (Dialect::Sqlserver, "[a]]b]..c 1d 'unterminated", "a]b|.|.|c|1|d|unterminated"),
            (Dialect::Sqlite, "a /* unterminated é", "a"),
        ] {
            let tokens = tokenize(sql, dialect, Escapes::default_for(dialect));
            assert_eq!(tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join("|"), expected);
        }
    }
}
