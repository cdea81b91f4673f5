//! An incremental HTTP/1 request parser. It uses no socket or clock, and runs in linear time for any split of the
//! input.

use std::mem;

use hookproof_checks::request::{RawRequest, is_token_byte};

use super::head::{self, Framing, Section, build_malformed_error};
use crate::receiver::limits::{KIB, MAX_HEAD_BYTES};
use crate::receiver::tls::HANDSHAKE_RECORD;
use crate::receiver::{RequestError, TruncationCause};

/// The maximum that is allocated for a `Content-Length` before the body arrives.
const MAX_PREALLOCATED_BYTES: usize = 16 * KIB;
const MAX_TRAILING_BYTES: usize = KIB;

#[derive(Clone, Copy, Default)]
enum ParserState {
    #[default]
    Idle,
    Line(Line),
    Body {
        remaining: usize,
    },
    Chunk {
        remaining: usize,
    },
    Complete,
}

#[derive(Clone, Copy)]
enum Line {
    Request,
    Field(Section),
    ChunkSize,
    ChunkEnd,
}

/// Parses consecutive requests. It must not be used after it returns an error.
#[derive(Default)]
pub struct RequestParser {
    state: ParserState,
    request: RawRequest,
    /// The bytes of the current line, until its LF arrives.
    partial_line: Vec<u8>,
    head_bytes: usize,
    awaits_continue: bool,
}

impl RequestParser {
    /// Consumes bytes from `input` until it is empty or a request is complete.
    pub fn feed(&mut self, input: &mut &[u8]) -> Result<Option<RawRequest>, RequestError> {
        loop {
            self.state = match (self.state, input.first()) {
                (ParserState::Complete, _) => {
                    if !could_begin_request(input) {
                        self.request.trailing_bytes = input[..input.len().min(MAX_TRAILING_BYTES)].to_vec();
                    }
                    return Ok(Some(mem::take(self).request));
                }
                (_, None) => return Ok(None),
                (ParserState::Idle, Some(b'\r' | b'\n')) => {
                    *input = &input[1..];
                    ParserState::Idle
                }
                (ParserState::Idle, Some(&HANDSHAKE_RECORD)) => return Err(RequestError::TlsOnPlainPort),
                (ParserState::Idle, Some(first)) if is_token_byte(*first) => ParserState::Line(Line::Request),
                (ParserState::Idle, Some(_)) => {
                    return Err(build_malformed_error(&self.request, "it does not begin with an HTTP method"));
                }
                (ParserState::Line(kind), _) => self.take_line(kind, input)?,
                (ParserState::Body { remaining }, _) => match self.take_body(remaining, input) {
                    0 => ParserState::Complete,
                    remaining => ParserState::Body { remaining },
                },
                (ParserState::Chunk { remaining }, _) => match self.take_body(remaining, input) {
                    0 => ParserState::Line(Line::ChunkEnd),
                    remaining => ParserState::Chunk { remaining },
                },
            };
        }
    }

