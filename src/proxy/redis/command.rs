//! Reduces a Redis command to its name and its keys.

use hashlink::LinkedHashSet;
use sha1::{Digest, Sha1};

use super::resp::{Element, Value, Visitor, parse_count};
use crate::proxy::marker::Marker;

const MAX_STORED_ARGUMENT_COUNT: usize = 32;
const MAX_STORED_COMMAND_COUNT: usize = 256;
const SCRIPT_NAME_LENGTH: usize = 8;

/// Collects the arguments of the request that is being read, of which the first is the command's name.
#[derive(Default)]
pub struct Arguments {
    first_arguments: Vec<Vec<u8>>,
    count: usize,
    script_hasher: Sha1,
}

impl Visitor for Arguments {
    fn accepts_inline_commands(&self) -> bool {
        true
    }

    fn visit_bulk_bytes(&mut self, bytes: &[u8]) {
        if self.count == 1 && (self.has_keyword(0, "EVAL") || self.has_keyword(0, "EVAL_RO")) {
            self.script_hasher.update(bytes);
        }
    }

    fn visit_element(&mut self, element: Element) {
        if let Value::Scalar(argument) = element.value {
            self.count += 1;
            self.first_arguments.extend((self.count <= MAX_STORED_ARGUMENT_COUNT).then(|| argument.to_vec()));
        }
    }
}

impl Arguments {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn has_keyword(&self, index: usize, keyword: &str) -> bool {
        self.get_argument(index).eq_ignore_ascii_case(keyword.as_bytes())
    }

    /// Returns it in upper case, or `?` if it cannot be the name of a command.
    pub fn parse_name(&self) -> String {
        let name = self.get_argument(0);
        let is_name = name.iter().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(byte));
        if is_name { String::from_utf8_lossy(name).to_ascii_uppercase() } else { "?".into() }
    }

    pub fn into_command(self, name: String) -> Command {
        let keys = self.find_key_indexes(&name).map_while(|index| self.first_arguments.get(index).cloned()).collect();
        let effect_rule = EffectRule::from_name(&name);
        let script = String::from_utf8_lossy(self.get_argument(1)).into_owned();
        let format_script = |digest: &str| {
            let is_digest = digest.len() == 40 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
            format!("EVAL {}", if is_digest { &digest[..SCRIPT_NAME_LENGTH] } else { "?" })
        };
        let name = match name.as_str() {
            "EVAL" | "EVAL_RO" => format_script(&hex::encode(self.script_hasher.finalize())),
            "EVALSHA" | "EVALSHA_RO" => format_script(&script.to_ascii_lowercase()),
            "FCALL" | "FCALL_RO" => format!("FCALL {script}"),
            _ => name,
        };
        Command { name, keys, effect_rule }
    }

    fn get_argument(&self, index: usize) -> &[u8] {
        self.first_arguments.get(index).map_or(&[], Vec::as_slice)
    }

    /// A command that is not listed has none, because its arguments could be values.
    fn find_key_indexes(&self, name: &str) -> std::ops::Range<usize> {
        let find_counted_keys = |index: usize, max_count: usize| {
            index + 1..index + 1 + parse_count(self.get_argument(index)).unwrap_or(0).min(max_count)
        };
        match name {
            "DEL" | "UNLINK" | "EXISTS" | "TOUCH" | "MGET" | "WATCH" | "SDIFF" | "SINTER" | "SUNION" => 1..self.count,
            "BLPOP" | "BRPOP" | "BZPOPMIN" | "BZPOPMAX" => 1..self.count - 1,
            "RPOPLPUSH" | "BRPOPLPUSH" | "LMOVE" | "BLMOVE" | "SMOVE" | "RENAME" | "RENAMENX" | "COPY" => 1..3,
            "LMPOP" | "ZMPOP" => find_counted_keys(1, MAX_STORED_ARGUMENT_COUNT),
            "BLMPOP" | "BZMPOP" => find_counted_keys(2, MAX_STORED_ARGUMENT_COUNT),
            "XGROUP" | "XINFO" | "OBJECT" => 2..3,
            "XREAD" | "XREADGROUP" => {
                // The group's and the consumer's names precede the options.
                let first_option = if name == "XREAD" { 1 } else { 4 };
                let keyword = (first_option..self.first_arguments.len()).find(|&it| self.has_keyword(it, "STREAMS"));
                keyword.map_or(0..0, |index| index + 1..index + 1 + (self.count - index - 1) / 2)
            }
            _ if is_script(name) => find_counted_keys(2, 1),
            _ if contains_word(SINGLE_KEY_COMMANDS, name) => 1..2,
            _ => 0..0,
        }
    }
}

