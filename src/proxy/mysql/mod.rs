//! Decodes the client/server protocol of MySQL and MariaDB.

mod packet;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use hookproof_claims::Dialect;

use super::decoder::{Context, Decoder, Direction, Event, Step, Undecodable, enqueue_request};
use super::framing::{Frame, MAX_PREFIX_BYTES, Message, MessageReader};
use super::marker::MarkerMatch;
use super::sql::{Outcome, PreparedStatement, PreparedStatements, Transaction};
use super::statement::SentStatement;
use packet::{Capabilities, Columns, Fields, Status, parse_text_row_shape};

const HEADER_BYTES: usize = 4;
/// A packet of this length is continued by the next.
const MAX_PACKET_BYTES: usize = 0xff_ffff;
/// Covers the fields of an OK packet.
const STATUS_PREFIX_BYTES: usize = 32;
/// MariaDB's clients send this id with an execution that they pipeline behind its COM_STMT_PREPARE.
const LAST_PREPARED_ID: u64 = 0xffff_ffff;

const OK: u8 = 0x00;
const LOCAL_INFILE: u8 = 0xfb;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;

const COM_QUIT: u8 = 0x01;
const COM_INIT_DB: u8 = 0x02;
const COM_QUERY: u8 = 0x03;
const COM_FIELD_LIST: u8 = 0x04;
const COM_REFRESH: u8 = 0x07;
const COM_SHUTDOWN: u8 = 0x08;
const COM_STATISTICS: u8 = 0x09;
const COM_PROCESS_KILL: u8 = 0x0c;
const COM_DEBUG: u8 = 0x0d;
const COM_PING: u8 = 0x0e;
const COM_CHANGE_USER: u8 = 0x11;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_SEND_LONG_DATA: u8 = 0x18;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_RESET: u8 = 0x1a;
const COM_SET_OPTION: u8 = 0x1b;
const COM_STMT_FETCH: u8 = 0x1c;
const COM_RESET_CONNECTION: u8 = 0x1f;
const COM_STMT_BULK_EXECUTE: u8 = 0xfa;

#[derive(Default)]
pub struct MysqlDecoder {
    request_reader: MessageReader,
    response_reader: MessageReader,
    session: Session,
}

impl Decoder for MysqlDecoder {
    fn decode(&mut self, direction: Direction, mut bytes: &mut [u8], context: Context) -> Result<Step, Undecodable> {
        let session = &mut self.session;
        let (reader, max_prefix_length) = match direction {
            Direction::Request => (&mut self.request_reader, MAX_PREFIX_BYTES),
            Direction::Response if session.response == Response::Rows && session.outcome.first_row_shape.is_some() => {
                (&mut self.response_reader, STATUS_PREFIX_BYTES)
            }
            Direction::Response => (&mut self.response_reader, MAX_PREFIX_BYTES),
        };
        // The greeting is changed one byte at a time, so that it need not arrive in one read.
        if direction == Direction::Response && session.phase == Phase::Greeting {
            bytes = bytes.get_mut(..1).ok_or(Undecodable)?;
            bytes[0] &= !reader.get_partial_prefix().map_or(0, Capabilities::get_unsupported_bits);
        }
        let (length, message) = reader.read(bytes, context, HEADER_BYTES, |header| {
            let &[low, middle, high, tag] = header else { return Err(Undecodable) };
            let body_length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            Ok(Frame { tag, body_length, max_prefix_length, is_continued: body_length == MAX_PACKET_BYTES })
        })?;
        let event = match (message, direction) {
            (Some(message), Direction::Request) => session.handle_request(&message, context)?,
            (Some(message), Direction::Response) => session.handle_response(&message, context)?,
            (None, _) => None,
        };
        Ok((length, event))
    }

    fn list_in_flight(&self) -> Box<dyn Iterator<Item = &SentStatement> + '_> {
        Box::new(self.session.list_in_flight())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Greeting,
    HandshakeResponse,
    Commands,
    /// The client sends a file, up to an empty packet.
    LocalInfile,
}

#[derive(Clone, Default)]
struct StatementMetadata {
    /// MariaDB sends them again only if they change.
    columns: Columns,
    /// In the long data for the next execution.
    long_data_match: MarkerMatch,
}

