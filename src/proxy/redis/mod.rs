//! Pairs Redis commands with their replies.

mod command;
mod reply;
mod resp;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use super::StatementResult;
use super::decoder::{Context, Decoder, Direction, Event, Step, Undecodable, enqueue_request};
use super::marker::MarkerMatch;
use super::statement::{SentStatement, Source};
pub use command::Batch;
use command::{Arguments, Command};
use reply::{PubSubKind, Reply, ReplyVisitor};
use resp::RespReader;

/// A command whose reply has not arrived.
enum Request {
    Statement(SentStatement),
    /// Such as MULTI, and the commands that it queues.
    Unreported,
    /// Its reply is an error, or a confirmation for each channel.
    Subscription {
        remaining_count: usize,
    },
}

/// Set by CLIENT REPLY.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

#[derive(Default)]
pub struct RedisDecoder {
    request_reader: RespReader,
    arguments: Arguments,
    response_reader: RespReader,
    reply: Reply,
    requests: VecDeque<Request>,
    /// The commands queued since MULTI.
    transaction: Option<(Vec<Command>, MarkerMatch)>,
    reply_mode: ReplyMode,
    has_used_monitor: bool,
    has_used_pub_sub: bool,
    /// In RESP2, where a published message is an ordinary array. The server counts shard channels separately.
    has_subscriptions: bool,
    has_shard_subscriptions: bool,
}

impl Decoder for RedisDecoder {
    fn decode(&mut self, direction: Direction, bytes: &mut [u8], context: Context) -> Result<Step, Undecodable> {
        let (length, marker_match) = match direction {
            Direction::Request => self.request_reader.read(bytes, context, &mut self.arguments)?,
            Direction::Response => {
                let batch = match self.requests.front() {
                    Some(Request::Statement(statement)) => statement.source.as_redis_batch(),
                    _ => None,
                };
                self.response_reader.read(bytes, context, &mut ReplyVisitor { reply: &mut self.reply, batch })?
            }
        };
        let event = match (marker_match, direction) {
            (Some(marker_match), Direction::Request) => self.handle_request(marker_match, context)?,
            (Some(marker_match), Direction::Response) => self.handle_reply(marker_match, context)?,
            (None, _) => None,
        };
        Ok((length, event))
    }

    fn list_in_flight(&self) -> Box<dyn Iterator<Item = &SentStatement> + '_> {
        Box::new(self.requests.iter().filter_map(|request| match request {
            Request::Statement(statement) => Some(statement),
            _ => None,
        }))
    }
}

impl RedisDecoder {
    fn handle_request(
        &mut self,
        mut marker_match: MarkerMatch,
        context: Context,
    ) -> Result<Option<Event>, Undecodable> {
        let arguments = std::mem::take(&mut self.arguments);
        if arguments.count() == 0 {
            return Ok(None);
        }
        let name = arguments.parse_name();
        let is_subscription = name.ends_with("SUBSCRIBE");
        let new_reply_mode = parse_reply_mode(&arguments);
        // Replication has its own framing, and these commands make the reply to EXEC malformed.
        if matches!(name.as_str(), "SYNC" | "PSYNC")
            || (self.transaction.is_some() && (is_subscription || new_reply_mode.is_some()))
        {
            return Err(Undecodable);
        }
        let has_reply = self.update_reply_mode(if name == "RESET" { Some(ReplyMode::On) } else { new_reply_mode });
        self.has_used_monitor |= name == "MONITOR";
        self.has_used_pub_sub |= is_subscription;
        let create_statement = |batch, marker_match| {
            Request::Statement(SentStatement::new(Source::from_redis_batch(batch), marker_match, context))
        };
        let request = match (name.as_str(), self.transaction.take()) {
            _ if is_subscription => Request::Subscription { remaining_count: (arguments.count() - 1).max(1) },
            ("DISCARD" | "RESET", _) => Request::Unreported,
            // Within a transaction, these fail and are not queued.
            ("MULTI", transaction) | ("WATCH", transaction @ Some(_)) => {
                self.transaction = Some(transaction.unwrap_or_default());
                Request::Unreported
            }
            ("EXEC", Some((commands, queued_match))) => create_statement(Batch::Transaction(commands), queued_match),
            (_, Some((mut commands, queued_match))) => {
                Batch::add_to_transaction(&mut commands, arguments.into_command(name));
                marker_match |= queued_match;
                self.transaction = Some((commands, marker_match));
                Request::Unreported
            }
            (_, None) => create_statement(Batch::Single(arguments.into_command(name)), marker_match),
        };
        let event = match &request {
            Request::Statement(statement) => Some(Event::Request(statement.clone())),
            _ => None,
        };
        if has_reply {
            enqueue_request(&mut self.requests, request)?;
        }
        Ok(event)
    }

