use super::*;
use crate::proxy::Protocol;
use crate::proxy::test_support::{
    Chunk, Transcript, build_request, build_response, decode_chunks, decode_conversation,
};

const SYNC: &[u8] = b"S\0\0\0\x04";
const FLUSH: &[u8] = b"H\0\0\0\x04";
const PARSED: &[u8] = b"1\0\0\0\x04";
const BOUND: &[u8] = b"2\0\0\0\x04";
const IDLE: &[u8] = b"Z\0\0\0\x05I";
const IN_TRANSACTION: &[u8] = b"Z\0\0\0\x05T";
const ERROR: &[u8] = b"E\0\0\0\x0cSERROR\0\0";
const COPY_IN: &[u8] = b"G\0\0\0\x07\0\0\0";

fn encode_message(tag: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&[tag], &(body.as_ref().len() as u32 + 4).to_be_bytes()[..], body.as_ref()].concat()
}

fn encode_query(sql: &str) -> Vec<u8> {
    encode_message(b'Q', format!("{sql}\0"))
}

fn encode_parse(name: &str, sql: &str) -> Vec<u8> {
    encode_message(b'P', format!("{name}\0{sql}\0\0\0"))
}

/// A Bind of the unnamed portal, and its Execute.
fn encode_execution(name: &str, value: &str) -> Vec<u8> {
    let bind = format!("\0{name}\0\0\0\0\x01\0\0\0{}{value}\0\0", value.len() as u8 as char);
    [encode_message(b'B', bind), encode_message(b'E', [0; 5])].concat()
}

fn encode_tag(tag: &str) -> Vec<u8> {
    encode_message(b'C', format!("{tag}\0"))
}

fn encode_row(values: &[Option<&str>]) -> Vec<u8> {
    let mut body = (values.len() as u16).to_be_bytes().to_vec();
    for value in values {
        body.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
        body.extend(value.unwrap_or_default().bytes());
    }
    encode_message(b'D', body)
}

fn build_query_exchange(sql: &str, tag: &str, status: &[u8]) -> [Chunk; 2] {
    [build_request(&[&encode_query(sql)]), build_response(&[&encode_tag(tag), status])]
}

fn prepend_startup(chunks: &[Chunk]) -> Vec<Chunk> {
    let startup = [
        build_request(&[b"\0\0\0\x10\0\x03\0\0user\0a\0\0"]),
        build_response(&[b"R\0\0\0\x08\0\0\0\x03"]),
        build_request(&[&encode_message(b'p', "secret\0")]),
        build_response(&[b"R\0\0\0\x08\0\0\0\0", &encode_message(b'S', "a\0b\0"), IDLE]),
    ];
    [&startup, chunks].concat()
}

fn decode_session(chunks: &[Chunk]) -> Transcript {
    decode_conversation(Protocol::Postgresql, &prepend_startup(chunks))
}

#[test]
fn a_simple_query_is_one_statement_and_a_notification_is_no_part_of_it() {
    let notification = encode_message(b'A', "\0\0\0\x01jobs\0hpmarker\0");
    let transcript = decode_session(&[
        build_response(&[&notification]),
        build_request(&[&encode_query("UPDATE a SET b = 1; DELETE FROM c")]),
        build_response(&[&encode_tag("UPDATE 10"), &encode_tag("DELETE 0"), &notification, IDLE]),
        build_request(&[&encode_query("DELETE FROM c WHERE d = 'hpmarker'"), &encode_query("SHOW a")]),
        build_response(&[&encode_tag("DELETE 0"), IDLE, &encode_row(&[Some("on")]), &encode_tag("SHOW"), IDLE]),
    ]);
    assert_eq!(
        transcript.events,
        [
            "> UPDATE a SET b = ?; DELETE FROM c",
            "< UPDATE a SET b = ?; DELETE FROM c [effect]",
            "> DELETE FROM c WHERE d = ?",
            "> SHOW a",
            "< DELETE FROM c WHERE d = ? [marker]",
            "< SHOW a",
        ]
    );
}