/// A command whose response has not ended.
enum Request {
    Authentication,
    /// Its response is one packet.
    Simple,
    FieldList,
    Prepare(PreparedStatement<StatementMetadata>),
    Statement(SentStatement, ResultFormat),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ResultFormat {
    Text,
    Binary {
        statement_id: u64,
    },
    /// Rows without column definitions.
    Cursor {
        statement_id: u64,
    },
}

/// What the next packet of the response is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Response {
    #[default]
    Start,
    /// The counts include the EOF packet after each list.
    PreparedDefinitions {
        parameter_packet_count: u64,
        column_packet_count: u64,
    },
    ColumnDefinitions {
        remaining_count: u64,
    },
    EofAfterColumns,
    Rows,
}

#[derive(Default)]
struct Session {
    phase: Phase,
    capabilities: Capabilities,
    statements: PreparedStatements<u64, StatementMetadata>,
    /// As of the response that is being read.
    last_prepared_id: u64,
    requests: VecDeque<Request>,
    response: Response,
    columns: Columns,
    outcome: Outcome,
    transaction: Transaction,
}

impl Session {
    fn list_in_flight(&self) -> impl DoubleEndedIterator<Item = &SentStatement> {
        self.requests.iter().filter_map(|request| match request {
            Request::Statement(statement, _) => Some(statement),
            _ => None,
        })
    }

    fn handle_request(&mut self, message: &Message, context: Context) -> Result<Option<Event>, Undecodable> {
        match self.phase {
            Phase::Greeting => return Err(Undecodable),
            Phase::HandshakeResponse => {
                self.capabilities = self.capabilities.intersect_with_response(message.prefix).ok_or(Undecodable)?;
                self.phase = Phase::Commands;
                enqueue_request(&mut self.requests, Request::Authentication)?;
            }
            Phase::LocalInfile if message.length == 0 => self.phase = Phase::Commands,
            Phase::LocalInfile => self.outcome.marker_match |= message.marker_match,
            Phase::Commands if message.tag == 0 => return self.handle_command(message, context),
            // A packet with another sequence id continues an authentication.
            Phase::Commands if matches!(self.requests.front(), Some(Request::Authentication)) => {}
            Phase::Commands => return Err(Undecodable),
        }
        Ok(None)
    }

    fn handle_command(&mut self, message: &Message, context: Context) -> Result<Option<Event>, Undecodable> {
        let (&command, body) = message.prefix.split_first().ok_or(Undecodable)?;
        let mut fields = Fields(body);
        let mut marker_match = message.marker_match;
        let request = match command {
            COM_QUERY => {
                if self.capabilities.has_any(Capabilities::QUERY_ATTRIBUTES) {
                    fields.skip_query_attributes().ok_or(Undecodable)?;
                }
                let query = PreparedStatement::<()>::new(fields.0, Dialect::Mysql, marker_match);
                let sent = self.transaction.start_statement(query.source, marker_match, self.list_in_flight(), context);
                Request::Statement(sent, ResultFormat::Text)
            }
            COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE | COM_STMT_FETCH => {
                let statement_id = fields.read_integer(4).ok_or(Undecodable)?;
                let mut unknown = None;
                let prepared = match self.find_statement(statement_id) {
                    Some(prepared) => prepared,
                    None => unknown.insert(PreparedStatement::new_unknown(Dialect::Mysql)),
                };
                marker_match |= prepared.marker_match;
                marker_match |= std::mem::take(&mut prepared.metadata.long_data_match);
                let source = prepared.source.clone();
                let sent = self.transaction.start_statement(source, marker_match, self.list_in_flight(), context);
                match command {
                    COM_STMT_FETCH => Request::Statement(sent, ResultFormat::Cursor { statement_id }),
                    _ => Request::Statement(sent, ResultFormat::Binary { statement_id }),
                }
            }
            COM_STMT_PREPARE => Request::Prepare(PreparedStatement::new(body, Dialect::Mysql, marker_match)),
            COM_STMT_SEND_LONG_DATA => {
                if let Some(prepared) = self.find_statement(fields.read_integer(4).ok_or(Undecodable)?) {
                    prepared.metadata.long_data_match |= marker_match;
                }
                return Ok(None);
            }
            COM_STMT_CLOSE => {
                self.statements.remove(&fields.read_integer(4).ok_or(Undecodable)?);
                return Ok(None);
            }
            COM_QUIT => return Ok(None),
            COM_CHANGE_USER => Request::Authentication,
            COM_FIELD_LIST => Request::FieldList,
            COM_INIT_DB | COM_REFRESH | COM_SHUTDOWN | COM_STATISTICS | COM_PROCESS_KILL | COM_DEBUG | COM_PING
            | COM_STMT_RESET | COM_SET_OPTION | COM_RESET_CONNECTION => Request::Simple,
            _ => return Err(Undecodable),
        };
        let event = match &request {
            Request::Statement(sent, _) => Some(Event::Request(sent.clone())),
            _ => None,
        };
        enqueue_request(&mut self.requests, request)?;
        Ok(event)
    }