    /// Returns whether the current command gets a reply.
    fn update_reply_mode(&mut self, new_mode: Option<ReplyMode>) -> bool {
        let has_reply = new_mode.unwrap_or(self.reply_mode) == ReplyMode::On;
        self.reply_mode = match (self.reply_mode, new_mode) {
            (ReplyMode::Off, None | Some(ReplyMode::SkipNext)) => ReplyMode::Off,
            (_, new_mode) => new_mode.unwrap_or(ReplyMode::On),
        };
        has_reply
    }

    fn handle_reply(&mut self, mut marker_match: MarkerMatch, context: Context) -> Result<Option<Event>, Undecodable> {
        let reply = std::mem::take(&mut self.reply);
        if self.handle_push(&reply) {
            return Ok(None);
        }
        match self.requests.pop_front() {
            Some(Request::Statement(statement)) => {
                marker_match |= statement.marker_match;
                let (shape, has_marker) = (reply.compute_shape(), marker_match.is_current(context));
                Ok(Some(Event::Response(
                    statement,
                    StatementResult { has_effect: reply.has_effect, shape, has_marker },
                )))
            }
            // A server that rejects a connection sends an error first.
            None if !reply.is_error() => Err(Undecodable),
            _ => Ok(None),
        }
    }

    /// Returns whether `reply` is a message that the server sends besides one reply for each command.
    fn handle_push(&mut self, reply: &Reply) -> bool {
        match (reply.pub_sub_kind, reply.has_subscriptions) {
            (kind @ (PubSubKind::Confirmation | PubSubKind::ShardConfirmation), Some(has_subscriptions))
                if self.has_used_pub_sub =>
            {
                let is_shard = kind == PubSubKind::ShardConfirmation;
                *if is_shard { &mut self.has_shard_subscriptions } else { &mut self.has_subscriptions } =
                    has_subscriptions && reply.type_byte == b'*';
                if let Some(Request::Subscription { remaining_count }) = self.requests.front_mut() {
                    *remaining_count -= 1;
                    self.requests
                        .pop_front_if(|request| matches!(request, Request::Subscription { remaining_count: 0 }));
                }
                true
            }
            (PubSubKind::Message, _) if self.has_subscriptions || self.has_shard_subscriptions => true,
            _ if reply.type_byte == b'+' && reply.starts_with_digit => self.has_used_monitor,
            _ => {
                // A subscribed RESP2 connection gets a simple string only for RESET, which unsubscribes it, and QUIT.
                if reply.type_byte == b'+' {
                    (self.has_subscriptions, self.has_shard_subscriptions) = (false, false);
                }
                reply.type_byte == b'>'
            }
        }
    }
}

fn parse_reply_mode(arguments: &Arguments) -> Option<ReplyMode> {
    let is_client_reply =
        arguments.count() == 3 && arguments.has_keyword(0, "CLIENT") && arguments.has_keyword(1, "REPLY");
    let modes = [("ON", ReplyMode::On), ("OFF", ReplyMode::Off), ("SKIP", ReplyMode::SkipNext)];
    modes.into_iter().find(|(keyword, _)| is_client_reply && arguments.has_keyword(2, keyword)).map(|(_, mode)| mode)
}