    /// Whether it is between requests.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, ParserState::Idle)
    }

    /// Returns the memory used by the current request.
    pub fn get_buffered_bytes(&self) -> usize {
        self.head_bytes + self.partial_line.capacity() + self.request.body.capacity()
    }

    pub fn get_target(&self) -> Option<String> {
        head::get_target(&self.request)
    }

    /// True once for a request whose sender is waiting for `100 Continue`.
    pub fn take_continue(&mut self) -> bool {
        mem::take(&mut self.awaits_continue)
    }

    /// Returns the error for an incomplete request that will receive no more bytes.
    pub fn build_truncation_error(&self, how: TruncationCause) -> RequestError {
        let received = self.request.body.len();
        let build_short_body =
            |declared| RequestError::ShortBody { target: self.request.target.clone(), received, declared, how };
        match self.state {
            ParserState::Line(Line::Request | Line::Field(Section::Headers)) => match how {
                TruncationCause::Closed => RequestError::HeadTruncated { target: self.get_target() },
                TruncationCause::TimedOut(timeout) => {
                    RequestError::Incomplete { target: self.get_target(), limit: timeout }
                }
            },
            ParserState::Body { remaining } => build_short_body(Some(received + remaining)),
            _ => build_short_body(None),
        }
    }

    /// Returns the number of bytes that remain after this call.
    fn take_body(&mut self, remaining: usize, input: &mut &[u8]) -> usize {
        let (consumed, rest) = input.split_at(remaining.min(input.len()));
        self.request.body.extend_from_slice(consumed);
        *input = rest;
        remaining - consumed.len()
    }

    fn take_line(&mut self, kind: Line, input: &mut &[u8]) -> Result<ParserState, RequestError> {
        let newline = memchr::memchr(b'\n', input);
        let (consumed, rest) = input.split_at(newline.map_or(input.len(), |at| at + 1));
        *input = rest;
        match kind {
            Line::ChunkEnd if !matches!((&self.partial_line[..], consumed), (b"", b"\r" | b"\r\n") | (_, b"\n")) => {
                return Err(build_malformed_error(&self.request, "a chunk is longer than its size says"));
            }
            Line::ChunkSize if self.partial_line.len() + consumed.len() > MAX_HEAD_BYTES => {
                return Err(RequestError::ChunkLineTooLong { target: self.request.target.clone() });
            }
            Line::ChunkSize | Line::ChunkEnd => {}
            Line::Request | Line::Field(_) => {
                self.head_bytes += consumed.len();
                if self.head_bytes > MAX_HEAD_BYTES {
                    return Err(RequestError::HeadTooLarge { target: self.get_target() });
                }
            }
        }
        if newline.is_some() && self.partial_line.is_empty() {
            return self.parse_line(kind, consumed);
        }
        self.partial_line.extend_from_slice(consumed);
        if newline.is_none() {
            return Ok(ParserState::Line(kind));
        }
        let line = mem::take(&mut self.partial_line);
        self.parse_line(kind, &line)
    }

    fn parse_line(&mut self, kind: Line, line: &[u8]) -> Result<ParserState, RequestError> {
        let request = &mut self.request;
        request.syntax_error = request.syntax_error.or_else(|| match kind {
            _ if !line.ends_with(b"\r\n") => Some("a line ends in LF without CR"),
            Line::Field(_) => head::find_field_syntax_error(line),
            _ => None,
        });
        Ok(match (kind, matches!(line, b"\r\n" | b"\n")) {
            (Line::Request, _) => {
                head::parse_request_line(request, line)?;
                ParserState::Line(Line::Field(Section::Headers))
            }
            (Line::Field(section), false) => {
                head::parse_field(request, section, line)?;
                ParserState::Line(kind)
            }
            (Line::Field(Section::Headers), true) => self.begin_body()?,
            (Line::Field(Section::Trailers), true) => ParserState::Complete,
            (Line::ChunkSize, _) => match head::parse_chunk_size(request, line, request.body.len())? {
                0 => ParserState::Line(Line::Field(Section::Trailers)),
                remaining => ParserState::Chunk { remaining },
            },
            (Line::ChunkEnd, _) => ParserState::Line(Line::ChunkSize),
        })
    }

    fn begin_body(&mut self) -> Result<ParserState, RequestError> {
        self.awaits_continue = self.request.minor_version > 0 && self.request.has_header_item("expect", "100-continue");
        Ok(match head::get_framing(&self.request)? {
            Framing::Chunked => ParserState::Line(Line::ChunkSize),
            Framing::Length(0) => ParserState::Complete,
            Framing::Length(remaining) => {
                self.request.body.reserve_exact(remaining.min(MAX_PREALLOCATED_BYTES));
                ParserState::Body { remaining }
            }
        })
    }
}

/// Old clients add a line break after a body, and others send their next request at once.
fn could_begin_request(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().iter().take_while(|byte| **byte != b' ').all(u8::is_ascii_uppercase)
}

#[cfg(test)]
mod tests;