#[test]
fn an_execute_runs_the_statement_that_was_bound() {
    let transcript = decode_session(&[
        build_request(&[&encode_parse("s1", "INSERT INTO a VALUES ($1)"), &encode_parse("s2", "NOTIFY b"), SYNC]),
        build_response(&[PARSED, PARSED, IDLE]),
        build_request(&[&encode_parse("s1", "a duplicate name"), SYNC]),
        build_response(&[ERROR, IDLE]),
        build_request(&[&encode_execution("s1", "hpmarker"), &encode_execution("s2", ""), SYNC]),
        build_response(&[BOUND, &encode_tag("INSERT 0 1"), BOUND, &encode_tag("NOTIFY"), IDLE]),
        build_request(&[&encode_execution("s1", "other"), FLUSH]),
        build_response(&[BOUND, &encode_tag("INSERT 0 0")]),
        build_request(&[&encode_message(b'C', "Ss1\0"), &encode_execution("s1", ""), SYNC]),
        build_response(&[b"3\0\0\0\x04", ERROR, IDLE]),
    ]);
    assert_eq!(
        transcript.list_responses(),
        ["INSERT INTO a VALUES (?) [effect] [marker]", "NOTIFY b [effect]", "INSERT INTO a VALUES (?)", "EXECUTE ?"]
    );
}

#[test]
fn an_error_skips_to_the_next_sync() {
    let encode_statement = |sql| [encode_parse("", sql), encode_execution("", "")].concat();
    let deleted = [PARSED, BOUND, &encode_tag("DELETE 1")].concat();
    let transcript = decode_session(&[
        build_request(&[&encode_statement("failed"), &encode_statement("skipped"), SYNC]),
        build_request(&[&encode_statement("DELETE FROM a"), SYNC]),
        build_response(&[ERROR, IDLE, &deleted, IDLE]),
        build_request(&[&encode_statement("failed before its Sync"), FLUSH]),
        build_response(&[PARSED, BOUND, ERROR]),
        build_request(&[&encode_statement("skipped"), SYNC, &encode_statement("failed at its commit"), SYNC]),
        build_response(&[IDLE, &deleted, ERROR, IDLE]),
        build_request(&[&encode_message(b'B', [0; 8])]),
        build_response(&[ERROR]),
        build_request(&[&encode_message(b'E', [0; 5]), SYNC]),
        build_response(&[IDLE]),
    ]);
    assert_eq!(
        transcript.list_responses(),
        ["failed", "DELETE FROM a [effect]", "failed before its Sync", "failed at its commit", "failed at its commit"]
    );
}

#[test]
fn the_sync_that_precedes_copy_data_is_ignored() {
    let transcript = decode_session(&[
        build_request(&[&encode_parse("", "COPY a FROM STDIN"), &encode_execution("", ""), SYNC]),
        build_response(&[PARSED, BOUND, COPY_IN]),
        build_request(&[&encode_message(b'd', "hpmarker\n"), &encode_message(b'c', ""), SYNC]),
        build_response(&[&encode_tag("COPY 1"), IDLE]),
        build_request(&[&encode_query("COPY b FROM STDIN")]),
        build_response(&[COPY_IN, ERROR, IDLE]),
        build_request(&[&encode_message(b'd', "1\n"), &encode_message(b'c', ""), &encode_query("DELETE FROM c")]),
        build_response(&[&encode_tag("DELETE 1"), IDLE]),
    ]);
    assert_eq!(
        transcript.list_responses(),
        ["COPY a FROM STDIN [effect] [marker]", "COPY b FROM STDIN", "DELETE FROM c [effect]"]
    );
}

