//! Reads RESP2 and RESP3 messages from a stream, and keeps only a prefix of each string.

use crate::proxy::decoder::{Context, Undecodable};
use crate::proxy::framing::{MAX_PREFIX_BYTES, extend_prefix, split_at_most};
use crate::proxy::marker::{MarkerMatch, MarkerScanner};

const MAX_STRING_PREFIX_BYTES: usize = 256;
const MAX_DEPTH: usize = 128;
const LINE_END_BYTES: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Aggregate {
        length: usize,
    },
    /// The prefix of a string, or the text of another scalar.
    Scalar(&'a [u8]),
}

pub struct Element<'a> {
    /// 0 for the message itself.
    pub depth: usize,
    pub type_byte: u8,
    pub value: Value<'a>,
}

pub trait Visitor {
    /// Returns whether a message that does not start with `*` is an inline command.
    fn accepts_inline_commands(&self) -> bool {
        false
    }

    /// Gets all the bytes of a bulk string, before its element.
    fn visit_bulk_bytes(&mut self, _bytes: &[u8]) {}

    /// Gets an aggregate before its elements.
    fn visit_element(&mut self, element: Element);
}

struct OpenAggregate {
    remaining_count: usize,
    /// An attribute annotates the next value, and is not one itself.
    is_attribute: bool,
}

#[derive(Default)]
pub struct RespReader {
    /// The current line or bulk string.
    prefix: Vec<u8>,
    /// Within a bulk string, its type and the count of its remaining bytes, with the line end.
    bulk: Option<(u8, usize)>,
    open_aggregates: Vec<OpenAggregate>,
    scanner: MarkerScanner,
}

impl RespReader {
    /// Consumes at most the rest of one message. Returns the count of bytes consumed, and the message's marker match
    /// if they end it.
    pub fn read(
        &mut self,
        bytes: &[u8],
        context: Context,
        visitor: &mut impl Visitor,
    ) -> Result<(usize, Option<MarkerMatch>), Undecodable> {
        let (mut rest, mut is_complete) = (bytes, false);
        while !rest.is_empty() && !is_complete {
            is_complete = match self.bulk {
                Some((type_byte, remaining_length)) => self.read_bulk(&mut rest, type_byte, remaining_length, visitor),
                None => self.read_line(&mut rest, visitor)?,
            };
        }
        let length = bytes.len() - rest.len();
        self.scanner.scan(&bytes[..length], context);
        Ok((length, is_complete.then(|| self.scanner.take_match())))
    }

    /// Returns whether the message is complete, as do the methods below.
    fn read_bulk(
        &mut self,
        rest: &mut &[u8],
        type_byte: u8,
        remaining_length: usize,
        visitor: &mut impl Visitor,
    ) -> bool {
        let consumed;
        (consumed, *rest) = split_at_most(rest, remaining_length);
        let content = split_at_most(consumed, remaining_length.saturating_sub(LINE_END_BYTES)).0;
        visitor.visit_bulk_bytes(content);
        extend_prefix(&mut self.prefix, content, MAX_STRING_PREFIX_BYTES);
        self.bulk = Some((type_byte, remaining_length - consumed.len())).filter(|&(_, length)| length > 0);
        if self.bulk.is_some() {
            return false;
        }
        self.visit(type_byte, Value::Scalar(&self.prefix), visitor);
        self.prefix.clear();
        self.end_value()
    }

    fn read_line(&mut self, rest: &mut &[u8], visitor: &mut impl Visitor) -> Result<bool, Undecodable> {
        let line_end = memchr::memchr(b'\n', rest);
        extend_prefix(&mut self.prefix, &rest[..line_end.unwrap_or(rest.len())], MAX_PREFIX_BYTES);
        *rest = line_end.map_or(&[], |index| &rest[index + 1..]);
        if line_end.is_none() {
            return Ok(false);
        }
        let mut line = std::mem::take(&mut self.prefix);
        let is_complete = self.parse_line(line.strip_suffix(b"\r").unwrap_or(&line), visitor);
        line.clear();
        self.prefix = line;
        is_complete
    }

    fn parse_line(&mut self, line: &[u8], visitor: &mut impl Visitor) -> Result<bool, Undecodable> {
        if visitor.accepts_inline_commands() && self.open_aggregates.is_empty() && !line.starts_with(b"*") {
            for word in shlex::bytes::split(line).ok_or(Undecodable)? {
                visitor.visit_bulk_bytes(&word);
                let value = Value::Scalar(split_at_most(&word, MAX_STRING_PREFIX_BYTES).0);
                visitor.visit_element(Element { depth: 1, type_byte: b'$', value });
            }
            return Ok(true);
        }
        let (&type_byte, text) = line.split_first().ok_or(Undecodable)?;
        match (type_byte, text) {
            (b'_', _) | (b'$' | b'*', b"-1") => self.visit(type_byte, Value::Null, visitor),
            (b'+' | b'-' | b':' | b',' | b'#' | b'(', _) => self.visit(type_byte, Value::Scalar(text), visitor),
            (b'$' | b'!' | b'=', _) => {
                self.bulk = Some((type_byte, parse_count(text).ok_or(Undecodable)?.saturating_add(LINE_END_BYTES)));
                return Ok(false);
            }
            (b'*' | b'~' | b'>' | b'%' | b'|', _) if self.open_aggregates.len() < MAX_DEPTH => {
                let (length, is_attribute) = (parse_count(text).ok_or(Undecodable)?, type_byte == b'|');
                if !is_attribute {
                    self.visit(type_byte, Value::Aggregate { length }, visitor);
                }
                let remaining_count = length.saturating_mul(if is_attribute || type_byte == b'%' { 2 } else { 1 });
                if remaining_count > 0 {
                    self.open_aggregates.push(OpenAggregate { remaining_count, is_attribute });
                }
                if remaining_count > 0 || is_attribute {
                    return Ok(false);
                }
            }
            _ => return Err(Undecodable),
        }
        Ok(self.end_value())
    }

    fn visit(&self, type_byte: u8, value: Value, visitor: &mut impl Visitor) {
        if !self.open_aggregates.iter().any(|aggregate| aggregate.is_attribute) {
            visitor.visit_element(Element { depth: self.open_aggregates.len(), type_byte, value });
        }
    }

    fn end_value(&mut self) -> bool {
        while let Some(aggregate) = self.open_aggregates.last_mut() {
            aggregate.remaining_count -= 1;
            let closed = self.open_aggregates.pop_if(|aggregate| aggregate.remaining_count == 0);
            if closed.is_none_or(|aggregate| aggregate.is_attribute) {
                return false;
            }
        }
        true
    }
}

pub fn parse_count(text: &[u8]) -> Option<usize> {
    str::from_utf8(text).ok()?.parse().ok()
}
