//! Parses a request's request line, fields and body framing.

use hookproof_checks::request::{RawRequest, is_token_byte};

use crate::receiver::RequestError;
use crate::receiver::decompression::Coding;
use crate::receiver::http2::PREFACE_LINE;
use crate::receiver::limits::{MAX_BODY_BYTES, MAX_HEADER_COUNT};

const INITIAL_HEADER_CAPACITY: usize = 12;

#[derive(Clone, Copy)]
pub enum Section {
    Headers,
    Trailers,
}

/// Where a body ends (RFC 9112 section 6.3).
pub enum Framing {
    Chunked,
    Length(usize),
}

pub fn parse_request_line(request: &mut RawRequest, line: &[u8]) -> Result<(), RequestError> {
    if line == PREFACE_LINE {
        return Err(RequestError::Http2Preface);
    }
    let mut parsed = httparse::Request::new(&mut []);
    let result = httparse::ParserConfig::default()
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .parse_request(&mut parsed, line);
    request.target = parsed.path.unwrap_or_default().into();
    let (Ok(_), Some(method), Some(version)) = (result, parsed.method, parsed.version) else {
        return Err(build_malformed_error(request, "its first line is not a method, a target and HTTP/1.x"));
    };
    request.method = method.into();
    request.minor_version = version;
    request.headers.reserve(INITIAL_HEADER_CAPACITY);
    Ok(())
}

/// More lenient than `httparse`, which rejects folded lines and a space before the colon.
pub fn parse_field(request: &mut RawRequest, section: Section, line: &[u8]) -> Result<(), RequestError> {
    let count = request.headers.len() + request.trailers.len();
    let fields = match section {
        Section::Headers => &mut request.headers,
        Section::Trailers => &mut request.trailers,
    };
    if let ([b' ' | b'\t', ..], Some((_, value))) = (line, fields.last_mut()) {
        value.push(' ');
        value.push_str(&decode_text(line));
        return Ok(());
    }
    let Some(colon) = line.iter().position(|byte| *byte == b':') else {
        return Err(build_malformed_error(request, "a header has no colon"));
    };
    let mut name = decode_text(&line[..colon]);
    if name.is_empty() || !name.bytes().all(is_token_byte) {
        return Err(build_malformed_error(request, "a header's name is not valid"));
    }
    if count == MAX_HEADER_COUNT {
        return Err(RequestError::TooManyHeaders { target: request.target.clone() });
    }
    name.make_ascii_lowercase();
    fields.push((name, decode_text(&line[colon + 1..])));
    Ok(())
}

/// Describes a syntax error in a CRLF-terminated `line` that `parse_field` accepts and a strict server rejects (RFC
/// 9112 section 5).
pub fn find_field_syntax_error(line: &[u8]) -> Option<&'static str> {
    let line = line.strip_suffix(b"\r\n")?;
    let is_whitespace = |byte: &u8| matches!(byte, b' ' | b'\t');
    if line.first().is_some_and(is_whitespace) {
        Some("a header line starts with whitespace (obsolete line folding)")
    } else if line.split(|byte| *byte == b':').next()?.last().is_some_and(is_whitespace) {
        Some("a header has whitespace before its colon")
    } else {
        let is_control = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
        line.iter().any(is_control).then_some("a header has a control character")
    }
}

pub fn get_framing(request: &RawRequest) -> Result<Framing, RequestError> {
    let is_chunked = |coding: &str| coding.eq_ignore_ascii_case("chunked");
    let codings =
        || request.iter_header_items("transfer-encoding").filter(|coding| !coding.eq_ignore_ascii_case("identity"));
    match codings().last() {
        None => parse_content_length(request).map(Framing::Length),
        Some(last) if !is_chunked(last) => {
            Err(build_malformed_error(request, "its Transfer-Encoding does not end in chunked"))
        }
        Some(_) if codings().all(|coding| is_chunked(coding) || Coding::from_name(coding).is_some()) => {
            Ok(Framing::Chunked)
        }
        Some(_) => Err(RequestError::UnknownCoding { target: request.target.clone() }),
    }
}

fn parse_content_length(request: &RawRequest) -> Result<usize, RequestError> {
    let mut lengths = request.iter_header_items("content-length");
    let Some(first) = lengths.next() else { return Ok(0) };
    if lengths.any(|other| other != first) {
        return Err(build_malformed_error(request, "its Content-Length headers disagree"));
    }
    let length =
        parse_number(first, 10).ok_or_else(|| build_malformed_error(request, "its Content-Length is not a number"))?;
    check_body_size(request, length, MAX_BODY_BYTES)
}

/// Parses the chunk size in `line`. `received` is the number of body bytes before this chunk.
pub fn parse_chunk_size(request: &RawRequest, line: &[u8], received: usize) -> Result<usize, RequestError> {
    let digits = line.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    let size = str::from_utf8(digits).ok().and_then(|digits| parse_number(digits, 16));
    check_body_size(
        request,
        size.ok_or_else(|| build_malformed_error(request, "a chunk's size is not a number"))?,
        MAX_BODY_BYTES - received,
    )
}

/// Unlike `from_str_radix`, rejects a sign and saturates on overflow.
fn parse_number(digits: &str, radix: u32) -> Option<usize> {
    let is_number = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
    is_number.then(|| usize::from_str_radix(digits, radix).unwrap_or(usize::MAX))
}

fn check_body_size(request: &RawRequest, size: usize, max_size: usize) -> Result<usize, RequestError> {
    if size <= max_size { Ok(size) } else { Err(RequestError::BodyTooLarge { target: request.target.clone() }) }
}

/// Returns `None` until the request line is parsed.
pub fn get_target(request: &RawRequest) -> Option<String> {
    Some(request.target.clone()).filter(|target| !target.is_empty())
}

pub fn build_malformed_error(request: &RawRequest, why: &'static str) -> RequestError {
    RequestError::Malformed { target: get_target(request), why }
}

pub fn decode_text(bytes: &[u8]) -> String {
    let bytes = bytes.trim_ascii();
    // The strict conversion is several times faster than the lossy one.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}
