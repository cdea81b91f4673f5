//! Decodes version 3 of PostgreSQL's frontend/backend protocol.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use hookproof_claims::Dialect;

use super::decoder::{Context, Decoder, Direction, Event, Negotiation, Step, Undecodable, enqueue_request};
use super::framing::{Frame, MAX_PREFIX_BYTES, Message, MessageReader, split_at_most, split_c_string};
use super::shape::{ValueClass, compute_row_shape};
use super::sql::{Outcome, PreparedStatement, PreparedStatements, Transaction};
use super::statement::SentStatement;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const GSS_ENCRYPTION_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
/// The server ignores the rest of the name of a prepared statement or a portal.
const MAX_NAME_BYTES: usize = 63;
/// Covers the names in a message, or a command tag.
const SHORT_PREFIX_BYTES: usize = 1024;

#[derive(Default)]
pub struct PostgresqlDecoder {
    request_reader: MessageReader,
    response_reader: MessageReader,
    has_started: bool,
    session: Session,
}

impl Decoder for PostgresqlDecoder {
    fn negotiate_encryption(&self, received: &[u8]) -> Negotiation {
        let requests = [SSL_REQUEST, GSS_ENCRYPTION_REQUEST];
        if requests.iter().any(|request| received.starts_with(request)) {
            Negotiation::Decline { request_length: SSL_REQUEST.len(), response: b"N" }
        } else if requests.iter().any(|request| request.starts_with(received)) {
            Negotiation::Incomplete
        } else {
            Negotiation::Finished
        }
    }

    fn decode(&mut self, direction: Direction, bytes: &mut [u8], context: Context) -> Result<Step, Undecodable> {
        let session = &mut self.session;
        match direction {
            Direction::Request if !self.has_started => {
                let (length, message) = self.request_reader.read(bytes, context, 8, parse_startup_header)?;
                self.has_started = message.is_some();
                Ok((length, None))
            }
            Direction::Request => match self.request_reader.read(bytes, context, 5, parse_request_header)? {
                (length, Some(message)) => Ok((length, session.handle_request(&message, context)?)),
                (length, None) => Ok((length, None)),
            },
            Direction::Response => {
                let needs_row = session.outcome.first_row_shape.is_none();
                match self.response_reader.read(bytes, context, 5, |header| parse_response_header(header, needs_row))? {
                    (length, Some(message)) => Ok((length, session.handle_response(&message, context)?)),
                    (length, None) => Ok((length, None)),
                }
            }
        }
    }

    fn list_in_flight(&self) -> Box<dyn Iterator<Item = &SentStatement> + '_> {
        Box::new(self.session.list_in_flight())
    }
}

/// Accepts a StartupMessage and a CancelRequest.
fn parse_startup_header(header: &[u8]) -> Result<Frame, Undecodable> {
    let (&[0, 0, high, low, 0, 3, _, _] | &[0, 0, high, low, 4, 210, 22, 46]) = header else { return Err(Undecodable) };
    let body_length = usize::from(u16::from_be_bytes([high, low])).checked_sub(header.len()).ok_or(Undecodable)?;
    Ok(Frame { body_length, ..Frame::default() })
}

fn parse_request_header(header: &[u8]) -> Result<Frame, Undecodable> {
    parse_header(header, |tag| match tag {
        b'Q' | b'P' => Some(MAX_PREFIX_BYTES),
        b'B' | b'C' | b'E' => Some(SHORT_PREFIX_BYTES),
        _ => b"DFHSXcdfp".contains(&tag).then_some(0),
    })
}

fn parse_response_header(header: &[u8], needs_row: bool) -> Result<Frame, Undecodable> {
    parse_header(header, |tag| match tag {
        b'D' if needs_row => Some(MAX_PREFIX_BYTES),
        b'C' | b'Z' => Some(SHORT_PREFIX_BYTES),
        _ => b"D123AEGHIKNRSTVWcdnstv".contains(&tag).then_some(0),
    })
}

/// `get_max_prefix_length` returns `None` for an unknown message type.
fn parse_header(header: &[u8], get_max_prefix_length: impl Fn(u8) -> Option<usize>) -> Result<Frame, Undecodable> {
    let (&tag, length) = header.split_first().ok_or(Undecodable)?;
    let length = i32::from_be_bytes(length.try_into().or(Err(Undecodable))?);
    Ok(Frame {
        tag,
        body_length: usize::try_from(length.saturating_sub(4)).or(Err(Undecodable))?,
        max_prefix_length: get_max_prefix_length(tag).ok_or(Undecodable)?,
        is_continued: false,
    })
}

