//! Finds credentials by name or by pattern, in one pass over text of any syntax.

use std::ops::Range;

use super::decode::unescape_text;
use super::names::{is_credential_name, is_sensitive_name};
use super::{Confidence, REDACTED};

const AUTHORIZATION_SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "apikey "];
const MIN_BEARER_TOKEN_BYTES: usize = 8;
/// Longer words are data, not names.
const MAX_NAME_BYTES: usize = 128;

pub struct Credential {
    pub range: Range<usize>,
    pub confidence: Confidence,
}

/// The credentials in `text`, and in up to `depth` levels of escaped text, such as JSON in a form or in JSON.
pub fn find_nested_credentials(text: &[u8], depth: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = find_credentials(text).into_iter().map(|credential| credential.range).collect();
    if let Some(unescaped) = unescape_text(text).filter(|_| depth > 0) {
        let nested = find_nested_credentials(&unescaped.bytes, depth - 1).into_iter();
        // Unescaping can unbalance the quotes of a value that was already found.
        let is_new = |range: &Range<usize>| {
            let index = ranges.partition_point(|known| known.end <= range.start);
            ranges.get(index).is_none_or(|known| known.start > range.start)
        };
        let nested: Vec<_> = nested.map(|range| unescaped.to_source(range)).filter(is_new).collect();
        ranges.extend(nested);
    }
    ranges
}

/// The credentials in `text`, in order. None is empty.
pub fn find_credentials(text: &[u8]) -> Vec<Credential> {
    let mut credentials = Vec::new();
    let mut offset = 0;
    while offset < text.len() {
        let start = skip_while(text, offset, |byte| !is_name_byte(byte));
        let word = start..skip_while(text, start, is_name_byte);
        offset = word.end;
        let pattern_match =
            find_by_pattern(text, word.clone()).map(|range| Credential { range, confidence: Confidence::Certain });
        if let Some(credential) = pattern_match.or_else(|| find_by_name(text, word)) {
            offset = offset.max(credential.range.end);
            let value = &text[credential.range.clone()];
            if !matches!(value, b"" | b"true" | b"false" | b"null") && value != REDACTED.as_bytes() {
                credentials.push(credential);
            }
        }
    }
    credentials
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

fn is_token_byte(byte: u8) -> bool {
    is_name_byte(byte) || matches!(byte, b'+' | b'/' | b'=' | b'~' | b'%')
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_while(text: &[u8], start: usize, predicate: impl Fn(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|byte| predicate(**byte)).count()
}

/// A `whsec_` secret, a bearer token, or the password of a URL, if `word` begins one.
fn find_by_pattern(text: &[u8], word: Range<usize>) -> Option<Range<usize>> {
    let (name, rest) = (&text[word.clone()], &text[word.end..]);
    if name.starts_with(b"whsec_") {
        let end = skip_while(text, word.start, is_token_byte);
        (end > word.start + "whsec_".len()).then_some(word.start..end)
    } else if matches!(name, b"Bearer" | b"Basic") && rest.starts_with(b" ") {
        let token = word.end + 1..skip_while(text, word.end + 1, is_token_byte);
        let is_prose = text[token.clone()].iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'.');
        (token.len() >= MIN_BEARER_TOKEN_BYTES && !is_prose).then_some(token)
    } else if rest.starts_with(b"://") {
        let start = word.end + "://".len();
        let authority = &text[start..skip_while(text, start, |byte| byte > b' ' && !b"/\"<".contains(&byte))];
        let user_info = &authority[..authority.iter().rposition(|byte| *byte == b'@')?];
        Some(start + user_info.iter().position(|byte| *byte == b':')? + 1..start + user_info.len())
    } else {
        None
    }
}

/// The value that follows `word`, if that is a sensitive name.
fn find_by_name(text: &[u8], word: Range<usize>) -> Option<Credential> {
    let name = str::from_utf8(&text[word.clone()]).ok().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))?;
    let previous = word.start.checked_sub(1).map(|offset| text[offset]);
    let is_user_flag = matches!(name, "-u" | "--user" | "--proxy-user");
    let range = if previous == Some(b'<') {
        find_element_content(text, word.start)?
    } else {
        let start = find_value_start(text, word.end, name.starts_with('-'))?;
        // In prose, such as `unknown key: x`, an ambiguous name is rarely a credential's.
        let is_prose = previous == Some(b' ') && text[word.end] == b':' && name.bytes().all(|b| b.is_ascii_lowercase());
        if !(is_user_flag || is_sensitive_name(name) && (!is_prose || is_credential_name(name))) {
            return None;
        }
        let is_parameter = matches!(previous, None | Some(b'?' | b'&')) && text[word.end..start] == *b"=";
        find_value(text, start, name, is_parameter)
    };
    if is_user_flag {
        // The whole value is skipped even if it has no password, so that nothing is scanned twice.
        let colon = text[range.clone()].iter().position(|byte| *byte == b':');
        let start = colon.map_or(range.end, |colon| range.start + colon + 1);
        return Some(Credential { range: start..range.end, confidence: Confidence::Certain });
    }
    let is_certain = previous == Some(b'<') || is_credential_name(name);
    Some(Credential { range, confidence: if is_certain { Confidence::Certain } else { Confidence::Possible } })
}