#[test]
fn a_commit_takes_the_effect_and_the_marker_of_its_transaction() {
    let build_transaction = |sql, tag, commit_tag| {
        [
            build_query_exchange("BEGIN", "BEGIN", IN_TRANSACTION),
            build_query_exchange(sql, tag, IN_TRANSACTION),
            build_query_exchange("DELETE FROM z", "DELETE 0", IN_TRANSACTION),
            build_query_exchange("COMMIT", commit_tag, IDLE),
        ]
        .concat()
    };
    let transactions = [
        build_transaction("INSERT INTO a VALUES ('hpmarker')", "INSERT 0 1", "COMMIT"),
        build_transaction("INSERT INTO a VALUES ('other')", "INSERT 0 1", "COMMIT"),
        build_transaction("UPDATE a SET b = 1", "UPDATE 1", "COMMIT"),
        build_transaction("UPDATE a SET b = 1", "UPDATE 0", "COMMIT"),
        build_transaction("UPDATE a SET b = 1", "UPDATE 1", "ROLLBACK"),
    ];
    let transcript = decode_session(&transactions.concat());
    let commits: Vec<_> = transcript.list_responses().into_iter().skip(3).step_by(4).collect();
    assert_eq!(commits, ["COMMIT [effect] [marker]", "COMMIT [effect]", "COMMIT [effect]", "COMMIT", "COMMIT"]);
    let fingerprints = transcript.fingerprints;
    assert_eq!(fingerprints[3], fingerprints[7]);
    assert_ne!(fingerprints[3], fingerprints[11]);
    assert_ne!(fingerprints[11], fingerprints[15]);

    let armed_before_commit = decode_chunks(Protocol::Postgresql, prepend_startup(&transactions[1]), 10);
    assert_eq!(armed_before_commit.events, ["> COMMIT", "< COMMIT [effect]"]);
    assert_eq!(armed_before_commit.fingerprints, [fingerprints[3]]);

    let pipelined = decode_session(&[
        build_request(&[&["BEGIN", "INSERT INTO a VALUES (1)", "COMMIT"].map(encode_query).concat()]),
        build_response(&[&encode_tag("BEGIN"), IN_TRANSACTION, &encode_tag("INSERT 0 1"), IN_TRANSACTION]),
        build_response(&[&encode_tag("COMMIT"), IDLE]),
    ]);
    assert_eq!(pipelined.fingerprints[2], fingerprints[3]);
}

#[test]
fn the_shape_distinguishes_a_row_of_nulls_but_not_ids_or_row_counts() {
    let build_poll = |rows: &[&[Option<&str>]]| {
        let rows: Vec<u8> = rows.iter().flat_map(|row| encode_row(row)).collect();
        [build_request(&[&encode_query("SELECT * FROM f()")]), build_response(&[&rows, &encode_tag("SELECT 1"), IDLE])]
    };
    let polls = [
        build_poll(&[&[None, None]]),
        build_poll(&[&[Some("7"), Some("a")]]),
        build_poll(&[&[Some("10"), Some("\\x68706d61726b6572")], &[None, None]]),
        build_poll(&[&[Some("0"), Some("f")]]),
    ];
    let transcript = decode_session(&polls.concat());
    let [idle, first, second, zero] = transcript.shapes[..] else { panic!("{transcript:?}") };
    assert!(first == second && idle != first && zero != first && zero != idle);
    assert_eq!(transcript.list_responses()[2], "SELECT * FROM f() [effect] [marker]");
}

#[test]
fn a_marker_is_found_beyond_the_stored_prefix() {
    let sql = format!("INSERT INTO a VALUES ('{}hpmarker')", "x".repeat(MAX_PREFIX_BYTES));
    let chunks = prepend_startup(&build_query_exchange(&sql, "INSERT 0 1", IDLE));
    let transcript = decode_chunks(Protocol::Postgresql, chunks, 0);
    assert_eq!(transcript.list_responses(), ["INSERT INTO a VALUES (? [effect] [marker]"]);
}

#[test]
fn encryption_is_declined_and_unknown_messages_are_undecodable() {
    let decoder = PostgresqlDecoder::default();
    assert_eq!(decoder.negotiate_encryption(&SSL_REQUEST[..7]), Negotiation::Incomplete);
    assert_eq!(
        decoder.negotiate_encryption(&GSS_ENCRYPTION_REQUEST),
        Negotiation::Decline { request_length: 8, response: b"N" }
    );
    assert_eq!(decoder.negotiate_encryption(b"\x16"), Negotiation::Finished);

    let decode_first_bytes = |bytes| decode_conversation(Protocol::Postgresql, &[build_request(&[bytes])]).events;
    assert_eq!(decode_first_bytes(b"\0\0\0\x10\x04\xd2\x16\x2epid.key."), [""; 0]);
    assert_eq!(decode_first_bytes(b"\x16\x03\x01\x02\0\x01\0\x01\xfc"), ["undecodable"]);
    for message in [b"?\0\0\0\x04", b"Q\0\0\0\x03", b"Q\xff\0\0\0"] {
        assert_eq!(decode_session(&[build_request(&[message])]).events, ["undecodable"]);
    }
}

#[test]
fn a_pipeline_beyond_the_limit_is_undecodable() {
    let chunks = prepend_startup(&[build_request(&[&SYNC.repeat(100_001)])]);
    assert_eq!(decode_chunks(Protocol::Postgresql, chunks, 0).events, ["undecodable"]);
}