    fn find_statement(&mut self, statement_id: u64) -> Option<&mut PreparedStatement<StatementMetadata>> {
        if statement_id != LAST_PREPARED_ID {
            return self.statements.get_mut(&statement_id);
        }
        let unanswered = self.requests.iter_mut().rev().find_map(|request| match request {
            Request::Prepare(prepared) => Some(prepared),
            _ => None,
        });
        unanswered.or_else(|| self.statements.get_mut(&self.last_prepared_id))
    }

    /// The metadata of the statement whose response is being read.
    fn find_metadata(&mut self, format: ResultFormat) -> Option<&mut StatementMetadata> {
        let statement_id = match format {
            ResultFormat::Text => return None,
            ResultFormat::Binary { statement_id } | ResultFormat::Cursor { statement_id } => statement_id,
        };
        let statement_id = if statement_id == LAST_PREPARED_ID { self.last_prepared_id } else { statement_id };
        self.statements.get_mut(&statement_id).map(|prepared| &mut prepared.metadata)
    }

    fn handle_response(&mut self, message: &Message, context: Context) -> Result<Option<Event>, Undecodable> {
        self.outcome.marker_match |= message.marker_match;
        match (message.prefix, self.requests.front()) {
            // MariaDB reports progress with the error code 0xffff.
            ([ERROR, 0xff, 0xff, ..], _) => {}
            ([ERROR, ..], _) => {
                self.outcome.has_failed = true;
                return Ok(self.complete_request(None, context));
            }
            (greeting, _) if self.phase == Phase::Greeting => {
                self.capabilities = Capabilities::from_greeting(greeting).ok_or(Undecodable)?;
                self.phase = Phase::HandshakeResponse;
            }
            (packet @ [OK, ..], Some(Request::Authentication | Request::Simple)) => {
                return Ok(self.complete_request(Status::parse(packet), context));
            }
            (_, Some(Request::Simple)) | ([EOF, ..], Some(Request::FieldList)) => {
                return Ok(self.complete_request(None, context));
            }
            (_, Some(Request::Authentication | Request::FieldList)) => {}
            (packet, Some(Request::Prepare(_))) => self.read_prepare_packet(packet, context).ok_or(Undecodable)?,
            (_, Some(&Request::Statement(_, format))) => {
                if let Some(status) = self.read_result_packet(message, format)? {
                    self.outcome.has_changed_rows |= status.affected_row_count > 0;
                    self.response = Response::Start;
                    if !status.has_flag(Status::MORE_RESULTS) {
                        return Ok(self.complete_request(Some(status), context));
                    }
                }
            }
            (_, None) => return Err(Undecodable),
        }
        Ok(None)
    }

    fn read_prepare_packet(&mut self, packet: &[u8], context: Context) -> Option<()> {
        let has_eof = !self.capabilities.has_any(Capabilities::DEPRECATE_EOF);
        let (parameter_packet_count, column_packet_count) = match self.response {
            Response::PreparedDefinitions { parameter_packet_count: 0, column_packet_count } => {
                if !(has_eof && column_packet_count == 1) {
                    self.columns.add_definition(packet);
                }
                (0, column_packet_count - 1)
            }
            Response::PreparedDefinitions { parameter_packet_count, column_packet_count } => {
                (parameter_packet_count - 1, column_packet_count)
            }
            _ => {
                let mut fields = Fields(packet.strip_prefix(&[OK])?);
                self.last_prepared_id = fields.read_integer(4)?;
                self.columns = Columns::default();
                let (column_count, parameter_count) = (fields.read_integer(2)?, fields.read_integer(2)?);
                let omits_definitions =
                    self.capabilities.has_any(Capabilities::OPTIONAL_METADATA) && matches!(fields.0, [_, _, _, 0]);
                let count_packets =
                    |count| if count == 0 || omits_definitions { 0 } else { count + u64::from(has_eof) };
                (count_packets(parameter_count), count_packets(column_count))
            }
        };
        self.response = Response::PreparedDefinitions { parameter_packet_count, column_packet_count };
        if (parameter_packet_count, column_packet_count) == (0, 0) {
            self.complete_request(None, context);
        }
        Some(())
    }

