//! Reads length-prefixed messages from a stream, and keeps only a prefix of each.

use super::decoder::{Context, Undecodable};
use super::marker::{MarkerMatch, MarkerScanner};

/// The longest prefix of a statement or a row that is kept.
pub const MAX_PREFIX_BYTES: usize = 64 << 10;

/// What a header says about its body.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// PostgreSQL's message type, or MySQL's sequence id.
    pub tag: u8,
    pub body_length: usize,
    pub max_prefix_length: usize,
    /// Whether the next frame belongs to the same message.
    pub is_continued: bool,
}

pub struct Message<'a> {
    pub tag: u8,
    pub prefix: &'a [u8],
    /// Of the whole body.
    pub length: usize,
    pub marker_match: MarkerMatch,
}

#[derive(Default)]
pub struct MessageReader {
    header: Vec<u8>,
    frame: Frame,
    remaining_length: usize,
    message_length: usize,
    prefix: Vec<u8>,
    scanner: MarkerScanner,
}

impl MessageReader {
    /// Returns the prefix read so far, or `None` unless the next byte belongs to a body.
    pub fn get_partial_prefix(&self) -> Option<&[u8]> {
        (self.remaining_length > 0).then_some(&self.prefix)
    }

    /// Consumes at most the rest of one frame. Returns the count of bytes consumed, and the message if they end it.
    pub fn read(
        &mut self,
        bytes: &[u8],
        context: Context,
        header_length: usize,
        parse_header: impl FnOnce(&[u8]) -> Result<Frame, Undecodable>,
    ) -> Result<(usize, Option<Message<'_>>), Undecodable> {
        let (header, rest) = split_at_most(bytes, header_length.saturating_sub(self.header.len()));
        self.header.extend_from_slice(header);
        if self.header.len() < header_length {
            return Ok((bytes.len(), None));
        }
        if !header.is_empty() {
            let frame = parse_header(&self.header)?;
            if self.frame.is_continued {
                self.frame = Frame { body_length: frame.body_length, is_continued: frame.is_continued, ..self.frame };
            } else {
                (self.frame, self.message_length) = (frame, 0);
                self.prefix.clear();
            }
            self.remaining_length = self.frame.body_length;
            self.message_length = self.message_length.saturating_add(self.frame.body_length);
        }
        let (body, _) = split_at_most(rest, self.remaining_length);
        extend_prefix(&mut self.prefix, body, self.frame.max_prefix_length);
        self.scanner.scan(body, context);
        self.remaining_length -= body.len();
        if self.remaining_length == 0 {
            self.header.clear();
        }
        let message = (self.remaining_length == 0 && !self.frame.is_continued).then(|| Message {
            tag: self.frame.tag,
            prefix: &self.prefix,
            length: self.message_length,
            marker_match: self.scanner.take_match(),
        });
        Ok((header.len() + body.len(), message))
    }
}

pub fn split_at_most(bytes: &[u8], length: usize) -> (&[u8], &[u8]) {
    bytes.split_at(length.min(bytes.len()))
}

pub fn extend_prefix(prefix: &mut Vec<u8>, bytes: &[u8], max_length: usize) {
    prefix.extend_from_slice(split_at_most(bytes, max_length.saturating_sub(prefix.len())).0);
}

/// Returns the bytes before the first NUL and those after it. Without a NUL, the string is all of `bytes`.
pub fn split_c_string(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, bytes).map_or((bytes, &[]), |index| (&bytes[..index], &bytes[index + 1..]))
}