/// A message that the server has not finished processing.
enum Request {
    Query(SentStatement),
    Execute(SentStatement),
    /// With the statement that `name` keeps if the Parse fails.
    Parse {
        name: Vec<u8>,
        previous: Option<PreparedStatement>,
    },
    /// A Sync or a FunctionCall, which each end with ReadyForQuery.
    Sync,
    /// A CopyDone or a CopyFail, which has no response of its own.
    CopyEnd,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ServerMode {
    #[default]
    Normal,
    /// It ignores Sync until the client ends the copy.
    CopyIn,
    /// After an error in the extended protocol, it ignores every message until a Sync.
    SkippingToSync,
}

#[derive(Default)]
struct Session {
    statements: PreparedStatements<Vec<u8>>,
    portals: PreparedStatements<Vec<u8>>,
    requests: VecDeque<Request>,
    /// How the server will treat the client's next message.
    mode: ServerMode,
    /// An Execute that has finished. If a Sync is next, which may commit it or fail to, it completes with that.
    executed_statement: Option<SentStatement>,
    outcome: Outcome,
    transaction: Transaction,
}

impl Session {
    fn list_in_flight(&self) -> impl DoubleEndedIterator<Item = &SentStatement> {
        self.executed_statement.iter().chain(self.requests.iter().filter_map(|request| match request {
            Request::Query(statement) | Request::Execute(statement) => Some(statement),
            _ => None,
        }))
    }

