use crate::proxy::Protocol;
use crate::proxy::test_support::{Chunk, Transcript, build_request, build_response, decode_conversation};

/// The arguments are separated by spaces.
fn build_command(command: &str) -> Chunk {
    let arguments: Vec<_> = command.split(' ').map(|it| format!("${}\r\n{it}\r\n", it.len())).collect();
    build_request(&[format!("*{}\r\n{}", arguments.len(), arguments.concat()).as_bytes()])
}

/// Each command is followed by what the server sends next, with spaces for line ends.
fn decode_exchanges(exchanges: &[(&str, &str)]) -> Transcript {
    let chunks = exchanges.iter().flat_map(|(command, reply)| {
        let reply = (!reply.is_empty()).then(|| build_response(&[reply.replace(' ', "\r\n").as_bytes(), b"\r\n"]));
        std::iter::once(build_command(command)).chain(reply)
    });
    decode_conversation(Protocol::Redis, &chunks.collect::<Vec<_>>())
}

#[test]
fn the_text_has_the_keys_and_no_value() {
    for (command, expected) in [
        ("auth user secret", "AUTH"),
        ("HELLO 3 AUTH user secret", "HELLO"),
        ("CONFIG SET requirepass secret", "CONFIG"),
        ("MODULE.COMMAND secret", "MODULE.COMMAND"),
        ("s3cret", "?"),
        ("set bull:{hooks}:42:lock secret", "SET bull:{hooks}:?:lock"),
        ("MSET a secret b secret", "MSET a"),
        ("HGET job:abcdefab-abcd:hpmarker/xKqPzLwRt secret", "HGET job:?:?/?"),
        ("BRPOP low high 5", "BRPOP high low"),
        ("DEL job:1 job:2", "DEL job:?"),
        ("BLMOVE wait active RIGHT LEFT 0", "BLMOVE wait active"),
        ("BLMPOP 0 1 jobs LEFT", "BLMPOP jobs"),
        ("XREADGROUP GROUP streams secret COUNT 1 STREAMS a b > >", "XREADGROUP a b"),
        ("FCALL claim 0 secret", "FCALL claim"),
        ("EVAL return(1) 2 a b secret", "EVAL 930269f3 a"),
        ("EVALSHA 930269F31393D0BE681588B6AB08DCCEE7D6BB67 2 a b secret", "EVAL 930269f3 a"),
        ("EVALSHA secret 0", "EVAL ?"),
    ] {
        assert_eq!(decode_exchanges(&[(command, "")]).events, [format!("> {expected}")]);
    }
}

#[test]
fn an_effect_is_a_value_or_a_change() {
    for (command, reply, expected) in [
        ("PING", "+PONG", false),
        ("GET a", "$-1", false),
        ("GET a", "_", false),
        ("GET a", "$0 ", true),
        ("SET a b", "+OK", true),
        ("BRPOP a 1", "*-1", false),
        ("MGET a b", "*2 $-1 $-1", false),
        ("HGETALL a", "%0", false),
        ("HGETALL a", "|1 +ttl :3 %1 $1 b ,1.5", true),
        ("GET a", "|1 +ttl *1 :3 _", false),
        ("LREM a 1 b", ":0", false),
        ("HSET a b c", ":0", true),
        ("PUBLISH a b", ":0", true),
        ("EVALSHA a 0", ":0", true),
        ("EVALSHA a 0", "$-1", true),
        ("EVALSHA a 0", "-NOSCRIPT", false),
        ("GET a", "!3 ERR", false),
    ] {
        let transcript = decode_exchanges(&[(command, reply)]);
        assert_eq!(transcript.events.len(), 2, "{command}: {transcript:?}");
        assert_eq!(transcript.events[1].ends_with("[effect]"), expected, "{command} with {reply}");
    }
}

