//! Lenient decoders that record the source range of each byte, which no library decoder does.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

/// The longest HTML entity, `&CounterClockwiseContourIntegral;`.
const MAX_ENTITY_BYTES: usize = 33;
const MAX_ANSI_SEQUENCE_BYTES: usize = 32;
/// Random bytes rarely have a printable run of this length.
const MIN_PRINTABLE_BYTES: usize = 8;
/// A shorter secret is a password rather than an encoded key.
const MIN_ENCODED_KEY_BYTES: usize = 12;

pub struct Decoded {
    pub bytes: Vec<u8>,
    /// For each of `bytes`, the source range that encodes it.
    sources: Vec<Range<usize>>,
}

impl Decoded {
    fn with_capacity(capacity: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity), sources: Vec::with_capacity(capacity) }
    }

    fn push(&mut self, byte: u8, source: Range<usize>) {
        self.bytes.push(byte);
        self.sources.push(source);
    }

    /// `range` must not be empty.
    pub fn to_source(&self, range: Range<usize>) -> Range<usize> {
        self.sources[range.start].start..self.sources[range.end - 1].end
    }

    /// Also covers the last few digits on either side, which encode bytes that matching ignores, and the padding.
    pub fn to_padded_source(&self, range: Range<usize>, source: &[u8]) -> Range<usize> {
        const MAX_REMAINDER: usize = 4;
        let Range { start, end } = self.to_source(range);
        let is_outside = |byte: &u8| get_base64_value(*byte).is_none();
        let before = source[..start].iter().rev().chain(b" ").take(MAX_REMAINDER + 1).position(is_outside);
        let after = source[end..].iter().chain(b" ").take(MAX_REMAINDER + 1).position(is_outside);
        let end = end + after.unwrap_or(0);
        start - before.unwrap_or(0)..end + source[end..].iter().take(2).take_while(|byte| **byte == b'=').count()
    }
}

/// Undoes one level of percent-encoding, backslash escapes and HTML entities, and drops ANSI control sequences.
/// Returns `None` if `text` has none of them.
pub fn unescape_text(text: &[u8]) -> Option<Decoded> {
    if !text.iter().any(|byte| matches!(byte, b'%' | b'\\' | b'&' | 0x1b)) {
        return None;
    }
    let mut decoded = Decoded::with_capacity(text.len());
    let mut offset = 0;
    while let rest @ [first, ..] = &text[offset..] {
        let escape = match first {
            b'%' => parse_hex(rest.get(1..3)).map(|byte| (vec![byte as u8], 3)),
            b'\\' => parse_backslash_escape(rest),
            b'&' => parse_entity(rest),
            0x1b => parse_ansi_sequence(rest).map(|length| (Vec::new(), length)),
            _ => None,
        };
        let length = escape.as_ref().map_or(1, |(_, length)| *length);
        match escape {
            Some((bytes, _)) => bytes.into_iter().for_each(|byte| decoded.push(byte, offset..offset + length)),
            None => decoded.push(*first, offset..offset + 1),
        }
        offset += length;
    }
    (decoded.bytes != text).then_some(decoded)
}

fn parse_hex(digits: Option<&[u8]>) -> Option<u32> {
    digits?.iter().try_fold(0, |value, digit| Some(value << 4 | char::from(*digit).to_digit(16)?))
}

/// Returns the decoded bytes and the length of the escape at the start of `text`.
fn parse_backslash_escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let encode = |code: u32, length| Some((char::from_u32(code)?.to_string().into_bytes(), length));
    match &text[1..] {
        [b'u', b'{', digits @ ..] => {
            let digit_count = digits.iter().take(7).position(|byte| *byte == b'}')?;
            encode(parse_hex(digits.get(..digit_count))?, digit_count + 4)
        }
        [b'u', ..] => {
            let first = parse_hex(text.get(2..6))?;
            let second = parse_hex(text.get(8..12)).filter(|_| text[6..].starts_with(br"\u"));
            let character = char::decode_utf16([first as u16, second.unwrap_or(0) as u16]).next()?.ok()?;
            encode(character.into(), 6 * character.len_utf16())
        }
        [b'U', ..] => encode(parse_hex(text.get(2..10))?, 10),
        [b'x', ..] => Some((vec![parse_hex(text.get(2..4))? as u8], 4)),
        [b'n', ..] => encode(0x0a, 2),
        [b'r', ..] => encode(0x0d, 2),
        [b't', ..] => encode(0x09, 2),
        [b'b', ..] => encode(0x08, 2),
        [b'f', ..] => encode(0x0c, 2),
        // These begin an escape of another kind.
        [b'%' | b'&', ..] => None,
        [byte, ..] if byte.is_ascii_punctuation() || byte.is_ascii_whitespace() => Some((vec![*byte], 2)),
        _ => None,
    }
}

