use super::*;
use crate::proxy::Protocol;
use crate::proxy::test_support::{
    Chunk, Transcript, build_request, build_response, decode_chunks, decode_conversation,
};

const PROTOCOL_41: u64 = 1 << 9;
const IDLE_OK: &[u8] = b"\0\0\0\x02\0\0\0";
const FAILURE: &[u8] = b"\xff\x28\x04#42000syntax";
const IDLE_EOF: &[u8] = b"\xfe\0\0\x02\0";
/// The OK packet that replaces EOF.
const IDLE_END: &[u8] = b"\xfe\0\0\x02\0\0\0";
const BIGINT_COLUMN: &[u8] = b"\x03def\0\0\0\x02id\0\x0c\x3f\0\x14\0\0\0\x08\0\0\0\0\0";
const TEXT_COLUMN: &[u8] = b"\x03def\0\0\0\x01b\0\x0c\x2d\0\xff\0\0\0\xfd\0\0\0\0\0";

fn encode_packets(first_sequence_id: u8, bodies: &[&[u8]]) -> Vec<u8> {
    let packets = bodies.iter().zip(first_sequence_id..);
    packets.flat_map(|(body, id)| [&(body.len() as u32).to_le_bytes()[..3], &[id], body].concat()).collect()
}

fn build_command(body: &[u8]) -> Chunk {
    build_request(&[&encode_packets(0, &[body])])
}

fn build_packets(bodies: &[&[u8]]) -> Chunk {
    build_response(&[&encode_packets(1, bodies)])
}

fn encode_greeting(capabilities: u64) -> Vec<u8> {
    let flags = capabilities.to_le_bytes();
    let fields: [&[u8]; 7] = [
        b"\x0a11.4\0\x01\0\0\0scramble\0",
        &flags[..2],
        b"\x2d\x02\0",
        &flags[2..4],
        &[0; 7],
        &flags[4..],
        b"plugin\0",
    ];
    encode_packets(0, &[&fields.concat()])
}

/// With an authentication switch. The server has every capability but that of not being MariaDB.
fn prepend_handshake(capabilities: u64, chunks: &[Chunk]) -> Vec<Chunk> {
    let flags = (capabilities | PROTOCOL_41).to_le_bytes();
    let handshake = [
        build_response(&[&encode_greeting(!1)]),
        build_request(&[&encode_packets(1, &[&[&flags[..4], &[0; 24], &flags[4..], b"root\0\0"].concat()])]),
        build_response(&[&encode_packets(2, &[b"\xfeplugin\0"])]),
        build_request(&[&encode_packets(3, &[b"\x03secret"])]),
        build_response(&[&encode_packets(4, &[b"\x01\x03", IDLE_OK])]),
    ];
    [&handshake, chunks].concat()
}

fn decode_session(capabilities: u64, chunks: &[Chunk]) -> Transcript {
    decode_conversation(Protocol::Mysql, &prepend_handshake(capabilities, chunks))
}

#[test]
fn the_greeting_loses_tls_and_compression_only() {
    let transcript = decode_conversation(Protocol::Mysql, &[build_response(&[&encode_greeting(u64::MAX)])]);
    assert_eq!(transcript.forwarded_bytes, encode_greeting(!(0x20 | 0x800 | 0x400_0000)));

    let rejection =
        build_response(&[&encode_packets(0, &[b"\xff\x10\x04Too many connections\0 from this host, at the moment"])]);
    assert_eq!(decode_conversation(Protocol::Mysql, std::slice::from_ref(&rejection)).forwarded_bytes, rejection.1);
}

#[test]
fn tls_and_unknown_commands_are_undecodable() {
    assert_eq!(decode_session(0x800, &[]).events, ["undecodable"]);
    assert_eq!(decode_session(0, &[build_command(b"\x12binlog")]).events, ["undecodable"]);
}

#[test]
fn a_text_result_ends_with_either_terminator() {
    for (capabilities, after_columns, end) in
        [(0, &[IDLE_EOF][..], IDLE_EOF), (Capabilities::DEPRECATE_EOF, &[], IDLE_END)]
    {
        let build_result =
            |rows: &[&[u8]]| build_packets(&[&[b"\x01", TEXT_COLUMN], after_columns, rows, &[end]].concat());
        let select = build_command(b"\x03SELECT b FROM a");
        let transcript = decode_session(
            capabilities,
            &[
                select.clone(),
                build_result(&[]),
                build_command(b"\x0e"),
                build_packets(&[IDLE_OK]),
                select.clone(),
                build_result(&[b"\x01x", b"\0", b"\x08hpmarker"]),
                select,
                build_result(&[b"\xfb"]),
            ],
        );
        let expected = ["SELECT b FROM a", "SELECT b FROM a [effect] [marker]", "SELECT b FROM a [effect]"];
        assert_eq!(transcript.list_responses(), expected);
        assert_ne!(transcript.shapes[1], transcript.shapes[2]);
    }
}