#[test]
fn a_transaction_is_one_statement() {
    let transcript = decode_exchanges(&[
        ("MULTI", "+OK"),
        ("LPUSH jobs hpmarker", "+QUEUED"),
        ("LPUSH jobs b", "+QUEUED"),
        ("EXEC", "*2 :1 :2"),
        ("MULTI", "+OK"),
        ("SET a hpmarker", "+QUEUED"),
        ("DISCARD", "+OK"),
        ("MULTI", ""),
        ("PING", ""),
        ("ZREM a b", ""),
        ("EXEC", "+OK +QUEUED +QUEUED *2 +PONG :0"),
    ]);
    assert_eq!(
        transcript.events,
        [
            "> MULTI; LPUSH jobs; EXEC",
            "< MULTI; LPUSH jobs; EXEC [effect] [marker]",
            "> MULTI; PING; ZREM a; EXEC",
            "< MULTI; PING; ZREM a; EXEC",
        ]
    );
}

#[test]
fn the_shape_distinguishes_an_idle_script_but_not_ids_or_lengths() {
    let replies = [
        "*4 :0 :0 :0 :0",
        "*4 :0 :0 :0 :1700000000",
        "*4 *4 $1 a $1 0 $1 b $1 x $1 7 :0 :0",
        "*4 *2 $1 a $1 1 $2 10 :0 :0",
        "*1 $1 7",
        "*3 $1 8 $1 9 $2 10",
    ];
    let shapes = decode_exchanges(&replies.map(|reply| ("FCALL claim 0", reply))).shapes;
    assert!(shapes[0] != shapes[2] && shapes[1] != shapes[2] && shapes[0] != shapes[4], "{shapes:?}");
    assert!(shapes[2] == shapes[3] && shapes[4] == shapes[5], "{shapes:?}");
}

#[test]
fn published_messages_answer_no_command() {
    let message_like_list = "*3 $7 message $1 a $1 b";
    let transcript = decode_exchanges(&[
        ("SUBSCRIBE a b", "*3 $9 subscribe $1 a :1 *3 $9 subscribe $1 b :2"),
        ("PING", "*3 $7 message $1 a $8 hpmarker *2 $4 pong $0 "),
        ("UNSUBSCRIBE", ""),
        ("LRANGE a 0 -1", "*3 $11 unsubscribe $1 a :1 *3 $11 unsubscribe $1 b :0"),
        ("SUBSCRIBE denied", message_like_list),
        ("SUBSCRIBE a", "-NOPERM >3 $9 subscribe $1 a :1"),
        ("LRANGE b 0 -1", ">3 $7 message $1 a $8 hpmarker"),
        ("GET c", message_like_list),
        ("MONITOR", "_ +OK"),
        ("PING", "+1700000000.1 +PONG"),
    ]);
    assert_eq!(
        transcript.list_responses(),
        ["PING", "LRANGE a [effect]", "LRANGE b [effect]", "GET c", "MONITOR", "PING"]
    );
}

#[test]
fn suppressed_replies_are_not_awaited() {
    let transcript = decode_exchanges(&[
        ("CLIENT REPLY SKIP", ""),
        ("INCR a", ""),
        ("INCR b", ":1"),
        ("CLIENT REPLY OFF", ""),
        ("INCR c", ""),
        ("INCR d", ""),
        ("CLIENT REPLY ON", "+OK"),
        ("INCR e", ":1"),
    ]);
    assert_eq!(transcript.list_responses(), ["INCR b [effect]", "CLIENT", "INCR e [effect]"]);
}

#[test]
fn inline_commands_are_decoded_and_unknown_types_are_not() {
    let chunks =
        [build_request(&[b"\r\nset a \"secret hpmarker\"\n*0\r\nPING\r\n"]), build_response(&[b"+OK\r\n?PONG\r\n"])];
    let transcript = decode_conversation(Protocol::Redis, &chunks);
    assert_eq!(transcript.events, ["> SET a", "> PING", "< SET a [effect] [marker]", "undecodable"]);
}