    /// Returns the status if `message` ends a result.
    fn read_result_packet(&mut self, message: &Message, format: ResultFormat) -> Result<Option<Status>, Undecodable> {
        let packet = message.prefix;
        let parse_status = || Status::parse(packet).ok_or(Undecodable);
        if self.response == Response::Start && matches!(format, ResultFormat::Cursor { .. }) {
            self.load_cached_columns(format);
            self.response = Response::Rows;
        }
        match (self.response, packet) {
            (Response::Start, [OK, ..]) => return parse_status().map(Some),
            (Response::Start, [LOCAL_INFILE, ..]) => self.phase = Phase::LocalInfile,
            (Response::Start, _) => {
                let mut fields = Fields(packet);
                let column_count = fields.read_encoded_integer().ok_or(Undecodable)?;
                let can_omit =
                    self.capabilities.has_any(Capabilities::OPTIONAL_METADATA | Capabilities::CACHE_METADATA);
                if can_omit && fields.0 == [0] {
                    self.load_cached_columns(format);
                    self.expect_columns(0);
                } else {
                    self.columns = Columns::default();
                    self.expect_columns(column_count);
                }
            }
            (Response::ColumnDefinitions { remaining_count }, _) => {
                self.columns.add_definition(packet);
                self.expect_columns(remaining_count - 1);
                if remaining_count == 1 {
                    let columns = self.columns.clone();
                    self.find_metadata(format).into_iter().for_each(|it| it.columns.clone_from(&columns));
                }
            }
            (Response::EofAfterColumns, [EOF, ..]) => {
                self.response = Response::Rows;
                return Ok(Some(parse_status()?).filter(|status| status.has_flag(Status::CURSOR_EXISTS)));
            }
            // A row starts with that byte only if its first value has 16 MB.
            (Response::Rows, [EOF, ..]) if message.length < MAX_PACKET_BYTES => return parse_status().map(Some),
            (Response::Rows, _) => {
                self.outcome.first_row_shape.get_or_insert_with(|| match format {
                    ResultFormat::Text => parse_text_row_shape(packet),
                    _ => self.columns.parse_binary_row_shape(packet),
                });
            }
            (Response::EofAfterColumns | Response::PreparedDefinitions { .. }, _) => return Err(Undecodable),
        }
        Ok(None)
    }

    fn load_cached_columns(&mut self, format: ResultFormat) {
        self.columns = self.find_metadata(format).map(|metadata| metadata.columns.clone()).unwrap_or_default();
    }

    fn expect_columns(&mut self, remaining_count: u64) {
        self.response = match remaining_count {
            0 if self.capabilities.has_any(Capabilities::DEPRECATE_EOF) => Response::Rows,
            0 => Response::EofAfterColumns,
            _ => Response::ColumnDefinitions { remaining_count },
        };
    }

    fn complete_request(&mut self, status: Option<Status>, context: Context) -> Option<Event> {
        let outcome = std::mem::take(&mut self.outcome);
        self.response = Response::Start;
        let event = match self.requests.pop_front()? {
            Request::Statement(sent, _) => Some(self.transaction.complete_statement(sent, outcome, context)),
            Request::Prepare(mut prepared) if !outcome.has_failed => {
                prepared.metadata.columns = std::mem::take(&mut self.columns);
                self.statements.insert(self.last_prepared_id, prepared);
                None
            }
            _ => None,
        };
        if status.is_some_and(|status| !status.has_flag(Status::IN_TRANSACTION)) {
            self.transaction.end();
        }
        event
    }
}