    fn handle_request(&mut self, message: &Message, context: Context) -> Result<Option<Event>, Undecodable> {
        match (self.mode, message.tag) {
            (ServerMode::SkippingToSync, b'S') | (ServerMode::CopyIn, b'c' | b'f') => self.mode = ServerMode::Normal,
            (ServerMode::SkippingToSync, _) | (ServerMode::CopyIn, b'S') => return Ok(None),
            _ => {}
        }
        let create_statement =
            |sql| PreparedStatement::<()>::new(split_c_string(sql).0, Dialect::Postgresql, message.marker_match);
        match message.tag {
            b'Q' => return self.start_statement(create_statement(message.prefix), Request::Query, context),
            b'E' => {
                let portal = find_statement(&mut self.portals, split_name(message.prefix).0);
                return self.start_statement(portal, Request::Execute, context);
            }
            b'P' => {
                let (name, sql) = split_name(message.prefix);
                let previous = self.statements.insert(name.into(), create_statement(sql));
                enqueue_request(&mut self.requests, Request::Parse { name: name.into(), previous })?;
            }
            b'B' => {
                let (portal_name, rest) = split_name(message.prefix);
                let mut portal = find_statement(&mut self.statements, split_name(rest).0);
                portal.marker_match |= message.marker_match;
                self.portals.insert(portal_name.into(), portal);
            }
            b'C' => {
                let (&kind, name) = message.prefix.split_first().ok_or(Undecodable)?;
                if kind == b'S' { &mut self.statements } else { &mut self.portals }.remove(split_name(name).0);
            }
            b'S' | b'F' => enqueue_request(&mut self.requests, Request::Sync)?,
            b'c' | b'f' => enqueue_request(&mut self.requests, Request::CopyEnd)?,
            b'd' => {
                let mut requests = self.requests.iter_mut().rev();
                if let Some(Request::Query(copy) | Request::Execute(copy)) =
                    requests.find(|request| !matches!(request, Request::Sync))
                {
                    copy.marker_match |= message.marker_match;
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn start_statement(
        &mut self,
        PreparedStatement { source, marker_match, .. }: PreparedStatement,
        create_request: fn(SentStatement) -> Request,
        context: Context,
    ) -> Result<Option<Event>, Undecodable> {
        let statement = self.transaction.start_statement(source, marker_match, self.list_in_flight(), context);
        enqueue_request(&mut self.requests, create_request(statement.clone()))?;
        Ok(Some(Event::Request(statement)))
    }

    fn handle_response(&mut self, message: &Message, context: Context) -> Result<Option<Event>, Undecodable> {
        self.discard_copy_ends();
        // A notification or a parameter's status is no part of a response.
        if !matches!(message.tag, b'A' | b'S') {
            self.outcome.marker_match |= message.marker_match;
        }
        match message.tag {
            b'1' => drop(self.requests.pop_front_if(|request| matches!(request, Request::Parse { .. }))),
            b'D' => drop(self.outcome.first_row_shape.get_or_insert_with(|| parse_row_shape(message.prefix))),
            b'G' => self.start_copy(),
            b'C' | b'I' | b's' => {
                apply_command_tag(split_c_string(message.prefix).0, &mut self.outcome);
                match self.requests.pop_front_if(|request| !matches!(request, Request::Query(_))) {
                    Some(Request::Execute(statement)) => self.executed_statement = Some(statement),
                    Some(_) => return Err(Undecodable),
                    None => {}
                }
                return Ok(self.complete_unless_sync_is_next(context));
            }
            b'E' => {
                self.handle_error();
                return Ok(self.complete_unless_sync_is_next(context));
            }
            b'Z' => {
                // The error of a Bind can arrive before the Execute that it makes the server skip is sent.
                if self.outcome.has_failed {
                    self.handle_error();
                }
                let statement = match self.requests.pop_front() {
                    Some(Request::Query(statement)) => Some(statement),
                    Some(Request::Sync) | None => self.executed_statement.take(),
                    Some(_) => return Err(Undecodable),
                };
                let event = self.complete_statement(statement, context);
                if message.prefix == b"I" {
                    self.transaction.end();
                }
                return Ok(event);
            }
            _ => {}
        }
        Ok(None)
    }

    fn discard_copy_ends(&mut self) {
        while self.requests.pop_front_if(|request| matches!(request, Request::CopyEnd)).is_some() {}
    }

    /// A client sends a Sync after every Execute, as it cannot know that the statement is a COPY.
    fn start_copy(&mut self) {
        while matches!(self.requests.get(1), Some(Request::Sync)) {
            self.requests.remove(1);
        }
        if self.requests.len() == 1 {
            self.mode = ServerMode::CopyIn;
        }
    }

    fn handle_error(&mut self) {
        self.outcome.has_failed = true;
        self.mode = ServerMode::Normal;
        if matches!(self.requests.front(), None | Some(Request::Query(_))) {
            return;
        }
        let sync_index = self.requests.iter().position(|request| matches!(request, Request::Sync));
        if sync_index.is_none() {
            self.mode = ServerMode::SkippingToSync;
        }
        // In reverse, so that the earliest Execute is the one that failed, and the earliest statement is restored.
        for request in self.requests.drain(..sync_index.unwrap_or(self.requests.len())).rev() {
            match request {
                Request::Execute(statement) => self.executed_statement = Some(statement),
                // A later Parse may have replaced the unnamed statement.
                Request::Parse { name, previous: Some(previous) } if !name.is_empty() => {
                    self.statements.insert(name, previous);
                }
                _ => {}
            }
        }
    }

    fn complete_unless_sync_is_next(&mut self, context: Context) -> Option<Event> {
        self.discard_copy_ends();
        let is_sync_next = matches!(self.requests.front(), Some(Request::Sync));
        let statement = self.executed_statement.take_if(|_| !is_sync_next)?;
        self.complete_statement(Some(statement), context)
    }

    fn complete_statement(&mut self, statement: Option<SentStatement>, context: Context) -> Option<Event> {
        let outcome = std::mem::take(&mut self.outcome);
        Some(self.transaction.complete_statement(statement?, outcome, context))
    }
}

fn split_name(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) = split_c_string(bytes);
    (split_at_most(name, MAX_NAME_BYTES).0, rest)
}

fn find_statement(statements: &mut PreparedStatements<Vec<u8>>, name: &[u8]) -> PreparedStatement {
    statements.get_mut(name).map_or_else(|| PreparedStatement::new_unknown(Dialect::Postgresql), |it| it.clone())
}

fn apply_command_tag(tag: &[u8], outcome: &mut Outcome) {
    match tag {
        // The server does not report what a procedure changed.
        b"NOTIFY" | b"CALL" | b"DO" | b"TRUNCATE TABLE" => outcome.has_changed_rows = true,
        // Also the response to the COMMIT of a failed transaction.
        b"ROLLBACK" => outcome.has_failed = true,
        [.., b' ', b'0'] => {}
        [.., last] => outcome.has_changed_rows |= last.is_ascii_digit(),
        [] => {}
    }
}

fn parse_row_shape(row: &[u8]) -> u32 {
    let mut rest = split_at_most(row, 2).1;
    compute_row_shape(std::iter::from_fn(|| {
        let (length, value);
        (length, rest) = rest.split_first_chunk()?;
        let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else { return Some(ValueClass::Null) };
        (value, rest) = split_at_most(rest, length);
        // In the binary format, an empty array has no dimensions, no flags and an element type.
        let is_empty_array = length == 12 && value.starts_with(&[0; 8]);
        Some(if is_empty_array { ValueClass::Zero } else { ValueClass::from_bytes(value) })
    }))
}