fn parse_entity(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let is_name_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'#';
    let length = text[1..].iter().take(MAX_ENTITY_BYTES).take_while(is_name_byte).count() + 2;
    let entity = str::from_utf8(text.get(..length).filter(|entity| entity.ends_with(b";"))?).ok()?;
    let decoded = html_escape::decode_html_entities(entity);
    (decoded != entity).then(|| (decoded.into_owned().into_bytes(), length))
}

fn parse_ansi_sequence(text: &[u8]) -> Option<usize> {
    let parameters = text.strip_prefix(b"\x1b[")?;
    Some(parameters.iter().take(MAX_ANSI_SEQUENCE_BYTES).position(u8::is_ascii_alphabetic)? + 3)
}

/// The base64 and the hex in `text`, decoded at every alignment. Runs that encode under `min_bytes` are skipped.
pub fn decode_digit_runs(text: &[u8], min_bytes: usize) -> impl Iterator<Item = Decoded> {
    let base64 = collect_digits(text, get_base64_value, (min_bytes * 4).div_ceil(3), is_line_break);
    let hex = collect_digits(text, get_hex_value, min_bytes * 2, is_hex_separator);
    [(base64, 6, 4), (hex, 4, 2)].into_iter().filter(|(digits, ..)| !digits.is_empty()).flat_map(
        |(digits, digit_bits, alignment_count)| {
            (0..alignment_count).map(move |skip| pack_digits(digits.get(skip..).unwrap_or_default(), digit_bits))
        },
    )
}

/// In either alphabet.
fn get_base64_value(byte: u8) -> Option<u8> {
    match byte {
        b'A'..=b'Z' => Some(byte - b'A'),
        b'a'..=b'z' => Some(byte - b'a' + 26),
        b'0'..=b'9' => Some(byte - b'0' + 52),
        b'+' | b'-' => Some(62),
        b'/' | b'_' => Some(63),
        _ => None,
    }
}

fn get_hex_value(byte: u8) -> Option<u8> {
    char::from(byte).to_digit(16).map(|value| value as u8)
}

fn is_line_break(separator: &[u8]) -> bool {
    separator == b" | " || separator.contains(&b'\n') && separator.iter().all(u8::is_ascii_whitespace)
}

fn is_hex_separator(separator: &[u8]) -> bool {
    matches!(separator, b" " | b"  " | b":" | b"-") || is_line_break(separator)
}

/// The value and the offset of each digit in a run of at least `min_length`. A separator does not end a run.
fn collect_digits(
    text: &[u8],
    get_value: impl Fn(u8) -> Option<u8>,
    min_length: usize,
    is_separator: impl Fn(&[u8]) -> bool,
) -> Vec<(u8, usize)> {
    let mut digits = Vec::new();
    let (mut run_start, mut separator_start) = (0, 0);
    let mut end_run = |digits: &mut Vec<_>| {
        if digits.len() - run_start < min_length {
            digits.truncate(run_start);
        }
        run_start = digits.len();
    };
    for (offset, byte) in text.iter().enumerate() {
        let Some(value) = get_value(*byte) else { continue };
        if offset > separator_start && !is_separator(&text[separator_start..offset]) {
            end_run(&mut digits);
        }
        digits.push((value, offset));
        separator_start = offset + 1;
    }
    end_run(&mut digits);
    digits
}

fn pack_digits(digits: &[(u8, usize)], digit_bits: u32) -> Decoded {
    let mut decoded = Decoded::with_capacity(digits.len());
    let (mut accumulator, mut bit_count, mut previous_offset) = (0_u32, 0, 0);
    for &(value, offset) in digits {
        accumulator = accumulator << digit_bits | u32::from(value);
        bit_count += digit_bits;
        // In both encodings, each byte spans exactly two digits.
        if bit_count >= 8 {
            bit_count -= 8;
            decoded.push((accumulator >> bit_count) as u8, previous_offset..offset + 1);
        }
        previous_offset = offset;
    }
    decoded
}

pub fn find_printable_ranges(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut offset = 0;
    for chunk in bytes.utf8_chunks() {
        if chunk.valid().len() >= MIN_PRINTABLE_BYTES {
            let mut start = offset;
            for part in chunk.valid().split(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace()) {
                ranges.extend((part.len() >= MIN_PRINTABLE_BYTES).then_some(start..start + part.len()));
                start += part.len() + 1;
            }
        }
        offset += chunk.valid().len() + chunk.invalid().len();
    }
    ranges
}

/// Decodes `secret` if it is hex or base64.
pub fn decode_key(secret: &str) -> Option<Vec<u8>> {
    let digits = Some(secret).filter(|secret| secret.len() >= MIN_ENCODED_KEY_BYTES)?.trim_end_matches('=');
    hex::decode(digits).ok().or_else(|| STANDARD_NO_PAD.decode(digits).or_else(|_| URL_SAFE_NO_PAD.decode(digits)).ok())
}