/// The content of an XML element with a sensitive name.
fn find_element_content(text: &[u8], name_start: usize) -> Option<Range<usize>> {
    let name = &text[name_start..skip_while(text, name_start, |byte| is_name_byte(byte) || byte == b':')];
    str::from_utf8(name).ok().filter(|name| name.len() <= MAX_NAME_BYTES && is_sensitive_name(name))?;
    let tag_end = skip_while(text, name_start, |byte| !b"<>".contains(&byte));
    if text.get(tag_end) != Some(&b'>') || text[tag_end - 1] == b'/' {
        return None;
    }
    let start = tag_end + 1;
    let is_end_tag = |offset: &usize| text[*offset..].strip_prefix(b"</").is_some_and(|rest| rest.starts_with(name));
    if text.iter().take(MAX_NAME_BYTES).find(|byte| !byte.is_ascii_whitespace()) == Some(&b'<') {
        // In a document, an element that is never closed runs to the end.
        Some(start..(start..text.len()).find(is_end_tag).unwrap_or(text.len()))
    } else {
        // In other text it may be a placeholder, as in `--token <token>`.
        let next_tag = skip_while(text, start, |byte| byte != b'<');
        let is_cdata = text[next_tag..].starts_with(b"<![CDATA[");
        let end = if is_cdata { skip_while(text, next_tag + 1, |byte| byte != b'<') } else { next_tag };
        is_end_tag(&end).then_some(start..end)
    }
}

/// Skips the rest of `name = `, `"name": `, `"name" => `, `--name ` or `"--name", `.
fn find_value_start(text: &[u8], name_end: usize, is_flag: bool) -> Option<usize> {
    let is_quoted = matches!(text.get(name_end), Some(b'"' | b'\''));
    let is_space = |byte: u8| is_blank(byte) || is_quoted && (byte.is_ascii_whitespace() || byte == b'+');
    let separator = skip_while(text, name_end + usize::from(is_quoted), is_space);
    let separator_length = match &text[separator..] {
        [b':', b':', ..] | [b'=', b'=', ..] => return None,
        [b'=', b'>', ..] => 2,
        [b'=' | b':', ..] => 1,
        [b',', ..] if is_flag && is_quoted => 1,
        [next, ..] if is_flag && !is_quoted && separator > name_end && !b"-<".contains(next) => 0,
        _ => return None,
    };
    Some(skip_while(text, separator + separator_length, is_space))
}

fn find_value(text: &[u8], start: usize, name: &str, is_parameter: bool) -> Range<usize> {
    let rest = &text[start..];
    match rest {
        [b'"', b'"', b'"', content @ ..] | [b'\'', b'\'', b'\'', content @ ..] => {
            let length = content.windows(3).position(|quotes| *quotes == rest[..3]).unwrap_or(content.len());
            start + 3..start + 3 + length
        }
        [b'"' | b'\'', ..] => start + 1..find_closing_quote(text, start),
        // A template's variable, or an escaped string, which is found once it is unescaped.
        [b'{', b'{', ..] | [b'\\', b'"' | b'\\', ..] => start..start,
        [b'{' | b'[', ..] => start..find_container_end(text, start),
        _ if is_parameter => start..skip_while(text, start, |byte| byte > b' ' && !b"&\"".contains(&byte)),
        _ => {
            let has_scheme =
                |scheme: &&str| rest.get(..scheme.len()).is_some_and(|s| s.eq_ignore_ascii_case(scheme.as_bytes()));
            let token = start + AUTHORIZATION_SCHEMES.into_iter().find(has_scheme).map_or(0, str::len);
            let spans_line = ["cookie", "set-cookie"].iter().any(|header| name.eq_ignore_ascii_case(header));
            let is_value_byte = |byte: u8| (byte > b' ' || spans_line && byte == b' ') && !b"\"',&{}[]".contains(&byte);
            token..skip_while(text, token, is_value_byte)
        }
    }
}

/// A string that is never closed ends with its line.
fn find_closing_quote(text: &[u8], opening: usize) -> usize {
    let mut offset = opening + 1;
    while offset < text.len() && text[offset] != text[opening] && text[offset] != b'\n' {
        offset += if text[offset] == b'\\' { 2 } else { 1 };
    }
    offset.min(text.len())
}

/// The end of a JSON object or array. One that is never closed runs to the end.
fn find_container_end(text: &[u8], start: usize) -> usize {
    let (mut offset, mut depth) = (start, 0_usize);
    while offset < text.len() {
        match text[offset] {
            b'"' => offset = find_closing_quote(text, offset),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return offset + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        offset += 1;
    }
    text.len()
}