/// The commands whose first argument is a key or a channel.
const SINGLE_KEY_COMMANDS: &str = "\
    GET SET SETEX PSETEX SETNX GETSET GETDEL GETEX MSET MSETNX APPEND STRLEN GETRANGE SETRANGE GETBIT SETBIT \
    INCR INCRBY INCRBYFLOAT DECR DECRBY TYPE TTL PTTL EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST SORT PFADD \
    HGET HSET HSETNX HMGET HMSET HGETALL HDEL HEXISTS HINCRBY HINCRBYFLOAT HKEYS HVALS HLEN HSCAN \
    HEXPIRE HPEXPIRE HGETDEL HGETEX HSETEX \
    LPUSH RPUSH LPUSHX RPUSHX LPOP RPOP LLEN LRANGE LINDEX LPOS LINSERT LREM LSET LTRIM \
    SADD SREM SPOP SCARD SMEMBERS SISMEMBER SMISMEMBER SRANDMEMBER SSCAN SUNIONSTORE SINTERSTORE SDIFFSTORE \
    ZADD ZREM ZCARD ZCOUNT ZSCORE ZMSCORE ZINCRBY ZRANK ZREVRANK ZPOPMIN ZPOPMAX ZSCAN ZRANGE ZREVRANGE \
    ZRANGEBYSCORE ZREVRANGEBYSCORE ZRANGEBYLEX ZRANGESTORE ZREMRANGEBYSCORE ZREMRANGEBYRANK ZREMRANGEBYLEX \
    ZUNIONSTORE ZINTERSTORE \
    XADD XACK XACKDEL XDEL XDELEX XLEN XTRIM XRANGE XREVRANGE XPENDING XCLAIM XAUTOCLAIM \
    PUBLISH SPUBLISH JSON.GET JSON.SET JSON.DEL";

/// The commands that concern the connection or the server, and no data.
const UTILITY_COMMANDS: &str = "\
    AUTH HELLO PING ECHO SELECT QUIT RESET INFO TIME CLIENT CONFIG COMMAND SCRIPT FUNCTION ACL CLUSTER SENTINEL ROLE \
    READONLY READWRITE WATCH UNWATCH WAIT WAITAOF MONITOR DBSIZE MEMORY PUBSUB";

/// The commands that can change data and reply with 0.
const ZERO_REPLY_WRITE_COMMANDS: &str = "HSET ZADD INCR INCRBY DECR DECRBY HINCRBY SETBIT PUBLISH SPUBLISH";

fn contains_word(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

fn is_script(name: &str) -> bool {
    matches!(name.strip_suffix("_RO").unwrap_or(name), "EVAL" | "EVALSHA" | "FCALL")
}

/// Which values in a reply show an effect. Null and an error never do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EffectRule {
    Never,
    /// Any value but the integer 0.
    NonZero,
    AnyValue,
    /// Any value, and the order of the reply's elements has a meaning.
    Script,
}

impl EffectRule {
    fn from_name(name: &str) -> Self {
        match name {
            _ if is_script(name) => Self::Script,
            _ if contains_word(UTILITY_COMMANDS, name) => Self::Never,
            _ if contains_word(ZERO_REPLY_WRITE_COMMANDS, name) => Self::AnyValue,
            _ => Self::NonZero,
        }
    }
}

pub struct Command {
    /// With a script's name.
    name: String,
    keys: Vec<Vec<u8>>,
    pub effect_rule: EffectRule,
}

impl Command {
    fn format_text(&self, marker: Option<&Marker>) -> String {
        let mut keys: Vec<_> = self.keys.iter().map(|key| normalize_key(key, marker)).collect();
        // Workers shuffle the queues that they pop from. Only a source and a destination have an order.
        if !["MOVE", "POPLPUSH", "RENAME", "COPY"].iter().any(|verb| self.name.contains(verb)) {
            keys.sort_unstable();
            keys.dedup();
        }
        keys.insert(0, self.name.clone());
        keys.join(" ")
    }
}

/// What Redis runs as a unit.
pub enum Batch {
    Single(Command),
    /// The first commands between MULTI and EXEC.
    Transaction(Vec<Command>),
}

impl Batch {
    pub fn add_to_transaction(commands: &mut Vec<Command>, command: Command) {
        commands.extend((commands.len() < MAX_STORED_COMMAND_COUNT).then_some(command));
    }

    pub fn format_text(&self, marker: Option<&Marker>) -> String {
        match self {
            Self::Single(command) => command.format_text(marker),
            Self::Transaction(commands) => {
                // Without repetitions, the text does not depend on the count of items in the transaction.
                let mut texts = LinkedHashSet::new();
                for command in commands {
                    texts.replace(command.format_text(marker) + "; ");
                }
                format!("MULTI; {}EXEC", texts.into_iter().collect::<String>())
            }
        }
    }
}

fn normalize_key(key: &[u8], marker: Option<&Marker>) -> String {
    let mut key = String::from_utf8_lossy(key).into_owned();
    if let Some(marker) = marker {
        key = key.replace(marker.text(), "?");
    }
    let is_separator = |character| ":./|{}#".contains(character);
    let mut text = String::new();
    for part in key.split_inclusive(is_separator) {
        let segment = part.trim_end_matches(is_separator);
        text.push_str(if is_generated(segment) { "?" } else { segment });
        text.push_str(&part[segment.len()..]);
    }
    text
}

/// A random id may have no digit, but is then hexadecimal or has many capitals.
fn is_generated(segment: &str) -> bool {
    let is_hexadecimal = segment.len() >= 8 && segment.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let is_mixed_case = segment.bytes().filter(u8::is_ascii_uppercase).count() >= 4
        && segment.bytes().any(|byte| byte.is_ascii_lowercase());
    let is_word = segment.chars().all(|character| character.is_alphabetic() || "-_".contains(character));
    is_hexadecimal || is_mixed_case || !is_word
}