#[test]
fn several_results_and_progress_reports_belong_to_one_statement() {
    let transcript = decode_session(
        0,
        &[
            build_command(b"\x03DELETE FROM a; DELETE FROM b"),
            build_packets(&[b"\0\x01\0\x0a\0\0\0", b"\xff\xff\xff\x01\x01\x01\0\0\0\0", IDLE_OK]),
            build_command(b"\x03SELECT b FROM a"),
            build_packets(&[b"\x01", TEXT_COLUMN, IDLE_EOF, b"\x01x", FAILURE]),
        ],
    );
    assert_eq!(transcript.list_responses(), ["DELETE FROM a; DELETE FROM b [effect]", "SELECT b FROM a"]);
}

#[test]
fn query_attributes_are_skipped() {
    let transcript = decode_session(
        Capabilities::QUERY_ATTRIBUTES,
        &[
            build_command(b"\x03\0\x01BEGIN"),
            build_packets(&[b"\0\0\0\x03\0\0\0"]),
            build_command(b"\x03\x03\x01\x02\x01\xfd\0\x01a\x03\0\x01b\x02\0\x01c\x06secret\x07\0DELETE FROM a"),
            build_packets(&[b"\0\x01\0\x03\0\0\0"]),
            build_command(b"\x03\0\x01COMMIT"),
            build_packets(&[IDLE_OK]),
        ],
    );
    assert_eq!(transcript.list_responses(), ["BEGIN", "DELETE FROM a [effect]", "COMMIT [effect]"]);
}

#[test]
fn a_prepared_statement_keeps_its_columns_for_cached_metadata_and_cursors() {
    let execute = build_command(b"\x17\x07\0\0\0\0\x01\0\0\0");
    let build_cached_result = |row| build_packets(&[b"\x02\0", IDLE_EOF, row, IDLE_EOF]);
    let transcript = decode_session(
        Capabilities::CACHE_METADATA,
        &[
            build_command(b"\x16SELECT id, b FROM a WHERE c = ?"),
            build_command(b"\x17\xff\xff\xff\xff\0\x01\0\0\0"),
            build_packets(&[b"\0\x07\0\0\0\x02\0\x01\0\0\0\0", TEXT_COLUMN, IDLE_EOF]),
            build_packets(&[BIGINT_COLUMN, TEXT_COLUMN, IDLE_EOF]),
            build_cached_result(b"\0\0\x01\0\0\0\0\0\0\0\x01x"),
            build_command(b"\x18\x07\0\0\0\0\0hpmarker"),
            execute.clone(),
            build_cached_result(b"\0\0\0\x01\0\0\0\0\0\0\x02yz"),
            execute.clone(),
            build_cached_result(b"\0\x04\x01x"),
            execute.clone(),
            build_packets(&[b"\x02\x01", BIGINT_COLUMN, TEXT_COLUMN, b"\xfe\0\0\x42\0"]),
            build_command(b"\x1c\x07\0\0\0\x01\0\0\0"),
            build_packets(&[b"\0\0\x09\0\0\0\0\0\0\0\x01x", IDLE_EOF]),
            build_command(b"\x19\x07\0\0\0"),
            execute,
            build_packets(&[FAILURE]),
        ],
    );
    let flags: Vec<_> =
        transcript.list_responses().iter().map(|it| it.replace("SELECT id, b FROM a WHERE c = ?", "")).collect();
    assert_eq!(flags, [" [effect]", " [effect] [marker]", " [effect]", "", " [effect]", "EXECUTE ?"]);
    let shapes = transcript.shapes;
    assert!(shapes[0] == shapes[1] && shapes[0] == shapes[4] && shapes[0] != shapes[2], "{shapes:?}");
}

#[test]
fn a_local_file_is_data_even_when_its_sequence_id_wraps() {
    let transcript = decode_session(
        0,
        &[
            build_command(b"\x03LOAD DATA LOCAL INFILE 'f' INTO TABLE a"),
            build_packets(&[b"\xfbf"]),
            build_request(&[&encode_packets(0, &[b"\x03hpmarker", b""])]),
            build_packets(&[b"\0\x01\0\x02\0\0\0"]),
        ],
    );
    let text = "LOAD DATA LOCAL INFILE ? INTO TABLE a";
    assert_eq!(transcript.events, [format!("> {text}"), format!("< {text} [effect] [marker]")]);
}

#[test]
fn a_packet_of_16_megabytes_is_continued() {
    let pad = |start: &[u8]| [start, &vec![b'x'; MAX_PACKET_BYTES - start.len()]].concat();
    let chunks = [
        build_request(&[&encode_packets(0, &[&pad(b"\x03SELECT b FROM a WHERE c = '"), b"hpmarker'"])]),
        build_packets(&[b"\x01", TEXT_COLUMN, &pad(b"\xfe\0\0\0\x01\0\0\0\0"), b"\xfexxxxxxxxx", IDLE_END]),
    ];
    let transcript = decode_chunks(Protocol::Mysql, prepend_handshake(Capabilities::DEPRECATE_EOF, &chunks), 0);
    assert_eq!(transcript.list_responses(), ["SELECT b FROM a WHERE c = ? [effect] [marker]"]);
}
