//! Summarises a message from a Redis server as it is read.

use super::command::{Batch, EffectRule};
use super::resp::{Element, Value, Visitor};
use crate::proxy::shape::ValueClass;
use crate::proxy::statement::compute_hash;

const MAX_SHAPE_ELEMENT_COUNT: usize = 8;
const MAX_SHAPE_DEPTH: usize = 3;

/// What the first element of an array means on a subscribed connection.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PubSubKind {
    #[default]
    None,
    Message,
    Confirmation,
    ShardConfirmation,
}

#[derive(Default)]
pub struct Reply {
    pub type_byte: u8,
    /// As MONITOR's messages do.
    pub starts_with_digit: bool,
    pub pub_sub_kind: PubSubKind,
    /// If the third element is an integer, as in a confirmation, whether it is not 0.
    pub has_subscriptions: Option<bool>,
    pub has_effect: bool,
    element_count: usize,
    /// Of the reply, and of the first elements of a script's or a transaction's reply.
    classes: Vec<ValueClass>,
    /// A bit for each depth at which a scalar is neither null nor zero. Unlike their order and their count, it is the
    /// same for every hash or list.
    populated_depths: u8,
}

impl Reply {
    pub fn is_error(&self) -> bool {
        is_error_type(self.type_byte)
    }

    pub fn compute_shape(&self) -> u32 {
        // A run of one class counts once, because a script may return a list of any length.
        let runs = self.classes.chunk_by(|a, b| a == b);
        compute_hash(runs.map(|run| run[0] as u8).chain([self.populated_depths]))
    }
}

fn is_error_type(type_byte: u8) -> bool {
    matches!(type_byte, b'-' | b'!')
}

pub struct ReplyVisitor<'a> {
    pub reply: &'a mut Reply,
    /// What the message responds to, unless it is a push.
    pub batch: Option<&'a Batch>,
}

impl Visitor for ReplyVisitor<'_> {
    fn visit_element(&mut self, element: Element) {
        self.record_message_kind(&element);
        let Element { depth, type_byte, value } = element;
        let reply = &mut *self.reply;
        let (effect_rule, is_transaction) = match self.batch {
            Some(Batch::Single(command)) => (command.effect_rule, false),
            Some(Batch::Transaction(commands)) => {
                let command = reply.element_count.checked_sub(1).and_then(|index| commands.get(index));
                (command.map_or(EffectRule::NonZero, |command| command.effect_rule), true)
            }
            None => return,
        };
        let class = match value {
            Value::Null => ValueClass::Null,
            Value::Aggregate { length: 0 } => ValueClass::Zero,
            // Whether SADD or HSET added a member depends on earlier events.
            Value::Scalar(_) if is_transaction && depth == 1 && type_byte == b':' => ValueClass::Other,
            Value::Aggregate { .. } => ValueClass::Other,
            Value::Scalar(text) => ValueClass::from_bytes(text),
        };
        let is_ordered = is_transaction || effect_rule == EffectRule::Script;
        if depth == 0 || (depth == 1 && is_ordered && reply.element_count <= MAX_SHAPE_ELEMENT_COUNT) {
            reply.classes.push(class);
        }
        // A script that returns nothing may still have written.
        reply.has_effect |= effect_rule == EffectRule::Script && depth == 0 && !is_error_type(type_byte);
        if let Value::Scalar(text) = value {
            reply.populated_depths |= u8::from(class == ValueClass::Other) << depth.min(MAX_SHAPE_DEPTH);
            reply.has_effect |= match effect_rule {
                _ if is_error_type(type_byte) => false,
                EffectRule::Never => false,
                EffectRule::NonZero => (type_byte, text) != (b':', b"0"),
                EffectRule::AnyValue | EffectRule::Script => true,
            };
        }
    }
}

impl ReplyVisitor<'_> {
    fn record_message_kind(&mut self, element: &Element) {
        let reply = &mut *self.reply;
        reply.element_count += usize::from(element.depth == 1);
        let text = if let Value::Scalar(text) = element.value { text } else { b"" };
        match (element.depth, reply.element_count) {
            (0, _) => {
                reply.type_byte = element.type_byte;
                reply.starts_with_digit = text.first().is_some_and(u8::is_ascii_digit);
            }
            (1, 1) => {
                reply.pub_sub_kind = match text {
                    b"message" | b"pmessage" | b"smessage" => PubSubKind::Message,
                    b"subscribe" | b"unsubscribe" | b"psubscribe" | b"punsubscribe" => PubSubKind::Confirmation,
                    b"ssubscribe" | b"sunsubscribe" => PubSubKind::ShardConfirmation,
                    _ => PubSubKind::None,
                };
            }
            (1, 3) if element.type_byte == b':' => reply.has_subscriptions = Some(text != b"0"),
            _ => {}
        }
    }
}
