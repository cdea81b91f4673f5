//! The interface between the I/O and the wire protocols.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;

use super::marker::Marker;
use super::mysql::MysqlDecoder;
use super::observer::ArmingId;
use super::postgresql::PostgresqlDecoder;
use super::redis::RedisDecoder;
use super::statement::SentStatement;
use super::{Protocol, StatementResult};

/// The most requests that may await their responses on one connection.
const MAX_PIPELINE_DEPTH: usize = 100_000;

/// Follows both directions of one connection.
pub trait Decoder: Send {
    /// Examines the client's first bytes, before any is forwarded.
    fn negotiate_encryption(&self, _received: &[u8]) -> Negotiation {
        Negotiation::Finished
    }

    /// Consumes at least one of `bytes`, and at most the rest of one message. May change the bytes that it consumes.
    fn decode(&mut self, direction: Direction, bytes: &mut [u8], context: Context) -> Result<Step, Undecodable>;

    /// Lists the statements that were sent and have not completed.
    fn list_in_flight(&self) -> Box<dyn Iterator<Item = &SentStatement> + '_>;
}

pub fn create_decoder(protocol: Protocol) -> Box<dyn Decoder> {
    match protocol {
        Protocol::Postgresql => Box::new(PostgresqlDecoder::default()),
        Protocol::Mysql => Box::new(MysqlDecoder::default()),
        Protocol::Redis => Box::new(RedisDecoder::default()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Response,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Negotiation {
    Incomplete,
    /// The proxy responds to a request for encryption, which the server never sees.
    Decline {
        request_length: usize,
        response: &'static [u8],
    },
    Finished,
}

/// The count of bytes consumed, and the event that the last of them caused.
pub type Step = (usize, Option<Event>);

pub enum Event {
    Request(SentStatement),
    Response(SentStatement, StatementResult),
}

/// The bytes violate the protocol, use a part of it that is not supported, or exceed a limit.
#[derive(Debug, PartialEq, Eq)]
pub struct Undecodable;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// `None` while the proxy is unarmed.
    pub arming_id: Option<ArmingId>,
    pub marker: Option<&'a Marker>,
    pub next_sequence_number: &'a AtomicU64,
}

pub fn enqueue_request<T>(queue: &mut VecDeque<T>, request: T) -> Result<(), Undecodable> {
    if queue.len() >= MAX_PIPELINE_DEPTH {
        return Err(Undecodable);
    }
    queue.push_back(request);
    Ok(())
}
